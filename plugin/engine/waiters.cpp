#include "plugin/engine/waiters.h"

#include <algorithm>
#include <bit>
#include <string>

#include "plugin/engine/notes.h"
#include "plugin/engine/workspace.h"
#include "topo/base/error.h"
#include "topo/base/hostlist.h"

namespace railyard {
namespace {

/// A job that is held or changed keeps its clock for so long past its deadline, so that it does not
/// get a second wait.
constexpr Seconds kClockMemory = 24 * 3600;

/// Leaves out those that the map or Slurm lacks.
std::vector<NodeId> nodes_named(const Workspace& work, const std::string& hosts) try {
  std::vector<NodeId> nodes;
  for (const std::string& name : expand_hostlist(hosts)) {
    const std::optional<NodeId> node = work.snapshot->names.find(name);
    if (node && work.binding.has(*node)) nodes.push_back(*node);
  }
  return nodes;
} catch (const InputError&) {
  return {};
}

std::uint32_t idle_gpus(const railyard_node& node, const Load& load) {
  // Slurm has said which are free only among those of the job's type.
  const GpuMask used = (node.fitting_gpus & ~node.free_gpus) | load.gpus;
  return node.gpu_count - std::min<int>(std::popcount(used), node.gpu_count);
}

}  // namespace

void Waiters::review_job(const Workspace& work, const railyard_noted_job& job, Seconds now,
                         bool asking) {
  const std::optional<JobNote> note = readable_note(job.comment);
  if (!note) return;
  const bool started = note->kind == NoteKind::Placed || note->kind == NoteKind::Shadow;
  if (started && job.standing == RAILYARD_ENDED) return;
  const bool changed = note->request != 0 && note->request != job.request;
  if (started || !work.snapshot || job.standing != RAILYARD_QUEUED || (changed && !asking)) {
    work.slurm.set_waiting(job.id, false);
    return clear_note(work, job.id, job.comment);
  }
  if (note->kind != NoteKind::Waiting) return;
  Waiter& waiter = waiters_[job.id] = {
      .hold = {.planned = nodes_named(work, note->placement ? note->placement->hosts : ""),
               .kept = nodes_named(work, note->kept),
               .since = note->since.value_or(now),
               .expected_at = note->expected.value_or(kForever),
               .deadline = note->deadline.value_or(kForever)},
      .time_limit = job.time_limit,
      .held_gpu_seconds = held_by(job.id)};
  const Seconds deadline = waiter.hold.deadline;
  const auto has_come = [&](Seconds time) { return deadlines_seen_until_ < time && time <= now; };
  news_ |= has_come(deadline) || has_come(deadline + kHoldGrace + 1);
  work.slurm.set_waiting(job.id, now < deadline);
}

std::int64_t Waiters::held_by(std::uint32_t job) const {
  const auto found = waiters_.find(job);
  return found == waiters_.end() ? 0 : found->second.held_gpu_seconds;
}

void Waiters::learn_gpus(std::uint32_t job, std::span<const NodeState> states) {
  const WaitHold* hold = hold_of(job);
  if (hold == nullptr) return;
  gpu_counts_.resize(states.size());
  for (const std::vector<NodeId>* nodes : {&hold->planned, &hold->kept}) {
    for (const NodeId node : *nodes) {
      const std::size_t i = index_of(node);
      if (i < states.size() && states[i].gpu_count != 0) gpu_counts_[i] = states[i].gpu_count;
    }
  }
}

// A node that several jobs hold counts for the oldest.
void Waiters::count_idle_gpus(const Workspace& work, Seconds now) {
  if (waiters_.empty() || gpu_counts_.size() != work.binding.indices.size()) return;
  idled_.assign(gpu_counts_.size(), Access::Open);
  for (auto& [id, waiter] : waiters_) {
    const WaitHold& hold = waiter.hold;
    const Seconds span = std::max<Seconds>(now - std::max(deadlines_seen_until_, hold.since), 0);
    for (const std::vector<NodeId>* nodes : {&hold.planned, &hold.kept}) {
      const bool holds = nodes == &hold.kept ? holds_kept(hold.deadline, now)
                                             : holds_planned(hold.expected_at, hold.deadline, now);
      if (!holds) continue;
      for (const NodeId node : *nodes) {
        const std::size_t i = index_of(node);
        if (i >= gpu_counts_.size() || gpu_counts_[i] == 0) continue;
        if (std::exchange(idled_[i], Access::Closed) == Access::Closed) continue;
        const int used = std::popcount(work.ledger.load(work.binding.indices[i]).gpus);
        waiter.held_gpu_seconds += span * std::max(gpu_counts_[i] - used, 0);
      }
    }
  }
}

void Waiters::review(const Workspace& work, Seconds now, std::uint32_t asking) {
  count_idle_gpus(work, now);
  std::uint32_t count = 0;
  while ((count = work.slurm.read_noted_jobs(noted_.data(), noted_.size())) > noted_.size()) {
    noted_.resize(2 * std::size_t{count});
  }
  for (auto& [id, waiter] : waiters_) waiter.seen = false;
  for (const railyard_noted_job& job : std::span(noted_).first(count)) {
    review_job(work, job, now, job.id == asking);
  }
  for (auto& [id, waiter] : waiters_) {
    if (waiter.seen) continue;
    news_ |= !waiter.hold.planned.empty();
    waiter.hold.planned.clear();
    waiter.hold.kept.clear();
  }
  std::erase_if(waiters_, [now](const auto& entry) {
    const Seconds deadline = entry.second.hold.deadline;
    return !entry.second.seen && (deadline == kForever || deadline + kClockMemory < now);
  });
  reviewed_at_ = deadlines_seen_until_ = now;
}

const WaitHold* Waiters::hold_of(std::uint32_t job) const {
  const auto found = waiters_.find(job);
  return found == waiters_.end() ? nullptr : &found->second.hold;
}

void Waiters::set(const railyard_job& job, const WaitHold& hold) {
  waiters_[job.id] = {
      .hold = hold, .time_limit = job.time_limit, .held_gpu_seconds = held_by(job.id)};
}

Waiters::Restriction Waiters::restriction_for(const Workspace& work, const railyard_job& job) {
  const auto after = [&](Seconds span) { return std::min(job.now + span, kForever); };
  const Loan loan{.end = job.time_limit == 0 ? kForever : after(job.time_limit),
                  .latest_end = job.longest_run == 0 ? kForever : after(job.longest_run)};
  Restriction found;
  for (const auto& [id, waiter] : waiters_) {
    const WaitHold& hold = waiter.hold;
    if (id == job.id || hold.planned.empty()) continue;
    const railyard_precedence precedence = work.slurm.precedence(job.handle, id);
    if (precedence == RAILYARD_OVERRULES || precedence == RAILYARD_GONE) continue;
    if (found.access.empty()) access_.assign(work.binding.indices.size(), Access::Open);
    if (!hold.restrict(loan, precedence == RAILYARD_AHEAD, job.now, access_)) continue;
    const Seconds start = hold.deadline < kForever ? hold.deadline : hold.expected_at;
    found = {access_, std::max(found.until, start < kForever ? start + waiter.time_limit : 0)};
  }
  return found;
}

bool Waiters::can_afford(const Workspace& work, const railyard_job& job,
                         const PlaceSettings& settings, const WaitDecision& wait) {
  idled_.assign(work.binding.indices.size(), Access::Open);
  bool others = false;
  for (const auto& [id, waiter] : waiters_) {
    if (id == job.id || work.slurm.precedence(job.handle, id) == RAILYARD_GONE) continue;
    others |= waiter.hold.restrict({}, false, job.now, idled_);
  }
  if (!others && !settings.max_idle_percent) return true;

  partition_.resize(work.binding.ids.size());
  const auto nodes =
      std::span(partition_)
          .first(work.slurm.read_nodes(job.handle, RAILYARD_PARTITION, partition_.data()));
  const auto is_idled = [&](const railyard_node& node) {
    const NodeId id = work.binding.ids[node.index];
    return id != kNoNode && idled_[index_of(id)] == Access::Closed;
  };
  const bool alone = std::ranges::none_of(nodes, is_idled);
  wait.hold.restrict({}, false, job.now, idled_);
  // Where there are no GPUs, nodes stand in for them.
  const bool by_nodes = std::ranges::none_of(nodes, &railyard_node::gpu_count);
  std::uint64_t idle = 0;
  std::uint64_t total = 0;
  for (const railyard_node& node : nodes) {
    const Load& load = work.ledger.load(node.index);
    total += by_nodes ? 1 : node.gpu_count;
    if (is_idled(node)) idle += by_nodes ? std::uint32_t{load.jobs == 0} : idle_gpus(node, load);
  }
  return within_idle_cap(settings, {idle, total, alone, wait.saves_domains});
}

}  // namespace railyard
