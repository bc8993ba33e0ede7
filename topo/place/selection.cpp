#include "topo/place/selection.h"

#include <algorithm>
#include <array>
#include <limits>

namespace railyard::placing {
namespace {

/// Further rails are tried for the first so much work in any case. So long as the best placement is
/// not ideal, they are tried for so much work for each node of the map, or the least. Slurm's own
/// search takes about ten times that.
constexpr Work kPackingWork = 1U << 18;
constexpr Work kAlignmentWorkPerNode = 256;
constexpr Work kLeastAlignmentWork = 1U << 19;
/// On a smaller map each further set of rails is cheap to try, and now and then leads to nodes that
/// pack better. On a larger one, replays showed no gain from those that are covered.
constexpr std::size_t kAmpleNodes = 512;
constexpr Work kRoughShare = 8;
constexpr Work kWorkPerCandidate = 4;
constexpr Work kWorkPerChosen = 128;

using Best = std::optional<Selection>;

void keep_better(Best& best, Best other) {
  if (other && (!best || other->merit < best->merit)) best = std::move(other);
}

// A job of one node.

/// It has no use for the rails, and so takes the nodes that are spoiled for others. But a tray's
/// own GPUs talk through the NVLink switches, and none works before it has registered.
std::int64_t ill_health_alone(const Geometry& geometry, NodeId node, std::uint32_t gpus) {
  const NodeRails& rails = geometry.rail_table().of(node);
  if (gpus > 0 && rails.nvlink() >= (gpus == 1 ? Health::Dead : Health::Slow)) {
    return static_cast<std::int64_t>(rails.nvlink());
  }
  const Health health = std::max(rails.worst(geometry.all_rails()), rails.nvlink());
  const bool shunned =
      geometry.cell_of(node).miscabled != 0 || geometry.suspicion_of(node).own != 0;
  return -2 * static_cast<std::int64_t>(health) - (shunned ? 1 : 0);
}

/// The nodes of `cells` that the job could take, less each sound and idle one that is just like
/// the last of its cell.
std::vector<NodeId> distinct_nodes(const Geometry& geometry, const Problem& problem,
                                   std::span<const Cell> cells) {
  std::vector<NodeId> nodes;
  for (const Cell& cell : cells) {
    const GroupState group = problem.state(cell.group);
    if (group.most_free_gpus < problem.request.least_gpus()) continue;
    const std::span<const NodeId> own = geometry.nodes_of(cell);
    NodeState last;
    for (const NodeId node : group.is_empty&& cell.healthy ? own.first(1) : own) {
      const NodeState& state = problem.state(node);
      if (!state.usable) continue;
      if (state.busy_until == 0 && state.nvlink_islands.empty() &&
          (cell.healthy || geometry.is_trusted(node))) {
        if (has_same_room(state, last)) continue;
        if (Packing::is_idle(state)) last = state;
      }
      if (state.can_serve(problem.request)) nodes.push_back(node);
    }
  }
  return nodes;
}

Best select_one_node(const Geometry& geometry, const Problem& problem, const Packing& packing,
                     std::span<const Cell> cells) {
  const Request& request = problem.request;
  std::vector<NodeId> nodes(request.required.begin(), request.required.end());
  if (nodes.empty()) {
    nodes = distinct_nodes(geometry, problem, cells);
  } else if (std::ranges::count(nodes, nodes.front()) < std::ssize(nodes) ||
             index_of(nodes.front()) >= problem.states.size() ||
             !problem.state(nodes.front()).can_serve(request)) {
    return std::nullopt;
  }
  // Those that share a node go first, since any of them spares the work for all the idle ones.
  std::stable_partition(nodes.begin(), nodes.end(),
                        [&](NodeId node) { return !Packing::is_idle(problem.state(node)); });
  Best best;
  for (const NodeId node : nodes) {
    const NodeState& state = problem.state(node);
    const bool idle = Packing::is_idle(state);
    Objective merit{.missing_nodes = request.max_nodes - 1,
                    .weight = state.weight,
                    .ill_health = ill_health_alone(geometry, node, request.gpus_per_node),
                    .idle_nodes_taken = idle ? 1U : 0U};
    if (best && best->merit < merit) continue;
    const GpuMask gpus =
        GpuChooser(geometry.rail_table(), node, state).pick_alone(request.gpus_per_node);
    merit.split_nodes = splits_nvlink(state, gpus) ? 1 : 0;
    packing.count_newcomers({&node, 1}, merit);
    merit.waste = packing.waste(node, gpus);
    merit.groups = packing.of(geometry.cell_of(node));
    if (!idle) merit.groups.mismatch = packing.mismatch(state);
    if (!best || merit < best->merit) best = {merit, {.nodes = {node}, .gpus = {gpus}}};
  }
  return best;
}

// A job of several nodes.

/// The rails that most of `nodes` have free, so that all but a few can still be aligned.
RailPattern commonest_pattern(std::span<const Candidate* const> nodes, std::uint32_t gpus) {
  std::array<std::uint32_t, 64> free_on{};
  for (const Candidate* node : nodes) {
    for_each_bit(node->pattern, [&](std::uint32_t slot) { ++free_on[slot]; });
  }
  RailPattern pattern = 0;
  for (; gpus > 0; --gpus) {
    const auto most = std::ranges::max_element(free_on);
    if (*most == 0) return 0;
    pattern |= bit_at(most - free_on.begin());
    *most = 0;
  }
  return pattern;
}

/// Chooses `count` nodes of one offer, none heavier than `weight`.
struct Selector {
  Best best_of_all_rails(const Ideals& ideals) {
    const Request& request = offer.problem.request;
    const std::uint32_t gpus = request.gpus_per_node;
    const bool all_alike =
        std::ranges::adjacent_find(offer.candidates, std::not_equal_to{}, &Candidate::pattern) ==
        offer.candidates.end();
    const Work budget =
        std::max(kLeastAlignmentWork, kAlignmentWorkPerNode * offer.problem.states.size()) /
        (request.rough ? kRoughShare : 1);
    Best best;
    // Other rails could then only pack better.
    const auto is_settled = [&] {
      if (!best || best->merit.split_nodes > 0) return false;
      if (all_alike) return best->merit.ill_health == 0;
      return !spans_domains(best) &&
             best->merit.shortfall(ideals.anywhere({count}).value_or(Ideal{}).split.pair_hops) == 0;
    };
    for (const auto& [pattern, is_covered] :
         offer.whole_nodes ? std::vector<CommonPattern>() : offer.common_patterns(count)) {
      if (is_covered && offer.problem.states.size() >= kAmpleNodes && is_settled()) continue;
      keep_better(best, best_of_all_scopes({gpus, pattern}));
      work += kWorkPerCandidate * offer.candidates.size() + kWorkPerChosen * count;
      if (work > budget || ((work > kPackingWork || request.rough) && is_settled())) break;
    }
    if (will_do(best) && (all_alike || !spans_domains(best))) return best;
    Best any = best_of_all_scopes({gpus});
    const bool mixes_types = any && any->merit.unaligned && offer.whole_nodes;
    keep_better(best, std::move(any));
    for (const RailMask rails : offer.geometry.rail_table().types()) {
      if (mixes_types) keep_better(best, best_of_all_scopes({.count = gpus, .fitted = rails}));
    }
    return best;
  }

