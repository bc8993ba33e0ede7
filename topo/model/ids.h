// The small values that all parts share: identifiers, and a link's rate and health.
#pragma once

#include <array>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace railyard {

// Identifiers that the compiler keeps apart. Each *Id is a position in one of RailMap's vectors.

/// Zero means unknown.
enum class Guid : std::uint64_t {};
enum class NodeId : std::uint32_t {};
enum class GroupId : std::uint32_t {};
enum class SwitchId : std::uint32_t {};
enum class DomainId : std::uint32_t {};
enum class RailId : std::uint8_t {};

/// Bit i stands for rail i.
using RailMask = std::uint32_t;
/// Bit i stands for the GPU that Slurm numbers i on a node.
using GpuMask = std::uint64_t;

template <typename Id>
requires std::is_enum_v<Id>
constexpr std::size_t index_of(Id id) { return static_cast<std::size_t>(id); }

constexpr RailMask rail_bit(RailId rail) { return RailMask{1} << index_of(rail); }

/// "0x" and 16 hex digits.
std::string to_string(Guid guid);

/// Reads up to 16 hex digits, with or without "0x" or the colons that sysfs prints.
std::optional<Guid> parse_guid(std::string_view text);

/// For a device that has a name but no GUID. It is marked as one that no vendor assigns.
Guid guid_for_name(std::string_view name);

/// What tells of a fabric, from the most detailed to the least. Only a Scan, which may be a dump or
/// LLDP, measures links. Links is a table of cables. The last two are topology files, which put
/// either ports or whole nodes on leaves, and do not say how many cables join two switches.
enum class Source : std::uint8_t { Scan, Links, PortTopology, NodeTopology };

// What is known about one link.

enum class Speed : std::uint8_t {
  Unknown,
  SDR,
  DDR,
  QDR,
  FDR10,
  FDR,
  EDR,
  HDR,
  NDR,
  XDR,
  Ethernet
};

struct LinkRate {
  std::uint8_t lanes = 0;
  Speed speed = Speed::Unknown;
  /// On Ethernet, the rate in tenths of a Gb/s. It counts as one lane, or none while it is unknown.
  std::uint16_t tenths = 0;
  auto operator<=>(const LinkRate&) const = default;  // NOLINT(modernize-use-nullptr)
};

/// A saved dump does not record the state, so its ports are Unknown and count as working.
enum class PortState : std::uint8_t { Unknown, Down, Init, Armed, Active };

inline bool is_usable(PortState state) {
  return state == PortState::Active || state == PortState::Unknown;
}

/// The nominal rate, such as 200 for 4xHDR, or 0 when it is unknown.
double gbps(LinkRate rate);

/// 0 stands for an unknown rate.
LinkRate ethernet_rate(double gbps);

/// The widest link of up to four lanes that has that rate, or else an unknown rate.
LinkRate infiniband_rate(double gbps);

inline bool is_ethernet(LinkRate rate) { return rate.speed == Speed::Ethernet; }

/// As ibnetdiscover prints it, such as "4xHDR", or such as "400GbE".
std::string to_string(LinkRate rate);

/// The inverse of to_string. A speed of "???" is Unknown.
std::optional<LinkRate> parse_link_rate(std::string_view text);

/// What an Ethernet switch calls one of its ports, such as "swp12". Untrusted text.
struct PortName {
  std::uint16_t number = 0;
  std::string name;
  bool operator==(const PortName&) const = default;
};

/// The name that `names`, which are by rising number, give to that port, or else its number.
std::string port_word(const std::vector<PortName>& names, std::uint16_t number);

/// Whether switches spread traffic over their ports by load, or keep each flow to one route, as
/// forwarding tables and ECMP do.
enum class Routing : std::uint8_t { Unknown, Adaptive, Static };
inline constexpr std::array<std::string_view, 3> kRoutingWords{"unknown", "adaptive", "static"};

}  // namespace railyard
