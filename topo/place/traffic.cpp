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

/// A port that is known to be slow, but not by how much, is taken to give this share.
constexpr double kShareOfSlowPort = 0.5;

/// The communication share of a job in NVLink domains is that of its time on NVLink, which gives a
/// GPU 18 times what a 400 Gb/s HCA does. A tray of four GPUs that sends two thirds of its bytes
/// over its HCAs takes so many times as long.
constexpr double kTimeOffNvlink = 18.0 / 4 * 2 / 3;

/// Each bottleneck has a link up and one down. Under static routes the way up is also counted by
/// where it leads: by the last digits of the group's or pod's number, or for an all-to-all as
/// everywhere.
constexpr std::uint32_t kDestinations = 16;
constexpr std::uint32_t kEverywhere = kDestinations;

class LinkNumbers {
 public:
  explicit LinkNumbers(Routes routes) : each_(routes == Routes::Adaptive ? 2 : 3 + kDestinations) {}
  std::uint32_t up(std::uint32_t bottleneck) const { return each_ * bottleneck; }
  std::uint32_t down(std::uint32_t bottleneck) const { return up(bottleneck) + 1; }
  std::uint32_t toward(std::uint32_t bottleneck, std::uint32_t place) const {
    return up(bottleneck) + 2 + place;
  }
  std::uint32_t bottleneck(std::uint32_t link) const { return link / each_; }
  bool is_whole(std::uint32_t link) const { return link % each_ < 2; }

 private:
  std::uint32_t each_;
};

double share_of(const Request& request) {
  return request.layout == nullptr
             ? request.communication_share
             : request.layout->communication_share.value_or(request.communication_share);
}

/// The time that a job's HCAs take, where 1 is that of nodes with no NVLink between them.
double share_between_domains(const Geometry& geometry, const ParallelLayout* layout,
                             const Placement& tasks) {
  const NodeGrid grid(layout, tasks.nodes.size());
  double sum = 0;
  for (const Axis& axis : grid.axes()) {
    double smallest = axis.size;
    std::vector<std::optional<DomainId>> domains(axis.size);
    for (std::uint32_t first = 0; first < tasks.nodes.size(); ++first) {
      if (first / axis.stride % axis.size != 0) continue;
      for (std::uint32_t member = 0; member < axis.size; ++member) {
        domains[member] = geometry.cell_of(tasks.nodes[first + member * axis.stride]).domain;
      }
      std::ranges::sort(domains);
      for_each_run(std::span(domains), std::identity{},
                   [&](auto piece) { smallest = std::min<double>(smallest, piece.size()); });
    }
    if (smallest == axis.size) continue;
    sum +=
        axis.load * (axis.pattern == Pattern::Ring       ? 1 / smallest
                     : axis.pattern == Pattern::AllToAll ? (axis.size - smallest) / (axis.size - 1)
                                                         : 1);
  }
  return sum;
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
  /// What its HCAs are made for; 0 where that is not known.
  double gbps = 0;
  /// How many times as long the slowest of them takes.
  double slowest = 1;
};

/// Empty where the lane does not work on every node.
std::optional<Lane> lane_of(const RailMap& map, std::span<const NodeId> nodes,
                            std::span<const RailMask> rails, std::uint32_t number,
                            std::uint32_t lanes) {
  Lane lane;
  lane.leaves.reserve(nodes.size());
  double least = std::numeric_limits<double>::infinity();
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    const Node& node = map.at(nodes[i]);
    const RailPort& port =
        nth_port(node, rails[i], number * ports_on_rails(node, rails[i]) / lanes);
    if (!port.leaf || (port.health >= Health::Dead && !has_no_link(node))) return std::nullopt;
    lane.leaves.push_back(*port.leaf);
    const double own = gbps(port.rate);
    const double made_for = port.health == Health::Slow ? fastest_port(node) : own;
    if (own > 0) lane.gbps = lane.gbps == 0 ? made_for : std::min(lane.gbps, made_for);
    if (own > 0) least = std::min(least, own);
    if (port.health == Health::Slow && own >= made_for) lane.slowest = 1 / kShareOfSlowPort;
  }
  lane.slowest = std::max(lane.slowest, lane.gbps / least);
  return lane;
}

