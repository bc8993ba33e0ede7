#include "topo/place/gpu_choice.h"

#include <algorithm>
#include <limits>

namespace railyard::placing {
namespace {

/// The sum of the squared sizes of the largest aligned blocks of 1, 2, 4, 8 or 16 free GPUs.
std::uint32_t block_value(GpuMask ones) {
  const GpuMask twos = ones & (ones >> 1) & 0x5555555555555555U;
  const GpuMask fours = twos & (twos >> 2) & 0x1111111111111111U;
  const GpuMask eights = fours & (fours >> 4) & 0x0101010101010101U;
  const GpuMask sixteens = eights & (eights >> 8) & 0x0001000100010001U;
  return count_bits(ones) + 2 * count_bits(twos) + 8 * count_bits(fours) + 32 * count_bits(eights) +
         128 * count_bits(sixteens);
}

/// `count` of the GPUs in `pool`, next to each other among those, with the least loss to `free`.
GpuMask tidy_pick(GpuMask free, GpuMask pool, std::uint32_t count) {
  GpuMask best = pool;
  std::uint32_t least = std::numeric_limits<std::uint32_t>::max();
  if (count == 0) return 0;
  for (std::uint32_t left = count_bits(pool); left >= count; --left, pool &= pool - 1) {
    const GpuMask gpus = lowest_bits(pool, count);
    const std::uint32_t loss = packing_loss(free, gpus);
    if (loss < least) best = gpus;
    least = std::min(least, loss);
  }
  return best;
}

bool any_island_has(const NodeState& state, std::uint32_t count) {
  return std::any_of(state.nvlink_islands.begin(), state.nvlink_islands.end(),
                     [&](GpuMask island) { return count_bits(island) >= count; });
}

}  // namespace

std::uint32_t packing_loss(GpuMask free, GpuMask taken) {
  return block_value(free) - block_value(free & ~taken);
}

bool splits_nvlink(const NodeState& state, GpuMask gpus) {
  const std::uint32_t count = count_bits(gpus);
  return count > 1 && any_island_has(state, count) &&
         std::none_of(state.nvlink_islands.begin(), state.nvlink_islands.end(),
                      [&](GpuMask island) { return has_all(island, gpus); });
}

bool GpuChooser::takes_all(GpuDemand demand) const {
  return demand.pattern == 0 && (demand.count == 0 || demand.count >= state_.gpu_count);
}

bool GpuChooser::holds(GpuMask gpus, GpuDemand demand) const {
  return demand.pattern == 0 ? count_bits(gpus) >= demand.count
                             : has_all(node_rails_.pattern(state_.gpu_count, gpus), demand.pattern);
}

/// The free GPUs, less those of the worst rails for as long as `count` remain.
GpuMask GpuChooser::healthiest(std::uint32_t count) const {
  GpuMask gpus = state_.free_gpus;
  for (RailMask bad = node_rails_.unhealthy(); bad != 0;) {
    const RailMask worst = bit_at(node_rails_.worst_rail(bad));
    const GpuMask rest = gpus & ~node_rails_.gpus_on(state_.gpu_count, worst);
    if (count_bits(rest) >= count) gpus = rest;
    bad &= ~worst;
  }
  return gpus;
}

std::optional<GpuMask> GpuChooser::fullest_island(GpuMask gpus, GpuDemand demand) const {
  std::optional<GpuMask> best;
  for (const GpuMask island : state_.nvlink_islands) {
    if (!holds(gpus & island, demand)) continue;
    if (!best || count_bits(gpus & island) < count_bits(*best)) best = gpus & island;
  }
  return best;
}

Grade GpuChooser::grade(GpuDemand demand) const {
  const auto health = [&](RailMask rails) {
    return std::max(node_rails_.worst(rails), node_rails_.nvlink());
  };
  if (takes_all(demand)) return {health(first_bits(table_.rails()))};
  const GpuMask pool = demand.pattern == 0 ? healthiest(demand.count) : state_.free_gpus;
  const GpuMask used = demand.pattern == 0
                           ? pool
                           : node_rails_.gpus_on(state_.gpu_count, table_.rails_of(demand.pattern));
  return {
      health(node_rails_.rails_of(state_.gpu_count, used)),
      demand.count > 1 && any_island_has(state_, demand.count) && !fullest_island(pool, demand)};
}

GpuMask GpuChooser::pick(GpuDemand demand) const {
  if (takes_all(demand)) return demand.count == 0 ? 0 : state_.free_gpus;
  GpuMask pool = demand.pattern == 0 ? healthiest(demand.count) : state_.free_gpus;
  pool = fullest_island(pool, demand).value_or(pool);
  if (demand.pattern == 0) return tidy_pick(state_.free_gpus, pool, demand.count);
  GpuMask gpus = 0;
  for_each_bit(table_.rails_of(demand.pattern), [&](std::uint32_t rail) {
    gpus |= tidy_pick(state_.free_gpus & ~gpus,
                      pool & node_rails_.gpus_on(state_.gpu_count, bit_at(rail)),
                      table_.gpus_of(demand.pattern, rail));
  });
  return gpus;
}

GpuMask GpuChooser::pick_alone(std::uint32_t count) const {
  if (takes_all({count})) return count == 0 ? 0 : state_.free_gpus;
  const GpuMask free = state_.free_gpus;
  const GpuMask spoiled = free & node_rails_.gpus_on(state_.gpu_count, node_rails_.unhealthy());
  GpuMask pool = fullest_island(free, {count}).value_or(free);
  for (const GpuMask island : state_.nvlink_islands) {
    if ((island & spoiled) != 0 && holds(free & island, {count})) pool = free & island;
  }
  const GpuMask first = lowest_bits(pool & spoiled, count);
  return first | tidy_pick(free & ~first, pool & ~first, count - count_bits(first));
}

}  // namespace railyard::placing
