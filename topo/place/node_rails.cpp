#include "topo/place/node_rails.h"

#include <algorithm>
#include <map>

namespace railyard::placing {

NodeRails::NodeRails(const Node& node, std::uint32_t rails)
    : rails_(rails), known_gpus_(std::min(node.gpu_ports.size(), kMaxGpusPerNode)) {
  for (std::uint32_t port = 0; port < rails; ++port) {
    port_rails_[port] = port;
    if (port >= node.ports.size()) continue;
    const RailPort& cable = node.ports[port];
    if (cable.leaf && index_of(cable.cabled_rail) < rails) {
      port_rails_[port] = index_of(cable.cabled_rail);
    }
    const std::uint8_t rail = port_rails_[port];
    in_order_ = in_order_ && rail == port;
    health_[rail] = std::max(health_[rail], cable.health);
    if (cable.health != Health::Ok) unhealthy_ |= bit_at(rail);
  }
  for (std::uint32_t gpu = 0; gpu < known_gpus_; ++gpu) {
    const std::optional<RailId>& port = node.gpu_ports[gpu];
    gpu_rails_[gpu] = port && index_of(*port) < rails ? port_rails_[index_of(*port)] : kNoRail;
    in_order_ = in_order_ && gpu_rails_[gpu] == gpu;
  }
}

// An inventory that counts other GPUs than Slurm does cannot say which is which.
std::uint8_t NodeRails::rail_of(std::uint32_t gpu_count, std::uint32_t gpu) const {
  if (gpu >= gpu_count) return kNoRail;
  return gpu_count == known_gpus_ ? gpu_rails_[gpu] : port_rails_[gpu * rails_ / gpu_count];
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
  if (in_order_ && gpu_count == rails_) return rails;
  GpuMask gpus = 0;
  for_each_bit(first_bits(gpu_count), [&](std::uint32_t gpu) {
    const std::uint8_t rail = rail_of(gpu_count, gpu);
    if (rail != kNoRail && has_all(rails, bit_at(rail))) gpus |= bit_at(gpu);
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
  kind_of_.reserve(map.nodes.size());
  for (const Node& node : map.nodes) {
    const auto [kind, is_new] = known.try_emplace(NodeRails(node, rails_), kinds_.size());
    if (is_new) kinds_.push_back(kind->first);
    kind_of_.push_back(kind->second);
  }
}

}  // namespace railyard::placing
