// choose_nodes: grades the candidates, and lets a search draw on the best of them.

#include <algorithm>
#include <array>
#include <tuple>

#include "topo/model/map_queries.h"
#include "topo/place/selection.h"

namespace railyard::placing {
namespace {

/// How much a candidate is wanted: 0 if it is forced, then 1 + Grade::rank, then kUnfit.
using Level = std::uint8_t;
constexpr Level kUnfit = 1 + Grade::kRanks;

class GradedOffer {
 public:
  GradedOffer(const Offer& offer, GpuDemand demand, std::uint32_t count, Scope scope,
              Search& search)
      : offer_(offer),
        request_(offer.problem.request),
        shape_{count, std::max(request_.segment, 1U), request_.layout_on(count),
               scope == Scope::InDomains},
        search_(search),
        levels_(offer.candidates.size()) {
    const Geometry& geometry = offer.geometry;
    std::uint32_t best = 0;
    for (std::size_t i = 0; i < levels_.size(); ++i) {
      const Candidate& candidate = offer.candidates[i];
      const bool fits =
          has_all(candidate.pattern, demand.pattern) &&
          (scope == Scope::All ||
           geometry.cells()[candidate.cell].domain.has_value() == shape_.in_domains) &&
          (demand.fitted == 0 || geometry.rail_table().of(candidate.node).all() == demand.fitted);
      // Nearly all nodes are plain, and take this short way.
      if (candidate.plain && !candidate.forced) {
        levels_[i] = fits ? 1 : kUnfit;
        best += fits ? 1 : 0;
        continue;
      }
      lacks_forced_ |= candidate.forced && !fits;
      levels_[i] = !fits              ? kUnfit
                   : candidate.forced ? 0
                                      : 1 + offer.grade(candidate.node, demand).rank();
      ++at_level_[levels_[i]];
    }
    at_level_[1] += best;
  }

  std::optional<NodeChoice> choose() const {
    if (lacks_forced_ || at_level_[0] > shape_.nodes) return std::nullopt;
    Level needed = 0;
    for (std::uint32_t nodes = at_level_[0]; nodes < shape_.nodes; nodes += at_level_[needed]) {
      if (++needed == kUnfit) return std::nullopt;
    }
    // A shape of the job's own may rule out taking all the better nodes first.
    const bool contiguous = !request_.consecutive.empty();
    const bool shaped = shape_.segment > 1 || contiguous;
    const Level forced = shaped || needed == 0 ? 0 : needed - 1;
    if (!shape_.in_domains && !shaped && request_.max_groups == 0)
      return draw(forced, needed, false);
    for (Level allowed = needed; allowed < kUnfit; ++allowed) {
      if (at_level_[allowed] == 0) continue;
      std::optional<NodeChoice> choice = shape_.in_domains ? draw(forced, allowed, false)
                                         : contiguous      ? choose_run(allowed)
                                                           : draw(0, allowed, true);
      if (choice) return choice;
    }
    if (shape_.in_domains || contiguous || request_.max_groups == 0) return std::nullopt;
    return draw(forced, shaped ? kUnfit - 1 : needed, false);
  }

 private:
  Level level_of(const Candidate* candidate) const {
    return levels_[candidate - offer_.candidates.data()];
  }

  /// Nodes up to level `forced` must be taken, and those up to `allowed` may be.
  std::vector<Pool> list_pools(Level forced, Level allowed) const {
    std::vector<Pool> pools;
    for_each_run(
        std::span(offer_.candidates), &Candidate::cell, [&](std::span<const Candidate> run) {
          Pool pool{.cell = run.front().cell};
          for (const Candidate& candidate : run) {
            const Level level = level_of(&candidate);
            pool.least += level <= forced ? 1 : 0;
            pool.most += level <= allowed ? 1 : 0;
            pool.shared += level <= allowed && !candidate.idle ? 1 : 0;
          }
          if (pool.most == 0) return;
          const Cell& cell = search_.cell_of(pool);
          pool.preference =
              shape_.in_domains ? offer_.packing.of(cell) : offer_.packing.of_group(cell.group);
          if (!request_.last_run.empty()) {
            pool.preference.newness = -std::ranges::count_if(run, [&](const Candidate& each) {
              return level_of(&each) <= allowed && offer_.packing.is_survivor(each.node);
            });
          }
          const std::uint32_t wanted = std::min(shape_.nodes, pool.most);
          if (offer_.whole_nodes) pool.shared = 0;
          if (!offer_.whole_nodes) pool.preference.broken = wanted - std::min(wanted, pool.shared);
          pools.push_back(pool);
        });
    return pools;
  }

  bool exceeds_group_limit(std::span<const Pool> pools) const {
    return request_.max_groups > 0 && std::ranges::count_if(by_group(offer_.geometry, pools),
                                                            &Pool::take) > request_.max_groups;
  }

  /// Drops all pools but those of the groups with forced nodes and the largest others, up to the
  /// request's limit. False when the forced nodes alone exceed it.
  bool keep_largest_groups(std::vector<Pool>& pools) const {
    std::vector<Pool> groups = by_group(offer_.geometry, pools);
    std::ranges::sort(groups, {}, [](const Pool& each) {
      return std::tuple(each.least == 0, ~each.most, each.cell);
    });
    if (groups[request_.max_groups].least > 0) return false;
    std::vector<bool> kept(offer_.geometry.map().groups.size());
    for (const Pool& group : std::span(groups).first(request_.max_groups)) {
      kept[index_of(search_.cell_of(group).group)] = true;
    }
    std::erase_if(pools,
                  [&](const Pool& pool) { return !kept[index_of(search_.cell_of(pool).group)]; });
    return true;
  }

