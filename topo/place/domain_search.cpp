// search_domains: cuts a job into the fewest and most even pieces that the NVLink domains can hold,
// and then looks for the racks that put those pieces closest together.

#include <algorithm>
#include <array>
#include <tuple>

#include "topo/place/search.h"

namespace railyard::placing {
namespace {

/// The greedy search starts from so many racks, for as long as its work allows. That grows with the
/// map, as the time of Slurm's own search does.
constexpr std::size_t kMostSeeds = 8;
constexpr Work kSeedWorkPerNode = 64;
/// Among so few racks, all choices are tried after that, again within a limit.
constexpr std::size_t kFewRacks = 16;
constexpr Work kTrialWork = 1U << 17;
constexpr Work kWorkPerPool = 16;
/// A rack's first so many pools are tried in every order.
constexpr std::uint32_t kPermutedPools = 3;
constexpr std::array<std::uint32_t, kPermutedPools + 1> kOrdersOf = {1, 1, 2, 6};

struct RackPool {
  Pool* pool = nullptr;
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
        group_room_(search.geometry.map().groups.size()),
        pod_room_(search.geometry.cells().back().pod + 1),
        slots_(pieces_.size()) {
    if (pieces_.size() == forced_racks_) racks_.resize(forced_racks_);
    while (racks_.size() > pieces_.size() && racks_.back().most < pieces_.back()) racks_.pop_back();
    const std::uint32_t largest = std::ranges::max(pieces_);
    for (const Rack& rack : racks_) {
      group_room_[index_of(cell_of(rack).group)] += std::min(rack.most, largest);
      pod_room_[cell_of(rack).pod] += std::min(rack.most, largest);
    }
  }

  /// Sets the pools' `take`.
  void run(std::uint32_t count) && {
    std::vector<std::pair<Rank, Slot>> seeds;
    for_each_slot(0, true, [&](Slot slot) { seeds.emplace_back(rank_of(slot, 0, count), slot); });
    const std::size_t tried = std::min(seeds.size(), pieces_.size() == 1 ? 1 : kMostSeeds);
    std::ranges::partial_sort(seeds, seeds.begin() + tried);
    const Work limit = search_.work + kSeedWorkPerNode * search_.geometry.order().size();
    for (std::size_t i = 0; i < tried && search_.work < limit; ++i)
      grow_from(seeds[i].second, count);
    start_over();
    if (racks_.size() <= kFewRacks) try_all(0, {}, search_.work + kTrialWork);
    start_over();
    for (std::size_t piece = 0; piece < pieces_.size(); ++piece) {
      fill(best_slots_[piece], pieces_[piece]);
    }
  }

 private:
  /// Where one piece goes: a rack, and the order in which it draws on that rack's pools.
  struct Slot {
    std::uint32_t rack = 0;
    std::uint32_t order = 0;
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

  // Hops are concave in the takes, so the best way to draw on a rack empties its pools one by one.
  // The greedy search gives the racks with forced nodes the first pieces, one each.
  template <typename Visit>
  void for_each_slot(std::size_t piece, bool greedy, const Visit& visit) {
    const bool forced = greedy && piece < forced_racks_;
    const std::uint32_t end = forced ? piece + 1 : racks_.size();
    for (std::uint32_t at = forced ? piece : 0; at < end; ++at) {
      const Rack& rack = racks_[at];
      if (rack.used || pieces_[piece] < rack.least || pieces_[piece] > rack.most) continue;
      const std::uint32_t orders =
          kOrdersOf[std::min<std::size_t>(rack.pools.size(), kPermutedPools)];
      for (std::uint32_t order = 0; order < orders; ++order) visit(Slot{at, order});
    }
  }

  /// Sets the takes of the slot's pools, and returns the hops that they add.
  std::int64_t fill(Slot slot, std::uint32_t nodes) {
    const std::span<const RackPool> own = racks_[slot.rack].pools;
    for (const RackPool& each : own) nodes -= each.pool->take = each.pool->least;
    std::array<std::size_t, kPermutedPools> turns = {0, 1, 2};
    const std::size_t permuted = std::min(own.size(), turns.size());
    for (std::size_t turn = 0; nodes > 0; ++turn) {
      if (turn < permuted) {
        std::swap(turns[turn], turns[turn + slot.order % (permuted - turn)]);
        slot.order /= permuted - turn;
      }
      Pool& pool = *own[turn < permuted ? turns[turn] : turn].pool;
      const std::uint32_t more = std::min(nodes, pool.most - pool.take);
      pool.take += more;
      nodes -= more;
    }
    std::int64_t hops = 0;
    for (std::size_t a = 0; a < own.size(); ++a) {
      const std::int64_t take = own[a].pool->take;
      hops += take * own[a].distance;
      for (std::size_t b = 0; b < a && take > 0; ++b) {
        hops += take * own[b].pool->take * apart(own[a], own[b]);
      }
    }
    search_.work += kWorkPerPool * own.size();
    return hops;
  }

  /// `left` counts this piece's nodes and those of all after it.
  Rank rank_of(Slot slot, std::size_t piece, std::uint32_t left) {
    const Rack& rack = racks_[slot.rack];
    Rank rank{.hops = fill(slot, pieces_[piece]),
              .beyond_pod = left - std::min(left, pod_room_[cell_of(rack).pod]),
              .beyond_group = left - std::min(left, group_room_[index_of(cell_of(rack).group)]),
              .preference = rack.pools.front().pool->preference};
    rank.preference.broken = pieces_[piece] - std::min(pieces_[piece], rack.shared);
    // Counted upward, since try_all relies on totals that never fall.
    if (any_survivors_)
      rank.preference.newness = pieces_[piece] - std::min(pieces_[piece], rack.survivors);
    return rank;
  }

  /// Puts the piece into the slot, or with a sign of -1 takes it back.
  void put(Slot slot, std::size_t piece, std::int64_t sign) {
    Rack& rack = racks_[slot.rack];
    rack.used = sign > 0;
    slots_[piece] = slot;
    if (piece + 1 == pieces_.size()) return;
    fill(slot, pieces_[piece]);
    for (const RackPool& taken : rack.pools) {
      if (taken.pool->take == 0) continue;
      for (const Rack& other : racks_) {
        if (other.used || &other == &rack) continue;
        for (RackPool& each : other.pools)
          each.distance += sign * taken.pool->take * apart(taken, each);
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
      for (RackPool& each : rack.pools) each.distance = each.pool->take = 0;
    }
  }

  // A rack that holds one piece holds all later ones, so there is always a slot.
  void grow_from(Slot first, std::uint32_t count) {
    start_over();
    Total total;
    for (std::size_t piece = 0; piece < pieces_.size(); count -= pieces_[piece++]) {
      std::pair<Rank, Slot> next{{.hops = INT64_MAX}, first};
      const auto consider = [&](Slot slot) {
        next = std::min(next, {rank_of(slot, piece, count), slot});
      };
      piece == 0 ? consider(first) : for_each_slot(piece, true, consider);
      total = total + next.first;
      put(next.second, piece, 1);
    }
    keep_if_best(total);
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
      const Total next = total + rank_of(slot, piece, 0);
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
  std::vector<std::uint32_t> group_room_;
  std::vector<std::uint32_t> pod_room_;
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