  static bool will_do(const Best& best) {
    return best && best->merit.ill_health == 0 && !best->merit.exceeds_group_limit;
  }
  bool spans_domains(const Best& best) const {
    return best && offer.any_in_domain && best->merit.domains > 1;
  }

  // One node outside the domains makes NCCL give up NVLink between all nodes of the job, so the two
  // kinds are mixed only where neither will do alone.
  Best best_of_all_scopes(GpuDemand demand) {
    const Request& request = offer.problem.request;
    if (!offer.any_in_domain || !request.consecutive.empty()) return attempt(demand, Scope::All);
    Best best = attempt(demand, Scope::InDomains);
    keep_better(best, attempt(demand, Scope::OutsideDomains));
    if (!will_do(best) && request.segment <= 1) keep_better(best, attempt(demand, Scope::All));
    return best;
  }

  Best attempt(GpuDemand demand, Scope scope) {
    const std::optional<NodeChoice> choice = choose_nodes(offer, demand, count, scope, work);
    if (!choice) return std::nullopt;
    const bool unaligned = offer.whole_nodes ? has_several_types(*choice) : demand.pattern == 0;
    Selection selection{{.exceeds_group_limit = choice->exceeds_group_limit,
                         .missing_nodes = offer.problem.request.max_nodes - count,
                         .weight = weight,
                         .unaligned = unaligned,
                         .spread = choice->split.spread,
                         .pair_hops = choice->split.pair_hops}};
    auto& [merit, placement] = selection;
    placement.nodes.reserve(count);
    placement.gpus.reserve(count);
    const GpuDemand common{demand.count, unaligned && !offer.whole_nodes
                                             ? commonest_pattern(choice->nodes, demand.count)
                                             : 0};
    for (const Candidate* candidate : choice->nodes) {
      const GpuChooser gpus = offer.gpus_of(candidate->node);
      const Grade grade = candidate->plain ? Grade{} : offer.grade(candidate->node, demand);
      const bool conforms = common.pattern != 0 && has_all(candidate->pattern, common.pattern) &&
                            offer.grade(candidate->node, common).rank() <= grade.rank();
      const Preference& preference = offer.packing.of(offer.geometry.cells()[candidate->cell]);
      merit.groups = placement.nodes.empty() ? preference : std::max(merit.groups, preference);
      placement.nodes.push_back(candidate->node);
      placement.gpus.push_back(gpus.pick(conforms ? common : demand));
      merit.add(grade);
      merit.idle_nodes_taken += candidate->idle ? 1 : 0;
      merit.waste += offer.packing.waste(candidate->node, placement.gpus.back());
    }
    count_domains(selection);
    offer.packing.count_newcomers(placement.nodes, merit);
    return selection;
  }

