#include "topo/place/layout.h"

#include <algorithm>
#include <array>
#include <tuple>

namespace railyard::placing {
namespace {

std::uint32_t blocks_for(std::uint32_t nodes, std::uint32_t block) {
  return (nodes + block - 1) / block;
}

/// A preference decides only between pools that are alike, so an idle cluster gives the ideal.
bool has_more_to_spare(const Pool* a, const Pool* b) {
  return std::tuple(b->spare(), b->least, a->preference, a->cell) <
         std::tuple(a->spare(), a->least, b->preference, b->cell);
}

}  // namespace

double least_spread(const Geometry& geometry, std::span<const Pool> pools, std::uint32_t block) {
  const auto blocks_within = [&](auto place_of) {
    std::uint32_t blocks = 0;
    for (std::size_t first = 0, end = 0; first < pools.size(); first = end) {
      std::uint32_t nodes = 0;
      for (; end < pools.size() && place_of(pools[end]) == place_of(pools[first]); ++end) {
        nodes += pools[end].take;
      }
      blocks += nodes / block;
    }
    return blocks;
  };
  const std::uint32_t all = blocks_within([](const Pool&) { return 0; });
  const std::uint32_t in_pods =
      blocks_within([&](const Pool& pool) { return geometry.is_tree() ? pool.pod : 0; });
  const std::uint32_t in_groups =
      blocks_within([&](const Pool& pool) { return geometry.cells()[pool.cell].group; });
  return all == 0 ? 0 : static_cast<double>(hops_to(all, in_pods, in_groups)) / all;
}

LayoutSearch::LayoutSearch(const Geometry& geometry, PoolSearch& search)
    : geometry_(&geometry), search_(&search) {
  for (auto* pools : {&units_, &idle_, &best_}) pools->reserve(geometry.cells().size());
  sorted_.reserve(geometry.cells().size());
  pods_.reserve(geometry.cells().size());
}

/// Changes nothing, and returns false, unless whole blocks can make up `count`.
bool LayoutSearch::count_in_blocks(std::uint32_t block, std::uint32_t count) {
  std::uint32_t least = 0;
  std::uint32_t most = 0;
  for (const Pool& pool : units_) {
    if (blocks_for(pool.least, block) > pool.most / block) return false;
    least += blocks_for(pool.least, block);
    most += pool.most / block;
  }
  if (least > count / block || most < count / block) return false;
  for (Pool& pool : units_) {
    pool.least = blocks_for(pool.least, block);
    pool.most /= block;
  }
  return true;
}

void LayoutSearch::require(Pool& pool, std::uint32_t more) {
  pool.least += more;
  open_ -= more;
}

/// Requires every block that fits in a group, beginning with those that required nodes have begun.
void LayoutSearch::fill_groups(std::uint32_t block) {
  const auto need = [block](const Pool* pool) { return block - pool->least % block; };
  std::ranges::sort(sorted_, [&](const Pool* a, const Pool* b) {
    return need(a) != need(b) ? need(a) < need(b) : has_more_to_spare(a, b);
  });
  for (const bool begun : {true, false}) {
    for (Pool* pool : sorted_) {
      while ((need(pool) < block) == begun && need(pool) <= std::min(pool->spare(), open_)) {
        require(*pool, need(pool));
      }
    }
  }
}

void LayoutSearch::survey(Pod& pod, std::uint32_t block) {
  std::ranges::sort(pod.pools, has_more_to_spare);
  pod = {.pools = pod.pools};
  for (const Pool* pool : pod.pools) pod.least += pool->least;
  pod.need = block - pod.least % block;
  for (const Pool* pool : pod.pools) {
    pod.pieces += pod.spare < pod.need ? 1 : 0;
    pod.spare += pool->spare();
  }
}

/// Requires blocks that fit in a pod, one at a time. Each goes where it has the fewest pieces, then
/// beside the others, then where most of the rest fit, and then to the tightest fit.
void LayoutSearch::fill_pods(std::uint32_t block) {
  std::ranges::sort(sorted_, {}, &Pool::cell);
  pods_.clear();
  for (auto first = sorted_.begin(), end = first; first != sorted_.end(); first = end) {
    while (end != sorted_.end() && (*end)->pod == (*first)->pod) ++end;
    survey(pods_.emplace_back(Pod{.pools = {first, end}}), block);
  }
  const auto rank = [&](const Pod& pod) {
    const std::uint32_t room = std::min(pod.spare, open_);
    return std::tuple(pod.need > room, pod.need, pod.pieces, pod.least == 0, (open_ - room) / block,
                      pod.spare);
  };
  while (open_ > 0) {
    Pod& pod = *std::ranges::min_element(pods_, {}, rank);
    if (pod.need > std::min(pod.spare, open_)) return;
    std::uint32_t need = pod.need;
    for (Pool* pool : pod.pools.first(pod.pieces - 1)) {
      need -= pool->spare();
      require(*pool, pool->spare());
    }
    Pool* last = pod.pools[pod.pieces - 1];
    for (Pool* pool : pod.pools.subspan(pod.pieces)) {
      if (pool->spare() >= need && pool->spare() < last->spare()) last = pool;
    }
    require(*last, need);
    survey(pod, block);
  }
}

std::int64_t LayoutSearch::solve(std::span<Pool> groups, std::uint32_t count, std::uint32_t segment,
                                 const NodeGrid& grid, RailMask rails) {
  units_.assign(groups.begin(), groups.end());
  std::uint32_t unit = 1;
  std::uint32_t nodes = 1;
  for (const Axis& axis : grid.axes()) {
    nodes *= axis.size;
    if (nodes % segment != 0) continue;
    const std::uint32_t block = nodes / segment / unit;
    if (count_in_blocks(block, count / unit)) {
      unit *= block;
      continue;
    }
    open_ = count / unit;
    sorted_.clear();
    for (Pool& pool : units_) {
      open_ -= pool.least;
      sorted_.push_back(&pool);
    }
    fill_groups(block);
    if (geometry_->is_tree()) fill_pods(block);
    break;
  }
  const std::int64_t hops = search_->solve(units_, count / unit, rails);
  for (std::size_t i = 0; i < groups.size(); ++i) groups[i].take = units_[i].take * unit;
  return hops * unit * unit;
}

LayoutSearch::Ideal LayoutSearch::ideal(std::span<const NodeId> permitted,
                                        std::span<const NodeId> required, std::uint32_t count,
                                        std::uint32_t segment, const NodeGrid& grid) {
  if (segment == 0 || count % segment != 0) segment = 1;
  const std::span<const Pool> groups = search_->idle_groups(permitted, required, segment);
  idle_.assign(groups.begin(), groups.end());
  best_.clear();
  Ideal best;
  if (grid.axes().empty()) return best;
  const RailMask rails = geometry_->all_rails();
  for_each_island(*geometry_, idle_, count / segment, [&](std::span<Pool> pools) {
    const std::int64_t hops = solve(pools, count / segment, segment, grid, rails);
    for (Pool& pool : pools) pool.take *= segment;
    const Ideal found{least_spread(*geometry_, pools, grid.axes().front().size),
                      mean_hops(hops * segment * segment, count, rails)};
    if (!best_.empty() &&
        std::pair(best.spread, best.pair_hops) <= std::pair(found.spread, found.pair_hops)) {
      return;
    }
    best_.assign(pools.begin(), pools.end());
    best = {found.spread, found.pair_hops, best_};
  });
  return best;
}

LayoutOrder::LayoutOrder(const RailMap& map, const Geometry& geometry)
    : map_(&map),
      geometry_(&geometry),
      pod_numbers_(geometry.cells().empty() ? 0 : geometry.cells().back().pod + 1),
      group_numbers_(std::max(map.groups.size(), map.domains.size())) {
  const std::size_t nodes = geometry.order().size();
  for (auto* positions : {&order_, &next_order_}) positions->reserve(nodes);
  for (auto* units : {&nodes_, &units_, &packed_, &stray_}) units->reserve(nodes);
  pieces_.reserve(geometry.cells().size() + map.domains.size() + 1);
  given_.reserve(nodes);
}

LayoutOrder::Unit LayoutOrder::joined(Piece units, std::uint32_t begin) {
  Unit all{units.front().pod, units.front().group, begin};
  for (const Unit& unit : units) {
    if (unit.pod != all.pod) all.pod = kSeveral;
    if (unit.group != all.group) all.group = kSeveral;
  }
  return all;
}

/// The nodes of its domain that come before `first` stay beside it, or else those of its cell.
void LayoutOrder::turn_to(std::uint32_t first, Placement& placement) const {
  const auto place_of = [&](std::uint32_t i) {
    const std::optional<DomainId> domain = map_->at(placement.nodes[i]).domain;
    return std::pair(domain ? 0 : geometry_->cell_of(placement.nodes[i]), domain);
  };
  std::uint32_t begin = first;
  while (begin > 0 && place_of(begin - 1) == place_of(first)) --begin;
  const auto turn = [&](auto& values) {
    std::rotate(values.begin() + begin, values.begin() + first, values.begin() + first + 1);
    std::rotate(values.begin(), values.begin() + begin, values.end());
  };
  if (placement.gpus.size() == placement.nodes.size()) turn(placement.gpus);
  turn(placement.nodes);
}

void LayoutOrder::list_nodes(const Placement& placement) {
  std::ranges::fill(pod_numbers_, kSeveral);
  std::ranges::fill(group_numbers_, kSeveral);
  nodes_.clear();
  order_.clear();
  for (std::uint32_t i = 0; i < placement.nodes.size(); ++i) {
    const Cell& cell = geometry_->cells()[geometry_->cell_of(placement.nodes[i])];
    const std::optional<DomainId> domain = map_->at(placement.nodes[i]).domain;
    std::uint32_t& pod = pod_numbers_[geometry_->is_tree() ? cell.pod : 0];
    std::uint32_t& group =
        group_numbers_[domain && placement.cost.domains > 0 ? index_of(*domain)
                                                            : index_of(cell.group)];
    pod = std::min(pod, i);
    group = std::min(group, i);
    nodes_.push_back({group == i ? pod : nodes_[group].pod, group, i});
    order_.push_back(i);
  }
}

void LayoutOrder::move_to_block(Piece& piece, std::size_t count) {
  packed_.insert(packed_.end(), piece.begin(), piece.begin() + count);
  piece = piece.subspan(count);
}

/// A piece is the units that have the same `place`. Each block takes the largest pieces that still
/// fit in it, and so has few.
void LayoutOrder::pack(Piece units, std::uint32_t Unit::*place, std::uint32_t count,
                       std::vector<Unit>& rest) {
  const auto smaller = [](Piece a, Piece b) {
    return std::pair(a.size(), b.data()) < std::pair(b.size(), a.data());
  };
  pieces_.clear();
  std::size_t left = 0;
  for (auto first = units.begin(), end = first; first != units.end(); first = end) {
    while (end != units.end() && (*end).*place == (*first).*place) ++end;
    Piece piece(first, end);
    move_to_block(piece, piece.size() - piece.size() % count);
    if (!piece.empty()) pieces_.push_back(piece);
    left += piece.size();
  }
  std::ranges::sort(pieces_, smaller);
  for (; left >= count; left -= count) {
    for (std::size_t need = count; need > 0;) {
      auto chosen = std::ranges::upper_bound(pieces_, need, {}, &Piece::size);
      if (chosen != pieces_.begin()) --chosen;
      Piece piece = *chosen;
      pieces_.erase(chosen);
      const std::size_t taken = std::min(need, piece.size());
      move_to_block(piece, taken);
      need -= taken;
      if (!piece.empty()) pieces_.insert(std::ranges::upper_bound(pieces_, piece, smaller), piece);
    }
  }
  for (const Piece piece : pieces_) rest.insert(rest.end(), piece.begin(), piece.end());
}

/// Makes each `count` units into one.
void LayoutOrder::join_best(std::uint32_t count) {
  const std::size_t width = order_.size() / units_.size();
  const std::uint32_t leader = std::ranges::find(order_, 0U) - order_.begin();
  std::ranges::sort(units_);
  packed_.clear();
  stray_.clear();
  auto first = units_.begin();
  for (auto end = first; first != units_.end() && first->pod != kSeveral; first = end) {
    while (end != units_.end() && end->pod == first->pod) ++end;
    pack({first, end}, &Unit::group, count, stray_);
  }
  stray_.insert(stray_.end(), first, units_.end());
  pack(stray_, &Unit::pod, count, packed_);

  units_.clear();
  next_order_.clear();
  for (std::size_t begin = 0; begin < packed_.size(); begin += count) {
    const std::span<Unit> block = std::span(packed_).subspan(begin, count);
    std::ranges::sort(block, {}, [&](const Unit& u) { return std::pair(u.begin != leader, u); });
    units_.push_back(joined(block, next_order_.size()));
    for (const Unit& unit : block) {
      const auto positions = std::span(order_).subspan(unit.begin, width);
      next_order_.insert(next_order_.end(), positions.begin(), positions.end());
    }
  }
  std::swap(order_, next_order_);
}

void LayoutOrder::arrange(const NodeGrid& grid, std::uint32_t segment, std::uint32_t first,
                          Placement& placement) {
  if (grid.axes().empty()) return;
  std::array<Axis, kParallelismNames.size()> storage;
  const std::span<Axis> axes = std::span(storage).first(grid.axes().size());
  const auto is_inside = [&](const Axis& axis) {
    return placement.cost.domains > 0 && axis.size * axis.stride <= segment;
  };
  std::ranges::remove_copy_if(
      grid.axes(), std::ranges::copy_if(grid.axes(), axes.begin(), is_inside).out, is_inside);
  turn_to(first, placement);
  list_nodes(placement);
  // A single ring is already in its best order.
  if (axes.size() > 1) {
    units_.assign(nodes_.begin(), nodes_.end());
    for (const Axis& axis : axes) join_best(axis.size);
  }

  const bool has_gpus = placement.gpus.size() == placement.nodes.size();
  given_.nodes.assign(placement.nodes.begin(), placement.nodes.end());
  given_.gpus.assign(placement.gpus.begin(), placement.gpus.end());
  units_.clear();
  for (std::uint32_t i = 0; i < order_.size(); ++i) {
    std::uint32_t rank = 0;
    std::uint32_t rest = i;
    for (const Axis& axis : axes) {
      rank += rest % axis.size * axis.stride;
      rest /= axis.size;
    }
    placement.nodes[rank] = given_.nodes[order_[i]];
    if (has_gpus) placement.gpus[rank] = given_.gpus[order_[i]];
    units_.push_back(nodes_[order_[i]]);
  }

  const std::uint32_t block = axes.front().size;
  std::int64_t hops = 0;
  for (std::uint32_t begin = 0; begin < units_.size(); begin += block) {
    const Unit all = joined(Piece(units_).subspan(begin, block), begin);
    hops += hops_to(1, all.pod != kSeveral, all.group != kSeveral);
  }
  placement.cost.spread = static_cast<double>(hops) / (static_cast<double>(units_.size()) / block);
}

}  // namespace railyard::placing
