#include "plugin/engine/ledger.h"

#include <algorithm>

namespace railyard {
namespace {

bool same_run(const railyard_running_job& a, const railyard_running_job& b) {
  return a.start == b.start && a.end == b.end && a.node_count == b.node_count;
}

bool in_several_groups(const Binding& binding, std::span<const railyard_share> shares) {
  return std::ranges::any_of(shares, [&](const railyard_share& share) {
    return binding.groups[share.index] != binding.groups[shares.front().index];
  });
}

}  // namespace

void Ledger::reset(std::size_t node_count) {
  jobs_.clear();
  holds_.assign(node_count, {});
  loads_.assign(node_count, {});
  released_at_.assign(node_count, 0);
  shares_.resize(node_count);
  reconciled_at_.reset();
}

std::optional<std::span<const railyard_running_job>> Ledger::reconcile(const railyard_slurm& slurm,
                                                                       const Binding& binding,
                                                                       Seconds now) {
  if (reconciled_at_ == now) return std::nullopt;
  std::uint32_t count = 0;
  while ((count = slurm.read_running_jobs(running_.data(), running_.size())) > running_.size()) {
    running_.resize(2 * std::size_t{count});
  }
  ++round_;
  for (const railyard_running_job& job : std::span(running_).first(count)) {
    const auto known = jobs_.find(job.id);
    if (known != jobs_.end() && same_run(known->second.job, job)) {
      known->second.seen = round_;
    } else {
      add(slurm, binding, job);
    }
  }
  for (auto next = jobs_.begin(); next != jobs_.end();) {
    const auto entry = next++;
    if (entry->second.seen != round_) drop(entry->first);
  }
  reconciled_at_ = now;
  return std::span(running_).first(count);
}

std::span<const railyard_share> Ledger::add(const railyard_slurm& slurm, const Binding& binding,
                                            const railyard_running_job& job) {
  drop(job.id);
  const auto shares = std::span(shares_).first(slurm.read_shares(job.handle, shares_.data()));
  const bool spans_groups = in_several_groups(binding, shares);
  Entry& entry = jobs_[job.id] = {.job = job, .seen = round_};
  entry.nodes.reserve(shares.size());
  for (const railyard_share& share : shares) {
    entry.nodes.push_back(share.index);
    holds_[share.index].push_back({.job = job.id,
                                   .cpus = share.cpus,
                                   .memory = share.memory,
                                   .gpus = share.gpus,
                                   .start = job.start,
                                   .end = job.end == 0 ? kForever : job.end,
                                   .spans_groups = spans_groups});
    loads_[share.index] = load_after(share.index, 0);
  }
  return shares;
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
  jobs_.erase(known);
}

Load Ledger::load_after(std::uint32_t node, Seconds time) const {
  Load load;
  for (const Hold& hold : holds_[node]) {
    if (hold.end <= time) continue;
    ++load.jobs;
    load.cpus += hold.cpus;
    load.memory += hold.memory;
    load.gpus |= hold.gpus;
    load.until = std::max(load.until, hold.end);
    load.spans_groups |= hold.spans_groups;
  }
  return load;
}

}  // namespace railyard
