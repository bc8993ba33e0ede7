#include "topo/place/placer.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <stdexcept>
#include <utility>

#include "topo/place/rank_order.h"
#include "topo/place/selection.h"

namespace railyard {
namespace {

using placing::Geometry;

/// How many placements compete with the one that has the fewest hops. Each costs a search.
constexpr int kRivals = 3;

/// Sets the placement's rails, and what its cost says of them. Without `states`, the job is taken
/// to have whole nodes.
void judge_gpus(const Geometry& geometry, std::span<const NodeState> states, Placement& placement) {
  const auto state_of = [&](std::size_t i) {
    return states.empty() ? NodeState{} : states[index_of(placement.nodes[i])];
  };
  bool whole = true;
  for (std::size_t i = 0; i < placement.nodes.size(); ++i) {
    whole &=
        placement.gpus[i] == 0 || has_all(placement.gpus[i], first_bits(state_of(i).gpu_count));
  }
  Cost& cost = placement.cost;
  RailMask in_any = 0;
  RailMask in_all = geometry.all_rails();
  RailMask fitted = 0;
  GpuMask any_gpus = 0;
  for (std::size_t i = 0; i < placement.nodes.size(); ++i) {
    const NodeState state = state_of(i);
    const placing::NodeRails& own = geometry.rail_table().of(placement.nodes[i]);
    const RailMask rails = whole ? own.all() : own.rails_of(state.gpu_count, placement.gpus[i]);
    in_any |= rails;
    in_all &= rails;
    fitted |= own.all();
    any_gpus |= placement.gpus[i];
    cost.within_nvlink &= !placing::splits_nvlink(state, placement.gpus[i]);
    // The traffic of a job in one domain never leaves NVLink.
    const bool sick =
        (cost.domains != 1 && (own.unhealthy() & rails) != 0) || own.nvlink() != Health::Ok;
    if (placement.nodes.size() > 1 && sick) ++cost.unhealthy_nodes;
  }
  cost.aligned = any_gpus == 0 || in_any == in_all;
  placement.rails = in_any == 0 ? fitted : in_any;
}

/// Puts the nodes in rank order, and sets the rails and what the cost counts, apart from the ring
/// hops.
void measure(const Geometry& geometry, const Problem& problem, NodeId first, Placement& placement) {
  placement.gpus.resize(placement.nodes.size());
  placement.spares = 0;
  Cost& cost = placement.cost = {};
  const std::vector<placing::Pool> pools = pools_of(geometry, placement.nodes);
  cost.domains = split_over_domains(geometry, pools).value_or(placing::Split{}).domains;
  judge_gpus(geometry, problem.states, placement);
  const placing::Search search{geometry, placement.rails};
  const auto pod_of = [&](const placing::Pool& pool) { return search.cell_of(pool).pod; };
  placing::for_each_run(std::span(pools), pod_of, [&](auto) { ++cost.pods; });
  cost.groups = by_group(geometry, pools).size();
  cost.pair_hops = pair_hops(search, pools);
  order_as_ring(geometry, placement);
  const Request& request = problem.request;
  order_for_layout(geometry, request.layout_on(placement.nodes.size()), request.segment, first,
                   placement);
}

/// A search by domains does not aim at the spread, so there no job may wait for a better one.
void hold_to(const Geometry& geometry, const Request& request,
             const std::optional<placing::Ideal>& ideal, Cost& cost) {
  if (!ideal) return;
  const bool is_split = cost.between_domains > 0 && ideal->split.domains > 1;
  cost.hold_to({.ideal_pair_hops = ideal->split.pair_hops,
                .ideal_domains = ideal->split.domains,
                .ideal_spread = cost.domains > 0 ? cost.spread : ideal->split.spread,
                .ideal_between_domains =
                    is_split ? time_between_domains(geometry, request,
                                                    ideal_tasks(geometry, request, *ideal))
                             : 0});
}

/// Prices a measured placement, with its tasks in the order of its nodes. Gives the groups at which
/// it is held up.
std::vector<GroupId> price_order(const placing::Bottlenecks& bottlenecks,
                                 const placing::Ideals& ideals, const Problem& problem,
                                 Placement& tasks) {
  placing::LinkLoss loss = predict_link_loss(bottlenecks, ideals, problem, tasks);
  Cost& cost = tasks.cost;
  cost.ring_hops = ring_hops(ideals.geometry(), tasks.nodes, tasks.rails);
  cost.between_domains = time_between_domains(ideals.geometry(), problem.request, tasks);
  cost.loss = {.congestion = loss.congestion, .rails = loss.rails};
  cost.price();
  return std::move(loss.held_up);
}

placing::Shape shape_of(const Request& request, const Placement& placement) {
  const bool in_domains = placement.cost.domains > 0;
  return {placement.working(), std::max(request.segment, 1U),
          in_domains ? nullptr : request.layout_on(placement.working()), in_domains};
}

/// Sets `avoided` and `avoided_count`.
void list_avoided(const Geometry& geometry, const Problem& problem, Placement& placement) {
  if (placement.nodes.size() < 2 || geometry.faulty_nodes().empty()) return;
  std::vector<bool> taken(geometry.order().size());
  std::vector<bool> in_use(geometry.map().groups.size());
  for (const NodeId node : placement.nodes) {
    taken[index_of(node)] = in_use[index_of(geometry.cell_of(node).group)] = true;
  }
  std::vector<Avoided>& list = placement.avoided;
  for (const NodeId node : geometry.faulty_nodes()) {
    if (taken[index_of(node)] || !problem.state(node).can_serve(problem.request)) continue;
    const placing::NodeRails& own = geometry.rail_table().of(node);
    RailMask faulty = own.unhealthy() & placement.rails;
    if (faulty == 0) faulty = geometry.cell_of(node).miscabled & placement.rails;
    if (own.nvlink() != Health::Ok) {
      list.push_back({.node = node, .health = own.nvlink(), .nvlink = true});
    } else if (faulty != 0) {
      const std::uint32_t rail = own.worst_rail(faulty);
      list.push_back({node, static_cast<RailId>(rail), own.health(rail)});
    } else if (const RailMask suspect = geometry.suspicion_of(node).own & placement.rails) {
      list.push_back({.node = node,
                      .rail = static_cast<RailId>(std::countr_zero(suspect)),
                      .recurring = true});
    }
  }
  std::stable_partition(list.begin(), list.end(), [&](const Avoided& each) {
    return in_use[index_of(geometry.cell_of(each.node).group)];
  });
  placement.avoided_count = list.size();
  list.resize(std::min(list.size(), kMaxAvoided));
}

Problem for_exactly(Problem problem, std::uint32_t nodes, std::span<const NodeId> required) {
  problem.request.min_nodes = problem.request.max_nodes = nodes;
  problem.request.required = required;
  problem.request.spares = 0;
  return problem;
}

}  // namespace

Placer::Placer(const RailMap& map, Routing routing)
    : geometry_(map), ideals_(geometry_), bottlenecks_(map, routing) {}

/// Orders the nodes and sets the whole cost. Gives the groups at which the job is held up.
std::vector<GroupId> Placer::assess(const Problem& problem, Placement& placement,
                                    NodeId first) const {
  measure(geometry_, problem, first, placement);
  std::vector<GroupId> held_up = price_order(bottlenecks_, ideals_, problem, placement);
  Cost& cost = placement.cost;
  cost.ideal_domains = cost.domains;
  if (cost.pair_hops > 0 || cost.domains > 1 || cost.spread > 0) {
    placing::Shape shape = shape_of(problem.request, placement);
    if (shape.layout == nullptr && !shape.in_domains) shape.segment = 1;
    hold_to(geometry_, problem.request, ideals_.anywhere(shape), cost);
  }
  return held_up;
}

std::optional<Placement> Placer::place(const Problem& problem) const {
  if (problem.states.size() != map().nodes.size()) {
    throw std::invalid_argument("the node states do not match the map");
  }
  if (problem.request.spares > 0) return place_with_spares(problem);
  const std::uint32_t segment = segment_of(problem);
  std::optional<Placement> placement = place_in_segments(problem, segment);
  if (placement || segment == problem.request.segment) return placement;
  return place_in_segments(problem, problem.request.segment);
}

std::optional<Placement> Placer::place_in_segments(Problem problem, std::uint32_t segment) const {
  problem.request.segment = segment;
  // The choice without it is the one that a requeued job must not fall short of.
  const std::span<const NodeId> last_run = std::exchange(problem.request.last_run, {});
  std::optional<placing::Selection> first = select(ideals_, problem);
  if (!first) return std::nullopt;
  placing::Selection chosen{first->merit, std::move(first->placement)};
  Placement& best = chosen.placement;
  std::vector<GroupId> held_up = assess(problem, best, kNoNode);
  // Each rival does without the groups at which the last one was held up. Off a tree, traffic also
  // loads switches that it only passes, which the model does not see.
  std::vector<NodeState> fewer;
  for (int round = 0; round < kRivals && !held_up.empty() && geometry_.is_tree(); ++round) {
    if (round == 0) fewer.assign(problem.states.begin(), problem.states.end());
    for (const GroupId group : held_up) {
      for (const NodeId node : map().at(group).nodes) fewer[index_of(node)].usable = false;
    }
    std::optional<placing::Selection> rival = select(ideals_, {problem.request, fewer});
    if (!rival || first->merit.above_hops() < rival->merit.above_hops()) break;
    if (problem.request.hops_first &&
        excess_hops(rival->merit.pair_hops, first->merit.pair_hops) > 0)
      break;
    held_up = assess(problem, rival->placement, kNoNode);
    if (rival->placement.cost.slowdown + kHopTolerance < best.cost.slowdown) {
      chosen = std::move(*rival);
    }
  }
  // NVLink may spare the job more than a sick rail costs it.
  if (best.cost.loss.nvlink > 0 && !geometry_.faulty_nodes().empty()) {
    Problem careless = problem;
    careless.request.any_rails = true;
    careless.request.min_nodes = careless.request.max_nodes = best.nodes.size();
    if (std::optional<placing::Selection> rival = select(ideals_, careless)) {
      assess(problem, rival->placement, kNoNode);
      const bool obeys = rival->merit.exceeds_group_limit <= first->merit.exceeds_group_limit;
      if (obeys && rival->placement.cost.slowdown < best.cost.slowdown) chosen = std::move(*rival);
    }
  }
  problem.request.last_run = last_run;
  heed_the_past(ideals_, problem, chosen, [&](Placement& each) { assess(problem, each, kNoNode); });
  list_avoided(geometry_, problem, best);
  return std::move(best);
}

// The best working nodes that leave room for spares, and spares near them.
std::optional<Placement> Placer::place_with_spares(const Problem& problem) const {
  const Request& request = problem.request;
  Problem ring = problem;
  ring.request.spares = 0;
  ring.request.segment = 1;
  ring.request.layout = nullptr;
  // This tells how many nodes the job can have, and stands if the best working nodes have too few
  // others on their island.
  std::optional<Placement> all = place(ring);
  if (!all) return std::nullopt;
  bool is_detour = all->is_detour;
  std::uint32_t working = all->nodes.size() - request.spares;
  working -= working % std::max(request.segment, 1U);
  if (working + request.spares >= request.min_nodes && working >= request.required.size()) {
    const std::optional<Placement> core = place(for_exactly(problem, working, request.required));
    const std::optional<Placement> around =
        core ? place(for_exactly(ring, working + request.spares, core->nodes)) : std::nullopt;
    if (around) all = around;
    is_detour |= around && core->is_detour;
  }
  all = set_spares_apart(problem, *all, kNoNode);
  if (all) all->is_detour |= is_detour;
  return all;
}

std::optional<Placement> Placer::set_spares_apart(const Problem& problem, const Placement& given,
                                                  NodeId keep) const {
  // The job has these nodes either way, so only their place in the fabric and their health count.
  std::vector<NodeState> own(problem.states.size());
  for (std::size_t i = 0; i < given.nodes.size(); ++i) {
    const NodeState& state = problem.state(given.nodes[i]);
    own[index_of(given.nodes[i])] = {.free_gpus = given.gpus.empty() ? 0 : given.gpus[i],
                                     .nvlink_islands = state.nvlink_islands,
                                     .gpu_count = state.gpu_count,
                                     .usable = true};
  }
  const std::uint32_t count = given.nodes.size() - problem.request.spares;
  Problem among = for_exactly({problem.request, own}, count, {});
  among.request.consecutive = {};
  std::optional<Placement> working = place(among);
  if (!working) return std::nullopt;
  if (keep != kNoNode && std::ranges::count(working->nodes, keep) == 0) {
    among.request.required = {&keep, 1};
    const std::optional<Placement> with = place(among);
    if (with && objective_of(with->cost, count) <= objective_of(working->cost, count) &&
        with->cost.slowdown <= working->cost.slowdown) {
      working = with;
    }
  }
  for (const NodeId node : working->nodes) own[index_of(node)].usable = false;
  std::ranges::copy_if(given.nodes, std::back_inserter(working->nodes),
                       [&](NodeId node) { return own[index_of(node)].usable; });
  working->gpus.clear();
  for (const NodeId node : working->nodes) working->gpus.push_back(own[index_of(node)].free_gpus);
  working->spares = problem.request.spares;
  working->avoided = given.avoided;
  working->avoided_count = given.avoided_count;
  return working;
}

Placement Placer::score(const Problem& problem, Placement given, NodeId first) const {
  Problem in_segments = problem;
  in_segments.request.segment = segment_of(problem);
  assess(in_segments, given, first);
  return given;
}

Cost Placer::cost_in_order(const Problem& problem, Placement tasks) const {
  price_order(bottlenecks_, ideals_, problem, tasks);
  return tasks.cost;
}

Cost Placer::cost_among(const Problem& problem, std::span<const NodeId> permitted,
                        const Placement& placement) const {
  Cost cost = placement.cost;
  if (!cost.exceeds_ideal()) return cost;
  Request request = problem.request;
  request.segment = segment_of(problem);
  const placing::Shape shape = shape_of(request, placement);
  std::span<const NodeId> required = problem.request.required;
  if (required.size() > shape.nodes) permitted = std::exchange(required, {});
  // There is none where the job has nodes that it may no longer use.
  hold_to(geometry_, request, ideals_.among(permitted, required, shape), cost);
  return cost;
}

std::uint32_t Placer::segment_of(const Problem& problem) const {
  const Request& request = problem.request;
  const std::uint32_t count = request.min_nodes - request.spares;
  const ParallelLayout* layout =
      request.min_nodes == request.max_nodes ? request.layout_on(count) : nullptr;
  if (layout == nullptr) return request.segment;
  const std::uint32_t segment = std::lcm(request.segment, tp_ep_span(*layout, count));
  const auto may_use = [&](NodeId node) {
    return problem.state(node).usable || problem.state(node).eligible;
  };
  for (std::uint32_t domain = 0; domain < map().domains.size(); ++domain) {
    const std::span<const NodeId> nodes = geometry_.nodes_of(DomainId{domain});
    if (nodes.size() >= segment && std::ranges::any_of(nodes, may_use)) return segment;
  }
  return request.segment;
}

bool Placer::splits_segments(std::span<const NodeId> nodes, std::uint32_t segment,
                             std::uint32_t spares) const {
  std::map<DomainId, std::uint32_t> pieces;
  for (const NodeId node : nodes) {
    if (const std::optional<DomainId> domain = map().at(node).domain) ++pieces[*domain];
  }
  std::uint32_t in_segments = 0;
  for (const auto& [domain, size] : pieces) in_segments += size - size % segment;
  const std::uint32_t working = nodes.size() - spares;
  return !pieces.empty() && (in_segments < working || working % segment != 0);
}

std::uint32_t Placer::suspects_in(const Placement& placement) const {
  return placing::suspects_in(geometry_, placement);
}

std::vector<LinkLoad> Placer::traffic_of(Placement job, const std::optional<ParallelLayout>& layout,
                                         bool ordered) const {
  if (!has_bottlenecks() || job.nodes.size() < 2) return {};
  const Request request{.layout = layout ? &*layout : nullptr};
  if (ordered) measure(geometry_, {request}, job.nodes.front(), job);
  return link_loads(bottlenecks_, geometry_, request.layout, job);
}

}  // namespace railyard
