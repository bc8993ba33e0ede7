// What the probe has measured, and which ports it tests next.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <utility>
#include <vector>

#include "topo/health/settings.h"

namespace railyard {

// What the probe has measured so far, graded. A measurement always involves two ports, so it can
// clear both but can blame neither by itself.

/// Only ports of one rail are paired. The numbers of rails and groups are the caller's own; groups
/// with consecutive numbers are taken for neighbors.
struct ProbePort {
  std::uint32_t rail = 0;
  std::uint32_t group = 0;
  /// Zero for a software device, whose nominal rate means nothing.
  double link_gbps = 0;
  /// False for a port that is down or could not be opened.
  bool testable = true;
  /// What its PCIe links are built for; zero when unknown.
  double pcie_gbps = 0;
  /// The job may not use the CPUs or the memory of its NUMA node, so its test crosses sockets.
  bool unbound = false;
};

/// Two positions in the list of ports.
struct PortPair {
  std::uint32_t a = 0;
  std::uint32_t b = 0;
  bool operator==(const PortPair&) const = default;
};

/// When the two directions differ, the later value stands for the pair. Untested is a fault of the
/// probe's own, which says nothing about the ports.
enum class Delivery : std::uint8_t { Carried, Dead, Corrupt, Untested };

/// The worse of a pair's two directions.
struct Measurement {
  PortPair pair;
  Delivery delivery = Delivery::Untested;
  double gbps = 0;
  double latency_us = 0;
  bool retest = false;
  /// Only some of its queue pairs were dead or slow.
  bool uneven = false;
};

enum class TrialGrade : std::uint8_t { None, Good, Slow, Dead, Corrupt };

constexpr bool is_failure(TrialGrade grade) { return grade >= TrialGrade::Slow; }

/// A measurement as one of its ports sees it.
struct Trial {
  std::uint32_t partner = 0;
  TrialGrade grade = TrialGrade::None;
  bool retest = false;
  double gbps = 0;
  double latency_us = 0;
};

/// So many retests must fail before a port or an uplink is blamed.
inline constexpr std::uint32_t kConfirmations = 2;

/// What passed between sound ports of two groups on one rail.
struct Crossing {
  bool good = false;
  std::uint32_t failed_retests = 0;
  /// The mildest failure.
  TrialGrade symptom = TrialGrade::None;
};

/// Two groups' numbers, the lower first.
using Boundary = std::pair<std::uint32_t, std::uint32_t>;

/// The testable ports of each rail, ordered by group.
std::map<std::uint32_t, std::vector<std::uint32_t>> ports_by_rail(std::span<const ProbePort> ports);

class ProbeEvidence {
 public:
  /// `ports` must outlive this.
  ProbeEvidence(std::span<const ProbePort> ports, std::span<const Measurement> measurements,
                const SlowRule& rule);

  std::span<const ProbePort> ports() const { return ports_; }
  std::span<const Trial> trials(std::uint32_t port) const { return trials_[port]; }
  /// It has passed with some partner, and so can be a witness for others.
  bool sound(std::uint32_t port) const { return sound_[port]; }
  /// It failed a retest with a sound port of its own group, so no uplink was in the way.
  bool failed_near_witness(std::uint32_t port) const;
  /// It never passed, and failed enough retests with sound ports, one of them in its own group.
  bool convicted(std::uint32_t port) const;
  /// The boundaries of the ring through those groups of `rail` that have a sound port, and any
  /// other boundary that was measured. `rail` is a value of ports_by_rail.
  std::map<Boundary, Crossing> crossings(std::span<const std::uint32_t> rail) const;

 private:
  bool accuses(const Trial& trial) const;

  std::span<const ProbePort> ports_;
  std::vector<std::vector<Trial>> trials_;
  std::vector<bool> sound_;
};

// Which ports the probe tests against each other. The pairs of one round share no port, so they can
// all run at once.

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
