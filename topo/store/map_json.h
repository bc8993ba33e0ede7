// map.json, the one file that railyardd, the plugins and the commands share.
#pragma once

#include <string>
#include <string_view>

#include "topo/model/rail_map.h"

namespace railyard {

/// Equal maps give equal text.
std::string to_map_json(const RailMap& map);

/// A map that is returned keeps every promise of rail_map.h, so its ids need no bounds checks.
/// Throws InputError that names `origin` and the fault, also for a newer format version.
RailMap parse_map_json(std::string_view text, const std::string& origin);

/// parse_map_json on a file; "-" is standard input.
RailMap load_map(const std::string& path);

/// Replaces the file atomically; "-" is standard output. Refuses a map that load_map would refuse.
/// Throws std::exception, and leaves the old file alone.
void save_map(const std::string& path, const RailMap& map);

}  // namespace railyard
