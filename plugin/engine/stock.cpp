#include "plugin/engine/stock.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <stdexcept>
#include <utility>

namespace railyard {
namespace {

/// Each forecast may take Slurm seconds, with its locks held.
constexpr std::size_t kMostIslandsForecast = 4;

}  // namespace

std::optional<Answer> Stock::ask(railyard_proposal proposal) {
  proposal.now_only |= job_.now_only;
  work_.answered.resize(work_.binding.ids.size());
  railyard_answer answer{.nodes = work_.answered.data()};
  ++asked_;
  if (!work_.slurm.ask_stock(job_.handle, &proposal, &answer)) return std::nullopt;
  return Answer{{answer.nodes, answer.count}, answer.start, asked_};
}

railyard_decision Stock::accept(const Answer& answer, Seconds start) const {
  if (answer.serial != asked_) throw std::logic_error("Slurm no longer holds the accepted answer");
  return {RAILYARD_ACCEPT, start};
}

std::optional<Answer> Stock::ask_proposed(railyard_proposal proposal) {
  if (work_.proposed.empty() || work_.proposed.size() < job_.min_nodes) return std::nullopt;
  proposal.nodes = work_.proposed.data();
  proposal.count = work_.proposed.size();
  return ask(proposal);
}

void Stock::propose(std::span<const NodeId> nodes) {
  work_.proposed.clear();
  for (const NodeId node : nodes) work_.proposed.push_back(work_.binding.indices[index_of(node)]);
}

/// `keeps` takes a node and its id in the map.
template <typename Filter>
void Stock::propose_offered(Filter keeps) {
  work_.proposed.clear();
  for (const railyard_node& node : work_.view.offered()) {
    if (keeps(node, work_.binding.ids[node.index])) work_.proposed.push_back(node.index);
  }
}

std::optional<Answer> Stock::starts_on(const Placement& placement, bool steer) {
  propose(placement.nodes);
  return ask_proposed({.gpus = steer ? placement.gpus.data() : nullptr, .now_only = true});
}

std::optional<Answer> Stock::starts_among(std::span<const railyard_node> nodes) {
  work_.proposed.clear();
  for (const railyard_node& node : nodes) work_.proposed.push_back(node.index);
  return ask_proposed({.now_only = true});
}

std::optional<Answer> Stock::preempts_on(std::span<const NodeId> nodes,
                                         std::span<const std::uint32_t> victims) {
  propose(nodes);
  return ask_proposed({.now_only = true,
                       .may_preempt = true,
                       .victims = victims.data(),
                       .victim_count = static_cast<std::uint32_t>(victims.size())});
}

std::optional<Answer> Stock::plans_on(std::span<const NodeId> nodes) {
  propose(nodes);
  return ask_proposed({});
}

bool Stock::is_unreserved(std::span<const NodeId> nodes, Seconds start) {
  propose(nodes);
  return work_.slurm.unreserved(job_.handle, work_.proposed.data(), work_.proposed.size(), start);
}

bool Stock::spans_islands(const Answer& answer) const {
  std::optional<std::uint32_t> island;
  for (const std::uint32_t index : answer.nodes) {
    const NodeId node = work_.binding.ids[index];
    if (node == kNoNode) continue;
    if (island && *island != work_.snapshot->island_of(node)) return true;
    island = work_.snapshot->island_of(node);
  }
  return false;
}

std::optional<Answer> Stock::chooses_in_island(std::uint32_t island, bool now_only) {
  // Nothing says that a node which the map lacks is cut off from any island.
  propose_offered([&](const railyard_node&, NodeId id) {
    return id == kNoNode || work_.snapshot->island_of(id) == island;
  });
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

std::optional<Answer> Stock::chooses_freely(bool now_only) {
  const railyard_proposal any{.now_only = now_only, .may_preempt = true};
  if (!work_.view.narrowed()) return ask(any);
  propose_offered([](const railyard_node&, NodeId) { return true; });
  return ask_proposed(any);
}

std::optional<Answer> Stock::chooses(bool now_only) {
  const std::optional<Answer> anywhere = chooses_freely(now_only);
  if (!anywhere || !spans_islands(*anywhere)) return anywhere;

  std::optional<std::pair<Seconds, std::uint32_t>> soonest;
  for (const std::uint32_t island : islands_to_try()) {
    const std::optional<Answer> answer = chooses_in_island(island, now_only);
    if (answer && is_now(*answer)) return answer;
    if (answer && (!soonest || answer->start < soonest->first)) soonest = {answer->start, island};
  }
  return soonest ? chooses_in_island(soonest->second, now_only) : std::nullopt;
}

std::optional<Answer> Stock::chooses_healthy() {
  const std::span<const railyard_node> offered = work_.view.offered();
  const auto differs = [&](const railyard_node& node) { return node.weight != offered[0].weight; };
  if (std::ranges::any_of(offered, differs)) return std::nullopt;
  propose_offered([&](const railyard_node& node, NodeId id) {
    return id == kNoNode || node.required || work_.snapshot->healthy[index_of(id)];
  });
  if (work_.proposed.size() == offered.size()) return std::nullopt;
  const std::optional<Answer> answer = ask_proposed({.now_only = true});
  return answer && !spans_islands(*answer) ? answer : std::nullopt;
}

std::optional<Answer> Stock::could_run_on_a_few() {
  const Demand& demand = work_.demands.front();
  std::uint32_t taken = 0;
  propose_offered([&](const railyard_node& node, NodeId) {
    const bool fits = node.cpus >= demand.cpus && node.memory >= demand.memory &&
                      static_cast<std::uint32_t>(std::popcount(node.fitting_gpus)) >= demand.gpus;
    return node.required || (fits && taken++ < job_.min_nodes);
  });
  return work_.proposed.size() < work_.view.offered().size() ? ask_proposed({}) : std::nullopt;
}

}  // namespace railyard
