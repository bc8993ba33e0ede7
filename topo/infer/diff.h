// What changed between two maps.
#pragma once

#include <string>
#include <vector>

#include "topo/model/rail_map.h"

namespace railyard {

struct Change {
  /// A stable name in lower_snake_case, such as node_moved; docs/discovery.md lists them.
  std::string kind;
  std::string message;
  /// It alters the shape, the rails, the groups or their nodes, and so what `export` gives Slurm.
  /// Otherwise it concerns health or cables only.
  bool structural = false;
  /// Empty where it does not apply.
  std::string node;
  bool operator==(const Change&) const = default;
};

/// Nodes, groups and rails are matched by name, switches by GUID. The time of the scan is ignored.
std::vector<Change> diff_maps(const RailMap& before, const RailMap& after);

/// For maps of different sources, whose groups, rails and GUIDs need not correspond. It compares
/// what both know: the nodes, their cables, which of them share a leaf, a pod and an island, and
/// the trunks. A difference is told once, at the lowest of those levels, and of the fewest nodes
/// that explain it; where two halves explain it equally, of both.
std::vector<Change> diff_by_names(const RailMap& before, const RailMap& after);

}  // namespace railyard
