#include "daemon/railyardd/retest_policy.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "topo/base/strings.h"
#include "topo/health/probe_verdict.h"
#include "topo/model/map_queries.h"

namespace railyard {
namespace {

constexpr std::size_t kMaxRetestBatches = 8;
constexpr std::size_t kMaxSuspectsInBatch = 16;
// Two are needed to place the blame; the third allows for one that is bad itself.
constexpr std::size_t kLeastPartners = 3;
constexpr std::int64_t kRequestPauseSeconds = 60;

bool runs_no_job(const SlurmNode& node) {
  return node.state.starts_with("idle") && node.state.find("completing") == std::string::npos;
}

// After the clock was set back, waiting for it to catch up could take any time.
std::int64_t seconds_since_test(const RetestRecord& record, std::int64_t now) {
  return std::abs(now - record.tested_at);
}

// The node is idle, and so is a partner that it reaches without an uplink, if it can have one.
bool can_settle(const RailMap& map, const SlurmView& slurm, NodeId id) {
  const std::vector<NodeId>& group = map.at(map.at(id).group).nodes;
  const auto is_idle_partner = [&](NodeId other) {
    const SlurmNode* node = slurm[index_of(other)];
    return other != id && node != nullptr && node->schedulable && runs_no_job(*node);
  };
  return runs_no_job(*slurm[index_of(id)]) &&
         (group.size() == 1 || std::ranges::any_of(group, is_idle_partner));
}

class PartnerFinder {
 public:
  PartnerFinder(const RailMap& map, const SlurmView& slurm, const RetestRecords& records)
      : map_(map), slurm_(slurm), records_(records) {}

  void reserve(NodeId node) { taken_.insert(node); }

  /// With `settling`, no more than one partner is busy.
  std::vector<NodeId> find(std::span<const NodeId> suspects, bool settling) {
    const Group& home = map_.at(map_.at(suspects.front()).group);
    std::vector<NodeId> partners;
    add_from(home, std::max(kLeastPartners, suspects.size()), settling, partners);
    // Other suspects are partners too, and are the better ones where uplinks may be busy.
    const std::size_t least = settling && suspects.size() > 1 ? 1 : 2;
    for (const Group& group : map_.groups) {
      if (partners.size() >= least) break;
      if (group.island == home.island) add_from(group, least, settling, partners);
    }
    return partners;
  }

 private:
  // Lower is better: any known fault weighs more than a job.
  int drawbacks(NodeId id) const {
    const Node& node = map_.at(id);
    const auto record = records_.find(node.name);
    const bool unwell = (record != records_.end() && record->second.watched()) || !is_healthy(node);
    return (unwell ? 2 : 0) + (runs_no_job(*slurm_[index_of(id)]) ? 0 : 1);
  }

  void add_from(const Group& group, std::size_t wanted, bool settling,
                std::vector<NodeId>& partners) {
    const auto busy = [&](NodeId id) { return !runs_no_job(*slurm_[index_of(id)]); };
    std::vector<NodeId> free = group.nodes;
    std::erase_if(free, [&](NodeId id) {
      const SlurmNode* node = slurm_[index_of(id)];
      return node == nullptr || !node->schedulable || taken_.contains(id);
    });
    std::ranges::stable_sort(free, {}, [&](NodeId id) { return drawbacks(id); });
    for (const NodeId id : free) {
      if (partners.size() >= wanted) return;
      if (settling && busy(id) && std::ranges::any_of(partners, busy)) continue;
      partners.push_back(id);
      reserve(id);
    }
  }

