#include "topo/hints/step_order.h"

#include <algorithm>
#include <unordered_map>

namespace railyard {

std::vector<std::uint32_t> step_order(const JobPlan& plan, std::span<const std::string> nodes,
                                      bool from_first) {
  std::unordered_map<std::string_view, std::uint32_t> unseen(nodes.size());
  for (std::uint32_t i = 0; i < nodes.size(); ++i) unseen.emplace(nodes[i], i);
  std::vector<std::uint32_t> order;
  order.reserve(nodes.size());
  for (const PlannedNode& node : plan.nodes) {
    if (const auto entry = unseen.extract(node.name)) order.push_back(entry.mapped());
  }
  if (order.size() != nodes.size()) return {};
  if (from_first) std::rotate(order.begin(), std::ranges::find(order, 0U), order.end());
  return order;
}

}  // namespace railyard
