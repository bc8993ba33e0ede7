#include "topo/sweep/metrics.h"

#include "topo/report/prometheus.h"

namespace railyard {

std::string daemon_metrics_text(const DaemonMetrics& metrics, const DaemonStatus& status) {
  std::string text;
  const auto add = [&text](const char* name, double value, std::string_view help) {
    Metric(text, std::string("railyardd_") + name, help).set(value);
  };
  Metric sweeps(text, "railyardd_sweeps_total", "Sweeps, by what came of them.");
  constexpr std::string_view kResults[] = {"ok", "held_back", "failed"};
  for (std::size_t i = 0; i < metrics.sweeps.size(); ++i) {
    sweeps.set("result=" + prometheus_label(kResults[i]), metrics.sweeps[i]);
  }
  add("last_sweep_timestamp_seconds", status.swept_at, "When the last sweep ended.");
  add("map_confirmed_timestamp_seconds", status.confirmed_at,
      "When a scan last agreed with the published map.");
  add("map_fresh_until_timestamp_seconds", status.fresh_until,
      "When the map becomes stale unless a scan confirms it.");
  add("structure_changed_timestamp_seconds", status.structure_changed_at,
      "When groups, rails or nodes last changed.");
  add("scan_duration_seconds", metrics.scan_seconds, "How long the last good scan took.");
  add("held_back_scans", metrics.held_back_scans,
      "Scans in a row that have lost much of the fabric and are not yet believed.");
  add("damped_links", metrics.damped_links, "Flapping links that count as down.");
  add("counter_reads_total", metrics.counter_reads, "Readings of a port's error counters.");
  add("inventories", metrics.inventories, "Node inventories in use.");
  add("inventory_failures_total", metrics.inventory_failures,
      "Attempts to collect a node's inventory that failed.");
  return text;
}

}  // namespace railyard
