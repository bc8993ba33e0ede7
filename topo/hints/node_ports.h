// A job's ports on one node, and the rails that it drops.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "topo/hints/plan.h"
#include "topo/model/inventory.h"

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

// What a step does about rails that do not work on some of its nodes. NCCL skips a dead port and
// gives each later one to an earlier channel, so those channels change rails at that node. Dropping
// the rail on all nodes mends that, and costs every node a port.

struct DeadRail {
  std::string name;
  /// The first of the step's nodes on which it does not work.
  std::string node;
  bool dropped = true;
  /// Its port on this node, or on another if it is dead here. Empty where the plan has none.
  std::string port;
  /// Its bit in a mask of JobPlan::rails. Zero for one of JobPlan::dropped.
  RailMask bit = 0;
};

struct DeadRails {
  std::vector<DeadRail> rails;
  /// Of JobPlan::rails.
  RailMask dropped = 0;
  /// Some node of the step is left without a rail.
  bool none_left = false;
  bool whole_job = true;
  /// The ports of rails that are not dropped, and that are down on this node.
  std::vector<std::string> down_here;
};

/// For a step on those nodes, or for the whole job if there are none. Every node of the step gets
/// the same answer. Where traffic can change rails, they are dropped only if that pays.
DeadRails find_dead_rails(const JobPlan& plan, std::span<const std::string> step);

/// Takes the dropped rails out of this node's `ports`, and notes in `dead` what they are called
/// here. `lacking` are the plan's rails that `ports` has none for.
void drop_rails(RailMask lacking, const std::vector<Hca>& hcas, DeadRails& dead, NodePorts& ports);

}  // namespace railyard
