#include "topo/model/ids.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "topo/base/strings.h"

namespace railyard {

std::string to_string(Guid guid) {
  std::string text = "0x0000000000000000";
  auto bits = static_cast<std::uint64_t>(guid);
  for (auto digit = text.rbegin(); bits != 0; ++digit, bits >>= 4) {
    *digit = "0123456789abcdef"[bits & 15];
  }
  return text;
}

std::optional<Guid> parse_guid(std::string_view text) {
  if (text.starts_with("0x") || text.starts_with("0X")) text.remove_prefix(2);
  std::string joined;
  if (text.find(':') != std::string_view::npos) {
    joined = text;
    std::erase(joined, ':');
    text = joined;
  }
  std::uint64_t bits = 0;
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, bits, 16);
  if (error != std::errc{} || stop != end || text.size() > 16) return std::nullopt;
  return Guid{bits};
}

Guid guid_for_name(std::string_view name) {
  return Guid{stable_hash<std::uint64_t>(name) | std::uint64_t{3} << 56};
}

namespace {

struct SpeedFacts {
  std::string_view name;
  double lane_gbps;
};

constexpr std::string_view kEthernetUnit = "GbE";

// InfiniBand's, in the order of Speed.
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

double gbps(LinkRate rate) {
  if (is_ethernet(rate)) return rate.tenths / 10.0;
  return rate.lanes * kSpeeds.at(index_of(rate.speed)).lane_gbps;
}

LinkRate ethernet_rate(double gbps) {
  const double tenths = std::round(gbps * 10);
  if (tenths >= 1 && tenths <= UINT16_MAX) {
    return {1, Speed::Ethernet, static_cast<std::uint16_t>(tenths)};
  }
  return {0, Speed::Ethernet};
}

LinkRate infiniband_rate(double gbps) {
  for (const std::uint8_t lanes : {4, 2, 1}) {
    for (std::size_t speed = 1; speed < kSpeeds.size(); ++speed) {
      if (lanes * kSpeeds[speed].lane_gbps == gbps) return {lanes, static_cast<Speed>(speed)};
    }
  }
  return {};
}

std::string to_string(LinkRate rate) {
  if (is_ethernet(rate)) return fmt::format("{}{}", gbps(rate), kEthernetUnit);
  return std::to_string(rate.lanes).append("x").append(kSpeeds.at(index_of(rate.speed)).name);
}

std::optional<LinkRate> parse_link_rate(std::string_view text) {
  if (text.ends_with(kEthernetUnit)) {
    const auto rate = parse_number<double>(text.substr(0, text.size() - kEthernetUnit.size()));
    return rate ? std::optional(ethernet_rate(*rate)) : std::nullopt;
  }
  std::uint8_t lanes = 0;
  const auto [stop, error] = std::from_chars(text.data(), text.data() + text.size(), lanes);
  text.remove_prefix(stop - text.data());
  if (error != std::errc{} || !text.starts_with('x')) return std::nullopt;
  for (std::size_t speed = 0; speed < kSpeeds.size(); ++speed) {
    if (kSpeeds[speed].name == text.substr(1)) return LinkRate{lanes, static_cast<Speed>(speed)};
  }
  return std::nullopt;
}

std::string port_word(const std::vector<PortName>& names, std::uint16_t number) {
  const auto named = std::ranges::lower_bound(names, number, {}, &PortName::number);
  return named != names.end() && named->number == number ? named->name : std::to_string(number);
}

}  // namespace railyard
