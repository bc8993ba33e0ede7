// What successive scans and counter readings have shown about each cable.
#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "topo/model/cabling.h"

namespace railyard {

struct CableEnd {
  Guid device{};
  std::uint16_t port = 0;
  /// Zero on a switch.
  Guid port_guid{};
  auto operator<=>(const CableEnd&) const = default;  // NOLINT(modernize-use-nullptr)
};

/// The lesser end comes first.
using Cable = std::array<CableEnd, 2>;

Cable cable_at(const Cabling& fabric, const Device& device, const Port& port);

/// Neither end is Down, Init or Armed.
bool carries_traffic(const Cabling& fabric, const Port& port);

enum class ErrorCounter : std::uint8_t {
  SymbolErrors,
  LinkRecoveries,
  LinkDowns,
  ReceiveErrors,
  TransmitDiscards,
  LinkIntegrityErrors,
  BufferOverruns,
};
inline constexpr std::size_t kErrorCounters = 7;

/// Indexed by ErrorCounter.
using ErrorCounts = std::array<std::uint64_t, kErrorCounters>;

/// In a stored reading, for a counter that was not read then.
inline constexpr std::uint64_t kUnreadCount = UINT64_MAX;

struct CounterReading {
  ErrorCounts counts{};
  /// From the 64-bit counters, which never saturate.
  bool wide = false;
  bool operator==(const CounterReading&) const = default;
};

/// All times in this file are seconds since the epoch.
struct CounterRise {
  std::int64_t at = 0;
  ErrorCounts amounts{};
  bool operator==(const CounterRise&) const = default;
};

struct CounterTrend {
  /// The last reading since the link came up.
  std::optional<CounterReading> last;
  /// Those within the window, oldest first.
  std::vector<CounterRise> rises;
  /// For each counter, the time until which it counts as rising.
  std::array<std::int64_t, kErrorCounters> rising_until{};
  /// It rose to its maximum, and has not been reset since.
  std::array<bool, kErrorCounters> stuck{};
  bool operator==(const CounterTrend&) const = default;
};

struct CableHistory {
  bool up = false;
  /// When scans found it newly down, within the window, oldest first.
  std::vector<std::int64_t> losses;
  /// Until then it counts as down, whatever a scan says.
  std::int64_t damped_until = 0;
  /// For each end.
  std::array<CounterTrend, 2> trends;
  bool operator==(const CableHistory&) const = default;
};

using CableHistories = std::map<Cable, CableHistory>;

/// Drops the cables that are down and have nothing left to remember.
void forget_quiet_cables(CableHistories& histories, std::int64_t now);

}  // namespace railyard
