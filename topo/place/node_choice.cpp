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

// The part of NodeChooser that serves --segment, --rails-layout, --switches and --contiguous.

namespace {

constexpr std::uint32_t kNoPosition = std::numeric_limits<std::uint32_t>::max();

GroupId group_of_cell(const Geometry& geometry, std::uint32_t cell) {
  return geometry.cells()[cell].group;
}

void merge_groups(const Geometry& geometry, std::span<const Pool> pools,
                  std::vector<Pool>& merged) {
  merged.clear();
  for (const Pool& pool : pools) {
    if (merged.empty() ||
        group_of_cell(geometry, merged.back().cell) != group_of_cell(geometry, pool.cell)) {
      merged.push_back(pool);
    } else {
      merged.back().least += pool.least;
      merged.back().most += pool.most;
    }
  }
}

/// Of the candidates that are in no NVLink domain.
std::uint32_t nodes_in_segments(const Geometry& geometry, std::span<const Candidate> candidates,
                                std::uint32_t segment) {
  std::uint32_t nodes = 0;
  std::uint32_t in_group = 0;
  for (std::size_t i = 0; i < candidates.size(); ++i) {
    if (i > 0 && group_of_cell(geometry, candidates[i].cell) !=
                     group_of_cell(geometry, candidates[i - 1].cell)) {
      in_group = 0;
    }
    if (!candidates[i].in_domain && ++in_group % segment == 0) nodes += segment;
  }
  return nodes;
}

/// The longest unbroken run of candidates that holds all the forced ones.
std::uint32_t longest_run(const Request& request, const Geometry& geometry,
                          std::span<const Candidate> candidates) {
  const auto precedes = [&](const Candidate& candidate, NodeId node) {
    return std::pair(candidate.cell, candidate.node) < std::pair(geometry.cell_of(node), node);
  };
  const auto all_forced = std::count_if(candidates.begin(), candidates.end(),
                                        [](const Candidate& each) { return each.forced; });
  std::uint32_t longest = 0;
  std::uint32_t run = 0;
  std::uint32_t forced = 0;
  for (const NodeId node : request.consecutive) {
    const auto found = node == kNoNode
                           ? candidates.end()
                           : std::lower_bound(candidates.begin(), candidates.end(), node, precedes);
    const bool usable = found != candidates.end() && found->node == node;
    run = usable ? run + 1 : 0;
    forced = usable ? forced + (found->forced ? 1 : 0) : 0;
    if (forced == all_forced) longest = std::max(longest, run);
  }
  return longest;
}

}  // namespace

std::uint32_t NodeChooser::most_nodes(const Request& request, const CandidateList& list) {
  const std::span<const Candidate> candidates = list.candidates();
  std::uint32_t nodes = std::min<std::size_t>(candidates.size(), request.max_nodes);
  if (!request.consecutive.empty()) {
    nodes = std::min(nodes, longest_run(request, *geometry_, candidates));
  } else if (request.segment > 1) {
    domains_->clear();
    for (const Candidate& candidate : candidates) {
      if (candidate.in_domain) domains_->offer(candidate.node, false);
    }
    nodes = std::min(nodes - nodes % request.segment,
                     std::max(domains_->nodes_in_segments(request.segment),
                              nodes_in_segments(*geometry_, candidates, request.segment)));
  }
  return nodes < request.min_nodes ? 0 : nodes;
}

