#include "topo/hints/step_order.h"

#include <fmt/core.h>

#include <algorithm>
#include <unordered_map>

namespace railyard {
namespace {

/// One of a step's nodes.
struct StepNode {
  std::uint32_t position = 0;
  std::string_view domain;
};

void turn_ring(std::span<StepNode> ring, std::size_t first) {
  const std::string_view domain = ring[first].domain;
  std::size_t begin = first;
  while (begin > 0 && !domain.empty() && ring[begin - 1].domain == domain) --begin;
  std::rotate(ring.begin() + begin, ring.begin() + first, ring.begin() + first + 1);
  std::rotate(ring.begin(), ring.begin() + begin, ring.end());
}

/// Turns all groups of an axis alike, one axis after the other.
void turn_grid(std::span<StepNode> nodes, std::span<const std::uint32_t> grid, std::size_t first) {
  std::size_t stride = 1;
  for (const std::uint32_t size : grid) {
    const std::size_t block = stride * size;
    for (auto begin = nodes.begin(); begin != nodes.end(); begin += block) {
      std::rotate(begin, begin + first / stride % size * stride, begin + block);
    }
    stride = block;
  }
}

}  // namespace

std::vector<std::uint32_t> step_order(const JobPlan& plan, std::span<const std::string> nodes,
                                      bool from_first) {
  std::unordered_map<std::string_view, std::uint32_t> unseen(nodes.size());
  for (std::uint32_t i = 0; i < nodes.size(); ++i) unseen.emplace(nodes[i], i);
  std::vector<StepNode> ranked;
  ranked.reserve(nodes.size());
  const auto take = [&](const PlannedNode& node) {
    const auto entry = unseen.extract(node.name);
    if (entry) ranked.push_back({entry.mapped(), node.domain});
    return !entry.empty();
  };
  const std::size_t places = plan.nodes.size() - plan.spares;
  auto spare = plan.nodes.begin() + places;
  for (const PlannedNode& node : std::span(plan.nodes).first(places)) {
    for (bool filled = take(node); !filled && spare != plan.nodes.end();) filled = take(*spare++);
  }
  const std::size_t filled = ranked.size();
  std::for_each(spare, plan.nodes.end(), take);
  if (ranked.size() != nodes.size()) return {};
  if (from_first && !ranked.empty()) {
    const std::size_t first = std::ranges::find(ranked, 0U, &StepNode::position) - ranked.begin();
    if (first >= filled) {
      std::swap(ranked.front(), ranked[first]);
    } else if (filled == places && !plan.grid.empty()) {
      turn_grid(std::span(ranked).first(filled), plan.grid, first);
    } else {
      turn_ring(std::span(ranked).first(filled), first);
    }
  }
  std::vector<std::uint32_t> order(ranked.size());
  std::ranges::transform(ranked, order.begin(), &StepNode::position);
  return order;
}

// The line has an entry for each run of nodes that follow one another and have as many tasks.
bool fits_pmi_mapping(std::span<const std::uint32_t> order, std::span<const std::uint16_t> tasks) {
  constexpr std::size_t kLongestLine = 1023;
  std::size_t length = std::string_view("cmd=get_result rc=0 value=(vector)\n").size();
  for (std::size_t begin = 0, end = 0; begin < order.size(); begin = end) {
    const std::uint32_t node = order[begin];
    while (end < order.size() && order[end] == node + end - begin &&
           tasks[order[end]] == tasks[node]) {
      ++end;
    }
    length += fmt::formatted_size(",({},{},{})", node, end - begin, tasks[node]);
  }
  return length <= kLongestLine;
}

}  // namespace railyard
