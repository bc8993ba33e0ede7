#include "topo/place/placer.h"

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "topo/place/scorer.h"
#include "topo/place/selector.h"

namespace railyard {
namespace {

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
        scorer(geometry, rail_table, search, domains) {}

  const RailMap& map;
  placing::Geometry geometry;
  placing::RailTable rail_table;
  placing::PoolSearch search;
  placing::DomainSearch domains;
  placing::Selector selector;
  placing::Scorer scorer;
};

Placer::Placer(const RailMap& map) : parts_(std::make_unique<Parts>(map)) {}
Placer::Placer(Placer&&) noexcept = default;
Placer& Placer::operator=(Placer&&) noexcept = default;
Placer::~Placer() = default;

const RailMap& Placer::map() const { return parts_->map; }

bool Placer::place(const Request& request, std::span<const NodeState> states, Placement& out) {
  check_states(map(), states);
  out.nodes.clear();
  out.gpus.clear();
  out.avoided.clear();
  out.avoided_count = 0;
  out.rails = 0;
  out.cost = {};
  if (!parts_->selector.select(request, states, out)) return false;
  parts_->scorer.score(states, out);
  parts_->scorer.list_avoided(request, states, out);
  return true;
}

void Placer::score(std::span<const NodeState> states, Placement& placement) {
  check_states(map(), states);
  parts_->scorer.score(states, placement);
}

void Placer::limit_ideal(const Request& request, std::span<const NodeId> permitted,
                         Placement& placement) {
  Cost& cost = placement.cost;
  if (!cost.exceeds_ideal()) return;
  if (cost.domains > 0) {
    for (const std::uint32_t segment : {request.segment, 1U}) {
      const auto best =
          parts_->domains.ideal_among(permitted, request.required, placement.nodes.size(), segment);
      if (best) return cost.hold_to(placing::cost_of(*best));
    }
    return;
  }
  const double ideal = parts_->search.ideal_among(permitted, request.required,
                                                  placement.nodes.size(), request.segment);
  // Infinite where the job has nodes that it may no longer use.
  if (std::isfinite(ideal)) cost.ideal_pair_hops = std::min(ideal, cost.pair_hops);
}

bool Placer::breaks_segments(const Request& request, std::span<const NodeId> permitted,
                             std::span<const NodeId> nodes) {
  placing::DomainSearch& domains = parts_->domains;
  return request.segment > 1 && domains.domain_count() > 0 &&
         !domains.split_of(nodes, request.segment) &&
         domains.ideal_among(permitted, request.required, request.min_nodes, request.segment);
}

double Placer::ring_hops(std::span<const NodeId> nodes, RailMask rails) const {
  return parts_->scorer.ring_hops(nodes, rails);
}

RailMask Placer::rails_of(NodeId node, std::uint32_t gpu_count, GpuMask gpus) const {
  return parts_->rail_table.of(node).rails_of(gpu_count, gpus);
}

}  // namespace railyard
