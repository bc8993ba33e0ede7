#pragma once

#include <iterator>

namespace railyard {

/// Bisects `values`, which must not be empty, for the first that `serves`. It calls that at most
/// `steps` times, and so may give a later one. The last value is taken to serve without a call.
template <typename Values, typename Serves>
auto first_that_serves(const Values& values, int steps, Serves serves) {
  auto early = values.begin();
  auto late = std::prev(values.end());
  for (; steps > 0 && early < late; --steps) {
    const auto middle = early + (late - early) / 2;
    serves(*middle) ? late = middle : early = middle + 1;
  }
  return *late;
}

}  // namespace railyard
