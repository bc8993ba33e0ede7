// For tests of readers: spoiling a good text, and expecting the refusal.
#pragma once

#include <gmock/gmock.h>

#include <string>
#include <string_view>

#include "topo/base/error.h"

namespace railyard::testing {

/// Replaces every `from`, and fails the test if there is none.
inline std::string replaced(std::string text, std::string_view from, std::string_view to) {
  EXPECT_NE(text.find(from), std::string::npos) << from;
  for (std::size_t at = 0; (at = text.find(from, at)) != std::string::npos; at += to.size()) {
    text.replace(at, from.size(), to);
  }
  return text;
}

/// Matches a callable that throws InputError with `cause` in its message.
inline auto is_refused(const std::string& cause) {
  return ::testing::ThrowsMessage<InputError>(::testing::HasSubstr(cause));
}

}  // namespace railyard::testing
