#include "daemon/railyardd/retest_policy.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "topo/health/retest_request.h"
#include "topo/model/node_index.h"
#include "topo/model/strings.h"

namespace railyard {
namespace {

constexpr std::size_t kMaxRetestBatches = 8;
constexpr std::size_t kMaxSuspectsInBatch = 16;
// Two are needed to place the blame; the third allows for one that is bad itself.
constexpr std::size_t kLeastPartners = 3;
constexpr std::int64_t kRequestPauseSeconds = 60;

bool runs_no_job(const SlurmNode& node) { return node.state.starts_with("idle"); }

class PartnerFinder {
 public:
  PartnerFinder(const RailMap& map, const SlurmView& slurm, const RetestRecords& records)
      : map_(map), slurm_(slurm), records_(records) {}

  void reserve(NodeId node) { taken_.insert(node); }

  std::vector<NodeId> find(std::span<const NodeId> suspects) {
    const Group& home = map_.at(map_.at(suspects.front()).group);
    std::vector<NodeId> partners;
    add_from(home, std::max(kLeastPartners, suspects.size()), partners);
    for (const Group& group : map_.groups) {
      if (partners.size() >= 2) break;
      if (group.island == home.island) add_from(group, 2, partners);
    }
    return partners;
  }

 private:
  // Lower is better: any known fault weighs more than a job.
  int drawbacks(NodeId id) const {
    const Node& node = map_.at(id);
    const auto record = records_.find(node.name);
    const bool unwell =
        (record != records_.end() && record->second.watched()) ||
        std::ranges::any_of(node.ports, [](const auto& port) { return port.health != Health::Ok; });
    return (unwell ? 2 : 0) + (runs_no_job(*slurm_[index_of(id)]) ? 0 : 1);
  }

  void add_from(const Group& group, std::size_t wanted, std::vector<NodeId>& partners) {
    std::vector<NodeId> free = group.nodes;
    std::erase_if(free, [&](NodeId id) {
      const SlurmNode* node = slurm_[index_of(id)];
      return node == nullptr || !node->schedulable || taken_.contains(id);
    });
    std::ranges::stable_sort(free, {}, [&](NodeId id) { return drawbacks(id); });
    for (const NodeId id : free) {
      if (partners.size() >= wanted) return;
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
    if (record == records.end() || !retest_is_due(record->second, settings, now)) continue;
    if (slurm[node] != nullptr && slurm[node]->responding) due.push_back(NodeId{node});
  }
  std::ranges::stable_sort(due, {},
                           [&](NodeId id) { return records.at(map.at(id).name).tested_at; });
  return due;
}

// Jobs on the node share its link, so it must fall short by twice as much as an idle node.
bool could_be_traffic(const PortReport& port, const ProbeReport& report, const SlowRule& rule) {
  double best = 0;
  for (const PortReport& peer : report.ports) {
    if (peer.rail == port.rail) best = std::max(best, peer.gbps);
  }
  return port.verdict == Verdict::Slow && port.gbps >= best * rule.peer_share / 2;
}

BadPort bad_port_from(const PortReport& port) {
  if (port.verdict != Verdict::Slow) return {port.verdict, port.note};
  return {port.verdict, fmt::format("it carries {:.3g} Gb/s", port.gbps)};
}

// The scan sees a link go down and come back sooner than a retest does.
bool scan_knows(const RailMap& map, NodeId id, const PortReport& port) {
  const auto rail = std::ranges::find(map.rails, port.rail, &Rail::name);
  if (rail == map.rails.end()) return true;
  return port.verdict == Verdict::Down &&
         map.at(id).ports[rail - map.rails.begin()].health == Health::Down;
}

void record_node(const RailMap& map, NodeId id, const SlurmNode& node, const ProbeReport& report,
                 const SlowRule& rule, RetestRecord& record, RetestOutcome& outcome) {
  std::set<Verdict> seen;
  record.unsettled = false;
  for (const PortReport& port : report.ports) {
    if (port.node != node.name) continue;
    const auto log = [&](std::string_view what) {
      outcome.log.push_back(printable(fmt::format("retest: {} {} {}", node.name, port.hca, what)));
    };
    const bool unsettled = !runs_no_job(node) && could_be_traffic(port, report, rule);
    record.unsettled |= unsettled;
    if (unsettled || port.verdict == Verdict::Inconclusive) {
      seen.insert(Verdict::Inconclusive);
      log(fmt::format("is inconclusive: {}", unsettled ? "slow, but jobs run there" : port.note));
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

void take_requests(std::string_view comments, const RailMap& map, std::int64_t now,
                   RetestRecords& records) {
  const NodeIndex index(map);
  std::set<std::string> named;
  for (const std::string_view comment : split(comments, "\n")) {
    const std::optional<RetestRequest> request = find_retest_request(comment);
    // One dated in the future would count as new in every cycle.
    if (!request || request->asked_at > now + kRequestPauseSeconds) continue;
    for (const std::string& name : request->nodes) {
      const std::optional<NodeId> id = index.find(name);
      if (!id) continue;
      RetestRecord& record = records[*named.insert(map.at(*id).name).first];
      record.requested |= request->asked_at > record.tested_at;
    }
  }
  std::erase_if(records, [&](const auto& entry) {
    const auto& [name, record] = entry;
    const bool recent = now - record.tested_at < kRequestPauseSeconds;
    return !record.requested && !record.watched() && !recent && !named.contains(name);
  });
}

bool retest_is_due(const RetestRecord& record, const ProbeSettings& settings, std::int64_t now) {
  // After the clock was set back, waiting for it to catch up could take any time.
  const std::int64_t waited = std::abs(now - record.tested_at);
  if (record.requested) return waited >= std::min(settings.retest_seconds, kRequestPauseSeconds);
  return record.watched() && waited >= settings.retest_seconds;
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
  for (RetestBatch& batch : batches) batch.partners = finder.find(batch.suspects);
  return batches;
}

RetestOutcome record_retest(const RailMap& map, const SlurmView& slurm, const RetestBatch& batch,
                            const ProbeReport& report, const ProbeSettings& settings,
                            RetestRecords& records) {
  RetestOutcome outcome;
  if (!report.problem.empty()) outcome.log.push_back("retest: " + printable(report.problem));
  for (const auto* nodes : {&batch.suspects, &batch.partners}) {
    for (const NodeId id : *nodes) {
      record_node(map, id, *slurm[index_of(id)], report, settings.slow, records[map.at(id).name],
                  outcome);
    }
  }
  return outcome;
}

}  // namespace railyard
