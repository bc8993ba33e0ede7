// heed_the_past: lets rivals that shun suspects or keep survivors compete with the best choice.

#include <algorithm>
#include <set>
#include <tuple>

#include "topo/place/selection.h"

namespace railyard::placing {
namespace {

/// Among nodes of one weight, a rival takes all of a better standing before any of a worse.
enum class Standing : std::uint8_t { Survivor, Ordinary, UnderSuspectUplink, Suspect, Sick };
constexpr std::uint32_t kStandings = index_of(Standing::Sick) + 1;

class Contest {
 public:
  Contest(const Ideals& ideals, const Problem& problem, Selection& best,
          const std::function<void(Placement&)>& price)
      : ideals_(ideals),
        geometry_(ideals.geometry()),
        problem_(problem),
        packing_(geometry_, problem),
        best_(best),
        direct_(best.placement.cost),
        price_(price) {
    packing_.count_newcomers(best.placement.nodes, best.merit);
  }

  /// `worst_favored` and all better standings count as one.
  void try_by_standing(Standing worst_favored) {
    // Weights are the one thing that a search puts before all else.
    std::vector<std::uint32_t> weights;
    for (const NodeState& state : problem_.states) {
      if (weights.empty() || weights.back() != state.weight) weights.push_back(state.weight);
    }
    std::ranges::sort(weights);
    std::vector<NodeState> states(problem_.states.begin(), problem_.states.end());
    for (std::uint32_t node = 0; node < states.size(); ++node) {
      if (!states[node].usable) continue;
      std::uint32_t& weight = states[node].weight;
      weight = kStandings * (std::ranges::lower_bound(weights, weight) - weights.begin()) +
               index_of(std::max(standing_of(NodeId{node}), worst_favored));
    }
    try_among(states);
  }

  void try_among(std::span<const NodeState> states) {
    Request request = problem_.request;
    request.min_nodes = request.max_nodes = best_.placement.nodes.size();
    std::optional<Selection> rival = select(ideals_, {request, states});
    if (!rival || weight_of(*rival) > weight_of(best_)) return;
    rival->merit.weight = best_.merit.weight;
    rival->merit.missing_nodes = best_.merit.missing_nodes;
    if (best_.merit.above_hops() < rival->merit.above_hops()) return;
    price_(rival->placement);
    if (!wins(*rival)) return;
    best_ = std::move(*rival);
    best_.placement.is_detour = costs_more(best_.placement.cost, direct_);
  }

 private:
  static bool costs_more(const Cost& cost, const Cost& other) {
    return cost.slowdown > other.slowdown + kHopTolerance ||
           excess_hops(cost.pair_hops, other.pair_hops) > 0;
  }

  Standing standing_of(NodeId node) const {
    const RailMask rails = best_.placement.rails;
    const NodeRails& own = geometry_.rail_table().of(node);
    const Suspicion suspicion = geometry_.suspicion_of(node);
    if ((own.unhealthy() & rails) != 0 || own.nvlink() != Health::Ok) return Standing::Sick;
    if ((suspicion.own & rails) != 0) return Standing::Suspect;
    if ((suspicion.uplinks & rails) != 0 && direct_.groups > 1) return Standing::UnderSuspectUplink;
    return packing_.is_survivor(node) ? Standing::Survivor : Standing::Ordinary;
  }

  std::uint64_t weight_of(const Selection& selection) const {
    std::uint64_t sum = 0;
    for (const NodeId node : selection.placement.nodes) sum += problem_.state(node).weight;
    return sum;
  }

  bool wins(const Selection& rival) const {
    const auto key = [&](const Selection& each) {
      return std::tuple(suspects_in(geometry_, each.placement), each.merit.idle_nodes_taken,
                        each.merit.newcomers, each.merit.foreigners);
    };
    const Cost& cost = rival.placement.cost;
    if (!costs_more(cost, best_.placement.cost)) return key(rival) < key(best_);
    return !problem_.request.no_detour && !problem_.request.hops_first &&
           std::get<0>(key(rival)) < std::get<0>(key(best_)) &&
           cost.slowdown <= direct_.slowdown + kDearestDetour;
  }

  const Ideals& ideals_;
  const Geometry& geometry_;
  const Problem& problem_;
  const Packing packing_;
  Selection& best_;
  /// Of the choice that the contest began with.
  const Cost direct_;
  const std::function<void(Placement&)>& price_;
};

}  // namespace

std::uint32_t suspects_in(const Geometry& geometry, const Placement& placement) {
  if (!geometry.has_suspects() || placement.nodes.size() < 2) return 0;
  std::uint32_t nodes = 0;
  std::set<GroupId> groups;
  for (const NodeId node : placement.nodes) {
    const Suspicion suspicion = geometry.suspicion_of(node);
    nodes += (suspicion.own & placement.rails) != 0 ? 1 : 0;
    if ((suspicion.uplinks & placement.rails) != 0) groups.insert(geometry.cell_of(node).group);
  }
  return nodes + (placement.cost.groups > 1 ? groups.size() : 0);
}

void heed_the_past(const Ideals& ideals, const Problem& problem, Selection& best,
                   const std::function<void(Placement&)>& price) {
  const Request& request = problem.request;
  const bool requeued = !request.last_run.empty();
  const auto meets_suspects = [&] { return suspects_in(ideals.geometry(), best.placement) > 0; };
  if (request.rough || request.required.size() >= best.placement.nodes.size()) return;
  if (!requeued && !meets_suspects()) return;
  Contest contest(ideals, problem, best, price);
  // A search that knows the last run settles its ties by the survivors.
  if (requeued) contest.try_among(problem.states);
  if (ideals.geometry().has_suspects()) contest.try_by_standing(Standing::Ordinary);
  // That may have cost too much, and the suspects of the job's own cables may still be spared.
  if (meets_suspects()) contest.try_by_standing(Standing::UnderSuspectUplink);
  // Not every search is exact, so it is also tried with all the survivors.
  if (best.merit.newcomers > 0) contest.try_by_standing(Standing::Survivor);
}

}  // namespace railyard::placing
