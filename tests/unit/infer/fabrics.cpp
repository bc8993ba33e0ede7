#include "tests/unit/infer/fabrics.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "topo/base/hostlist.h"
#include "topo/model/map_queries.h"

namespace railyard::testing {
namespace {

template <typename AnyGroup>
std::size_t key_at(Level level, const AnyGroup& group, std::size_t position) {
  if (level == Level::Group) return position;
  return level == Level::Pod ? group.pod : group.island;
}

NodeSets values_of(const std::map<std::size_t, std::set<std::string>>& sets) {
  NodeSets values;
  for (const auto& entry : sets) values.insert(entry.second);
  return values;
}

}  // namespace

std::uint32_t between(std::mt19937& random, std::uint32_t least, std::uint32_t most) {
  return least + random() % (most - least + 1);
}

FabricSpec random_spec(Layout layout, std::mt19937& random) {
  const bool by_rail = layout == Layout::FatTree || layout == Layout::RailOnly;
  FabricSpec spec{.layout = layout,
                  .islands = between(random, 0, 4) == 0 ? 2U : 1U,
                  .pods = between(random, 1, 3),
                  .groups = between(random, 2, 4),
                  .nodes_per_group = between(random, 3, 6),
                  .rails = 1U << between(random, 0, by_rail ? 3 : 2),
                  .gpus = 1U << between(random, 1, 3),
                  .sharp = between(random, 0, 1) == 0,
                  .shuffle_names = between(random, 0, 1) == 0,
                  .descriptions = static_cast<Descriptions>(between(random, 0, 1)),
                  .speed = static_cast<Speed>(between(random, 1, 9)),
                  .seed = between(random, 1, 1000)};
  if (layout == Layout::RailOnly) spec.rails = std::max(spec.rails, 2U);
  if (layout == Layout::DragonflyPlus || layout == Layout::Director) ++spec.pods;
  if (layout == Layout::Irregular) spec.groups += 2;
  if (layout == Layout::Torus) {
    ++spec.pods;
    spec.nodes_per_group = 3;
  } else if (layout != Layout::Irregular) {
    spec.management_hosts = between(random, 0, 1);
  }
  if (spec.rails >= 4) spec.storage_hcas = between(random, 0, 2);
  return spec;
}

std::string describe(const FabricSpec& spec) {
  std::string text = fmt::format(
      "layout {}, {} x {} x {} x {} nodes, {} rails, {} GPUs, {} storage HCAs, {} management hosts",
      static_cast<int>(spec.layout), spec.islands, spec.pods, spec.groups, spec.nodes_per_group,
      spec.rails, spec.gpus, spec.storage_hcas, spec.management_hosts);
  for (const NodeTypeSpec& type : spec.types) {
    text += fmt::format(", type {}:{}:{}:{}{}", type.name, type.nodes, type.rails, type.gpus,
                        type.share_leaves ? ":shared" : "");
  }
  for (const Fault& fault : spec.faults) {
    text +=
        fmt::format(", fault {} at {}:{}", static_cast<int>(fault.kind), fault.node, fault.rail);
  }
  return text;
}

RailMap checked_map(Cabling fabric, const InferInput& input) {
  recall_cables(fabric, input);
  RailMap map = infer_map(fabric, input);
  EXPECT_EQ(find_map_fault(map).value_or(""), "");
  return map;
}

RailMap without_reasons(RailMap map) {
  map.reasons.clear();
  return map;
}

std::string reason_for(const RailMap& map, const std::string& node, const std::string& hca) {
  for (const Reason& one : map.reasons) {
    if (one.hca == hca && std::ranges::count(expand_hostlist(one.hosts), node) > 0)
      return one.reason;
  }
  return {};
}

std::vector<std::string> brief_findings(const RailMap& map) {
  std::vector<std::string> lines;
  for (const Finding& finding : map.findings) {
    lines.push_back(to_string(finding.kind));
    if (!finding.node.empty()) lines.back() += " " + finding.node;
    if (!finding.hca.empty()) lines.back() += " " + finding.hca;
  }
  return lines;
}

NodeSets node_sets(const RailMap& map, Level level) {
  std::map<std::size_t, std::set<std::string>> sets;
  for (const Node& node : map.nodes) {
    sets[key_at(level, map.at(node.group), index_of(node.group))].insert(node.name);
  }
  return values_of(sets);
}

NodeSets node_sets(const GeneratedFabric& generated, Level level) {
  std::map<std::size_t, std::set<std::string>> sets;
  for (std::size_t i = 0; i < generated.groups.size(); ++i) {
    const ExpectedGroup& group = generated.groups[i];
    sets[key_at(level, group, i)].insert(group.nodes.begin(), group.nodes.end());
  }
  return values_of(sets);
}

const Node& node_named(const RailMap& map, const std::string& name) {
  return map.nodes.at(std::ranges::find(map.nodes, name, &Node::name) - map.nodes.begin());
}

Device& device_called(Cabling& fabric, const std::string& description) {
  const auto found = std::ranges::find(fabric.devices, description, &Device::description);
  return fabric.devices.at(found - fabric.devices.begin());
}

void disconnect(Cabling& fabric, const std::string& description, std::uint16_t port) {
  Device& device = device_called(fabric, description);
  const Port own = *find_port(device, port);
  std::erase(device.ports, own);
  std::erase_if(fabric.devices[own.peer].ports,
                [&](const Port& far) { return far.number == own.peer_port; });
}

void power_off(Cabling& fabric, const std::string& description) {
  Device& device = device_called(fabric, description);
  while (!device.ports.empty()) disconnect(fabric, description, device.ports.front().number);
  const auto position = static_cast<std::uint32_t>(&device - fabric.devices.data());
  fabric.devices.erase(fabric.devices.begin() + position);
  for (Device& other : fabric.devices) {
    for (Port& port : other.ports) port.peer -= port.peer > position ? 1 : 0;
  }
}

void power_off_node(Cabling& fabric, const std::string& node) {
  for (std::size_t i = fabric.devices.size(); i-- > 0;) {
    const std::string description = fabric.devices[i].description;
    if (description.starts_with(node + " ")) power_off(fabric, description);
  }
}

void connect(Cabling& fabric, const std::string& a, const std::string& b) {
  const auto plug = [&](Device& own, const Device& far, std::uint16_t far_port) {
    own.ports.push_back({.number = own.port_count,
                         .guid = own.kind == DeviceKind::Switch ? Guid{} : own.guid,
                         .rate = {4, Speed::HDR},
                         .peer = static_cast<std::uint32_t>(&far - fabric.devices.data()),
                         .peer_port = far_port});
  };
  Device& first = device_called(fabric, a);
  Device& second = device_called(fabric, b);
  ++first.port_count;
  ++second.port_count;
  plug(first, second, second.port_count);
  plug(second, first, first.port_count);
}

void add_switch(Cabling& fabric, const std::string& description) {
  fabric.devices.push_back(
      {.guid = Guid{0xadd000000 + fabric.devices.size()}, .description = description});
}

void add_adapter(Cabling& fabric, const std::string& description, const std::string& leaf) {
  fabric.devices.push_back({.kind = DeviceKind::Adapter,
                            .guid = Guid{0xadd000000 + fabric.devices.size()},
                            .device_id = 0x101b,
                            .description = "being cabled"});
  connect(fabric, "being cabled", leaf);
  fabric.devices.back().description = description;
}

}  // namespace railyard::testing
