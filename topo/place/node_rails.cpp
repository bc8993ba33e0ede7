#include "topo/place/node_rails.h"

#include <algorithm>
#include <functional>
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

}  // namespace railyard::placing