  /// As list_pools. With `limited`, it keeps to the request's number of groups or fails.
  std::optional<NodeChoice> draw(Level forced, Level allowed, bool limited) const {
    std::vector<Pool> pools = list_pools(forced, allowed);
    std::optional<Split> split = solve(search_, pools, shape_);
    if (split && limited && exceeds_group_limit(pools)) {
      split = keep_largest_groups(pools) ? solve(search_, pools, shape_) : std::nullopt;
    }
    if (!split) return std::nullopt;
    NodeChoice choice{.split = *split, .exceeds_group_limit = exceeds_group_limit(pools)};
    for (const Pool& pool : pools) {
      if (pool.take > 0) take_best(pool, allowed, choice.nodes);
    }
    return choice;
  }

  /// Appends the candidates that the pool's `take` stands for.
  void take_best(const Pool& pool, Level allowed, std::vector<const Candidate*>& nodes) const {
    const std::size_t before = nodes.size();
    for (auto each = std::ranges::lower_bound(offer_.candidates, pool.cell, {}, &Candidate::cell);
         each != offer_.candidates.end() && each->cell == pool.cell; ++each) {
      if (level_of(&*each) <= allowed) nodes.push_back(&*each);
    }
    if (nodes.size() - before == pool.take) return;
    const auto rank_of = [&](const Candidate* each) {
      const NodeState& state = offer_.problem.state(each->node);
      const float overhang = each->idle ? 0 : offer_.packing.overhang(state);
      return std::tuple(level_of(each), !each->plain,
                        offer_.geometry.suspicion_of(each->node).own != 0, each->idle,
                        !offer_.packing.is_survivor(each->node), state.planned, overhang,
                        each->free_gpus, each);
    };
    std::vector<decltype(rank_of(nullptr))> ranks(nodes.size() - before);
    std::transform(nodes.begin() + before, nodes.end(), ranks.begin(), rank_of);
    std::ranges::nth_element(ranks, ranks.begin() + pool.take);
    nodes.resize(before);
    for (const auto& rank : std::span(ranks).first(pool.take))
      nodes.push_back(std::get<const Candidate*>(rank));
  }

  // Slides a window along Slurm's order. Runs are compared by their groups and pods alone.
  std::optional<NodeChoice> choose_run(Level allowed) const {
    const Geometry& geometry = offer_.geometry;
    std::vector<const Candidate*> by_node(geometry.order().size());
    for (const Candidate& candidate : offer_.candidates) {
      if (level_of(&candidate) <= allowed) by_node[index_of(candidate.node)] = &candidate;
    }
    std::vector<std::uint32_t> in_group(geometry.map().groups.size());
    std::vector<std::uint32_t> in_pod(geometry.cells().back().pod + 1);
    std::int64_t hops = 0;
    std::int64_t held = 0;
    std::int64_t forced = 0;
    const auto count_in = [&](NodeId node, int step) {
      std::uint32_t& group = in_group[index_of(geometry.cell_of(node).group)];
      std::uint32_t& pod = in_pod[geometry.cell_of(node).pod];
      hops += step * hops_to(held, pod, group);
      group += step;
      pod += step;
      held += step;
      if (by_node[index_of(node)]->forced) forced += step;
    };

    const std::span<const NodeId> order = request_.consecutive;
    const std::uint32_t count = shape_.nodes;
    std::int64_t least = -1;
    std::span<const NodeId> best;
    for (std::size_t at = 0; at < order.size(); ++at) {
      if (order[at] == kNoNode || by_node[index_of(order[at])] == nullptr) {
        while (held > 0) count_in(order[at - held], -1);
        continue;
      }
      if (held == count) count_in(order[at - held], -1);
      count_in(order[at], 1);
      if (held == count && forced == at_level_[0] && (least < 0 || hops < least)) {
        least = hops;
        best = order.subspan(at + 1 - count, count);
      }
    }
    if (best.empty()) return std::nullopt;
    NodeChoice choice{
        .split = {.pair_hops = static_cast<double>(least) / (0.5 * count * (count - 1))}};
    for (const NodeId node : best) choice.nodes.push_back(by_node[index_of(node)]);
    return choice;
  }

  const Offer& offer_;
  const Request& request_;
  const Shape shape_;
  Search& search_;
  std::vector<Level> levels_;
  std::array<std::uint32_t, kUnfit + 1> at_level_{};
  bool lacks_forced_ = false;
};

}  // namespace

std::optional<NodeChoice> choose_nodes(const Offer& offer, GpuDemand demand, std::uint32_t count,
                                       Scope scope, Work& work) {
  const Geometry& geometry = offer.geometry;
  Search search{geometry, demand.pattern == 0 ? geometry.all_rails()
                                              : geometry.rail_table().rails_of(demand.pattern)};
  std::optional<NodeChoice> choice = GradedOffer(offer, demand, count, scope, search).choose();
  work += search.work;
  return choice;
}

}  // namespace railyard::placing
