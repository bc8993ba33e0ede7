// What successive scans and counter readings have shown about each cable.
#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <utility>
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

// Finds a cable of the fabric in the map.

struct CablePlace {
  /// The location fields of a finding: the node's leaf, or the lower switch of a trunk.
  Finding where;
  /// Such as "between n1 mlx5_0 and switch leaf1 port 3".
  std::string text;
  /// For a node's cable, the node and a position in its ports.
  std::optional<std::pair<NodeId, std::size_t>> rail_port;
  /// For a trunk's cable, the upper switch.
  std::string far_switch;
};

/// The map must outlive it.
class CableLocator {
 public:
  explicit CableLocator(const RailMap& map);

  /// It serves a node's rail or joins two of the map's switches. Storage, management and SHARP
  /// cables do not.
  bool knows(const Cable& cable) const;

  /// Empty unless knows().
  std::optional<CablePlace> find(const Cable& cable) const;

 private:
  std::string switch_name(Guid guid) const;
  std::string seat(const CableEnd& end) const;

  const RailMap* map_;
  std::unordered_map<Guid, const Switch*> switches_;
  /// The planes of a rail may share a GUID; this has the first.
  std::unordered_map<Guid, std::pair<NodeId, std::size_t>> rail_ports_;
};

// Tells rising error counters from old errors. The counters belong to the site: nobody here resets
// them, and anybody else may.

/// Where PortCounters' fields stop counting.
inline constexpr ErrorCounts kSaturatedCounts{0xffff, 0xff, 0xff, 0xffff, 0xffff, 0xf, 0xf};

/// The first reading is only a baseline. A value below the last one means a reset, and counts from
/// zero. A counter that reaches its limit stays rising for a window after it last did so. One
/// that rises to its maximum stays so until it is reset.
void record_reading(CounterTrend& trend, const CounterReading& reading, std::int64_t now,
                    const ErrorSettings& settings);

/// Forgets the rises that have left the window.
void expire_rises(CableHistories& histories, std::int64_t now, const ErrorSettings& settings);

/// Gives each working cable with a rising counter, at either end, one link_errors finding, and a
/// node's healthy port on it Health::Errors. A counter that is saturated but was not seen rising
/// gives saturated_counter, and rising discards give transmit_discards; both leave the health
/// alone.
void report_counters(RailMap& map, const CableHistories& histories, std::int64_t now,
                     const ErrorSettings& settings);

// A link that comes and goes is held down, so that the map and the jobs do not follow it.

/// Notes which cables are up. One that reaches the limit of losses is damped until a whole window
/// has passed without another. Cables of the `unseen` switches stay as they were.
void record_scan(CableHistories& histories, const Cabling& fabric, std::int64_t now,
                 const FlapSettings& settings, const std::unordered_set<Guid>& unseen = {});

/// Takes the damped cables out, as if they had been pulled.
void remove_damped_cables(Cabling& fabric, const CableHistories& histories, std::int64_t now);

/// For a map inferred without the damped cables: replaces the findings that call them missing by
/// flapping_link. Cables of one node or switch that went down together give one finding.
void report_damped_cables(RailMap& map, const CableHistories& histories, std::int64_t now);

}  // namespace railyard
