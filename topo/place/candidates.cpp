#include "topo/place/candidates.h"

#include <algorithm>
#include <bit>
#include <map>

namespace railyard::placing {
namespace {

/// What a node counts for that falls idle at once. It stays below 1, since it is not idle yet.
constexpr float kRoomOfBusyNode = 0.25;

/// In the units of packing_loss, where a free half of an 8-GPU node is worth 16. Replays give about
/// the same results over a wide range of each.
constexpr float kWasteOfOverhang = 16;
constexpr float kWasteOfRoom = 1;

/// A node that backfill plans for a queued job counts for more than any block, as room and as
/// waste.
constexpr float kWorthOfPlannedNode = 1000;

/// There are 70 ways to take 4 of 8.
constexpr std::size_t kMaxPatterns = 80;
constexpr std::uint32_t kMaxPatternTries = 4096;
/// Nodes whose free GPUs are like none of the first so many kinds suggest no pattern.
constexpr std::size_t kMaxKindsOfNode = 512;

/// Up to minutes, and from half an hour on to half hours, so that jobs which end about together
/// tie.
float rounded_time(Seconds time) {
  return static_cast<float>(time > 1800 ? (time + 1799) / 1800 * 1800
                                        : (std::max<Seconds>(time, 1) + 59) / 60 * 60);
}

/// The larger of the nodes that the NVLink domains have in whole segments, and those that the
/// groups have outside any domain.
std::uint32_t nodes_in_segments(const Offer& offer, std::uint32_t segment) {
  std::map<std::pair<bool, std::size_t>, std::uint32_t> sizes;
  for_each_run(std::span(offer.candidates), &Candidate::cell, [&](std::span<const Candidate> run) {
    const Cell& cell = offer.geometry.cells()[run.front().cell];
    sizes[{cell.domain.has_value(), cell.domain ? index_of(*cell.domain) : index_of(cell.group)}] +=
        run.size();
  });
  std::array<std::uint32_t, 2> nodes{};
  for (const auto& [place, size] : sizes) nodes[place.first ? 1 : 0] += size - size % segment;
  return std::ranges::max(nodes);
}

/// The longest unbroken run of candidates that holds all the forced ones.
std::uint32_t longest_run(const Offer& offer) {
  const auto all_forced = std::ranges::count_if(offer.candidates, &Candidate::forced);
  std::uint32_t longest = 0;
  std::uint32_t run = 0;
  std::uint32_t forced = 0;
  for (const NodeId node : offer.problem.request.consecutive) {
    const Candidate* found = offer.find(node);
    run = found != nullptr ? run + 1 : 0;
    forced = found != nullptr ? forced + (found->forced ? 1 : 0) : 0;
    if (forced == all_forced) longest = std::max(longest, run);
  }
  return longest;
}

struct PatternSearch {
  struct Kind {
    RailPattern free = 0;
    std::uint32_t nodes = 0;
  };

  // With a hash table, since this runs for every candidate.
  void count(std::span<const Candidate> candidates) {
    kinds.resize(std::min(2 * kMaxKindsOfNode, std::bit_ceil(2 * candidates.size())));
    const std::size_t mask = kinds.size() - 1;
    std::size_t distinct = 0;
    for (const Candidate& candidate : candidates) {
      std::size_t slot = ((candidate.pattern * 0x9e3779b97f4a7c15U) >> 40) & mask;
      while (kinds[slot].nodes != 0 && kinds[slot].free != candidate.pattern)
        slot = (slot + 1) & mask;
      if (kinds[slot].nodes == 0 && ++distinct > kinds.size() / 2) continue;
      kinds[slot] = {candidate.pattern, kinds[slot].nodes + 1};
    }
    std::erase_if(kinds, [](const Kind& kind) { return kind.nodes == 0; });
  }

  bool is_common(RailPattern pattern) {
    ++tries;
    std::uint32_t nodes = 0;
    for (auto kind = kinds.begin(); kind != kinds.end() && nodes < needed; ++kind) {
      if (has_all(kind->free, pattern)) nodes += kind->nodes;
    }
    return nodes >= needed;
  }

  void keep(RailPattern pattern) {
    if (found.size() < kMaxPatterns && std::ranges::count(found, pattern) == 0)
      found.push_back(pattern);
  }

