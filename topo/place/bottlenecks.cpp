// Finds the places in a fabric where traffic can exceed the cables, and what chance does there.

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "topo/base/disjoint_sets.h"
#include "topo/place/traffic.h"

namespace railyard::placing {
namespace {

/// No real fat tree has more, and in an irregular fabric a tier means little.
constexpr std::uint8_t kHighestTier = 5;

struct Subtree {
  double hca_gbps = 0;
  double uplink_gbps = 0;
  std::uint32_t hcas = 0;
  std::uint32_t cables = 0;
  std::uint32_t island = 0;
  /// Over its top switches: their cables from below, and the least rate for each of those.
  double feeds = 0;
  double least_up = std::numeric_limits<double>::infinity();
  double least_down = least_up;
};

/// How traffic comes to one switch.
struct Intake {
  /// Its cables from the tier below. A leaf counts 1.
  double feeds = 0;
  /// The part of its uplinks' rate that is in use when the first of them is full, coming down.
  double evenness = 1;
  std::uint32_t uplinks = 0;
};

/// `action` takes a trunk's lower switch, its upper one and its cables.
template <typename Action>
void for_each_uplink(const RailMap& map, Action action) {
  for (const Trunk& trunk : map.trunks) {
    const int rise = map.at(trunk.b).tier - map.at(trunk.a).tier;
    if (rise == 0 || trunk.cables == 0) continue;
    action(index_of(rise > 0 ? trunk.a : trunk.b), index_of(rise > 0 ? trunk.b : trunk.a),
           trunk.cables);
  }
}

// Each switch above brings a share of the traffic that goes by all of its own cables from below.
std::vector<Intake> intakes_of(const RailMap& map) {
  struct Uplinks {
    double cables = 0;
    double feeds_above = 0;
    double thinnest = std::numeric_limits<double>::infinity();
  };
  std::vector<Intake> intakes(map.switches.size());
  for_each_uplink(
      map, [&](std::size_t, std::size_t upper, double cables) { intakes[upper].feeds += cables; });
  std::vector<Uplinks> uplinks(map.switches.size());
  for_each_uplink(map, [&](std::size_t lower, std::size_t upper, double cables) {
    uplinks[lower].cables += cables;
    uplinks[lower].feeds_above += intakes[upper].feeds;
    uplinks[lower].thinnest = std::min(uplinks[lower].thinnest, cables / intakes[upper].feeds);
  });
  for (std::size_t i = 0; i < intakes.size(); ++i) {
    intakes[i].feeds = std::max(intakes[i].feeds, 1.0);
    const Uplinks& own = uplinks[i];
    intakes[i].uplinks = own.cables;
    if (own.cables > 0) intakes[i].evenness = own.thinnest * own.feeds_above / own.cables;
  }
  return intakes;
}

void add_top_switch(const Switch& top, const Intake& intake, Subtree& subtree) {
  if (top.uplink_gbps == 0) return;
  subtree.uplink_gbps += top.uplink_gbps;
  subtree.feeds += intake.feeds;
  subtree.cables += intake.uplinks;
  subtree.least_up = std::min(subtree.least_up, top.uplink_gbps / intake.feeds);
  subtree.least_down =
      std::min(subtree.least_down, top.uplink_gbps * intake.evenness / intake.feeds);
}

std::vector<Subtree> leaves_alone(const RailMap& map) {
  std::vector<Subtree> leaves(map.switches.size());
  for (const Node& node : map.nodes) {
    for (const RailPort& port : node.ports) {
      if (!port.leaf) continue;
      leaves[index_of(*port.leaf)].hca_gbps += gbps(port.rate);
      ++leaves[index_of(*port.leaf)].hcas;
      leaves[index_of(*port.leaf)].island = map.at(node.group).island;
    }
  }
  return leaves;
}

}  // namespace

Bottlenecks::Bottlenecks(const RailMap& map, Routing routing) : inlets_(map.switches.size()) {
  const Fabric fabric = overall_fabric(map);
  if ((routing == Routing::Unknown ? fabric.routing : routing) == Routing::Static) {
    routes_ = fabric.ethernet ? Routes::Hashed : Routes::ByDestination;
  }
  const std::vector<Subtree> leaves = leaves_alone(map);
  const std::size_t switches = leaves.size();
  const std::vector<Intake> intakes = intakes_of(map);
  DisjointSets sets(switches);
  std::vector<std::vector<std::uint32_t>> by_tier;
  for (std::uint8_t tier = 1; tier <= kHighestTier; ++tier) {
    for (const Trunk& trunk : map.trunks) {
      const auto [low, high] = std::minmax(map.at(trunk.a).tier, map.at(trunk.b).tier);
      if (high == tier && low < tier) sets.join(index_of(trunk.a), index_of(trunk.b));
    }
    std::vector<Subtree> subtrees(switches);
    for (std::size_t i = 0; i < switches; ++i) {
      Subtree& subtree = subtrees[sets.find(i)];
      subtree.hca_gbps += leaves[i].hca_gbps;
      subtree.hcas += leaves[i].hcas;
      subtree.island = std::max(subtree.island, leaves[i].island);
      if (map.switches[i].tier == tier) add_top_switch(map.switches[i], intakes[i], subtree);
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
      const bool is_ample = routes_ == Routes::Adaptive && subtree.uplink_gbps >= subtree.hca_gbps;
      if (subtree.uplink_gbps == 0 || subtree.hca_gbps == 0 || is_ample) continue;
      is_regular_ &= subtree.uplink_gbps == sound[subtree.island];
      numbers[i] = all_.size();
      all_.push_back({subtree.least_up * subtree.feeds, subtree.least_down * subtree.feeds,
                      sound[subtree.island], subtree.cables,
                      subtree.uplink_gbps / std::max(subtree.cables, 1U), subtree.hcas,
                      std::max<std::uint32_t>(tier == 1 ? map.groups.size() : map.pods, 2) - 1});
    }
    if (all_.size() == before) continue;
    for (std::size_t i = 0; i < switches; ++i) numbers[i] = numbers[sets.find(i)];
    if (tier == 1) add_inlets(map, numbers);
    by_tier.push_back(std::move(numbers));
  }
  tiers_ = by_tier.size();
  above_.reserve(switches * tiers_);
  for (std::size_t i = 0; i < switches; ++i) {
    for (const std::vector<std::uint32_t>& numbers : by_tier) above_.push_back(numbers[i]);
  }
}

/// `of_leaf` has each leaf's own bottleneck.
void Bottlenecks::add_inlets(const RailMap& map, std::span<const std::uint32_t> of_leaf) {
  DisjointSets columns(map.switches.size());
  for (const Trunk& trunk : map.trunks) {
    if (map.at(trunk.a).tier > 1 && map.at(trunk.b).tier > 1)
      columns.join(index_of(trunk.a), index_of(trunk.b));
  }
  for_each_uplink(map, [&](std::size_t lower, std::size_t upper, std::uint32_t cables) {
    if (map.switches[lower].tier != 1) return;
    std::vector<Inlet>& own = inlets_[lower];
    const std::uint32_t column = columns.find(upper);
    auto inlet = std::ranges::lower_bound(own, column, {}, &Inlet::column);
    if (inlet == own.end() || inlet->column != column) {
      inlet = own.insert(inlet, {column, 0, kNone});
    }
    inlet->cables += cables;
  });
  for (std::uint32_t leaf = 0; leaf < inlets_.size(); ++leaf) {
    const double gbps = map.switches[leaf].uplink_gbps;
    const std::uint32_t whole = of_leaf[leaf];
    if (inlets_[leaf].size() < 2 || whole == kNone || gbps >= all_[whole].sound_gbps) continue;
    double cables = 0;
    for (const Inlet& inlet : inlets_[leaf]) cables += inlet.cables;
    for (Inlet& inlet : inlets_[leaf]) {
      inlet.bottleneck = all_.size();
      const double rate = gbps * inlet.cables / cables;
      all_.push_back({rate, rate, std::numeric_limits<double>::infinity()});
    }
  }
}

std::uint32_t Bottlenecks::cables_toward(SwitchId leaf, const Inlet& inlet) const {
  const std::vector<Inlet>& own = inlets_[index_of(leaf)];
  const auto found = std::ranges::lower_bound(own, inlet.column, {}, &Inlet::column);
  return found != own.end() && found->column == inlet.column ? found->cables : 0;
}

// The number of flows that share a cable with a given one is binomial. Cables are taken to be
// independent, so the chance that none is slower than some time is a product over the flows, in
// which a collision among several of the job's own counts once.
double expected_slowest(std::span<const ChanceFlows> flows, double least) {
  constexpr double kNegligible = 1e-5;
  // At each of these times, the logarithm of that chance rises by so much.
  std::vector<std::pair<double, double>> steps;
  double logarithm = 0;
  for (const ChanceFlows& each : flows) {
    least = std::max(least, each.time);
    if (each.chance <= 0 || each.chance >= 1) continue;
    double exactly = std::pow(1 - each.chance, each.rivals);
    double at_most = 0;
    double last = 0;
    for (std::uint32_t sharing = 0; exactly > 0; ++sharing) {
      at_most += exactly;
      const bool is_last = sharing >= each.rivals || at_most > 1 - kNegligible;
      const double term =
          is_last ? 0 : each.own / (1 + (sharing + 1) * each.own_share) * std::log(at_most);
      if (sharing == 0) logarithm += term;
      if (sharing > 0) steps.emplace_back((sharing + 1) * each.time, term - last);
      last = term;
      exactly *=
          is_last ? 0 : (each.rivals - sharing) / (sharing + 1) * each.chance / (1 - each.chance);
    }
  }
  std::ranges::sort(steps);
  double expected = least;
  for (const auto& [time, rise] : steps) {
    if (time > least) expected += (1 - std::exp(logarithm)) * (time - std::exchange(least, time));
    logarithm += rise;
  }
  return expected;
}

}  // namespace railyard::placing
