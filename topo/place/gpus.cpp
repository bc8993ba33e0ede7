#include "topo/place/gpus.h"

#include <algorithm>
#include <functional>
#include <limits>
#include <map>

#include "topo/model/map_queries.h"

namespace railyard::placing {

NodeRails::NodeRails(const Node& node, std::uint32_t rails)
    : rails_(rails),
      nvlink_(node.nvlink),
      known_gpus_(std::min(node.gpu_ports.size(), kMaxGpusPerNode)) {
  gpu_rails_.fill(kNoRail);
  for_each_bit(railyard::rails_of(node), [&](std::uint32_t own) {
    const RailPort& port = ports_on(node, static_cast<RailId>(own)).front();
    const std::uint8_t rail = index_of(port.leaf ? port.cabled_rail : port.rail);
    in_order_ = in_order_ && rail == ports_;
    port_rails_[ports_++] = rail;
    all_ |= bit_at(own);
    health_[rail] = std::max(health_[rail], health_of(node, port.rail));
    if (health_[rail] != Health::Ok) unhealthy_ |= bit_at(rail);
    for_each_bit(gpus_of(node, port) & first_bits(known_gpus_), [&](std::uint32_t gpu) {
      all_gpu_rails_[gpu] |= bit_at(rail);
      if (node.gpu_ports[gpu] == port.rail) gpu_rails_[gpu] = rail;
    });
  });
  for (std::uint32_t gpu = 0; gpu < known_gpus_ && known_gpus_ == ports_; ++gpu) {
    in_order_ = in_order_ && all_gpu_rails_[gpu] == bit_at(gpu);
  }
}

// An inventory that counts other GPUs than Slurm does cannot say which is which.
std::uint8_t NodeRails::rail_of(std::uint32_t gpu_count, std::uint32_t gpu) const {
  if (gpu >= gpu_count) return kNoRail;
  return gpu_count == known_gpus_ ? gpu_rails_[gpu] : port_rails_[gpu * ports_ / gpu_count];
}

RailMask NodeRails::rails_of_gpu(std::uint32_t gpu_count, std::uint32_t gpu) const {
  return gpu_count == known_gpus_ ? all_gpu_rails_[gpu] : bit_at(rail_of(gpu_count, gpu));
}

RailMask NodeRails::rails_of(std::uint32_t gpu_count, GpuMask gpus) const {
  gpus &= first_bits(gpu_count);
  if (in_order_ && gpu_count == ports_) return gpus;
  RailMask rails = 0;
  for_each_bit(gpus, [&](std::uint32_t gpu) { rails |= rails_of_gpu(gpu_count, gpu); });
  return rails;
}

RailPattern NodeRails::count_up(std::uint32_t gpu_count, GpuMask gpus) const {
  RailPattern pattern = 0;
  for_each_bit(gpus, [&](std::uint32_t gpu) {
    std::uint32_t slot = rail_of(gpu_count, gpu);
    while (slot < 64 && has_all(pattern, bit_at(slot))) slot += rails_;
    if (slot < 64) pattern |= bit_at(slot);
  });
  return pattern;
}

GpuMask NodeRails::gpus_on(std::uint32_t gpu_count, RailMask rails) const {
  if (in_order_ && gpu_count == ports_) return rails & all_;
  GpuMask gpus = 0;
  for_each_bit(first_bits(gpu_count), [&](std::uint32_t gpu) {
    if ((rails_of_gpu(gpu_count, gpu) & rails) != 0) gpus |= bit_at(gpu);
  });
  return gpus;
}

std::uint32_t NodeRails::worst_rail(RailMask rails) const {
  std::uint32_t worst = std::countr_zero(rails);
  for_each_bit(rails & unhealthy_, [&](std::uint32_t rail) {
    if (health_[rail] > health_[worst]) worst = rail;
  });
  return worst;
}

RailTable::RailTable(const RailMap& map)
    : rails_(std::clamp<std::size_t>(map.rails.size(), 1, kMaxRails)) {
  for (std::uint32_t slot = 0; slot < 64; slot += rails_) column_ |= bit_at(slot);
  std::map<NodeRails, std::uint32_t> known;
  std::map<RailMask, std::size_t> sizes;
  kind_of_.reserve(map.nodes.size());
  for (const Node& node : map.nodes) {
    const auto [kind, is_new] = known.try_emplace(NodeRails(node, rails_), kinds_.size());
    if (is_new) kinds_.push_back(kind->first);
    kind_of_.push_back(kind->second);
    if (sizes[kind->first.all()]++ == 0) types_.push_back(kind->first.all());
  }
  constexpr std::size_t kMostTypes = 16;
  std::ranges::stable_sort(types_, std::greater{}, [&](RailMask rails) { return sizes[rails]; });
  types_.resize(std::min(types_.size(), kMostTypes));
}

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
  if (count == 0) return 0;
  if (count_bits(pool) <= count) return pool;
  GpuMask best = 0;
  std::uint32_t least = std::numeric_limits<std::uint32_t>::max();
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
