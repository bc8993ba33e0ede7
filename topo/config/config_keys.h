// The keys of railyard.conf, and the kinds of value that they take.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "topo/base/error.h"
#include "topo/config/config.h"

namespace railyard {

/// Thrown once a value has been stored, if it can never match. It goes into Config::errors.
class UnmatchableValue : public InputError {
 public:
  using InputError::InputError;
};

struct ConfigKey {
  /// Matched without regard to case.
  std::string_view name;
  /// Throws InputError that says what was expected; the reader adds the file, line and key.
  std::function<void(std::string_view value)> set;
  /// Otherwise a second line with this key is an error.
  bool repeatable = false;
};

std::vector<ConfigKey> config_keys(Config& config);
std::vector<ConfigKey> config_keys(PlaceSettings& settings);
std::vector<ConfigKey> config_keys(std::vector<PolicyLine>& lines);

ConfigKey mode_key(Mode& target);
/// Takes yes, no, on, off, true, false, 1 or 0.
ConfigKey flag_key(std::string_view name, bool& target);
ConfigKey text_key(std::string_view name, std::string& target);
/// Takes an absolute path: a relative one would depend on the folder that a program runs in.
ConfigKey path_key(std::string_view name, std::string& target);
ConfigKey count_key(std::string_view name, std::uint32_t& target, std::uint32_t least,
                    std::uint32_t most);
ConfigKey number_key(std::string_view name, double& target, double least, double most);
inline constexpr std::string_view kTimeUnits = "smhdw";
/// Takes seconds, or a number followed by one of kTimeUnits.
ConfigKey seconds_key(std::string_view name, std::int64_t& target, std::int64_t least = 0);

/// As seconds_key reads it. Throws InputError.
std::int64_t parse_seconds(std::string_view value);

/// Throws UnmatchableValue if one of `names` cannot be a node's.
void check_node_names(const std::vector<std::string>& names);

/// The position of `value` in `words`, whatever its case. Throws InputError that lists them.
std::size_t match_word(std::string_view value, const std::vector<std::string_view>& words);

/// `words` are in the order of Enum's values.
template <typename Enum>
ConfigKey choice_key(std::string_view name, Enum& target, std::vector<std::string_view> words) {
  return {name, [&target, words = std::move(words)](std::string_view value) {
            target = static_cast<Enum>(match_word(value, words));
          }};
}

}  // namespace railyard
