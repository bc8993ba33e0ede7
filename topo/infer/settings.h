#pragma once

#include <string>
#include <vector>

#include "topo/model/inventory.h"

namespace railyard {

/// What railyard.conf says about inference. An HCA is named as its node or its description names
/// it, such as mlx5_4, or with a port, such as mlx5_4:2.
struct InferSettings {
  /// When not empty, exactly these HCAs are compute ports.
  std::vector<std::string> compute_hcas;
  /// HCAs that are never compute ports.
  std::vector<std::string> ignore_hcas;
  /// Hosts that are never compute nodes.
  std::vector<std::string> ignore_nodes;
  std::vector<PairingOverride> pairing_overrides;
  /// Ethernet switches that are never part of a compute fabric.
  std::vector<std::string> ignore_switches;
};

}  // namespace railyard
