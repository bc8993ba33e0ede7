// What a step does about rails that do not work on some of its nodes. NCCL skips a dead port and
// gives each later one to an earlier channel, so those channels change rails at that node. Dropping
// the rail on all nodes mends that, and costs every node a port.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "topo/hints/node_ports.h"
#include "topo/hints/plan.h"

namespace railyard {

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
