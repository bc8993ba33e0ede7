#include "plugin/engine/stock.h"

#include <algorithm>
#include <numeric>
#include <stdexcept>

namespace railyard {
namespace {

/// Each costs one of Slurm's searches.
constexpr std::size_t kMostIslandsTried = 4;

}  // namespace

std::optional<Answer> Stock::ask(railyard_proposal proposal) {
  proposal.now_only |= job_.now_only;
  Nodes nodes(work_.binding.ids.size());
  railyard_answer answer{.nodes = nodes.data()};
  ++asked_;
  if (!work_.slurm.ask_stock(job_.handle, &proposal, &answer)) return std::nullopt;
  return Answer{{answer.nodes, answer.nodes + answer.count}, answer.start, asked_};
}

Decision Stock::accept(const Answer& answer, Choice choice, Seconds not_before) const {
  if (answer.serial != asked_) throw std::logic_error("Slurm no longer holds the accepted answer");
  choice.accepted = answer.nodes;
  return {{RAILYARD_ACCEPT, std::max(answer.start, not_before)}, std::move(choice)};
}

std::optional<Answer> Stock::ask_among(const Nodes& nodes, railyard_proposal proposal) {
  if (nodes.empty() || nodes.size() < job_.min_nodes) return std::nullopt;
  proposal.nodes = nodes.data();
  proposal.count = nodes.size();
  return ask(proposal);
}

std::vector<railyard_share> Stock::shares() const {
  std::vector<railyard_share> shares(work_.binding.ids.size());
  shares.resize(work_.slurm.read_answered_shares(job_.handle, shares.data()));
  return shares;
}

/// Whether the last answer takes CPUs or memory that a waiting job keeps.
bool Stock::crowds_waiters() const {
  if (job_.question != RAILYARD_RUN_NOW) return false;
  return std::ranges::any_of(shares(), [&](const railyard_share& share) {
    const Load& load = work_.ledger.load(share.index);
    const auto offered = cluster_.offered();
    const auto node = std::ranges::lower_bound(offered, share.index, {}, &railyard_node::index);
    return load.kept_until != 0 && node != offered.end() &&
           (load.cpus + share.cpus > node->cpus || load.memory + share.memory > node->memory);
  });
}

/// As if the waiting jobs ran for ever. If the job does not fit beside one, it goes beside none.
std::optional<Answer> Stock::ask_beside_waiters(Nodes nodes, railyard_proposal proposal) {
  if (!work_.ledger.any_kept()) return ask_among(nodes, proposal);
  if (!job_.exclusive && !job_.shuns_others) {
    std::vector<GpuMask> not_kept;
    for (const std::uint32_t index : nodes) not_kept.push_back(~work_.ledger.load(index).kept_gpus);
    railyard_proposal beside = proposal;
    if (beside.gpus == nullptr) beside.gpus = not_kept.data();
    std::optional<Answer> answer = ask_among(nodes, beside);
    if (!answer || !crowds_waiters()) return answer;
  }
  const auto is_kept = [&](std::uint32_t index) {
    return work_.ledger.load(index).kept_until != 0;
  };
  if (std::erase_if(nodes, is_kept) > 0 && proposal.gpus != nullptr) return std::nullopt;
  return ask_among(nodes, proposal);
}

/// `keeps` takes a node and its id in the map.
Stock::Nodes Stock::offered_where(const auto& keeps) const {
  Nodes nodes;
  for (const railyard_node& node : cluster_.offered()) {
    if (keeps(node, work_.binding.ids[node.index])) nodes.push_back(node.index);
  }
  return nodes;
}

std::optional<Answer> Stock::starts_on(const Placement& placement, bool steer) {
  return ask_beside_waiters(work_.binding.indices(placement.nodes),
                            {.gpus = steer ? placement.gpus.data() : nullptr, .now_only = true});
}

std::optional<Answer> Stock::starts_among(std::span<const railyard_node> nodes) {
  Nodes indices;
  for (const railyard_node& node : nodes) indices.push_back(node.index);
  return ask_among(indices, {.now_only = true});
}

std::optional<Answer> Stock::preempts_on(std::span<const NodeId> nodes,
                                         std::span<const std::uint32_t> victims) {
  return ask_beside_waiters(work_.binding.indices(nodes),
                            {.now_only = true,
                             .may_preempt = true,
                             .victims = victims.data(),
                             .victim_count = static_cast<std::uint32_t>(victims.size())});
}

std::optional<Answer> Stock::plans_on(std::span<const NodeId> nodes, bool when_idle) {
  return ask_among(work_.binding.indices(nodes), {.when_idle = when_idle});
}

bool Stock::spans_islands(const Answer& answer) const {
  std::set<std::uint32_t> islands;
  for (const std::uint32_t index : answer.nodes) {
    const NodeId node = work_.binding.ids[index];
    if (node != kNoNode) islands.insert(work_.snapshot->island_of(node));
  }
  return islands.size() > 1;
}

std::optional<Answer> Stock::chooses_freely(bool now_only) {
  const railyard_proposal any{.now_only = now_only, .may_preempt = true};
  if (!work_.ledger.any_kept()) return ask(any);
  const Nodes all = offered_where([](const railyard_node&, NodeId) { return true; });
  std::optional<Answer> beside = ask_beside_waiters(all, any);
  const bool only_now = now_only || job_.now_only || job_.question == RAILYARD_RUN_NOW;
  if (only_now || (beside && is_now(*beside))) return beside;
  // Or it begins once the waiting jobs on its nodes, if they started now, have ended.
  std::optional<Answer> after = ask_among(all, any);
  for (const std::uint32_t index : after ? after->nodes : Nodes()) {
    after->start = std::max(after->start, work_.ledger.load(index).kept_until);
  }
  return !beside || (after && after->start <= beside->start) ? after : ask_beside_waiters(all, any);
}

// Slurm's topology says which nodes may share a job, so the map's islands are only preferred.
std::optional<Answer> Stock::chooses(bool now_only) {
  std::optional<Answer> answer = chooses_freely(now_only);
  if (!answer || !is_now(*answer) || !spans_islands(*answer)) return answer;
  std::vector<std::uint32_t> sizes(work_.snapshot->islands);
  for (const railyard_node& node : cluster_.offered()) {
    const NodeId id = work_.binding.ids[node.index];
    if (id != kNoNode) ++sizes[work_.snapshot->island_of(id)];
  }
  std::vector<std::uint32_t> islands(sizes.size());
  std::iota(islands.begin(), islands.end(), 0);
  std::ranges::stable_sort(islands, std::greater{}, [&](auto island) { return sizes[island]; });
  islands.resize(std::min(islands.size(), kMostIslandsTried));
  for (const std::uint32_t island : islands) {
    // Nothing says that a node which the map lacks is cut off from any island.
    const auto is_on_it = [&](const railyard_node&, NodeId id) {
      return id == kNoNode || work_.snapshot->island_of(id) == island;
    };
    answer = ask_beside_waiters(offered_where(is_on_it), {.now_only = true, .may_preempt = true});
    if (answer && is_now(*answer)) return answer;
  }
  return chooses_freely(now_only);
}

std::optional<Answer> Stock::chooses_healthy() {
  const std::span<const railyard_node> offered = cluster_.offered();
  const auto differs = [&](const railyard_node& node) { return node.weight != offered[0].weight; };
  if (std::ranges::any_of(offered, differs)) return std::nullopt;
  const Nodes healthy = offered_where([&](const railyard_node& node, NodeId id) {
    return id == kNoNode || node.required || work_.snapshot->healthy[index_of(id)];
  });
  if (healthy.size() == offered.size()) return std::nullopt;
  const std::optional<Answer> answer = ask_beside_waiters(healthy, {.now_only = true});
  return answer && !spans_islands(*answer) ? answer : std::nullopt;
}

std::optional<Answer> Stock::could_run_on_a_few(const Demand& demand) {
  std::uint32_t taken = 0;
  const Nodes few = offered_where([&](const railyard_node& node, NodeId) {
    const bool fits = node.cpus >= demand.cpus && node.memory >= demand.memory &&
                      count_bits(node.fitting_gpus) >= demand.gpus;
    return node.required || (fits && taken++ < job_.min_nodes);
  });
  return few.size() < cluster_.offered().size() ? ask_among(few, {}) : std::nullopt;
}

}  // namespace railyard