  const RailMap& map_;
  const SlurmView& slurm_;
  const RetestRecords& records_;
  std::set<NodeId> taken_;
};

std::vector<NodeId> due_nodes(const RailMap& map, const SlurmView& slurm,
                              const RetestRecords& records, const ProbeSettings& settings,
                              std::int64_t now) {
  std::vector<NodeId> due;
  for (std::uint32_t node = 0; node < map.nodes.size(); ++node) {
    const auto record = records.find(map.nodes[node].name);
    if (record == records.end() || slurm[node] == nullptr || !slurm[node]->responding) continue;
    if (retest_is_due(record->second, settings, now) ||
        (awaits_idle_retest(record->second, now) && can_settle(map, slurm, NodeId{node}))) {
      due.push_back(NodeId{node});
    }
  }
  std::ranges::stable_sort(due, {},
                           [&](NodeId id) { return records.at(map.at(id).name).tested_at; });
  return due;
}

// A job that came and went in between shows in LastBusyTime.
bool stayed_idle(const RetestRun& run, NodeId id) {
  const SlurmNode* before = run.before[index_of(id)];
  const SlurmNode* after = run.after[index_of(id)];
  return after != nullptr && runs_no_job(*before) && runs_no_job(*after) &&
         before->fields.get("LastBusyTime") == after->fields.get("LastBusyTime");
}

// Jobs share the links of their nodes, and all uplinks. The probe calls a port slow only if it was
// so with two partners, so while at most one is exposed to jobs, one trial was clear of them.
bool was_clear_of_traffic(const RailMap& map, const RetestRun& run, NodeId id) {
  const GroupId home = map.at(id).group;
  const bool has_neighbors = map.at(home).nodes.size() > 1;
  const auto exposed = [&](NodeId other) {
    return !stayed_idle(run, other) || (has_neighbors && map.at(other).group != home);
  };
  return stayed_idle(run, id) && std::ranges::count_if(run.batch.suspects, exposed) +
                                         std::ranges::count_if(run.batch.partners, exposed) <=
                                     1;
}

BadPort bad_port_from(const PortReport& port) {
  if (port.verdict != Verdict::Slow) return {port.verdict, port.note};
  return {port.verdict, fmt::format("it carries {:.3g} Gb/s", port.gbps)};
}

// The scan sees a link go down and come back sooner than a retest does.
bool scan_knows(const RailMap& map, NodeId id, const PortReport& port) {
  const Node& node = map.at(id);
  return std::ranges::all_of(node.ports, [&](const RailPort& own) {
    return plane_name(map, node, own) != port.rail ||
           (port.verdict == Verdict::Down && own.health == Health::Down);
  });
}

void record_node(const RailMap& map, const RetestRun& run, NodeId id, RetestRecord& record,
                 RetestOutcome& outcome) {
  const SlurmNode& node = *run.before[index_of(id)];
  std::set<Verdict> seen;
  record.unsettled = false;
  for (const PortReport& port : run.report.ports) {
    if (port.node != node.name) continue;
    const auto log = [&](std::string_view what) {
      outcome.log.push_back(printable(fmt::format("retest: {} {} {}", node.name, port.hca, what)));
    };
    const bool unsettled = port.verdict == Verdict::Slow && !was_clear_of_traffic(map, run, id);
    record.unsettled |= unsettled;
    if (unsettled || port.verdict == Verdict::Inconclusive) {
      seen.insert(Verdict::Inconclusive);
      log(fmt::format("is inconclusive: {}",
                      unsettled ? "slow, but jobs may share its path" : port.note));
    } else if (port.verdict == Verdict::Ok) {
      seen.insert(Verdict::Ok);
      if (record.bad_ports.erase(port.rail) > 0) log("is sound again");
    } else if (scan_knows(map, id, port)) {
      seen.insert(Verdict::Inconclusive);
    } else {
      seen.insert(port.verdict);
      // The first figure stands, so that the map does not change with every retest.
      const auto [known, added] = record.bad_ports.try_emplace(port.rail, bad_port_from(port));
      if (!added && known->second.verdict == port.verdict) continue;
      known->second = bad_port_from(port);
      log(fmt::format("is {}: {}", to_string(port.verdict), known->second.note));
    }
  }
  if (std::ranges::any_of(seen, is_bad)) outcome.convicted.push_back(id);
  if (seen != std::set{Verdict::Ok}) return;
  // This also drops rails that the map no longer has.
  record.bad_ports.clear();
  outcome.cleared.push_back(id);
}

}  // namespace

void take_requests(std::span<const JobComment> jobs, const RailMap& map,
                   const ProbeSettings& settings, std::int64_t now, RetestRecords& records) {
  const NodeIndex index(map);
  std::set<std::string> named;
  for (const JobComment& job : jobs) {
    const std::optional<RetestRequest> request = find_retest_request(job.comment);
    // One dated in the future would count as new in every cycle.
    if (!request || request->asked_at > now + kRequestPauseSeconds) continue;
    for (const std::string& name : request->nodes) {
      const std::optional<NodeId> id = index.find(name);
      if (!id || std::ranges::find(job.nodes, name) == job.nodes.end()) continue;
      RetestRecord& record = records[*named.insert(map.at(*id).name).first];
      record.requested |= request->asked_at > record.tested_at;
    }
  }
  std::erase_if(records, [&](const auto& entry) {
    const auto& [name, record] = entry;
    const bool recent = seconds_since_test(record, now) < settings.retest_seconds;
    return !record.requested && !record.watched() && !recent && !named.contains(name);
  });
}

bool retest_is_due(const RetestRecord& record, const ProbeSettings& settings, std::int64_t now) {
  const std::int64_t waited = seconds_since_test(record, now);
  if (record.requested && record.convicted() && waited >= kRequestPauseSeconds) return true;
  return (record.requested || record.watched()) && waited >= settings.retest_seconds;
}

bool awaits_idle_retest(const RetestRecord& record, std::int64_t now) {
  return record.unsettled && seconds_since_test(record, now) >= kRequestPauseSeconds;
}

SlurmView slurm_view(const RailMap& map, std::span<const SlurmNode> nodes) {
  const NodeIndex index(map);
  SlurmView view(map.nodes.size());
  for (const SlurmNode& node : nodes) {
    if (const auto id = index.find(node.name)) view[index_of(*id)] = &node;
  }
  return view;
}

std::vector<RetestBatch> plan_retests(const RailMap& map, const SlurmView& slurm,
                                      const RetestRecords& records, const ProbeSettings& settings,
                                      std::int64_t now) {
  std::vector<RetestBatch> batches;
  PartnerFinder finder(map, slurm, records);
  for (const NodeId node : due_nodes(map, slurm, records, settings, now)) {
    auto batch = std::ranges::find(batches, map.at(node).group, [&](const RetestBatch& other) {
      return map.at(other.suspects.front()).group;
    });
    if (batch == batches.end()) {
      if (batches.size() == kMaxRetestBatches) continue;
      batch = batches.emplace(batches.end());
    }
    if (batch->suspects.size() == kMaxSuspectsInBatch) continue;
    batch->suspects.push_back(node);
    finder.reserve(node);
  }
  for (RetestBatch& batch : batches) {
    const bool settling = std::ranges::any_of(batch.suspects, [&](NodeId id) {
      return records.at(map.at(id).name).unsettled && can_settle(map, slurm, id);
    });
    // Busy suspects stay due, and so come first in the next cycle.
    const auto busy = [&](NodeId id) { return !runs_no_job(*slurm[index_of(id)]); };
    if (settling) std::erase_if(batch.suspects, busy);
    batch.partners = finder.find(batch.suspects, settling);
  }
  return batches;
}

void postpone_retests(const RailMap& map, const SlurmView& slurm, const ProbeSettings& settings,
                      std::int64_t now, RetestRecords& records) {
  const NodeIndex index(map);
  for (auto& [name, record] : records) {
    if (!retest_is_due(record, settings, now)) continue;
    record.tested_at = now;
    const std::optional<NodeId> id = index.find(name);
    if (!id || slurm[index_of(*id)] == nullptr) record.requested = record.unsettled = false;
  }
}

RetestOutcome record_retest(const RailMap& map, const RetestRun& run, std::int64_t now,
                            RetestRecords& records) {
  RetestOutcome outcome;
  const std::string& problem = run.report.problem;
  if (!problem.empty()) outcome.log.push_back("retest: " + printable(problem));
  for (const auto* nodes : {&run.batch.suspects, &run.batch.partners}) {
    for (const NodeId id : *nodes) {
      RetestRecord& record = records[map.at(id).name];
      if (!problem.empty()) {
        // As a request it waits RetestInterval, and a launch that keeps failing is not hurried.
        record.requested |= record.unsettled;
      } else if (nodes == &run.batch.suspects) {
        record.requested = false;
      }
      record_node(map, run, id, record, outcome);
      record.tested_at = now;
    }
  }
  return outcome;
}

}  // namespace railyard
