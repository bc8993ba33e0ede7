// The history keeps user ids, since slurmctld must not look up names while it holds its locks.
#pragma once

#include <pwd.h>

#include <cstdint>
#include <optional>
#include <string>

#include "topo/base/strings.h"

namespace railyard {

/// The number itself for a user that this host does not know.
inline std::string user_name(std::uint32_t uid) {
  const passwd* user = getpwuid(uid);
  return user != nullptr ? user->pw_name : std::to_string(uid);
}

/// Takes a name or a number.
inline std::optional<std::uint32_t> user_id(const std::string& name) {
  const passwd* user = getpwnam(name.c_str());
  return user != nullptr ? user->pw_uid : parse_number<std::uint32_t>(name);
}

}  // namespace railyard
