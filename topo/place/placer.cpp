#include "topo/place/placer.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <stdexcept>
#include <utility>

#include "topo/place/scorer.h"
#include "topo/place/selector.h"
#include "topo/place/slowdown.h"
#include "topo/place/spares.h"

namespace railyard {
namespace {

/// How many placements compete with the one that has the fewest hops. Each costs a search.
constexpr int kRivals = 3;
/// A rival must gain more than this, which is about what the hops inside a pod can cost.
constexpr double kSlowdownWorthHops = 0.003;

void check_states(const RailMap& map, std::span<const NodeState> states) {
  if (states.size() != map.nodes.size()) {
    throw std::invalid_argument("the node states do not match the map");
  }
}

}  // namespace

struct Placer::Parts {
  explicit Parts(const RailMap& rail_map)
      : map(rail_map),
        geometry(map),
        rail_table(map),
        search(geometry),
        domains(map, geometry),
        selector(map, geometry, rail_table, search, domains),
        scorer(geometry, rail_table, search, domains),
        layout_search(geometry, search),
        layout_order(map, geometry),
        model(map, geometry, rail_table, layout_search, layout_order),
        spares(map.nodes.size()),
        prices_rivals(model.has_bottlenecks() && geometry.is_tree()) {
    if (!prices_rivals) return;
    rival_states.reserve(map.nodes.size());
    rival.reserve(map.nodes.size());
  }

  void hold_to_layout(const Request& request, std::span<const NodeId> permitted,
                      std::span<const NodeId> required, Placement& placement) {
    const std::uint32_t count = placement.nodes.size() - placement.spares;
    const auto ideal = layout_search.ideal(permitted, required, count, request.segment,
                                           NodeGrid(request.layout, count));
    if (ideal.groups.empty()) return;
    Cost& cost = placement.cost;
    cost.ideal_spread = std::min(ideal.spread, cost.spread);
    cost.ideal_pair_hops = std::min(ideal.pair_hops, cost.pair_hops);
  }

