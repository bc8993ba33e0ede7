#include "tests/support/clusters.h"

#include <algorithm>
#include <limits>
#include <string>

#include "topo/base/bits.h"

namespace railyard::testing {

RailMap tree_map(const Pods& pods, std::uint32_t rails) {
  RailMap map{.pods = static_cast<std::uint32_t>(pods.size())};
  const auto add_switch = [&](std::optional<SwitchId> above) {
    const auto id = static_cast<SwitchId>(map.switches.size());
    map.switches.push_back({.uplink_gbps = 1600, .downlink_gbps = 1600});
    if (above) map.trunks.push_back({id, *above, 1});
    return id;
  };
  map.rails.resize(rails);
  const SwitchId core = add_switch({});
  for (std::uint32_t pod = 0; pod < pods.size(); ++pod) {
    std::vector<SwitchId> spines(rails);
    for (SwitchId& spine : spines) spine = add_switch(core);
    for (const std::uint32_t size : pods[pod]) {
      Node node{.group = static_cast<GroupId>(map.groups.size())};
      Group& group = map.groups.emplace_back(Group{.pod = pod});
      for (std::uint32_t rail = 0; rail < rails; ++rail) {
        group.leaves.emplace_back(add_switch(spines[rail]));
        node.ports.push_back({.leaf = group.leaves.back(),
                              .cabled_rail = static_cast<RailId>(rail),
                              .rail = static_cast<RailId>(rail)});
      }
      while (group.nodes.size() < size) {
        node.name = "n" + std::to_string(map.nodes.size());
        group.nodes.push_back(static_cast<NodeId>(map.nodes.size()));
        map.nodes.push_back(node);
      }
    }
  }
  return map;
}

Pods random_pods(std::mt19937& random, std::uint32_t most_nodes) {
  Pods pods(1);
  const std::uint32_t largest = 1 + random() % std::max(6U, most_nodes / 8);
  for (std::uint32_t left = most_nodes; left > 0; left -= pods.back().back()) {
    if (!pods.back().empty() && random() % 3 == 0) pods.emplace_back();
    pods.back().push_back(std::min<std::uint32_t>(left, 1 + random() % largest));
  }
  return pods;
}

void cross(RailMap& map, std::uint32_t node, std::uint32_t a, std::uint32_t b) {
  std::vector<RailPort>& ports = map.nodes[node].ports;
  std::swap(ports[a], ports[b]);
  std::swap(ports[a].rail, ports[b].rail);
}

std::vector<NodeState> idle_states(const RailMap& map, std::uint8_t gpus) {
  const NodeState idle{
      .free_gpus = first_bits(gpus), .gpu_count = gpus, .usable = true, .eligible = true};
  return std::vector(map.nodes.size(), idle);
}

Request job(std::uint32_t nodes, std::uint32_t gpus) {
  return {.min_nodes = nodes, .max_nodes = nodes, .gpus_per_node = gpus};
}

Placement placed(const RailMap& map, const Request& request, std::span<const NodeState> states) {
  return placed(Placer(map), request, states);
}

std::vector<std::uint32_t> numbers(const Placement& placement) {
  std::vector<std::uint32_t> result(placement.nodes.size());
  std::transform(placement.nodes.begin(), placement.nodes.end(), result.begin(), index_of<NodeId>);
  std::sort(result.begin(), result.end());
  return result;
}

Oracle::Oracle(const RailMap& map) : hops_(map.nodes.size(), std::vector(map.nodes.size(), 0.0)) {
  const std::size_t size = map.switches.size();
  std::vector<int> table(size * size, 1000);
  int* links = table.data();
  for (const Trunk& trunk : map.trunks) {
    links[index_of(trunk.a) * size + index_of(trunk.b)] = 1;
    links[index_of(trunk.b) * size + index_of(trunk.a)] = 1;
  }
  for (std::size_t via = 0; via < size; ++via) {
    for (std::size_t a = 0; a < size; ++a) {
      for (std::size_t b = 0; b < size && links[a * size + via] < 1000; ++b) {
        const int detour = links[a * size + via] + links[via * size + b];
        if (detour < links[a * size + b]) links[a * size + b] = detour;
      }
    }
  }
  for (std::size_t a = 0; a < map.nodes.size(); ++a) {
    for (std::size_t b = 0; b < map.nodes.size(); ++b) {
      for (std::size_t rail = 0; rail < map.rails.size(); ++rail) {
        const std::size_t from = index_of(map.nodes[a].ports[rail].leaf.value_or(SwitchId{}));
        const std::size_t to = index_of(map.nodes[b].ports[rail].leaf.value_or(SwitchId{}));
        if (from != to) hops_[a][b] += std::max(1, links[from * size + to] - 1);
      }
      hops_[a][b] /= static_cast<double>(map.rails.size());
    }
  }
}

double Oracle::pair_hops(std::span<const NodeId> nodes) const {
  double sum = 0;
  for (const NodeId a : nodes) {
    for (const NodeId b : nodes) sum += hops(a, b);
  }
  return nodes.size() < 2 ? 0 : sum / static_cast<double>(nodes.size() * (nodes.size() - 1));
}

double Oracle::ring_hops(std::span<const NodeId> nodes) const {
  double sum = 0;
  for (std::size_t i = 0; i < nodes.size(); ++i)
    sum += hops(nodes[i], nodes[(i + 1) % nodes.size()]);
  return sum / static_cast<double>(nodes.size());
}

double Oracle::least_pair_hops(std::span<const NodeState> states, std::uint32_t count,
                               const std::function<bool(std::span<const NodeId>)>& allowed) const {
  double least = std::numeric_limits<double>::infinity();
  std::vector<NodeId> nodes;
  const std::function<void(std::uint32_t, double)> extend = [&](std::uint32_t next, double sum) {
    if (sum >= least) return;
    if (nodes.size() == count) {
      if (!allowed || allowed(nodes)) least = sum;
      return;
    }
    for (; next + count <= states.size() + nodes.size(); ++next) {
      if (!states[next].usable) continue;
      double more = 0;
      for (const NodeId node : nodes) more += hops(node, NodeId{next});
      nodes.push_back(NodeId{next});
      extend(next + 1, sum + more);
      nodes.pop_back();
    }
  };
  extend(0, 0);
  return least / std::max(1U, count * (count - 1) / 2);
}

}  // namespace railyard::testing
