// A job's ports on one node, checked against what that node has now.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "topo/hints/plan.h"
#include "topo/model/inventory.h"
#include "topo/model/pairing_override.h"

namespace railyard {

struct NodePorts {
  /// Such as "mlx5_0:1", working or not. Empty when the ports could not be found.
  std::vector<std::string> names;
  /// Those of `names` that are not active.
  std::vector<std::string> inactive;
  /// By Slurm's GPU index, positions in `names`, the nearest first. None for a GPU that is not the
  /// job's.
  std::vector<std::vector<std::size_t>> gpu_ports;
  /// The ports of PlannedNode::others that were found.
  std::vector<std::string> others;
  /// Those of PlannedNode::unlinked_ports that are active now, by position in JobPlan::rails.
  std::map<std::uint32_t, std::string> relinked;
  /// Whether the plan or the admin calls all these ports by their device names.
  bool by_name = false;
  /// Whether some ports were found, and all of those are RoCE ones.
  bool ethernet = false;
  /// Why NCCL and UCX must not be given these ports. Empty when they may.
  std::string fault;
  /// The fault lies in this node's hardware, so the job's other nodes may well have lists. Not for
  /// a node that shows no HCA at all, as all do where a site hides them.
  bool changed = false;
};

/// The planned ports under this node's names, if their GUIDs are those that the map has.
NodePorts find_planned_ports(const PlannedNode& planned, const std::vector<Hca>& hcas);

GpuMask gpus_with_ports(const NodePorts& ports);

/// The first of a GPU's ports that is active, or else the closest one that is.
const std::string& working_port_of(const NodePorts& ports, std::size_t gpu);

/// Takes out the ports at those positions. A GPU that loses all of its own gets the closest one
/// left.
void leave_out(NodePorts& ports, RailMask positions);

/// The ports that an admin lists. An HCA without a port number stands for all the ports that it has
/// in use. `positions` are the runtime_positions of the node's GPUs, or empty.
NodePorts find_listed_ports(const PairingOverride& line, const std::vector<Hca>& hcas,
                            const std::vector<std::uint8_t>& positions = {});

}  // namespace railyard
