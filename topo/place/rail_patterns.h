// The sets of rails on which a part-node job could be aligned.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "topo/place/candidates.h"
#include "topo/place/node_rails.h"

namespace railyard::placing {

class PatternFinder {
 public:
  explicit PatternFinder(const RailTable& rail_table);

  /// Patterns of `gpus` GPUs that at least `nodes` candidates have free, those of a node's halves,
  /// quarters and pairs first. With up to 8 GPUs in a node these are all that there are; with more,
  /// the list and the search for it are cut short. Valid until the next call.
  std::span<const RailPattern> find(std::span<const Candidate> candidates,
                                    std::span<const NodeState> states, std::uint32_t gpus,
                                    std::uint32_t nodes);

  /// Whether all candidates of the last call had the same GPUs free.
  bool all_alike() const { return distinct_ == 1; }

 private:
  struct Tally {
    RailPattern pattern = 0;
    std::uint32_t nodes = 0;
  };

  void count(std::span<const Candidate> candidates);
  bool is_common(RailPattern pattern);
  void keep(RailPattern pattern);
  void extend(RailPattern pattern, RailPattern open, std::uint32_t missing);

  const RailTable* rail_table_;
  /// A hash table while counting; then its first `distinct_` entries hold the counts.
  std::array<Tally, 1024> tallies_;
  std::size_t distinct_ = 0;
  std::uint32_t needed_ = 0;
  std::uint32_t tries_ = 0;
  std::vector<RailPattern> found_;
};

}  // namespace railyard::placing
