// What was measured of one run's traffic, and how its waiting compares with that of its peers.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace railyard {

/// Management packets alone may make less.
inline constexpr double kLeastTrafficBytes = 1e6;

/// The rise of wait counters, and the bytes that those ports sent meanwhile.
struct Waiting {
  double ticks = 0;
  double bytes = 0;
  bool operator==(const Waiting&) const = default;

  void add(const Waiting& other, double times = 1) {
    ticks += times * other.ticks;
    bytes += times * other.bytes;
  }

  std::optional<double> per_kilobyte() const {
    return bytes < kLeastTrafficBytes ? std::nullopt : std::optional(1000 * ticks / bytes);
  }

  /// How many times as much as `peers` it waited for each byte. A kilobyte takes 20 ns at 400 Gb/s,
  /// and a tick is taken to be a few, so less than a tenth of one counts as a tenth. Otherwise
  /// waits that cost nothing would give large ratios.
  std::optional<double> times(const Waiting& peers) const {
    constexpr double kNegligible = 0.1;
    const std::optional<double> own = per_kilobyte();
    const std::optional<double> theirs = peers.per_kilobyte();
    if (!own || !theirs) return std::nullopt;
    return std::max(*own, kNegligible) / std::max(*theirs, kNegligible);
  }
};

/// Summed over the ports that a job has on one rail.
struct RailTraffic {
  std::uint32_t rail = 0;
  std::uint32_t ports = 0;
  /// The time that the figures cover, and the time in which another job had the port too.
  double seconds = 0;
  double shared_seconds = 0;
  /// In bytes.
  double sent = 0;
  double received = 0;
  Waiting waiting;
  bool operator==(const RailTraffic&) const = default;
};

struct PortWaiting {
  std::string node;
  std::uint32_t rail = 0;
  Waiting waiting;
  bool operator==(const PortWaiting&) const = default;
};

/// The uplinks that a job's traffic may cross. They carry that of other jobs too.
struct UplinkTraffic {
  /// The switch with the busiest cable in any sweep, and the share of its rate that was in use.
  std::string busiest;
  double load = 0;
  Waiting waiting;
  /// The fabric's other uplinks, over the same time.
  Waiting others;
  bool operator==(const UplinkTraffic&) const = default;
};

/// Another job that was sending below the same uplinks.
struct Suspect {
  /// Empty where PrivateData hides the job.
  std::string job;
  std::uint32_t uid = 0;
  /// What its ports there sent, of which some never left their leaf.
  double sent = 0;
  bool operator==(const Suspect&) const = default;
};

struct RunTraffic {
  /// By rising rail.
  std::vector<RailTraffic> rails;
  /// The ports of the other jobs that ran meanwhile.
  Waiting peers;
  /// The one with the most waits.
  std::optional<PortWaiting> worst_port;
  std::optional<UplinkTraffic> uplinks;
  /// The largest first.
  std::vector<Suspect> suspects;
  /// The model's slowdown, summed over the sweeps that measured the run, and the highest.
  std::uint32_t sweeps = 0;
  double slowdown_sum = 0;
  double worst_slowdown = 0;
  bool operator==(const RunTraffic&) const = default;

  double slowdown() const { return sweeps == 0 ? 0 : slowdown_sum / sweeps; }

  Waiting waiting() const {
    Waiting all;
    for (const RailTraffic& rail : rails) all.add(rail.waiting);
    return all;
  }

  /// As Waiting::times, for so many of the job's ports against the rest. They are taken to have
  /// sent at least a tenth of their share, or a few waits of a nearly idle port would stand out.
  std::optional<double> times_the_rest(Waiting part, std::uint32_t ports) const {
    if (part == Waiting{}) return std::nullopt;
    const Waiting all = waiting();
    Waiting rest = all;
    rest.add(part, -1);
    double all_ports = 0;
    for (const RailTraffic& rail : rails) all_ports += rail.ports;
    part.bytes = std::max(part.bytes, all.bytes * ports / std::max(all_ports, 1.0) / 10);
    return part.times(rest);
  }
};

}  // namespace railyard
