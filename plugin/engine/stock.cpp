#include "plugin/engine/stock.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <optional>

namespace railyard {
namespace {

/// Each forecast may take Slurm seconds, with its locks held.
constexpr std::size_t kMostIslandsForecast = 4;

}  // namespace

Stock::Stock(Workspace& work, const railyard_job& job) : work_(work), job_(job) {
  work_.answered.resize(work_.binding.ids.size());
  answer_.nodes = work_.answered.data();
}

bool Stock::ask(railyard_proposal proposal) {
  proposal.now_only |= job_.now_only;
  return work_.slurm.ask_stock(job_.handle, &proposal, &answer_);
}

bool Stock::ask_proposed(railyard_proposal proposal) {
  if (work_.proposed.empty() || work_.proposed.size() < job_.min_nodes) return false;
  proposal.nodes = work_.proposed.data();
  proposal.count = work_.proposed.size();
  return ask(proposal);
}

void Stock::propose(const Placement& placement) {
  work_.proposed.clear();
  for (const NodeId node : placement.nodes) {
    work_.proposed.push_back(work_.binding.indices[index_of(node)]);
  }
}

bool Stock::starts_on(const Placement& placement, bool steer) {
  propose(placement);
  return ask_proposed({.gpus = steer ? placement.gpus.data() : nullptr, .now_only = true});
}

bool Stock::starts_among(std::span<const railyard_node> nodes) {
  work_.proposed.clear();
  for (const railyard_node& node : nodes) work_.proposed.push_back(node.index);
  return ask_proposed({.now_only = true});
}

bool Stock::plans_on(const Placement& placement) {
  propose(placement);
  return ask_proposed({});
}

bool Stock::is_unreserved(const Placement& placement, Seconds start) {
  propose(placement);
  return work_.slurm.unreserved(job_.handle, work_.proposed.data(), work_.proposed.size(), start);
}

bool Stock::answer_spans_islands() const {
  std::optional<std::uint32_t> island;
  for (const std::uint32_t index : answer()) {
    const NodeId node = work_.binding.ids[index];
    if (node == kNoNode) continue;
    if (island && *island != work_.snapshot->island_of(node)) return true;
    island = work_.snapshot->island_of(node);
  }
  return false;
}

bool Stock::chooses_in_island(std::uint32_t island, bool now_only) {
  work_.proposed.clear();
  for (const railyard_node& node : work_.view.offered()) {
    // Nothing says that a node which the map lacks is cut off from any island.
    const NodeId id = work_.binding.ids[node.index];
    if (id == kNoNode || work_.snapshot->island_of(id) == island) {
      work_.proposed.push_back(node.index);
    }
  }
  return ask_proposed({.now_only = now_only, .may_preempt = true});
}

/// Those with the most nodes on offer first.
std::vector<std::uint32_t> Stock::islands_to_try() const {
  std::vector<std::uint32_t> offered(work_.snapshot->islands);
  for (const railyard_node& node : work_.view.offered()) {
    const NodeId id = work_.binding.ids[node.index];
    if (id != kNoNode) ++offered[work_.snapshot->island_of(id)];
  }
  std::vector<std::uint32_t> islands(offered.size());
  std::iota(islands.begin(), islands.end(), 0);
  std::stable_sort(islands.begin(), islands.end(),
                   [&](std::uint32_t a, std::uint32_t b) { return offered[a] > offered[b]; });
  if (job_.question != RAILYARD_RUN_NOW) {
    islands.resize(std::min(islands.size(), kMostIslandsForecast));
  }
  return islands;
}

bool Stock::chooses(bool now_only) {
  if (!ask({.now_only = now_only, .may_preempt = true})) return false;
  if (!answer_spans_islands()) return true;

  std::optional<std::uint32_t> soonest;
  Seconds soonest_start = 0;
  for (const std::uint32_t island : islands_to_try()) {
    if (!chooses_in_island(island, now_only)) continue;
    if (job_.question == RAILYARD_RUN_NOW || answer_is_now()) return true;
    if (!soonest || answer_.start < soonest_start) {
      soonest = island;
      soonest_start = answer_.start;
    }
  }
  return soonest && chooses_in_island(*soonest, now_only);
}

bool Stock::chooses_healthy() {
  const std::span<const railyard_node> offered = work_.view.offered();
  work_.proposed.clear();
  for (const railyard_node& node : offered) {
    if (node.weight != offered.front().weight) return false;
    const NodeId id = work_.binding.ids[node.index];
    if (id == kNoNode || node.required || work_.snapshot->healthy[index_of(id)]) {
      work_.proposed.push_back(node.index);
    }
  }
  return work_.proposed.size() < offered.size() && ask_proposed({.now_only = true}) &&
         !answer_spans_islands();
}

bool Stock::could_run_on_a_few() {
  const std::span<const railyard_node> offered = work_.view.offered();
  const Demand& demand = work_.demands.front();
  std::uint32_t spare = job_.min_nodes;
  work_.proposed.clear();
  for (const railyard_node& node : offered) {
    const bool fits = node.cpus >= demand.cpus && node.memory >= demand.memory &&
                      static_cast<std::uint32_t>(std::popcount(node.fitting_gpus)) >= demand.gpus;
    if (!node.required && (!fits || spare == 0)) continue;
    work_.proposed.push_back(node.index);
    if (!node.required) --spare;
  }
  return work_.proposed.size() < offered.size() && ask_proposed({});
}

}  // namespace railyard
