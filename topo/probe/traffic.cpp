#include "topo/probe/traffic.h"

#include <algorithm>
#include <vector>

namespace railyard {
namespace {

class Stopwatch {
 public:
  double seconds() const {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

std::optional<double> small_write_latency_us(Endpoint& endpoint, double seconds) {
  std::vector<double> trips;
  const Stopwatch all;
  while (trips.size() < 3 || (trips.size() < 1000 && all.seconds() < seconds)) {
    const Stopwatch trip;
    endpoint.post_write(8);
    if (endpoint.complete() == 0) return std::nullopt;
    trips.push_back(trip.seconds());
  }
  const auto median = trips.begin() + trips.size() / 2;
  std::nth_element(trips.begin(), median, trips.end());
  return *median / 2 * 1e6;
}

// The window opens with the writes that have ended. A fast link fills the queue within a few
// milliseconds, and a slow one is never left with seconds of writes to drain.
std::optional<double> stream_gbps(Endpoint& endpoint, double seconds) {
  std::size_t posted = 0;
  std::size_t ended = 0;
  const Stopwatch stream;
  for (bool sending = true; sending || ended < posted; sending = stream.seconds() < seconds) {
    const std::size_t window = std::min(2 + ended / 8, Endpoint::kQueueDepth);
    for (; sending && posted - ended < window; ++posted) {
      endpoint.post_write(Endpoint::kMessageBytes);
    }
    const std::size_t count = endpoint.complete();
    if (count == 0) return std::nullopt;
    ended += count;
  }
  return ended * Endpoint::kMessageBytes * 8e-9 / stream.seconds();
}

}  // namespace

Direction send_traffic(Endpoint& endpoint, double seconds) {
  const auto latency_us = small_write_latency_us(endpoint, std::min(seconds / 10, 0.02));
  if (!latency_us) return {Delivery::Dead};
  const auto gbps = stream_gbps(endpoint, seconds);
  if (!gbps) return {Delivery::Dead};
  endpoint.post_read();
  if (endpoint.complete() == 0) return {Delivery::Dead};
  if (!endpoint.read_matches_pattern()) return {Delivery::Corrupt};
  return {Delivery::Carried, *gbps, *latency_us};
}

}  // namespace railyard
