#include "topo/hints/step_order.h"

#include <algorithm>
#include <tuple>
#include <unordered_map>

namespace railyard {

std::vector<std::uint32_t> step_order(const JobPlan& plan, std::span<const std::string> nodes,
                                      bool from_first) {
  std::unordered_map<std::string_view, std::uint32_t> unseen(nodes.size());
  for (std::uint32_t i = 0; i < nodes.size(); ++i) unseen.emplace(nodes[i], i);
  std::vector<std::uint32_t> order;
  order.reserve(nodes.size());
  // The ranks at which the first of `nodes` stands, and at which its domain begins.
  std::size_t first = 0;
  std::size_t begin = 0;
  const PlannedNode* last = nullptr;
  std::size_t run = 0;
  for (const PlannedNode& node : plan.nodes) {
    const auto entry = unseen.extract(node.name);
    if (!entry) continue;
    if (last == nullptr || node.domain.empty() || node.domain != last->domain) run = order.size();
    last = &node;
    if (entry.mapped() == 0) std::tie(first, begin) = std::pair(order.size(), run);
    order.push_back(entry.mapped());
  }
  if (order.size() != nodes.size()) return {};
  if (!from_first || order.empty()) return order;
  std::rotate(order.begin() + begin, order.begin() + first, order.begin() + first + 1);
  std::rotate(order.begin(), order.begin() + begin, order.end());
  return order;
}

}  // namespace railyard
