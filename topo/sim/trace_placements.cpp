#include "topo/sim/trace_placements.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "topo/base/error.h"
#include "topo/base/hostlist.h"
#include "topo/model/map_queries.h"
#include "topo/model/node_index.h"
#include "topo/place/placer.h"
#include "topo/sim/place_input.h"

namespace railyard {
namespace {

/// Empty unless the map has them all.
std::vector<NodeId> nodes_in_map(const NodeIndex& index, const std::string& hosts) try {
  std::vector<NodeId> nodes;
  for (const std::string& name : expand_hostlist(hosts)) {
    const std::optional<NodeId> node = index.find(name);
    if (!node) return {};
    nodes.push_back(*node);
  }
  std::ranges::sort(nodes);
  nodes.erase(std::unique(nodes.begin(), nodes.end()), nodes.end());
  return nodes;
} catch (const InputError&) {
  return {};
}

}  // namespace

RealPlacements score_real_placements(const RailMap& map, std::span<const ReplayJob> jobs,
                                     std::uint32_t node_gpus) {
  RealPlacements real;
  if (std::ranges::all_of(jobs, &std::string::empty, &ReplayJob::hosts)) return real;
  const NodeIndex index(map);
  const std::vector<NodeState> idle = idle_nodes(map, node_gpus);
  Placer placer(map);
  double all_weight = 0;
  for (const ReplayJob& job : jobs) {
    if (job.hosts.empty()) continue;
    Placement placement{.nodes = nodes_in_map(index, job.hosts)};
    if (placement.nodes.size() < 2) {
      real.unscored += job.nodes > 1 && placement.nodes.empty() ? 1 : 0;
      continue;
    }
    placer.score(idle, placement);
    if (placement.cost.excess() > 0) {
      placer.limit_ideal({}, permitted_nodes(idle, job.gpus_per_node), placement);
    }
    const double weight = job.gpus() * job.duration;
    ++real.scored;
    all_weight += weight;
    real.pair_hops += weight * placement.cost.pair_hops;
    real.excess_pair_hops += weight * placement.cost.excess();
    real.ideal_share += placement.cost.excess() == 0 ? weight : 0;
  }
  for (double* sum : {&real.pair_hops, &real.excess_pair_hops, &real.ideal_share}) {
    if (all_weight > 0) *sum /= all_weight;
  }
  return real;
}

std::string to_sentences(const RealPlacements& real) {
  std::string text;
  if (real.scored > 0) {
    text = fmt::format("Where {} really ran, by NodeList: excess {:.3f}, ideal {:.1f}%.\n",
                       count_of(real.scored, "multi-node job"), real.excess_pair_hops,
                       100 * real.ideal_share);
  }
  if (real.unscored == 0) return text;
  return text + fmt::format("The NodeList of {} is cut short, or has a node that the map lacks.\n",
                            count_of(real.unscored, "multi-node job"));
}

Json::Value to_json_value(const RealPlacements& real) {
  const auto known = [&real](double value) {
    return real.scored > 0 ? Json::Value(value) : Json::Value();
  };
  Json::Value json;
  json["jobs"] = Json::UInt64{real.scored};
  json["unscored_jobs"] = Json::UInt64{real.unscored};
  json["pair_hops"] = known(real.pair_hops);
  json["excess_pair_hops"] = known(real.excess_pair_hops);
  json["ideal_share"] = known(real.ideal_share);
  return json;
}

std::string mixed_nodes_warning(const RailMap& map, std::uint32_t node_gpus) {
  std::set<std::uint32_t> counts;
  for (const NodeState& node : idle_nodes(map, node_gpus)) {
    if (node.gpu_count > 0) counts.insert(node.gpu_count);
  }
  if (counts.size() < 2) return "";
  return fmt::format(
      "the map has nodes with {} GPUs, and a replay knows no partitions, so a job may get another "
      "type of node than it had; replay each partition's jobs on a map from 'discover --nodes'",
      fmt::join(counts, " and "));
}

}  // namespace railyard