/// The load that one job puts on its HCAs and on the fabric's bottlenecks. Every HCA sends at its
/// full rate. A time is that of the job's communication, where 1 is that of its HCAs alone.
class JobFlows {
 public:
  JobFlows(const Bottlenecks& bottlenecks, const Geometry& geometry, const ParallelLayout* layout,
           std::span<const NodeState> states, const Placement& tasks)
      : bottlenecks_(bottlenecks), numbers_(bottlenecks.routes()) {
    const NodeGrid grid(layout, tasks.nodes.size());
    if (grid.axes().empty()) return;
    for (const NodeId node : tasks.nodes) cells_.push_back(&geometry.cell_of(node));
    in_domains_ =
        std::ranges::all_of(cells_, [](const Cell* cell) { return cell->domain.has_value(); });
    if (in_domains_) on_hcas_ = share_between_domains(geometry, layout, tasks);
    const std::vector<RailMask> rails = rails_in_use(geometry, states, tasks);
    std::uint32_t lanes = UINT32_MAX;
    for (std::size_t i = 0; i < rails.size(); ++i) {
      lanes = std::min(lanes, ports_on_rails(geometry.map().at(tasks.nodes[i]), rails[i]));
    }
    for (std::uint32_t number = 0; number < lanes; ++number) {
      const std::optional<Lane> lane = lane_of(geometry.map(), tasks.nodes, rails, number, lanes);
      if (!lane) continue;
      ++working_lanes_;
      slowest_port_ = std::max(slowest_port_, lane->slowest);
      if (lane->gbps == 0 || bottlenecks.all().empty()) continue;
      for (const Axis& axis : grid.axes()) send_along(*lane, axis);
    }
    if (working_lanes_ > 0) lane_burden_ = static_cast<double>(lanes) / working_lanes_;
    // With no rail left, the job's traffic takes some slower way.
    if (working_lanes_ == 0 && lanes > 0) slowest_port_ = 1 / kShareOfSlowPort;
  }

  /// What its HCAs take as they are.
  double time_of_ports() const { return on_hcas_ * lane_burden_ * slowest_port_; }

  /// On the fabric as it is, beside the traffic of Request::others, were that spread evenly over
  /// each bottleneck's cables.
  double time_if_even(std::span<const std::int64_t> others) const {
    double time = time_of_ports();
    for (const auto& [link, load] : links_) {
      if (numbers_.is_whole(link)) time = std::max(time, time_at(link, others));
    }
    return time;
  }

  /// The same with the collisions that the routes make likely.
  double expected_time(std::span<const std::int64_t> others) const {
    if (bottlenecks_.routes() == Routes::Adaptive) return time_if_even(others);
    const bool hashed = bottlenecks_.routes() == Routes::Hashed;
    const bool orderly = !hashed && bottlenecks_.is_regular();
    std::vector<ChanceFlows> flows;
    for (const auto& [link, load] : links_) {
      const std::uint32_t number = numbers_.bottleneck(link);
      const Bottleneck& at = bottlenecks_.all()[number];
      if (link == numbers_.up(number) || at.cables == 0) continue;
      // Flows up are counted by where they lead, and those down all lead to the same place.
      const std::uint32_t whole = numbers_.is_whole(link) ? link : numbers_.up(number);
      const double all = gbps_at(whole, others) / load.flow_gbps;
      const double alike =
          link == numbers_.toward(number, kEverywhere) ? 1 : gbps_at(link, others) / load.flow_gbps;
      const double chance_if_alike =
          !orderly ? 1.0 / at.cables
                   : std::max(0.0, (1.0 * at.hcas / at.cables - 1) / std::max(at.hcas - 1, 1U));
      double rivals = std::max(0.0, chance_if_alike > 0 ? all - 1 : all - alike);
      // Nor can more flows meet on a cable than there are destinations that are routed over it.
      const double routed = std::ceil(1.0 * at.hcas / at.cables) * (link == whole ? 1 : at.peers);
      if (orderly) rivals = std::min(rivals, routed - 1);
      const double met =
          std::max(0.0, all - alike) / at.cables + std::max(0.0, alike - 1) * chance_if_alike;
      flows.push_back(
          {.own = load.gbps / load.flow_gbps / (hashed ? 1 : working_lanes_),
           .rivals = rivals,
           .chance = rivals > kTimeTolerance ? met / rivals : 0,
           .own_share = all > 1 + kTimeTolerance
                            ? std::max(0.0, links_.at(whole).gbps / load.flow_gbps - 1) / (all - 1)
                            : 0,
           .time = on_hcas_ * lane_burden_ * load.flow_gbps / at.cable_gbps});
    }
    return expected_slowest(flows, time_if_even(others));
  }

