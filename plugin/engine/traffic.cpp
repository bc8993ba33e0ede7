#include "plugin/engine/traffic.h"

#include <utility>

#include "plugin/engine/binding.h"
#include "topo/store/job_note.h"

namespace railyard {

void TrafficBook::add(Placer& placer, std::uint32_t job, std::uint32_t nodes,
                      const Placement& tasks, const std::optional<ParallelLayout>& layout) {
  if (!placer.has_bottlenecks() || nodes < 2) return;
  traffic_.set(job, placer.traffic_of(tasks, layout));
  sizes_[job] = nodes;
}

void TrafficBook::remove(std::uint32_t job) {
  if (sizes_.erase(job) > 0) traffic_.erase(job);
}

void TrafficBook::follow(const railyard_slurm& slurm, const Binding& binding, Placer& placer,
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
