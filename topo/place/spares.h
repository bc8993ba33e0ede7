// Jobs that have more nodes than they work on. Only the working nodes count in the cost, and only
// they follow the layout and the segments.
#pragma once

#include <span>
#include <vector>

#include "topo/place/placer.h"

namespace railyard::placing {

/// It asks the Placer for placements without spares.
class SpareChooser {
 public:
  explicit SpareChooser(std::size_t nodes);

  /// As Placer::place: the best working nodes that leave room for spares, and spares near them.
  bool place(Placer& placer, const Request& request, std::span<const NodeState> states,
             Placement& out);

  /// As Placer::set_spares_apart.
  bool set_apart(Placer& placer, const Request& request, std::span<const NodeState> states,
                 Placement& placement, NodeId keep);

 private:
  std::vector<NodeState> own_states_;
  Placement working_;
  Placement trial_;
};

}  // namespace railyard::placing
