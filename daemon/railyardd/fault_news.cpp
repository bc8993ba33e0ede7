#include "daemon/railyardd/fault_news.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "topo/base/hostlist.h"
#include "topo/store/job_note.h"
#include "topo/store/map_fields.h"

namespace railyard {
namespace {

constexpr JsonFormat kFindingFormat{.layout = JsonLayout::OneLine};

bool has_all_hosts_of(const FaultRecord& fault, const FaultRecord& other) {
  std::vector<std::string> own = hosts_or_none(fault.hosts);
  std::ranges::sort(own);
  return std::ranges::all_of(hosts_or_none(other.hosts), [&](const std::string& host) {
    return std::ranges::binary_search(own, host);
  });
}

// What FaultMatcher reads of the verdict, for both parts together.
void add_part(WholeJob& job, const WholeJob& part) {
  JobNote note = readable_note(job.record.verdict.c_str()).value_or(JobNote{});
  const JobNote more = readable_note(part.record.verdict.c_str()).value_or(JobNote{});
  note.rails = note.rails.empty() || more.rails.empty() ? "" : note.rails + "," + more.rails;
  if (note.placement && note.group_names != more.group_names) ++note.placement->cost.groups;
  job.record.verdict = to_note_line(note);
  job.record.nodes += part.record.nodes;
  job.record.hosts = job.hosts += "," + part.hosts;
  job.name = std::to_string(job.id);
  job.running = job.running && part.running;
  if (!job.signal) job.signal = part.signal;
}

bool is_between_switches(const FaultRecord& fault) {
  return fault.exposure == Exposure::Uplinks || fault.exposure == Exposure::Spines;
}

bool ends_at(const Finding& finding, const std::string& switch_name) {
  return finding.node.empty() &&
         (finding.switch_name == switch_name ||
          std::ranges::count(finding.cables, switch_name, &LostCable::peer) > 0);
}

// One bad cable is by turns missing, inactive, slow, flapping and marked.
std::string_view family_of(const FaultRecord& fault) {
  const FindingFacts& facts = facts_of(fault.finding.kind);
  if (is_of_nvlink(facts.kind)) return "nvlink";
  return facts.health == Health::Ok ? facts.name : "link";
}

// The rails on which `later` is the same trouble as `earlier`.
RailMask rails_in_common(const FaultRecord& earlier, const FaultRecord& later) {
  const bool same =
      is_between_switches(later)
          ? ends_at(earlier.finding, later.finding.switch_name) ||
                (is_between_switches(earlier) &&
                 ends_at(later.finding, earlier.finding.switch_name))
          : (earlier.rails & later.rails) != 0 && earlier.exposure == later.exposure &&
                family_of(earlier) == family_of(later) && has_all_hosts_of(earlier, later);
  return same ? earlier.rails : 0;
}

bool is_worse(const FaultRecord& later, const FaultRecord& earlier) {
  const FindingFacts& now = facts_of(later.finding.kind);
  const FindingFacts& before = facts_of(earlier.finding.kind);
  if (!is_between_switches(later)) return now.health > before.health;
  if (now.severity != before.severity) return now.severity > before.severity;
  return later.finding.cables.size() > std::max<std::size_t>(earlier.finding.cables.size(), 1);
}

struct FindingWithJobs {
  const FaultRecord& fault;
  const std::optional<std::vector<SlurmJob>>& jobs;
};

void visit_fields(const FindingWithJobs& news, auto& visitor) {
  visitor.field("id", news.fault.id);
  visit_fields(PrintedFinding{news.fault.finding}, visitor);
  visitor.field("first_seen", news.fault.first_seen);
  visitor.field("hosts", news.fault.hosts);
  visitor.field("jobs", news.jobs);
}

}  // namespace

void visit_fields(const SlurmJob& job, auto& visitor) {
  visitor.field("id", job.id);
  visitor.field("name", job.name);
  visitor.field("user", job.user);
  visitor.field("partition", job.partition);
  visitor.field("hosts", job.hosts);
}

bool WholeJob::is_told(const Config& config) const {
  const Mode mode = config.policy_for(partition, qos).mode;
  return mode == Mode::On || (mode == Mode::Shadow && signal);
}

std::vector<WholeJob> whole_jobs(const std::vector<SlurmJob>& parts) {
  std::map<std::uint32_t, WholeJob> by_id;
  for (const SlurmJob& part : parts) {
    const JobRecord record{.start = part.start,
                           .nodes = static_cast<std::uint32_t>(hosts_or_none(part.hosts).size()),
                           .hosts = part.hosts,
                           .verdict = std::string(verdict_in(part.system_comment))};
    by_id[part.id] = {part, record,
                      readable_note(record.verdict.c_str()).value_or(JobNote{}).signal};
  }
  std::vector<WholeJob> jobs;
  // The parts have consecutive ids.
  for (const auto& [id, job] : by_id) {
    if (!jobs.empty() && jobs.back().id == job.leader) {
      add_part(jobs.back(), job);
    } else {
      jobs.push_back(job);
    }
  }
  return jobs;
}

std::vector<const FaultRecord*> news_to(const JobRecord& job,
                                        std::span<const FaultRecord* const> met,
                                        const std::set<const FaultRecord*>& fresh,
                                        std::int64_t flap_window) {
  std::vector<const FaultRecord*> news;
  std::vector<const FaultRecord*> known;
  for (const FaultRecord* fault : met) {
    (fault->first_seen >= job.start && fresh.contains(fault) ? news : known).push_back(fault);
  }
  std::erase_if(news, [&](const FaultRecord* later) {
    RailMask common = 0;
    for (const FaultRecord* earlier : known) {
      const bool was_gone =
          earlier->cleared_at != 0 && later->first_seen - earlier->cleared_at >= flap_window;
      if (earlier->first_seen <= job.start && (was_gone || is_worse(*later, *earlier))) continue;
      common |= rails_in_common(*earlier, *later);
    }
    return (later->rails & ~common) == 0 && common != 0;
  });
  std::ranges::stable_sort(news, std::greater(), [](const FaultRecord* fault) {
    const FindingFacts& facts = facts_of(fault->finding.kind);
    return std::pair(facts.severity, facts.health);
  });
  return news;
}

std::string news_line(const WholeJob& job, std::span<const FaultRecord* const> news) {
  const Finding& worst = news.front()->finding;
  return fmt::format(
      "railyard: {} begun on this job's paths{}. {}: {:.400}. See 'railyard explain {}'",
      news.size() == 1 ? "a fault has" : fmt::format("{} faults have", news.size()),
      job.signal ? ", so it gets the signal " + to_string(*job.signal) : "", to_string(worst.kind),
      printable(worst.message), job.name);
}

bool has_come_back(const FaultRecord& fault, const FaultLog& log, std::int64_t flap_window) {
  return std::any_of(log.data(), &fault, [&](const FaultRecord& earlier) {
    return earlier.id == fault.id && fault.first_seen - earlier.cleared_at < flap_window;
  });
}

std::string finding_json(const FaultRecord& fault,
                         const std::optional<std::vector<SlurmJob>>& jobs) {
  return to_stored_json(kFindingFormat, FindingWithJobs{fault, jobs});
}

}  // namespace railyard
