// search_domains: cuts a job into the fewest and most even pieces that the NVLink domains can hold,
// and then looks for the racks that put those pieces closest together.

#include <algorithm>
#include <array>
#include <numeric>
#include <tuple>

#include "topo/place/search.h"

namespace railyard::placing {
namespace {

/// The greedy search starts from so many racks, for as long as its work allows. That grows with the
/// map, as the time of Slurm's own search does.
constexpr std::size_t kMostSeeds = 8;
constexpr Work kSeedWorkPerNode = 64;
/// Each piece costs it a look at every rack, so on a tree a job of more pieces fills whole pods
/// instead.
constexpr std::size_t kMostGreedyPieces = 64;
/// Among so few racks, all choices are tried after that, again within a limit.
constexpr std::size_t kFewRacks = 16;
constexpr Work kTrialWork = 1U << 17;
constexpr Work kWorkPerPool = 16;
/// A rack's first so many pools are tried in every order.
constexpr std::uint32_t kPermutedPools = 3;
constexpr std::uint32_t kMostDraws = 3 * 2 * 1;

struct RackPool {
  Pool* pool = nullptr;
  /// Its part in each of its rack's draws.
  std::array<std::uint32_t, kMostDraws> takes{};
  /// The hops from one of its nodes to all that have been taken so far.
  std::int64_t distance = 0;
};

/// What one domain has. The counts are of nodes in whole segments.
struct Rack {
  /// Those with forced nodes first, and then the largest.
  std::span<RackPool> pools;
  std::uint32_t least = 0;
  std::uint32_t most = 0;
  std::uint32_t shared = 0;
  std::uint32_t survivors = 0;
  bool used = false;
  /// The job's nodes that its pod and its group have room for.
  std::uint32_t pod_room = 0;
  std::uint32_t group_room = 0;
  /// The distinct ways to draw a piece of `drawn` nodes from its pools, and the hops within each.
  std::uint32_t drawn = 0;
  std::uint32_t draws = 0;
  std::array<std::int64_t, kMostDraws> hops_within{};
};

/// Those with forced nodes first, and then the largest. Empty if a domain's forced nodes cannot be
/// made up to whole segments.
std::vector<Rack> list_racks(const Search& search, std::span<RackPool> pools,
                             std::uint32_t segment) {
  const auto domain_of = [&](const RackPool& each) { return search.cell_of(*each.pool).domain; };
  std::ranges::sort(pools, {}, [&](const RackPool& each) {
    return std::tuple(domain_of(each), each.pool->least == 0, ~each.pool->most, each.pool);
  });
  std::vector<Rack> racks;
  for_each_run(pools, domain_of, [&](std::span<RackPool> own) {
    Rack& rack = racks.emplace_back(Rack{own});
    for (const RackPool& each : own) {
      rack.least += each.pool->least;
      rack.most += each.pool->most;
      rack.shared += each.pool->shared;
      rack.survivors += each.pool->survivors();
    }
    rack.least = (rack.least + segment - 1) / segment * segment;
    rack.most -= rack.most % segment;
  });
  if (std::ranges::any_of(racks, [](const Rack& rack) { return rack.least > rack.most; }))
    return {};
  std::ranges::sort(racks, {}, [](const Rack& rack) {
    return std::tuple(rack.least == 0, ~rack.most, rack.pools.data());
  });
  return racks;
}

/// The sizes of the pieces: one for each rack with forced nodes, and then the largest first. No
/// racks hold the job in fewer pieces than the first do, nor in more even ones. Empty if none do.
std::vector<std::uint32_t> cut_pieces(std::span<const Rack> racks, std::uint32_t count,
                                      std::uint32_t segment) {
  std::vector<std::uint32_t> pieces;
  std::uint32_t room = 0;
  std::uint32_t given = 0;
  for (const Rack& rack : racks) {
    if (rack.least == 0 && room >= count) break;
    pieces.push_back(rack.least);
    room += rack.most;
    given += rack.least;
  }
  if (count % segment != 0 || given > count || room < count) return {};
  for (std::uint32_t level = segment; given < count; level += segment) {
    for (std::size_t i = 0; i < pieces.size() && given < count; ++i) {
      if (pieces[i] >= level || racks[i].most < level) continue;
      pieces[i] += segment;
      given += segment;
    }
  }
  return pieces;
}

/// Finds a rack for each piece.
class RackSearch {
 public:
  RackSearch(Search& search, std::vector<Rack> racks, std::vector<std::uint32_t> pieces)
      : search_(search),
        racks_(std::move(racks)),
        pieces_(std::move(pieces)),
        forced_racks_(std::ranges::count_if(racks_, &Rack::least)),
        any_survivors_(std::ranges::any_of(racks_, &Rack::survivors)),
        slots_(pieces_.size()) {
    if (pieces_.size() == forced_racks_) racks_.resize(forced_racks_);
    while (racks_.size() > pieces_.size() && racks_.back().most < pieces_.back()) racks_.pop_back();
    const std::uint32_t largest = std::ranges::max(pieces_);
    std::vector<std::uint32_t> group_room(search.geometry.map().groups.size());
    std::vector<std::uint32_t> pod_room(search.geometry.cells().back().pod + 1);
    for (const Rack& rack : racks_) {
      group_room[index_of(cell_of(rack).group)] += std::min(rack.most, largest);
      pod_room[cell_of(rack).pod] += std::min(rack.most, largest);
    }
    for (Rack& rack : racks_) {
      rack.group_room = group_room[index_of(cell_of(rack).group)];
      rack.pod_room = pod_room[cell_of(rack).pod];
    }
  }

