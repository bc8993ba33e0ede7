#include "topo/infer/identify.h"

#include <algorithm>
#include <unordered_set>

#include "topo/base/error.h"
#include "topo/base/strings.h"
#include "topo/infer/description.h"
#include "topo/infer/previous.h"
#include "topo/model/inventory.h"
#include "topo/model/map_queries.h"

namespace railyard::inference {
namespace {

/// Hosts are named by GUID when fewer than one port in this many names its host.
constexpr std::size_t kLeastNamedShare = 10;

/// The hosts by name. Names that are known beforehand decide the spelling, the first before later.
class HostIndex {
 public:
  explicit HostIndex(const InferInput& input) {
    learn(input.nodes);
    listed_ = hosts_.size();
    for (const auto& [hostname, node] : input.hostnames) {
      if (const auto host = find(node)) by_hostname_.emplace(short_host_name(hostname), *host);
    }
    std::vector<std::string> names;
    for (const Inventory& inventory : input.inventories) names.push_back(inventory.node);
    learn(names);
    names.clear();
    if (input.previous == nullptr) return;
    for (const Node& node : input.previous->nodes) names.push_back(node.name);
    learn(names);
  }

  /// Adds the host if it is new.
  std::uint32_t position(std::string_view name) {
    if (const auto known = find(name)) return *known;
    const std::string key = short_host_name(name);
    const auto [entry, added] = by_hostname_.try_emplace(key, hosts_.size());
    if (added) hosts_.push_back({.name = std::string(name.substr(0, key.size()))});
    return entry->second;
  }

  std::vector<Host>& hosts() { return hosts_; }
  /// Slurm's nodes come first; this is their number.
  std::size_t listed() const { return listed_; }

 private:
  std::optional<std::uint32_t> find(std::string_view name) const {
    const auto id = known_.find(name);
    return id ? std::optional(static_cast<std::uint32_t>(*id)) : std::nullopt;
  }

  void learn(const std::vector<std::string>& names) {
    std::unordered_set<std::string_view> seen;
    for (const std::string& name : names) {
      if (name.empty() || find(name) || by_hostname_.contains(short_host_name(name))) continue;
      if (seen.insert(name).second) hosts_.push_back({.name = name});
    }
    std::vector<std::string> all;
    all.reserve(hosts_.size());
    for (const Host& host : hosts_) all.push_back(host.name);
    known_ = NodeIndex(all);
  }

  std::vector<Host> hosts_;
  std::size_t listed_ = 0;
  NodeIndex known_{std::span<const std::string>{}};
  std::unordered_map<std::string, std::uint32_t> by_hostname_;
};

/// A host's word that a GUID is its own.
struct Claim {
  std::uint32_t host = 0;
  const Hca* hca = nullptr;
  const RailPort* remembered = nullptr;
};

class HostFinder {
 public:
  HostFinder(const Wiring& wiring, const InferInput& input)
      : wiring_(wiring), input_(input), index_(input) {
    for (const Inventory& inventory : input.inventories) add_claims(inventory);
    if (input.previous == nullptr) return;
    for (const Node& node : input.previous->nodes) add_claims(node);
  }

  void add(const Device& adapter, const Port& port) {
    HostPort own{.guid = port.guid,
                 .card = adapter.system_guid,
                 .adapter = &adapter,
                 .leaf = wiring_.of_device[port.peer],
                 .hca_port = port.number,
                 .leaf_port = port.peer_port,
                 .rate = port.rate,
                 .state = port.state,
                 .stale = port.stale};
    if (own.leaf == kNone) return;
    ++ports_seen_;
    // The source of an Ethernet adapter has named it from what its host or its file says.
    const Described described =
        (adapter.ethernet ? read_given_name : read_description)(adapter.description);
    own.hca = described.hca;
    if (const Claim* claim = inventory_claim(own, described.host)) {
      own.hca = claim->hca->name;
      own.inventoried = claim->hca;
      give(std::move(own), claim->host, Identity::Inventory);
    } else if (const Described given = given_name(own); !given.host.empty()) {
      if (!given.hca.empty()) own.hca = given.hca;
      give(std::move(own), index_.position(given.host), Identity::NameFile);
    } else if (const Claim* old = previous_claim(own, described.host)) {
      own.hca = old->remembered->hca;
      give(std::move(own), old->host, index_.hosts()[old->host].before->identity);
    } else if (!described.host.empty()) {
      give(std::move(own), index_.position(described.host), Identity::Description);
    } else {
      found_.unnamed.push_back(std::move(own));
    }
  }

