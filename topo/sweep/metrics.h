// railyardd's own part of the Prometheus text file.
#pragma once

#include <array>
#include <cstdint>
#include <string>

#include "topo/store/status.h"

namespace railyard {

enum class SweepResult : std::uint8_t { Ok, HeldBack, Failed };

struct DaemonMetrics {
  /// Indexed by SweepResult. The totals count from the daemon's start.
  std::array<std::uint64_t, 3> sweeps{};
  std::uint64_t counter_reads = 0;
  std::uint64_t inventory_failures = 0;
  double scan_seconds = 0;
  std::size_t held_back_scans = 0;
  std::size_t damped_links = 0;
  std::size_t inventories = 0;
};

std::string daemon_metrics_text(const DaemonMetrics& metrics, const DaemonStatus& status);

}  // namespace railyard
