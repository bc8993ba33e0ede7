// The drains that railyardd sets and lifts. Slurm has no conditional update, so each change follows
// directly on a fresh look at the node. Each function throws when Slurm does not answer.
#pragma once

#include <string>
#include <string_view>

#include "topo/config/config.h"
#include "topo/health/probe_verdict.h"
#include "topo/slurm/client.h"

namespace railyard {

inline bool may_drain(const Config& config) {
  return config.mode == Mode::On && config.probe.retest && config.probe.max_drained > 0;
}

/// Its reason is one that drain_for_port() gave, word for word, and nobody has since failed the
/// node or asked for a reboot, which would rely on the drain.
bool has_own_drain(const SlurmNode& node);

/// Does nothing, and gives false, unless the node is in service.
bool drain_for_port(const std::string& node, std::string_view rail, Verdict verdict);

/// Does nothing, and gives false, unless the node has_own_drain().
bool lift_own_drain(const std::string& node);

}  // namespace railyard
