#include "plugin/engine/wait_choice.h"

#include <algorithm>

#include "topo/base/bits.h"

namespace railyard {
namespace {

/// By NodeId, the latest start that lets the job end before one that is ahead of it is planned
/// there. Empty where none is.
std::vector<Seconds> last_starts(const Question& q) {
  const Binding& binding = q.work.binding;
  std::vector<Seconds> planned(binding.ids.size(), kForever);
  if (!q.work.slurm.read_planned_starts(q.job.handle, planned.data())) return {};
  std::vector<Seconds> last(binding.indices.size(), kForever);
  for (std::size_t index = 0; index < planned.size(); ++index) {
    const NodeId node = binding.ids[index];
    if (node != kNoNode) last[index_of(node)] = planned[index] - q.job.time_limit;
  }
  return last;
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

std::optional<Wait> worthwhile_wait(Question& q, const Demand& demand) {
  Workspace& work = q.work;
  // A job that may preempt is too urgent to sit out the jobs that it could evict.
  if (q.rails != RailsMode::Auto || q.judge(demand, q.placement) || q.job.time_limit == 0 ||
      q.policy.place.max_wait == 0 || q.job.can_preempt || !work.slurm.may_wait(q.job.handle)) {
    return std::nullopt;
  }
  if (q.runs_now()) q.view.add_withheld();
  const std::vector<Seconds> last = last_starts(q);
  WaitBounds bounds{.window = q.job.backfill_window,
                    .likely_ends = q.view.likely_ends(work.guess),
                    .last_starts = last};
  for (const auto& [id, waiter] : work.waiters.all()) {
    if (id == q.job.id) {
      bounds.clock = waiter.clock;
      bounds.kept = waiter.kept;
    } else if (waiter.entered_at) {
      for (const NodeId node : waiter.awaited.nodes) q.view.rule_out_waiting(node);
    }
  }
  auto wait = plan_wait(q.snapshot.placer, q.policy.place, bounds, q.request_for(demand, q.job.now),
                        q.view.states(), q.placement);
  // A job that fits before a maintenance window must not wait itself out of it.
  const bool safe = wait && is_within_cap(q, wait->kept) &&
                    q.stock.can_keep(wait->awaited.nodes, wait->expected) &&
                    q.stock.can_keep(wait->kept.nodes, wait->clock.deadline);
  return safe ? std::move(wait) : std::nullopt;
}

std::optional<railyard_decision> wait_if_better(Question& q, const Demand& demand) {
  // Backfill also asks about later times, and does not say which. Its answer "now" brings about a
  // real attempt to start.
  if (q.job.question == RAILYARD_BACKFILL || q.policy.mode == Mode::Shadow) return std::nullopt;
  const std::optional<Wait> wait = worthwhile_wait(q, demand);
  if (!wait) return std::nullopt;
  if (!q.runs_now()) {
    const std::optional<Answer> answer = q.stock.plans_on(wait->awaited.nodes);
    if (!answer) return std::nullopt;
    return q.stock.accept({answer->nodes, wait->expected, answer->serial});
  }
  // Only Slurm can say that the job could start on them, and with which CPUs and memory.
  if (!q.stock.starts_on(wait->kept, q.steers(demand))) return std::nullopt;
  const std::span<const railyard_share> shares = q.stock.shares();
  if (shares.size() != wait->kept.nodes.size()) return std::nullopt;
  const Waiter& waiter = q.work.waiters.keep(q.work, q.job, q.placement, *wait, shares);
  return railyard_decision{RAILYARD_WAIT, waiter.shown_start(q.job.now)};
}

void limit_offer_to_waiter(Question& q, const Waiter& waiter) {
  if (std::vector<Seconds> last = last_starts(q); !last.empty()) {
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
