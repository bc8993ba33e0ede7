// What is known about one link.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace railyard {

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
  bool operator==(const LinkRate&) const = default;
};

/// A saved dump does not record the state, so its ports are Unknown and count as working.
enum class PortState : std::uint8_t { Unknown, Down, Init, Armed, Active };

/// The nominal rate, such as 200 for 4xHDR, or 0 when it is unknown.
double gbps(LinkRate rate);

/// 0 stands for an unknown rate.
LinkRate ethernet_rate(double gbps);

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

}  // namespace railyard