  /// Sets the pools' `take`.
  void run(std::uint32_t count) && {
    const bool by_pods = pieces_.size() > kMostGreedyPieces && search_.geometry.is_tree();
    by_pods ? fill_pods() : search_greedily(count);
    if (racks_.size() <= kFewRacks) try_all(0, {}, search_.work + kTrialWork);
    for (std::size_t piece = 0; piece < pieces_.size(); ++piece) {
      const Slot slot = best_slots_[piece];
      list_draws(racks_[slot.rack], pieces_[piece]);
      for (const RackPool& each : racks_[slot.rack].pools) each.pool->take = each.takes[slot.draw];
    }
  }

 private:
  /// Where one piece goes: a rack, and one of its draws for that piece.
  struct Slot {
    std::uint32_t rack = 0;
    std::uint32_t draw = 0;
    auto operator<=>(const Slot&) const = default;  // NOLINT(modernize-use-nullptr)
  };
  /// Orders the slots for the next piece. The smallest goes first.
  struct Rank {
    std::int64_t hops = 0;
    /// The job's further nodes that the slot's pod and group have no room for.
    std::uint32_t beyond_pod = 0;
    std::uint32_t beyond_group = 0;
    Preference preference;
    auto operator<=>(const Rank&) const = default;  // NOLINT(modernize-use-nullptr)
  };
  /// Orders whole choices.
  struct Total {
    std::int64_t hops = 0;
    std::uint32_t broken = 0;
    std::int32_t newness = 0;
    std::uint32_t foreign = 0;
    float room = 0;
    auto operator<=>(const Total&) const = default;  // NOLINT(modernize-use-nullptr)
    Total operator+(const Rank& rank) const {
      const Preference& more = rank.preference;
      return {hops + rank.hops, broken + more.broken, newness + more.newness,
              foreign + (more.foreign ? 1 : 0), room + more.room};
    }
  };

  const Cell& cell_of(const Rack& rack) const { return search_.cell_of(*rack.pools.front().pool); }
  std::int64_t apart(const RackPool& a, const RackPool& b) const {
    return search_.geometry.hops(a.pool->cell, b.pool->cell, search_.rails);
  }

  // The greedy search gives the racks with forced nodes the first pieces, one each.
  template <typename Visit>
  void for_each_slot(std::size_t piece, bool greedy, const Visit& visit) {
    const bool forced = greedy && piece < forced_racks_;
    const std::uint32_t end = forced ? piece + 1 : racks_.size();
    for (std::uint32_t at = forced ? piece : 0; at < end; ++at) {
      Rack& rack = racks_[at];
      if (rack.used || pieces_[piece] < rack.least || pieces_[piece] > rack.most) continue;
      list_draws(rack, pieces_[piece]);
      for (std::uint32_t draw = 0; draw < rack.draws; ++draw) visit(Slot{at, draw});
      search_.work += kWorkPerPool * rack.pools.size() * rack.draws;
    }
  }

