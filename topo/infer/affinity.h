// Which HCA port serves which GPU, from one node's inventory.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "topo/model/finding.h"
#include "topo/model/inventory.h"

namespace railyard {

/// The port inventory.hcas[hca].ports[port].
struct PortRef {
  std::size_t hca = 0;
  std::size_t port = 0;
  bool operator==(const PortRef&) const = default;
};

/// An admin's own pairing, from a GpuHcas line of railyard.conf.
struct PairingOverride {
  /// Sorted and in lower case. Empty for every node.
  std::vector<std::string> nodes;
  /// By GPU index: "mlx5_0", "mlx5_0:2" or a bus id. "auto" leaves that GPU to the matching.
  std::vector<std::string> hcas;
  bool operator==(const PairingOverride&) const = default;
};

/// Reads "[HOSTLIST/]HCA,HCA,...". Throws InputError that says what was expected.
PairingOverride parse_pairing_override(std::string_view text);

struct Pairing {
  /// For each GPU, a position in the given compute ports. Empty only when there are none.
  std::vector<std::optional<std::size_t>> ports;
  /// gpu_far_from_hca, pcie_link_degraded and bad_pairing_override.
  std::vector<Finding> findings;
};

/// The pairing of least total distance among those that load the compute ports evenly. Ties follow
/// bus order, so equal machines pair alike whatever their device names and the order of `compute`.
/// A port's state plays no part: a GPU keeps its rail while the link is down. The last override
/// that covers the node applies.
Pairing pair_gpus(const Inventory& inventory, std::span<const PortRef> compute,
                  std::span<const PairingOverride> overrides = {});

/// The ports that look like compute ports from the node alone, in bus order, for use where the
/// fabric is not known: InfiniBand if there is any, without ports much slower than the rest.
std::vector<PortRef> likely_compute_ports(const Inventory& inventory);

}  // namespace railyard
