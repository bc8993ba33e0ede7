#include "topo/model/map_queries.h"

#include <algorithm>
#include <functional>
#include <map>
#include <numeric>

#include "topo/base/bits.h"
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

}  // namespace railyard
