// What one node reports about its own GPUs and HCAs.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "topo/model/ids.h"
#include "topo/model/link.h"

namespace railyard {

/// Nearest first, in nvidia-smi's words.
enum class PciDistance : std::uint8_t { PIX, PXB, PHB, NODE, SYS };

enum class LinkLayer : std::uint8_t { Unknown, InfiniBand, Ethernet };

struct HcaPort {
  std::uint16_t number = 1;
  Guid guid{};
  LinkLayer link_layer = LinkLayer::Unknown;
  PortState state = PortState::Unknown;
  double gbps = 0;
  bool operator==(const HcaPort&) const = default;
};

struct Hca {
  /// The verbs device name, such as mlx5_0.
  std::string name;
  std::string bus_id;
  Guid guid{};
  std::vector<HcaPort> ports;
  bool operator==(const Hca&) const = default;
};

struct Gpu {
  std::string bus_id;
  /// One entry for each of Inventory::hcas.
  std::vector<PciDistance> distances;
  bool operator==(const Gpu&) const = default;
};

struct Inventory {
  /// Slurm's name for the node.
  std::string node;
  /// In the order of Slurm's GPU indices.
  std::vector<Gpu> gpus;
  std::vector<Hca> hcas;
  bool operator==(const Inventory&) const = default;
};

}  // namespace railyard
