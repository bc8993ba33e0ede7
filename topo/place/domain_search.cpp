#include "topo/place/domain_search.h"

#include <algorithm>
#include <array>
#include <map>
#include <tuple>

#include "topo/place/pool_search.h"

namespace railyard::placing {
namespace {

/// The greedy search starts from so many seats, for as long as its work allows. That grows with the
/// map, as the time of Slurm's own search does.
constexpr std::size_t kMostSeeds = 8;
constexpr Work kSeedWorkPerNode = 64;
/// Among so few racks, all choices are tried after that, again within a limit.
constexpr std::size_t kFewRacks = 16;
constexpr Work kTrialWork = 1U << 17;
constexpr Work kWorkPerPart = 16;
/// A rack's first so many parts are tried in every order.
constexpr std::uint32_t kPermutedParts = 3;
constexpr std::array<std::uint32_t, kPermutedParts + 1> kOrdersOf = {1, 1, 2, 6};

}  // namespace

DomainSearch::DomainSearch(const RailMap& map, const Geometry& geometry)
    : map_(&map), geometry_(&geometry) {
  if (map.domains.empty()) return;
  std::map<std::pair<std::uint32_t, std::uint32_t>, std::vector<NodeId>> members;
  for (const NodeId node : geometry.order()) {
    if (const auto domain = map.at(node).domain) {
      members[{index_of(*domain), geometry.cell_of(node)}].push_back(node);
    }
  }
  part_of_.resize(map.nodes.size());
  sizes_.resize(map.domains.size());
  for (const auto& [place, nodes] : members) {
    for (const NodeId node : nodes) part_of_[index_of(node)] = parts_.size();
    sizes_[place.first] += nodes.size();
    parts_.push_back({.domain = place.first, .cell = place.second});
  }
  offered_.reserve(parts_.size());
  racks_.reserve(map.domains.size());
  pieces_.reserve(map.domains.size());
  seeds_.reserve(kOrdersOf.back() * map.domains.size());
  seats_.reserve(map.domains.size());
  best_seats_.reserve(map.domains.size());
  group_room_.resize(map.groups.size());
  pod_room_.resize(geometry.cells().back().pod + 1);
  ideals_.resize(map.nodes.size() + 1);
}

void DomainSearch::clear() {
  for (const std::uint32_t i : offered_) parts_[i] = {parts_[i].domain, parts_[i].cell};
  offered_.clear();
}

void DomainSearch::offer(NodeId node, bool forced, bool shared) {
  Part& part = parts_[part_of(node)];
  if (part.most++ == 0) offered_.push_back(part_of(node));
  part.least += forced ? 1 : 0;
  part.shared += shared ? 1 : 0;
}

/// False if a domain's forced nodes cannot be made up to whole segments.
bool DomainSearch::list_racks(std::uint32_t segment, std::span<const Preference> preferences) {
  std::ranges::sort(offered_, {}, [&](std::uint32_t i) {
    return std::tuple(parts_[i].domain, parts_[i].least == 0, ~parts_[i].most, i);
  });
  racks_.clear();
  for (std::uint32_t at = 0; at < offered_.size(); ++at) {
    const Part& part = parts_[offered_[at]];
    if (at == 0 || parts_[offered_[at - 1]].domain != part.domain) {
      racks_.push_back({.begin = at});
      if (!preferences.empty()) racks_.back().preference = preferences[part.domain];
    }
    Rack& rack = racks_.back();
    rack.end = at + 1;
    rack.least += part.least;
    rack.most += part.most;
    rack.shared += part.shared;
  }
  for (Rack& rack : racks_) {
    rack.least = (rack.least + segment - 1) / segment * segment;
    rack.most -= rack.most % segment;
  }
  return std::ranges::all_of(racks_, [](const Rack& rack) { return rack.least <= rack.most; });
}

std::uint32_t DomainSearch::nodes_in_segments(std::uint32_t segment) {
  list_racks(segment, {});
  std::uint32_t nodes = 0;
  for (const Rack& rack : racks_) nodes += rack.most;
  return nodes;
}

// No racks hold the job in fewer pieces than the largest do, nor in more even ones. Other racks
// may hold the same pieces, and the search chooses among those.
bool DomainSearch::cut_pieces(std::uint32_t count, std::uint32_t segment) {
  std::ranges::sort(racks_, {}, [](const Rack& rack) {
    return std::tuple(rack.least == 0, ~rack.most, rack.begin);
  });
  pieces_.clear();
  forced_racks_ = 0;
  std::uint32_t room = 0;
  std::uint32_t given = 0;
  for (const Rack& rack : racks_) {
    if (rack.least == 0 && room >= count) break;
    forced_racks_ += rack.least > 0 ? 1 : 0;
    pieces_.push_back(rack.least);
    room += rack.most;
    given += rack.least;
  }
  if (count % segment != 0 || given > count || room < count) return false;
  for (std::uint32_t level = segment; given < count; level += segment) {
    for (std::size_t i = 0; i < pieces_.size() && given < count; ++i) {
      if (pieces_[i] >= level || racks_[i].most < level) continue;
      pieces_[i] += segment;
      given += segment;
    }
  }
  if (pieces_.size() == forced_racks_) racks_.resize(forced_racks_);
  while (racks_.size() > pieces_.size() && racks_.back().most < pieces_.back()) racks_.pop_back();
  return true;
}

void DomainSearch::measure_room() {
  std::ranges::fill(group_room_, 0);
  std::ranges::fill(pod_room_, 0);
  const std::uint32_t largest = std::ranges::max(pieces_);
  for (const Rack& rack : racks_) {
    const Cell& cell = geometry_->cells()[parts_[offered_[rack.begin]].cell];
    group_room_[index_of(cell.group)] += std::min(rack.most, largest);
    pod_room_[cell.pod] += std::min(rack.most, largest);
  }
}

// Hops are concave in the takes, so the best way to draw on a rack empties its parts one by one.
void DomainSearch::for_each_seat(std::size_t piece, bool greedy, const auto& visit) {
  const bool forced = greedy && piece < forced_racks_;
  const std::uint32_t end = forced ? piece + 1 : racks_.size();
  for (std::uint32_t at = forced ? piece : 0; at < end; ++at) {
    const Rack& rack = racks_[at];
    if (rack.used || pieces_[piece] < rack.least || pieces_[piece] > rack.most) continue;
    const std::uint32_t orders = kOrdersOf[std::min(rack.end - rack.begin, kPermutedParts)];
    for (std::uint32_t order = 0; order < orders; ++order) {
      visit(Seat{at, order});
    }
  }
}

/// Sets the takes of the seat's parts, and returns the hops that they add.
std::int64_t DomainSearch::fill(Seat seat, std::uint32_t nodes) {
  const Rack& rack = racks_[seat.rack];
  const auto own = std::span(offered_).subspan(rack.begin, rack.end - rack.begin);
  for (const std::uint32_t i : own) nodes -= parts_[i].take = parts_[i].least;
  std::array<std::size_t, kPermutedParts> turns = {0, 1, 2};
  const std::size_t permuted = std::min(own.size(), turns.size());
  for (std::size_t turn = 0; nodes > 0; ++turn) {
    if (turn < permuted) {
      std::swap(turns[turn], turns[turn + seat.order % (permuted - turn)]);
      seat.order /= permuted - turn;
    }
    Part& part = parts_[own[turn < permuted ? turns[turn] : turn]];
    const std::uint32_t more = std::min(nodes, part.most - part.take);
    part.take += more;
    nodes -= more;
  }
  std::int64_t hops = 0;
  for (std::size_t a = 0; a < own.size(); ++a) {
    const Part& part = parts_[own[a]];
    hops += part.take * part.distance;
    for (std::size_t b = 0; b < a && part.take > 0; ++b) {
      const Part& other = parts_[own[b]];
      hops += std::int64_t{part.take} * other.take * geometry_->hops(part.cell, other.cell, rails_);
    }
  }
  work_ += kWorkPerPart * own.size();
  return hops;
}

/// `left` counts this piece's nodes and those of all after it.
DomainSearch::Promise DomainSearch::promise_of(Seat seat, std::size_t piece, std::uint32_t left) {
  const Rack& rack = racks_[seat.rack];
  const Cell& cell = geometry_->cells()[parts_[offered_[rack.begin]].cell];
  Promise promise{.hops = fill(seat, pieces_[piece]),
                  .beyond_pod = left - std::min(left, pod_room_[cell.pod]),
                  .beyond_group = left - std::min(left, group_room_[index_of(cell.group)]),
                  .preference = rack.preference};
  promise.preference.broken = pieces_[piece] - std::min(pieces_[piece], rack.shared);
  return promise;
}

/// Seats the piece, or with a sign of -1 takes it back.
void DomainSearch::sit(Seat seat, std::size_t piece, int sign) {
  Rack& rack = racks_[seat.rack];
  rack.used = sign > 0;
  seats_[piece] = seat;
  if (piece + 1 == pieces_.size()) return;
  fill(seat, pieces_[piece]);
  for (std::uint32_t own = rack.begin; own < rack.end; ++own) {
    const Part& taken = parts_[offered_[own]];
    if (taken.take == 0) continue;
    for (const Rack& other : racks_) {
      if (other.used || &other == &rack) continue;
      for (std::uint32_t at = other.begin; at < other.end; ++at) {
        Part& part = parts_[offered_[at]];
        part.distance +=
            std::int64_t{sign} * taken.take * geometry_->hops(taken.cell, part.cell, rails_);
      }
    }
    work_ += kWorkPerPart * racks_.size();
  }
}

DomainSearch::Tally DomainSearch::add(Tally tally, const Promise& promise) {
  return {tally.hops + promise.hops, tally.broken + promise.preference.broken,
          tally.room + promise.preference.room};
}

void DomainSearch::keep_if_best(const Tally& tally) {
  if (best_ && *best_ <= tally) return;
  best_ = tally;
  best_seats_.assign(seats_.begin(), seats_.end());
}

void DomainSearch::start_over() {
  for (Rack& rack : racks_) rack.used = false;
  for (const std::uint32_t i : offered_) {
    parts_[i].distance = 0;
    parts_[i].take = 0;
  }
}

// A rack that holds one piece holds all later ones, so there is always a seat.
void DomainSearch::grow_from(Seat first, std::uint32_t count) {
  start_over();
  Tally tally;
  std::uint32_t left = count;
  for (std::size_t piece = 0; piece < pieces_.size(); left -= pieces_[piece++]) {
    std::pair<Promise, Seat> next{{.hops = INT64_MAX}, first};
    const auto consider = [&](Seat seat) {
      const Promise promise = promise_of(seat, piece, left);
      if (promise < next.first) next = {promise, seat};
    };
    if (piece == 0) {
      consider(first);
    } else {
      for_each_seat(piece, true, consider);
    }
    tally = add(tally, next.first);
    sit(next.second, piece, 1);
  }
  keep_if_best(tally);
}

void DomainSearch::try_all(std::size_t piece, const Tally& tally) {
  if (piece == pieces_.size()) {
    if (std::ranges::all_of(std::span(racks_).first(forced_racks_), &Rack::used))
      keep_if_best(tally);
    return;
  }
  // Equal pieces are interchangeable, so they take their racks in order.
  const bool follows = piece > 0 && pieces_[piece] == pieces_[piece - 1];
  for_each_seat(piece, false, [&](Seat seat) {
    if (work_ > work_limit_ || (follows && seat.rack < seats_[piece - 1].rack)) return;
    const Tally next = add(tally, promise_of(seat, piece, 0));
    if (best_ && *best_ <= next) return;
    sit(seat, piece, 1);
    try_all(piece + 1, next);
    sit(seat, piece, -1);
  });
}

std::optional<Split> DomainSearch::solve(std::uint32_t count, std::uint32_t segment, RailMask rails,
                                         std::span<const Preference> preferences) {
  segment = std::max(segment, 1U);
  if (count == 0 || !list_racks(segment, preferences) || !cut_pieces(count, segment)) return {};
  rails_ = rails;
  best_.reset();
  seats_.resize(pieces_.size());
  measure_room();
  start_over();
  seeds_.clear();
  for_each_seat(0, true, [&](Seat seat) { seeds_.emplace_back(promise_of(seat, 0, count), seat); });
  const std::size_t seeds = std::min(seeds_.size(), pieces_.size() == 1 ? 1 : kMostSeeds);
  std::ranges::partial_sort(seeds_, seeds_.begin() + seeds, {}, [](const auto& seed) {
    return std::tie(seed.first, seed.second.rack, seed.second.order);
  });
  work_limit_ = work_ + kSeedWorkPerNode * part_of_.size();
  for (std::size_t i = 0; i < seeds && work_ < work_limit_; ++i) grow_from(seeds_[i].second, count);
  if (racks_.size() <= kFewRacks) {
    work_limit_ = work_ + kTrialWork;
    start_over();
    try_all(0, {});
  }

  start_over();
  Split split{.domains = static_cast<std::uint32_t>(pieces_.size()),
              .pair_hops = mean_hops(best_.value_or(Tally{}).hops, count, rails)};
  for (std::size_t piece = 0; piece < pieces_.size(); ++piece) {
    fill(best_seats_[piece], pieces_[piece]);
    split.unevenness += std::uint64_t{pieces_[piece]} * pieces_[piece];
  }
  return split;
}

std::optional<Split> DomainSearch::ideal(std::uint32_t count) {
  Split& known = ideals_[count];
  if (known.domains == 0) known = search_among(geometry_->order(), {}, count, 1).value_or(Split{});
  return known.domains == 0 ? std::nullopt : std::optional(known);
}

std::optional<Split> DomainSearch::ideal_among(std::span<const NodeId> permitted,
                                               std::span<const NodeId> required,
                                               std::uint32_t count, std::uint32_t segment) {
  const bool plain =
      permitted.size() == geometry_->order().size() && required.empty() && segment == 1;
  return plain ? ideal(count) : search_among(permitted, required, count, segment);
}

std::optional<Split> DomainSearch::search_among(std::span<const NodeId> permitted,
                                                std::span<const NodeId> required,
                                                std::uint32_t count, std::uint32_t segment) {
  std::optional<Split> best;
  for (std::uint32_t island = 0; island < map_->fabrics.size(); ++island) {
    const auto serves = [&](NodeId node) {
      return is_in_domain(node) && geometry_->cells()[geometry_->cell_of(node)].island == island;
    };
    if (!std::ranges::all_of(required, serves)) continue;
    clear();
    for (const NodeId node : permitted) {
      if (serves(node)) offer(node, false);
    }
    for (const NodeId node : required) {
      Part& part = parts_[part_of(node)];
      if (part.least == part.most) offer(node, false);
      ++part.least;
    }
    const std::optional<Split> split = solve(count, segment, geometry_->all_rails(), {});
    if (split && (!best || *split < *best)) best = split;
  }
  return best;
}

std::optional<Split> DomainSearch::split_of(std::span<const NodeId> nodes, std::uint32_t segment) {
  const auto in_domain = [&](NodeId node) { return is_in_domain(node); };
  if (nodes.empty() || !std::ranges::all_of(nodes, in_domain)) return std::nullopt;
  clear();
  for (const NodeId node : nodes) offer(node, true);
  if (!list_racks(std::max(segment, 1U), {})) return std::nullopt;
  Split split{.domains = static_cast<std::uint32_t>(racks_.size())};
  for (const Rack& rack : racks_) split.unevenness += std::uint64_t{rack.most} * rack.most;
  return split;
}

}  // namespace railyard::placing