  /// The nodes do not all have the same rails, and the job has GPUs.
  bool has_several_types(const NodeChoice& choice) const {
    const RailTable& table = offer.geometry.rail_table();
    if (table.types().size() < 2 || offer.problem.request.gpus_per_node == 0) return false;
    const auto rails_of = [&](const Candidate* each) { return table.of(each->node).all(); };
    return std::ranges::adjacent_find(choice.nodes, std::not_equal_to{}, rails_of) !=
           choice.nodes.end();
  }

  /// Without NVLink between them each node is a piece of its own, which a job without GPUs prefers.
  void count_domains(Selection& selection) const {
    const Geometry& geometry = offer.geometry;
    if (geometry.map().domains.empty()) return;
    const std::vector<NodeId>& nodes = selection.placement.nodes;
    const auto in_domain = [&](NodeId node) { return geometry.cell_of(node).domain.has_value(); };
    Objective& merit = selection.merit;
    if (const auto split = split_over_domains(geometry, pools_of(geometry, nodes))) {
      merit.domains = split->domains;
      merit.unevenness = split->unevenness;
    } else if (offer.problem.request.gpus_per_node > 0 || std::ranges::any_of(nodes, in_domain)) {
      merit.unevenness = merit.domains = count;
    }
  }

  const Offer& offer;
  const std::uint32_t count;
  const std::uint32_t weight;
  Work work = 0;
};

/// As many nodes of the job's range as are healthy, or else its minimum. 0 where it has too few.
std::uint32_t nodes_to_take(const Offer& offer) {
  const Request& request = offer.problem.request;
  const std::uint32_t most = offer.most_nodes();
  if (most <= request.min_nodes) return most;
  std::uint32_t wanted = std::ranges::count_if(offer.candidates, [&](const Candidate& each) {
    return each.plain || each.forced ||
           offer.grade(each.node, {request.gpus_per_node}).health == Health::Ok;
  });
  const std::uint32_t segment = std::max(request.segment, 1U);
  wanted -= wanted % segment;
  const std::uint32_t least = (std::max(request.min_nodes, 1U) + segment - 1) / segment * segment;
  return std::min(std::max(wanted, least), most);
}

Best select_on_island(const Ideals& ideals, const Problem& problem, const Packing& packing,
                      std::span<const Cell> cells) {
  Offer lightest(ideals.geometry(), problem, packing, cells);
  const std::uint32_t count = nodes_to_take(lightest);
  if (count == 0) return std::nullopt;
  if (count == 1) return select_one_node(ideals.geometry(), problem, packing, cells);
  const bool shaped = problem.request.segment > 1 || !problem.request.consecutive.empty();
  const std::uint32_t weight = lightest.keep_lightest(count, !shaped);
  Best best = Selector{lightest, count, weight}.best_of_all_rails(ideals);
  if (best || !shaped) return best;
  // The lightest nodes do not make up the segments or the run.
  const Offer all(ideals.geometry(), problem, packing, cells);
  return Selector{all, count, std::numeric_limits<std::uint32_t>::max()}.best_of_all_rails(ideals);
}

}  // namespace

std::optional<Selection> select(const Ideals& ideals, const Problem& problem) {
  const Geometry& geometry = ideals.geometry();
  const Packing packing(geometry, problem);
  if (problem.request.max_nodes == 1 && problem.request.segment <= 1) {
    return select_one_node(geometry, problem, packing, geometry.cells());
  }
  Best best;
  for_each_run(geometry.cells(), &Cell::island, [&](std::span<const Cell> cells) {
    keep_better(best, select_on_island(ideals, problem, packing, cells));
  });
  return best;
}

}  // namespace railyard::placing
