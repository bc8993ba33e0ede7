#pragma once

#include <cstdint>

namespace railyard {

/// The values of --rails.
enum class RailsMode : std::uint8_t { Auto, Now, Strict, Off };

/// What railyard.conf says about placement.
struct PlaceSettings {
  /// For jobs that give no --rails.
  RailsMode default_rails = RailsMode::Auto;
  /// No job waits longer than so many seconds under --rails=auto; 0 turns waiting off.
  std::int64_t max_wait = 48 * 3600;
  /// How far off a better placement may be, in time limits of the job for each pair hop saved.
  double wait_factor = 1;
  /// Whether salloc and srun wait under --rails=auto too.
  bool interactive_wait = false;
};

}  // namespace railyard
