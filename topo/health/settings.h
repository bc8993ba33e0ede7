// What railyard.conf says about the probe.
#pragma once

#include <cstdint>
#include <string>

namespace railyard {

/// What happens to a batch job whose probe names a bad port.
enum class ProbeAction : std::uint8_t { Warn, Requeue };

/// The exit status by which `railyard-probe --before-script` says that it has requeued the job.
inline constexpr int kProbeRequeuedStatus = 3;

/// A pair of ports is slow below either share.
struct SlowRule {
  /// Of the bandwidth that its peers reach. Above a half, so that a link of half the width shows.
  double peer_share = 0.7;
  /// Of its link's nominal rate.
  double link_share = 0.5;
};

struct ProbeSettings {
  /// Batch jobs with at least this many nodes are probed unasked; 0 means none.
  std::uint32_t min_nodes = 0;
  ProbeAction action = ProbeAction::Warn;
  std::uint32_t max_requeues = 2;
  std::int64_t deadline_seconds = 60;
  SlowRule slow;
  /// Where railyard-probe is on the compute nodes. Empty means where it was installed.
  std::string program;
  bool retest = true;
  /// The least time between two retests of a node, and so how often a bad one is tried again.
  std::int64_t retest_seconds = 600;
  /// The most nodes that railyardd keeps drained at once; 0 means that it drains none.
  std::uint32_t max_drained = 0;
};

}  // namespace railyard
