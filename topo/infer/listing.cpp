// The cabling of a fabric that a topology file or a table of links lists.

#include <fmt/core.h>

#include <numeric>

#include "topo/base/error.h"
#include "topo/base/strings.h"
#include "topo/infer/affinity.h"
#include "topo/infer/lldp.h"
#include "topo/infer/survey.h"

namespace railyard {
namespace inference {
namespace {

/// A host's end of a cable.
struct HostEnd {
  std::string host;
  std::string hca;
  std::uint16_t number = 1;
  Guid guid{};
  Guid card{};
  LinkRate rate;
  PortState state = PortState::Unknown;
  ListedEnd leaf;
};

/// One for each cable of the port, which has several if it is a bond.
std::vector<HostEnd> ends_of(const Inventory& inventory, const Hca& hca, const HcaPort& port) {
  const bool ethernet = port.link_layer == LinkLayer::Ethernet;
  std::vector<HostEnd> ends(std::max<std::size_t>(port.links.size(), 1),
                            {.host = inventory.node,
                             .hca = hca.name,
                             .number = port.number,
                             .guid = guid_of(hca, port),
                             .card = ethernet ? card_guid(hca) : Guid{},
                             .rate = (ethernet ? ethernet_rate : infiniband_rate)(port.gbps),
                             .state = port.state});
  for (std::size_t i = 0; i < port.links.size(); ++i) {
    ends[i].number += i;
    if (port.links[i].gbps > 0) ends[i].rate = ethernet_rate(port.links[i].gbps);
    if (!port.links[i].up) ends[i].state = PortState::Down;
  }
  return ends;
}

// Nodes that are listed whole

/// The compute ports of each node, by what it and the nodes like it say.
class NodePorts {
 public:
  explicit NodePorts(const InferInput& input) : input_(input) {
    for (const Inventory& inventory : input.inventories) {
      const auto& likely = likely_.emplace_back(likely_compute_ports(inventory, input.settings));
      Kind& kind = kinds_[kind_of(inventory)];
      ++kind.nodes;
      for (const PortRef ref : likely)
        kind.ports.add(port_name(inventory.hcas[ref.hca], port_at(inventory, ref)));
    }
    for (const Inventory& inventory : input.inventories) {
      const std::vector<HostEnd> ends = of_inventory(inventory);
      if (ends.empty()) continue;
      usual_[name_stem(inventory.node)].add({ends.size(), ends.front().rate});
    }
  }

  /// A node with no inventory is taken to have as many ports as those with its kind of name.
  std::vector<HostEnd> of(const std::string& name, const Inventory* inventory) const {
    if (inventory != nullptr) {
      const std::vector<HostEnd> ends = of_inventory(*inventory);
      return ends.empty() ? std::vector<HostEnd>{{.host = name}} : ends;
    }
    const auto [count, rate] = value_or_empty(usual_, name_stem(name)).winner({1, {}});
    return std::vector<HostEnd>(count, {.host = name, .rate = rate});
  }

 private:
  using KindKey = std::tuple<std::string, std::size_t, std::size_t>;
  struct Kind {
    std::size_t nodes = 0;
    Tally<std::string> ports;
  };

  static KindKey kind_of(const Inventory& inventory) {
    return {name_stem(inventory.node), inventory.gpus.size(), inventory.hcas.size()};
  }

  /// Seen alone, a port that has become very slow looks like one for management.
  std::vector<HostEnd> of_inventory(const Inventory& inventory) const {
    const std::vector<PortRef>& likely = likely_[&inventory - input_.inventories.data()];
    const Kind& kind = kinds_.at(kind_of(inventory));
    std::vector<HostEnd> ends;
    for (PortRef ref; ref.hca < inventory.hcas.size(); ++ref.hca) {
      const Hca& hca = inventory.hcas[ref.hca];
      for (ref.port = 0; ref.port < hca.ports.size(); ++ref.port) {
        const HcaPort& port = hca.ports[ref.port];
        if (std::ranges::count(likely, ref) > 0 ||
            is_most(kind.ports.count(port_name(hca, port)), kind.nodes)) {
          std::ranges::move(ends_of(inventory, hca, port), std::back_inserter(ends));
        }
      }
    }
    return ends;
  }

