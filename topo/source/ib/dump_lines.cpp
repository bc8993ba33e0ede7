#include "topo/source/ib/dump_lines.h"

#include <algorithm>
#include <charconv>

#include "topo/base/strings.h"

namespace railyard {
namespace {

// Each take_* removes blanks and then one item from the front of `text`, if the item is there.
// Blanks are never required, because terminals drop tabs.

bool take_word(std::string_view& text, std::string_view word) {
  text = trim(text);
  if (!text.starts_with(word)) return false;
  text.remove_prefix(word.size());
  return true;
}

template <typename Number>
bool take_number(std::string_view& text, Number& number, int base = 10) {
  text = trim(text);
  const auto [stop, error] = std::from_chars(text.data(), text.data() + text.size(), number, base);
  if (error != std::errc{}) return false;
  text.remove_prefix(stop - text.data());
  return true;
}

std::optional<std::string_view> take_enclosed(std::string_view& text, char open, char close) {
  text = trim(text);
  const std::size_t end = text.starts_with(open) ? text.find(close, 1) : std::string_view::npos;
  if (end == std::string_view::npos) return std::nullopt;
  const std::string_view inside = text.substr(1, end - 1);
  text.remove_prefix(end + 1);
  return inside;
}

// A description may itself hold quotes, so it runs to the last one.
std::optional<std::string_view> take_description(std::string_view& text, char quote) {
  const std::size_t open = text.find(quote);
  const std::size_t close = text.rfind(quote);
  if (open == close) return std::nullopt;
  const std::string_view inside = text.substr(open + 1, close - open - 1);
  text.remove_prefix(close + 1);
  return inside;
}

// "[7]", then perhaps "[ext 3]" from -g, then perhaps a port GUID in parentheses. On a switch,
// ibdiagnet puts the port's number there, and in the brackets a label such as 1/4/1.
bool take_port(std::string_view& text, std::uint16_t& number, Guid& guid) {
  const auto label = take_enclosed(text, '[', ']');
  if (!label) return false;
  take_enclosed(text, '[', ']');
  const std::string_view extra = trim(take_enclosed(text, '(', ')').value_or(""));
  if (const auto plain = parse_number<std::uint16_t>(trim(*label))) {
    number = *plain;
    guid = parse_guid(extra).value_or(Guid{});
    return true;
  }
  number = parse_number<std::uint16_t>(extra).value_or(0);
  return number != 0;
}

// A speed that is newer than this program keeps its width.
LinkRate rate_of(std::uint8_t lanes, std::string_view speed) {
  const std::string name(speed.substr(0, speed.find_first_of(" \t'")));
  return {lanes, parse_link_rate("1x" + name).value_or(LinkRate{}).speed};
}

LinkRate find_rate(std::string_view text) {
  for (std::size_t x = text.find('x'); x != std::string_view::npos; x = text.find('x', x + 1)) {
    const std::size_t start = text.find_last_of(" \t#", x) + 1;
    const auto lanes = parse_number<std::uint8_t>(text.substr(start, x - start));
    if (lanes && *lanes > 0) return rate_of(*lanes, trim(text.substr(x + 1)));
    x = text.find_first_of(" \t", x);
    if (x == std::string_view::npos) break;
  }
  return {};
}

bool take_record_start(std::string_view& text, RecordLine& record) {
  if (take_word(text, "Switch")) {
    record.kind = DeviceKind::Switch;
  } else if (take_word(text, "Ca") || take_word(text, "Hca")) {
    record.kind = DeviceKind::Adapter;
  } else if (take_word(text, "Rt")) {
    record.kind = DeviceKind::Router;
  } else {
    return false;
  }
  return take_number(text, record.port_count);
}

bool take_report_start(std::string_view& text, ReportEnd& end) {
  if (take_word(text, "SW")) {
    end.kind = DeviceKind::Switch;
  } else if (take_word(text, "CA")) {
    end.kind = DeviceKind::Adapter;
  } else if (take_word(text, "RT")) {
    end.kind = DeviceKind::Router;
  } else {
    return false;
  }
  return take_number(text, end.lid) && take_number(text, end.number) && take_word(text, "0x");
}

bool take_report_end(std::string_view& text, ReportEnd& end) {
  std::uint64_t guid = 0;
  const bool taken = take_report_start(text, end) && take_number(text, guid, 16);
  end.guid = Guid{guid};
  return taken && guid != 0;
}

}  // namespace

std::optional<PortState> parse_state_line(std::string_view line) {
  const auto* comment = std::find(kStateComments.begin() + 1, kStateComments.end(), line);
  if (comment == kStateComments.end()) return std::nullopt;
  return static_cast<PortState>(comment - kStateComments.begin());
}

std::optional<AttributeLine> parse_attribute_line(std::string_view line) {
  const std::size_t equals = line.substr(0, 12).find('=');
  if (equals == std::string_view::npos) return std::nullopt;
  AttributeLine attribute{trim(line.substr(0, equals))};
  line.remove_prefix(equals + 1);
  take_word(line, "0x");
  if (!attribute.key.ends_with("id") || !take_number(line, attribute.value, 16)) return {};
  return attribute;
}

std::optional<RecordLine> parse_record_line(std::string_view line) {
  RecordLine record;
  if (!take_record_start(line, record)) return std::nullopt;
  const auto id = take_enclosed(line, '"', '"');
  if (!id || id->empty()) return std::nullopt;
  record.id = *id;
  const auto description = take_description(line, '"');
  record.description = trim(description.value_or(""));
  const std::size_t lid = line.find("lid ");
  if (lid != std::string_view::npos) {
    line.remove_prefix(lid + 3);
    take_number(line, record.lid);
  }
  return record;
}

std::optional<PortLine> parse_port_line(std::string_view line) {
  PortLine port;
  if (!take_port(line, port.number, port.guid)) return std::nullopt;
  Guid peer_guid{};
  const auto peer = take_enclosed(line, '"', '"');
  if (!peer || peer->empty() || !take_port(line, port.peer_port, peer_guid)) return {};
  port.peer_id = *peer;
  if (take_word(line, "#") && take_word(line, "lid")) take_number(line, port.lid);
  const bool has_description = line.find('"') != std::string_view::npos;
  if (!has_description || take_description(line, '"')) port.rate = find_rate(line);
  return port;
}

std::optional<ReportLine> parse_report_line(std::string_view line) {
  ReportLine report;
  if (!take_report_end(line, report.near)) return std::nullopt;
  std::string_view middle = line.substr(0, line.find('\''));
  const auto descriptions = take_description(line, '\'');
  if (!descriptions) return std::nullopt;
  report.rate = find_rate(middle);
  report.near.description = trim(*descriptions);
  const std::size_t dash = middle.find('-');
  if (dash == std::string_view::npos) return report;

  constexpr std::string_view kBetween = "' - '";
  const std::size_t between = descriptions->find(kBetween);
  middle.remove_prefix(dash + 1);
  ReportEnd far;
  if (between == std::string_view::npos || !take_report_end(middle, far)) return std::nullopt;
  if (!take_word(line, ")")) return std::nullopt;
  report.near.description = trim(descriptions->substr(0, between));
  far.description = trim(descriptions->substr(between + kBetween.size()));
  report.far = far;
  return report;
}

bool starts_like_dump_line(std::string_view line) {
  RecordLine record;
  ReportEnd end;
  std::uint16_t number = 0;
  Guid guid{};
  std::string_view as_record = line;
  std::string_view as_report = line;
  return (take_record_start(as_record, record) && take_word(as_record, "\"")) ||
         take_report_start(as_report, end) ||
         (take_port(line, number, guid) && take_word(line, "\""));
}

}  // namespace railyard
