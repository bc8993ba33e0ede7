#include "topo/sim/layouts.h"

#include <fmt/core.h>

#include <algorithm>
#include <limits>
#include <set>

#include "topo/base/error.h"

namespace railyard {
namespace {

constexpr std::uint64_t kFirstGuid = 0x0002c90300000000;
constexpr std::uint32_t kUnicastLids = 0xbfff;
constexpr std::uint32_t kMellanox = 0x2c9;
constexpr std::uint16_t kQuantum = 0xd2f0;
constexpr std::uint16_t kConnectX6 = 0x101b;
constexpr std::uint16_t kAggregationNode = 0xcf09;
constexpr std::uint16_t kLeastSwitchPorts = 40;

}  // namespace

Cabling FabricBuilder::finish() && {
  remove_cables(fabric_,
                [](const Device&, const Port& port) { return port.state == PortState::Down; });
  return std::move(fabric_);
}

std::uint32_t FabricBuilder::add(DeviceKind kind, std::string description) {
  const Guid guid{kFirstGuid + (std::uint64_t{size()} << 8)};
  const bool is_switch = kind == DeviceKind::Switch;
  return add_device(fabric_, {.kind = kind,
                              .guid = guid,
                              .system_guid = guid,
                              .vendor_id = kMellanox,
                              .device_id = is_switch ? kQuantum : kConnectX6,
                              .description = std::move(description),
                              .port_count = is_switch ? kLeastSwitchPorts : std::uint16_t{1}});
}

void FabricBuilder::add_aggregation_nodes() {
  const std::size_t count = fabric_.devices.size();
  for (std::uint32_t device = 0; device < count; ++device) {
    if (at(device).kind != DeviceKind::Switch) continue;
    const std::uint32_t node = add_adapter("Mellanox Technologies Aggregation Node");
    at(node).device_id = kAggregationNode;
    at(node).system_guid = at(device).guid;
    cable(node, device);
  }
}

void FabricBuilder::add_planes(std::uint32_t planes, std::uint32_t devices, bool chip_links) {
  std::vector<std::vector<std::uint32_t>> all_copies;
  for (std::uint32_t plane = 1; plane < planes; ++plane) {
    std::vector<std::uint32_t> copies(devices);
    for (std::uint32_t i = 0; i < devices; ++i) {
      const bool is_switch = at(i).kind == DeviceKind::Switch;
      copies[i] = is_switch ? add_switch(at(i).description + "-plane" + std::to_string(plane)) : i;
    }
    for (std::uint32_t i = 0; i < devices; ++i) {
      if (copies[i] == i) continue;
      for (const Port& port : std::vector(at(i).ports)) {
        const bool to_adapter = port.peer < devices && copies[port.peer] == port.peer;
        if (!to_adapter && (port.peer > i)) continue;
        cable(copies[i], copies[port.peer]);
        if (to_adapter) at(port.peer).ports.back().guid = at(port.peer).ports.front().guid;
      }
    }
    all_copies.push_back(std::move(copies));
  }
  for (std::uint32_t first = 0; first < devices && chip_links && planes > 1; ++first) {
    if (at(first).kind != DeviceKind::Switch) continue;
    std::uint32_t last = first;
    for (const std::vector<std::uint32_t>& copies : all_copies) {
      cable(last, copies[first]);
      last = copies[first];
      at(last).system_guid = at(first).system_guid;
    }
    cable(last, first);
  }
}

void FabricBuilder::add_port(std::uint32_t device, std::uint32_t peer, std::uint16_t peer_port) {
  Device& own = at(device);
  if (own.ports.size() + 1 >= std::numeric_limits<std::uint16_t>::max()) {
    throw InputError("that fabric needs switches with too many ports; spread it over more pods");
  }
  const auto number = static_cast<std::uint16_t>(own.ports.size() + 1);
  // ibsim gives a port its adapter's GUID plus its number, whatever the dump says.
  const Guid guid{own.kind == DeviceKind::Switch ? 0 : index_of(own.guid) + number};
  own.ports.push_back({.number = number,
                       .guid = guid,
                       .lid = static_cast<std::uint16_t>(device % kUnicastLids + 1),
                       .rate = rate_,
                       .peer = peer,
                       .peer_port = peer_port});
  own.port_count = std::max(own.port_count, number);
}

void FabricBuilder::cable(std::uint32_t a, std::uint32_t b, std::uint32_t count) {
  for (std::uint32_t i = 0; i < count; ++i) {
    add_port(a, b, static_cast<std::uint16_t>(at(b).ports.size() + 1));
    add_port(b, a, at(a).ports.back().number);
  }
}

Port& FabricBuilder::far_end(const Port& port) { return at(port.peer).ports[port.peer_port - 1]; }

void FabricBuilder::unplug(Port& port) { port.state = far_end(port).state = PortState::Down; }

namespace {

using Switches = std::vector<std::uint32_t>;

constexpr std::uint32_t kMostUplinks = 32;
/// Two cables to each switch above, as long as that switch then needs no more ports than this.
constexpr std::size_t kRoomyRadix = 64;

/// Puts new switches over `lower`, so that each lower switch has about `uplinks` uplinks.
Switches add_tier(FabricBuilder& builder, const Switches& lower, std::size_t uplinks,
                  const std::string& name) {
  uplinks = std::clamp<std::size_t>(uplinks, 4, kMostUplinks);
  const std::uint32_t cables = 2 * lower.size() <= kRoomyRadix ? 2 : 1;
  Switches upper;
  while (upper.size() * cables < uplinks) {
    upper.push_back(builder.add_switch(fmt::format("{}-{}", name, upper.size() + 1)));
    for (const std::uint32_t below : lower) builder.cable(below, upper.back(), cables);
  }
  return upper;
}

/// The nth spines of all blocks share a plane of core switches.
Switches add_cores(FabricBuilder& builder, const std::vector<Switches>& blocks,
                   const std::string& name) {
  Switches cores;
  const std::size_t planes = std::ranges::min(blocks, {}, &Switches::size).size();
  for (std::size_t plane = 0; plane < planes; ++plane) {
    Switches spines;
    for (const Switches& block : blocks) {
      for (std::size_t i = plane; i < block.size(); i += planes) spines.push_back(block[i]);
    }
    const std::size_t downlinks = builder.at(spines.front()).ports.size();
    for (const auto core : add_tier(builder, spines, downlinks, name + std::to_string(plane + 1))) {
      cores.push_back(core);
    }
  }
  return cores;
}

/// The spines of each pod, over its leaves of one rail.
std::vector<Switches> add_spines(FabricBuilder& builder, const IslandLeaves& leaves,
                                 std::size_t rail, const std::string& name) {
  std::vector<Switches> blocks;
  for (const auto& pod : leaves) {
    Switches lower;
    for (const Switches& group : pod) lower.push_back(group[rail]);
    std::erase(lower, kNoLeaf);
    blocks.push_back(add_tier(builder, lower, builder.at(lower.front()).ports.size(),
                              fmt::format("{}-p{}-r{}", name, blocks.size() + 1, rail)));
  }
  return blocks;
}

Switches every_leaf(const IslandLeaves& leaves) {
  Switches all;
  for (const auto& pod : leaves) {
    for (const Switches& group : pod) all.insert(all.end(), group.begin(), group.end());
  }
  std::erase(all, kNoLeaf);
  return all;
}

std::uint32_t join_fat_tree(FabricBuilder& builder, const IslandLeaves& leaves,
                            const std::string& prefix) {
  if (leaves.size() == 1) {
    const Switches all = every_leaf(leaves);
    return add_tier(builder, all, builder.at(all.front()).ports.size(), prefix + "spine").front();
  }
  std::vector<Switches> blocks;
  for (std::size_t rail = 0; rail < leaves.front().front().size(); ++rail) {
    for (Switches& block : add_spines(builder, leaves, rail, prefix + "spine")) {
      blocks.push_back(std::move(block));
    }
  }
  return add_cores(builder, blocks, prefix + "core").front();
}

std::uint32_t join_each_rail(FabricBuilder& builder, const IslandLeaves& leaves,
                             const std::string& prefix) {
  std::uint32_t top = 0;
  for (std::size_t rail = 0; rail < leaves.front().front().size(); ++rail) {
    const auto blocks = add_spines(builder, leaves, rail, prefix + "spine");
    top = blocks.size() == 1
              ? blocks.front().front()
              : add_cores(builder, blocks, fmt::format("{}core-r{}-", prefix, rail)).front();
  }
  return top;
}

/// Puts spine chips over the line chips, and returns the first.
std::uint32_t make_director(FabricBuilder& builder, Switches chips, const std::string& name) {
  const Switches spine_chips =
      add_tier(builder, chips, builder.at(chips.front()).ports.size(), name);
  chips.insert(chips.end(), spine_chips.begin(), spine_chips.end());
  for (const std::uint32_t chip : chips)
    builder.at(chip).system_guid = builder.at(spine_chips.front()).guid;
  return spine_chips.front();
}

/// Within a chassis, every line chip is linked to every spine chip.
std::uint32_t join_by_directors(FabricBuilder& builder, const IslandLeaves& leaves,
                                const std::string& prefix) {
  const auto blocks = add_spines(builder, leaves, 0, prefix + "line");
  std::uint32_t top = 0;
  for (std::size_t chassis = 0; chassis < 2; ++chassis) {
    Switches chips;
    for (const Switches& block : blocks) {
      for (std::size_t i = chassis; i < block.size(); i += 2) chips.push_back(block[i]);
    }
    top = make_director(builder, chips, fmt::format("{}director{}", prefix, chassis + 1));
  }
  return top;
}

/// Two further line chips of each pod's director lead to the core, with three cables and with five.
std::uint32_t join_directors(FabricBuilder& builder, const IslandLeaves& leaves,
                             const std::string& prefix) {
  const Switches core{builder.add_switch(prefix + "core-line-1"),
                      builder.add_switch(prefix + "core-line-2")};
  for (Switches& chips : add_spines(builder, leaves, 0, prefix + "line")) {
    const std::string name = fmt::format("{}director{}", prefix, chips.front());
    for (std::uint32_t i = 0; i < core.size(); ++i) {
      chips.push_back(builder.add_switch(fmt::format("{}-up-{}", name, i + 1)));
      builder.cable(chips.back(), core[i], 3 + 2 * i);
    }
    make_director(builder, chips, name);
  }
  return make_director(builder, core, prefix + "core");
}

std::uint32_t join_dragonfly(FabricBuilder& builder, const IslandLeaves& leaves,
                             const std::string& prefix) {
  const auto blocks = add_spines(builder, leaves, 0, prefix + "spine");
  for (std::size_t a = 0; a < blocks.size(); ++a) {
    for (std::size_t b = 0; b < a; ++b) {
      for (std::size_t i = 0; i < std::max(blocks[a].size(), blocks[b].size()); ++i) {
        builder.cable(blocks[a][i % blocks[a].size()], blocks[b][i % blocks[b].size()]);
      }
    }
  }
  return blocks.front().front();
}

std::uint32_t join_torus(FabricBuilder& builder, const Switches& all, std::size_t side) {
  std::size_t stride = 1;
  for (const std::size_t length : {side, side, all.size() / (side * side)}) {
    for (std::size_t i = 0; i < all.size() && length > 1; ++i) {
      const std::size_t at = i / stride % length;
      builder.cable(all[i], all[i - at * stride + (at + 1) % length * stride]);
    }
    stride *= length;
  }
  return all.front();
}

std::uint32_t join_at_random(FabricBuilder& builder, const Switches& all, std::mt19937& random) {
  for (std::size_t i = 1; i < all.size(); ++i) {
    builder.cable(all[i], all[random() % i], 2);
    if (i % 4 == 0) builder.cable(all[i], all[random() % i]);
  }
  return all.front();
}

}  // namespace

std::uint32_t join_leaves(FabricBuilder& builder, const FabricSpec& spec,
                          const IslandLeaves& leaves, const std::string& prefix,
                          std::mt19937& random) {
  switch (spec.layout) {
    case Layout::RailOnly:
      return join_each_rail(builder, leaves, prefix);
    case Layout::Director:
      return join_by_directors(builder, leaves, prefix);
    case Layout::TwoLevelDirectors:
      return join_directors(builder, leaves, prefix);
    case Layout::DragonflyPlus:
      return join_dragonfly(builder, leaves, prefix);
    case Layout::Torus:
      return join_torus(builder, every_leaf(leaves), spec.groups);
    case Layout::Irregular:
      return join_at_random(builder, every_leaf(leaves), random);
    case Layout::FatTree:
    case Layout::SharedLeaf:
      break;
  }
  return join_fat_tree(builder, leaves, prefix);
}

void add_spare_leaves(FabricBuilder& builder, const FabricSpec& spec, const IslandLeaves& leaves) {
  if (spec.spare_leaves == 0) return;
  if (spec.layout == Layout::Torus || spec.layout == Layout::Irregular) {
    throw InputError("spare leaves need a shape that has spines");
  }
  std::set<std::uint32_t> spines;
  for (const auto& pod : leaves) {
    for (const Port& port : builder.at(pod.front().front()).ports) {
      if (builder.at(port.peer).kind == DeviceKind::Switch) spines.insert(port.peer);
    }
  }
  spines.erase(*spines.rbegin());
  for (std::uint32_t i = 1; i <= spec.spare_leaves; ++i) {
    const std::uint32_t leaf = builder.add_switch(fmt::format("spare-{}", i));
    for (const std::uint32_t spine : spines) builder.cable(leaf, spine);
  }
}

}  // namespace railyard
