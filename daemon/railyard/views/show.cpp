#include <fmt/core.h>

#include <memory>

#include "daemon/cli/map_option.h"
#include "daemon/railyard/views/views.h"
#include "topo/format/json.h"
#include "topo/model/hostlist.h"
#include "topo/model/strings.h"
#include "topo/model/words.h"

namespace railyard {
namespace {

struct ShowOptions {
  MapOption map;
  bool json = false;
};

Json::Value overview_json(const RailMap& map) {
  Json::Value view;
  view["shape"] = to_string(map.shape);
  view["rail_optimized"] = map.rail_optimized;
  view["rails"] = Json::UInt64{map.rails.size()};
  view["tiers"] = map.tiers;
  view["pods"] = map.pods;
  for (const Group& group : map.groups) {
    Json::Value& entry = view["groups"].append({});
    entry["name"] = group.name;
    entry["pod"] = group.pod;
    entry["island"] = group.island;
    for (const NodeId id : group.nodes) entry["nodes"].append(map.at(id).name);
  }
  return view;
}

void print_overview(const RailMap& map) {
  fmt::print("{}: {} nodes, {} rails, {} groups, {} pods, {} tiers\n", to_string(map.shape),
             map.nodes.size(), map.rails.size(), map.groups.size(), map.pods, map.tiers);
  for (const Group& group : map.groups) {
    std::vector<std::string> names;
    for (const NodeId id : group.nodes) names.push_back(map.at(id).name);
    fmt::print("{} {}\n", group.name, printable(compress_hostlist(names)));
  }
}

}  // namespace

void add_show_command(Command& program) {
  const auto options = std::make_shared<ShowOptions>();
  Command command = program.subcommand("show", "Show the groups and rails of the map");
  options->map.add_to(command);
  command.flag("--json", options->json, "Print JSON");
  command.action([options] {
    const RailMap map = options->map.load();
    if (options->json) {
      fmt::print("{}", to_json_text(overview_json(map)));
    } else {
      print_overview(map);
    }
    return ExitStatus::Fine;
  });
}

}  // namespace railyard
