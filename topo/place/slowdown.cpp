#include "topo/place/slowdown.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <utility>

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
    if (own.cables > 0) intakes[i].evenness = own.thinnest * own.feeds_above / own.cables;
  }
  return intakes;
}

void add_top_switch(const Switch& top, const Intake& intake, Subtree& subtree) {
  if (top.uplink_gbps == 0) return;
  subtree.uplink_gbps += top.uplink_gbps;
  subtree.feeds += intake.feeds;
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
      leaves[index_of(*port.leaf)].island = map.at(node.group).island;
    }
  }
  return leaves;
}

}  // namespace

Bottlenecks::Bottlenecks(const RailMap& map) : inlets_(map.switches.size()) {
  const std::vector<Subtree> leaves = leaves_alone(map);
  const std::size_t switches = leaves.size();
  const std::vector<Intake> intakes = intakes_of(map);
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
      if (subtree.uplink_gbps == 0 || subtree.uplink_gbps >= subtree.hca_gbps) continue;
      numbers[i] = all_.size();
      all_.push_back({subtree.least_up * subtree.feeds, subtree.least_down * subtree.feeds,
                      sound[subtree.island]});
    }
    if (all_.size() == before) continue;
    for (std::size_t i = 0; i < switches; ++i) numbers[i] = numbers[sets.root(i)];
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
  SwitchSets columns(map.switches.size());
  for (const Trunk& trunk : map.trunks) {
    if (map.at(trunk.a).tier > 1 && map.at(trunk.b).tier > 1) columns.join(trunk.a, trunk.b);
  }
  for_each_uplink(map, [&](std::size_t lower, std::size_t upper, std::uint32_t cables) {
    if (map.switches[lower].tier != 1) return;
    std::vector<Inlet>& own = inlets_[lower];
    const std::uint32_t column = columns.root(upper);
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

namespace {

constexpr double kMbpsInGbps = 1000;

std::uint32_t up_link(std::uint32_t bottleneck) { return 2 * bottleneck; }
std::uint32_t down_link(std::uint32_t bottleneck) { return 2 * bottleneck + 1; }

bool is_on_rails(const RailPort& port, RailMask rails) {
  return (rails & rail_bit(port.leaf ? port.cabled_rail : port.rail)) != 0;
}

std::uint32_t ports_on_rails(const Node& node, RailMask rails) {
  return std::ranges::count_if(node.ports,
                               [&](const RailPort& port) { return is_on_rails(port, rails); });
}

const RailPort& nth_port(const Node& node, RailMask rails, std::uint32_t n) {
  return *std::ranges::find_if(
      node.ports, [&](const RailPort& port) { return is_on_rails(port, rails) && n-- == 0; });
}

double fastest_port(const Node& node) {
  double fastest = 0;
  for (const RailPort& port : node.ports) fastest = std::max(fastest, gbps(port.rate));
  return fastest;
}

/// As under power saving, where the node's links come up after it is allocated.
bool has_no_link(const Node& node) {
  return std::ranges::count(node.ports, Health::Down, &RailPort::health) == std::ssize(node.ports);
}

}  // namespace

LinkLoads::LinkLoads(const RailMap& map, const RailTable& rail_table)
    : map_(&map),
      rail_table_(&rail_table),
      bottlenecks_(map),
      links_(2 * bottlenecks_.all().size()),
      members_below_(bottlenecks_.all().size()) {
  loaded_.reserve(links_.size());
  rails_.reserve(map.nodes.size());
  leaves_.reserve(map.nodes.size());
}

/// Returns the number of lanes, which is the fewest ports that any of the nodes uses.
std::uint32_t LinkLoads::choose_rails(std::span<const NodeState> states,
                                      const Placement& placement) {
  const bool has_gpus = placement.gpus.size() == placement.nodes.size();
  std::uint32_t lanes = std::numeric_limits<std::uint32_t>::max();
  rails_.clear();
  for (std::size_t i = 0; i < placement.nodes.size(); ++i) {
    const NodeId id = placement.nodes[i];
    const Node& node = map_->at(id);
    const NodeRails& wiring = rail_table_->of(id);
    std::uint32_t gpu_count =
        states.empty() ? node.gpu_ports.size() : states[index_of(id)].gpu_count;
    if (gpu_count == 0) gpu_count = count_bits(wiring.all());
    const GpuMask gpus = has_gpus ? placement.gpus[i] : 0;
    const RailMask rails =
        has_all(gpus, first_bits(gpu_count)) ? 0 : wiring.rails_of(gpu_count, gpus);
    rails_.push_back(rails == 0 ? ~RailMask{0} : rails);
    lanes = std::min(lanes, ports_on_rails(node, rails_.back()));
  }
  return lanes;
}

/// Returns the lane's rate in Gb/s, or 0 where it does not work on every node.
double LinkLoads::list_lane(std::span<const NodeId> nodes, std::uint32_t lane,
                            std::uint32_t lanes) {
  double rate = std::numeric_limits<double>::infinity();
  double slowest = rate;
  leaves_.clear();
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    const Node& node = map_->at(nodes[i]);
    const RailPort& port =
        nth_port(node, rails_[i], lane * ports_on_rails(node, rails_[i]) / lanes);
    if (!port.leaf || (port.health >= Health::Dead && !has_no_link(node))) return 0;
    leaves_.push_back(*port.leaf);
    const double own = gbps(port.rate);
    if (own == 0) continue;
    rate = std::min(rate, port.health == Health::Slow ? fastest_port(node) : own);
    slowest = std::min(slowest, own);
  }
  if (!std::isfinite(rate)) return 0;
  slowest_port_ = std::max(slowest_port_, rate / slowest);
  return rate;
}

void LinkLoads::add(std::uint32_t link, double gbps, const Axis& axis) {
  Link& loaded = links_[link];
  if (loaded.heaviest == 0) loaded_.push_back(link);
  loaded.gbps += gbps;
  loaded.heaviest = std::max(loaded.heaviest, axis.load);
}

void LinkLoads::send(std::uint32_t from, std::uint32_t to, double gbps, const Axis& axis) {
  const std::span<const std::uint32_t> source = bottlenecks_.above(leaves_[from]);
  const std::span<const std::uint32_t> target = bottlenecks_.above(leaves_[to]);
  for (std::size_t tier = 0; tier < source.size(); ++tier) {
    if (source[tier] == target[tier]) continue;
    if (source[tier] != Bottlenecks::kNone) add(up_link(source[tier]), gbps, axis);
    if (target[tier] != Bottlenecks::kNone) add(down_link(target[tier]), gbps, axis);
  }
  if (leaves_[from] != leaves_[to]) send_to_inlets(leaves_[from], leaves_[to], gbps, axis);
}

/// The first leaf spreads the flow over its cables to the columns that reach the second.
void LinkLoads::send_to_inlets(SwitchId from, SwitchId to, double gbps, const Axis& axis) {
  double cables = 0;
  for (const Inlet& inlet : bottlenecks_.inlets(to))
    cables += bottlenecks_.cables_toward(from, inlet);
  for (const Inlet& inlet : bottlenecks_.inlets(to)) {
    const std::uint32_t used = bottlenecks_.cables_toward(from, inlet);
    if (used > 0) add(down_link(inlet.bottleneck), gbps * used / cables, axis);
  }
}

/// By counting the members on either side, since the flows are too many to list.
void LinkLoads::send_to_all(std::uint32_t first, double gbps, const Axis& axis) {
  const auto for_each_bottleneck = [&](auto action) {
    for (std::uint32_t member = 0; member < axis.size; ++member) {
      for (const std::uint32_t each : bottlenecks_.above(leaves_[first + member * axis.stride])) {
        if (each != Bottlenecks::kNone) action(each);
      }
    }
  };
  for_each_bottleneck([&](std::uint32_t each) { ++members_below_[each]; });
  for_each_bottleneck([&](std::uint32_t each) {
    const double below = std::exchange(members_below_[each], 0);
    const double crossing = gbps * below * (axis.size - below) / (axis.size - 1);
    if (crossing == 0) return;
    add(up_link(each), crossing, axis);
    add(down_link(each), crossing, axis);
  });
}

void LinkLoads::load(const NodeGrid& grid, std::span<const NodeState> states,
                     const Placement& placement) {
  for (const std::uint32_t link : loaded_) links_[link] = {};
  loaded_.clear();
  slowest_port_ = lane_burden_ = 1;
  if (grid.axes().empty()) return;
  const std::uint32_t lanes = choose_rails(states, placement);
  std::uint32_t working = 0;
  for (std::uint32_t lane = 0; lane < lanes; ++lane) {
    const double rate = list_lane(placement.nodes, lane, lanes);
    if (rate == 0) continue;
    ++working;
    for (const Axis& axis : grid.axes()) {
      const double gbps = rate * axis.load / (axis.pattern == Pattern::Pipeline ? 2 : 1);
      for (std::uint32_t rank = 0; rank < leaves_.size(); ++rank) {
        const std::uint32_t member = rank / axis.stride % axis.size;
        if (axis.pattern == Pattern::AllToAll) {
          if (member == 0) send_to_all(rank, gbps, axis);
          continue;
        }
        const std::uint32_t next =
            member + 1 < axis.size ? rank + axis.stride : rank - member * axis.stride;
        send(rank, next, gbps, axis);
        if (axis.pattern == Pattern::Pipeline) send(next, rank, gbps, axis);
      }
    }
  }
  if (working > 0) lane_burden_ = static_cast<double>(lanes) / working;
}

// Flows share a link evenly. So the others hold up a light axis only while it has bytes to send.
double LinkLoads::time_at(std::uint32_t link, std::span<const std::int64_t> others) const {
  const double theirs = link < others.size() ? static_cast<double>(others[link]) / kMbpsInGbps : 0;
  const Link& own = links_[link];
  const Bottleneck& bottleneck = bottlenecks_.all()[link / 2];
  const double rate = link == up_link(link / 2) ? bottleneck.up_gbps : bottleneck.down_gbps;
  return lane_burden_ * (own.gbps + own.heaviest * theirs) / rate;
}

double LinkLoads::time_beside(std::span<const std::int64_t> others) const {
  double time = lane_burden_ * slowest_port_;
  for (const std::uint32_t link : loaded_) time = std::max(time, time_at(link, others));
  return time;
}

double LinkLoads::time_if_sound() const {
  double time = 1;
  for (const std::uint32_t link : loaded_) {
    time = std::max(time, links_[link].gbps / bottlenecks_.all()[link / 2].sound_gbps);
  }
  return time;
}

bool LinkLoads::is_held_up(SwitchId leaf, std::span<const std::int64_t> others, double time) const {
  const auto holds_up = [&](std::uint32_t each) {
    return each != Bottlenecks::kNone &&
           std::max(time_at(up_link(each), others), time_at(down_link(each), others)) >= time;
  };
  return std::ranges::any_of(bottlenecks_.above(leaf), holds_up) ||
         std::ranges::any_of(bottlenecks_.inlets(leaf), holds_up, &Inlet::bottleneck);
}

std::vector<LinkLoad> LinkLoads::loads() const {
  std::vector<LinkLoad> loads;
  loads.reserve(loaded_.size());
  for (const std::uint32_t link : loaded_) {
    loads.push_back({link, std::llround(links_[link].gbps * kMbpsInGbps)});
  }
  return loads;
}

namespace {

/// Times that differ by less are equal. Other jobs' loads are rounded.
constexpr double kTimeTolerance = 1e-4;

}  // namespace

SlowdownModel::SlowdownModel(const RailMap& map, const Geometry& geometry,
                             const RailTable& rail_table, LayoutSearch& search, LayoutOrder& order)
    : map_(&map), geometry_(&geometry), search_(&search), order_(&order), loads_(map, rail_table) {
  ideal_.reserve(map.nodes.size());
}

/// Leaves `loads_` with another placement.
double SlowdownModel::ideal_time(const Request& request, const NodeGrid& grid,
                                 std::span<const NodeState> states, const Placement& placement) {
  const std::span<const NodeId> all = geometry_->order();
  ideal_.nodes.clear();
  for (const Pool& group :
       search_->ideal(all, {}, placement.nodes.size(), request.segment, grid).groups) {
    const auto nodes = all.subspan(geometry_->cells()[group.cell].begin, group.take);
    ideal_.nodes.insert(ideal_.nodes.end(), nodes.begin(), nodes.end());
  }
  if (ideal_.nodes.empty()) return loads_.time_if_sound();
  ideal_.gpus.assign(ideal_.nodes.size(), placement.gpus.empty() ? 0 : placement.gpus.front());
  order_->arrange(grid, 1, 0, ideal_);
  loads_.load(grid, states, ideal_);
  return loads_.time_if_sound();
}

double SlowdownModel::predict(const Request& request, std::span<const NodeState> states,
                              const Placement& placement) {
  congested_ = false;
  const Cost& cost = placement.cost;
  const bool leaves_its_leaves = cost.pair_hops > 0 || !cost.aligned;
  if (cost.unhealthy_nodes == 0 && !(has_bottlenecks() && leaves_its_leaves)) return 1;
  const NodeGrid grid(request.layout, placement.nodes.size());
  loads_.load(grid, states, placement);
  time_ = loads_.time_beside(request.others);
  double ideal = loads_.time_if_sound();
  if (ideal > 1 + kTimeTolerance) {
    ideal = std::min(ideal, ideal_time(request, grid, states, placement));
    loads_.load(grid, states, placement);
  }
  if (time_ <= ideal + kTimeTolerance) return 1;
  congested_ = has_bottlenecks() && leaves_its_leaves;
  const double share =
      request.layout == nullptr
          ? request.communication_share
          : request.layout->communication_share.value_or(request.communication_share);
  return 1 + share * (time_ / ideal - 1);
}

bool SlowdownModel::rule_out_busiest(const Request& request, std::span<NodeState> states) const {
  const auto held_up = [&](const std::optional<SwitchId>& leaf) {
    return leaf && loads_.is_held_up(*leaf, request.others, time_ - kTimeTolerance);
  };
  bool any = false;
  for (const Group& group : map_->groups) {
    if (!std::ranges::any_of(group.leaves, held_up)) continue;
    for (const NodeId node : group.nodes)
      any |= std::exchange(states[index_of(node)].usable, false);
  }
  return any;
}

std::vector<LinkLoad> SlowdownModel::traffic_of(const ParallelLayout* layout,
                                                const Placement& placement) {
  loads_.load(NodeGrid(layout, placement.nodes.size()), {}, placement);
  return loads_.loads();
}

}  // namespace railyard::placing
