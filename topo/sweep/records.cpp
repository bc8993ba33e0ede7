#include "topo/sweep/records.h"

#include "topo/report/export.h"
#include "topo/report/job_report.h"
#include "topo/report/prometheus.h"
#include "topo/slurm/site_records.h"

namespace railyard {
namespace {

constexpr std::int64_t kMetricsPeriod = 86400;

}  // namespace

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
