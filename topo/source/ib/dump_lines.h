// The grammar of single lines in ibnetdiscover's output. Each parser takes a trimmed line, gives
// nothing for a line of another kind, and returns views into the line.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

#include "topo/model/cabling.h"

namespace railyard {

/// devid=0xd2f0
struct AttributeLine {
  std::string_view key;
  std::uint64_t value = 0;
};

/// Switch 41 "S-1c34da0300728866" # "leaf1" enhanced port 0 lid 16 lmc 0
struct RecordLine {
  DeviceKind kind = DeviceKind::Switch;
  std::uint16_t port_count = 0;
  std::string_view id;
  std::string_view description;
  std::uint16_t lid = 0;
};

/// [1](c42a10300206dd6) "S-1c34da0300728866"[7] # lid 21 lmc 0 "leaf1" lid 16 4xHDR
struct PortLine {
  std::uint16_t number = 0;
  /// The GUID and the LID mean something only for an adapter or a router.
  Guid guid{};
  std::uint16_t lid = 0;
  std::string_view peer_id;
  std::uint16_t peer_port = 0;
  LinkRate rate;
};

struct ReportEnd {
  DeviceKind kind = DeviceKind::Switch;
  std::uint16_t lid = 0;
  std::uint16_t number = 0;
  Guid guid{};
  std::string_view description;
};

/// A line of `ibnetdiscover -p`:
/// CA 21 1 0x0c42a10300206dd6 4x HDR - SW 16 7 0x1c34da0300728866 ( 'gpu1 mlx5_0' - 'leaf1' )
struct ReportLine {
  ReportEnd near;
  /// Empty for a port without a cable.
  std::optional<ReportEnd> far;
  LinkRate rate;
};

/// ibnetdiscover does not print a port's state. Railyard's dumps follow a port that is not active
/// with one of these comments, which other readers skip. They are in the order of PortState.
inline constexpr std::array<std::string_view, 4> kStateComments{
    "", "# port state: Down", "# port state: Init", "# port state: Armed"};

std::optional<PortState> parse_state_line(std::string_view line);
std::optional<AttributeLine> parse_attribute_line(std::string_view line);
std::optional<RecordLine> parse_record_line(std::string_view line);
std::optional<PortLine> parse_port_line(std::string_view line);
std::optional<ReportLine> parse_report_line(std::string_view line);

/// The line begins as a record, a port or a line of -p does, which no prompt or warning would.
bool starts_like_dump_line(std::string_view line);

}  // namespace railyard
