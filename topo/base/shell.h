#pragma once

#include <string>
#include <string_view>

namespace railyard {

/// `text` as one word of a shell command, whatever it holds.
inline std::string single_quoted(std::string_view text) {
  std::string word = "'";
  for (const char c : text) word += c == '\'' ? std::string("'\\''") : std::string(1, c);
  return word + "'";
}

}  // namespace railyard
