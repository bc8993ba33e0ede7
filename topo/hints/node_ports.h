// A step's ports on one node.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "topo/hints/hints.h"
#include "topo/hints/plan.h"

namespace railyard {

/// One of the node's RDMA ports. It points into a HintRequest.
struct NodePort {
  /// Such as "mlx5_0:1".
  std::string name;
  const Hca* hca = nullptr;
  const HcaPort* port = nullptr;
  /// The PCIe switch that it shares with a GPU, or empty.
  std::string_view gpu_switch;
  /// For one of the job's ports, its bit among JobPlan::rails.
  RailMask rail = 0;

  bool works() const { return is_working(*port); }
  bool operator==(const NodePort& other) const { return port == other.port && rail == other.rail; }
};

using Ports = std::vector<NodePort>;

/// All that may stand in a list, working or not.
Ports ports_of_node(const HintRequest& request);

bool has_port(const Ports& ports, std::string_view name);
std::vector<std::string> names_of(const Ports& ports);

struct DeadRail {
  std::string name;
  /// The first of the step's nodes on which it does not work.
  std::string node;
  /// No node of the step uses it.
  bool dropped = true;
  /// Its port on this node, or on another if it is dead here. Empty where the plan has none.
  std::string port;
};

struct StepPorts {
  /// The job's, working or not. Empty when they could not be found.
  Ports own;
  /// By Slurm's GPU index, some of `own`, the nearest first. None for another job's GPU.
  std::vector<Ports> of_gpu;
  /// See PlannedNode::others.
  Ports others;
  /// Those of JobPlan::rails that the step uses on this node.
  RailMask rails = 0;
  std::vector<DeadRail> dead;
  /// Whether `dead` are those of all of the job's nodes.
  bool whole_job = true;
  /// Whether the plan or the admin calls all these ports by their device names.
  bool by_name = false;
  /// Whether some ports were found, and all of those are RoCE ones.
  bool ethernet = false;
  /// Why NCCL and UCX must not be given these ports. Empty when they may.
  std::string fault;
  /// The fault lies in this node's hardware, so the job's other nodes may well have lists. Not for
  /// a node that shows no HCA at all, as all do where a site hides them.
  bool changed = false;

  GpuMask gpus() const;
  /// Those of `own` that do not work.
  Ports inactive() const;
  /// The first of a GPU's ports that works, or else the closest one that does.
  const NodePort& working_port_of(std::size_t gpu) const;
  /// Whether the task has only some of the job's GPUs, or is one of several that use them. Slurm
  /// does not say whether it was asked to bind a task that ends up with all.
  bool binds(const Task& task) const;
};

/// The planned ports, if their GUIDs are those that the map has, for a step on the nodes `step`, or
/// for the whole job if there are none. The plan tells what the map knew when the job started.
/// Where the node's own hardware says otherwise, the node is believed.
StepPorts find_planned_ports(const JobPlan& plan, std::span<const std::string> step,
                             const HintRequest& request);

/// The ports that an admin lists. An HCA without a port number stands for all the ports that it has
/// in use.
StepPorts find_listed_ports(const PairingOverride& line, const HintRequest& request);

}  // namespace railyard
