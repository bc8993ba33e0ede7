// Ports' error counters, through libibmad. It only ever sends Get, so it resets nothing.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "topo/health/cable_history.h"
#include "topo/source/ib/scan.h"

namespace railyard {

struct PortAddress {
  std::uint16_t lid = 0;
  std::uint16_t port = 0;
};

/// Reads the 64-bit counters of a device that has them. Sends one query at a time, at most
/// `per_second` a second, from a child process, and stops when `budget` is spent. Gives an entry
/// for each port that it came to, in order; that of a port which did not answer is empty. Throws
/// std::runtime_error when the subnet cannot be reached at all.
std::vector<std::optional<CounterReading>> read_error_counters(const LocalPort& via,
                                                               std::span<const PortAddress> ports,
                                                               std::uint32_t per_second,
                                                               std::chrono::milliseconds budget);

}  // namespace railyard
