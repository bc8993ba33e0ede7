// What is known about one InfiniBand link.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace railyard {

enum class Speed : std::uint8_t { Unknown, SDR, DDR, QDR, FDR10, FDR, EDR, HDR, NDR, XDR };

struct LinkRate {
  std::uint8_t lanes = 0;
  Speed speed = Speed::Unknown;
  bool operator==(const LinkRate&) const = default;
};

/// A saved dump does not record the state, so its ports are Unknown and count as working.
enum class PortState : std::uint8_t { Unknown, Down, Init, Armed, Active };

/// The nominal rate, such as 200 for 4xHDR, or 0 when it is unknown.
double gbps(LinkRate rate);

/// As ibnetdiscover prints it, such as "4xHDR".
std::string to_string(LinkRate rate);

/// The inverse of to_string. A speed of "???" is Unknown.
std::optional<LinkRate> parse_link_rate(std::string_view text);

}  // namespace railyard
