// The part of NodeChooser that serves --segment, --rails-layout, --switches and --contiguous.

#include <algorithm>
#include <tuple>

#include "topo/place/node_choice.h"

namespace railyard::placing {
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
