#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace railyard {

/// One cause that an admin can repair. The location fields are empty where they do not apply.
struct Finding {
  /// A stable name in lower_snake_case; docs/findings.md lists them.
  std::string kind;
  /// What is wrong, and the repair.
  std::string message;
  std::string node;
  std::string hca;
  std::string switch_name;
  /// A port of that switch.
  std::optional<std::uint16_t> port;
  bool operator==(const Finding&) const = default;
};

}  // namespace railyard
