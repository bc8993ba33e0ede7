// An admin's own list of a node's HCAs, as railyard.conf gives it.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "topo/model/inventory.h"

namespace railyard {

/// Leaves a GPU to the matching.
inline constexpr std::string_view kAutomaticHca = "auto";

struct PairingOverride {
  /// Sorted and in lower case. Empty for every node.
  std::vector<std::string> nodes;
  /// By GPU index: "mlx5_0", "mlx5_0:2", a bus id, or kAutomaticHca. In LocalRails, '+' may join
  /// several.
  std::vector<std::string> hcas;
  bool operator==(const PairingOverride&) const = default;
};

/// Reads "[HOSTLIST/]HCA,HCA,...". Throws InputError that says what was expected.
PairingOverride parse_pairing_override(std::string_view text, bool several_each = false);

/// The line's entries by Slurm's GPU index. `positions` has, for each index, the position of its
/// whole GPU. On a node with MIG, a line with an entry for each whole GPU serves their instances.
std::vector<std::string> entries_by_index(const PairingOverride& line,
                                          const std::vector<std::uint8_t>& positions);

/// The last of `overrides` that covers `node`, or null.
const PairingOverride* override_for(std::span<const PairingOverride> overrides,
                                    std::string_view node);

/// Whether an entry of PairingOverride::hcas means this port. A bare name means any port.
bool names_port(std::string_view entry, const Hca& hca, const HcaPort& port);

}  // namespace railyard
