// A job's ports on one node, checked against what that node has now.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "topo/hints/plan.h"
#include "topo/model/inventory.h"
#include "topo/model/pairing_override.h"

namespace railyard {

struct NodePorts {
  /// One for each rail, such as "mlx5_0:1". Empty when the ports could not be found.
  std::vector<std::string> names;
  /// By Slurm's GPU index, a position in `names`; empty for a GPU that is not the job's.
  std::vector<std::optional<std::uint8_t>> gpu_ports;
  /// By position in `names`, a GPU that has this port too.
  std::vector<std::optional<std::uint8_t>> extra_gpus;
  /// Why NCCL and UCX must not be given these ports. Empty when they may.
  std::string fault;
};

/// The planned ports under this node's names, if their GUIDs are those that the map has.
NodePorts find_planned_ports(const PlannedNode& planned, const std::vector<Hca>& hcas);

/// The ports that an admin lists, one entry for each GPU.
NodePorts find_listed_ports(const PairingOverride& line, const std::vector<Hca>& hcas);

}  // namespace railyard
