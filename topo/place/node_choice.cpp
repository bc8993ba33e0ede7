#include "topo/place/node_choice.h"

#include <algorithm>
#include <tuple>

namespace railyard::placing {

NodeChooser::NodeChooser(const Geometry& geometry, const RailTable& rail_table, PoolSearch& search)
    : geometry_(&geometry),
      rail_table_(&rail_table),
      search_(&search),
      levels_(geometry.order().size()),
      first_of_cell_(geometry.cells().size()),
      position_(geometry.order().size()) {
  pools_.reserve(geometry.cells().size());
  merged_.reserve(geometry.cells().size());
  chosen_.reserve(geometry.order().size());
  for (const Cell& cell : geometry.cells()) {
    in_group_.resize(std::max(in_group_.size(), index_of(cell.group) + 1));
    in_pod_.resize(cell.pod + 1);
  }
}

bool NodeChooser::grade_candidates(GpuDemand demand) {
  const std::span<const Candidate> candidates = list_->candidates();
  at_level_.fill(0);
  std::uint32_t best = 0;
  for (std::size_t i = 0; i < candidates.size(); ++i) {
    const Candidate& candidate = candidates[i];
    const bool fits =
        has_all(candidate.pattern, demand.pattern) &&
        (demand.fitted == 0 || rail_table_->of(candidate.node).all() == demand.fitted);
    if (candidate.plain && !candidate.forced) {
      levels_[i] = fits ? 1 : kUnfit;
      best += fits ? 1 : 0;
      continue;
    }
    if (candidate.forced && !fits) return false;
    Level level = fits ? 0 : kUnfit;
    if (fits && !candidate.forced) {
      const NodeState& state = states_[index_of(candidate.node)];
      level = 1 + GpuChooser(*rail_table_, candidate.node, state).grade(demand).rank();
    }
    levels_[i] = level;
    ++at_level_[level];
  }
  at_level_[1] += best;
  return at_level_[0] <= count_;
}

/// Nodes up to level `forced` must be taken, and those up to `allowed` may be.
void NodeChooser::list_pools(Level forced, Level allowed) {
  const std::span<const Candidate> candidates = list_->candidates();
  pools_.clear();
  for (std::uint32_t i = 0; i < candidates.size();) {
    const std::uint32_t cell = candidates[i].cell;
    Pool pool{.cell = cell, .pod = geometry_->cells()[cell].pod};
    first_of_cell_[cell] = i;
    std::uint32_t part_used = 0;
    for (; i < candidates.size() && candidates[i].cell == cell; ++i) {
      pool.least += levels_[i] <= forced ? 1 : 0;
      pool.most += levels_[i] <= allowed ? 1 : 0;
      part_used += levels_[i] <= allowed && !candidates[i].idle ? 1 : 0;
    }
    if (pool.most == 0) continue;
    pool.preference = list_->preference(cell);
    const std::uint32_t wanted = std::min(count_, pool.most);
    if (in_part_ && wanted > part_used) pool.preference.broken = wanted - part_used;
    pools_.push_back(pool);
  }
}

bool NodeChooser::solve_pools() {
  std::uint32_t available = 0;
  for (const Pool& pool : pools_) available += pool.most;
  if (available < count_) return false;
  if (request_->segment > 1) return solve_segments();
  pair_hops_ = mean_hops(search_->solve(pools_, count_, rails_), count_, rails_);
  return true;
}

void NodeChooser::take_from_pools(Level allowed) {
  const std::span<const Candidate> candidates = list_->candidates();
  const EndTimes ends(*request_);
  const auto fit = [&](std::uint32_t i) {
    const Candidate& candidate = candidates[i];
    const float overhang = candidate.idle ? 0 : ends.overhang(states_[index_of(candidate.node)]);
    return std::tuple(levels_[i], !candidate.plain, candidate.idle, overhang, candidate.free_gpus,
                      i);
  };
  chosen_.clear();
  for (const Pool& pool : pools_) {
    if (pool.take == 0) continue;
    const std::size_t before = chosen_.size();
    for (std::uint32_t i = first_of_cell_[pool.cell];
         i < candidates.size() && candidates[i].cell == pool.cell; ++i) {
      if (levels_[i] <= allowed) chosen_.push_back(i);
    }
    const auto begin = chosen_.begin() + before;
    std::nth_element(begin, begin + pool.take, chosen_.end(),
                     [&](std::uint32_t a, std::uint32_t b) { return fit(a) < fit(b); });
    chosen_.resize(before + pool.take);
  }
}

/// For a request with a shape of its own, which may rule out taking all the better nodes first.
bool NodeChooser::choose_within(Level allowed) {
  if (!request_->consecutive.empty()) return choose_run(allowed);
  list_pools(0, allowed);
  if (!solve_pools()) return false;
  if (request_->max_groups > 0 && groups_taken() > request_->max_groups &&
      !(keep_largest_groups() && solve_pools())) {
    return false;
  }
  take_from_pools(allowed);
  return true;
}

bool NodeChooser::choose(const Request& request, std::span<const NodeState> states,
                         const CandidateList& list, GpuDemand demand, std::uint32_t count) {
  request_ = &request;
  states_ = states;
  list_ = &list;
  count_ = count;
  in_part_ = !list.whole_nodes();
  rails_ = demand.pattern == 0 ? geometry_->all_rails() : rail_table_->rails_of(demand.pattern);
  if (!grade_candidates(demand)) return false;
  Level needed = 0;
  for (std::uint32_t nodes = at_level_[0]; nodes < count; nodes += at_level_[needed]) {
    if (++needed == kUnfit) return false;
  }

  const bool shaped = request.segment > 1 || !request.consecutive.empty();
  exceeds_group_limit_ = false;
  if (shaped || request.max_groups > 0) {
    for (Level allowed = needed; allowed < kUnfit; ++allowed) {
      if (at_level_[allowed] > 0 && choose_within(allowed)) return true;
    }
    if (request.max_groups == 0 || !request.consecutive.empty()) return false;
    exceeds_group_limit_ = true;
  }
  const Level allowed = shaped ? kUnfit - 1 : needed;
  list_pools(shaped || needed == 0 ? 0 : needed - 1, allowed);
  if (!solve_pools()) return false;
  take_from_pools(allowed);
  return true;
}

}  // namespace railyard::placing