  /// Keeps the common patterns that add `missing` GPUs of `open` to `pattern`.
  void extend(RailPattern pattern, RailPattern open, std::uint32_t missing) {
    if (missing == 0) return keep(pattern);
    while (count_bits(open) >= missing && tries < kMaxPatternTries && found.size() < kMaxPatterns) {
      const RailPattern next = lowest_bits(open, 1);
      open ^= next;
      // A rail's second GPU comes only after its first.
      if (has_all(pattern, next >> rails) && is_common(pattern | next)) {
        extend(pattern | next, open, missing - 1);
      }
    }
  }

  std::uint32_t rails = 0;
  std::uint32_t needed = 0;
  std::uint32_t tries = 0;
  std::vector<Kind> kinds;
  std::vector<RailPattern> found;
};

}  // namespace

Packing::Packing(const Geometry& geometry, const Problem& problem)
    : geometry_(geometry),
      problem_(problem),
      groups_(geometry.map().groups.size()),
      domains_(geometry.map().domains.size()) {}

float Packing::ratio(const NodeState& state) const {
  const Request& request = problem_.request;
  return rounded_time(state.busy_until - request.now) / rounded_time(request.time_limit);
}

float Packing::mismatch(const NodeState& state) const {
  const float share = ratio(state);
  return 1 - (share > 1 ? 1 / share : share);
}

// On a shared node, a job also wastes the time for which it keeps that node from falling idle, and
// the more so in a group that could become a large free block.
float Packing::waste(NodeId node, GpuMask gpus) const {
  const NodeState& state = problem_.state(node);
  const float loss = static_cast<float>(packing_loss(state.free_gpus, gpus)) +
                     (state.planned ? kWorthOfPlannedNode : 0);
  if (state.busy_until == 0) return loss;
  return loss + kWasteOfOverhang * overhang(state) +
         kWasteOfRoom * of(geometry_.cell_of(node)).room;
}

Preference Packing::weigh(std::span<const NodeId> nodes, const Uplinks& uplinks) const {
  const Request& request = problem_.request;
  Preference preference{
      .foreign = !request.last_run.empty() &&
                 std::ranges::none_of(nodes, [&](NodeId node) { return request.ran_on(node); }),
      .crowding = -uplinks.capacity};
  const GroupId group = geometry_.cell_of(nodes.front()).group;
  if (problem_.state(group).is_empty &&
      std::ranges::equal(nodes, geometry_.map().at(group).nodes)) {
    preference.room = problem_.state(nodes.front()).can_serve(request) ? nodes.size() : 0;
    return preference;
  }
  // Neighbors are often alike, so what takes long is worked out only where they differ.
  NodeState last;
  float room = 0;
  float apart = 0;
  for (const NodeId node : nodes) {
    const NodeState& state = problem_.state(node);
    const bool busy = state.busy_until > 0;
    if (state.busy_until != last.busy_until || (!busy && !has_same_room(state, last))) {
      last = state;
      const bool idle = state.can_serve(request) && is_idle(state);
      room = busy ? kRoomOfBusyNode * overhang(state) : static_cast<float>(idle);
      apart = busy ? mismatch(state) : 0;
    }
    preference.room += state.planned ? kWorthOfPlannedNode : room;
    preference.mismatch += apart;
    if (state.loads_uplinks) preference.crowding += uplinks.per_node;
  }
  return preference;
}

void Packing::count_newcomers(std::span<const NodeId> nodes, Objective& merit) const {
  if (problem_.request.last_run.empty()) return;
  merit.newcomers = std::ranges::count_if(nodes, [&](NodeId node) { return !is_survivor(node); });
  merit.foreigners = std::ranges::count_if(
      nodes, [&](NodeId node) { return of(geometry_.cell_of(node)).foreign; });
}

const Preference& Packing::of_group(GroupId group) const {
  std::optional<Preference>& known = groups_[index_of(group)];
  if (!known) known = weigh(geometry_.map().at(group).nodes, geometry_.uplinks_of(group));
  return *known;
}

const Preference& Packing::of(const Cell& cell) const {
  if (!cell.domain) return of_group(cell.group);
  std::optional<Preference>& known = domains_[index_of(*cell.domain)];
  if (!known) known = weigh(geometry_.nodes_of(*cell.domain), {});
  return *known;
}

Offer::Offer(const Geometry& all, const Problem& asked, const Packing& gaps,
             std::span<const Cell> cells)
    : geometry(all), problem(asked), packing(gaps) {
  const std::uint32_t needed = problem.request.least_gpus();
  candidates.reserve(cells.back().end - cells.front().begin);
  for (const Cell& cell : cells) {
    if (problem.state(cell.group).most_free_gpus < needed) continue;
    const std::size_t before = candidates.size();
    for (const NodeId node : geometry.nodes_of(cell)) {
      const NodeState& state = problem.state(node);
      if (!state.can_serve(problem.request)) continue;
      const NodeRails& rails = geometry.rail_table().of(node);
      whole_nodes &= needed == 0 || needed >= state.gpu_count;
      candidates.push_back({.node = node,
                            .cell = static_cast<std::uint32_t>(&cell - geometry.cells().data()),
                            .pattern = rails.pattern(state.gpu_count, state.free_gpus),
                            .weight = state.weight,
                            .free_gpus = static_cast<std::uint8_t>(count_bits(state.free_gpus)),
                            .idle = Packing::is_idle(state),
                            .plain = rails.is_sound() && state.nvlink_islands.empty()});
    }
    any_in_domain |= cell.domain && candidates.size() > before;
  }
  for (const NodeId node : problem.request.required) {
    const Candidate* found = find(node);
    if (found == nullptr) {
      candidates.clear();
      return;
    }
    candidates[found - candidates.data()].forced = true;
  }
}

const Candidate* Offer::find(NodeId node) const {
  if (index_of(node) >= geometry.order().size()) return nullptr;
  const auto found = std::ranges::lower_bound(
      candidates, std::pair(geometry.cell_number(node), node), {},
      [](const Candidate& each) { return std::pair(each.cell, each.node); });
  return found != candidates.end() && found->node == node ? &*found : nullptr;
}

std::uint32_t Offer::most_nodes() const {
  const Request& request = problem.request;
  std::uint32_t nodes = std::min<std::size_t>(candidates.size(), request.max_nodes);
  if (!request.consecutive.empty()) {
    nodes = std::min(nodes, longest_run(*this));
  } else if (request.segment > 1) {
    nodes = std::min(nodes - nodes % request.segment, nodes_in_segments(*this, request.segment));
  }
  return nodes < request.min_nodes ? 0 : nodes;
}

std::uint32_t Offer::keep_lightest(std::uint32_t count, bool force) {
  const std::uint32_t first = candidates.front().weight;
  if (std::ranges::all_of(candidates, [&](const auto& each) { return each.weight == first; })) {
    return first;
  }
  std::vector<std::uint32_t> weights;
  for (const Candidate& candidate : candidates) {
    if (!candidate.forced) weights.push_back(candidate.weight);
  }
  const std::size_t forced = candidates.size() - weights.size();
  if (forced >= count) return 0;
  const auto last = weights.begin() + (count - forced - 1);
  std::ranges::nth_element(weights, last);
  const std::uint32_t limit = *last;
  std::erase_if(candidates, [&](const Candidate& c) { return !c.forced && c.weight > limit; });
  for (Candidate& candidate : candidates) candidate.forced |= force && candidate.weight < limit;
  return limit;
}

std::vector<CommonPattern> Offer::common_patterns(std::uint32_t nodes) const {
  PatternSearch search{.rails = geometry.rail_table().rails(), .needed = nodes};
  search.count(candidates);
  const std::uint32_t gpus = problem.request.gpus_per_node;
  const NodeId model = candidates.front().node;
  const NodeRails& rails = geometry.rail_table().of(model);
  const auto gpu_count = std::min<std::uint32_t>(problem.state(model).gpu_count, kMaxGpusPerNode);
  for (std::uint32_t first = 0; first + gpus <= gpu_count; first += std::bit_ceil(gpus)) {
    const RailPattern block = rails.pattern(gpu_count, first_bits(gpus) << first);
    if (count_bits(block) == gpus && search.is_common(block)) search.keep(block);
  }
  RailPattern open = 0;
  for (const PatternSearch::Kind& kind : search.kinds) open |= kind.free;
  const std::vector<RailPattern> blocks = search.found;
  search.extend(0, open, gpus);
  std::vector<CommonPattern> patterns;
  patterns.reserve(search.found.size());
  for (const RailPattern pattern : search.found) {
    const auto covers = [&](RailPattern block) {
      return std::ranges::all_of(search.kinds, [&](const PatternSearch::Kind& kind) {
        return has_all(kind.free, block) || !has_all(kind.free, pattern);
      });
    };
    patterns.push_back(
        {pattern, patterns.size() >= blocks.size() && std::ranges::any_of(blocks, covers)});
  }
  return patterns;
}

}  // namespace railyard::placing
