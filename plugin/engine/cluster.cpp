#include "plugin/engine/cluster.h"

#include <algorithm>
#include <bit>

#include "topo/base/error.h"

namespace railyard {
namespace {

/// A node is withheld while its last job's epilog runs. For so long it counts as about to be free,
/// or a waiting job would give up at the very moment that its nodes are released.
constexpr Seconds kEpilogGrace = 90;

GpuMask takable_gpus(const railyard_node& node) { return node.free_gpus & ~node.starved_gpus; }

GpuMask linked_to(const railyard_node& node, int first) {
  GpuMask island = GpuMask{1} << first;
  for (GpuMask visited = 0; visited != island;) {
    const int gpu = std::countr_zero(island & ~visited);
    visited |= GpuMask{1} << gpu;
    for (int peer = 0; peer < node.gpu_count; ++peer) {
      if (node.links[gpu][peer] > 0) island |= GpuMask{1} << peer;
    }
  }
  return island;
}

}  // namespace

bool View::rule_out_if_shared(NodeId node) {
  NodeState& state = states[index_of(node)];
  if (!state.usable || state.busy_until == 0 || std::ranges::count(required, node) > 0)
    return false;
  state.usable = false;
  return true;
}

bool View::rule_out_all_shared() {
  bool any = false;
  for (std::uint32_t node = 0; node < states.size(); ++node)
    any |= rule_out_if_shared(NodeId{node});
  return any;
}

std::uint32_t View::heaviest(std::span<const NodeId> nodes) const {
  std::uint32_t weight = 0;
  for (const NodeId node : nodes) weight = std::max(weight, states[index_of(node)].weight);
  return weight;
}

std::vector<railyard_node> read_nodes(const Workspace& work, const railyard_job& job,
                                      railyard_scope scope) {
  std::vector<railyard_node> nodes(work.binding.ids.size());
  nodes.resize(work.slurm.read_nodes(job.handle, scope, nodes.data()));
  if (!work.ledger.any_kept()) return nodes;
  for (railyard_node& node : nodes) node.free_gpus &= ~work.ledger.load(node.index).kept_gpus;
  return nodes;
}

[[gnu::flatten]] View Cluster::view(const Demand& demand, std::optional<Seconds> time) const {
  const Binding& binding = work_.binding;
  View view{demand, time, std::vector<NodeState>(binding.map_size())};
  // In one pass, since on a large cluster these lists do not fit in the cache.
  auto next = offered_.begin();
  for (std::uint32_t index = 0; index < binding.ids.size(); ++index) {
    const Load& load = work_.ledger.load(index);
    if (binding.ids[index] != kNoNode && load.jobs > 0 && load.until > time.value_or(0)) {
      NodeState& state = view.states[index_of(binding.ids[index])];
      // A job past its limit is still there.
      state.busy_until = std::max(load.until, job_.now + 1);
      state.loads_uplinks = load.spans_groups;
    }
    if (next != offered_.end() && next->index == index) describe(*next++, true, view);
  }
  return view;
}

std::span<const railyard_node> Cluster::withheld() const {
  if (!withheld_) withheld_ = read_nodes(work_, job_, RAILYARD_WITHHELD);
  return *withheld_;
}

View Cluster::with_withheld(View view) const {
  for (const railyard_node& node : withheld()) {
    if (node.out_of_service || (!view.time && node.saved)) continue;
    const bool releasing = job_.now - work_.ledger.released_at(node.index) <= kEpilogGrace;
    if (view.time || releasing || work_.ledger.load(node.index).jobs > 0) {
      describe(node, view.time.has_value(), view);
    }
  }
  return view;
}

void Cluster::describe(const railyard_node& node, bool offered, View& view) const {
  const Ledger& ledger = work_.ledger;
  const Load load = view.time ? ledger.load_after(node.index, *view.time) : ledger.load(node.index);
  const GpuMask free = view.time ? free_gpus(node, load) : takable_gpus(node);
  const bool usable = offered && fits(view.demand, node, load, free);
  const NodeId id = work_.binding.ids[node.index];
  if (id == kNoNode) {
    if (usable) view.unmapped.push_back(node);
    return;
  }
  NodeState& state = view.states[index_of(id)];
  state.free_gpus = free;
  state.eligible_gpus = node.fitting_gpus;
  state.weight = node.weight;
  state.gpu_count = node.gpu_count;
  state.usable = usable;
  state.planned = node.planned;
  state.eligible = (usable && load.jobs == 0) || has_room(view.demand, node, {});
  if (!offered) state.busy_until = std::max(state.busy_until, job_.now + 1);
  if (node.links != nullptr && view.demand.gpus < node.gpu_count) {
    state.nvlink_islands = nvlink_islands(node);
  }
  if (node.required && offered) view.required.push_back(id);
}

std::vector<NodeId> Cluster::permitted(const Demand& demand) const {
  std::vector<NodeId> permitted;
  permitted.reserve(work_.binding.map_size());
  for (const std::span<const railyard_node> nodes : {offered(), withheld()}) {
    for (const railyard_node& node : nodes) {
      const NodeId id = work_.binding.ids[node.index];
      if (id != kNoNode && has_room(demand, node, {})) permitted.push_back(id);
    }
  }
  return permitted;
}

bool Cluster::fits(const Demand& demand, const railyard_node& node, const Load& load,
                   GpuMask free) const {
  // The ledger does not know who holds other GRES, so they count as free only with the whole node.
  const bool vacated = load.jobs == 0 && work_.ledger.load(node.index).jobs > 0;
  if (node.lacks_gres && !vacated) return false;
  if (job_.exclusive && load.jobs > 0) return false;
  if (job_.shuns_others && load.kept_until != 0) return false;
  if (load.cpus + std::uint64_t{demand.cpus} * (1 + node.idled_threads) > node.cpus) return false;
  if (demand.memory == 0 ? load.memory > 0 : load.memory + demand.memory > node.memory)
    return false;
  return count_bits(free) >= demand.gpus;
}

bool Cluster::has_room(const Demand& demand, const railyard_node& node,
                       const Load& remaining) const {
  return fits(demand, node, remaining, free_gpus(node, remaining));
}

GpuMask Cluster::free_gpus(const railyard_node& node, const Load& remaining) const {
  if (remaining.jobs == 0) return node.fitting_gpus;
  const GpuMask released = work_.ledger.load(node.index).gpus & ~remaining.gpus;
  return takable_gpus(node) | (released & node.fitting_gpus);
}

bool Cluster::has_unmapped_room(const Demand& demand) const {
  return work_.binding.unmapped > 0 && !view(demand).unmapped.empty();
}

std::optional<Seconds> Cluster::first_room(const Demand& demand) const {
  const Ledger& ledger = work_.ledger;
  std::vector<Seconds> times;
  times.reserve(offered_.size());
  Seconds required_at = job_.now;
  for (const railyard_node& node : offered_) {
    std::optional<Seconds> first;
    if (fits(demand, node, ledger.load(node.index), takable_gpus(node))) first = job_.now;
    for (const Hold& hold : first ? std::span<const Hold>() : ledger.holds(node.index)) {
      if (first && *first <= hold.end) continue;
      if (has_room(demand, node, ledger.load_after(node.index, hold.end))) first = hold.end;
    }
    if (!first) continue;
    // Slurm's own forecast must count such a node.
    if (work_.binding.ids[node.index] == kNoNode) return std::nullopt;
    times.push_back(*first);
    if (node.required) required_at = std::max(required_at, *first);
  }
  if (times.size() < demand.min_nodes) return std::nullopt;
  const auto last_needed = times.begin() + demand.min_nodes - 1;
  std::ranges::nth_element(times, last_needed);
  return std::max(*last_needed, required_at);
}

std::vector<Seconds> Cluster::ends_after(Seconds time) const {
  std::vector<Seconds> times;
  for (const railyard_node& node : offered_) {
    for (const Hold& hold : work_.ledger.holds(node.index)) {
      // Neighbors mostly have the same jobs.
      if (hold.end > time && (times.empty() || times.back() != hold.end)) times.push_back(hold.end);
    }
  }
  std::ranges::sort(times);
  times.erase(std::unique(times.begin(), times.end()), times.end());
  return times;
}

bool Cluster::too_few_gpus() const {
  const std::uint32_t on_each = std::max(
      {job_.gpus_per_node, job_.gpus_per_task, job_.gpus_per_socket, std::min(job_.gpus, 1U)});
  std::uint64_t nodes = 0;
  std::uint64_t gpus = 0;
  for (const railyard_node& node : offered()) {
    const std::uint32_t free = count_bits(node.free_gpus);
    if (node.gpu_count == kMaxGpusPerNode) return false;
    if (free < on_each) continue;
    ++nodes;
    gpus += free;
  }
  return nodes < job_.min_nodes || gpus < job_.gpus;
}

[[gnu::noinline]] std::span<const GpuMask> Cluster::nvlink_islands(
    const railyard_node& node) const {
  if (node.links == last_links_) return last_islands_;
  last_links_ = node.links;
  std::vector<GpuMask> layout;
  GpuMask seen = 0;
  for (int gpu = 0; gpu < node.gpu_count; ++gpu) {
    if ((seen >> gpu & 1) != 0) continue;
    layout.push_back(linked_to(node, gpu) & ~seen);
    seen |= layout.back();
  }
  last_islands_ = {};
  if (layout.size() > 1 && layout.size() < node.gpu_count) {
    last_islands_ = *nvlink_layouts_.insert(layout).first;
  }
  return last_islands_;
}

}  // namespace railyard
