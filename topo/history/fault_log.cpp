#include "topo/history/fault_log.h"

#include <algorithm>
#include <array>
#include <cstdio>
#include <fstream>
#include <map>
#include <unordered_set>

#include "topo/base/file.h"
#include "topo/base/hostlist.h"
#include "topo/history/gain.h"
#include "topo/model/map_queries.h"
#include "topo/place/request.h"
#include "topo/store/map_fields.h"

namespace railyard {
namespace {

constexpr JsonFormat kFaultLogFormat{.noun = "log of faults",
                                     .advice = "it is made again when a finding changes"};
constexpr std::array<std::string_view, 3> kCircumstanceWords{"unknown", "maintenance", "jobs"};
constexpr std::array<std::string_view, 5> kExposureWords{"none", "node", "port", "uplinks",
                                                         "spines"};

void drop_oldest_faults(FaultLog& log, std::size_t most = kMostClearedFaults) {
  std::vector<std::int64_t> ends;
  for (const FaultRecord& fault : log) {
    if (fault.cleared_at != 0) ends.push_back(fault.cleared_at);
  }
  if (ends.size() <= most) return;
  std::ranges::sort(ends);
  std::size_t surplus = ends.size() - most;
  const std::int64_t last = ends[surplus - 1];
  std::erase_if(log, [&](const FaultRecord& fault) {
    const bool drop = surplus > 0 && fault.end() <= last;
    surplus -= drop ? 1 : 0;
    return drop;
  });
}

std::vector<std::string> short_names_in(const std::string& hosts) {
  std::vector<std::string> names = hosts_or_none(hosts);
  for (std::string& name : names) name = short_host_name(name);
  return names;
}

/// What the model charges the fault to; null if it does not know such faults.
double Loss::*cause_of(const FaultRecord& fault) {
  if (fault.exposure == Exposure::Uplinks || fault.exposure == Exposure::Spines)
    return &Loss::congestion;
  if (is_miscabling(fault.finding.kind)) return &Loss::distance;
  return facts_of(fault.finding.kind).health == Health::Ok ? nullptr : &Loss::rails;
}

bool is_exposed(const FaultRecord& fault, const JobRecord& job, const JobNote& note,
                std::uint32_t nodes_reached) {
  if (fault.exposure == Exposure::Node) return true;
  const bool uses_rail = note.rails.empty() || (parse_bit_ranges(note.rails) & fault.rails) != 0;
  if (job.nodes < 2 || !uses_rail) return false;
  if (fault.exposure == Exposure::Uplinks) return nodes_reached < job.nodes;
  return fault.exposure == Exposure::Port || (note.placement && note.placement->cost.groups > 1);
}

}  // namespace

inline auto spelling_of(Exposure) { return words_in<Exposure>(kExposureWords); }
inline auto spelling_of(Circumstance) {
  return words_in<Circumstance>(kCircumstanceWords, Circumstance::Unknown);
}

void visit_fields(RecordOf<FaultRecord> auto& fault, auto& visitor) {
  visitor.field("id", fault.id);
  visit_fields(fault.finding, visitor);
  visitor.shown("severity", facts_of(fault.finding.kind).severity);
  visitor.optional("first_seen", fault.first_seen);
  visitor.optional("cleared_at", fault.cleared_at);
  visitor.field("exposure", fault.exposure);
  visitor.optional("hosts", fault.hosts);
  visitor.optional("rails", fault.rails);
  visitor.sparse("circumstance", fault.circumstance, Circumstance::Unknown);
  visitor.sparse("sudden", fault.sudden, false);
}

void visit_fields(RecordOf<FaultLog> auto& log, auto& visitor) { visitor.field("faults", log); }

FaultRecord record_of(const RailMap& map, const Finding& finding, const FindingReach& reach,
                      std::int64_t first_seen) {
  return {
      .id = id_of(finding),
      .finding = finding,
      .first_seen = first_seen,
      .exposure = reach.exposure,
      .hosts = reach.nodes.empty() ? finding.node : compress_hostlist(names_of(map, reach.nodes)),
      .rails = reach.rails};
}

void update_faults(FaultLog& log, const RailMap& map, std::int64_t now,
                   const CircumstanceOf& circumstance_of) {
  std::unordered_set<std::string> present;
  for (const Finding& finding : map.findings) present.insert(id_of(finding));
  std::unordered_set<std::string> open;
  std::unordered_set<std::string> just_cleared;
  bool critical_cleared = false;
  for (FaultRecord& fault : log) {
    if (fault.cleared_at != 0) continue;
    if (present.contains(fault.id)) {
      open.insert(fault.id);
    } else {
      fault.cleared_at = std::max(now, fault.first_seen);
      const Finding& gone = fault.finding;
      if (gone.kind != FindingKind::RecurringFault)
        just_cleared.insert(gone.node.empty() ? gone.switch_name : gone.node);
      critical_cleared |= facts_of(gone.kind).severity == FindingSeverity::Critical;
    }
  }
  std::optional<ReachFinder> finder;
  for (const Finding& finding : map.findings) {
    if (!open.insert(id_of(finding)).second) continue;
    if (!finder) finder.emplace(map);
    const FindingReach reach = finder->reach_of(finding);
    FaultRecord& fault = log.emplace_back(record_of(map, finding, reach, now));
    if (circumstance_of) fault.circumstance = circumstance_of(finding, reach);
    fault.sudden = !critical_cleared && !just_cleared.contains(finding.node) &&
                   !just_cleared.contains(finding.switch_name);
  }
  drop_oldest_faults(log);
}

FaultLog merge_faults(FaultLog log, const FaultLog& other) {
  std::multimap<std::string, std::size_t> positions;
  for (std::size_t i = 0; i < log.size(); ++i) positions.emplace(log[i].id, i);
  for (const FaultRecord& fault : other) {
    const auto [first, last] = positions.equal_range(fault.id);
    const auto same = std::find_if(first, last, [&](const auto& entry) {
      const FaultRecord& known = log[entry.second];
      return known.first_seen <= fault.end() && fault.first_seen <= known.end();
    });
    if (same == last) {
      log.push_back(fault);
      continue;
    }
    FaultRecord& known = log[same->second];
    known.first_seen = std::min(known.first_seen, fault.first_seen);
    if (fault.end() < known.end()) known.cleared_at = fault.cleared_at;
    // A writer that was stopped for a while has one record where the other has several, so each
    // record is matched only once.
    positions.erase(same);
  }
  return log;
}

std::string faults_path(const std::string& folder) { return folder + "/faults.json"; }

FaultLog load_faults(const std::string& folder) {
  const std::string path = faults_path(folder);
  if (stamp_of(path).error == ENOENT) return {};
  FaultLog log;
  read_stored_json(kFaultLogFormat, read_text_file(path), path, log);
  return log;
}

void record_faults(const std::string& folder, const RailMap& map, std::int64_t now,
                   std::uint64_t max_bytes, const CircumstanceOf& circumstance_of) {
  FaultLog before;
  try {
    before = load_faults(folder);
  } catch (const NewerFormat&) {
    throw;
  } catch (const InputError&) {
    // Only a file that can be read is damaged. Any other failure, such as a lack of descriptors,
    // may pass.
    if (std::ifstream(faults_path(folder)).ignore(INT32_MAX).fail()) throw;
    std::rename(faults_path(folder).c_str(), (faults_path(folder) + ".bad").c_str());
  }
  FaultLog after = before;
  update_faults(after, map, now, circumstance_of);
  const FileStamp stored = stamp_of(faults_path(folder));
  if (after == before && stored.exists() && std::cmp_less_equal(stored.size, max_bytes)) return;
  std::string text = to_stored_json(kFaultLogFormat, after);
  std::size_t cleared = after.size() - std::ranges::count(after, 0, &FaultRecord::cleared_at);
  while (text.size() > max_bytes && cleared > 0) {
    cleared = cleared * 3 / 4;
    drop_oldest_faults(after, cleared);
    text = to_stored_json(kFaultLogFormat, after);
  }
  write_file_atomically(faults_path(folder), text);
}

FaultMatcher::FaultMatcher(std::vector<const FaultRecord*> faults) : faults_(std::move(faults)) {
  for (std::uint32_t i = 0; i < faults_.size(); ++i) {
    if (faults_[i]->exposure == Exposure::None) continue;
    any_inside_nodes_ |= faults_[i]->exposure == Exposure::Node;
    for (std::string& host : short_names_in(faults_[i]->hosts)) {
      on_host_[std::move(host)].push_back(i);
    }
  }
}

std::vector<std::size_t> FaultMatcher::met_by(const JobRecord& job) const {
  if (on_host_.empty() || (job.nodes < 2 && !any_inside_nodes_)) return {};
  std::map<std::uint32_t, std::uint32_t> nodes_reached;
  for (const std::string& host : short_names_in(job.hosts)) {
    const auto found = on_host_.find(host);
    if (found == on_host_.end()) continue;
    for (const std::uint32_t i : found->second) {
      const bool begun = job.end == 0 || faults_[i]->first_seen <= job.end;
      if (begun && job.start < faults_[i]->end()) ++nodes_reached[i];
    }
  }
  if (nodes_reached.empty()) return {};
  const JobNote note = readable_note(job.verdict.c_str()).value_or(JobNote{});
  std::vector<std::size_t> met;
  for (const auto& [i, nodes] : nodes_reached) {
    if (is_exposed(*faults_[i], job, note, nodes)) met.push_back(i);
  }
  return met;
}

std::vector<FaultMatcher::Price> FaultMatcher::prices(const JobRecord& job,
                                                      const std::vector<std::size_t>& met,
                                                      std::int64_t now) const {
  if (met.empty()) return {};
  const JobNote note = readable_note(job.verdict.c_str()).value_or(JobNote{});
  const Cost cost = note.placement ? note.placement->cost : Cost{};
  const Cost halved{.loss = {.rails = kUsualCommunicationShare}};
  const bool has_causes = cost.slowdown > 0 && shares_lost(cost).unknown == 0;
  const auto was_known = [&](const FaultRecord& fault) { return fault.first_seen <= job.start; };
  const auto fails_a_port = [&](const FaultRecord& fault) {
    return !was_known(fault) && cause_of(fault) == &Loss::rails &&
           facts_of(fault.finding.kind).health >= Health::Slow;
  };
  Loss known;
  double failed = 0;
  for (const std::size_t i : met) {
    const auto cause = cause_of(*faults_[i]);
    if (cause != nullptr && was_known(*faults_[i])) ++(known.*cause);
    if (fails_a_port(*faults_[i])) ++failed;
  }
  std::vector<Price> prices;
  prices.reserve(met.size());
  for (const std::size_t i : met) {
    const FaultRecord& fault = *faults_[i];
    const std::int64_t seconds =
        std::min(job.end == 0 ? now : job.end, fault.end()) - std::max(job.start, fault.first_seen);
    Price& price = prices.emplace_back(
        Price{std::max(0.0, static_cast<double>(seconds)) * job.gpus / kSecondsInHour});
    if (fails_a_port(fault)) {
      price.lost_gpu_hours = lost_running(halved, price.gpu_hours).total() / failed;
    } else if (const auto cause = cause_of(fault);
               cause != nullptr && was_known(fault) && has_causes) {
      price.lost_gpu_hours = lost_running(cost, price.gpu_hours).slowed.*cause / known.*cause;
    }
  }
  return prices;
}

}  // namespace railyard