// Counting in segments leaves the order of placements by hops as it is.
bool NodeChooser::solve_segments() {
  const std::uint32_t segment = std::max(request_->segment, 1U);
  merge_groups(*geometry_, pools_, merged_);
  std::uint32_t least = 0;
  std::uint32_t most = 0;
  for (Pool& group : merged_) {
    group.least = (group.least + segment - 1) / segment;
    group.most /= segment;
    if (group.least > group.most) return false;
    least += group.least;
    most += group.most;
  }
  if (least * segment > count_ || most * segment < count_) return false;
  const ParallelLayout* layout = request_->layout_on(count_);
  const NodeGrid grid(layout, count_);
  const std::int64_t hops =
      layout == nullptr ? search_->solve(merged_, count_ / segment, rails_)
                        : layout_search_.solve(merged_, count_ / segment, segment, grid, rails_);
  pair_hops_ = mean_hops(hops * segment * segment, count_, rails_);

  auto pool = pools_.begin();
  for (const Pool& group : merged_) {
    const auto end = std::find_if(pool, pools_.end(), [&](const Pool& each) {
      return group_of_cell(*geometry_, each.cell) != group_of_cell(*geometry_, group.cell);
    });
    std::uint32_t open = group.take * segment;
    for (auto each = pool; each != end; ++each) open -= each->least;
    for (; pool != end; ++pool) {
      pool->take = pool->least + std::min(open, pool->spare());
      open -= pool->take - pool->least;
    }
  }
  if (layout != nullptr) spread_ = least_spread(*geometry_, pools_, grid.axes().front().size);
  return true;
}

std::uint32_t NodeChooser::groups_taken() const {
  std::uint32_t groups = 0;
  const Pool* last = nullptr;
  for (const Pool& pool : pools_) {
    if (pool.take == 0) continue;
    if (last == nullptr ||
        group_of_cell(*geometry_, last->cell) != group_of_cell(*geometry_, pool.cell)) {
      ++groups;
    }
    last = &pool;
  }
  return groups;
}

/// Drops all pools but those of the groups with forced nodes and the largest others, up to the
/// request's limit. False when the forced nodes alone exceed it.
bool NodeChooser::keep_largest_groups() {
  merge_groups(*geometry_, pools_, merged_);
  std::sort(merged_.begin(), merged_.end(), [](const Pool& a, const Pool& b) {
    return std::tuple(b.least > 0, b.most, a.cell) < std::tuple(a.least > 0, a.most, b.cell);
  });
  if (merged_[request_->max_groups].least > 0) return false;
  const auto kept = [&](const Pool& pool) -> std::uint32_t& {
    return in_group_[index_of(group_of_cell(*geometry_, pool.cell))];
  };
  for (std::size_t i = 0; i < merged_.size(); ++i) kept(merged_[i]) = i < request_->max_groups;
  std::erase_if(pools_, [&](const Pool& pool) { return kept(pool) == 0; });
  return true;
}

// Slides a window along Slurm's order. Runs are compared by their groups and pods alone.
bool NodeChooser::choose_run(Level allowed) {
  const std::span<const Candidate> candidates = list_->candidates();
  const std::span<const NodeId> order = request_->consecutive;
  std::fill(position_.begin(), position_.end(), kNoPosition);
  for (std::uint32_t i = 0; i < candidates.size(); ++i) {
    if (levels_[i] <= allowed) position_[index_of(candidates[i].node)] = i;
  }
  std::fill(in_group_.begin(), in_group_.end(), 0);
  std::fill(in_pod_.begin(), in_pod_.end(), 0);
  std::int64_t hops = 0;
  std::int64_t held = 0;
  std::int64_t forced = 0;
  const auto count_in = [&](NodeId node, int step) {
    const Cell& cell = geometry_->cells()[geometry_->cell_of(node)];
    std::uint32_t& group = in_group_[index_of(cell.group)];
    std::uint32_t& pod = in_pod_[cell.pod];
    hops += step * hops_to(held, pod, group);
    group += step;
    pod += step;
    held += step;
    if (levels_[position_[index_of(node)]] == 0) forced += step;
  };

  std::int64_t least = -1;
  std::size_t best_end = 0;
  for (std::size_t at = 0; at < order.size(); ++at) {
    if (order[at] == kNoNode || position_[index_of(order[at])] == kNoPosition) {
      while (held > 0) count_in(order[at - held], -1);
      continue;
    }
    if (held == count_) count_in(order[at - held], -1);
    count_in(order[at], 1);
    if (held == count_ && forced == at_level_[0] && (least < 0 || hops < least)) {
      least = hops;
      best_end = at + 1;
    }
  }
  if (least < 0) return false;
  chosen_.clear();
  for (const NodeId node : order.subspan(best_end - count_, count_)) {
    chosen_.push_back(position_[index_of(node)]);
  }
  pair_hops_ = mean_hops(least, count_, 1);
  return true;
}

}  // namespace railyard::placing
