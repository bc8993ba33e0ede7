#include "topo/model/expiry.h"

#include <algorithm>
#include <map>
#include <set>

#include "topo/model/map_queries.h"

namespace railyard {
namespace {

void restore_uplinks(RailMap& map) {
  std::set<std::string> short_of_uplinks;
  for (const Finding& finding : map.findings) {
    if (finding.node.empty()) short_of_uplinks.insert(finding.switch_name);
  }
  std::map<std::uint8_t, double> most_on_tier;
  for (const Switch& each : map.switches) {
    most_on_tier[each.tier] = std::max(most_on_tier[each.tier], each.uplink_gbps);
  }
  for (Switch& each : map.switches) {
    if (short_of_uplinks.contains(each.name)) each.uplink_gbps = most_on_tier[each.tier];
  }
}

}  // namespace

void forget_faults(RailMap& map) {
  for (Node& node : map.nodes) {
    node.nvlink = Health::Ok;
    LinkRate fastest;
    for (const RailPort& port : node.ports) {
      if (gbps(port.rate) > gbps(fastest)) fastest = port.rate;
    }
    for (RailPort& port : node.ports) {
      if (port.health == Health::Ok) continue;
      port.health = Health::Ok;
      port.rate = fastest;
      if (port.leaf) continue;
      port.leaf = leaf_of(map, map.at(node.group), port.rail, port.plane);
      port.cabled_rail = port.rail;
    }
  }
  restore_uplinks(map);
}

}  // namespace railyard
