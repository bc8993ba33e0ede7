// Which HCA port serves which GPU, from one node's inventory.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <vector>

#include "topo/infer/settings.h"
#include "topo/model/finding.h"
#include "topo/model/inventory.h"
#include "topo/model/pairing_override.h"

namespace railyard {

/// The port inventory.hcas[hca].ports[port].
struct PortRef {
  std::size_t hca = 0;
  std::size_t port = 0;
  bool operator==(const PortRef&) const = default;
};

struct Pairing {
  /// For each GPU, a position in the given compute ports. Empty only when there are none.
  std::vector<std::optional<std::size_t>> ports;
  /// gpu_far_from_hca, pcie_link_degraded and bad_pairing_override.
  std::vector<Finding> findings;
};

/// The pairing of least total distance among those that load the compute ports evenly. Where GPUs
/// must share ports anyway, evenness sends none to another NUMA node. Ties follow bus order, so
/// equal machines pair alike whatever their device names and the order of `compute`. A port's state
/// plays no part: a GPU keeps its rail while the link is down.
Pairing pair_gpus(const Inventory& inventory, std::span<const PortRef> compute,
                  std::span<const PairingOverride> overrides = {});

/// The ports that look like compute ports from the node alone, in bus order, for use where the
/// fabric is not known: InfiniBand if there is any, without slow ports, unused second ports and
/// spare HCAs far from the GPUs. What the site's settings say of a port comes first.
std::vector<PortRef> likely_compute_ports(const Inventory& inventory,
                                          const InferSettings& settings = {});

}  // namespace railyard
