// When running jobs will end. Most end long before their time limits, so this learns from the jobs
// that have ended what share of its limit a job uses.
#pragma once

#include <array>
#include <cstddef>

#include "topo/place/request.h"

namespace railyard {

class EndGuess {
 public:
  void learn(Seconds ran, Seconds limit);

  /// Of a job that is still running at `now`, and reaches its limit at `end`. It is `end` itself
  /// until enough jobs have got as far into their limits, and for a job with no limit.
  Seconds likely_end(Seconds start, Seconds end, Seconds now) const;

 private:
  static constexpr std::size_t kSteps = 64;

  /// How many jobs used at least so many steps of their limits. Old ones count for less.
  std::array<float, kSteps + 1> reached_{};
};

}  // namespace railyard
