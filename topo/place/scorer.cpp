#include "topo/place/scorer.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <span>
#include <tuple>

#include "topo/place/geometry.h"

namespace railyard::placing {
namespace {

// The order of a job's cells around its ring.

constexpr std::size_t kExactRing = 8;
constexpr Work kRingLookups = 1U << 19;

class Ring {
 public:
  Ring(const Geometry& geometry, std::span<Pool> pools, RailMask rails)
      : geometry_(geometry), pools_(pools), rails_(rails) {}

  void order_exactly() {
    const std::size_t size = pools_.size();
    std::array<std::array<std::int64_t, kExactRing>, kExactRing> apart{};
    std::array<Pool, kExactRing> given;
    for (std::size_t a = 0; a < size; ++a) {
      given[a] = pools_[a];
      for (std::size_t b = 0; b < size; ++b) apart[a][b] = hops(a, b);
    }
    std::array<std::uint8_t, kExactRing> order{};
    std::iota(order.begin(), order.end(), 0);
    std::int64_t least = -1;
    do {
      std::int64_t length = apart[order[size - 1]][0];
      for (std::size_t i = 1; i < size; ++i) length += apart[order[i - 1]][order[i]];
      if (least >= 0 && length >= least) continue;
      least = length;
      for (std::size_t i = 0; i < size; ++i) pools_[i] = given[order[i]];
    } while (std::next_permutation(order.begin() + 1, order.begin() + size));
  }

  void improve() {
    for (bool changed = true; changed;) {
      changed = false;
      for (std::size_t a = 1; a < pools_.size() && lookups_ < kRingLookups; ++a) {
        for (std::size_t b = a + 1; b < pools_.size(); ++b) changed = shorten(a, b) || changed;
      }
    }
  }

 private:
  std::int64_t hops(std::size_t a, std::size_t b) {
    ++lookups_;
    return geometry_.hops(pools_[a].cell, pools_[b % pools_.size()].cell, rails_);
  }

  /// Reverses the stretch from a to b, or moves one of its ends to the other, if that is shorter.
  bool shorten(std::size_t a, std::size_t b) {
    const auto first = pools_.begin() + a;
    const auto end = pools_.begin() + b + 1;
    const std::int64_t ends = hops(a - 1, a) + hops(b, b + 1);
    if (hops(a - 1, b) + hops(a, b + 1) < ends) {
      std::reverse(first, end);
    } else if (hops(a - 1, a + 1) + hops(b, a) + hops(a, b + 1) < ends + hops(a, a + 1)) {
      std::rotate(first, first + 1, end);
    } else if (hops(a - 1, b) + hops(b, a) + hops(b - 1, b + 1) < ends + hops(b - 1, b)) {
      std::rotate(first, end - 1, end);
    } else {
      return false;
    }
    return true;
  }

