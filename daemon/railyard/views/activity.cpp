#include "daemon/railyard/views/activity.h"

#include <fmt/core.h>

#include <algorithm>
#include <ctime>
#include <map>

#include "daemon/common/command.h"
#include "daemon/common/running_jobs.h"
#include "topo/base/error.h"
#include "topo/base/hostlist.h"
#include "topo/base/strings.h"
#include "topo/store/printed_json.h"
#include "topo/table/values.h"

namespace railyard {
namespace {

void add_started_job(Activity& activity, const NodeIndex& index, SlurmJob given) {
  const auto job = std::make_shared<const SlurmJob>(std::move(given));
  // The end of a suspended job moves when it resumes.
  const Seconds end = job->state == "SUSPENDED" ? 0 : job->end;
  const Seconds until = end == 0 ? kForever : std::max<Seconds>(end, std::time(nullptr));
  for (const SlurmJobNode& node : job->nodes) {
    const std::optional<NodeId> id = index.find(node.name);
    if (!id) continue;
    activity[index_of(*id)].occupants.push_back({job, node.gpus, until});
    if (job->state == "RUNNING") activity[index_of(*id)].jobs.push_back(job->id);
  }
}

void add_waiting_job(Activity& activity, const NodeIndex& index, const WaitingJob& waiting) {
  const auto job = std::make_shared<const SlurmJob>(waiting.job);
  const std::optional<double> limit = parse_span(job->fields.get("TimeLimit"));
  const std::optional<Seconds> deadline = waiting.note.deadline;
  const Seconds until = limit && deadline
                            ? std::clamp<Seconds>(*deadline, std::time(nullptr), kForever / 2) +
                                  static_cast<Seconds>(*limit)
                            : kForever;
  for (const auto& [name, gpus] : waiting.kept) {
    const std::optional<NodeId> id = index.find(name);
    if (!id) continue;
    activity[index_of(*id)].idle = false;
    activity[index_of(*id)].held_by = job->id;
    activity[index_of(*id)].occupants.push_back({job, gpus, until});
  }
}

/// What is in use on the node, and is not one of the known jobs'. Where Slurm tells only how many
/// GPUs that is, they are taken to be the first.
std::optional<Occupant> unknown_occupant(const NodeActivity& node) {
  GpuMask seen = 0;
  for (const Occupant& each : node.occupants) seen |= each.gpus;
  const std::uint32_t used = node.gpus - node.free_gpus;
  const std::uint32_t unseen = used - std::min(used, count_bits(seen));
  const bool is_busy = node.is_full() || node.state.starts_with("mixed");
  const GpuMask among = node.used_gpus != 0 ? node.used_gpus : first_bits(node.gpus);
  return only_if(unseen > 0 || (is_busy && node.occupants.empty()),
                 Occupant{.gpus = lowest_bits(among & ~seen, unseen)});
}

void add_unknown_use(Activity& activity) {
  std::optional<bool> is_private;
  for (NodeActivity& node : activity) {
    const std::optional<Occupant> rest = unknown_occupant(node);
    if (!rest) continue;
    if (!is_private)
      is_private = slurm_config().get("PrivateData").find("jobs") != std::string::npos;
    if (*is_private) {
      node.occupants.push_back(*rest);
    } else if (!node.occupants.empty()) {
      // Slurm does not say which job has GPUs without a File, so they are free when all have ended.
      std::ranges::max_element(node.occupants, {}, &Occupant::until)->gpus |= rest->gpus;
    }
  }
}

}  // namespace

std::optional<Activity> ask_activity(const RailMap& map) try {
  if (!slurm_is_up()) return std::nullopt;
  const NodeIndex index(map);
  Activity activity(map.nodes.size());
  for (SlurmNode& node : slurm_nodes()) {
    if (const std::optional<NodeId> id = index.find(node.name))
      activity[index_of(*id)] = {std::move(node)};
  }
  if (std::ranges::all_of(activity, &std::string::empty, &SlurmNode::state)) return std::nullopt;
  std::vector<SlurmJob> jobs = slurm_jobs();
  const std::vector<WaitingJob> waiting = waiting_jobs(jobs);
  for (SlurmJob& job : jobs) {
    if (has_its_nodes(job.state)) add_started_job(activity, index, std::move(job));
  }
  add_unknown_use(activity);
  for (const WaitingJob& each : waiting) add_waiting_job(activity, index, each);
  return activity;
} catch (const std::runtime_error& error) {
  print_warning(fmt::format("free nodes and jobs are left out: {}", error.what()));
  return std::nullopt;
}

std::vector<JobOnNodes> jobs_on(const Activity& activity, std::span<const NodeId> nodes,
                                const std::function<bool(std::size_t, const Occupant&)>& wanted) {
  std::map<std::pair<Seconds, std::uint32_t>, JobOnNodes> by_end;
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    for (const Occupant& each : activity[index_of(nodes[i])].occupants) {
      if (!wanted(i, each)) continue;
      const std::pair key(each.until, each.job ? each.job->id : UINT32_MAX);
      by_end.try_emplace(key, JobOnNodes{each}).first->second.nodes.push_back(nodes[i]);
    }
  }
  std::vector<JobOnNodes> jobs;
  jobs.reserve(by_end.size());
  for (auto& [key, job] : by_end) {
    std::ranges::sort(job.nodes);
    jobs.push_back(std::move(job));
  }
  return jobs;
}

void add_jobs_on_nodes(View& view, const RailMap& map, std::span<const JobOnNodes> jobs) {
  view.list("jobs", jobs, [&](View& row, const JobOnNodes& each) {
    const SlurmJob* job = each.job.get();
    row.column("JOB", "job", job != nullptr ? std::optional(job->id) : std::nullopt);
    row.column("USER", "user", job != nullptr ? std::optional(job->user) : std::nullopt);
    row.column("STATE", "state",
               job == nullptr      ? "hidden"
               : each.is_waiting() ? "waiting"
                                   : to_lower(job->state));
    row.column("UNTIL", "until", Time{only_if(each.until < kForever, each.until)});
    row.column("NODES", "nodes", Hosts{names_of(map, each.nodes)});
    if (job == nullptr) row.say("Slurm's PrivateData hides other users' jobs, and when they end.");
  });
}

std::vector<SlurmJob> jobs_in_controller() try {
  return slurm_is_up() ? slurm_jobs() : std::vector<SlurmJob>();
} catch (const std::runtime_error& error) {
  print_warning(fmt::format("running jobs are left out: {}", error.what()));
  return {};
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
    Placement& placement = mapped.placement = nodes_in_map(index, mapped.job, &mapped.unmapped);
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

}  // namespace railyard
