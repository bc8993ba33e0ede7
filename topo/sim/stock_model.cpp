#include "topo/sim/stock_model.h"

#include <algorithm>
#include <map>
#include <optional>
#include <set>

#include "topo/base/bits.h"
#include "topo/base/error.h"

namespace railyard {
namespace {

bool suits(const NodeState& state, std::uint32_t gpus) {
  return state.usable && count_bits(state.free_gpus) >= gpus;
}

}  // namespace

StockModel::StockModel(const RailMap& map, std::span<const NodeState> states)
    : map_(&map),
      states_(states.size(), {.usable = false}),
      open_(kMaxGpusPerNode + 1, std::vector<std::uint32_t>(map.groups.size())),
      leaves_(map.groups.size()) {
  for (std::size_t node = 0; node < states.size(); ++node) {
    update(static_cast<NodeId>(node), states[node]);
  }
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

void StockModel::update(NodeId node, const NodeState& state) {
  const std::size_t group = index_of(map_->at(node).group);
  NodeState& known = states_[index_of(node)];
  for (std::uint32_t gpus = 0; suits(known, gpus); ++gpus) --open_[gpus][group];
  known = state;
  for (std::uint32_t gpus = 0; suits(known, gpus); ++gpus) ++open_[gpus][group];
}

/// Counts the island's nodes that suit the job. False if they are too few.
bool StockModel::survey(std::uint32_t island) {
  std::fill(open_in_pod_.begin(), open_in_pod_.end(), 0);
  const std::vector<std::uint32_t>& suiting = open_.at(request_->gpus_per_node);
  std::uint32_t open = 0;
  for (std::size_t g = 0; g < leaves_.size(); ++g) {
    const Group& group = map_->groups[g];
    leaves_[g] = {};
    if (group.island != island) continue;
    leaves_[g].open = suiting[g];
    open_in_pod_[group.pod] += leaves_[g].open;
    open += leaves_[g].open;
  }
  return open >= request_->min_nodes;
}

void StockModel::take(std::size_t group) {
  for (const NodeId node : map_->groups[group].nodes) {
    if (missing() == 0 || !suits(states_[index_of(node)], request_->gpus_per_node)) continue;
    out_->nodes.push_back(node);
    out_->gpus.push_back(lowest_bits(states_[index_of(node)].free_gpus, request_->gpus_per_node));
  }
  const std::uint32_t pod = map_->groups[group].pod;
  leaves_[group].used = true;
  for (std::size_t other = 0; other < leaves_.size(); ++other) {
    leaves_[other].distance += map_->groups[other].pod == pod ? 2 : 4;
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
  if (!survey(island)) return false;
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
    take(*best);
  }
  return true;
}

bool StockModel::fill_blocks(std::uint32_t island) {
  if (!survey(island)) return false;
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
    take(*best);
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

bool StockModel::place_tree(const Request& request, Placement& out) {
  request_ = &request;
  out_ = &out;
  return on_any_island(&StockModel::fill_tree);
}

bool StockModel::place_block(const Request& request, Placement& out) {
  request_ = &request;
  out_ = &out;
  return on_any_island(&StockModel::fill_blocks);
}

}  // namespace railyard
