#include "topo/model/map_queries.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <numeric>
#include <set>
#include <unordered_set>

#include "topo/base/bits.h"
#include "topo/base/error.h"
#include "topo/base/hostlist.h"
#include "topo/base/strings.h"

namespace railyard {

SwitchGraph::SwitchGraph(const RailMap& map)
    : starts_(map.switches.size() + 1), neighbors_(2 * map.trunks.size()) {
  for (const Trunk& trunk : map.trunks) {
    ++starts_[index_of(trunk.a)];
    ++starts_[index_of(trunk.b)];
  }
  std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
  for (const Trunk& trunk : map.trunks) {
    neighbors_[--starts_[index_of(trunk.a)]] = static_cast<std::uint32_t>(trunk.b);
    neighbors_[--starts_[index_of(trunk.b)]] = static_cast<std::uint32_t>(trunk.a);
  }
}

std::vector<std::uint8_t> SwitchGraph::hops_from(SwitchId from) const {
  std::vector<std::uint8_t> links(starts_.size() - 1, kNoPath);
  std::vector<std::uint32_t> queue{static_cast<std::uint32_t>(from)};
  links[index_of(from)] = 0;
  for (std::size_t next = 0; next < queue.size(); ++next) {
    const std::uint32_t here = queue[next];
    for (std::uint32_t i = starts_[here]; i < starts_[here + 1]; ++i) {
      if (links[neighbors_[i]] != kNoPath) continue;
      links[neighbors_[i]] = static_cast<std::uint8_t>(std::min(links[here] + 1, kNoPath - 1));
      queue.push_back(neighbors_[i]);
    }
  }
  for (const std::uint32_t reached : queue) {
    if (links[reached] > 1) --links[reached];
  }
  return links;
}

std::vector<std::uint32_t> SwitchGraph::subnets() const {
  const auto count = static_cast<std::uint32_t>(starts_.size() - 1);
  std::vector<std::uint32_t> labels(count, count);
  std::vector<std::uint32_t> open;
  for (std::uint32_t first = 0; first < count; ++first) {
    for (open.push_back(first); !open.empty();) {
      const std::uint32_t here = open.back();
      open.pop_back();
      if (labels[here] != count) continue;
      labels[here] = first;
      open.insert(open.end(), neighbors_.begin() + starts_[here],
                  neighbors_.begin() + starts_[here + 1]);
    }
  }
  return labels;
}

namespace {

using SharedKeys = std::unordered_map<std::string, std::optional<NodeId>>;

void add_shared_key(SharedKeys& keys, std::string key, NodeId id) {
  const auto [entry, added] = keys.try_emplace(std::move(key), id);
  if (!added) entry->second.reset();
}

}  // namespace

std::string short_host_name(std::string_view name) {
  const bool address = name.find_first_not_of("0123456789.") == std::string_view::npos;
  return to_lower(address ? name : name.substr(0, name.find('.')));
}

NodeIndex::NodeIndex(const RailMap& map) {
  for (std::uint32_t i = 0; i < map.nodes.size(); ++i) add(map.nodes[i].name, NodeId{i});
}

NodeIndex::NodeIndex(std::span<const std::string> names) {
  for (std::uint32_t i = 0; i < names.size(); ++i) add(names[i], NodeId{i});
}

void NodeIndex::add(const std::string& name, NodeId id) {
  if (!exact_.try_emplace(name, id).second) return;
  add_shared_key(by_lower_case_, to_lower(name), id);
  std::string host = short_host_name(name);
  if (host.size() != name.size()) add_shared_key(without_domain_, std::move(host), id);
}

std::optional<NodeId> NodeIndex::find(std::string_view name) const {
  if (const auto it = exact_.find(std::string(name)); it != exact_.end()) return it->second;
  if (const auto it = by_lower_case_.find(to_lower(name)); it != by_lower_case_.end()) {
    return it->second;
  }
  const std::string host = short_host_name(name);
  const SharedKeys& keys = host.size() == name.size() ? without_domain_ : by_lower_case_;
  const auto it = keys.find(host);
  return it == keys.end() ? std::nullopt : it->second;
}

RailMask rails_of(const Node& node) {
  RailMask rails = 0;
  for (const RailPort& port : node.ports) rails |= rail_bit(port.rail);
  return rails;
}

RailMask rails_of(const RailMap& map, const Group& group) {
  RailMask rails = 0;
  for (const NodeId id : group.nodes) rails |= rails_of(map.at(id));
  return rails;
}

std::span<const RailPort> ports_on(const Node& node, RailId rail) {
  return {std::ranges::lower_bound(node.ports, rail, {}, &RailPort::rail),
          std::ranges::upper_bound(node.ports, rail, {}, &RailPort::rail)};
}

Health health_of(const Node& node, RailId rail) {
  Health worst = Health::Ok;
  bool carries = false;
  for (const RailPort& port : ports_on(node, rail)) {
    worst = std::max(worst, port.health);
    carries = carries || port.health < Health::Dead;
  }
  return carries ? std::min(worst, Health::Slow) : worst;
}

bool is_healthy(const Node& node) {
  return std::ranges::all_of(node.ports,
                             [](const RailPort& port) { return port.health == Health::Ok; });
}

bool mark_port(RailPort& port, FindingKind kind) {
  if (facts_of(kind).health <= port.health) return false;
  port.health = facts_of(kind).health;
  return true;
}

std::size_t planes_of(const RailMap& map, const Group& group) {
  return group.leaves.size() / map.rails.size();
}

std::optional<SwitchId> leaf_of(const RailMap& map, const Group& group, RailId rail,
                                std::size_t plane) {
  return group.leaves[plane * map.rails.size() + index_of(rail)];
}

bool is_miscabled(const RailMap& map, const Node& node, const RailPort& port) {
  if (!port.leaf) return false;
  const std::optional<SwitchId> usual = leaf_of(map, map.at(node.group), port.rail, port.plane);
  // A port that went down with its leaf is still in its place.
  return port.cabled_rail != port.rail ||
         (usual ? usual != port.leaf : port.health != Health::Down);
}

RailMask miscabled_rails(const RailMap& map, const Node& node) {
  RailMask rails = 0;
  for (const RailPort& port : node.ports) {
    if (is_miscabled(map, node, port)) rails |= rail_bit(port.rail);
  }
  return rails;
}

std::optional<std::uint32_t> gpu_count_of(const Node& node) {
  if (node.gpu_ports.empty() && node.identity != Identity::Inventory) return std::nullopt;
  return node.gpu_ports.size();
}

GpuMask gpus_of(const Node& node, const RailPort& port) {
  GpuMask gpus = port.extra_gpus;
  for (std::size_t gpu = 0; gpu < node.gpu_ports.size(); ++gpu) {
    if (node.gpu_ports[gpu] == port.rail) gpus |= GpuMask{1} << gpu;
  }
  return gpus;
}

std::vector<std::vector<NodeId>> nodes_by_domain(const RailMap& map) {
  std::vector<std::vector<NodeId>> members(map.domains.size());
  for (std::uint32_t i = 0; i < map.nodes.size(); ++i) {
    if (const auto domain = map.nodes[i].domain) members[index_of(*domain)].push_back(NodeId{i});
  }
  return members;
}

std::vector<std::string> domain_names(const RailMap& map, std::span<const NodeId> nodes) {
  std::vector<std::string> names;
  std::vector<bool> seen(map.domains.size());
  for (const NodeId node : nodes) {
    const std::optional<DomainId> domain = map.at(node).domain;
    if (!domain || seen[index_of(*domain)]) continue;
    seen[index_of(*domain)] = true;
    names.push_back(map.at(*domain).name);
  }
  return names;
}

const Fabric& fabric_of(const RailMap& map, const Node& node) {
  return map.fabrics[map.at(node.group).island];
}

Fabric overall_fabric(const RailMap& map) {
  if (map.fabrics.size() == 1) return map.fabrics.front();
  std::vector<std::size_t> nodes(map.fabrics.size());
  for (const Group& group : map.groups) nodes[group.island] += group.nodes.size();
  Fabric all = map.fabrics[std::ranges::max_element(nodes) - nodes.begin()];
  for (const Fabric& fabric : map.fabrics) {
    all.rails_joined = all.rails_joined && fabric.rails_joined;
    all.hierarchical = all.hierarchical && fabric.hierarchical;
    all.ethernet = all.ethernet && fabric.ethernet;
    all.spines_known = all.spines_known && fabric.spines_known;
    all.sharp = all.sharp && fabric.sharp;
    all.tiers = std::max(all.tiers, fabric.tiers);
  }
  all.oversubscription = oversubscription_of(map.switches);
  return all;
}

bool is_listed(const RailMap& map) {
  return std::ranges::any_of(map.fabrics,
                             [](const Fabric& one) { return one.source != Source::Scan; });
}

double oversubscription_of(std::span<const Switch> switches) {
  double down = 0;
  double up = 0;
  for (const Switch& one : switches) {
    if (one.tier != 1) continue;
    down += one.downlink_gbps;
    up += one.uplink_gbps;
  }
  return up > 0 ? down / up : 0;
}

std::vector<std::string> names_of(const RailMap& map, std::span<const NodeId> nodes) {
  std::vector<std::string> names;
  names.reserve(nodes.size());
  for (const NodeId id : nodes) names.push_back(map.at(id).name);
  return names;
}

std::string leaf_port_of(const RailMap& map, const RailPort& port) {
  const Switch& leaf = map.at(port.leaf.value_or(SwitchId{}));
  return leaf.name + " port " + port_word(leaf.port_names, port.leaf_port);
}

std::string count_of(std::size_t count, std::string_view noun) {
  return std::to_string(count).append(" ").append(noun).append(count == 1 ? "" : "s");
}

std::string summary_of(const RailMap& map) {
  const Fabric all = overall_fabric(map);
  std::string text = to_string(all.shape);
  if (map.rails.size() > 1 && all.source != Source::NodeTopology)
    text += all.rail_optimized ? ", rail-optimized" : ", not rail-optimized";
  text += ": " + count_of(map.nodes.size(), "node") + ", " + count_of(map.rails.size(), "rail") +
          ", " + count_of(map.groups.size(), "group") + ", " + count_of(map.pods, "pod") + ", " +
          count_of(all.tiers, "tier");
  if (map.fabrics.size() > 1) text += ", " + count_of(map.fabrics.size(), "island");
  if (all.ethernet) text += "; RoCE";
  if (!all.spines_known) text += all.tiers > 1 ? "; spines partly unknown" : "; spines unknown";
  if (!map.domains.empty()) text += ", " + count_of(map.domains.size(), "NVLink domain");
  if (all.source == Source::Links) text += "; from a table of links, uplink capacity unknown";
  if (all.source > Source::Links) text += "; from a topology file, uplink capacity unknown";
  return text;
}

std::string why_left_out(const RailMap& map, const std::string& host) {
  for (const LeftOut& entry : map.left_out) {
    if (std::ranges::count(expand_hostlist(entry.hosts), host) == 0) continue;
    return printable(" (" + host + " is among the hosts left out, since " + entry.reason + ")");
  }
  return {};
}

std::vector<NodeType> node_types_of(const RailMap& map) {
  using Key = std::pair<std::uint32_t, std::optional<std::uint32_t>>;
  std::vector<Key> keys;
  keys.reserve(map.nodes.size());
  std::map<Key, std::size_t> sizes;
  std::map<std::uint32_t, Key> commonest;
  for (const Node& node : map.nodes) {
    const Key& key = keys.emplace_back(count_bits(rails_of(node)), gpu_count_of(node));
    if (!key.second) continue;
    Key& leader = commonest.try_emplace(key.first, key).first->second;
    if (++sizes[key] > sizes[leader]) leader = key;
  }
  std::map<Key, std::vector<NodeId>, std::greater<>> members;
  for (std::uint32_t node = 0; node < keys.size(); ++node) {
    const auto guess = commonest.find(keys[node].first);
    members[keys[node].second || guess == commonest.end() ? keys[node] : guess->second].push_back(
        NodeId{node});
  }
  std::vector<NodeType> types;
  for (auto& [key, nodes] : members) {
    const auto [rails, gpus] = key;
    std::string name = gpus ? std::to_string(*gpus) + "gpu-" : "";
    types.push_back(
        {name.append(std::to_string(rails)).append("rail"), gpus, rails, std::move(nodes)});
  }
  return types;
}

bool has_own_rdma_port(const Node& node, const RailPort& port) {
  if (port.plane == 0) return true;
  return is_ethernet(port.rate) && port.guid != Guid{} &&
         port.guid != ports_on(node, port.rail).front().guid;
}

std::string plane_name(const RailMap& map, const Node& node, const RailPort& port) {
  const std::string& rail = map.at(port.rail).name;
  return port.plane > 0 && has_own_rdma_port(node, port) ? rail + "." + std::to_string(port.plane)
                                                         : rail;
}

// What can be trusted of a map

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
