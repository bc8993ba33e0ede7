// The parts of railyard.conf's syntax that command lines share.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <string_view>
#include <vector>

#include "topo/base/error.h"
#include "topo/config/config.h"

namespace railyard {

struct ConfigKey {
  /// Matched without regard to case.
  std::string_view name;
  /// Throws InputError that says what was expected; the reader adds the file, line and key.
  std::function<void(std::string_view value)> set;
  /// Otherwise a second line with this key is an error.
  bool repeatable = false;
};

std::vector<ConfigKey> config_keys(PlaceSettings& settings);

/// By Mode.
inline constexpr std::array<std::string_view, 3> kModeWords{"on", "shadow", "off"};

inline constexpr std::string_view kTimeUnits = "smhdw";

/// Takes seconds, or a number followed by one of kTimeUnits. Throws InputError.
std::int64_t parse_seconds(std::string_view value);

/// The position of `value` in `words`, whatever its case. Throws InputError that lists them.
std::size_t match_word(std::string_view value, const std::vector<std::string_view>& words);

}  // namespace railyard
