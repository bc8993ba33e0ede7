#include "topo/place/slowdown.h"

#include <algorithm>
#include <utility>

namespace railyard::placing {
namespace {

/// Times that differ by less are equal. Other jobs' loads are rounded.
constexpr double kTimeTolerance = 1e-4;

}  // namespace

SlowdownModel::SlowdownModel(const RailMap& map, const Geometry& geometry,
                             const RailTable& rail_table, LayoutSearch& search, LayoutOrder& order)
    : map_(&map), geometry_(&geometry), search_(&search), order_(&order), loads_(map, rail_table) {
  ideal_.reserve(map.nodes.size());
}

/// Leaves `loads_` with another placement.
double SlowdownModel::ideal_time(const Request& request, const NodeGrid& grid,
                                 std::span<const NodeState> states, const Placement& placement) {
  const std::span<const NodeId> all = geometry_->order();
  ideal_.nodes.clear();
  for (const Pool& group :
       search_->ideal(all, {}, placement.nodes.size(), request.segment, grid).groups) {
    const auto nodes = all.subspan(geometry_->cells()[group.cell].begin, group.take);
    ideal_.nodes.insert(ideal_.nodes.end(), nodes.begin(), nodes.end());
  }
  if (ideal_.nodes.empty()) return loads_.time_if_sound();
  ideal_.gpus.assign(ideal_.nodes.size(), placement.gpus.empty() ? 0 : placement.gpus.front());
  order_->arrange(grid, 1, 0, ideal_);
  loads_.load(grid, states, ideal_);
  return loads_.time_if_sound();
}

double SlowdownModel::predict(const Request& request, std::span<const NodeState> states,
                              const Placement& placement) {
  congested_ = false;
  const Cost& cost = placement.cost;
  const bool leaves_its_leaves = cost.pair_hops > 0 || !cost.aligned;
  if (cost.unhealthy_nodes == 0 && !(has_bottlenecks() && leaves_its_leaves)) return 1;
  const NodeGrid grid(request.layout, placement.nodes.size());
  loads_.load(grid, states, placement);
  time_ = loads_.time_beside(request.others);
  double ideal = loads_.time_if_sound();
  if (ideal > 1 + kTimeTolerance) {
    ideal = std::min(ideal, ideal_time(request, grid, states, placement));
    loads_.load(grid, states, placement);
  }
  if (time_ <= ideal + kTimeTolerance) return 1;
  congested_ = has_bottlenecks() && leaves_its_leaves;
  const double share =
      request.layout == nullptr
          ? request.communication_share
          : request.layout->communication_share.value_or(request.communication_share);
  return 1 + share * (time_ / ideal - 1);
}

bool SlowdownModel::rule_out_busiest(const Request& request, std::span<NodeState> states) const {
  const auto held_up = [&](const std::optional<SwitchId>& leaf) {
    return leaf && loads_.is_held_up(*leaf, request.others, time_ - kTimeTolerance);
  };
  bool any = false;
  for (const Group& group : map_->groups) {
    if (!std::ranges::any_of(group.leaves, held_up)) continue;
    for (const NodeId node : group.nodes)
      any |= std::exchange(states[index_of(node)].usable, false);
  }
  return any;
}

std::vector<LinkLoad> SlowdownModel::traffic_of(const ParallelLayout* layout,
                                                const Placement& placement) {
  loads_.load(NodeGrid(layout, placement.nodes.size()), {}, placement);
  return loads_.loads();
}

}  // namespace railyard::placing
