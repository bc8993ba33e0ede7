#include "topo/sim/stand_in.h"

#include <fmt/core.h>

#include <algorithm>

#include "topo/model/hca_name.h"

namespace railyard {
namespace {

/// Each rail has a PCI domain of its own, so that bus order is rail order.
std::string stand_in_bus_id(std::size_t rail, std::size_t bus) {
  return fmt::format("{:04x}:{:02x}:00.0", rail, bus);
}

std::string unused_device_name(const std::vector<Hca>& hcas, const Node& node) {
  for (std::size_t number = hcas.size();; ++number) {
    std::string name = fmt::format("mlx5_{}", number);
    const auto has_it = [&](const RailPort& port) { return device_name(port.hca) == name; };
    if (std::ranges::none_of(node.ports, has_it) &&
        std::ranges::find(hcas, name, &Hca::name) == hcas.end()) {
      return name;
    }
  }
}

/// Each rail gets an HCA of its own, also where the node has one HCA with two ports.
std::vector<Hca> stand_in_hcas(const Node& node) {
  std::vector<Hca> hcas;
  for (const RailPort& port : node.ports) {
    if (port.plane > 0) continue;
    std::string name = device_name(port.hca);
    if (name.empty() || std::ranges::find(hcas, name, &Hca::name) != hcas.end()) {
      name = unused_device_name(hcas, node);
    }
    const bool down = port.health == Health::Down;
    hcas.push_back({.name = std::move(name),
                    .guid = port.guid,
                    .ports = {{.number = port.hca_port,
                               .guid = port.guid,
                               .link_layer = LinkLayer::InfiniBand,
                               .state = down ? PortState::Down : PortState::Active,
                               .gbps = down ? 0 : gbps(port.rate)}}});
  }
  return hcas;
}

}  // namespace

Inventory stand_in_inventory(std::string node, std::vector<Hca> hcas, std::uint32_t rails,
                             std::uint32_t gpus) {
  Inventory inventory{.node = std::move(node), .hcas = std::move(hcas)};
  for (std::size_t i = 0; i < inventory.hcas.size(); ++i) {
    inventory.hcas[i].bus_id = stand_in_bus_id(i, 0x0c);
  }
  const auto socket = [&](std::size_t rail) { return rail < rails ? 2 * rail / rails : 2; };
  for (std::size_t g = 0; g < gpus; ++g) {
    const std::size_t own = g * rails / gpus;
    Gpu gpu{.bus_id = stand_in_bus_id(own, 0x10 + g)};
    gpu.attachment.capability = {.gigatransfers = 32, .lanes = 16};
    for (std::size_t hca = 0; hca < inventory.hcas.size(); ++hca) {
      // With fewer GPUs than rails, each GPU has several HCAs on its PCIe switch.
      const bool beside = hca > own && hca < (g + 1) * rails / gpus;
      const PciDistance far = socket(hca) == socket(own) ? PciDistance::NODE : PciDistance::SYS;
      gpu.distances.push_back(hca == own ? PciDistance::PIX : beside ? PciDistance::PXB : far);
    }
    inventory.gpus.push_back(std::move(gpu));
  }
  return inventory;
}

NvlinkReport stand_in_nvlink(std::size_t position, std::uint32_t domain_size) {
  if (domain_size == 0) return {};
  const std::size_t rack = position / domain_size + 1;
  return {.domain = fmt::format("00000000-0000-4000-8000-{:012x}.1", rack),
          .state = NvlinkState::Sound,
          .chassis = std::to_string(rack)};
}

std::vector<Inventory> stand_in_inventories(const RailMap& map, std::uint32_t gpus,
                                            std::uint32_t domain_size) {
  std::vector<Inventory> inventories;
  inventories.reserve(map.nodes.size());
  for (const Node& node : map.nodes) {
    std::vector<Hca> hcas = stand_in_hcas(node);
    const auto rails = static_cast<std::uint32_t>(hcas.size());
    inventories.push_back(stand_in_inventory(node.name, std::move(hcas), rails, gpus));
    inventories.back().nvlink = stand_in_nvlink(inventories.size() - 1, domain_size);
  }
  return inventories;
}

}  // namespace railyard
