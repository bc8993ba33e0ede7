// Which of the map's nodes each of Slurm's is. Indices change on reconfigure, so names decide.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "plugin/engine/engine.h"
#include "plugin/engine/snapshot.h"

namespace railyard {

struct Binding {
  /// By Slurm's index; kNoNode for a node that the map lacks.
  std::vector<NodeId> ids;
  /// The same for groups, where empty stands for no node.
  std::vector<std::optional<GroupId>> groups;
  /// By NodeId. Meaningful only for the nodes in `ids`.
  std::vector<std::uint32_t> indices;
  /// Slurm's nodes that the map lacks.
  std::uint32_t unmapped = 0;
  /// Slurm has every node of the map.
  bool covers_map = true;

  /// Whether Slurm has this node of the map.
  bool has(NodeId node) const { return indices[index_of(node)] < ids.size(); }
};

/// Where two of Slurm's names fit one node, the one that is spelled as in the map gets it.
Binding bind_nodes(const railyard_slurm& slurm, const Snapshot& snapshot);

}  // namespace railyard
