#pragma once

#include <array>
#include <cstdint>

#include "topo/health/cable_history.h"

namespace railyard {

struct FlapSettings {
  /// A link that is lost this often within the window is damped. 0 turns damping off.
  std::uint32_t limit = 3;
  std::int64_t window_seconds = 900;
};

struct ErrorSettings {
  /// A counter that grows by this much within the window is rising. 0 ignores the counter.
  std::array<std::uint32_t, kErrorCounters> limits{100, 10, 3, 100, 100, 1, 1};
  std::int64_t window_seconds = 1800;
};

struct HoldBackSettings {
  /// A scan that has lost more of the map's cables than this is held back.
  double percent = 10;
  /// So many scans in a row must show the loss before it is believed.
  std::uint32_t confirm_scans = 3;
};

}  // namespace railyard
