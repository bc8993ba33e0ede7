#include "topo/place/stock_model.h"

#include <algorithm>
#include <array>
#include <map>
#include <optional>
#include <set>

#include "topo/model/size_limits.h"
#include "topo/place/bits.h"

namespace railyard {

StockModel::StockModel(const RailMap& map) : map_(&map), leaves_(map.groups.size()) {
  std::set<std::uint32_t> islands;
  std::map<std::size_t, std::size_t> nodes_by_size;
  std::size_t most = 0;
  for (const Group& group : map.groups) {
    islands.insert(group.island);
    open_in_pod_.resize(std::max<std::size_t>(open_in_pod_.size(), group.pod + 1));
    const std::size_t nodes = nodes_by_size[group.nodes.size()] += group.nodes.size();
    if (nodes > most) block_size_ = group.nodes.size();
    most = std::max(most, nodes);
  }
  islands_.assign(islands.begin(), islands.end());
}

std::uint32_t StockModel::free_gpus(NodeId node) const {
  const NodeState& state = states_[index_of(node)];
  return state.usable ? count_bits(state.free_gpus) : 0;
}

/// Counts the island's nodes that have `least_gpus` free. False if they are too few.
bool StockModel::survey(std::uint32_t island, std::uint32_t least_gpus) {
  std::fill(open_in_pod_.begin(), open_in_pod_.end(), 0);
  std::uint32_t open = 0;
  for (std::size_t g = 0; g < leaves_.size(); ++g) {
    const Group& group = map_->groups[g];
    leaves_[g] = {};
    if (group.island != island) continue;
    for (const NodeId node : group.nodes) leaves_[g].open += free_gpus(node) >= least_gpus ? 1 : 0;
    open_in_pod_[group.pod] += leaves_[g].open;
    open += leaves_[g].open;
  }
  return open >= request_->min_nodes;
}

/// The most free GPUs that enough of the island's nodes have, but no fewer than the job needs.
std::uint32_t StockModel::gpu_threshold(std::uint32_t island) const {
  std::array<std::uint32_t, kMaxGpusPerNode + 1> nodes{};
  for (const Group& group : map_->groups) {
    if (group.island != island) continue;
    for (const NodeId node : group.nodes) ++nodes[free_gpus(node)];
  }
  std::uint32_t gpus = kMaxGpusPerNode;
  for (std::uint32_t found = nodes[gpus];
       found < request_->min_nodes && gpus > request_->gpus_per_node;) {
    found += nodes[--gpus];
  }
  return gpus;
}

void StockModel::take(std::size_t group, std::uint32_t least_gpus, std::uint32_t most_gpus) {
  for (const NodeId node : map_->groups[group].nodes) {
    if (missing() == 0 || free_gpus(node) < least_gpus || free_gpus(node) > most_gpus) continue;
    out_->nodes.push_back(node);
    out_->gpus.push_back(lowest_bits(states_[index_of(node)].free_gpus, request_->gpus_per_node));
    if (leaves_[group].used) continue;
    leaves_[group].used = true;
    for (std::size_t other = 0; other < leaves_.size(); ++other) {
      leaves_[other].distance += map_->groups[other].pod == map_->groups[group].pod ? 2 : 4;
    }
  }
}

/// Positive when `a` is the better: the tighter fit, else the larger, judged on the leaves and
/// then, if neither fits, on their pods.
int StockModel::compare_leaves(std::size_t a, std::size_t b) const {
  std::int64_t first = leaves_[a].open;
  std::int64_t second = leaves_[b].open;
  const std::uint32_t pod_a = map_->groups[a].pod;
  const std::uint32_t pod_b = map_->groups[b].pod;
  if (first < missing() && second < missing() && pod_a != pod_b) {
    first = open_in_pod_[pod_a];
    second = open_in_pod_[pod_b];
  }
  if (first == second) return 0;
  const bool both_fit = first >= missing() && second >= missing();
  return (first < second) == both_fit ? 1 : -1;
}

bool StockModel::fill_tree(std::uint32_t island) {
  const std::uint32_t threshold = gpu_threshold(island);
  if (!survey(island, threshold)) return false;
  for (std::size_t g = 0; g < leaves_.size(); ++g) {
    if (leaves_[g].open > 0) take(g, threshold + 1, kMaxGpusPerNode);
  }
  for (std::size_t g = 0; g < leaves_.size(); ++g) {
    if (leaves_[g].used) take(g, threshold, threshold);
  }
  while (missing() > 0) {
    std::optional<std::size_t> best;
    for (std::size_t g = 0; g < leaves_.size(); ++g) {
      if (leaves_[g].used || leaves_[g].open == 0) continue;
      const int order = best ? compare_leaves(g, *best) : 1;
      if (!best || (leaves_[g].distance < leaves_[*best].distance && order >= 0) ||
          (leaves_[g].distance == leaves_[*best].distance && order > 0)) {
        best = g;
      }
    }
    if (!best) return false;
    take(*best, threshold, threshold);
  }
  return true;
}

bool StockModel::fill_blocks(std::uint32_t island) {
  if (!survey(island, request_->gpus_per_node)) return false;
  for (std::uint32_t blocks = (missing() + block_size_ - 1) / block_size_;
       blocks > 0 && missing() > 0; --blocks) {
    std::optional<std::size_t> best;
    for (std::size_t g = 0; g < leaves_.size(); ++g) {
      const std::uint32_t open = leaves_[g].open;
      if (leaves_[g].used || open == 0) continue;
      const std::uint32_t rival = best ? leaves_[*best].open : 0;
      if (rival >= missing() ? open >= missing() && open <= rival : open >= rival) best = g;
    }
    if (!best) return false;
    for (std::uint32_t gpus = kMaxGpusPerNode; gpus >= request_->gpus_per_node && gpus > 0;
         --gpus) {
      take(*best, gpus, gpus);
    }
  }
  return missing() == 0;
}

bool StockModel::on_any_island(bool (StockModel::*fill)(std::uint32_t)) {
  return std::any_of(islands_.begin(), islands_.end(), [&](std::uint32_t island) {
    out_->nodes.clear();
    out_->gpus.clear();
    return (this->*fill)(island);
  });
}

bool StockModel::place_tree(const Request& request, std::span<const NodeState> states,
                            Placement& out) {
  request_ = &request;
  states_ = states;
  out_ = &out;
  return on_any_island(&StockModel::fill_tree);
}

bool StockModel::place_block(const Request& request, std::span<const NodeState> states,
                             Placement& out) {
  request_ = &request;
  states_ = states;
  out_ = &out;
  return on_any_island(&StockModel::fill_blocks);
}

}  // namespace railyard
