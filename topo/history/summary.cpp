#include "topo/history/summary.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "topo/place/objective.h"

namespace railyard {
namespace {

constexpr std::int64_t kMostSteps = 100;

// Each step is a multiple of the one before, so that the sums so far can be merged.
std::int64_t step_after(std::int64_t step) {
  for (const std::int64_t next : {600, 3600, 6 * 3600, 86400, 7 * 86400}) {
    if (next > step) return next;
  }
  return 2 * step;
}

ShadowSums compare_choices(const JobRecord& job, const JobNote& note, const Cost& stock,
                           const Cost& ours, double weight) {
  const std::uint32_t gpu_nodes = job.gpus > 0 ? job.nodes : 0;
  const auto order = objective_of(ours, gpu_nodes) <=> objective_of(stock, gpu_nodes);
  ShadowSums sums{.jobs = 1,
                  .better = std::is_lt(order) ? 1U : 0U,
                  .worse = std::is_gt(order) ? 1U : 0U,
                  .would_wait = note.waited > 0 ? 1U : 0U,
                  .would_wait_seconds = static_cast<double>(note.waited)};
  sums.stock.add(stock, weight);
  sums.railyard.add(ours, weight);
  return sums;
}

JobSums sums_of(const JobRecord& job, const JobNote& note, double seconds) {
  JobSums sums{.jobs = 1,
               .running = job.end == 0 ? 1U : 0U,
               .multi_node = job.nodes > 1 ? 1U : 0U,
               .gpu_seconds = seconds * job.gpus};
  if (job.eligible != 0 && job.eligible < job.start) {
    sums.queue_seconds = static_cast<double>(job.start - job.eligible);
  }
  // A node stands in for a GPU where a job has none, and the shortest job still has some weight.
  const double weight = std::max(seconds, 1.0) * std::max(job.gpus, job.nodes);
  if (job.nodes > 1 && note.placement) {
    sums.placed.add(note.placement->cost, weight);
    if (note.kind == NoteKind::Shadow && note.other) {
      sums.shadow = compare_choices(job, note, note.placement->cost, note.other->cost, weight);
    }
  }
  if (note.kind == NoteKind::Shadow) return sums;
  sums.avoiding = note.avoided_count > 0 ? 1 : 0;
  sums.avoided_nodes = note.avoided_count;
  sums.waited = note.waited > 0 ? 1 : 0;
  sums.wait_seconds = sums.longest_wait = static_cast<double>(note.waited);
  sums.held_gpu_seconds = static_cast<double>(note.held_gpu_seconds);
  return sums;
}

}  // namespace

void PlacementSums::add(const Cost& cost, double gpu_time) {
  const auto if_so = [gpu_time](bool holds) { return holds ? gpu_time : 0; };
  add({gpu_time, gpu_time * cost.pair_hops, gpu_time * cost.excess(), if_so(!cost.exceeds_ideal()),
       if_so(cost.aligned), if_so(cost.unhealthy_nodes > 0), gpu_time * cost.slowdown,
       if_so(cost.slowdown > 0)});
}

void PlacementSums::add(const PlacementSums& other) {
  weight += other.weight;
  pair_hops += other.pair_hops;
  excess += other.excess;
  ideal += other.ideal;
  aligned += other.aligned;
  sick += other.sick;
  slowdown += other.slowdown;
  slowdown_weight += other.slowdown_weight;
}

void JobSums::add(const JobSums& other) {
  jobs += other.jobs;
  running += other.running;
  multi_node += other.multi_node;
  gpu_seconds += other.gpu_seconds;
  placed.add(other.placed);
  avoiding += other.avoiding;
  avoided_nodes += other.avoided_nodes;
  queue_seconds += other.queue_seconds;
  waited += other.waited;
  wait_seconds += other.wait_seconds;
  longest_wait = std::max(longest_wait, other.longest_wait);
  held_gpu_seconds += other.held_gpu_seconds;
  shadow.jobs += other.shadow.jobs;
  shadow.stock.add(other.shadow.stock);
  shadow.railyard.add(other.shadow.railyard);
  shadow.better += other.shadow.better;
  shadow.worse += other.shadow.worse;
  shadow.would_wait += other.shadow.would_wait;
  shadow.would_wait_seconds += other.shadow.would_wait_seconds;
}

void Summary::add(const JobRecord& job, std::int64_t now) {
  const std::int64_t from = std::max(job.start, since);
  const std::int64_t to = std::min(job.end == 0 ? std::max(now, job.start) : job.end, until);
  if (to < from || job.start >= until) return;
  const std::optional<JobNote> note = readable_note(job.verdict.c_str());
  if (!note) {
    ++unreadable;
    return;
  }
  first = all.jobs == 0 ? from : std::min(first, from);
  last = std::max(last, to);
  while ((last - first) / step >= kMostSteps) {
    step = step_after(step);
    for (const auto& [time, sums] : std::exchange(by_time, {}))
      by_time[time / step * step].add(sums);
  }
  const JobSums sums = sums_of(job, *note, static_cast<double>(to - from));
  const char* chooser = note->why.empty() ? "railyard" : "stock";
  for (JobSums* total : {&all, &by_partition[job.partition], &by_uid[job.uid],
                         &by_size[std::bit_ceil<std::uint64_t>(job.nodes)],
                         &by_chooser[note->kind == NoteKind::Shadow ? "shadow" : chooser],
                         &by_time[from / step * step]}) {
    total->add(sums);
  }
}

}  // namespace railyard