  const Geometry& geometry_;
  std::span<Pool> pools_;
  RailMask rails_;
  Work lookups_ = 0;
};

/// `pools` come in cell order, which has the least ring hops on a tree with no misplaced cable.
/// Elsewhere this finds the best order of up to 8 pools, and improves a longer one by reversing and
/// moving parts of it, within a budget.
void order_ring(const Geometry& geometry, std::span<Pool> pools, RailMask rails) {
  const auto sound = [&](const Pool& pool) { return geometry.cells()[pool.cell].miscabled == 0; };
  if (pools.size() <= 3) return;
  if (geometry.is_tree() && std::all_of(pools.begin(), pools.end(), sound)) return;
  Ring ring(geometry, pools, rails);
  if (pools.size() <= kExactRing) {
    ring.order_exactly();
  } else {
    ring.improve();
  }
}

}  // namespace

Scorer::Scorer(const Geometry& geometry, const RailTable& rail_table, PoolSearch& search,
               DomainSearch& domains)
    : geometry_(&geometry),
      rail_table_(&rail_table),
      search_(&search),
      domains_(&domains),
      stretches_(domains.domain_count()) {
  if (!stretches_.empty()) ranked_.reserve(geometry.order().size());
  members_.reserve(geometry.order().size());
  pools_.reserve(geometry.cells().size());
  for (const NodeId node : geometry.order()) {
    if (!rail_table.of(node).is_sound() ||
        geometry.cells()[geometry.cell_of(node)].miscabled != 0) {
      suspects_.push_back(node);
    }
  }
}

void Scorer::judge_gpus(std::span<const NodeState> states, Placement& placement) const {
  Cost& cost = placement.cost;
  const auto takes_all = [&](const Member& member) {
    const std::uint32_t gpu_count = states[index_of(member.node)].gpu_count;
    return member.gpus == 0 || has_all(member.gpus, first_bits(gpu_count));
  };
  const bool whole = std::ranges::all_of(members_, takes_all);
  RailMask in_any = 0;
  RailMask in_all = geometry_->all_rails();
  RailMask fitted = 0;
  GpuMask any_gpus = 0;
  for (const Member& member : members_) {
    const NodeState& state = states[index_of(member.node)];
    const NodeRails& node_rails = rail_table_->of(member.node);
    const RailMask rails =
        whole ? node_rails.all() : node_rails.rails_of(state.gpu_count, member.gpus);
    in_any |= rails;
    in_all &= rails;
    fitted |= node_rails.all();
    any_gpus |= member.gpus;
    cost.within_nvlink = cost.within_nvlink && !splits_nvlink(state, member.gpus);
    const bool sick = (node_rails.unhealthy() & rails) != 0 || node_rails.nvlink() != Health::Ok;
    if (members_.size() > 1 && sick) ++cost.unhealthy_nodes;
  }
  cost.aligned = any_gpus == 0 || in_any == in_all;
  placement.rails = in_any == 0 ? fitted : in_any;
}

void Scorer::list_cells(Cost& cost) {
  pools_.clear();
  const Cell* last = nullptr;
  for (std::uint32_t i = 0; i < members_.size(); ++i) {
    const Cell& cell = geometry_->cells()[members_[i].cell];
    if (&cell != last) pools_.push_back({.cell = members_[i].cell, .pod = cell.pod, .least = i});
    ++pools_.back().take;
    if (last == nullptr || last->group != cell.group) ++cost.groups;
    if (last == nullptr || last->pod != cell.pod) ++cost.pods;
    last = &cell;
  }
}

void Scorer::set_ideal(Placement& placement) {
  Cost& cost = placement.cost;
  const std::uint32_t count = placement.nodes.size();
  if (const auto split = stretches_.empty() ? std::nullopt : domains_->split_of(placement.nodes)) {
    cost.domains = split->domains;
    const bool is_best = cost.domains == 1 && cost.pair_hops == 0;
    cost.hold_to(cost_of((is_best ? split : domains_->ideal(count)).value_or(Split{})));
  } else if (cost.pair_hops > 0) {
    cost.hold_to({.ideal_pair_hops = search_->ideal(count)});
  }
}

/// Reorders the ranks so that each domain's nodes follow one another. A domain that lies in two
/// groups comes between the other domains of those.
void Scorer::gather_domains(Placement& placement) {
  const bool has_gpus = placement.gpus.size() == placement.nodes.size();
  std::ranges::fill(stretches_, std::pair(UINT32_MAX, 0));
  ranked_.clear();
  std::uint32_t stretch = 0;
  for (std::uint32_t rank = 0; rank < placement.nodes.size(); ++rank) {
    const NodeId node = placement.nodes[rank];
    if (rank > 0 && geometry_->cell_of(node) != geometry_->cell_of(placement.nodes[rank - 1]))
      ++stretch;
    ranked_.push_back({stretch, node, has_gpus ? placement.gpus[rank] : 0});
    if (!domains_->is_in_domain(node)) continue;
    auto& [first, last] = stretches_[domains_->domain_of(node)];
    first = std::min(first, stretch);
    last = stretch;
  }
  std::ranges::sort(ranked_, {}, [&](const Member& member) {
    const bool in_domain = domains_->is_in_domain(member.node);
    const std::uint32_t domain = in_domain ? domains_->domain_of(member.node) : UINT32_MAX;
    return std::tuple(in_domain ? stretches_[domain] : std::pair(member.cell, member.cell), domain,
                      member.cell, member.node);
  });
  for (std::uint32_t rank = 0; rank < ranked_.size(); ++rank) {
    placement.nodes[rank] = ranked_[rank].node;
    if (has_gpus) placement.gpus[rank] = ranked_[rank].gpus;
  }
}

void Scorer::score(std::span<const NodeState> states, Placement& placement) {
  const std::uint32_t count = placement.nodes.size();
  const bool has_gpus = placement.gpus.size() == count;
  members_.clear();
  for (std::size_t i = 0; i < count; ++i) {
    const NodeId node = placement.nodes[i];
    members_.push_back({geometry_->cell_of(node), node, has_gpus ? placement.gpus[i] : 0});
  }
  std::sort(members_.begin(), members_.end(), [](const Member& a, const Member& b) {
    return std::pair(a.cell, a.node) < std::pair(b.cell, b.node);
  });
  Cost& cost = placement.cost = {};
  judge_gpus(states, placement);
  list_cells(cost);
  cost.pair_hops =
      mean_hops(total_hops(*geometry_, pools_, placement.rails), count, placement.rails);
  set_ideal(placement);

  order_ring(*geometry_, pools_, placement.rails);
  std::size_t rank = 0;
  for (const Pool& pool : pools_) {
    for (const Member& member : std::span(members_).subspan(pool.least, pool.take)) {
      if (has_gpus) placement.gpus[rank] = member.gpus;
      placement.nodes[rank++] = member.node;
    }
  }
  if (!stretches_.empty()) gather_domains(placement);
  cost.ring_hops = ring_hops(placement.nodes, placement.rails);
}

double Scorer::ring_hops(std::span<const NodeId> nodes, RailMask rails) const {
  if (nodes.empty() || rails == 0) return 0;
  std::int64_t sum = 0;
  std::uint32_t before = geometry_->cell_of(nodes.back());
  for (const NodeId node : nodes) {
    sum += geometry_->hops(before, geometry_->cell_of(node), rails);
    before = geometry_->cell_of(node);
  }
  return static_cast<double>(sum) / static_cast<double>(nodes.size() * count_bits(rails));
}

void Scorer::list_avoided(const Request& request, std::span<const NodeState> states,
                          Placement& placement) const {
  if (members_.size() < 2) return;
  const std::uint32_t needed = request.gpus_per_node == kAllGpus ? 0 : request.gpus_per_node;
  const std::span<const Cell> cells = geometry_->cells();
  std::size_t near = 0;
  // Suspects and members are both in cell order, so one pass over each will do.
  auto member = members_.begin();
  for (const NodeId node : suspects_) {
    const NodeState& state = states[index_of(node)];
    const std::uint32_t cell = geometry_->cell_of(node);
    while (member != members_.end() &&
           std::pair(member->cell, member->node) < std::pair(cell, node)) {
      ++member;
    }
    const RailMask unhealthy = rail_table_->of(node).unhealthy() & placement.rails;
    const RailMask faulty = unhealthy != 0 ? unhealthy : cells[cell].miscabled & placement.rails;
    const Health nvlink = rail_table_->of(node).nvlink();
    if ((faulty == 0 && nvlink == Health::Ok) || !state.usable ||
        count_bits(state.free_gpus) < needed)
      continue;
    if (member != members_.end() && member->node == node) continue;

    ++placement.avoided_count;
    Avoided avoided{.node = node, .health = nvlink, .nvlink = true};
    if (nvlink == Health::Ok) {
      const std::uint32_t rail = rail_table_->of(node).worst_rail(faulty);
      avoided = {node, static_cast<RailId>(rail), rail_table_->of(node).health(rail)};
    }
    const auto beside = [&](const Member& m) { return cells[m.cell].group == cells[cell].group; };
    const bool is_near = (member != members_.end() && beside(*member)) ||
                         (member != members_.begin() && beside(*(member - 1)));
    const std::size_t at = is_near ? near++ : placement.avoided.size();
    if (at >= kMaxAvoided) continue;
    if (placement.avoided.size() == kMaxAvoided) placement.avoided.pop_back();
    placement.avoided.insert(placement.avoided.begin() + at, avoided);
  }
}

}  // namespace railyard::placing
