#include "daemon/railyard/views/activity.h"

#include <fmt/core.h>

#include <algorithm>

#include "daemon/common/command.h"
#include "daemon/railyard/jobs/waiting.h"
#include "topo/base/error.h"
#include "topo/base/hostlist.h"
#include "topo/base/strings.h"

namespace railyard {

std::optional<Activity> ask_activity(const RailMap& map) try {
  if (!slurm_is_up()) return std::nullopt;
  const NodeIndex index(map);
  Activity activity(map.nodes.size());
  bool any = false;
  for (const SlurmNode& node : slurm_nodes()) {
    const std::optional<NodeId> id = index.find(node.name);
    if (!id) continue;
    activity[index_of(*id)] = {node.state, node.idle, node.schedulable,
                               node.fields.get("Partitions")};
    any = true;
  }
  if (!any) return std::nullopt;
  std::vector<SlurmJob> jobs = slurm_jobs();
  std::ranges::sort(jobs, {}, &SlurmJob::id);
  for (const SlurmJob& job : jobs) {
    if (job.state != "RUNNING" && job.state != "SUSPENDED") continue;
    for (const SlurmJobNode& node : job.nodes) {
      const std::optional<NodeId> id = index.find(node.name);
      if (id) activity[index_of(*id)].used_gpus |= node.gpus;
      if (id && job.state == "RUNNING") activity[index_of(*id)].jobs.push_back(job.id);
    }
  }
  for (const WaitingJob& waiting : waiting_jobs(jobs)) {
    for (const auto& [name, gpus] : waiting.kept) {
      const std::optional<NodeId> id = index.find(name);
      if (!id) continue;
      activity[index_of(*id)].idle = false;
      activity[index_of(*id)].held_by = waiting.job.id;
      activity[index_of(*id)].kept_gpus |= gpus;
    }
  }
  return activity;
} catch (const std::runtime_error& error) {
  print_warning(fmt::format("free nodes and jobs are left out: {}", error.what()));
  return std::nullopt;
}

std::vector<SlurmJob> jobs_in_controller() try {
  return slurm_is_up() ? slurm_jobs() : std::vector<SlurmJob>();
} catch (const std::runtime_error& error) {
  print_warning(fmt::format("running jobs are left out: {}", error.what()));
  return {};
}

RunningTraffic ask_traffic(Placer& placer) {
  RunningTraffic traffic;
  if (!placer.has_bottlenecks()) return traffic;
  const NodeIndex index(placer.map());
  for (const SlurmJob& job : slurm_running_jobs()) {
    const JobNote note = readable_note(job.fields.get("SystemComment").c_str()).value_or(JobNote{});
    const std::set<std::string> spares = spare_nodes(note);
    Placement tasks;
    for (const SlurmJobNode& node : job.nodes) {
      const std::optional<NodeId> id = index.find(node.name);
      if (!id || spares.contains(node.name)) continue;
      tasks.nodes.push_back(*id);
      tasks.gpus.push_back(node.gpus);
    }
    traffic.set(job.id,
                placer.traffic_of(std::move(tasks), note.layout, note.ordered || note.by_topology));
  }
  return traffic;
}

std::vector<MappedJob> map_jobs(const RailMap& map, std::vector<SlurmJob> jobs) {
  if (jobs.empty()) return {};
  const NodeIndex index(map);
  std::vector<NodeState> states(map.nodes.size());
  if (std::ranges::any_of(jobs, [](const SlurmJob& job) { return job.id != 0; })) {
    for (const SlurmNode& node : slurm_nodes()) {
      const std::optional<NodeId> id = index.find(node.name);
      if (id) states[index_of(*id)].gpu_count = std::min<std::size_t>(node.gpus, kMaxGpusPerNode);
    }
  }
  Placer placer(map);
  std::vector<MappedJob> all;
  for (SlurmJob& job : jobs) {
    MappedJob& mapped = all.emplace_back(MappedJob{std::move(job)});
    Placement& placement = mapped.placement;
    std::vector<bool> taken(states.size());
    for (const SlurmJobNode& node : mapped.job.nodes) {
      const std::optional<NodeId> id = index.find(node.name);
      if (!id || taken[index_of(*id)]) {
        mapped.unmapped.push_back(node.name);
        continue;
      }
      taken[index_of(*id)] = true;
      placement.nodes.push_back(*id);
      placement.gpus.push_back(node.gpus);
    }
    if (placement.nodes.empty()) continue;
    placement = placer.score({{}, states}, placement);
    for (std::size_t i = 0; i < placement.nodes.size(); ++i) {
      const NodeId id = placement.nodes[i];
      const GpuMask gpus = placement.gpus[i];
      mapped.rails.push_back(gpus == 0 ? placement.rails
                                       : placer.rails_of(id, states[index_of(id)].gpu_count, gpus));
    }
  }
  return all;
}

std::string cost_summary(const MappedJob& mapped) {
  const Cost& cost = mapped.placement.cost;
  return fmt::format("{} in {}, {}; pair hops {:.2f} (ideal {:.2f}), ring hops {:.2f}; {}",
                     count_of(mapped.placement.nodes.size(), "node"),
                     count_of(cost.groups, "group"), count_of(cost.pods, "pod"), cost.pair_hops,
                     cost.ideal_pair_hops, cost.ring_hops,
                     cost.aligned ? "aligned" : "not aligned");
}

void require_slurm() {
  if (!slurm_is_up()) throw InputError("--job needs Slurm, and no controller answers");
}

SlurmJob require_job(const std::string& id) {
  require_slurm();
  std::optional<SlurmJob> job = slurm_job(id);
  if (!job) throw InputError("Slurm knows no job " + printable(id) + "; see squeue");
  return std::move(*job);
}

std::vector<NodeId> require_nodes(const RailMap& map, const std::string& hostlist) {
  const NodeIndex index(map);
  std::vector<NodeId> nodes;
  std::vector<bool> taken(map.nodes.size());
  std::vector<std::string> unknown;
  for (std::string& name : expand_hostlist(hostlist)) {
    const std::optional<NodeId> id = index.find(name);
    if (!id) {
      unknown.push_back(std::move(name));
    } else if (!taken[index_of(*id)]) {
      taken[index_of(*id)] = true;
      nodes.push_back(*id);
    }
  }
  if (!unknown.empty()) {
    throw InputError("not in the map: " + compress_hostlist(unknown).substr(0, 200) +
                     why_left_out(map, unknown.front()) + "; 'railyard show' lists its nodes");
  }
  if (nodes.empty()) throw InputError("the host list names no node");
  return nodes;
}

}  // namespace railyard
