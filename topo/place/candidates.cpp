#include "topo/place/candidates.h"

#include <algorithm>
#include <tuple>

namespace railyard::placing {
namespace {

/// What a node counts for that falls idle at once. It stays below 1, since it is not idle yet.
constexpr float kRoomOfBusyNode = 0.25;

}  // namespace

CandidateList::CandidateList(const RailMap& map, const Geometry& geometry,
                             const RailTable& rail_table)
    : geometry_(&geometry), rail_table_(&rail_table), preferences_(map.groups.size()) {
  candidates_.reserve(map.nodes.size());
  weights_.reserve(map.nodes.size());
  uplinks_.reserve(map.groups.size());
  for (const Group& group : map.groups) {
    Uplinks& uplinks = uplinks_.emplace_back();
    for (const std::optional<SwitchId>& leaf : group.leaves) {
      if (!leaf) continue;
      const auto rails_on_it = std::count(group.leaves.begin(), group.leaves.end(), leaf);
      uplinks.capacity += map.at(*leaf).uplink_gbps / rails_on_it;
      uplinks.per_node += map.at(*leaf).downlink_gbps / rails_on_it;
    }
    uplinks.per_node /= std::max<std::size_t>(group.nodes.size(), 1);
  }
  if (map.domains.empty()) return;
  domain_preferences_.resize(map.domains.size() + 1);
  domain_of_.reserve(map.nodes.size());
  for (const Node& node : map.nodes) {
    domain_of_.push_back(node.domain ? index_of(*node.domain) : map.domains.size());
  }
}

bool CandidateList::take(const Request& request, std::span<const NodeState> states,
                         std::uint32_t begin, std::uint32_t end) {
  candidates_.clear();
  whole_nodes_ = true;
  for (std::uint32_t cell = begin; cell < end; ++cell) {
    const std::size_t group = index_of(geometry_->cells()[cell].group);
    preferences_[group] = {.crowding = -uplinks_[group].capacity};
  }
  for (std::uint32_t cell = begin; cell < end; ++cell) take_cell(request, states, cell);
  if (!domain_of_.empty()) weigh_domains(request, states);
  return force_required(request.required);
}

void CandidateList::weigh_domains(const Request& request, std::span<const NodeState> states) {
  std::ranges::fill(domain_preferences_, Preference{});
  const EndTimes ends(request);
  for (std::size_t node = 0; node < states.size(); ++node) {
    if (states[node].busy_until == 0) continue;
    Preference& preference = domain_preferences_[domain_of_[node]];
    preference.room += kRoomOfBusyNode * ends.overhang(states[node]);
    preference.mismatch += ends.mismatch(states[node]);
  }
  any_in_domain_ = false;
  for (Candidate& candidate : candidates_) {
    const std::uint32_t domain = domain_of_[index_of(candidate.node)];
    candidate.in_domain = domain + 1 < domain_preferences_.size();
    any_in_domain_ = any_in_domain_ || candidate.in_domain;
    domain_preferences_[domain].room += candidate.idle ? 1 : 0;
  }
}

void CandidateList::take_cell(const Request& request, std::span<const NodeState> states,
                              std::uint32_t cell) {
  const Cell& place = geometry_->cells()[cell];
  Preference preference = preferences_[index_of(place.group)];
  const EndTimes ends(request);
  Seconds last_end = 0;
  float overhang = 0;
  float mismatch = 0;
  const std::uint32_t needed = request.gpus_per_node == kAllGpus ? 0 : request.gpus_per_node;
  for (const NodeId node : geometry_->order().subspan(place.begin, place.end - place.begin)) {
    const NodeState& state = states[index_of(node)];
    if (state.loads_uplinks) preference.crowding += uplinks_[index_of(place.group)].per_node;
    if (state.busy_until > 0) {
      // Neighbors often run the same job, and these figures take several divisions.
      if (state.busy_until != last_end) {
        last_end = state.busy_until;
        overhang = ends.overhang(state);
        mismatch = ends.mismatch(state);
      }
      preference.room += kRoomOfBusyNode * overhang;
      preference.mismatch += mismatch;
    }
    if (!state.usable) continue;
    const std::uint8_t free_gpus = count_bits(state.free_gpus);
    if (free_gpus < needed) continue;
    const NodeRails& node_rails = rail_table_->of(node);
    const bool idle = state.busy_until == 0 &&
                      (state.eligible_gpus == 0 ? free_gpus >= state.gpu_count
                                                : state.free_gpus == state.eligible_gpus);
    const bool in_part = needed > 0 && needed < state.gpu_count;
    preference.room += idle ? 1 : 0;
    whole_nodes_ = whole_nodes_ && !in_part;
    candidates_.push_back({.node = node,
                           .cell = cell,
                           .pattern = node_rails.pattern(state.gpu_count, state.free_gpus),
                           .weight = state.weight,
                           .free_gpus = free_gpus,
                           .idle = idle,
                           .plain = node_rails.is_sound() && state.nvlink_islands.empty()});
  }
  preferences_[index_of(place.group)] = preference;
}

bool CandidateList::force_required(std::span<const NodeId> required) {
  const auto precedes = [&](const Candidate& candidate, NodeId node) {
    return std::pair(candidate.cell, candidate.node) < std::pair(geometry_->cell_of(node), node);
  };
  for (const NodeId node : required) {
    if (index_of(node) >= geometry_->order().size()) return false;
    const auto found = std::lower_bound(candidates_.begin(), candidates_.end(), node, precedes);
    if (found == candidates_.end() || found->node != node) return false;
    found->forced = true;
  }
  return true;
}

std::uint32_t CandidateList::keep_lightest(std::uint32_t count, bool force) {
  const std::uint32_t first = candidates_.front().weight;
  const auto as_first = [&](const Candidate& candidate) { return candidate.weight == first; };
  if (std::all_of(candidates_.begin(), candidates_.end(), as_first)) return first;
  weights_.clear();
  for (const Candidate& candidate : candidates_) {
    if (!candidate.forced) weights_.push_back(candidate.weight);
  }
  const std::size_t forced = candidates_.size() - weights_.size();
  if (forced >= count) return 0;
  const auto last = weights_.begin() + (count - forced - 1);
  std::nth_element(weights_.begin(), last, weights_.end());
  const std::uint32_t limit = *last;
  std::erase_if(candidates_, [&](const Candidate& c) { return !c.forced && c.weight > limit; });
  for (Candidate& candidate : candidates_) {
    candidate.forced = candidate.forced || (force && candidate.weight < limit);
  }
  return limit;
}

namespace {

/// There are 70 ways to take 4 of 8.
constexpr std::size_t kMaxPatterns = 80;
constexpr std::uint32_t kMaxPatternTries = 4096;

}  // namespace

PatternFinder::PatternFinder(const RailTable& rail_table) : rail_table_(&rail_table) {
  found_.reserve(kMaxPatterns);
}

void PatternFinder::count(std::span<const Candidate> candidates) {
  // A small table for a small cluster, since clearing it would take longer than the search.
  const std::size_t size = std::min(tallies_.size(), std::bit_ceil(2 * candidates.size()));
  std::fill_n(tallies_.begin(), size, Tally{});
  distinct_ = 0;
  for (const Candidate& candidate : candidates) {
    std::size_t slot = ((candidate.pattern * 0x9e3779b97f4a7c15U) >> 40) & (size - 1);
    while (tallies_[slot].nodes != 0 && tallies_[slot].pattern != candidate.pattern) {
      slot = (slot + 1) & (size - 1);
    }
    if (tallies_[slot].nodes == 0) {
      if (distinct_ == size / 2) continue;
      ++distinct_;
    }
    tallies_[slot] = {candidate.pattern, tallies_[slot].nodes + 1};
  }
  std::partition(tallies_.begin(), tallies_.begin() + size, [](Tally t) { return t.nodes != 0; });
}

bool PatternFinder::is_common(RailPattern pattern) {
  ++tries_;
  std::uint32_t nodes = 0;
  for (std::size_t i = 0; i < distinct_ && nodes < needed_; ++i) {
    if (has_all(tallies_[i].pattern, pattern)) nodes += tallies_[i].nodes;
  }
  return nodes >= needed_;
}

void PatternFinder::keep(RailPattern pattern) {
  if (found_.size() < kMaxPatterns && std::count(found_.begin(), found_.end(), pattern) == 0) {
    found_.push_back(pattern);
  }
}

void PatternFinder::extend(RailPattern pattern, RailPattern open, std::uint32_t missing) {
  if (missing == 0) return keep(pattern);
  while (count_bits(open) >= missing && tries_ < kMaxPatternTries && found_.size() < kMaxPatterns) {
    const RailPattern next = lowest_bits(open, 1);
    open ^= next;
    // A rail's second GPU comes only after its first.
    if (has_all(pattern, next >> rail_table_->rails()) && is_common(pattern | next)) {
      extend(pattern | next, open, missing - 1);
    }
  }
}

std::span<const RailPattern> PatternFinder::find(std::span<const Candidate> candidates,
                                                 std::span<const NodeState> states,
                                                 std::uint32_t gpus, std::uint32_t nodes) {
  count(candidates);
  found_.clear();
  needed_ = nodes;
  tries_ = 0;
  const NodeId model = candidates.front().node;
  const std::uint32_t gpu_count =
      std::min<std::uint32_t>(states[index_of(model)].gpu_count, kMaxGpusPerNode);
  for (std::uint32_t first = 0; first + gpus <= gpu_count; first += std::bit_ceil(gpus)) {
    const RailPattern block = rail_table_->of(model).pattern(gpu_count, first_bits(gpus) << first);
    if (count_bits(block) == gpus && is_common(block)) keep(block);
  }
  RailPattern open = 0;
  for (std::size_t i = 0; i < distinct_; ++i) open |= tallies_[i].pattern;
  extend(0, open, gpus);
  return found_;
}

}  // namespace railyard::placing
