// Which GPUs of one node a job gets, and how good they are.
#pragma once

#include <optional>

#include "topo/place/node_rails.h"
#include "topo/place/objective.h"
#include "topo/place/request.h"

namespace railyard::placing {

/// What a job asks of each node.
struct GpuDemand {
  /// As Request::gpus_per_node.
  std::uint32_t count = 0;
  /// The rails that they must be on, or 0 for any.
  RailPattern pattern = 0;
  /// The very rails that the node must have, or 0 for a node of any type.
  RailMask fitted = 0;
};

/// What taking `taken` costs the node's free GPUs. It is least when the halves, quarters and pairs
/// that stay free are the largest, since those are the sets that other nodes have free too.
std::uint32_t packing_loss(GpuMask free, GpuMask taken);

/// Whether `gpus` are in several NVLink islands, although one island is large enough.
bool splits_nvlink(const NodeState& state, GpuMask gpus);

/// For a node that has the demand's GPUs free.
class GpuChooser {
 public:
  GpuChooser(const RailTable& table, NodeId node, const NodeState& state)
      : table_(table), node_rails_(table.of(node)), state_(state) {}

  Grade grade(GpuDemand demand) const;
  /// For a multi-node job: the healthiest rails, in one NVLink island, with the least loss.
  GpuMask pick(GpuDemand demand) const;
  /// For a one-node job, which needs no rail and so takes the GPUs of unhealthy ones first.
  GpuMask pick_alone(std::uint32_t count) const;

 private:
  bool takes_all(GpuDemand demand) const;
  bool holds(GpuMask gpus, GpuDemand demand) const;
  GpuMask healthiest(std::uint32_t count) const;
  std::optional<GpuMask> fullest_island(GpuMask gpus, GpuDemand demand) const;

  const RailTable& table_;
  const NodeRails& node_rails_;
  const NodeState& state_;
};

}  // namespace railyard::placing
