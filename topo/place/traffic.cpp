#include "topo/place/traffic.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "topo/place/rank_order.h"

namespace railyard {

void RunningTraffic::set(std::uint64_t job, std::vector<LinkLoad> loads) {
  erase(job);
  for (const auto& [link, mbps] : loads) {
    if (link >= by_link_.size()) by_link_.resize(link + 1);
    by_link_[link] += mbps;
  }
  if (!loads.empty()) jobs_.emplace(job, std::move(loads));
}

void RunningTraffic::erase(std::uint64_t job) {
  const auto known = jobs_.extract(job);
  if (!known) return;
  for (const auto& [link, mbps] : known.mapped()) by_link_[link] -= mbps;
}

namespace placing {
namespace {

constexpr double kMbpsInGbps = 1000;
/// Times that differ by less are equal. Other jobs' loads are rounded.
constexpr double kTimeTolerance = 1e-4;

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

/// The rails that each node of the job sends on. Without `states`, the map gives the GPU counts.
std::vector<RailMask> rails_in_use(const Geometry& geometry, std::span<const NodeState> states,
                                   const Placement& tasks) {
  std::vector<RailMask> in_use;
  in_use.reserve(tasks.nodes.size());
  for (std::size_t i = 0; i < tasks.nodes.size(); ++i) {
    const NodeId node = tasks.nodes[i];
    const NodeRails& wiring = geometry.rail_table().of(node);
    std::uint32_t gpu_count = states.empty() ? geometry.map().at(node).gpu_ports.size()
                                             : states[index_of(node)].gpu_count;
    if (gpu_count == 0) gpu_count = count_bits(wiring.all());
    const GpuMask gpus = tasks.gpus.empty() ? 0 : tasks.gpus[i];
    const RailMask rails =
        has_all(gpus, first_bits(gpu_count)) ? 0 : wiring.rails_of(gpu_count, gpus);
    in_use.push_back(rails == 0 ? ~RailMask{0} : rails);
  }
  return in_use;
}

/// The HCAs that are in the same position on each node of a job, and so send to each other.
struct Lane {
  /// By rank.
  std::vector<SwitchId> leaves;
  /// What its HCAs are made for, and what the slowest of them gives.
  double gbps = std::numeric_limits<double>::infinity();
  double slowest_gbps = gbps;
};

/// Empty where the lane does not work on every node.
std::optional<Lane> lane_of(const RailMap& map, std::span<const NodeId> nodes,
                            std::span<const RailMask> rails, std::uint32_t number,
                            std::uint32_t lanes) {
  Lane lane;
  lane.leaves.reserve(nodes.size());
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    const Node& node = map.at(nodes[i]);
    const RailPort& port =
        nth_port(node, rails[i], number * ports_on_rails(node, rails[i]) / lanes);
    if (!port.leaf || (port.health >= Health::Dead && !has_no_link(node))) return std::nullopt;
    lane.leaves.push_back(*port.leaf);
    const double own = gbps(port.rate);
    if (own == 0) continue;
    lane.gbps = std::min(lane.gbps, port.health == Health::Slow ? fastest_port(node) : own);
    lane.slowest_gbps = std::min(lane.slowest_gbps, own);
  }
  return std::isfinite(lane.gbps) ? std::optional(std::move(lane)) : std::nullopt;
}

/// The load that one job puts on its HCAs and on the fabric's bottlenecks. Every HCA sends at its
/// full rate, and traffic spreads over all of a bottleneck's cables, as adaptive routing makes it.
/// A time is that of the job's communication, where 1 is that of its HCAs alone.
class JobFlows {
 public:
  JobFlows(const Bottlenecks& bottlenecks, const Geometry& geometry, const ParallelLayout* layout,
           std::span<const NodeState> states, const Placement& tasks)
      : bottlenecks_(bottlenecks),
        links_(2 * bottlenecks.all().size()),
        members_below_(bottlenecks.all().size()) {
    const NodeGrid grid(layout, tasks.nodes.size());
    if (grid.axes().empty()) return;
    const std::vector<RailMask> rails = rails_in_use(geometry, states, tasks);
    std::uint32_t lanes = UINT32_MAX;
    for (std::size_t i = 0; i < rails.size(); ++i) {
      lanes = std::min(lanes, ports_on_rails(geometry.map().at(tasks.nodes[i]), rails[i]));
    }
    std::uint32_t working = 0;
    for (std::uint32_t number = 0; number < lanes; ++number) {
      const std::optional<Lane> lane = lane_of(geometry.map(), tasks.nodes, rails, number, lanes);
      if (!lane) continue;
      ++working;
      slowest_port_ = std::max(slowest_port_, lane->gbps / lane->slowest_gbps);
      for (const Axis& axis : grid.axes()) send_along(*lane, axis);
    }
    if (working > 0) lane_burden_ = static_cast<double>(lanes) / working;
  }

