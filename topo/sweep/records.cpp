#include "topo/sweep/records.h"

#include <fmt/core.h>

#include "topo/base/error.h"
#include "topo/base/file.h"
#include "topo/base/file_stamp.h"
#include "topo/base/strings.h"
#include "topo/report/export.h"
#include "topo/report/job_report.h"
#include "topo/report/prometheus.h"
#include "topo/slurm/site_records.h"
#include "topo/sweep/log.h"

namespace railyard {
namespace {

constexpr std::int64_t kMetricsPeriod = 86400;

std::string memory_path(const Config& config) { return config.state_dir + "/railyardd.memory"; }

}  // namespace

std::string metrics_path(const Config& config) {
  const std::string& chosen = config.daemon.metrics_file;
  return chosen.empty() ? config.state_dir + "/railyard.prom" : chosen;
}

SweepHistory recall_memory(const Config& config, std::int64_t now) {
  const std::string path = memory_path(config);
  SweepHistory memory;
  try {
    if (stamp_of(path).exists()) memory = parse_memory(read_text_file(path), path);
  } catch (const InputError& error) {
    log_line(Severity::Warning, fmt::format("{}; the links' history starts afresh", error.what()));
  }
  if (memory.saved_at <= now - config.daemon.errors.window_seconds) {
    for (auto& [cable, history] : memory.cables) {
      for (CounterTrend& trend : history.trends) trend.last.reset();
    }
  }
  return memory;
}

void store_memory(const Config& config, const SweepHistory& memory) {
  write_file_atomically(memory_path(config), to_memory_text(memory));
}

std::uint64_t load_m_key(const Config& config) {
  const std::string& path = config.daemon.m_key_file;
  if (path.empty()) return 0;
  const std::optional<Guid> key = parse_guid(trim(read_typed_file(path)));
  if (!key) throw InputError(path + ": expected the M_Key alone, as up to 16 hex digits");
  return index_of(*key);
}

void follow_marks(const Config& config, Marks& marks) {
  const Marks shared = load_marks({&config.state_dir, 1});
  if (shared.revision > marks.revision) marks = shared;
  marks = load_marks(site_records(config).mark_folders());
  if (marks.revision > shared.revision) save_marks(config.state_dir, marks);
}

void keep_records(const Config& config, const RailMap& map, const Marks& marks, std::int64_t now) {
  if (marks.ports.empty()) return record_faults(config.state_dir, map, now);
  RailMap marked = map;
  apply_marks(marks, marked);
  record_faults(config.state_dir, marked, now);
}

std::string site_metrics(const Config& config, const RailMap& map, const Marks& marks,
                         std::int64_t now) {
  const SiteRecords site = site_records(config);
  RailMap marked = map;
  apply_marks(marks, marked);
  const std::size_t findings = marked.findings.size();
  drop_silenced(marks, now, marked);
  std::string text = to_prometheus(marked);
  Metric(text, "railyard_findings_silenced", "Findings that an admin has set aside for a time.")
      .set(static_cast<double>(findings - marked.findings.size()));
  Summary summary{.since = now - kMetricsPeriod};
  read_site_jobs(site, {.since = summary.since}, {},
                 [&](const JobRecord& job) { summary.add(job, now); });
  return text + report_metrics(summary);
}

}  // namespace railyard