  FoundHosts finish() && {
    for (Host& host : index_.hosts()) disown_doubles(host);
    if (mostly_unnamed()) name_by_guid();
    if (input_.previous != nullptr) {
      remember_lost_ports(index_.hosts(), found_.unnamed, wiring_, *input_.previous);
    }
    const NodeIndex ignored(input_.settings.ignore_nodes);
    for (std::size_t i = 0; i < index_.hosts().size(); ++i) {
      Host& host = index_.hosts()[i];
      const bool listed = i < index_.listed();
      if ((!listed && index_.listed() > 0) || ignored.find(host.name)) continue;
      host.listed = listed;
      found_.hosts.push_back(std::move(host));
    }
    std::ranges::sort(found_.hosts, natural_less, &Host::name);
    std::ranges::sort(found_.unnamed, {},
                      [](const HostPort& port) { return std::pair(port.leaf, port.leaf_port); });
    return std::move(found_);
  }

 private:
  void add_claims(const Inventory& inventory) {
    if (inventory.node.empty()) return;
    const std::uint32_t host = index_.position(inventory.node);
    if (index_.hosts()[host].inventory != nullptr) return;
    index_.hosts()[host].inventory = &inventory;
    for (const Hca& hca : inventory.hcas) {
      for (const HcaPort& port : hca.ports) {
        const Guid guid = port.guid == Guid{} ? hca.guid : port.guid;
        if (guid != Guid{}) claims_.emplace(guid, Claim{.host = host, .hca = &hca});
      }
    }
  }

  void add_claims(const Node& node) {
    const std::uint32_t host = index_.position(node.name);
    index_.hosts()[host].before = &node;
    for (const RailPort& port : node.ports) {
      if (port.guid == Guid{}) continue;
      old_claims_.emplace(port.guid, Claim{.host = host, .remembered = &port});
    }
  }

  /// Two inventories claim an HCA that has moved; its description then tells which one is stale.
  const Claim* inventory_claim(const HostPort& port, std::string_view described_host) {
    auto claims = claims_.equal_range(port.guid);
    if (claims.first == claims.second) claims = claims_.equal_range(port.adapter->guid);
    const Claim* best = nullptr;
    for (auto it = claims.first; it != claims.second; ++it) {
      const Claim& claim = it->second;
      if (best != nullptr && is_named(*best, described_host)) break;
      if (best == nullptr || claim.host < best->host || is_named(claim, described_host)) {
        best = &claim;
      }
    }
    return best;
  }

  bool is_named(const Claim& claim, std::string_view name) {
    return short_host_name(index_.hosts()[claim.host].name) == short_host_name(name);
  }

  Described given_name(const HostPort& port) const {
    auto entry = input_.names.find(port.guid);
    if (entry == input_.names.end()) entry = input_.names.find(port.adapter->guid);
    return entry == input_.names.end() ? Described{} : read_given_name(entry->second);
  }

  /// An adapter has the vendor's description while its host starts up.
  const Claim* previous_claim(const HostPort& port, std::string_view described_host) {
    const auto entry = old_claims_.find(port.guid);
    if (entry == old_claims_.end()) return nullptr;
    const Identity identity = index_.hosts()[entry->second.host].before->identity;
    if (identity == Identity::Guid) return nullptr;
    return described_host.empty() ? &entry->second : nullptr;
  }

  void give(HostPort port, std::uint32_t position, Identity identity) {
    Host& host = index_.hosts()[position];
    host.identity = host.ports.empty() ? identity : std::min(host.identity, identity);
    host.ports.push_back(std::move(port));
  }