  // Hops are concave in the takes, so the best way to draw on a rack empties its pools one by one.
  void list_draws(Rack& rack, std::uint32_t nodes) const {
    if (rack.drawn == nodes) return;
    const std::span<RackPool> own = rack.pools;
    const std::size_t permuted = std::min<std::size_t>(own.size(), kPermutedPools);
    std::array<std::size_t, kPermutedPools> turns = {0, 1, 2};
    rack.drawn = nodes;
    rack.draws = 0;
    do {
      const std::uint32_t draw = rack.draws;
      std::uint32_t open = nodes;
      for (RackPool& each : own) open -= each.takes[draw] = each.pool->least;
      for (std::size_t turn = 0; open > 0; ++turn) {
        RackPool& each = own[turn < permuted ? turns[turn] : turn];
        const std::uint32_t more = std::min(open, each.pool->spare());
        each.takes[draw] += more;
        open -= more;
      }
      if (repeats_earlier_draw(own, draw)) continue;
      std::int64_t& hops = rack.hops_within[rack.draws++] = 0;
      for (std::size_t a = 0; a < own.size(); ++a) {
        for (std::size_t b = 0; b < a && own[a].takes[draw] > 0; ++b) {
          hops += apart(own[a], own[b]) * own[a].takes[draw] * own[b].takes[draw];
        }
      }
    } while (std::next_permutation(turns.begin(), turns.begin() + permuted));
  }

  static bool repeats_earlier_draw(std::span<const RackPool> pools, std::uint32_t draw) {
    for (std::uint32_t earlier = 0; earlier < draw; ++earlier) {
      const auto same = [&](const RackPool& each) {
        return each.takes[earlier] == each.takes[draw];
      };
      if (std::ranges::all_of(pools, same)) return true;
    }
    return false;
  }

  std::int64_t hops_added_by(Slot slot) const {
    const Rack& rack = racks_[slot.rack];
    std::int64_t hops = rack.hops_within[slot.draw];
    for (const RackPool& each : rack.pools) hops += each.takes[slot.draw] * each.distance;
    return hops;
  }

  /// `left` counts the nodes of the slot's piece and of all after it.
  Rank rank_of(Slot slot, std::uint32_t left) const {
    const Rack& rack = racks_[slot.rack];
    Rank rank{.hops = hops_added_by(slot),
              .beyond_pod = left - std::min(left, rack.pod_room),
              .beyond_group = left - std::min(left, rack.group_room),
              .preference = rack.pools.front().pool->preference};
    rank.preference.broken = rack.drawn - std::min(rack.drawn, rack.shared);
    // Counted upward, since try_all relies on totals that never fall.
    if (any_survivors_) rank.preference.newness = rack.drawn - std::min(rack.drawn, rack.survivors);
    return rank;
  }

  /// Puts the piece into the slot, or with a sign of -1 takes it back.
  void put(Slot slot, std::size_t piece, std::int64_t sign) {
    Rack& rack = racks_[slot.rack];
    rack.used = sign > 0;
    slots_[piece] = slot;
    if (piece + 1 == pieces_.size()) return;
    for (const RackPool& taken : rack.pools) {
      const std::int64_t nodes = sign * taken.takes[slot.draw];
      if (nodes == 0) continue;
      for (const Rack& other : racks_) {
        if (other.used || &other == &rack) continue;
        for (RackPool& each : other.pools) each.distance += nodes * apart(taken, each);
      }
      search_.work += kWorkPerPool * racks_.size();
    }
  }

  void keep_if_best(const Total& total) {
    if (best_ && *best_ <= total) return;
    best_ = total;
    best_slots_ = slots_;
  }

  void start_over() {
    for (Rack& rack : racks_) {
      rack.used = false;
      for (RackPool& each : rack.pools) each.distance = 0;
    }
  }

  // A rack that holds one piece holds all later ones, so there is always a slot.
  void grow_from(Slot first, std::uint32_t count) {
    start_over();
    list_draws(racks_[first.rack], pieces_.front());
    Total total;
    for (std::size_t piece = 0; piece < pieces_.size(); count -= pieces_[piece++]) {
      std::pair<Rank, Slot> next{{.hops = INT64_MAX}, first};
      const auto consider = [&](Slot slot) {
        if (hops_added_by(slot) > next.first.hops) return;
        if (const Rank rank = rank_of(slot, count); rank < next.first) next = {rank, slot};
      };
      piece == 0 ? consider(first) : for_each_slot(piece, true, consider);
      total = total + next.first;
      put(next.second, piece, 1);
    }
    keep_if_best(total);
  }