  /// Alone, with no link lost or slow and no collision.
  double time_if_sound() const {
    double time = on_hcas_;
    for (const auto& [link, load] : links_) {
      if (!numbers_.is_whole(link)) continue;
      time = std::max(time, load.gbps / bottlenecks_.all()[numbers_.bottleneck(link)].sound_gbps);
    }
    return time;
  }

  /// The bottlenecks at which the job takes at least `time`.
  std::vector<bool> hold_ups(std::span<const std::int64_t> others, double time) const {
    std::vector<bool> found(bottlenecks_.all().size());
    for (const auto& [link, load] : links_) {
      if (numbers_.is_whole(link) && time_at(link, others) >= time)
        found[numbers_.bottleneck(link)] = true;
    }
    return found;
  }

  /// The bottlenecks at which its flows meet the most others, for each cable.
  std::vector<bool> most_shared(std::span<const std::int64_t> others) const {
    const auto met = [&](std::uint32_t link) {
      const std::uint32_t number = numbers_.bottleneck(link);
      if (link != numbers_.up(number)) return 0.0;
      return (gbps_at(link, others) - links_.at(link).flow_gbps) /
             bottlenecks_.all()[number].up_gbps;
    };
    double most = kTimeTolerance;
    for (const auto& [link, load] : links_) most = std::max(most, met(link));
    std::vector<bool> found(bottlenecks_.all().size());
    for (const auto& [link, load] : links_) {
      if (met(link) >= most) found[numbers_.bottleneck(link)] = true;
    }
    return found;
  }

  std::vector<LinkLoad> loads() const {
    std::vector<LinkLoad> loads;
    loads.reserve(links_.size());
    for (const auto& [link, load] : links_)
      loads.push_back({link, std::llround(load.gbps * kMbpsInGbps)});
    return loads;
  }

 private:
  struct Load {
    double gbps = 0;
    /// The largest Axis::load that crosses it, and the largest flow.
    double heaviest = 0;
    double flow_gbps = 0;
  };

  void add(std::uint32_t link, double gbps, double flow_gbps, const Axis& axis) {
    Load& load = links_[link];
    load = {load.gbps + gbps, std::max(load.heaviest, axis.load),
            std::max(load.flow_gbps, flow_gbps)};
  }

  void add_up(std::uint32_t bottleneck, std::uint32_t place, double gbps, double flow_gbps,
              const Axis& axis) {
    add(numbers_.up(bottleneck), gbps, flow_gbps, axis);
    if (bottlenecks_.routes() == Routes::Adaptive) return;
    add(numbers_.toward(bottleneck, place), gbps, flow_gbps, axis);
  }

  void send_along(const Lane& lane, const Axis& axis) {
    const double gbps = lane.gbps * axis.load / (axis.pattern == Pattern::Pipeline ? 2 : 1);
    if (gbps == 0) return;
    for (std::uint32_t rank = 0; rank < lane.leaves.size(); ++rank) {
      const std::uint32_t member = rank / axis.stride % axis.size;
      if (axis.pattern == Pattern::AllToAll) {
        if (member == 0) send_to_all(std::span(lane.leaves).subspan(rank), gbps, axis);
        continue;
      }
      const std::uint32_t next =
          member + 1 < axis.size ? rank + axis.stride : rank - member * axis.stride;
      send(lane, rank, next, gbps, axis);
      if (axis.pattern == Pattern::Pipeline) send(lane, next, rank, gbps, axis);
    }
  }

