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

std::size_t queue_pairs_that_deliver(Endpoint& endpoint) {
  for (std::size_t pair = 0; pair < kQueuePairs; ++pair) endpoint.post_write(pair, 8);
  std::size_t ended = 0;
  for (std::size_t count = 1; count > 0 && ended < kQueuePairs; ended += count) {
    count = endpoint.complete().size();
  }
  return ended;
}

std::optional<double> small_write_latency_us(Endpoint& endpoint, double seconds) {
  std::vector<double> trips;
  const Stopwatch all;
  while (trips.size() < 3 || (trips.size() < 1000 && all.seconds() < seconds)) {
    const Stopwatch trip;
    endpoint.post_write(0, 8);
    if (endpoint.complete().empty()) return std::nullopt;
    trips.push_back(trip.seconds());
  }
  const auto median = trips.begin() + trips.size() / 2;
  std::nth_element(trips.begin(), median, trips.end());
  return *median / 2 * 1e6;
}

// The window opens with the writes that have ended. A fast link fills the queues within a few
// milliseconds, and a slow one is never left with seconds of writes to drain. Each write goes to
// the shortest queue, so a bond is filled however unevenly its members share the queue pairs.
std::optional<WriteCounts> stream(Endpoint& endpoint, double seconds) {
  // The writes under way, then all writes.
  std::array<std::pair<std::size_t, std::size_t>, kQueuePairs> queues{};
  std::size_t posted = 0;
  std::size_t ended = 0;
  const Stopwatch watch;
  for (bool sending = true; sending || ended < posted; sending = watch.seconds() < seconds) {
    const std::size_t window = std::min(2 + ended / 8, Endpoint::kQueueDepth);
    for (; sending && posted - ended < window; ++posted) {
      const auto shortest = std::ranges::min_element(queues);
      endpoint.post_write(shortest - queues.begin(), Endpoint::kMessageBytes);
      ++shortest->first;
      ++shortest->second;
    }
    const std::span<const ibv_wc> writes = endpoint.complete();
    if (writes.empty()) return std::nullopt;
    for (const ibv_wc& write : writes) --queues.at(write.wr_id).first;
    ended += writes.size();
  }
  WriteCounts counts{};
  std::ranges::transform(queues, counts.begin(), [](const auto& queue) { return queue.second; });
  return counts;
}

}  // namespace

// On a sound bond of two, even a queue pair of the more crowded member gets half of the mean.
Direction rate_of(const WriteCounts& writes, double seconds) {
  std::size_t all = 0;
  std::size_t fewest = SIZE_MAX;
  for (const std::size_t count : writes) {
    all += count;
    // A slow link's stream ends before each has had its turn.
    if (count > 0) fewest = std::min(fewest, count);
  }
  const std::size_t counted = std::min(all, 2 * kQueuePairs * fewest);
  return {.delivery = Delivery::Carried,
          .gbps = counted * Endpoint::kMessageBytes * 8e-9 / seconds,
          .uneven = counted < all};
}

Direction send_traffic(Endpoint& endpoint, double seconds) {
  const std::size_t delivering = queue_pairs_that_deliver(endpoint);
  if (delivering < kQueuePairs) return {.delivery = Delivery::Dead, .uneven = delivering > 0};
  const auto latency_us = small_write_latency_us(endpoint, std::min(seconds / 10, 0.02));
  if (!latency_us) return {Delivery::Dead};
  const Stopwatch watch;
  const auto writes = stream(endpoint, seconds);
  if (!writes) return {Delivery::Dead};
  Direction direction = rate_of(*writes, watch.seconds());
  direction.latency_us = *latency_us;
  endpoint.post_read();
  if (endpoint.complete().empty()) return {Delivery::Dead};
  return endpoint.read_matches_pattern() ? direction : Direction{Delivery::Corrupt};
}

}  // namespace railyard
