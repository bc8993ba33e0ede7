// Few pair hops where distances are measured: Dragonfly+, tori, irregular fabrics, crossed cables.
#pragma once

#include <span>
#include <vector>

#include "topo/place/geometry.h"

namespace railyard::placing {

/// Finding the minimum is NP-hard. This grows a placement from each of the largest pools in turn,
/// and moves nodes between pools while that helps, for as long as its budget of work lasts.
class GraphSearch {
 public:
  explicit GraphSearch(const Geometry& geometry);

  /// Sets the pools' `take` to a total of `count`, which must lie between the totals of `least` and
  /// `most`.
  Work solve(std::span<Pool> pools, std::uint32_t count, RailMask rails);
  /// Starts from the pools' `take`, and changes it only for fewer hops.
  Work improve(std::span<Pool> pools, RailMask rails);

 private:
  void start(std::span<Pool> pools, RailMask rails);
  void clear();
  void add(std::size_t pool, std::int64_t nodes);
  void grow(std::uint32_t missing);
  bool exchange();

  const Geometry* geometry_;
  std::span<Pool> pools_;
  RailMask rails_ = 0;
  Work work_ = 0;
  /// Over all pairs of the nodes taken.
  std::int64_t hops_ = 0;
  /// From one node of each pool to all the nodes taken.
  std::vector<std::int64_t> pull_;
  std::vector<std::uint32_t> seeds_;
  std::vector<std::uint32_t> best_;
};

}  // namespace railyard::placing
