// What successive scans and counter readings have shown about each cable. All times are seconds
// since the epoch.
#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "topo/model/cabling.h"
#include "topo/model/rail_map.h"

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

/// Where PortCounters' fields stop counting.
inline constexpr ErrorCounts kSaturatedCounts{0xffff, 0xff, 0xff, 0xffff, 0xffff, 0xf, 0xf};

/// In a stored reading, for a counter that was not read then.
inline constexpr std::uint64_t kUnreadCount = UINT64_MAX;

struct CounterReading {
  ErrorCounts counts{};
  /// From the 64-bit counters, which never saturate.
  bool wide = false;

  bool is_saturated(std::size_t i) const { return !wide && counts[i] == kSaturatedCounts[i]; }
  bool operator==(const CounterReading&) const = default;
};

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

// What railyard.conf says about links.

struct FlapSettings {
  /// A link that is lost this often within the window is damped. 0 turns damping off.
  std::uint32_t limit = 3;
  std::int64_t window_seconds = 900;
};

struct ErrorSettings {
  /// A counter that grows by this much within the window is rising. 0 ignores the counter.
  std::array<std::uint32_t, kErrorCounters> limits{100, 10, 3, 100, 100, 1, 1};
  std::int64_t window_seconds = 1800;
};

struct HoldBackSettings {
  /// A scan that has lost more of the map's cables than this is held back.
  double percent = 10;
  /// So many scans in a row must show the loss before it is believed.
  std::uint32_t confirm_scans = 3;
};

// A switch that fails to answer makes all behind it vanish from a scan, and the scan still
// succeeds. A great loss is therefore believed only once further scans have shown it too.

/// Of the map's working cables to nodes and its cables between switches, the percentage that
/// `fabric` has lost. Those of unseen subnets are lost, but do not count once the map has a
/// missing_subnet: that loss needs no confirming again while it lasts.
double lost_percent(const RailMap& map, const Cabling& fabric);

struct HeldScans {
  /// How many in a row have shown about the same loss.
  std::uint32_t count = 0;
  /// The first one's loss, in percent.
  double lost = 0;
  bool operator==(const HeldScans&) const = default;
};

/// Whether to believe a scan that has lost so many percent. Updates `held`.
bool accept_scan(HeldScans& held, double lost, const HoldBackSettings& settings);

// A link that comes and goes is damped, so that the map and the jobs do not follow it.

/// Notes which cables are up, and takes the damped ones out of `fabric`, as if they had been
/// pulled. One that reaches the limit of losses is damped until a whole window has passed without
/// another. Cables of unseen subnets stay as they were. Forgets what has left its window.
void record_scan(CableHistories& histories, Cabling& fabric, std::int64_t now,
                 const FlapSettings& flaps, const ErrorSettings& errors);

// Rising error counters are told from old errors. The counters belong to the site: nobody here
// resets them, and anybody else may.

struct WatchedPort {
  const Device* device = nullptr;
  const Port* port = nullptr;
  CounterTrend* trend = nullptr;
};

/// Both ends of each working cable that serves a node's rail or joins two of the map's switches,
/// in the fabric's order. Storage, management and SHARP cables are left out.
std::vector<WatchedPort> watched_ports(const Cabling& fabric, const RailMap& map,
                                       CableHistories& histories);

/// The first reading is only a baseline. A value below the last one means a reset, and counts from
/// zero. A counter that reaches its limit stays rising for a window after it last did so. One
/// that rises to its maximum stays so until it is reset.
void record_reading(CounterTrend& trend, const CounterReading& reading, std::int64_t now,
                    const ErrorSettings& settings);

/// Forgets each of the map's cables that is `repaired`, which is asked with the location fields
/// that its findings would have. So its damping ends, its absence from the next scan is no loss,
/// and its next reading is a baseline.
void forget_cables(CableHistories& histories, const RailMap& map,
                   const std::function<bool(const Finding&)>& repaired);

/// Adds what the histories say to a map that was inferred after record_scan().
///
/// flapping_link replaces the findings that call a damped cable missing. Cables of one node or
/// switch that went down together give one finding.
///
/// A working cable with a rising counter at either end gets one link_errors finding, and a node's
/// healthy port on it Health::Errors. A counter that is saturated but was not seen rising gives
/// saturated_counter, and rising discards give transmit_discards; both leave the health alone.
void report_cables(RailMap& map, const CableHistories& histories, std::int64_t now,
                   const ErrorSettings& settings);

}  // namespace railyard
