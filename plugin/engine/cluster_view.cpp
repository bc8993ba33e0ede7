#include "plugin/engine/cluster_view.h"

#include <algorithm>
#include <bit>

#include "topo/base/bits.h"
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

void ClusterView::read(const railyard_job& job, railyard_scope scope) {
  job_ = &job;
  offered_count_ = read_nodes(scope, nodes_);
  withheld_count_.reset();
}

std::size_t ClusterView::read_nodes(railyard_scope scope, std::vector<railyard_node>& out) const {
  out.resize(binding_.ids.size());
  const std::size_t count = slurm_.read_nodes(job_->handle, scope, out.data());
  if (!ledger_.any_kept()) return count;
  for (railyard_node& node : std::span(out).first(count)) {
    node.free_gpus &= ~ledger_.load(node.index).kept_gpus;
  }
  return count;
}

void ClusterView::look_now(const Demand& demand) { look(demand, std::nullopt); }

void ClusterView::look_at(const Demand& demand, Seconds time) { look(demand, time); }

[[gnu::flatten]] void ClusterView::look(const Demand& demand, std::optional<Seconds> time) {
  demand_ = demand;
  time_ = time;
  required_.clear();
  unmapped_.clear();
  last_links_ = nullptr;
  if (!binding_.covers_map) states_.clear();
  states_.resize(binding_.map_size());
  // In one pass, since on a large cluster these lists do not fit in the cache.
  const std::span<const railyard_node> nodes = offered();
  auto next = nodes.begin();
  const Seconds horizon = time.value_or(0);
  for (std::uint32_t index = 0; index < binding_.ids.size(); ++index) {
    if (const NodeId id = binding_.ids[index]; id != kNoNode) {
      const Load& load = ledger_.load(index);
      const bool busy = load.jobs > 0 && load.until > horizon;
      // A job past its limit is still there.
      states_[index_of(id)] = {.busy_until = busy ? std::max(load.until, job_->now + 1) : 0,
                               .loads_uplinks = busy && load.spans_groups};
    }
    if (next != nodes.end() && next->index == index) describe(*next++, true);
  }
}

std::span<const railyard_node> ClusterView::withheld() {
  if (!withheld_count_) withheld_count_ = read_nodes(RAILYARD_WITHHELD, withheld_);
  return std::span(withheld_).first(*withheld_count_);
}

std::span<const NodeId> ClusterView::permitted(const Demand& demand) {
  demand_ = demand;
  permitted_.clear();
  for (const std::span<const railyard_node> nodes : {offered(), withheld()}) {
    for (const railyard_node& node : nodes) {
      const NodeId id = binding_.ids[node.index];
      if (id != kNoNode && has_room(node, {}, node.fitting_gpus)) permitted_.push_back(id);
    }
  }
  return permitted_;
}

void ClusterView::add_withheld() {
  for (const railyard_node& node : withheld()) {
    if (node.out_of_service || (!time_ && node.saved)) continue;
    const bool releasing = job_->now - ledger_.released_at(node.index) <= kEpilogGrace;
    if (time_ || releasing || ledger_.load(node.index).jobs > 0) describe(node, time_.has_value());
  }
}

void ClusterView::describe(const railyard_node& node, bool offered) {
  const Load load = time_ ? ledger_.load_after(node.index, *time_) : ledger_.load(node.index);
  const GpuMask free_gpus = time_ ? free_gpus_after(node, load) : takable_gpus(node);
  const bool usable = offered && has_room(node, load, free_gpus);
  const NodeId id = binding_.ids[node.index];
  if (id == kNoNode) {
    if (usable) unmapped_.push_back(node);
    return;
  }
  NodeState& state = states_[index_of(id)];
  state.free_gpus = free_gpus;
  state.eligible_gpus = node.fitting_gpus;
  state.weight = node.weight;
  state.gpu_count = node.gpu_count;
  state.usable = usable;
  state.eligible = (usable && load.jobs == 0) || has_room(node, {}, node.fitting_gpus);
  if (!offered) state.busy_until = std::max(state.busy_until, job_->now + 1);
  if (node.links != nullptr && demand_.gpus < node.gpu_count) {
    state.nvlink_islands = nvlink_islands(node);
  }
  if (node.required && offered) required_.push_back(id);
}

bool ClusterView::has_room(const railyard_node& node, const Load& load, GpuMask free_gpus) const {
  // The ledger does not know who holds other GRES, so they count as free only with the whole node.
  const bool vacated = load.jobs == 0 && ledger_.load(node.index).jobs > 0;
  if (node.lacks_gres && !vacated) return false;
  if (job_->exclusive && load.jobs > 0) return false;
  if (job_->shuns_others && load.kept_until != 0) return false;
  if (load.cpus + std::uint64_t{demand_.cpus} * (1 + node.idled_threads) > node.cpus) return false;
  if (demand_.memory == 0 ? load.memory > 0 : load.memory + demand_.memory > node.memory) {
    return false;
  }
  return count_bits(free_gpus) >= demand_.gpus;
}