  const InferInput& input_;
  std::vector<std::vector<PortRef>> likely_;
  std::map<KindKey, Kind> kinds_;
  /// By name stem, the numbers of ports and their rates.
  std::map<std::string, Tally<std::pair<std::size_t, LinkRate>>> usual_;
};

const Inventory* inventory_of(const KnownHosts& known, const std::string& name) {
  const std::uint32_t host = known.find(name);
  return host == kNone ? nullptr : known.hosts[host].inventory;
}

/// A file may put each node on the leaf of each of its rails, and cannot say which port goes where.
/// Such leaves count as one: `stands_for` gives that one for each switch.
std::vector<HostEnd> ends_of_nodes(const Listing& listing, const InferInput& input,
                                   std::vector<std::uint32_t>& stands_for) {
  std::map<std::string, std::vector<std::uint32_t>> leaves;
  for (const ListedPort& port : listing.ports) leaves[port.host].push_back(port.leaf.at);
  const Clusters groups =
      cluster_by_overlap(collect(leaves, [](const auto& node) { return to_id_set(node.second); }));
  for (const IdSet& pattern : groups.patterns) {
    for (const std::uint32_t leaf : pattern) stands_for[leaf] = pattern.front();
  }
  const KnownHosts known(input);
  const NodePorts ports(input);
  std::vector<HostEnd> ends;
  auto label = groups.labels.begin();
  for (const auto& node : leaves) {
    const std::uint32_t leaf = stands_for[groups.patterns[*label++].front()];
    for (HostEnd& end : ports.of(node.first, inventory_of(known, node.first))) {
      end.leaf.at = leaf;
      ends.push_back(std::move(end));
    }
  }
  return ends;
}

// Ports that are listed one by one

/// The listed port as its node reports it. A table may call it by its interface.
std::optional<HostEnd> reported_end(const Inventory& inventory, const ListedPort& listed,
                                    std::size_t repeat) {
  for (const Hca& hca : inventory.hcas) {
    for (const HcaPort& port : hca.ports) {
      const auto link = std::ranges::find(port.links, listed.hca, &EthernetLink::netdev);
      if (link != port.links.end()) return ends_of(inventory, hca, port)[link - port.links.begin()];
      const bool is_it = listed.guid == Guid{}
                             ? hca.name == device_name(listed.hca) &&
                                   port.number == std::max<std::uint16_t>(listed.hca_port, 1)
                             : listed.guid == port.guid;
      if (!is_it) continue;
      const std::vector<HostEnd> ends = ends_of(inventory, hca, port);
      return ends[std::min(repeat, ends.size() - 1)];
    }
  }
  return std::nullopt;
}

/// A port that is listed again has a cable for each plane.
std::vector<HostEnd> ends_of_ports(const Listing& listing, const InferInput& input) {
  const KnownHosts known(input);
  std::unordered_map<Guid, const Inventory*> owners;
  for (const Inventory& inventory : input.inventories) {
    for (const Hca& hca : inventory.hcas) {
      for (const HcaPort& port : hca.ports) owners.emplace(port.guid, &inventory);
    }
  }
  std::unordered_map<Guid, std::uint8_t> seen;
  return collect(listing.ports, [&](const ListedPort& port) {
    const std::uint16_t number = std::max<std::uint16_t>(port.hca_port, 1);
    const bool named = port.guid == Guid{};
    const Guid guid =
        named ? interface_guid(port.host, fmt::format("{}:{}", port.hca, number)) : port.guid;
    const std::size_t repeat = seen[guid]++;
    const Inventory* inventory =
        named ? inventory_of(known, port.host) : value_or_empty(owners, guid);
    HostEnd end{.host = port.host, .hca = port.hca, .number = number, .guid = guid};
    if (inventory != nullptr) end = reported_end(*inventory, port, repeat).value_or(end);
    if (repeat > 0) end.number = number + repeat;
    end.leaf = port.leaf;
    return end;
  });
}

// Devices

class ListingWriter {
 public:
  explicit ListingWriter(const Listing& listing)
      : listing_(listing), devices_(listing.switches.size(), kNone) {}

  void add(const HostEnd& end) {
    const std::uint32_t leaf = switch_for(end.leaf.at);
    const std::string description = end.hca.empty() ? end.host : end.host + " " + end.hca;
    // A node's ports may all lack names.
    std::string key = fmt::format("{} {} {}", description, to_string(end.guid), end.number);
    key += fmt::format(" {}", repeats_[key]++);
    const Guid guid = guid_for_name(key);
    const Port near{.number = end.number,
                    .guid = end.guid == Guid{} ? guid : end.guid,
                    .rate = end.rate,
                    .state = end.state,
                    .peer = leaf,
                    .peer_port = number_port(leaf, end.leaf.port, key)};
    answer(add_device(fabric_, {.kind = DeviceKind::Adapter,
                                .guid = guid,
                                .system_guid = end.card == Guid{} ? guid : end.card,
                                .description = description,
                                .ports = {near},
                                .source = listing_.source}),
           near);
    if (end.rate.speed != Speed::Unknown) ethernet_lead_[leaf] += is_ethernet(end.rate) ? 1 : -1;
  }

