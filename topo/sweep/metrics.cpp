#include "topo/sweep/metrics.h"

#include <fmt/core.h>

namespace railyard {
namespace {

std::string metric_header(std::string_view name, std::string_view help) {
  return fmt::format("# HELP railyardd_{0} {1}\n# TYPE railyardd_{0} {2}\n", name, help,
                     name.ends_with("_total") ? "counter" : "gauge");
}

template <typename Number>
std::string metric(std::string_view name, Number value, std::string_view help) {
  return metric_header(name, help) + fmt::format("railyardd_{} {}\n", name, value);
}

}  // namespace

std::string daemon_metrics_text(const DaemonMetrics& metrics, const DaemonStatus& status) {
  std::string text = metric_header("sweeps_total", "Sweeps, by what came of them.");
  constexpr std::string_view kResults[] = {"ok", "held_back", "failed"};
  for (std::size_t i = 0; i < metrics.sweeps.size(); ++i) {
    text +=
        fmt::format("railyardd_sweeps_total{{result=\"{}\"}} {}\n", kResults[i], metrics.sweeps[i]);
  }
  text += metric("last_sweep_timestamp_seconds", status.swept_at, "When the last sweep ended.");
  text += metric("map_confirmed_timestamp_seconds", status.confirmed_at,
                 "When a scan last agreed with the published map.");
  text += metric("map_fresh_until_timestamp_seconds", status.fresh_until,
                 "When the map becomes stale unless a scan confirms it.");
  text += metric("structure_changed_timestamp_seconds", status.structure_changed_at,
                 "When groups, rails or nodes last changed.");
  text +=
      metric("scan_duration_seconds", metrics.scan_seconds, "How long the last good scan took.");
  text += metric("held_back_scans", metrics.held_back_scans,
                 "Scans in a row that have lost much of the fabric and are not yet believed.");
  text += metric("damped_links", metrics.damped_links, "Flapping links that count as down.");
  text +=
      metric("counter_reads_total", metrics.counter_reads, "Readings of a port's error counters.");
  text += metric("inventories", metrics.inventories, "Node inventories in use.");
  text += metric("inventory_failures_total", metrics.inventory_failures,
                 "Attempts to collect a node's inventory that failed.");
  return text;
}

}  // namespace railyard
