#include "topo/sim/stock_model.h"

#include <algorithm>
#include <map>
#include <numeric>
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

StockModel::StockModel(const RailMap& map, std::vector<StockLeaf> leaves,
                       std::span<const NodeState> states)
    : leaves_(std::move(leaves)), leaf_of_(states.size()), states_(states.size()) {
  if (leaves_.empty()) {
    for (const Group& group : map.groups) leaves_.push_back({group.nodes, group.pod, group.island});
  }
  open_.assign(kMaxGpusPerNode + 1, std::vector<std::uint32_t>(leaves_.size()));
  std::set<std::uint32_t> islands;
  std::map<std::size_t, std::size_t> nodes_by_size;
  std::size_t most = 0;
  for (const StockLeaf& leaf : leaves_) {
    for (const NodeId node : leaf.nodes) {
      leaf_of_[index_of(node)] = &leaf - leaves_.data();
      update(node, states[index_of(node)]);
    }
    islands.insert(leaf.island);
    pods_ = std::max(pods_, leaf.pod + 1);
    const std::size_t nodes = nodes_by_size[leaf.nodes.size()] += leaf.nodes.size();
    if (nodes > most) block_size_ = leaf.nodes.size();
    most = std::max(most, nodes);
  }
  islands_.assign(islands.begin(), islands.end());
}

void StockModel::update(NodeId node, const NodeState& state) {
  const std::optional<std::uint32_t> leaf = leaf_of_[index_of(node)];
  if (!leaf) return;
  NodeState& known = states_[index_of(node)];
  for (std::uint32_t gpus = 0; suits(known, gpus); ++gpus) --open_[gpus][*leaf];
  known = state;
  for (std::uint32_t gpus = 0; suits(known, gpus); ++gpus) ++open_[gpus][*leaf];
}

/// One job's choice on one island, as it grows leaf by leaf.
class StockModel::Filling {
 public:
  Filling(const StockModel& model, const Request& request, std::uint32_t island)
      : model_(model),
        leaves_(model.leaves_),
        request_(request),
        open_(model.open_.at(request.gpus_per_node)),
        open_in_pod_(model.pods_),
        taken_in_pod_(model.pods_) {
    for (std::size_t g = 0; g < leaves_.size(); ++g) {
      if (leaves_[g].island != island) open_[g] = 0;
      open_in_pod_[leaves_[g].pod] += open_[g];
    }
  }

  bool has_room() const {
    return std::reduce(open_in_pod_.begin(), open_in_pod_.end()) >= missing();
  }

  // A leaf is the nearer, the more of the job's leaves its pod has.
  bool fill_tree() {
    while (missing() > 0) {
      std::optional<std::size_t> best;
      for (std::size_t g = 0; g < leaves_.size(); ++g) {
        if (open_[g] == 0) continue;
        const auto near = [&](std::size_t each) { return taken_in_pod_[leaves_[each].pod]; };
        const int order = best ? compare_leaves(g, *best) : 1;
        if (!best || (near(g) > near(*best) && order >= 0) ||
            (near(g) == near(*best) && order > 0)) {
          best = g;
        }
      }
      if (!best) return false;
      take(*best);
    }
    return true;
  }

  bool fill_blocks() {
    for (std::uint32_t blocks = (missing() + model_.block_size_ - 1) / model_.block_size_;
         blocks > 0 && missing() > 0; --blocks) {
      std::optional<std::size_t> best;
      for (std::size_t g = 0; g < leaves_.size(); ++g) {
        const std::uint32_t open = open_[g];
        const std::uint32_t rival = best ? open_[*best] : 1;
        if (best && rival >= missing() ? open >= missing() && open <= rival : open >= rival)
          best = g;
      }
      if (!best) return false;
      take(*best);
    }
    return missing() == 0;
  }

  Placement placement;

 private:
  std::uint32_t missing() const { return request_.min_nodes - placement.nodes.size(); }

  void take(std::size_t leaf) {
    for (const NodeId node : leaves_[leaf].nodes) {
      const NodeState& state = model_.states_[index_of(node)];
      if (missing() == 0) break;
      if (!suits(state, request_.gpus_per_node)) continue;
      placement.nodes.push_back(node);
      placement.gpus.push_back(lowest_bits(state.free_gpus, request_.gpus_per_node));
    }
    open_[leaf] = 0;
    ++taken_in_pod_[leaves_[leaf].pod];
  }

  /// Positive when `a` is the better: the tighter fit, else the larger, judged on the leaves and
  /// then, if neither fits, on their pods.
  int compare_leaves(std::size_t a, std::size_t b) const {
    std::uint32_t first = open_[a];
    std::uint32_t second = open_[b];
    if (first < missing() && second < missing() && leaves_[a].pod != leaves_[b].pod) {
      first = open_in_pod_[leaves_[a].pod];
      second = open_in_pod_[leaves_[b].pod];
    }
    if (first == second) return 0;
    const bool both_fit = first >= missing() && second >= missing();
    return (first < second) == both_fit ? 1 : -1;
  }

  const StockModel& model_;
  const std::vector<StockLeaf>& leaves_;
  const Request& request_;
  /// By leaf, the nodes that the job may still take; by pod, those that it could at first.
  std::vector<std::uint32_t> open_;
  std::vector<std::uint32_t> open_in_pod_;
  std::vector<std::uint32_t> taken_in_pod_;
};

std::optional<Placement> StockModel::on_any_island(const Request& request,
                                                   bool (Filling::*fill)()) const {
  for (const std::uint32_t island : islands_) {
    Filling filling(*this, request, island);
    if (filling.has_room() && (filling.*fill)()) return std::move(filling.placement);
  }
  return std::nullopt;
}

std::optional<Placement> StockModel::place_tree(const Request& request) const {
  return on_any_island(request, &Filling::fill_tree);
}

std::optional<Placement> StockModel::place_block(const Request& request) const {
  return on_any_island(request, &Filling::fill_blocks);
}

}  // namespace railyard
