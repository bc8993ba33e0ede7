#include "plugin/engine/ledger.h"

#include <algorithm>
#include <utility>

#include "topo/store/job_note.h"

namespace railyard {
namespace {

bool same_run(const railyard_running_job& a, const railyard_running_job& b) {
  return a.start == b.start && a.end == b.end && a.node_count == b.node_count &&
         a.memory == b.memory;
}

bool in_several_groups(const Binding& binding, std::span<const railyard_share> shares) {
  return std::ranges::any_of(shares, [&](const railyard_share& share) {
    return binding.groups[share.index] != binding.groups[shares.front().index];
  });
}

}  // namespace

void Load::add(const Hold& hold) {
  ++jobs;
  cpus += hold.cpus;
  memory += hold.memory;
  gpus |= hold.gpus;
  until = std::max(until, hold.end);
  spans_groups |= hold.spans_groups;
  if (!hold.kept) return;
  kept_gpus |= hold.gpus;
  kept_until = std::max(kept_until, hold.end);
}

void Ledger::reset(std::size_t node_count) {
  jobs_.clear();
  kept_count_ = 0;
  holds_.assign(node_count, {});
  loads_.assign(node_count, {});
  released_at_.assign(node_count, 0);
  shares_.resize(node_count);
  reconciled_at_.reset();
}

std::optional<std::vector<railyard_running_job>> Ledger::reconcile(const railyard_slurm& slurm,
                                                                   const Binding& binding,
                                                                   Seconds now) {
  if (reconciled_at_ == now) return std::nullopt;
  std::vector<railyard_running_job> running = read_all(slurm.read_running_jobs, jobs_.size() + 1);
  ++round_;
  for (const railyard_running_job& job : running) {
    const auto known = jobs_.find(job.id);
    if (known != jobs_.end() && same_run(known->second.job, job)) {
      known->second.seen = round_;
    } else {
      add(slurm, binding, job);
    }
  }
  for (auto next = jobs_.begin(); next != jobs_.end();) {
    const auto entry = next++;
    if (entry->second.seen != round_ && !entry->second.kept) drop(entry->first);
  }
  reconciled_at_ = now;
  return running;
}

std::span<const railyard_share> Ledger::add(const railyard_slurm& slurm, const Binding& binding,
                                            const railyard_running_job& job) {
  const auto shares = std::span(shares_).first(slurm.read_shares(job.handle, shares_.data()));
  enter(binding, job, shares, false);
  return shares;
}

void Ledger::keep(const Binding& binding, std::uint32_t job, std::span<const railyard_share> shares,
                  Seconds start, Seconds end) {
  enter(binding, {.id = job, .start = start, .end = end}, shares, true);
}

void Ledger::enter(const Binding& binding, const railyard_running_job& job,
                   std::span<const railyard_share> shares, bool kept) {
  drop(job.id);
  const bool spans_groups = in_several_groups(binding, shares);
  Entry& entry = jobs_[job.id] = {.job = job, .seen = round_, .kept = kept};
  kept_count_ += kept ? 1 : 0;
  // These two do not outlast Slurm's call.
  entry.job.handle = nullptr;
  entry.job.comment = nullptr;
  entry.nodes.reserve(shares.size());
  for (const railyard_share& share : shares) {
    entry.nodes.push_back(share.index);
    holds_[share.index].push_back({.job = job.id,
                                   .cpus = share.cpus,
                                   .memory = share.memory,
                                   .gpus = share.gpus,
                                   .start = job.start,
                                   .end = job.end == 0 ? kForever : job.end,
                                   .spans_groups = spans_groups,
                                   .kept = kept});
    loads_[share.index].add(holds_[share.index].back());
  }
}

std::optional<railyard_running_job> Ledger::remove(std::uint32_t job, Seconds now) {
  const auto known = jobs_.find(job);
  if (known == jobs_.end()) return std::nullopt;
  for (const std::uint32_t node : known->second.nodes) released_at_[node] = now;
  const railyard_running_job removed = known->second.job;
  drop(job);
  return removed;
}

void Ledger::drop(std::uint32_t job) {
  const auto known = jobs_.find(job);
  if (known == jobs_.end()) return;
  for (const std::uint32_t node : known->second.nodes) {
    std::erase_if(holds_[node], [job](const Hold& hold) { return hold.job == job; });
    loads_[node] = load_after(node, 0);
  }
  kept_count_ -= known->second.kept ? 1 : 0;
  jobs_.erase(known);
}

Load Ledger::load_after(std::uint32_t node, Seconds time) const {
  Load load;
  for (const Hold& hold : holds_[node]) {
    if (hold.end > time) load.add(hold);
  }
  return load;
}

void TrafficBook::add(const Placer& placer, std::uint32_t job, std::uint32_t nodes,
                      const Placement& tasks, const std::optional<ParallelLayout>& layout) {
  if (!placer.has_bottlenecks() || nodes < 2) return;
  traffic_.set(job, placer.traffic_of(tasks, layout));
  sizes_[job] = nodes;
}

void TrafficBook::remove(std::uint32_t job) {
  if (sizes_.erase(job) > 0) traffic_.erase(job);
}

void TrafficBook::follow(const railyard_slurm& slurm, const Binding& binding, const Placer& placer,
                         std::span<const railyard_running_job> running) {
  if (!placer.has_bottlenecks()) return;
  shares_.resize(binding.ids.size());
  std::unordered_map<std::uint32_t, std::uint32_t> ended = std::exchange(sizes_, {});
  for (const railyard_running_job& job : running) {
    if (job.node_count < 2) continue;
    const auto known = ended.extract(job.id);
    sizes_[job.id] = job.node_count;
    if (known && known.mapped() == job.node_count) continue;
    JobNote note = readable_note(job.comment).value_or(JobNote{});
    const std::set<std::string> spares = spare_nodes(note);
    Placement tasks;
    for (const auto& share :
         std::span(shares_).first(slurm.read_shares(job.handle, shares_.data()))) {
      if (binding.ids[share.index] == kNoNode || spares.contains(slurm.node_name(share.index)))
        continue;
      tasks.nodes.push_back(binding.ids[share.index]);
      tasks.gpus.push_back(share.gpus);
    }
    if (note.layout_unfit) note.layout.reset();
    traffic_.set(
        job.id, placer.traffic_of(std::move(tasks), note.layout, note.ordered || note.by_topology));
  }
  for (const auto& [job, nodes] : ended) traffic_.erase(job);
}

}  // namespace railyard