GpuMask ClusterView::free_gpus_after(const railyard_node& node, const Load& remaining) const {
  if (remaining.jobs == 0) return node.fitting_gpus;
  const GpuMask released = ledger_.load(node.index).gpus & ~remaining.gpus;
  return takable_gpus(node) | (released & node.fitting_gpus);
}

std::optional<Seconds> ClusterView::first_room_on(const railyard_node& node) const {
  if (has_room(node, ledger_.load(node.index), takable_gpus(node))) return job_->now;
  std::optional<Seconds> first;
  for (const Hold& hold : ledger_.holds(node.index)) {
    if (first && *first <= hold.end) continue;
    const Load remaining = ledger_.load_after(node.index, hold.end);
    if (has_room(node, remaining, free_gpus_after(node, remaining))) first = hold.end;
  }
  return first;
}

std::optional<Seconds> ClusterView::first_room(const Demand& demand) {
  demand_ = demand;
  times_.clear();
  Seconds required_at = job_->now;
  for (const railyard_node& node : offered()) {
    const std::optional<Seconds> time = first_room_on(node);
    if (!time) continue;
    // Slurm's own forecast must count such a node.
    if (binding_.ids[node.index] == kNoNode) return std::nullopt;
    times_.push_back(*time);
    if (node.required) required_at = std::max(required_at, *time);
  }
  if (times_.size() < demand.min_nodes) return std::nullopt;
  const auto last_needed = times_.begin() + demand.min_nodes - 1;
  std::nth_element(times_.begin(), last_needed, times_.end());
  return std::max(*last_needed, required_at);
}

std::span<const Seconds> ClusterView::ends_after(Seconds time) {
  times_.clear();
  for (const railyard_node& node : offered()) {
    for (const Hold& hold : ledger_.holds(node.index)) {
      // Neighbors mostly have the same jobs.
      if (hold.end > time && (times_.empty() || times_.back() != hold.end))
        times_.push_back(hold.end);
    }
  }
  std::ranges::sort(times_);
  times_.erase(std::unique(times_.begin(), times_.end()), times_.end());
  return times_;
}

std::span<const Seconds> ClusterView::likely_ends(const EndGuess& guess) {
  if (time_) return {};
  likely_ends_.assign(states_.size(), 0);
  for (std::size_t node = 0; node < states_.size(); ++node) {
    if (states_[node].busy_until == 0) continue;
    Seconds& last = likely_ends_[node] = job_->now + 1;
    for (const Hold& hold : ledger_.holds(binding_.index(static_cast<NodeId>(node)))) {
      last = std::max(last, guess.likely_end(hold.start, hold.end, job_->now));
    }
  }
  return likely_ends_;
}

bool ClusterView::rule_out_if_shared(NodeId node) {
  NodeState& state = states_[index_of(node)];
  if (!state.usable || state.busy_until == 0) return false;
  if (std::ranges::find(required_, node) != required_.end()) return false;
  state.usable = false;
  return true;
}

bool ClusterView::rule_out_all_shared() {
  bool any = false;
  for (std::uint32_t node = 0; node < states_.size(); ++node)
    any |= rule_out_if_shared(NodeId{node});
  return any;
}

std::uint32_t ClusterView::roomiest_island(const Snapshot& snapshot) {
  on_island_.assign(snapshot.islands, 0);
  for (std::size_t node = 0; node < states_.size(); ++node) {
    if (states_[node].usable) ++on_island_[snapshot.island_of(static_cast<NodeId>(node))];
  }
  return std::ranges::max_element(on_island_) - on_island_.begin();
}

void ClusterView::keep_to_island(const Snapshot& snapshot, std::uint32_t island) {
  for (std::size_t node = 0; node < states_.size(); ++node) {
    if (snapshot.island_of(static_cast<NodeId>(node)) != island) states_[node].usable = false;
  }
}

bool ClusterView::too_few_gpus() const {
  const std::uint32_t on_each = std::max(
      {job_->gpus_per_node, job_->gpus_per_task, job_->gpus_per_socket, std::min(job_->gpus, 1U)});
  std::uint64_t nodes = 0;
  std::uint64_t gpus = 0;
  for (const railyard_node& node : offered()) {
    const std::uint32_t free = count_bits(node.free_gpus);
    if (node.gpu_count == kMaxGpusPerNode) return false;
    if (free < on_each) continue;
    ++nodes;
    gpus += free;
  }
  return nodes < job_->min_nodes || gpus < job_->gpus;
}

[[gnu::noinline]] std::span<const GpuMask> ClusterView::nvlink_islands(const railyard_node& node) {
  if (node.links == last_links_) return last_islands_;
  last_links_ = node.links;
  layout_.clear();
  GpuMask seen = 0;
  for (int gpu = 0; gpu < node.gpu_count; ++gpu) {
    if ((seen >> gpu & 1) != 0) continue;
    layout_.push_back(linked_to(node, gpu) & ~seen);
    seen |= layout_.back();
  }
  last_islands_ = {};
  if (layout_.size() > 1 && layout_.size() < node.gpu_count) {
    last_islands_ = *nvlink_layouts_.insert(layout_).first;
  }
  return last_islands_;
}

}  // namespace railyard