  void send(const Lane& lane, std::uint32_t sender, std::uint32_t receiver, double gbps,
            const Axis& axis) {
    const SwitchId from = lane.leaves[sender];
    const SwitchId to = lane.leaves[receiver];
    const Cell& there = *cells_[receiver];
    if (from == to || (in_domains_ && cells_[sender]->domain == there.domain)) return;
    const std::span<const std::uint32_t> source = bottlenecks_.above(from);
    const std::span<const std::uint32_t> target = bottlenecks_.above(to);
    for (std::size_t tier = 0; tier < source.size(); ++tier) {
      if (source[tier] == target[tier]) continue;
      const std::uint32_t place = (tier == 0 ? index_of(there.group) : there.pod) % kDestinations;
      if (source[tier] != Bottlenecks::kNone) add_up(source[tier], place, gbps, gbps, axis);
      if (target[tier] != Bottlenecks::kNone) add(numbers_.down(target[tier]), gbps, gbps, axis);
    }
    // The first leaf spreads the flow over its cables to the columns that reach the second.
    double cables = 0;
    for (const Inlet& inlet : bottlenecks_.inlets(to))
      cables += bottlenecks_.cables_toward(from, inlet);
    for (const Inlet& inlet : bottlenecks_.inlets(to)) {
      const std::uint32_t used = bottlenecks_.cables_toward(from, inlet);
      if (used > 0) add(numbers_.down(inlet.bottleneck), gbps * used / cables, gbps, axis);
    }
  }

  /// By counting the members on either side, since the flows are too many to list. `leaves` begins
  /// with the first member's.
  void send_to_all(std::span<const SwitchId> leaves, double gbps, const Axis& axis) {
    std::vector<std::uint32_t> above;
    for (std::uint32_t member = 0; member < axis.size; ++member) {
      std::ranges::remove_copy(bottlenecks_.above(leaves[member * axis.stride]),
                               std::back_inserter(above), Bottlenecks::kNone);
    }
    std::ranges::sort(above);
    for_each_run(std::span(above), std::identity{}, [&](std::span<std::uint32_t> below) {
      const double inside = below.size();
      const double outside = axis.size - inside;
      const double one = gbps / (axis.size - 1);
      if (outside == 0) return;
      // All that goes to one destination takes one route, unless flows are hashed.
      const bool merges = bottlenecks_.routes() == Routes::ByDestination;
      add_up(below.front(), kEverywhere, one * inside * outside, merges ? one * inside : one, axis);
      add(numbers_.down(below.front()), one * inside * outside, merges ? one * outside : one, axis);
    });
  }

  // Flows share a link evenly. So the others hold up a light axis only while it has bytes to send.
  double gbps_at(std::uint32_t link, std::span<const std::int64_t> others) const {
    const double theirs =
        link < others.size() ? static_cast<double>(others[link]) / kMbpsInGbps : 0;
    const Load& own = links_.at(link);
    return own.gbps + own.heaviest * theirs;
  }

  double time_at(std::uint32_t link, std::span<const std::int64_t> others) const {
    const std::uint32_t number = numbers_.bottleneck(link);
    const Bottleneck& at = bottlenecks_.all()[number];
    return lane_burden_ * gbps_at(link, others) /
           (link == numbers_.up(number) ? at.up_gbps : at.down_gbps);
  }

  const Bottlenecks& bottlenecks_;
  const LinkNumbers numbers_;
  /// By rank.
  std::vector<const Cell*> cells_;
  std::unordered_map<std::uint32_t, Load> links_;
  bool in_domains_ = false;
  /// The time of sound HCAs, which is less than 1 where NVLink carries some of the traffic.
  double on_hcas_ = 1;
  std::uint32_t working_lanes_ = 0;
  /// How many times its share the slowest HCA takes, and each lane carries for those that are lost.
  double slowest_port_ = 1;
  double lane_burden_ = 1;
};

std::vector<GroupId> groups_below(const Bottlenecks& bottlenecks, const RailMap& map,
                                  const std::vector<bool>& chosen) {
  const auto is_chosen = [&](std::uint32_t each) {
    return each != Bottlenecks::kNone && chosen[each];
  };
  const auto is_below = [&](const std::optional<SwitchId>& leaf) {
    return leaf && (std::ranges::any_of(bottlenecks.above(*leaf), is_chosen) ||
                    std::ranges::any_of(bottlenecks.inlets(*leaf), is_chosen, &Inlet::bottleneck));
  };
  std::vector<GroupId> groups;
  for (std::uint32_t group = 0; group < map.groups.size(); ++group) {
    if (std::ranges::any_of(map.groups[group].leaves, is_below)) groups.push_back(GroupId{group});
  }
  return groups;
}

}  // namespace