  const RailMap& map;
  placing::Geometry geometry;
  placing::RailTable rail_table;
  placing::PoolSearch search;
  placing::DomainSearch domains;
  placing::Selector selector;
  placing::Scorer scorer;
  placing::LayoutSearch layout_search;
  placing::LayoutOrder layout_order;
  placing::SlowdownModel model;
  placing::SpareChooser spares;
  /// Off a tree, traffic also loads switches that it only passes, which the model does not see.
  bool prices_rivals;
  std::vector<NodeState> rival_states;
  Placement rival;
};

Placer::Placer(const RailMap& map) : parts_(std::make_unique<Parts>(map)) {}
Placer::Placer(Placer&&) noexcept = default;
Placer& Placer::operator=(Placer&&) noexcept = default;
Placer::~Placer() = default;

const RailMap& Placer::map() const { return parts_->map; }

bool Placer::place(const Request& request, std::span<const NodeState> states, Placement& out) {
  check_states(map(), states);
  if (request.spares > 0) return parts_->spares.place(*this, request, states, out);
  out.nodes.clear();
  out.gpus.clear();
  out.avoided.clear();
  out.avoided_count = 0;
  out.spares = 0;
  out.rails = 0;
  out.cost = {};
  if (!parts_->selector.select(request, states, out)) {
    if (request.own_segment == 0) return false;
    Request plain = request;
    plain.segment = std::exchange(plain.own_segment, 0);
    return place(plain, states, out);
  }
  price(request, states, out);
  parts_->scorer.list_avoided(request, states, out);
  if (parts_->prices_rivals) prefer_less_slowdown(request, states, out);
  return true;
}

void Placer::price(const Request& request, std::span<const NodeState> states, Placement& chosen) {
  parts_->scorer.score(states, chosen);
  arrange(request, chosen);
  chosen.cost.slowdown = parts_->model.predict(request, states, chosen);
}

// Each rival does without the groups at which the last one was held up.
void Placer::prefer_less_slowdown(const Request& request, std::span<const NodeState> states,
                                  Placement& best) {
  Parts& parts = *parts_;
  if (!parts.model.is_congested()) return;
  const Objective merit = parts.selector.merit();
  parts.rival_states.assign(states.begin(), states.end());
  for (int round = 0; round < kRivals && parts.model.is_congested(); ++round) {
    if (!parts.model.rule_out_busiest(request, parts.rival_states) ||
        !parts.selector.select(request, parts.rival_states, parts.rival)) {
      return;
    }
    const Objective rivals = parts.selector.merit();
    if (merit.above_hops() < rivals.above_hops()) return;
    if (request.hops_first && excess_hops(rivals.pair_hops, merit.pair_hops) > 0) return;
    price(request, states, parts.rival);
    if (parts.rival.cost.slowdown + kSlowdownWorthHops >= best.cost.slowdown) continue;
    parts.rival.avoided.clear();
    parts.rival.avoided_count = 0;
    parts.scorer.list_avoided(request, states, parts.rival);
    best = parts.rival;
  }
}

void Placer::order(const Request& request, Placement& placement, NodeId first) {
  const ParallelLayout* layout = request.layout_on(placement.nodes.size());
  const std::size_t at = std::ranges::find(placement.nodes, first) - placement.nodes.begin();
  parts_->layout_order.arrange(NodeGrid(layout, placement.nodes.size()), request.segment,
                               at < placement.nodes.size() ? at : 0, placement);
  if (layout == nullptr) placement.cost.spread = 0;
}

void Placer::arrange(const Request& request, Placement& placement, NodeId first) {
  const bool has_layout = request.layout_on(placement.nodes.size()) != nullptr;
  if (!has_layout && first == kNoNode) return;
  order(request, placement, first);
  placement.cost.ring_hops = ring_hops(placement.nodes, placement.rails);
  if (placement.cost.domains > 0) {
    // The search by domains does not aim at it, so no job may wait for a better one.
    placement.cost.ideal_spread = placement.cost.spread;
  } else if (has_layout && placement.cost.groups > 1) {
    parts_->hold_to_layout(request, parts_->geometry.order(), {}, placement);
  }
}

void Placer::predict(const Request& request, std::span<const NodeState> states,
                     Placement& placement) {
  check_states(map(), states);
  placement.cost.ring_hops = ring_hops(placement.nodes, placement.rails);
  placement.cost.slowdown = parts_->model.predict(request, states, placement);
}

bool Placer::has_bottlenecks() const { return parts_->model.has_bottlenecks(); }

std::vector<LinkLoad> Placer::traffic_of(Placement job, const std::optional<ParallelLayout>& layout,
                                         bool ordered) {
  if (!has_bottlenecks() || job.nodes.size() < 2) return {};
  const Request request{.layout = layout ? &*layout : nullptr};
  if (ordered) {
    const NodeId first = job.nodes.front();
    // Their GPU counts and islands have no part in the order.
    parts_->rival_states.resize(map().nodes.size());
    for (const NodeId node : job.nodes) parts_->rival_states[index_of(node)] = {};
    parts_->scorer.score(parts_->rival_states, job);
    order(request, job, first);
  }
  return parts_->model.traffic_of(request.layout, job);
}

void Placer::score(std::span<const NodeState> states, Placement& placement) {
  check_states(map(), states);
  placement.spares = 0;
  parts_->scorer.score(states, placement);
}

bool Placer::set_spares_apart(const Request& request, std::span<const NodeState> states,
                              Placement& placement, NodeId keep) {
  check_states(map(), states);
  return parts_->spares.set_apart(*this, request, states, placement, keep);
}

void Placer::limit_ideal(const Request& request, std::span<const NodeId> permitted,
                         Placement& placement) {
  Cost& cost = placement.cost;
  if (!cost.exceeds_ideal()) return;
  const std::uint32_t count = placement.nodes.size() - placement.spares;
  std::span<const NodeId> required = request.required;
  if (required.size() > count) permitted = std::exchange(required, {});
  if (cost.domains > 0) {
    for (const std::uint32_t segment : {request.segment, 1U}) {
      const auto best = parts_->domains.ideal_among(permitted, required, count, segment);
      if (best) return cost.hold_to(placing::cost_of(*best));
    }
    return;
  }
  if (request.layout_on(count) != nullptr) {
    return parts_->hold_to_layout(request, permitted, required, placement);
  }
  const double ideal = parts_->search.ideal_among(permitted, required, count, request.segment);
  // Infinite where the job has nodes that it may no longer use.
  if (std::isfinite(ideal)) cost.ideal_pair_hops = std::min(ideal, cost.pair_hops);
}

void Placer::add_layout_segments(Request& request, std::span<const NodeState> states) const {
  const std::uint32_t count = request.min_nodes - request.spares;
  const ParallelLayout* layout =
      request.min_nodes == request.max_nodes ? request.layout_on(count) : nullptr;
  if (layout == nullptr || map().domains.empty()) return;
  const std::uint32_t segment = std::lcm(request.segment, tp_ep_span(*layout, count));
  if (segment == request.segment) return;
  for (std::uint32_t node = 0; node < states.size(); ++node) {
    if ((states[node].usable || states[node].eligible) &&
        parts_->domains.size_of_domain(NodeId{node}) >= segment) {
      request.own_segment = std::exchange(request.segment, segment);
      return;
    }
  }
}

bool Placer::splits_segments(std::span<const NodeId> nodes, std::uint32_t segment,
                             std::uint32_t spares) {
  placing::DomainSearch& domains = parts_->domains;
  if (std::ranges::none_of(nodes, [&](NodeId node) { return domains.is_in_domain(node); }))
    return false;
  return !(spares == 0 ? domains.split_of(nodes, segment)
                       : domains.ideal_among(nodes, {}, nodes.size() - spares, segment));
}

double Placer::ring_hops(std::span<const NodeId> nodes, RailMask rails) const {
  return parts_->scorer.ring_hops(nodes, rails);
}

RailMask Placer::rails_of(NodeId node, std::uint32_t gpu_count, GpuMask gpus) const {
  return parts_->rail_table.of(node).rails_of(gpu_count, gpus);
}

}  // namespace railyard