  void add(const ListedEnd& a, const ListedEnd& b) {
    const std::uint32_t near = switch_for(a.at);
    const std::uint32_t far = switch_for(b.at);
    const Port port{.number = number_port(near, a.port, listing_.switches[b.at].name),
                    .peer = far,
                    .peer_port = number_port(far, b.port, listing_.switches[a.at].name)};
    fabric_.devices[near].ports.push_back(port);
    answer(near, port);
    // A run of blocks says nothing of what lies above it.
    if (listing_.source != Source::Links) return;
    fabric_.devices[near].partly_known = fabric_.devices[far].partly_known = false;
  }

  /// A leaf has the link layer of most of its ports, and any other switch that of most leaves.
  Cabling finish() && {
    std::ptrdiff_t overall = 0;
    for (const auto& [leaf, lead] : ethernet_lead_) overall += lead;
    for (const std::uint32_t position : devices_) {
      if (position == kNone) continue;
      Device& one = fabric_.devices[position];
      one.ethernet = ethernet_lead_.try_emplace(position, overall).first->second > 0;
      std::ranges::sort(one.ports, {}, &Port::number);
      std::ranges::sort(one.port_names, {}, &PortName::number);
    }
    return std::move(fabric_);
  }

 private:
  std::uint32_t switch_for(std::uint32_t at) {
    if (devices_[at] != kNone) return devices_[at];
    const ListedSwitch& one = listing_.switches[at];
    return devices_[at] = add_device(fabric_, {.guid = one.guid,
                                               .description = one.name,
                                               .partly_known = one.may_have_uplinks,
                                               .source = listing_.source});
  }

  /// Gives the far switch its end of the cable.
  void answer(std::uint32_t near, const Port& port) {
    fabric_.devices[port.peer].ports.push_back({.number = port.peer_port,
                                                .rate = port.rate,
                                                .state = port.state,
                                                .peer = near,
                                                .peer_port = port.number});
  }

  /// A port that is not given shows as "?". Its number follows from what is cabled to it, so that
  /// it lasts while other nodes come and go.
  std::uint16_t number_port(std::uint32_t position, const std::string& name,
                            const std::string& peer) {
    constexpr std::size_t kMostCables = 40'000;
    Device& one = fabric_.devices[position];
    std::unordered_set<std::uint16_t>& taken = taken_[position];
    if (taken.size() == kMostCables) {
      throw InputError(printable(
          fmt::format("the switch {} has more than {} cables", one.description, kMostCables)));
    }
    std::uint16_t number = name.empty() ? stable_hash<std::uint32_t>(peer) : number_of_port(name);
    while (!taken.insert(number).second) ++number;
    if (name != std::to_string(number))
      one.port_names.push_back({number, name.empty() ? "?" : name});
    return number;
  }

  const Listing& listing_;
  Cabling fabric_;
  /// By listed switch, a position in the fabric's devices. The other members are by that position.
  std::vector<std::uint32_t> devices_;
  std::unordered_map<std::uint32_t, std::unordered_set<std::uint16_t>> taken_;
  std::map<std::uint32_t, std::ptrdiff_t> ethernet_lead_;
  std::unordered_map<std::string, std::size_t> repeats_;
};

}  // namespace
}  // namespace inference

Cabling cable_listing(const Listing& listing, const InferInput& input) {
  std::vector<std::uint32_t> stands_for(listing.switches.size());
  std::iota(stands_for.begin(), stands_for.end(), 0);
  inference::ListingWriter writer(listing);
  for (const inference::HostEnd& end : listing.source == Source::NodeTopology
                                           ? inference::ends_of_nodes(listing, input, stands_for)
                                           : inference::ends_of_ports(listing, input)) {
    writer.add(end);
  }
  for (const auto& [a, b] : listing.trunks)
    writer.add({stands_for[a.at], a.port}, {stands_for[b.at], b.port});
  return std::move(writer).finish();
}

RailMap infer_listed_map(const Listing& listing, InferInput input) {
  if (listing.source == Source::NodeTopology && input.nodes.empty()) {
    input.nodes = inference::collect(listing.ports, &ListedPort::host);
  }
  return infer_map(cable_listing(listing, input), input);
}

double unlisted_percent(const RailMap& map, const Cabling& fabric) {
  inference::Tally<Guid> before;
  for (const Node& node : map.nodes) {
    for (const RailPort& port : node.ports) {
      if (port.leaf && port.health != Health::Down) before.add(map.at(*port.leaf).guid);
    }
  }
  for (const Trunk& trunk : map.trunks) {
    for (const SwitchId end : {trunk.a, trunk.b}) before.add(map.at(end).guid, trunk.cables);
  }
  std::size_t lost = before.total();
  for (const Device& device : fabric.devices)
    lost -= std::min(before.count(device.guid), device.ports.size());
  return lost == 0 ? 0 : 100.0 * static_cast<double>(lost) / static_cast<double>(before.total());
}

}  // namespace railyard
