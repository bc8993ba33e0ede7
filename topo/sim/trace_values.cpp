#include "topo/sim/trace_values.h"

#include <algorithm>
#include <cmath>
#include <string>
#include <utility>

#include "topo/base/strings.h"

namespace railyard {
namespace {

constexpr double kLargestAmount = 1e13;
constexpr double kLargestQuantity = 1e9;
constexpr double kSecondsInDay = 86400;

/// [HH:]MM:SS
std::optional<double> parse_clock(std::string_view text) {
  const std::vector<std::string_view> parts = split(text, ":");
  const auto colons = static_cast<std::size_t>(std::count(text.begin(), text.end(), ':'));
  if (colons < 1 || colons > 2 || parts.size() != colons + 1) return std::nullopt;
  double seconds = 0;
  for (const std::string_view part : parts) {
    const std::optional<double> value = parse_amount(part, part.find(',') == part.npos ? '.' : ',');
    if (!value) return std::nullopt;
    seconds = seconds * 60 + *value;
  }
  return seconds;
}

std::optional<double> seconds_in_unit(std::string_view unit) {
  constexpr std::pair<std::string_view, double> kUnits[] = {
      {"seconds", 1},  {"secs", 1},   {"minutes", 60},        {"mins", 60},
      {"hours", 3600}, {"hrs", 3600}, {"days", kSecondsInDay}};
  for (const auto& [name, seconds] : kUnits) {
    if (!unit.empty() && name.starts_with(unit)) return seconds;
  }
  return std::nullopt;
}

std::optional<double> parse_parts_of_span(std::string_view text) {
  double seconds = 0;
  while (!text.empty()) {
    const std::size_t digits = std::min(text.find_first_not_of("0123456789."), text.size());
    if (text.substr(digits).starts_with(':')) {
      const std::optional<double> clock = parse_clock(text);
      return clock ? std::optional(seconds + *clock) : std::nullopt;
    }
    const std::optional<double> count = parse_amount(text.substr(0, digits), '.');
    text = trim(text.substr(digits));
    // sacct's dash follows the days.
    const bool dash = text.starts_with('-') && text.find(':') != std::string_view::npos;
    const std::string_view word = text.substr(0, dash ? 1 : text.find_first_of("0123456789, "));
    const std::optional<double> unit = dash ? kSecondsInDay : seconds_in_unit(word);
    if (!count || !unit) return std::nullopt;
    seconds += *count * *unit;
    text.remove_prefix(std::min(text.find_first_not_of(", ", word.size()), text.size()));
  }
  return seconds;
}

}  // namespace

bool is_unset_value(std::string_view text) {
  if (!text.empty() && text[0] >= '0' && text[0] <= '9') return false;
  constexpr std::string_view kWords[] = {"", "unknown", "none", "n/a", "na", "null", "nat", "-"};
  return std::ranges::count(kWords, to_lower(text)) > 0;
}

std::optional<double> parse_amount(std::string_view text, char decimal) {
  const char* const separators = decimal == '.' ? ", '" : ". '";
  const std::string_view whole = text.substr(0, text.find(decimal));
  const std::size_t first_group = whole.find_first_of(separators);
  std::string number(whole.substr(0, first_group));
  if (first_group != std::string_view::npos) {
    if (first_group == 0 || first_group > 3 || whole[0] == '0') return std::nullopt;
    for (std::string_view rest = whole.substr(first_group); !rest.empty(); rest.remove_prefix(4)) {
      const bool is_group = rest.size() >= 4 && rest[0] == whole[first_group] &&
                            parse_number<unsigned>(rest.substr(1, 3));
      if (!is_group) return std::nullopt;
      number += rest.substr(1, 3);
    }
  }
  if (whole.size() < text.size()) number.append(".").append(text.substr(whole.size() + 1));
  const std::optional<double> value = parse_number<double>(number);
  return value && *value >= 0 && *value <= kLargestAmount ? value : std::nullopt;
}

std::optional<double> parse_span(std::string_view text) {
  const std::optional<double> seconds = parse_parts_of_span(to_lower(text));
  return !text.empty() && seconds && *seconds <= kLargestAmount ? seconds : std::nullopt;
}

std::optional<std::uint32_t> parse_quantity(std::string_view text) {
  const bool in_k = text.ends_with('K');
  const std::optional<double> value =
      parse_amount(text.substr(0, text.size() - (in_k ? 1 : 0)), '.');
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
