#include "plugin/engine/waiting.h"

#include <algorithm>
#include <string>
#include <utility>

#include "plugin/engine/question.h"
#include "topo/base/bits.h"
#include "topo/base/error.h"
#include "topo/base/hostlist.h"

namespace railyard {
namespace {

/// A job's clock is remembered for so long past its deadline.
constexpr Seconds kClockMemory = 24 * 3600;
/// A job is looked at so long before its expected start, and then set aside for at least so much
/// longer. That way a review always comes before Slurm sees the job again.
constexpr Seconds kLookAhead = 2;
constexpr Seconds kLeastSetAside = 5;
/// Past its deadline, a job waits no longer for a kept node that is busy with an epilog.
constexpr Seconds kLongestEpilog = 300;
/// Besides the jobs that are due, so many are looked at in turn. That is how one learns that an
/// awaited job was extended, or that it now stands in the way of a job ahead of it.
constexpr std::size_t kLooksPerReview = 4;

/// Takes what the note says that the job keeps. False if the map or Slurm now lacks any of it.
bool take_up(const Workspace& work, const JobNote& note, Waiter& waiter) try {
  const std::vector<std::string> names = expand_hostlist(note.kept);
  if (names.empty() || names.size() != note.shares.size()) return false;
  for (std::size_t i = 0; i < names.size(); ++i) {
    const std::optional<NodeId> node = work.snapshot->names.find(names[i]);
    if (!node || !work.binding.has(*node)) return false;
    const auto [gpus, cpus, memory] = note.shares[i];
    waiter.kept.push_back(*node);
    waiter.shares.push_back({work.binding.index(*node), cpus, memory, gpus});
  }
  waiter.expected = note.expected.value_or(0);
  return true;
} catch (const InputError&) {
  return false;
}

void give_up(Workspace& work, std::uint32_t job, Waiter& waiter) {
  if (waiter.entered_at) work.ledger.drop(job);
  waiter = {.clock = waiter.clock,
            .idled_gpu_seconds = waiter.idled_gpu_seconds,
            .looked_at = waiter.looked_at};
}

JobRecord canceled_wait(const railyard_noted_job& job, const Waiter& waiter, Seconds now) {
  return {.id = job.id,
          .uid = job.uid,
          .partition = job.partition == nullptr ? "" : job.partition,
          .state = "CANCELLED",
          .eligible = waiter.clock.since,
          // The history would take it for a run of the job that starts in the same second.
          .start = now - 1,
          .end = now,
          .nodes = static_cast<std::uint32_t>(waiter.kept.size()),
          .verdict = to_note_line(
              {.kind = NoteKind::Waiting, .held_gpu_seconds = waiter.idled_gpu_seconds})};
}

/// An awaited node that falls idle counts as the job's until the review that follows, in which the
/// job takes it and gives another back. Slurm's scheduler may get there first.
std::vector<railyard_share> shares_with_claims(const Workspace& work, std::uint32_t job,
                                               const Waiter& waiter) {
  std::vector<railyard_share> shares = waiter.shares;
  for (std::size_t i = 0; i < waiter.awaited.nodes.size(); ++i) {
    railyard_share claim = shares.front();
    claim.index = work.binding.index(waiter.awaited.nodes[i]);
    claim.gpus = waiter.awaited.gpus[i];
    const auto is_own = [job](const Hold& hold) { return hold.job == job; };
    if (std::ranges::all_of(work.ledger.holds(claim.index), is_own)) shares.push_back(claim);
  }
  std::ranges::stable_sort(shares, {}, &railyard_share::index);
  const auto same_node = [](const auto& a, const auto& b) { return a.index == b.index; };
  shares.erase(std::unique(shares.begin(), shares.end(), same_node), shares.end());
  return shares;
}

}  // namespace

Seconds Waiter::shown_start(Seconds now) const {
  const Seconds start = std::max(expected, now + kLeastSetAside);
  return now < clock.deadline ? std::min(start, clock.deadline) : start;
}

std::int64_t Waiter::idled_until(Seconds now) const {
  std::int64_t gpus = 0;
  for (const railyard_share& share : shares) gpus += count_bits(share.gpus);
  return idled_gpu_seconds + gpus * (now - looked_at);
}

void Waiters::review_job(Workspace& work, const railyard_noted_job& job, Seconds now) {
  const JobNote note = readable_note(job.comment).value_or(JobNote{.kind = NoteKind::Never});
  const bool current = note.kind == NoteKind::Waiting && job.standing == RAILYARD_QUEUED &&
                       (note.request == 0 || note.request == job.request);
  if (note.kind == NoteKind::Waiting && note.deadline && !waiters_.contains(job.id)) {
    const Seconds since = note.since.value_or(now);
    waiters_[job.id] = {.clock = {since, *note.deadline}, .looked_at = since};
  }
  const auto known = waiters_.find(job.id);
  if (known != waiters_.end()) {
    Waiter& waiter = known->second;
    waiter.time_limit = job.time_limit;
    if (current && job.set_aside && (!waiter.kept.empty() || take_up(work, note, waiter))) return;
    waiter.idled_gpu_seconds = waiter.idled_until(now);
    // A job that keeps its note is reviewed again, so it can carry its idle time on to its verdict.
    if (!current && waiter.idled_gpu_seconds > 0) {
      canceled_.push_back(canceled_wait(job, waiter, now));
      waiter.idled_gpu_seconds = 0;
    }
    give_up(work, job.id, waiter);
  }
  if (job.set_aside) work.slurm.set_aside(job.id, 0);
  const bool has_run = note.kind == NoteKind::Placed || note.kind == NoteKind::Shadow;
  if (!current && !(has_run && job.standing == RAILYARD_ENDED)) {
    clear_note(work, job.id, job.comment);
  } else if (current && note.deadline) {
    write_note(work, job.id, job.comment,
               {.kind = note.kind, .why = "lost", .since = note.since, .request = job.request});
  }
}

void Waiters::read_comments(Workspace& work, Seconds now) {
  for (const railyard_noted_job& job : read_all(work.slurm.read_noted_jobs))
    review_job(work, job, now);
  std::erase_if(waiters_, [now](const auto& entry) {
    return entry.second.kept.empty() && entry.second.clock.deadline + kClockMemory < now;
  });
}

railyard_news Waiters::review(Workspace& work, Seconds now, bool plans_known) {
  read_comments(work, now);
  bool jobs_wait = false;
  std::vector<std::pair<Seconds, std::uint32_t>> others;
  due_.clear();
  for (const auto& [id, waiter] : waiters_) {
    if (waiter.kept.empty()) continue;
    jobs_wait = true;
    bool away = false;
    for (const railyard_share& share : waiter.shares) away |= work.slurm.tend_node(share.index);
    const Seconds overdue = now - waiter.clock.deadline;
    if ((away && overdue < kLongestEpilog) || (!plans_known && overdue < 0)) {
      work.slurm.set_aside(id, waiter.shown_start(now));
    } else if (waiter.awaited.nodes.empty() || waiter.expected <= now + kLookAhead ||
               shares_with_claims(work, id, waiter).size() > waiter.shares.size()) {
      due_.push_back(id);
    } else {
      others.emplace_back(waiter.looked_at, id);
    }
  }
  std::ranges::sort(others);
  others.resize(std::min(kLooksPerReview, others.size()));
  for (const auto& other : others) due_.push_back(other.second);
  return {due_.data(), static_cast<std::uint32_t>(due_.size()), jobs_wait};
}

void Waiters::forget_nodes(Workspace& work) {
  for (auto& [id, waiter] : waiters_) give_up(work, id, waiter);
}

bool Waiters::enter_for(Workspace& work, const railyard_job& job, bool preempts) {
  bool any_preemptable = false;
  for (auto& [id, waiter] : waiters_) {
    if (waiter.kept.empty()) continue;
    const railyard_claim claim =
        id == job.id ? RAILYARD_LAPSED : work.slurm.claim_on(job.handle, id);
    any_preemptable |= claim == RAILYARD_PREEMPTABLE;
    const bool binds = claim == RAILYARD_BINDING || (claim == RAILYARD_PREEMPTABLE && !preempts);
    if (binds && waiter.entered_at == job.now) continue;
    if (std::exchange(waiter.entered_at, std::nullopt)) work.ledger.drop(id);
    if (!binds) continue;
    // As if it started now. Any later end would let backfill put more jobs before those that
    // follow.
    work.ledger.keep(work.binding, id, shares_with_claims(work, id, waiter), job.now,
                     job.now + waiter.time_limit);
    waiter.entered_at = job.now;
  }
  return any_preemptable;
}

bool Waiters::expire_entries() {
  bool jobs_wait = false;
  for (auto& [id, waiter] : waiters_) {
    if (waiter.entered_at) waiter.entered_at = 0;
    jobs_wait |= !waiter.kept.empty();
  }
  return jobs_wait;
}

const Waiter* Waiters::find(std::uint32_t job) const {
  const auto found = waiters_.find(job);
  return found == waiters_.end() ? nullptr : &found->second;
}

const Waiter& Waiters::keep(Workspace& work, const railyard_job& job, const Placement& available,
                            const Wait& wait, std::span<const railyard_share> shares) {
  Waiter& waiter = waiters_[job.id];
  waiter = {.clock = wait.clock,
            .expected = wait.expected,
            .time_limit = job.time_limit,
            .kept = wait.kept.nodes,
            .awaited = wait.awaited,
            .idled_gpu_seconds = waiter.idled_until(job.now),
            .looked_at = job.now};
  JobNote note{.kind = NoteKind::Waiting,
               .placement = NotedPlacement{hosts_of(work, wait.awaited.nodes), wait.awaited.cost},
               .other = NotedPlacement{.cost = available.cost},
               .since = wait.clock.since,
               .expected = wait.expected,
               .deadline = wait.clock.deadline,
               .kept = hosts_of(work, wait.kept.nodes),
               .request = job.request};
  for (std::size_t i = 0; i < waiter.kept.size(); ++i) {
    const std::uint32_t index = work.binding.index(waiter.kept[i]);
    railyard_share share = *std::ranges::lower_bound(shares, index, {}, &railyard_share::index);
    share.gpus = wait.kept.gpus[i];
    waiter.shares.push_back(share);
    note.shares.push_back({share.gpus, share.cpus, share.memory});
  }
  write_note(work, job.id, job.comment, note);
  return waiter;
}

void Waiters::add_wait_to(JobNote& note, const railyard_job& job) const {
  Seconds since = readable_note(job.comment).value_or(JobNote{}).since.value_or(job.now);
  if (const Waiter* waiter = find(job.id)) {
    since = std::min(since, waiter->clock.since);
    note.held_gpu_seconds = waiter->idled_until(job.now);
  }
  note.waited = std::max<Seconds>(job.now - since, 0);
}

namespace {

/// By NodeId, the latest start that lets the job end before one that is ahead of it is planned
/// there. Empty where none is. It holds for starts from `first` to `last`.
std::vector<Seconds> last_starts(const Workspace& work, const railyard_job& job, Seconds first,
                                 Seconds last) {
  std::vector<Seconds> planned(work.binding.ids.size(), kForever);
  // Backfill itself keeps a queued job off the plans that begin before its earliest start.
  const Seconds from = first > job.now ? first : 0;
  if (!work.slurm.read_planned_starts(job.handle, from, last + job.time_limit, planned.data()))
    return {};
  std::vector<Seconds> starts(work.binding.map_size(), kForever);
  for (std::size_t index = 0; index < planned.size(); ++index) {
    const NodeId node = work.binding.ids[index];
    if (node != kNoNode) starts[index_of(node)] = planned[index] - job.time_limit;
  }
  return starts;
}

/// As WaitBounds::likely_ends.
std::vector<Seconds> likely_ends(const Workspace& work, const View& view, Seconds now) {
  std::vector<Seconds> ends(view.states.size());
  for (std::uint32_t node = 0; node < ends.size(); ++node) {
    if (view.states[node].busy_until == 0) continue;
    ends[node] = now + 1;
    for (const Hold& hold : work.ledger.holds(work.binding.index(NodeId{node}))) {
      ends[node] = std::max(ends[node], work.guess.likely_end(hold.start, hold.end, now));
    }
  }
  return ends;
}

bool is_within_cap(const Question& q, const Placement& kept) {
  if (!q.policy.place.max_idle_percent) return true;
  const std::vector<railyard_node> nodes = read_nodes(q.work, q.job, RAILYARD_PARTITION);
  // Where there are no GPUs, nodes stand in for them.
  const bool by_nodes = std::ranges::none_of(nodes, &railyard_node::gpu_count);
  std::uint64_t idle = by_nodes ? kept.nodes.size() : kept.gpu_count();
  std::uint64_t total = 0;
  for (const railyard_node& node : nodes) {
    const Load& load = q.work.ledger.load(node.index);
    total += by_nodes ? 1 : node.gpu_count;
    idle += by_nodes ? std::uint32_t{load.kept_until != 0} : count_bits(load.kept_gpus);
  }
  return within_idle_cap(q.policy.place, idle, total);
}

bool can_keep(const Question& q, const Placement& placement, Seconds start) {
  const std::vector<std::uint32_t> nodes = q.work.binding.indices(placement.nodes);
  return q.work.slurm.can_keep(q.job.handle, nodes.data(), nodes.size(), start);
}

}  // namespace

std::optional<Wait> worthwhile_wait(const Question& q, const View& view,
                                    const Placement& available) {
  const Workspace& work = q.work;
  const Seconds start = view.time.value_or(q.job.now);
  const double most_saved = worth_of_waiting(q.policy.place, available.cost) * q.job.time_limit;
  const auto window =
      static_cast<Seconds>(std::min<double>(most_saved, q.job.now + q.job.backfill_window - start));
  // A job that may preempt is too urgent to sit out the jobs that it could evict.
  if (q.rails != RailsMode::Auto || window <= 0 || q.policy.place.max_wait == 0 ||
      q.job.can_preempt || !work.slurm.may_wait(q.job.handle)) {
    return std::nullopt;
  }
  View all = q.runs_now() ? q.cluster.with_withheld(view) : view;
  // A plan for a queued job goes by time limits, like all of backfill's.
  const bool queued = view.time.has_value();
  const std::vector<Seconds> ends =
      queued ? std::vector<Seconds>() : likely_ends(work, all, q.job.now);
  const std::vector<Seconds> last = last_starts(work, q.job, start, start + window);
  WaitBounds bounds{.window = window,
                    .likely_ends = ends,
                    .last_starts = last,
                    .used_share = queued ? 1 : work.guess.used_share(),
                    .keeps_gpus = !queued};
  for (const auto& [id, waiter] : work.waiters.all()) {
    if (id == q.job.id) {
      bounds.clock = waiter.clock;
      bounds.kept = waiter.kept;
    } else if (waiter.entered_at) {
      for (const NodeId node : waiter.awaited.nodes) all.states[index_of(node)].eligible = false;
    }
  }
  auto wait = plan_wait(q.placer, q.policy.place, bounds, q.problem(all), available);
  // A job that fits before a maintenance window must not wait itself out of it.
  const bool safe = wait && is_within_cap(q, wait->kept) &&
                    can_keep(q, wait->awaited, wait->expected) &&
                    can_keep(q, wait->kept, wait->clock.deadline);
  return safe ? std::move(wait) : std::nullopt;
}

std::optional<Decision> wait_if_better(Question& q, const View& view, const Placement& available) {
  const std::optional<Wait> wait =
      q.policy.mode == Mode::Shadow ? std::nullopt : worthwhile_wait(q, view, available);
  if (!wait) return std::nullopt;
  if (!q.runs_now()) {
    const std::optional<Answer> answer = q.stock.plans_on(wait->awaited.nodes);
    if (!answer) return std::nullopt;
    return q.stock.accept({answer->nodes, wait->expected, answer->serial});
  }
  // Only Slurm can say that the job could start on them, and with which CPUs and memory.
  if (!q.stock.starts_on(wait->kept, q.steers(view.demand))) return std::nullopt;
  const std::vector<railyard_share> shares = q.stock.shares();
  if (shares.size() != wait->kept.nodes.size()) return std::nullopt;
  const Waiter& waiter = q.work.waiters.keep(q.work, q.job, available, *wait, shares);
  return Decision{{RAILYARD_WAIT, waiter.shown_start(q.job.now)}};
}

std::vector<railyard_node> offer_to_waiter(const Workspace& work, const railyard_job& job,
                                           const Waiter& waiter) {
  std::vector<railyard_node> nodes = read_nodes(work, job, RAILYARD_OFFERED);
  // The mark may be of the job's own plan, from before its wait.
  for (railyard_node& node : nodes) node.planned = false;
  std::vector<Seconds> last = last_starts(work, job, job.now, job.now);
  if (last.empty()) return nodes;
  for (const NodeId node : waiter.kept) last[index_of(node)] = kForever;
  std::erase_if(nodes, [&](const railyard_node& node) {
    const NodeId id = work.binding.ids[node.index];
    return id == kNoNode || last[index_of(id)] < job.now;
  });
  return nodes;
}

}  // namespace railyard
