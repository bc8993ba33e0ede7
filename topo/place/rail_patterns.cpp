#include "topo/place/rail_patterns.h"

#include <algorithm>

namespace railyard::placing {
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
