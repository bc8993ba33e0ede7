#include "topo/place/spares.h"

#include <algorithm>
#include <tuple>

namespace railyard::placing {
namespace {

Request for_exactly(Request request, std::uint32_t nodes, std::span<const NodeId> required) {
  request.min_nodes = request.max_nodes = nodes;
  request.required = required;
  request.spares = 0;
  return request;
}

/// The smaller fits better.
auto misfit(const Cost& cost) {
  return std::tuple(cost.unhealthy_nodes, cost.domains, !cost.aligned, cost.spread, cost.slowdown,
                    cost.pair_hops);
}

}  // namespace

SpareChooser::SpareChooser(std::size_t nodes) {
  own_states_.reserve(nodes);
  working_.reserve(nodes);
  trial_.reserve(nodes);
}

bool SpareChooser::place(Placer& placer, const Request& request, std::span<const NodeState> states,
                         Placement& out) {
  Request ring = request;
  ring.spares = 0;
  ring.segment = 1;
  ring.own_segment = 0;
  ring.layout = nullptr;
  // This tells how many nodes the job can have, and stands if the best working nodes have too few
  // others on their island.
  if (!placer.place(ring, states, out)) return false;
  std::uint32_t working = out.nodes.size() - request.spares;
  working -= working % std::max(request.segment, 1U);
  const std::uint32_t all = working + request.spares;
  if (all >= request.min_nodes && working >= request.required.size() &&
      placer.place(for_exactly(request, working, request.required), states, working_) &&
      placer.place(for_exactly(ring, all, working_.nodes), states, trial_)) {
    out = trial_;
  }
  if (set_apart(placer, request, states, out, kNoNode)) return true;
  out.nodes.clear();
  out.gpus.clear();
  return false;
}

bool SpareChooser::set_apart(Placer& placer, const Request& request,
                             std::span<const NodeState> states, Placement& placement, NodeId keep) {
  // The job has these nodes either way, so only their place in the fabric and their health count.
  own_states_.assign(states.begin(), states.end());
  for (NodeState& state : own_states_) state.usable = false;
  const bool has_gpus = placement.gpus.size() == placement.nodes.size();
  for (std::size_t i = 0; i < placement.nodes.size(); ++i) {
    NodeState& state = own_states_[index_of(placement.nodes[i])];
    state = {.free_gpus = has_gpus ? placement.gpus[i] : 0,
             .nvlink_islands = state.nvlink_islands,
             .gpu_count = state.gpu_count,
             .usable = true};
  }
  Request among = for_exactly(request, placement.nodes.size() - request.spares, {});
  among.consecutive = {};
  if (!placer.place(among, own_states_, working_)) return false;
  if (keep != kNoNode && std::ranges::find(working_.nodes, keep) == working_.nodes.end()) {
    among.required = {&keep, 1};
    if (placer.place(among, own_states_, trial_) && misfit(trial_.cost) <= misfit(working_.cost)) {
      working_ = trial_;
    }
  }
  for (const NodeId node : working_.nodes) own_states_[index_of(node)].usable = false;
  for (const NodeId node : placement.nodes) {
    if (own_states_[index_of(node)].usable) working_.nodes.push_back(node);
  }
  placement.nodes = working_.nodes;
  for (std::size_t i = 0; has_gpus && i < placement.nodes.size(); ++i) {
    placement.gpus[i] = own_states_[index_of(placement.nodes[i])].free_gpus;
  }
  placement.spares = request.spares;
  placement.rails = working_.rails;
  placement.cost = working_.cost;
  return true;
}

}  // namespace railyard::placing
