#pragma once

#include <cstdint>
#include <optional>

namespace railyard {

/// The values of --rails.
enum class RailsMode : std::uint8_t { Auto, Now, Strict, Off };

/// A job with --switches of so many takes any placement, and so does not wait. Unlike --rails, its
/// user can set that on a pending job.
inline constexpr std::uint32_t kAnySwitches = 1'000'000;

/// The share of its time that a job is taken to spend in communication.
inline constexpr double kUsualCommunicationShare = 0.2;

/// What railyard.conf says about placement.
struct PlaceSettings {
  /// For jobs that give no --rails.
  RailsMode default_rails = RailsMode::Auto;
  /// No job waits longer than so many seconds under --rails=auto; 0 turns waiting off.
  std::int64_t max_wait = 48 * 3600;
  /// How far off a better placement may be, in time limits of the job for each pair hop saved.
  double wait_factor = 0.1;
  /// The most of a partition's GPUs that waiting jobs may keep; empty for no cap.
  std::optional<double> max_idle_percent;
  /// Whether salloc and srun wait under --rails=auto too.
  bool interactive_wait = false;
  /// For jobs that give no --rails-order.
  bool rank_order = false;
  double communication_share = kUsualCommunicationShare;
};

}  // namespace railyard
