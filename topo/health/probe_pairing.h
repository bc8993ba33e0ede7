// Which ports the probe tests against each other. The pairs of one round share no port, so they can
// all run at once.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "topo/health/probe_evidence.h"

namespace railyard {

inline constexpr std::uint32_t kCoverageRounds = 3;
inline constexpr std::uint32_t kRetestRounds = 6;

/// Together the rounds cover each testable port that has a partner, inside its own group where that
/// has two, and each boundary between neighboring groups. A round may be empty.
std::vector<PortPair> coverage_round(std::span<const ProbePort> ports, std::uint32_t round);

/// Pairs each suspect with a new partner, a sound one of its own group if it can, and sound ports
/// across each boundary that has not passed. Empty when there is nothing more to learn.
std::vector<PortPair> retest_round(const ProbeEvidence& evidence);

/// Coverage, then retests: at most kCoverageRounds + kRetestRounds calls of `run`, whatever the
/// size. It gets Untested measurements to fill in. Deterministic, so that every node of a job can
/// work out the same rounds from the same results.
std::vector<Measurement> run_rounds(std::span<const ProbePort> ports, const SlowRule& rule,
                                    const std::function<void(std::span<Measurement>)>& run);

}  // namespace railyard
