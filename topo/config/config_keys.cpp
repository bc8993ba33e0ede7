#include "topo/config/config_keys.h"

#include <fmt/format.h>

#include <algorithm>

#include "topo/base/error.h"
#include "topo/base/strings.h"

namespace railyard {
namespace {

template <typename Number>
ConfigKey bounded_key(std::string_view name, Number& target, Number least, Number most,
                      std::string_view kind) {
  return {name, [&target, least, most, kind](std::string_view value) {
            const auto number = parse_number<Number>(value);
            const bool in_range = number && *number >= least && *number <= most;
            if (!in_range)
              throw InputError(fmt::format("expected {} from {} to {}", kind, least, most));
            target = *number;
          }};
}

}  // namespace

std::int64_t parse_seconds(std::string_view value) {
  constexpr std::int64_t kUnitSeconds[] = {1, 60, 3600, 86400, 604800};
  const std::size_t unit = value.empty() ? value.npos : kTimeUnits.find(value.back());
  if (unit != value.npos) value.remove_suffix(1);
  const auto count = parse_number<std::uint32_t>(trim(value));
  if (!count) throw InputError("expected a time such as 90, 90s, 10m, 2h, 1d or 1w");
  return *count * (unit == value.npos ? 1 : kUnitSeconds[unit]);
}

void check_node_names(const std::vector<std::string>& names) {
  for (const std::string& name : names) {
    if (name == printable(name) && name.find_first_of("/*?^=;:!|'\"") == name.npos) continue;
    throw UnmatchableValue("no node can be called " + printable(name) +
                           "; give a host list such as n[1-4],login1");
  }
}

std::size_t match_word(std::string_view value, const std::vector<std::string_view>& words) {
  const auto word = std::find(words.begin(), words.end(), to_lower(value));
  if (word == words.end()) {
    throw InputError(fmt::format("expected one of {}", fmt::join(words, ", ")));
  }
  return word - words.begin();
}

ConfigKey flag_key(std::string_view name, bool& target) {
  return {
      name, [&target](std::string_view value) {
        target = match_word(value, {"yes", "no", "on", "off", "true", "false", "1", "0"}) % 2 == 0;
      }};
}

ConfigKey text_key(std::string_view name, std::string& target) {
  return {name, [&target](std::string_view value) { target = value; }};
}

ConfigKey path_key(std::string_view name, std::string& target) {
  return {name, [&target](std::string_view value) {
            if (!value.starts_with('/')) throw InputError("expected an absolute path");
            target = value;
          }};
}

ConfigKey count_key(std::string_view name, std::uint32_t& target, std::uint32_t least,
                    std::uint32_t most) {
  return bounded_key(name, target, least, most, "a whole number");
}

ConfigKey number_key(std::string_view name, double& target, double least, double most) {
  return bounded_key(name, target, least, most, "a number");
}

ConfigKey seconds_key(std::string_view name, std::int64_t& target, std::int64_t least) {
  return {name, [&target, least](std::string_view value) {
            const std::int64_t seconds = parse_seconds(value);
            if (seconds < least) throw InputError(fmt::format("expected at least {}s", least));
            target = seconds;
          }};
}

}  // namespace railyard