Placement ideal_tasks(const Geometry& geometry, const Request& request, const Ideal& ideal) {
  Placement tasks{.rails = geometry.all_rails(), .cost = {.domains = ideal.split.domains}};
  for (const Pool& pool : ideal.pools) {
    const auto nodes = geometry.order().subspan(geometry.cells()[pool.cell].begin, pool.take);
    tasks.nodes.insert(tasks.nodes.end(), nodes.begin(), nodes.end());
  }
  tasks.gpus.resize(tasks.nodes.size());
  if (ideal.split.domains > 0) order_as_ring(geometry, tasks);
  order_for_layout(geometry, request.layout_on(tasks.nodes.size()), request.segment, kNoNode,
                   tasks);
  return tasks;
}

double time_between_domains(const Geometry& geometry, const Request& request,
                            const Placement& tasks) {
  if (tasks.cost.domains < 2 || request.gpus_per_node == 0) return 0;
  return share_of(request) * kTimeOffNvlink *
         share_between_domains(geometry, request.layout, tasks);
}

LinkLoss predict_link_loss(const Bottlenecks& bottlenecks, const Ideals& ideals,
                           const Problem& problem, const Placement& tasks) {
  const Request& request = problem.request;
  const Geometry& geometry = ideals.geometry();
  const Cost& cost = tasks.cost;
  const bool misaligned = !cost.aligned && cost.domains != 1;
  // Between different rails, all traffic crosses a spine.
  LinkLoss loss{.rails = misaligned ? kLossAcrossSpines : 0};
  const bool meets_bottlenecks = !bottlenecks.all().empty() && (cost.pair_hops > 0 || misaligned);
  if (cost.unhealthy_nodes == 0 && !meets_bottlenecks) return loss;
  const auto has_sick_nvlink = [&](NodeId node) {
    return geometry.map().at(node).nvlink != Health::Ok;
  };
  if (std::ranges::any_of(tasks.nodes, has_sick_nvlink))
    loss.rails += share_of(request) * (1 / kShareOfSlowPort - 1);
  const JobFlows flows(bottlenecks, geometry, request.layout, problem.states, tasks);
  double ideal = flows.time_if_sound();
  const std::uint32_t count = tasks.nodes.size();
  if (ideal > 1 + kTimeTolerance) {
    if (const auto best = ideals.anywhere({count, request.segment, request.layout_on(count)})) {
      Placement other = ideal_tasks(geometry, request, *best);
      std::ranges::fill(other.gpus, tasks.gpus.empty() ? 0 : tasks.gpus.front());
      ideal = std::min(
          ideal,
          JobFlows(bottlenecks, geometry, request.layout, problem.states, other).time_if_sound());
    }
  }
  const double share = share_of(request) * (cost.domains > 0 ? kTimeOffNvlink : 1);
  const auto above_ideal = [&](double time) {
    return time > ideal + kTimeTolerance ? share * (time - ideal) / std::max(ideal, 1.0) : 0;
  };
  const double of_ports = above_ideal(flows.time_of_ports());
  loss.rails += of_ports;
  loss.congestion = above_ideal(flows.expected_time(request.others)) - of_ports;
  if (const double even = flows.time_if_even(request.others); above_ideal(even) > of_ports) {
    loss.held_up = groups_below(bottlenecks, geometry.map(),
                                flows.hold_ups(request.others, even - kTimeTolerance));
  } else if (loss.congestion > 0) {
    loss.held_up = groups_below(bottlenecks, geometry.map(), flows.most_shared(request.others));
  }
  return loss;
}

std::vector<LinkLoad> link_loads(const Bottlenecks& bottlenecks, const Geometry& geometry,
                                 const ParallelLayout* layout, const Placement& tasks) {
  return JobFlows(bottlenecks, geometry, layout, {}, tasks).loads();
}

}  // namespace placing
}  // namespace railyard