  /// On the fabric as it is, beside the traffic of Request::others.
  double time_beside(std::span<const std::int64_t> others) const {
    double time = lane_burden_ * slowest_port_;
    for (const std::uint32_t link : loaded_) time = std::max(time, time_at(link, others));
    return time;
  }

  /// Alone, with no link lost or slow.
  double time_if_sound() const {
    double time = 1;
    for (const std::uint32_t link : loaded_) {
      time = std::max(time, links_[link].gbps / bottlenecks_.all()[link / 2].sound_gbps);
    }
    return time;
  }

  /// Whether the leaf is below a bottleneck at which the job takes at least `time`.
  bool is_held_up(SwitchId leaf, std::span<const std::int64_t> others, double time) const {
    const auto holds_up = [&](std::uint32_t each) {
      return each != Bottlenecks::kNone &&
             std::max(time_at(up_link(each), others), time_at(down_link(each), others)) >= time;
    };
    return std::ranges::any_of(bottlenecks_.above(leaf), holds_up) ||
           std::ranges::any_of(bottlenecks_.inlets(leaf), holds_up, &Inlet::bottleneck);
  }

  std::vector<LinkLoad> loads() const {
    std::vector<LinkLoad> loads;
    loads.reserve(loaded_.size());
    for (const std::uint32_t link : loaded_) {
      loads.push_back({link, std::llround(links_[link].gbps * kMbpsInGbps)});
    }
    return loads;
  }

 private:
  struct Link {
    double gbps = 0;
    /// The largest Axis::load that crosses it.
    double heaviest = 0;
  };

  void add(std::uint32_t link, double gbps, const Axis& axis) {
    Link& loaded = links_[link];
    if (loaded.heaviest == 0) loaded_.push_back(link);
    loaded.gbps += gbps;
    loaded.heaviest = std::max(loaded.heaviest, axis.load);
  }

  void send_along(const Lane& lane, const Axis& axis) {
    const double gbps = lane.gbps * axis.load / (axis.pattern == Pattern::Pipeline ? 2 : 1);
    for (std::uint32_t rank = 0; rank < lane.leaves.size(); ++rank) {
      const std::uint32_t member = rank / axis.stride % axis.size;
      if (axis.pattern == Pattern::AllToAll) {
        if (member == 0) send_to_all(std::span(lane.leaves).subspan(rank), gbps, axis);
        continue;
      }
      const std::uint32_t next =
          member + 1 < axis.size ? rank + axis.stride : rank - member * axis.stride;
      send(lane.leaves[rank], lane.leaves[next], gbps, axis);
      if (axis.pattern == Pattern::Pipeline) send(lane.leaves[next], lane.leaves[rank], gbps, axis);
    }
  }

  void send(SwitchId from, SwitchId to, double gbps, const Axis& axis) {
    if (from == to) return;
    const std::span<const std::uint32_t> source = bottlenecks_.above(from);
    const std::span<const std::uint32_t> target = bottlenecks_.above(to);
    for (std::size_t tier = 0; tier < source.size(); ++tier) {
      if (source[tier] == target[tier]) continue;
      if (source[tier] != Bottlenecks::kNone) add(up_link(source[tier]), gbps, axis);
      if (target[tier] != Bottlenecks::kNone) add(down_link(target[tier]), gbps, axis);
    }
    // The first leaf spreads the flow over its cables to the columns that reach the second.
    double cables = 0;
    for (const Inlet& inlet : bottlenecks_.inlets(to)) {
      cables += bottlenecks_.cables_toward(from, inlet);
    }
    for (const Inlet& inlet : bottlenecks_.inlets(to)) {
      const std::uint32_t used = bottlenecks_.cables_toward(from, inlet);
      if (used > 0) add(down_link(inlet.bottleneck), gbps * used / cables, axis);
    }
  }

