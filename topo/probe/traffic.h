// The test of one direction of one pair of ports.
#pragma once

#include "topo/health/probe_evidence.h"
#include "topo/probe/endpoint.h"

namespace railyard {

struct Direction {
  Delivery delivery = Delivery::Untested;
  double gbps = 0;
  /// Half the median time from posting a small write to its acknowledgment.
  double latency_us = 0;
  /// As in Measurement.
  bool uneven = false;
};

/// The large writes that each queue pair carried.
using WriteCounts = std::array<std::size_t, kQueuePairs>;

/// A job spreads its traffic evenly over its queue pairs and waits for the slowest. So where one
/// lags further than a sound bond explains, it sets the rate.
Direction rate_of(const WriteCounts& writes, double seconds);

/// Tries every queue pair, times small writes, streams large ones for about `seconds`, then reads
/// back what arrived and compares it. Both ends must be connected.
Direction send_traffic(Endpoint& endpoint, double seconds);

}  // namespace railyard
