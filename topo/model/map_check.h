// What can be trusted of a map: its promises, and what is left once it is old.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "topo/model/rail_map.h"

namespace railyard {

// The promises of rail_map.h, checked.

/// One printable line about the first id, size, name or order that is wrong; empty for a sound map.
/// Takes time linear in the map's size.
std::optional<std::string> find_map_fault(const RailMap& map);

/// Letters, digits, '.', '_' and '-' only, so that it means itself in any of Slurm's files.
bool is_plain_name(std::string_view name);

// What is left of a map that is too old to be believed.

/// Takes every fault that a repair may have mended since to be gone: sick and missing links, sick
/// NVLink, and lost uplinks. The groups, the cabling and the list of findings stay.
void forget_faults(RailMap& map);

}  // namespace railyard