  /// Where several adapters give one host and device, only an inventory can say which is right.
  void disown_doubles(Host& host) {
    std::vector<std::pair<std::string, std::uint16_t>> devices;
    for (const HostPort& port : host.ports) {
      if (!port.hca.empty()) devices.emplace_back(device_name(port.hca), port.hca_port);
    }
    std::ranges::sort(devices);
    const auto is_double = [&](const HostPort& port) {
      const std::pair device(device_name(port.hca), port.hca_port);
      const auto [first, last] = std::equal_range(devices.begin(), devices.end(), device);
      return last - first > 1;
    };
    const bool doubles = std::ranges::adjacent_find(devices) != devices.end();
    const bool cloned = host.identity == Identity::Description &&
                        (host.ports.size() > 2 * kMaxRails ||
                         (doubles && std::ranges::all_of(host.ports, is_double)));
    if (!cloned && !(doubles && host.identity == Identity::Inventory)) return;
    std::erase_if(host.ports, [&](const HostPort& port) {
      const bool doubtful = cloned || (port.inventoried == nullptr && is_double(port));
      if (doubtful) found_.unnamed.push_back(port);
      return doubtful;
    });
  }

  bool mostly_unnamed() const {
    return input_.nodes.empty() && input_.inventories.empty() &&
           (ports_seen_ - found_.unnamed.size()) * kLeastNamedShare < ports_seen_;
  }

  /// The fabric's structure is still worth showing, under the names that ibnetdiscover prints.
  void name_by_guid() {
    for (HostPort& port : found_.unnamed) {
      const std::uint32_t host = index_.position("H-" + to_string(port.adapter->guid).substr(2));
      give(std::move(port), host, Identity::Guid);
    }
    found_.unnamed.clear();
  }

  const Wiring& wiring_;
  const InferInput& input_;
  HostIndex index_;
  std::unordered_multimap<Guid, Claim> claims_;
  std::unordered_map<Guid, Claim> old_claims_;
  std::size_t ports_seen_ = 0;
  FoundHosts found_;
};

bool precedes_on_bus(const HostPort& a, const HostPort& b) {
  const int order = a.inventoried->bus_id.compare(b.inventoried->bus_id);
  return order == 0 ? precedes_by_name(a, b) : order < 0;
}

/// Puts the ports of each bond or card together, and otherwise keeps their order.
void gather_planes(Host& host) {
  if (!std::ranges::all_of(host.ports, &HostPort::on_fabric)) return;
  for (auto rest = host.ports.begin(); rest != host.ports.end();) {
    const Guid card = rest->card;
    rest = std::stable_partition(rest, host.ports.end(),
                                 [&](const HostPort& port) { return port.card == card; });
  }
}

}  // namespace

bool has_bus_id(const HostPort& port) {
  return port.inventoried != nullptr && !port.inventoried->bus_id.empty();
}

bool precedes_by_name(const HostPort& a, const HostPort& b) {
  if (a.hca != b.hca) return natural_less(device_name(a.hca), device_name(b.hca));
  return std::pair(a.hca_port, a.guid) < std::pair(b.hca_port, b.guid);
}

void sort_ports(Host& host) {
  const auto precedes =
      std::ranges::all_of(host.ports, has_bus_id) ? precedes_on_bus : precedes_by_name;
  std::sort(host.ports.begin(), host.ports.end(), precedes);
  if (host.ethernet && host.planes > 1) gather_planes(host);
}

const HostPort* Host::port_at(std::uint32_t position) const {
  const auto port = std::ranges::find(ports, position, &HostPort::position);
  return port == ports.end() ? nullptr : &*port;
}

FoundHosts identify_hosts(const Cabling& fabric, const Wiring& wiring, const InferInput& input) {
  HostFinder finder(wiring, input);
  for (const Device& device : fabric.devices) {
    if (device.kind != DeviceKind::Adapter || is_aggregation_node(device)) continue;
    for (const Port& port : device.ports) finder.add(device, port);
  }
  return std::move(finder).finish();
}

std::size_t count_fabric_cables(const Host& host) {
  if (host.ethernet && has_ethernet_links(*host.inventory))
    return roce_cables(*host.inventory).size();
  std::size_t count = 0;
  for (const Hca& hca : host.inventory->hcas) {
    count += std::ranges::count_if(hca.ports, [&](const HcaPort& port) {
      return (port.link_layer == LinkLayer::Ethernet) == host.ethernet;
    });
  }
  return count * host.planes;
}

}  // namespace railyard::inference