  /// By counting the members on either side, since the flows are too many to list. `leaves` begins
  /// with the first member's.
  void send_to_all(std::span<const SwitchId> leaves, double gbps, const Axis& axis) {
    const auto for_each_bottleneck = [&](auto action) {
      for (std::uint32_t member = 0; member < axis.size; ++member) {
        for (const std::uint32_t each : bottlenecks_.above(leaves[member * axis.stride])) {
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

  // Flows share a link evenly. So the others hold up a light axis only while it has bytes to send.
  double time_at(std::uint32_t link, std::span<const std::int64_t> others) const {
    const double theirs =
        link < others.size() ? static_cast<double>(others[link]) / kMbpsInGbps : 0;
    const Link& own = links_[link];
    const Bottleneck& bottleneck = bottlenecks_.all()[link / 2];
    const double rate = link == up_link(link / 2) ? bottleneck.up_gbps : bottleneck.down_gbps;
    return lane_burden_ * (own.gbps + own.heaviest * theirs) / rate;
  }

  const Bottlenecks& bottlenecks_;
  std::vector<Link> links_;
  std::vector<std::uint32_t> loaded_;
  /// By bottleneck, the members of one all-to-all that are below it.
  std::vector<std::uint32_t> members_below_;
  /// How many times its share the slowest HCA takes, and each lane carries for those that are lost.
  double slowest_port_ = 1;
  double lane_burden_ = 1;
};

/// The same job on the nodes that it would have on the empty cluster. Empty where it has none.
Placement ideal_tasks(const Ideals& ideals, const Request& request, const Placement& tasks) {
  const Geometry& geometry = ideals.geometry();
  const std::uint32_t count = tasks.nodes.size();
  Placement ideal;
  const auto best = ideals.anywhere({count, request.segment, request.layout_on(count)});
  if (!best) return ideal;
  for (const Pool& group : best->pools) {
    const auto nodes = geometry.order().subspan(geometry.cells()[group.cell].begin, group.take);
    ideal.nodes.insert(ideal.nodes.end(), nodes.begin(), nodes.end());
  }
  ideal.gpus.assign(count, tasks.gpus.empty() ? 0 : tasks.gpus.front());
  order_for_layout(geometry, request.layout_on(count), 1, kNoNode, ideal);
  return ideal;
}

}  // namespace

Slowdown predict_slowdown(const Bottlenecks& bottlenecks, const Ideals& ideals,
                          const Problem& problem, const Placement& tasks) {
  const Request& request = problem.request;
  const bool meets_bottlenecks =
      !bottlenecks.all().empty() && (tasks.cost.pair_hops > 0 || !tasks.cost.aligned);
  if (tasks.cost.unhealthy_nodes == 0 && !meets_bottlenecks) return {};
  const auto flows_of = [&](const Placement& each) {
    return JobFlows(bottlenecks, ideals.geometry(), request.layout, problem.states, each);
  };
  const JobFlows flows = flows_of(tasks);
  const double time = flows.time_beside(request.others);
  double ideal = flows.time_if_sound();
  if (ideal > 1 + kTimeTolerance) {
    const Placement best = ideal_tasks(ideals, request, tasks);
    if (!best.nodes.empty()) ideal = std::min(ideal, flows_of(best).time_if_sound());
  }
  if (time <= ideal + kTimeTolerance) return {};
  const double share =
      request.layout == nullptr
          ? request.communication_share
          : request.layout->communication_share.value_or(request.communication_share);
  Slowdown slowdown{1 + share * (time / ideal - 1)};
  const auto held_up = [&](const std::optional<SwitchId>& leaf) {
    return leaf && flows.is_held_up(*leaf, request.others, time - kTimeTolerance);
  };
  const std::vector<Group>& groups = ideals.geometry().map().groups;
  for (std::uint32_t group = 0; meets_bottlenecks && group < groups.size(); ++group) {
    if (std::ranges::any_of(groups[group].leaves, held_up)) {
      slowdown.held_up.push_back(GroupId{group});
    }
  }
  return slowdown;
}

std::vector<LinkLoad> link_loads(const Bottlenecks& bottlenecks, const Geometry& geometry,
                                 const ParallelLayout* layout, const Placement& tasks) {
  return JobFlows(bottlenecks, geometry, layout, {}, tasks).loads();
}

}  // namespace placing
}  // namespace railyard
