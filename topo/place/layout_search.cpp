// require_blocks: how many nodes a job with a parallel layout must take from each group.

#include <algorithm>
#include <tuple>

#include "topo/place/search.h"

namespace railyard::placing {
namespace {

/// A preference decides only between pools that are alike, so an idle cluster gives the ideal.
bool has_more_to_spare(const Pool* a, const Pool* b) {
  return std::tuple(b->spare(), b->least, a->preference, a->cell) <
         std::tuple(a->spare(), a->least, b->preference, b->cell);
}

/// `open` counts the job's units beyond the sum of the pools' `least`.
void require(Pool& pool, std::uint32_t more, std::uint32_t& open) {
  pool.least += more;
  open -= more;
}

/// Requires every block that fits in a group, beginning with those that required nodes have begun.
void fill_groups(std::vector<Pool*> groups, std::uint32_t block, std::uint32_t& open) {
  const auto need = [block](const Pool* pool) { return block - pool->least % block; };
  std::ranges::sort(groups, [&](const Pool* a, const Pool* b) {
    return need(a) != need(b) ? need(a) < need(b) : has_more_to_spare(a, b);
  });
  for (const bool begun : {true, false}) {
    for (Pool* pool : groups) {
      while ((need(pool) < block) == begun && need(pool) <= std::min(pool->spare(), open)) {
        require(*pool, need(pool), open);
      }
    }
  }
}

struct PodRoom {
  PodRoom(std::span<Pool*> groups, std::uint32_t block) : pools(groups) {
    std::ranges::sort(pools, has_more_to_spare);
    for (const Pool* pool : pools) least += pool->least;
    need = block - least % block;
    for (const Pool* pool : pools) {
      pieces += spare < need ? 1 : 0;
      spare += pool->spare();
    }
  }

  /// Those with the most to spare first.
  std::span<Pool*> pools;
  std::uint32_t least = 0;
  std::uint32_t spare = 0;
  /// What its next whole block still needs, and from how many groups.
  std::uint32_t need = 0;
  std::uint32_t pieces = 0;
};

/// Requires blocks that fit in a pod, one at a time. Each goes where it has the fewest pieces, then
/// beside the others, then where most of the rest fit, and then to the tightest fit.
void fill_pods(const Geometry& geometry, std::span<Pool*> groups, std::uint32_t block,
               std::uint32_t open) {
  std::vector<PodRoom> pods;
  const auto pod_of = [&](const Pool* pool) { return geometry.cells()[pool->cell].pod; };
  for_each_run(groups, pod_of, [&](std::span<Pool*> own) { pods.emplace_back(own, block); });
  const auto rank = [&](const PodRoom& pod) {
    const std::uint32_t room = std::min(pod.spare, open);
    return std::tuple(pod.need > room, pod.need, pod.pieces, pod.least == 0, (open - room) / block,
                      pod.spare);
  };
  while (open > 0) {
    PodRoom& pod = *std::ranges::min_element(pods, {}, rank);
    if (pod.need > std::min(pod.spare, open)) return;
    std::uint32_t need = pod.need;
    for (Pool* pool : pod.pools.first(pod.pieces - 1)) {
      need -= pool->spare();
      require(*pool, pool->spare(), open);
    }
    Pool* last = pod.pools[pod.pieces - 1];
    for (Pool* pool : pod.pools.subspan(pod.pieces)) {
      if (pool->spare() >= need && pool->spare() < last->spare()) last = pool;
    }
    require(*last, need, open);
    pod = PodRoom(pod.pools, block);
  }
}

}  // namespace

std::uint32_t require_blocks(const Geometry& geometry, std::span<Pool> groups, std::uint32_t count,
                             std::uint32_t segment, const NodeGrid& grid) {
  std::uint32_t unit = 1;
  std::uint32_t nodes = 1;
  for (const Axis& axis : grid.axes()) {
    nodes *= axis.size;
    if (nodes % segment != 0) continue;
    const std::uint32_t block = nodes / segment / unit;
    if (count_in_units(groups, block, count / unit)) {
      unit *= block;
      continue;
    }
    // This is the first block that cannot always be whole.
    std::uint32_t open = count / unit;
    std::vector<Pool*> pools;
    for (Pool& pool : groups) {
      open -= pool.least;
      pools.push_back(&pool);
    }
    fill_groups(pools, block, open);
    if (geometry.is_tree()) fill_pods(geometry, pools, block, open);
    break;
  }
  return unit;
}

}  // namespace railyard::placing
