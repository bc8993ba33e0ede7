#include "topo/place/end_guess.h"

#include <algorithm>

namespace railyard {
namespace {

/// A job that fails as it starts says nothing about one that has been running for a while.
constexpr Seconds kShortestLesson = 300;
constexpr float kFewestJobs = 20;
/// When so many have been seen, each counts for half.
constexpr float kMostJobs = 4000;
/// The guess is the time by which this share of such jobs have ended.
constexpr float kEndedShare = 0.7F;

}  // namespace

void EndGuess::learn(Seconds ran, Seconds limit) {
  if (ran < kShortestLesson || limit <= 0 || limit >= kForever / 2) return;
  const std::size_t steps = std::min(ran, limit) * kSteps / limit;
  for (std::size_t step = 0; step <= steps; ++step) ++reached_[step];
  if (reached_[0] < kMostJobs) return;
  for (float& jobs : reached_) jobs /= 2;
}

Seconds EndGuess::likely_end(Seconds start, Seconds end, Seconds now) const {
  if (end >= kForever || now < start || now >= end) return end;
  const Seconds limit = end - start;
  const auto* here = reached_.begin() + (now - start) * kSteps / limit;
  if (*here < kFewestJobs) return end;
  const float left = *here * (1 - kEndedShare);
  const auto* then = std::partition_point(here, reached_.end(), [&](float n) { return n > left; });
  return std::clamp(start + limit * (then - reached_.begin()) / Seconds{kSteps}, now + 1, end);
}

}  // namespace railyard
