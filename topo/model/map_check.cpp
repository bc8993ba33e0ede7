#include "topo/model/map_queries.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <set>
#include <unordered_set>

#include "topo/base/error.h"
#include "topo/base/strings.h"

namespace railyard {
namespace {

void require(bool holds, const char* fault) {
  if (!holds) throw InputError(fault);
}

bool is_measure(double value) { return std::isfinite(value) && value >= 0; }

bool has_control_bytes(std::string_view text) {
  return std::any_of(text.begin(), text.end(), [](char c) { return (c & ~0x1f) == 0; });
}

bool is_switch_or_none(const RailMap& map, const std::optional<SwitchId>& id) {
  return !id || index_of(*id) < map.switches.size();
}

// Runs check(item, position) on each item, and puts the item's name before a fault.
template <typename Item, typename Check>
void check_each(const std::vector<Item>& items, std::string_view kind, const Check& check) {
  std::unordered_set<std::string_view> names(items.size());
  for (std::size_t i = 0; i < items.size(); ++i) {
    const std::string& name = items[i].name;
    try {
      require(!name.empty(), "has no name");
      require(names.insert(name).second, "stands twice");
      check(items[i], i);
    } catch (const InputError& error) {
      throw InputError(std::string(kind) + " '" + printable(name.substr(0, 80)) + "' " +
                       error.what());
    }
  }
}

void check_sizes(const RailMap& map) {
  require(map.nodes.size() <= kMaxNodes, "there are too many nodes");
  require(map.switches.size() <= kMaxDevices, "there are too many switches");
  require(map.rails.size() <= kMaxRails, "there are too many rails");
  require(!map.rails.empty() && !map.nodes.empty(), "there is no rail or no node");
  require(map.pods <= map.groups.size(), "there are more pods than groups");
  for (const Fabric& fabric : map.fabrics) {
    require(fabric.tiers <= UINT8_MAX, "there are too many tiers");
    require(is_measure(fabric.oversubscription), "the oversubscription is not a ratio");
  }
  require(map.scanned_at >= 0, "the time of the scan is negative");
}

void check_short_name(std::string_view name) {
  require(name.size() <= kMaxNameLength && !has_control_bytes(name),
          "has a name that is too long or holds control characters");
}

// `next_node` is the first node that no earlier group holds.
void check_group(const RailMap& map, std::size_t position, std::size_t& next_node) {
  const Group& group = map.groups[position];
  require(is_plain_name(group.name), "has a name that Slurm would not accept");
  require(group.pod < map.pods, "is in a pod that does not exist");
  require(group.island < map.fabrics.size(), "is on an island that does not exist");
  if (position > 0) {
    const Group& before = map.groups[position - 1];
    require(before.island <= group.island && before.pod <= group.pod, "is out of order");
    require(before.pod != group.pod || before.island == group.island, "splits its pod");
  }
  require(!group.leaves.empty() && group.leaves.size() % map.rails.size() == 0 &&
              planes_of(map, group) <= kMaxRails,
          "does not have a leaf entry for each rail");
  for (const auto& leaf : group.leaves) {
    require(is_switch_or_none(map, leaf), "has a leaf that does not exist");
  }
  require(!group.nodes.empty(), "has no node");
  for (const NodeId id : group.nodes) {
    require(index_of(id) < map.nodes.size(), "lists a node that does not exist");
    require(index_of(map.at(id).group) == position, "lists a node of another group");
    require(index_of(id) == next_node++, "lists its nodes out of order");
  }
}

void check_node(const RailMap& map, const Node& node) {
  check_short_name(node.name);
  require(!node.ports.empty(), "has no port");
  require(!node.domain || index_of(*node.domain) < map.domains.size(),
          "is in an NVLink domain that does not exist");
  const auto place = [](const RailPort& port) { return std::pair(port.rail, port.plane); };
  require(std::ranges::adjacent_find(node.ports, std::greater_equal{}, place) == node.ports.end(),
          "does not have its ports in the order of their rails");
  for (const RailPort& port : node.ports) {
    require(
        index_of(port.rail) < map.rails.size() && port.plane < planes_of(map, map.at(node.group)),
        "has a port for a rail that does not exist");
    require(port.hca.size() <= kMaxNameLength, "has an HCA whose name is too long");
    require(is_switch_or_none(map, port.leaf), "is cabled to a switch that does not exist");
    require(index_of(port.cabled_rail) < map.rails.size(), "is on a rail that does not exist");
  }
  require(node.gpu_ports.size() <= kMaxGpusPerNode, "has too many GPUs");
  for (const auto& rail : node.gpu_ports) {
    require(!rail || !ports_on(node, *rail).empty(), "pairs a GPU with a port that it lacks");
  }
}

void check_map(const RailMap& map) {
  check_sizes(map);
  check_each(map.rails, "rail", [](const Rail& rail, std::size_t) { check_short_name(rail.name); });
  check_each(map.switches, "switch", [](const Switch& device, std::size_t) {
    require(is_measure(device.uplink_gbps) && is_measure(device.downlink_gbps),
            "has an impossible bandwidth");
    require(std::ranges::is_sorted(device.port_names, {}, &PortName::number),
            "does not have its ports in order");
  });
  std::size_t grouped = 0;
  check_each(map.groups, "group",
             [&](const Group&, std::size_t position) { check_group(map, position, grouped); });
  check_each(map.nodes, "node", [&](const Node& node, std::size_t position) {
    require(position < grouped, "is in no group");
    check_node(map, node);
  });
  const std::vector<std::vector<NodeId>> members = nodes_by_domain(map);
  check_each(map.domains, "NVLink domain", [&](const NvlinkDomain& domain, std::size_t position) {
    require(is_plain_name(domain.name), "has a name that Slurm would not accept");
    require(is_plain_name(domain.id), "has an id that no GPU would report");
    require(!members[position].empty(), "has no node");
  });
  for (const Trunk& trunk : map.trunks) {
    require(is_switch_or_none(map, trunk.a) && is_switch_or_none(map, trunk.b),
            "a trunk leads to a switch that does not exist");
  }
}

}  // namespace

bool is_plain_name(std::string_view name) {
  const auto plain = [](char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '.' ||
           c == '_' || c == '-';
  };
  return !name.empty() && name.size() <= kMaxNameLength &&
         std::all_of(name.begin(), name.end(), plain);
}

std::optional<std::string> find_map_fault(const RailMap& map) {
  try {
    check_map(map);
  } catch (const InputError& error) {
    return error.what();
  }
  return std::nullopt;
}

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
