// Text, line by line.
#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <string_view>

#include "topo/base/error.h"
#include "topo/base/size_limits.h"
#include "topo/base/strings.h"

namespace railyard {

/// Removes the first line from `text`, and returns it without its end.
inline std::string_view take_line(std::string_view& text) {
  const std::string_view line = text.substr(0, text.find('\n'));
  text.remove_prefix(std::min(line.size() + 1, text.size()));
  return line;
}

/// Throws InputError, which leaves the place to the caller.
inline void check_line_length(std::string_view line) {
  if (line.size() <= kMaxLineBytes) return;
  throw InputError(fmt::format("the line is over the limit of {} bytes", kMaxLineBytes));
}

/// Gives `read` each line that is not blank, trimmed. An InputError of its own gains the place and
/// the start of the line.
void for_each_line(std::string_view text, std::string_view origin, const auto& read) {
  for (std::size_t number = 1; !text.empty(); ++number) {
    const std::string_view line = trim(take_line(text));
    try {
      check_line_length(line);
      if (!line.empty()) read(line);
    } catch (const InputError& error) {
      throw InputError(fmt::format("{}:{}: '{}': {}", origin, number, printable(line.substr(0, 80)),
                                   error.what()));
    }
  }
}

}  // namespace railyard
