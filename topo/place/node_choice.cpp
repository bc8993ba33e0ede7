#include "topo/place/node_choice.h"

#include <algorithm>
#include <tuple>

namespace railyard::placing {

NodeChooser::NodeChooser(const Geometry& geometry, const RailTable& rail_table, PoolSearch& search,
                         DomainSearch& domains)
    : geometry_(&geometry),
      rail_table_(&rail_table),
      search_(&search),
      domains_(&domains),
      layout_search_(geometry, search),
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
        (scope_ == Scope::All || candidate.in_domain == (scope_ == Scope::InDomains)) &&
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
  if (request_->segment > 1 || request_->layout_on(count_) != nullptr) return solve_segments();
  pair_hops_ = mean_hops(search_->solve(pools_, count_, rails_), count_, rails_);
  return true;
}

/// Orders candidates that give equal hops. The smaller goes first.
auto NodeChooser::fit(std::uint32_t candidate) const {
  const Candidate& own = list_->candidates()[candidate];
  const float overhang = own.idle ? 0 : EndTimes(*request_).overhang(states_[index_of(own.node)]);
  return std::tuple(levels_[candidate], !own.plain, own.idle, overhang, own.free_gpus, candidate);
}

void NodeChooser::take_from_pools(Level allowed) {
  const std::span<const Candidate> candidates = list_->candidates();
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

bool NodeChooser::choose_by_domain(Level forced, Level allowed) {
  const std::span<const Candidate> candidates = list_->candidates();
  domains_->clear();
  for (std::uint32_t i = 0; i < candidates.size(); ++i) {
    if (levels_[i] > allowed) continue;
    domains_->offer(candidates[i].node, levels_[i] <= forced, in_part_ && !candidates[i].idle);
  }
  const auto split =
      domains_->solve(count_, request_->segment, rails_, list_->domain_preferences());
  if (!split) return false;
  pair_hops_ = split->pair_hops;
  const auto part = [&](std::uint32_t i) { return domains_->part_of(candidates[i].node); };
  chosen_.clear();
  for (std::uint32_t i = 0; i < candidates.size(); ++i) {
    if (levels_[i] <= allowed && domains_->take(part(i)) > 0) chosen_.push_back(i);
  }
  std::ranges::sort(chosen_, {}, part);
  auto kept = chosen_.begin();
  for (auto next = chosen_.begin(); next != chosen_.end();) {
    const std::uint32_t own = part(*next);
    const auto end = std::find_if(next, chosen_.end(), [&](auto i) { return part(i) != own; });
    std::ranges::nth_element(next, next + domains_->take(own), end, {},
                             [&](std::uint32_t i) { return fit(i); });
    for (std::uint32_t taken = 0; taken < domains_->take(own); ++taken) *kept++ = next[taken];
    next = end;
  }
  chosen_.erase(kept, chosen_.end());

  std::ranges::sort(chosen_);
  pools_.clear();
  for (const std::uint32_t i : chosen_) {
    const std::uint32_t cell = candidates[i].cell;
    if (pools_.empty() || pools_.back().cell != cell) pools_.push_back({.cell = cell, .take = 1});
  }
  exceeds_group_limit_ = request_->max_groups > 0 && groups_taken() > request_->max_groups;
  return true;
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
                         const CandidateList& list, GpuDemand demand, std::uint32_t count,
                         Scope scope) {
  request_ = &request;
  states_ = states;
  list_ = &list;
  count_ = count;
  scope_ = scope;
  spread_ = 0;
  in_part_ = !list.whole_nodes();
  rails_ = demand.pattern == 0 ? geometry_->all_rails() : rail_table_->rails_of(demand.pattern);
  if (!grade_candidates(demand)) return false;
  Level needed = 0;
  for (std::uint32_t nodes = at_level_[0]; nodes < count; nodes += at_level_[needed]) {
    if (++needed == kUnfit) return false;
  }

  const bool shaped = request.segment > 1 || !request.consecutive.empty();
  exceeds_group_limit_ = false;
  if (scope == Scope::InDomains) {
    for (Level allowed = needed; allowed < kUnfit; ++allowed) {
      const Level forced = shaped || needed == 0 ? 0 : needed - 1;
      if (at_level_[allowed] > 0 && choose_by_domain(forced, allowed)) return true;
    }
    return false;
  }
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
