#include "daemon/common/running_jobs.h"

#include <algorithm>
#include <bit>

#include "topo/store/job_note.h"

namespace railyard {
namespace {

JobNote note_of(const SlurmJob& job) {
  return readable_note(job.system_comment.c_str()).value_or(JobNote{});
}

Placement working_nodes(const NodeIndex& index, SlurmJob job, const JobNote& note) {
  const std::set<std::string> spares = spare_nodes(note);
  std::erase_if(job.nodes, [&](const SlurmJobNode& node) { return spares.contains(node.name); });
  return nodes_in_map(index, job);
}

}  // namespace

Placement nodes_in_map(const NodeIndex& index, const SlurmJob& job,
                       std::vector<std::string>* unmapped) {
  Placement placement;
  std::set<NodeId> taken;
  for (const SlurmJobNode& node : job.nodes) {
    const std::optional<NodeId> id = index.find(node.name);
    if (id && taken.insert(*id).second) {
      placement.nodes.push_back(*id);
      placement.gpus.push_back(node.gpus);
    } else if (unmapped != nullptr) {
      unmapped->push_back(node.name);
    }
  }
  return placement;
}

RunningJobs::RunningJobs(const Placer& placer, std::span<const SlurmJob> jobs)
    : placer_(placer), index_(placer.map()) {
  for (const Node& node : placer.map().nodes) {
    const std::uint32_t gpus = gpu_count_of(node).value_or(count_bits(rails_of(node)));
    states_.push_back({.gpu_count = static_cast<std::uint8_t>(gpus)});
  }
  for (const SlurmJob& job : jobs) enter(job);
}

void RunningJobs::enter(const SlurmJob& job) {
  if (job.state != "RUNNING" || !placer_.has_bottlenecks()) return;
  const JobNote note = note_of(job);
  traffic_.set(job.id, placer_.traffic_of(working_nodes(index_, job, note), note.layout,
                                          note.ordered || note.by_topology));
}

Cost RunningJobs::cost_today(const SlurmJob& job, const Config& config) {
  const JobNote note = note_of(job);
  Placement tasks = working_nodes(index_, job, note);
  if (tasks.nodes.empty()) return {};
  for (std::size_t i = 0; i < tasks.nodes.size(); ++i) {
    // A node without an inventory may have more GPUs than rails.
    std::uint8_t& count = states_[index_of(tasks.nodes[i])].gpu_count;
    count = std::max<std::uint8_t>(count, std::bit_width(tasks.gpus[i]));
  }
  traffic_.erase(job.id);
  const std::uint32_t nodes = tasks.nodes.size();
  const JobPolicy policy = config.policy_for(job.partition, job.qos);
  const Problem problem{{.min_nodes = nodes,
                         .max_nodes = nodes,
                         .gpus_per_node = count_bits(tasks.gpus.front()),
                         .layout = note.layout && !note.layout_unfit ? &*note.layout : nullptr,
                         .others = traffic_.by_link(),
                         .communication_share = policy.place.communication_share},
                        states_};
  const Placement ranks = placer_.score(problem, tasks, tasks.nodes.front());
  tasks.rails = ranks.rails;
  tasks.cost = ranks.cost;
  Cost cost = note.ordered || note.by_topology ? ranks.cost : placer_.cost_in_order(problem, tasks);
  enter(job);
  if (note.placement) {
    cost.hold_to(note.placement->cost);
    // A job keeps its domains, and a verdict lacks their ideal.
    cost.loss.nvlink = note.placement->cost.loss.nvlink;
    cost.slowdown = 1 + cost.loss.total();
  }
  return cost;
}

}  // namespace railyard
