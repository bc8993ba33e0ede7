// What railyardd remembers besides the map, across restarts and runs of --once.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "topo/health/cable_history.h"

namespace railyard {

/// A node of Slurm's, and its NodeHostName.
struct NodeNames {
  std::string name;
  std::string hostname;
  bool operator==(const NodeNames&) const = default;
};

struct SweepHistory {
  /// Seconds since the epoch.
  std::int64_t saved_at = 0;
  /// As Slurm last gave them, so that the map does not change while the controller is away.
  std::vector<NodeNames> slurm_nodes;
  HeldScans held;
  /// Where in the round of all ports the next counter reading starts.
  std::size_t next_counter = 0;
  CableHistories cables;
  /// The Repair::revision up to which `cables` have been started afresh.
  std::int64_t repaired_to = 0;
  bool operator==(const SweepHistory&) const = default;
};

/// Lines of words rather than JSON, because a large fabric has half a million cables.
std::string to_memory_text(const SweepHistory& memory);

/// Throws InputError that names `origin` and the line, also for a newer version.
SweepHistory parse_memory(std::string_view text, const std::string& origin);

}  // namespace railyard
