#include "topo/place/rank_order.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

#include "topo/model/map_queries.h"
#include "topo/place/search.h"

namespace railyard::placing {
namespace {

constexpr std::size_t kExactRing = 8;
constexpr Work kRingLookups = 1U << 19;

struct Member {
  std::uint32_t cell = 0;
  NodeId node{};
  GpuMask gpus = 0;
};

/// A job's nodes in one cell.
struct Stop {
  std::uint32_t cell = 0;
  std::span<const Member> members;
  /// Stops that must follow one another have the same.
  std::uint32_t party = 0;
};

/// Shortens the way round the stops: exactly for a few, and otherwise within a budget.
class Ring {
 public:
  Ring(const Geometry& geometry, std::span<Stop> stops, RailMask rails)
      : geometry_(geometry), stops_(stops), rails_(rails) {}

  void order_exactly() {
    const std::size_t size = stops_.size();
    std::array<std::array<std::int64_t, kExactRing>, kExactRing> apart{};
    std::array<Stop, kExactRing> given;
    for (std::size_t a = 0; a < size; ++a) {
      given[a] = stops_[a];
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
      for (std::size_t i = 0; i < size; ++i) stops_[i] = given[order[i]];
    } while (std::next_permutation(order.begin() + 1, order.begin() + size));
  }

  void improve() {
    for (bool changed = true; changed;) {
      changed = false;
      for (std::size_t a = 1; a < stops_.size() && lookups_ < kRingLookups; ++a) {
        for (std::size_t b = a + 1; b < stops_.size(); ++b) changed = shorten(a, b) || changed;
      }
    }
  }

 private:
  std::int64_t hops(std::size_t a, std::size_t b) {
    ++lookups_;
    return geometry_.hops(stops_[a].cell, stops_[b % stops_.size()].cell, rails_);
  }

