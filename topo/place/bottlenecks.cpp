#include "topo/place/bottlenecks.h"

#include <algorithm>
#include <numeric>

namespace railyard::placing {
namespace {

/// No real fat tree has more, and in an irregular fabric a tier means little.
constexpr std::uint8_t kHighestTier = 5;

/// Sets of switches that can be joined.
class SwitchSets {
 public:
  explicit SwitchSets(std::size_t switches) : parents_(switches) {
    std::iota(parents_.begin(), parents_.end(), 0);
  }

  std::uint32_t root(std::size_t member) {
    while (parents_[member] != member) member = parents_[member] = parents_[parents_[member]];
    return member;
  }
  void join(SwitchId a, SwitchId b) { parents_[root(index_of(a))] = root(index_of(b)); }

 private:
  std::vector<std::uint32_t> parents_;
};

struct Subtree {
  double hca_gbps = 0;
  double uplink_gbps = 0;
  std::uint32_t island = 0;
};

std::vector<Subtree> leaves_alone(const RailMap& map) {
  std::vector<Subtree> leaves(map.switches.size());
  for (const Node& node : map.nodes) {
    for (const RailPort& port : node.ports) {
      if (!port.leaf) continue;
      leaves[index_of(*port.leaf)].hca_gbps += gbps(port.rate);
      leaves[index_of(*port.leaf)].island = map.at(node.group).island;
    }
  }
  return leaves;
}

}  // namespace

Bottlenecks::Bottlenecks(const RailMap& map) {
  const std::vector<Subtree> leaves = leaves_alone(map);
  const std::size_t switches = leaves.size();
  SwitchSets sets(switches);
  std::vector<std::vector<std::uint32_t>> by_tier;
  for (std::uint8_t tier = 1; tier <= kHighestTier; ++tier) {
    for (const Trunk& trunk : map.trunks) {
      const auto [low, high] = std::minmax(map.at(trunk.a).tier, map.at(trunk.b).tier);
      if (high == tier && low < tier) sets.join(trunk.a, trunk.b);
    }
    std::vector<Subtree> subtrees(switches);
    for (std::size_t i = 0; i < switches; ++i) {
      Subtree& subtree = subtrees[sets.root(i)];
      subtree.hca_gbps += leaves[i].hca_gbps;
      subtree.island = std::max(subtree.island, leaves[i].island);
      if (map.switches[i].tier == tier) subtree.uplink_gbps += map.switches[i].uplink_gbps;
    }
    std::vector<double> sound(map.fabrics.size());
    for (const Subtree& subtree : subtrees) {
      sound.resize(std::max<std::size_t>(sound.size(), subtree.island + 1));
      if (subtree.hca_gbps == 0) continue;
      sound[subtree.island] = std::max(sound[subtree.island], subtree.uplink_gbps);
    }
    const std::size_t before = all_.size();
    std::vector<std::uint32_t> numbers(switches, kNone);
    for (std::size_t i = 0; i < switches; ++i) {
      const Subtree& subtree = subtrees[i];
      if (subtree.uplink_gbps == 0 || subtree.uplink_gbps >= subtree.hca_gbps) continue;
      numbers[i] = all_.size();
      all_.push_back({subtree.uplink_gbps, sound[subtree.island]});
    }
    if (all_.size() == before) continue;
    for (std::size_t i = 0; i < switches; ++i) numbers[i] = numbers[sets.root(i)];
    by_tier.push_back(std::move(numbers));
  }
  tiers_ = by_tier.size();
  above_.reserve(switches * tiers_);
  for (std::size_t i = 0; i < switches; ++i) {
    for (const std::vector<std::uint32_t>& numbers : by_tier) above_.push_back(numbers[i]);
  }
}

}  // namespace railyard::placing
