// The promises of rail_map.h, checked.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "topo/model/rail_map.h"

namespace railyard {

/// One printable line about the first id, size, name or order that is wrong; empty for a sound map.
/// Takes time linear in the map's size.
std::optional<std::string> find_map_fault(const RailMap& map);

/// Letters, digits, '.', '_' and '-' only, so that it means itself in any of Slurm's files.
bool is_plain_name(std::string_view name);

}  // namespace railyard