  /// Reverses the stretch from a to b, or moves one of its ends to the other, if that is shorter.
  bool shorten(std::size_t a, std::size_t b) {
    const auto first = stops_.begin() + a;
    const auto end = stops_.begin() + b + 1;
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
  std::span<Stop> stops_;
  RailMask rails_;
  Work lookups_ = 0;
};

/// Makes each domain's nodes follow one another. A domain that lies in two groups comes between the
/// other domains of those.
void gather_domains(const Geometry& geometry, std::span<Stop> stops) {
  // A stretch is a run of stops in one group. These are the first and last of each domain, and
  // then of each stop that is in none.
  const std::size_t domains = geometry.map().domains.size();
  std::vector<std::pair<std::uint32_t, std::uint32_t>> stretches(domains);
  std::uint32_t stretch = 0;
  const auto group_of = [&](const Stop& stop) { return geometry.cells()[stop.cell].group; };
  for_each_run(stops, group_of, [&](std::span<Stop> run) {
    ++stretch;
    for (Stop& stop : run) {
      const std::optional<DomainId> domain = geometry.cells()[stop.cell].domain;
      stop.party = domain ? index_of(*domain) : stretches.size();
      auto& [first, last] = domain ? stretches[stop.party] : stretches.emplace_back();
      if (first == 0) first = stretch;
      last = stretch;
    }
  });
  std::ranges::stable_sort(
      stops, {}, [&](const Stop& stop) { return std::pair(stretches[stop.party], stop.party); });
}

// The order of a parallel layout.

constexpr std::uint32_t kSeveral = UINT32_MAX;

/// Nodes that the axes so far have joined. Pods and groups are numbered as the ring reaches them,
/// and a block that is in one group is in one pod.
struct Block {
  std::uint32_t pod = 0;
  std::uint32_t group = 0;
  /// Where its nodes begin in the order so far.
  std::uint32_t begin = 0;
  auto operator<=>(const Block&) const = default;  // NOLINT(modernize-use-nullptr)
};
using Piece = std::span<const Block>;

Block joined(Piece blocks, std::uint32_t begin) {
  Block all{blocks.front().pod, blocks.front().group, begin};
  for (const Block& block : blocks) {
    if (block.pod != all.pod) all.pod = kSeveral;
    if (block.group != all.group) all.group = kSeveral;
  }
  return all;
}

/// The nodes of its domain that come before `first` stay beside it, or else those of its cell.
void turn_to(const Geometry& geometry, NodeId first, Placement& placement) {
  const std::vector<NodeId>& nodes = placement.nodes;
  const std::size_t at = std::ranges::find(nodes, first) - nodes.begin();
  if (at == nodes.size()) return;
  const auto place_of = [&](NodeId node) {
    const std::optional<DomainId> domain = geometry.cell_of(node).domain;
    return std::pair(domain ? 0 : geometry.cell_number(node), domain);
  };
  std::size_t begin = at;
  while (begin > 0 && place_of(nodes[begin - 1]) == place_of(first)) --begin;
  const auto turn = [&](auto& values) {
    std::rotate(values.begin() + begin, values.begin() + at, values.begin() + at + 1);
    std::rotate(values.begin(), values.begin() + begin, values.end());
  };
  turn(placement.gpus);
  turn(placement.nodes);
}

std::vector<Block> single_nodes(const Geometry& geometry, const Placement& placement) {
  const RailMap& map = geometry.map();
  std::vector<std::uint32_t> pods(geometry.cells().back().pod + 1, kSeveral);
  std::vector<std::uint32_t> groups(std::max(map.groups.size(), map.domains.size()), kSeveral);
  std::vector<Block> blocks;
  blocks.reserve(placement.nodes.size());
  for (std::uint32_t i = 0; i < placement.nodes.size(); ++i) {
    const Cell& cell = geometry.cell_of(placement.nodes[i]);
    const bool by_domain = cell.domain && placement.cost.domains > 0;
    std::uint32_t& pod = pods[geometry.is_tree() ? cell.pod : 0];
    std::uint32_t& group = groups[by_domain ? index_of(*cell.domain) : index_of(cell.group)];
    pod = std::min(pod, i);
    group = std::min(group, i);
    blocks.push_back({group == i ? pod : blocks[group].pod, group, i});
  }
  return blocks;
}

/// Appends sets of `count` blocks to `packed`, and returns those that are left over. A piece is the
/// blocks that have the same `place`. Each set takes the largest pieces that still fit in it, and
/// so has few.
std::vector<Block> pack(Piece blocks, std::uint32_t Block::*place, std::uint32_t count,
                        std::vector<Block>& packed) {
  const auto smaller = [](Piece a, Piece b) {
    return std::pair(a.size(), b.data()) < std::pair(b.size(), a.data());
  };
  std::vector<Piece> pieces;
  const auto take = [&](Piece piece, std::size_t taken) {
    packed.insert(packed.end(), piece.begin(), piece.begin() + taken);
    piece = piece.subspan(taken);
    if (!piece.empty()) pieces.insert(std::ranges::upper_bound(pieces, piece, smaller), piece);
  };
  std::size_t left = 0;
  for_each_run(blocks, place, [&](Piece piece) {
    take(piece, piece.size() - piece.size() % count);
    left += piece.size() % count;
  });
  for (; left >= count; left -= count) {
    for (std::size_t need = count; need > 0;) {
      auto chosen = std::ranges::upper_bound(pieces, need, {}, &Piece::size);
      if (chosen != pieces.begin()) --chosen;
      const Piece piece = *chosen;
      pieces.erase(chosen);
      const std::size_t taken = std::min(need, piece.size());
      take(piece, taken);
      need -= taken;
    }
  }
  std::vector<Block> rest;
  for (const Piece piece : pieces) rest.insert(rest.end(), piece.begin(), piece.end());
  return rest;
}

/// Makes each `count` blocks into one, and brings `order` into line. Rank 0 stays first.
void join_blocks(std::uint32_t count, std::vector<Block>& blocks,
                 std::vector<std::uint32_t>& order) {
  const std::size_t width = order.size() / blocks.size();
  const std::uint32_t leader = std::ranges::find(order, 0U) - order.begin();
  std::ranges::sort(blocks);
  std::vector<Block> packed;
  std::vector<Block> stray;
  for_each_run(Piece(blocks), &Block::pod, [&](Piece pod) {
    const std::vector<Block> rest = pod.front().pod == kSeveral
                                        ? std::vector(pod.begin(), pod.end())
                                        : pack(pod, &Block::group, count, packed);
    stray.insert(stray.end(), rest.begin(), rest.end());
  });
  pack(stray, &Block::pod, count, packed);

  blocks.clear();
  const std::vector<std::uint32_t> before = std::exchange(order, {});
  for (std::size_t begin = 0; begin < packed.size(); begin += count) {
    const std::span<Block> set = std::span(packed).subspan(begin, count);
    std::ranges::sort(set, {}, [&](const Block& b) { return std::pair(b.begin != leader, b); });
    blocks.push_back(joined(set, order.size()));
    for (const Block& block : set) {
      order.insert(order.end(), before.begin() + block.begin, before.begin() + block.begin + width);
    }
  }
}

}  // namespace

double ring_hops(const Geometry& geometry, std::span<const NodeId> nodes, RailMask rails) {
  if (nodes.empty() || rails == 0) return 0;
  std::int64_t sum = 0;
  std::uint32_t before = geometry.cell_number(nodes.back());
  for (const NodeId node : nodes) {
    const std::uint32_t cell = geometry.cell_number(node);
    sum += geometry.hops(std::exchange(before, cell), cell, rails);
  }
  return static_cast<double>(sum) / static_cast<double>(nodes.size() * count_bits(rails));
}

void order_as_ring(const Geometry& geometry, Placement& placement) {
  std::vector<Member> members;
  members.reserve(placement.nodes.size());
  for (std::size_t i = 0; i < placement.nodes.size(); ++i) {
    members.push_back(
        {geometry.cell_number(placement.nodes[i]), placement.nodes[i], placement.gpus[i]});
  }
  std::ranges::sort(members, {},
                    [](const Member& each) { return std::pair(each.cell, each.node); });
  std::vector<Stop> stops;
  for_each_run(std::span<const Member>(members), &Member::cell, [&](std::span<const Member> run) {
    stops.push_back({run.front().cell, run});
  });
  // On a tree with no misplaced cable, the order of the cells is the best.
  const auto sound = [&](const Stop& stop) { return geometry.cells()[stop.cell].miscabled == 0; };
  if (stops.size() > 3 && !(geometry.is_tree() && std::ranges::all_of(stops, sound))) {
    Ring ring(geometry, stops, placement.rails);
    stops.size() <= kExactRing ? ring.order_exactly() : ring.improve();
  }
  if (!geometry.map().domains.empty()) gather_domains(geometry, stops);
  std::size_t rank = 0;
  for (const Stop& stop : stops) {
    for (const Member& member : stop.members) {
      placement.gpus[rank] = member.gpus;
      placement.nodes[rank++] = member.node;
    }
  }
}

void order_for_layout(const Geometry& geometry, const ParallelLayout* layout, std::uint32_t segment,
                      NodeId first, Placement& placement) {
  turn_to(geometry, first, placement);
  const NodeGrid grid(layout, placement.nodes.size());
  if (layout == nullptr || grid.axes().empty()) return;
  std::vector<Axis> axes(grid.axes().begin(), grid.axes().end());
  std::stable_partition(axes.begin(), axes.end(), [&](const Axis& axis) {
    return placement.cost.domains > 0 && axis.size * axis.stride <= segment;
  });
  const std::vector<Block> nodes = single_nodes(geometry, placement);
  // Positions in the ring, with the heaviest axis varying fastest.
  std::vector<std::uint32_t> order(nodes.size());
  std::iota(order.begin(), order.end(), 0);
  std::vector<Block> blocks = nodes;
  // A single ring is already in its best order.
  if (axes.size() > 1) {
    for (const Axis& axis : axes) join_blocks(axis.size, blocks, order);
  }

  const Placement ring = placement;
  blocks.clear();
  for (std::uint32_t i = 0; i < order.size(); ++i) {
    std::uint32_t rank = 0;
    std::uint32_t rest = i;
    for (const Axis& axis : axes) {
      rank += rest % axis.size * axis.stride;
      rest /= axis.size;
    }
    placement.nodes[rank] = ring.nodes[order[i]];
    placement.gpus[rank] = ring.gpus[order[i]];
    blocks.push_back(nodes[order[i]]);
  }

  const std::uint32_t size = axes.front().size;
  std::int64_t hops = 0;
  for (std::uint32_t begin = 0; begin < blocks.size(); begin += size) {
    const Block all = joined(Piece(blocks).subspan(begin, size), begin);
    hops += hops_to(1, all.pod != kSeveral, all.group != kSeveral);
  }
  placement.cost.spread = static_cast<double>(hops) / (static_cast<double>(blocks.size()) / size);
}

}  // namespace railyard::placing
