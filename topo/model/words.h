// The stable words for a map's enumerations, as JSON, metrics and tables show them.
#pragma once

#include <array>
#include <string>
#include <string_view>

#include "topo/model/rail_map.h"

namespace railyard {

/// Each is in the order of its enumeration.
inline constexpr std::array<std::string_view, 5> kShapeWords{"fat-tree", "rail-only", "dragonfly+",
                                                             "torus", "irregular"};
inline constexpr std::array<std::string_view, 5> kHealthWords{"ok", "errors", "slow", "dead",
                                                              "down"};
inline constexpr std::array<std::string_view, 4> kIdentityWords{"inventory", "name-file",
                                                                "description", "guid"};

inline constexpr std::array<std::string_view, 3> kSeverityWords{"note", "fault", "critical"};

inline std::string to_string(FindingSeverity severity) {
  return std::string(kSeverityWords.at(index_of(severity)));
}
inline std::string to_string(Shape shape) { return std::string(kShapeWords.at(index_of(shape))); }

inline std::string to_string(Health health) {
  return std::string(kHealthWords.at(index_of(health)));
}

inline std::string to_string(Identity identity) {
  return std::string(kIdentityWords.at(index_of(identity)));
}

}  // namespace railyard
