#include "topo/store/map_json.h"

#include <fmt/core.h>

#include <algorithm>

#include "topo/base/file.h"
#include "topo/model/map_queries.h"
#include "topo/store/map_fields.h"

namespace railyard {
namespace {

// Version 2 lets a node lack rails, have planes or be on Ethernet.
constexpr JsonFormat kMapFormat{.noun = "map",
                                .advice = "'railyard discover' makes one",
                                .version = 2,
                                .name = "railyard-map",
                                .layout = JsonLayout::Rows};

// In version 1 a port's position is its rail.
void number_ports(RailMap& map) {
  for (Node& node : map.nodes) {
    if (node.ports.size() != map.rails.size()) {
      throw InputError(fmt::format("node '{}' does not have a port for each rail",
                                   printable(node.name.substr(0, 80))));
    }
    for (std::size_t i = 0; i < node.ports.size(); ++i) node.ports[i].rail = static_cast<RailId>(i);
  }
}

// Release 0.1 gave no location to the finding of a leaf that it had never seen. It listed them by
// rail, and then by group.
void locate_missing_leaves(RailMap& map) {
  const auto is_unlocated = [](const Finding& finding) {
    return finding.kind == FindingKind::MissingLeaf && finding.switch_name.empty() &&
           finding.group.empty();
  };
  auto finding = map.findings.begin();
  for (std::size_t rail = 0; rail < map.rails.size(); ++rail) {
    const auto was_seen = [&](NodeId id) {
      return map.at(id).ports[rail].leaf && map.at(id).ports[rail].health == Health::Down;
    };
    for (const Group& group : map.groups) {
      if (group.leaves[rail] || group.nodes.size() < 2) continue;
      if (std::ranges::any_of(group.nodes, was_seen)) continue;
      finding = std::find_if(finding, map.findings.end(), is_unlocated);
      if (finding == map.findings.end()) return;
      (finding++)->group = group.name;
    }
  }
}

}  // namespace

std::string to_map_json(const RailMap& map) {
  return to_stored_json(kMapFormat, map, overall_fabric(map));
}

RailMap parse_map_json(std::string_view text, const std::string& origin) {
  RailMap map{.fabrics = {}};
  Fabric overall;
  const std::uint32_t version = read_stored_json(kMapFormat, text, origin, map, overall);
  try {
    if (version == 1) number_ports(map);
    if (map.fabrics.size() == 1 && !map.groups.empty()) {
      map.fabrics.resize(std::min<std::size_t>(map.groups.back().island, map.groups.size()) + 1,
                         overall);
    }
    if (const auto fault = find_map_fault(map)) throw InputError(*fault);
    if (version == 1) locate_missing_leaves(map);
  } catch (const InputError& fault) {
    throw InputError(
        fmt::format("{}: the map is damaged: {}; make it again", origin, fault.what()));
  }
  return map;
}

RailMap load_map(const std::string& path) {
  return parse_map_json(read_text_file(path), file_label(path));
}

void save_map(const std::string& path, const RailMap& map) {
  if (const auto fault = find_map_fault(map)) {
    throw InputError(path + ": not written, because the new map is unsound: " + *fault);
  }
  write_file_atomically(path, to_map_json(map));
}

}  // namespace railyard
