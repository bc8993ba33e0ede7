#include "topo/place/search.h"

#include <algorithm>
#include <limits>
#include <map>

#include "topo/model/map_queries.h"

namespace railyard::placing {
namespace {

constexpr std::size_t kMostIdealsKept = 256;

/// Over all pairs of the nodes taken, as if every cable were in its place.
std::int64_t hops_in_tree(const Search& search, std::span<const Pool> pools) {
  std::int64_t sum = 0;
  std::int64_t in_all = 0;
  std::int64_t in_pod = 0;
  std::int64_t in_group = 0;
  const Cell* last = nullptr;
  for (const Pool& pool : pools) {
    const Cell& cell = search.cell_of(pool);
    if (last != nullptr && cell.pod != last->pod) in_pod = 0;
    if (last != nullptr && cell.group != last->group) in_group = 0;
    sum += pool.take * hops_to(in_all, in_pod, in_group);
    in_all += pool.take;
    in_pod += pool.take;
    in_group += pool.take;
    last = &cell;
  }
  return sum * count_bits(search.rails);
}

/// As Cost::spread, for the best order of the nodes taken into blocks of `block`.
double least_spread(const Search& search, std::span<const Pool> pools, std::uint32_t block) {
  const auto blocks_within = [&](auto place_of) {
    std::uint32_t blocks = 0;
    for_each_run(pools, place_of, [&](std::span<const Pool> run) {
      std::uint32_t nodes = 0;
      for (const Pool& pool : run) nodes += pool.take;
      blocks += nodes / block;
    });
    return blocks;
  };
  const std::uint32_t all = blocks_within([](const Pool&) { return 0; });
  const std::uint32_t in_pods = blocks_within(
      [&](const Pool& pool) { return search.geometry.is_tree() ? search.cell_of(pool).pod : 0; });
  const std::uint32_t in_groups =
      blocks_within([&](const Pool& pool) { return search.cell_of(pool).group; });
  return all == 0 ? 0 : static_cast<double>(hops_to(all, in_pods, in_groups)) / all;
}

bool can_give(std::span<const Pool> pools, std::uint32_t count) {
  Pool all;
  for (const Pool& pool : pools) {
    all.least += pool.least;
    all.most += pool.most;
  }
  return all.least <= count && count <= all.most;
}

/// Draws the take of each of `groups`, in units of `unit` nodes, from its first pools.
void share_out(const Search& search, std::span<const Pool> groups, std::uint32_t unit,
               std::span<Pool> pools) {
  auto group = groups.begin();
  const auto group_of = [&](const Pool& pool) { return search.cell_of(pool).group; };
  for_each_run(pools, group_of, [&](std::span<Pool> own) {
    std::uint32_t open = (group++)->take * unit;
    for (const Pool& pool : own) open -= pool.least;
    for (Pool& pool : own) {
      pool.take = pool.least + std::min(open, pool.spare());
      open -= pool.take - pool.least;
    }
  });
}

void search_tree_by_group(Search& search, std::span<Pool> pools, std::uint32_t count) {
  std::vector<Pool> groups = by_group(search.geometry, pools);
  search_tree(search, groups, count);
  share_out(search, groups, 1, pools);
}

// The exact search cannot price a misplaced cable, so it gives the starting points: the best
// without such nodes, and the best if they were sound.
void search_miscabled_tree(Search& search, std::span<Pool> pools, std::uint32_t count) {
  double least = std::numeric_limits<double>::infinity();
  std::vector<Pool> trial(pools.begin(), pools.end());
  const auto is_perfect = [&] {
    if (const double hops = pair_hops(search, trial); hops < least) {
      least = hops;
      for (std::size_t i = 0; i < pools.size(); ++i) pools[i].take = trial[i].take;
    }
    return least == 0;
  };
  for (const RailMask avoided : {search.rails, RailMask{0}}) {
    for (Pool& pool : trial) {
      if ((search.cell_of(pool).miscabled & avoided) != 0) pool.most = pool.least;
    }
    const bool has_room = can_give(trial, count);
    if (has_room) search_tree_by_group(search, trial, count);
    for (std::size_t i = 0; i < pools.size(); ++i) trial[i].most = pools[i].most;
    if (!has_room) continue;
    if (is_perfect()) return;
    improve_on_graph(search, trial);
    if (is_perfect()) return;
  }
  search_graph(search, trial, count);
  is_perfect();
}

void search_hops(Search& search, std::span<Pool> pools, std::uint32_t count) {
  const auto is_miscabled = [&](const Pool& pool) { return search.cell_of(pool).miscabled != 0; };
  if (!search.geometry.is_tree()) return search_graph(search, pools, count);
  if (std::ranges::any_of(pools, is_miscabled)) return search_miscabled_tree(search, pools, count);
  search_tree_by_group(search, pools, count);
}

/// `cells` has a pool for every cell.
std::optional<Ideal> best_island(const Geometry& geometry, const std::vector<Pool>& cells,
                                 Shape shape) {
  Search search{geometry, geometry.all_rails()};
  std::vector<Pool> pools = shape.in_domains ? cells : by_group(geometry, cells);
  std::uint32_t required = 0;
  for (Pool& pool : pools) {
    required += pool.least;
    const std::uint32_t unit = shape.in_domains ? 1 : shape.segment;
    pool.most = std::max(pool.most, (pool.least + unit - 1) / unit * unit);
  }
  std::erase_if(pools, [&](const Pool& pool) {
    return pool.most == 0 || (shape.in_domains && !search.cell_of(pool).domain);
  });
  std::optional<Ideal> best;
  const auto island_of = [&](const Pool& pool) { return search.cell_of(pool).island; };
  for_each_run(std::span(pools), island_of, [&](std::span<Pool> island) {
    std::uint32_t here = 0;
    for (const Pool& pool : island) here += pool.least;
    const std::optional<Split> split =
        here == required ? solve(search, island, shape) : std::nullopt;
    if (!split || (best && best->split <= *split)) return;
    best = {*split};
    std::ranges::copy_if(island, std::back_inserter(best->pools), &Pool::take);
  });
  if (best || shape.segment == 1) return best;
  shape.segment = 1;
  return best_island(geometry, cells, shape);
}

}  // namespace

std::vector<Pool> by_group(const Geometry& geometry, std::span<const Pool> pools) {
  std::vector<Pool> groups;
  groups.reserve(pools.size());
  const auto group_of = [&](const Pool& pool) { return geometry.cells()[pool.cell].group; };
  for_each_run(pools, group_of, [&](std::span<const Pool> own) {
    Pool& group = groups.emplace_back(own.front());
    for (const Pool& pool : own.subspan(1)) {
      group.least += pool.least;
      group.most += pool.most;
      group.take += pool.take;
      group.preference.newness += pool.preference.newness;
    }
  });
  return groups;
}

std::vector<Pool> pools_of(const Geometry& geometry, std::span<const NodeId> nodes) {
  std::vector<std::uint32_t> cells;
  cells.reserve(nodes.size());
  for (const NodeId node : nodes) cells.push_back(geometry.cell_number(node));
  if (!std::ranges::is_sorted(cells)) std::ranges::sort(cells);
  std::vector<Pool> pools;
  for_each_run(std::span(cells), std::identity{}, [&](std::span<std::uint32_t> run) {
    const std::uint32_t count = run.size();
    pools.push_back({.cell = run.front(), .least = count, .most = count, .take = count});
  });
  return pools;
}

double pair_hops(const Search& search, std::span<const Pool> pools) {
  const Geometry& geometry = search.geometry;
  const auto is_measured = [&](const Pool& pool) {
    return !geometry.is_tree() || (search.cell_of(pool).miscabled & search.rails) != 0;
  };
  std::int64_t sum = geometry.is_tree() ? hops_in_tree(search, pools) : 0;
  std::uint32_t nodes = 0;
  for (const Pool& a : pools) {
    nodes += a.take;
    if (a.take == 0 || !is_measured(a)) continue;
    for (const Pool& b : pools) {
      if (b.take == 0 || (is_measured(b) && &b >= &a)) continue;
      std::int64_t hops = geometry.hops(a.cell, b.cell, search.rails);
      if (geometry.is_tree()) {
        hops -= geometry.group_hops(search.cell_of(a), search.cell_of(b), search.rails);
      }
      sum += hops * a.take * b.take;
    }
  }
  if (sum == 0) return 0;
  return static_cast<double>(sum) / (0.5 * nodes * (nodes - 1) * count_bits(search.rails));
}

std::optional<Split> split_over_domains(const Geometry& geometry, std::span<const Pool> pools) {
  std::map<DomainId, std::uint64_t> pieces;
  for (const Pool& pool : pools) {
    const std::optional<DomainId> domain = geometry.cells()[pool.cell].domain;
    if (pool.take == 0) continue;
    if (!domain) return std::nullopt;
    pieces[*domain] += pool.take;
  }
  Split split{.domains = static_cast<std::uint32_t>(pieces.size())};
  for (const auto& [domain, nodes] : pieces) split.unevenness += nodes * nodes;
  return split;
}

bool count_in_units(std::span<Pool> pools, std::uint32_t size, std::uint32_t count) {
  std::vector<Pool> units(pools.begin(), pools.end());
  for (Pool& pool : units) {
    pool.least = (pool.least + size - 1) / size;
    pool.most /= size;
    if (pool.least > pool.most) return false;
  }
  if (count % size != 0 || !can_give(units, count / size)) return false;
  std::ranges::copy(units, pools.begin());
  return true;
}

std::optional<Split> solve(Search& search, std::span<Pool> pools, const Shape& shape) {
  if (shape.in_domains) return search_domains(search, pools, shape.nodes, shape.segment);
  if (!can_give(pools, shape.nodes)) return std::nullopt;
  if (shape.segment == 1 && shape.layout == nullptr) {
    search_hops(search, pools, shape.nodes);
    return Split{.pair_hops = pair_hops(search, pools)};
  }
  // Counting in larger units leaves the order of placements by hops as it is.
  std::vector<Pool> groups = by_group(search.geometry, pools);
  std::uint32_t unit = shape.segment;
  if (!count_in_units(groups, unit, shape.nodes)) return std::nullopt;
  const NodeGrid grid(shape.layout, shape.nodes);
  if (shape.layout != nullptr) {
    unit *= require_blocks(search.geometry, groups, shape.nodes / unit, unit, grid);
  }
  search_hops(search, groups, shape.nodes / unit);
  share_out(search, groups, unit, pools);
  const double spread =
      shape.layout == nullptr ? 0 : least_spread(search, pools, grid.axes().front().size);
  return Split{.spread = spread, .pair_hops = pair_hops(search, pools)};
}

std::optional<Ideal> Ideals::anywhere(const Shape& shape) const {
  Key key(shape.nodes, shape.segment, shape.in_domains, std::nullopt);
  if (shape.layout != nullptr) std::get<3>(key) = *shape.layout;
  for (const auto& [asked, ideal] : known_) {
    if (asked == key) return ideal;
  }
  std::vector<Pool> cells;
  cells.reserve(geometry_.cells().size());
  for (const Cell& cell : geometry_.cells()) {
    cells.push_back(
        {.cell = static_cast<std::uint32_t>(cells.size()), .most = cell.end - cell.begin});
  }
  if (known_.size() == kMostIdealsKept) known_.pop_back();
  return known_.emplace_front(std::move(key), best_island(geometry_, cells, shape)).second;
}

std::optional<Ideal> Ideals::among(std::span<const NodeId> permitted,
                                   std::span<const NodeId> required, const Shape& shape) const {
  if (permitted.size() == geometry_.order().size() && required.empty()) return anywhere(shape);
  std::vector<Pool> cells(geometry_.cells().size());
  for (std::uint32_t i = 0; i < cells.size(); ++i) cells[i].cell = i;
  for (const NodeId node : permitted) ++cells[geometry_.cell_number(node)].most;
  for (const NodeId node : required) ++cells[geometry_.cell_number(node)].least;
  return best_island(geometry_, cells, shape);
}

}  // namespace railyard::placing
