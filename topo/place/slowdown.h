// A model of how much longer a job runs on a placement than on an ideal one.
#pragma once

#include <span>
#include <vector>

#include "topo/place/layout_order.h"
#include "topo/place/layout_search.h"
#include "topo/place/link_loads.h"

namespace railyard::placing {

class SlowdownModel {
 public:
  SlowdownModel(const RailMap& map, const Geometry& geometry, const RailTable& rail_table,
                LayoutSearch& search, LayoutOrder& order);

  bool has_bottlenecks() const { return loads_.has_bottlenecks(); }

  /// Cost::slowdown of a scored placement, with its tasks in the order of its nodes.
  double predict(const Request& request, std::span<const NodeState> states,
                 const Placement& placement);

  /// Makes the groups unusable that are below the busiest links of the placement that was predicted
  /// last. False where no bottleneck holds it up, or none of those nodes was usable.
  bool rule_out_busiest(const Request& request, std::span<NodeState> states) const;
  bool is_congested() const { return congested_; }

  std::vector<LinkLoad> traffic_of(const ParallelLayout* layout, const Placement& placement);

 private:
  double ideal_time(const Request& request, const NodeGrid& grid, std::span<const NodeState> states,
                    const Placement& placement);

  const RailMap* map_;
  const Geometry* geometry_;
  LayoutSearch* search_;
  LayoutOrder* order_;
  LinkLoads loads_;
  Placement ideal_;
  double time_ = 1;
  bool congested_ = false;
};

}  // namespace railyard::placing
