#include "plugin/engine/wait_choice.h"

#include <algorithm>

#include "topo/base/bits.h"

namespace railyard {
namespace {

/// A waiting job stays set aside for at least so long, so that the next review comes first.
constexpr Seconds kLeastSetAside = 5;

/// By NodeId, the latest start that lets the job end before one that is ahead of it is planned
/// there. Empty where none is.
std::span<const Seconds> last_starts(Question& q) {
  Workspace& work = q.work;
  work.planned_starts.assign(work.binding.ids.size(), kForever);
  if (!work.slurm.read_planned_starts(q.job.handle, work.planned_starts.data())) return {};
  work.last_starts.assign(work.binding.indices.size(), kForever);
  for (std::size_t index = 0; index < work.binding.ids.size(); ++index) {
    if (const NodeId node = work.binding.ids[index]; node != kNoNode) {
      work.last_starts[index_of(node)] = work.planned_starts[index] - q.job.time_limit;
    }
  }
  return work.last_starts;
}

bool is_within_cap(Question& q, const Placement& kept) {
  if (!q.policy.place.max_idle_percent) return true;
  std::vector<railyard_node> nodes(q.work.binding.ids.size());
  nodes.resize(q.work.slurm.read_nodes(q.job.handle, RAILYARD_PARTITION, nodes.data()));
  // Where there are no GPUs, nodes stand in for them.
  const bool by_nodes = std::ranges::none_of(nodes, &railyard_node::gpu_count);
  std::uint64_t idle = 0;
  std::uint64_t total = 0;
  for (const GpuMask gpus : kept.gpus) idle += by_nodes ? 1 : count_bits(gpus);
  for (const railyard_node& node : nodes) {
    const Load& load = q.work.ledger.load(node.index);
    total += by_nodes ? 1 : node.gpu_count;
    idle += by_nodes ? std::uint32_t{load.kept_until != 0} : count_bits(load.kept_gpus);
  }
  return within_idle_cap(q.policy.place, idle, total);
}

}  // namespace

bool plans_to_wait(Question& q, const Demand& demand) {
  Workspace& work = q.work;
  // A job that may preempt is too urgent to sit out the jobs that it could evict.
  if (q.rails != RailsMode::Auto || q.judge(demand, q.placement) || q.job.time_limit == 0 ||
      q.policy.place.max_wait == 0 || q.job.can_preempt || !work.slurm.may_wait(q.job.handle)) {
    return false;
  }
  if (q.runs_now()) q.view.add_withheld();
  WaitBounds bounds{.window = q.job.backfill_window,
                    .likely_ends = q.view.likely_ends(work.guess),
                    .last_starts = last_starts(q)};
  for (const auto& [id, waiter] : work.waiters.all()) {
    if (id == q.job.id) {
      bounds.clock = waiter.clock;
      bounds.kept = waiter.kept;
    } else {
      for (const NodeId node : waiter.awaited.nodes) q.view.rule_out_waiting(node);
    }
  }
  Wait& wait = work.wait;
  // A job that fits before a maintenance window must not wait itself out of it.
  return q.snapshot.planner.plan(q.policy.place, bounds, q.request_for(demand, q.job.now),
                                 q.view.states(), q.placement, wait) &&
         is_within_cap(q, wait.kept) && q.stock.can_keep(wait.awaited.nodes, wait.expected) &&
         q.stock.can_keep(wait.kept.nodes, wait.clock.deadline);
}

std::optional<railyard_decision> wait_if_better(Question& q, const Demand& demand) {
  // Backfill also asks about later times, and does not say which. Its answer "now" brings about a
  // real attempt to start.
  if (q.job.question == RAILYARD_BACKFILL || !plans_to_wait(q, demand)) return std::nullopt;
  const Wait& wait = q.work.wait;
  if (!q.runs_now()) {
    const std::optional<Answer> answer = q.stock.plans_on(wait.awaited.nodes);
    if (!answer) return std::nullopt;
    return q.stock.accept({answer->nodes, wait.expected, answer->serial});
  }
  // Only Slurm can say that the job could start on them, and with which CPUs and memory.
  if (!q.stock.starts_on(wait.kept, q.steers(demand))) return std::nullopt;
  const std::span<const railyard_share> shares = q.stock.shares();
  if (shares.size() != wait.kept.nodes.size()) return std::nullopt;
  q.work.waiters.keep(q.work, q.job, q.placement, wait, shares);
  const Seconds shown = std::max(wait.expected, q.job.now + kLeastSetAside);
  return railyard_decision{RAILYARD_WAIT, std::min(shown, wait.clock.deadline)};
}

void limit_offer_to_waiter(Question& q, const Waiter& waiter) {
  if (!last_starts(q).empty()) {
    std::vector<Seconds>& last = q.work.last_starts;
    for (const NodeId node : waiter.kept) last[index_of(node)] = kForever;
    q.view.withdraw([&](const railyard_node& node) {
      const NodeId id = q.work.binding.ids[node.index];
      return id == kNoNode || last[index_of(id)] < q.job.now;
    });
  }
  const auto count = static_cast<std::uint32_t>(waiter.kept.size());
  for (Demand& demand : q.work.demands) {
    demand.max_nodes = std::max(demand.min_nodes, std::min(demand.max_nodes, count));
  }
}

}  // namespace railyard
