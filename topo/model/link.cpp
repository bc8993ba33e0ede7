#include "topo/model/link.h"

#include <array>
#include <charconv>

#include "topo/model/ids.h"

namespace railyard {
namespace {

struct SpeedFacts {
  std::string_view name;
  double lane_gbps;
};

// In the order of Speed.
constexpr std::array<SpeedFacts, 10> kSpeeds{{
    {"???", 0},
    {"SDR", 2.5},
    {"DDR", 5},
    {"QDR", 10},
    {"FDR10", 10},
    {"FDR", 14},
    {"EDR", 25},
    {"HDR", 50},
    {"NDR", 100},
    {"XDR", 200},
}};

}  // namespace

double gbps(LinkRate rate) { return rate.lanes * kSpeeds.at(index_of(rate.speed)).lane_gbps; }

std::string to_string(LinkRate rate) {
  return std::to_string(rate.lanes).append("x").append(kSpeeds.at(index_of(rate.speed)).name);
}

std::optional<LinkRate> parse_link_rate(std::string_view text) {
  std::uint8_t lanes = 0;
  const auto [stop, error] = std::from_chars(text.data(), text.data() + text.size(), lanes);
  text.remove_prefix(stop - text.data());
  if (error != std::errc{} || !text.starts_with('x')) return std::nullopt;
  for (std::size_t speed = 0; speed < kSpeeds.size(); ++speed) {
    if (kSpeeds[speed].name == text.substr(1)) return LinkRate{lanes, static_cast<Speed>(speed)};
  }
  return std::nullopt;
}

}  // namespace railyard
