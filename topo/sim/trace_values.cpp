#include "topo/sim/trace_values.h"

#include <algorithm>
#include <chrono>
#include <cmath>

#include "topo/base/strings.h"

namespace railyard {
namespace {

constexpr double kLargestAmount = 1e12;
constexpr double kLargestQuantity = 1e9;
constexpr double kSecondsInDay = 86400;

/// [HH:]MM:SS
std::optional<double> parse_clock(std::string_view text) {
  const std::vector<std::string_view> parts = split(text, ":");
  const auto colons = static_cast<std::size_t>(std::count(text.begin(), text.end(), ':'));
  if (colons < 1 || colons > 2 || parts.size() != colons + 1) return std::nullopt;
  double seconds = 0;
  for (const std::string_view part : parts) {
    const std::optional<double> value = parse_amount(part);
    if (!value) return std::nullopt;
    seconds = seconds * 60 + *value;
  }
  if (seconds > kLargestAmount) return std::nullopt;
  return seconds;
}

}  // namespace

std::vector<std::string> split_cells(std::string_view line, char delimiter) {
  std::vector<std::string> cells(1);
  // sacct quotes nothing, and a job's name may hold a stray quote.
  const bool has_quoting = delimiter != '|' || line.starts_with('"');
  bool quoted = false;
  for (const char c : line) {
    if (c == '"' && has_quoting) {
      quoted = !quoted;
    } else if (quoted || (c != delimiter && (delimiter != ' ' || c != '\t'))) {
      cells.back() += c;
    } else if (delimiter != ' ' || !cells.back().empty()) {
      cells.emplace_back();
    }
  }
  for (std::string& cell : cells) cell = std::string(trim(cell));
  return cells;
}

std::optional<double> parse_amount(std::string_view text) {
  std::string number(text);
  std::replace(number.begin(), number.end(), ',', '.');
  const std::optional<double> value = parse_number<double>(number);
  return value && *value >= 0 && *value <= kLargestAmount ? value : std::nullopt;
}

std::optional<double> parse_instant(std::string_view text) {
  constexpr std::size_t kDateLength = 10;
  if (text.size() <= kDateLength || text[4] != '-' || text[7] != '-') return parse_amount(text);
  if (text[kDateLength] != 'T' && text[kDateLength] != ' ') return std::nullopt;
  if (text.ends_with('Z')) text.remove_suffix(1);
  const std::chrono::year_month_day date{
      std::chrono::year(parse_number<int>(text.substr(0, 4)).value_or(0)),
      std::chrono::month(parse_number<unsigned>(text.substr(5, 2)).value_or(0)),
      std::chrono::day(parse_number<unsigned>(text.substr(8, 2)).value_or(0))};
  const std::string_view clock = text.substr(kDateLength + 1);
  const std::optional<double> time = parse_clock(clock);
  if (!date.ok() || static_cast<int>(date.year()) < 1970 || !time) return std::nullopt;
  const bool lacks_seconds = std::count(clock.begin(), clock.end(), ':') == 1;
  return std::chrono::sys_days(date).time_since_epoch().count() * kSecondsInDay +
         *time * (lacks_seconds ? 60 : 1);
}

std::optional<double> parse_span(std::string_view text) {
  if (text.find(':') == std::string_view::npos) return parse_amount(text);
  const std::size_t dash = text.find('-');
  if (dash == std::string_view::npos) return parse_clock(text);
  const auto days = parse_number<std::uint16_t>(text.substr(0, dash));
  const std::optional<double> time = parse_clock(text.substr(dash + 1));
  if (!days || !time) return std::nullopt;
  return *days * kSecondsInDay + *time;
}

std::optional<std::uint32_t> parse_quantity(std::string_view text) {
  const bool in_k = text.ends_with('K');
  const std::optional<double> value = parse_amount(text.substr(0, text.size() - (in_k ? 1 : 0)));
  if (!value) return std::nullopt;
  const double quantity = in_k ? std::round(*value * 1024) : *value;
  if (quantity > kLargestQuantity || quantity != std::floor(quantity)) return std::nullopt;
  return static_cast<std::uint32_t>(quantity);
}

// Slurm lists a typed GPU under its type and again in the total, where it tracks both.
std::optional<std::uint32_t> gpus_in_tres(std::string_view tres) {
  double typed = 0;
  for (const std::string_view item : split(tres, ",")) {
    const std::size_t equals = item.find('=');
    if (equals == std::string_view::npos) return std::nullopt;
    const std::string_view name = item.substr(0, equals);
    const std::optional<std::uint32_t> count = parse_quantity(item.substr(equals + 1));
    if (name == "gres/gpu") return count;
    if (!name.starts_with("gres/gpu:")) continue;
    if (!count) return std::nullopt;
    typed += *count;
  }
  return static_cast<std::uint32_t>(std::min(typed, kLargestQuantity));
}

std::optional<std::uint32_t> nodes_in_tres(std::string_view tres) {
  constexpr std::string_view kKey = "node=";
  for (const std::string_view item : split(tres, ",")) {
    if (item.starts_with(kKey)) return parse_quantity(item.substr(kKey.size()));
  }
  return std::nullopt;
}

}  // namespace railyard
