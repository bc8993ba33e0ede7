#include "topo/place/link_loads.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

namespace railyard::placing {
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

}  // namespace railyard::placing