  void search_greedily(std::uint32_t count) {
    std::vector<std::pair<Rank, Slot>> seeds;
    for_each_slot(0, true, [&](Slot slot) { seeds.emplace_back(rank_of(slot, count), slot); });
    const std::size_t tried = std::min(seeds.size(), pieces_.size() == 1 ? 1 : kMostSeeds);
    std::ranges::partial_sort(seeds, seeds.begin() + tried);
    const Work limit = search_.work + kSeedWorkPerNode * search_.geometry.order().size();
    for (std::size_t i = 0; i < tried && search_.work < limit; ++i)
      grow_from(seeds[i].second, count);
    start_over();
  }

  /// Each piece takes the first rack that holds it. Pods with forced nodes come first, and then
  /// the pods and groups with the most room.
  void fill_pods() {
    std::vector<bool> begun(search_.geometry.cells().back().pod + 1);
    for (const Rack& rack : std::span(racks_).first(forced_racks_)) begun[cell_of(rack).pod] = true;
    std::vector<std::uint32_t> order(racks_.size() - forced_racks_);
    std::iota(order.begin(), order.end(), forced_racks_);
    std::ranges::sort(order, {}, [&](std::uint32_t at) {
      const Rack& rack = racks_[at];
      const Cell& cell = cell_of(rack);
      return std::tuple(!begun[cell.pod], ~rack.pod_room, cell.pod, ~rack.group_room, cell.group,
                        rack.pools.front().pool->preference, at);
    });
    auto next = order.begin();
    for (std::uint32_t piece = 0; piece < pieces_.size(); ++piece) {
      if (piece > 0 && pieces_[piece] != pieces_[piece - 1]) next = order.begin();
      const auto holds = [&](std::uint32_t at) {
        return !racks_[at].used && racks_[at].most >= pieces_[piece];
      };
      if (piece >= forced_racks_) next = std::find_if(next, order.end(), holds);
      const std::uint32_t at = piece < forced_racks_ ? piece : *next;
      Rack& rack = racks_[at];
      rack.used = true;
      list_draws(rack, pieces_[piece]);
      const auto hops = std::span(rack.hops_within).first(rack.draws);
      best_slots_.push_back(
          {at, static_cast<std::uint32_t>(std::ranges::min_element(hops) - hops.begin())});
    }
    search_.work += kWorkPerPool * racks_.size();
  }

  void try_all(std::size_t piece, const Total& total, Work limit) {
    if (piece == pieces_.size()) {
      if (std::ranges::all_of(std::span(racks_).first(forced_racks_), &Rack::used)) {
        keep_if_best(total);
      }
      return;
    }
    // Equal pieces are interchangeable, so they take their racks in order.
    const bool follows = piece > 0 && pieces_[piece] == pieces_[piece - 1];
    for_each_slot(piece, false, [&](Slot slot) {
      if (search_.work > limit || (follows && slot.rack < slots_[piece - 1].rack)) return;
      const Total next = total + rank_of(slot, 0);
      if (best_ && *best_ <= next) return;
      put(slot, piece, 1);
      try_all(piece + 1, next, limit);
      put(slot, piece, -1);
    });
  }

  Search& search_;
  std::vector<Rack> racks_;
  const std::vector<std::uint32_t> pieces_;
  const std::size_t forced_racks_;
  const bool any_survivors_;
  std::vector<Slot> slots_;
  std::vector<Slot> best_slots_;
  std::optional<Total> best_;
};

}  // namespace

std::optional<Split> search_domains(Search& search, std::span<Pool> pools, std::uint32_t count,
                                    std::uint32_t segment) {
  std::vector<RackPool> sorted;
  sorted.reserve(pools.size());
  for (Pool& pool : pools) {
    pool.take = 0;
    sorted.push_back({&pool});
  }
  std::vector<Rack> racks = list_racks(search, sorted, segment);
  std::vector<std::uint32_t> pieces = cut_pieces(racks, count, segment);
  if (pieces.empty()) return std::nullopt;
  Split split{.domains = static_cast<std::uint32_t>(pieces.size())};
  for (const std::uint64_t piece : pieces) split.unevenness += piece * piece;
  RackSearch(search, std::move(racks), std::move(pieces)).run(count);
  split.pair_hops = pair_hops(search, pools);
  return split;
}

}  // namespace railyard::placing
