// What names and descriptions say, and so which adapter ports belong to which host.

#include <unordered_set>

#include "topo/base/error.h"
#include "topo/base/hostlist.h"
#include "topo/base/strings.h"
#include "topo/infer/survey.h"

namespace railyard::inference {
namespace {

// Descriptions

constexpr std::array<std::string_view, 9> kUnsetHostNames{
    "localhost", "ubuntu", "debian", "linux", "fedora", "mellanox", "nvidia", "qlogic", "intel"};
constexpr std::array<std::string_view, 4> kProductNames{"connectx", "connect-ib", "infinihost",
                                                        "bluefield"};
constexpr std::array<std::string_view, 4> kDevicePrefixes{"hca-", "mlx4_", "mlx5_", "hfi1_"};

bool is_decimal_digit(char c) { return c >= '0' && c <= '9'; }

bool is_plain_word(std::string_view word) {
  return is_plain_name(word) && word.find_first_of(".-") != 0;
}

bool has_any_prefix(std::string_view word, std::span<const std::string_view> prefixes) {
  const std::string lower = to_lower(word);
  return std::ranges::any_of(prefixes, [&](auto prefix) { return lower.starts_with(prefix); });
}

Described from_words(const std::vector<std::string_view>& words) {
  Described described;
  if (!words.empty() && is_plain_word(words[0])) described.host = words[0];
  if (words.size() > 1 && is_plain_word(words[1])) described.hca = words[1];
  return described;
}

// Hosts

/// Hosts are named by GUID when fewer than one port in this many names its host.
constexpr std::size_t kLeastNamedShare = 10;

/// More ports under one name are those of several hosts that were set up from one image.
constexpr std::size_t kMostPortsOfAHost = 2 * kMaxRails;

/// A host's word that a GUID is its own.
struct Claim {
  std::uint32_t host = 0;
  const Hca* hca = nullptr;
  const RailPort* remembered = nullptr;
};

class HostFinder {
 public:
  explicit HostFinder(HostSurvey& survey)
      : survey_(survey), input_(survey.input), unnamed_(survey.unnamed), known_(input_) {
    for (std::uint32_t host = 0; host < hosts_.size(); ++host) add_claims(host);
  }

  void add(const Device& adapter, const Port& port, const Device& leaf) {
    HostPort own{.guid = port.guid,
                 .card = adapter.system_guid,
                 .adapter = &adapter,
                 .cable = adapter.recalled ? CableState::Remembered : CableState::Seen,
                 .leaf = survey_.wiring.of_guid.at(leaf.guid),
                 .hca_port = port.number,
                 .leaf_port = port.peer_port,
                 .rate = port.rate,
                 .working = is_usable(port.state)};
    if (adapter.recalled) {
      recalled_.emplace(adapter.guid, std::move(own));
      return;
    }
    ++ports_seen_;
    const bool listed = adapter.source != Source::Scan;
    if (listed && port.state == PortState::Down) own.cable = CableState::Down;
    // The source of such an adapter has named it from what its host or its file says.
    const Described described =
        (adapter.ethernet || listed ? read_given_name : read_description)(adapter.description);
    own.hca = described.hca;
    if (const Claim* claim = inventory_claim(own, described.host)) {
      own.hca = claim->hca->name;
      own.inventoried = claim->hca;
      give(std::move(own), claim->host, Identity::Inventory);
    } else if (const Described given = given_name(own); !given.host.empty()) {
      if (!given.hca.empty()) own.hca = given.hca;
      give(std::move(own), host_called(given.host), Identity::NameFile);
    } else if (described.host.empty() && old_claims_.contains(own.guid)) {
      // An adapter has the vendor's description while its host starts up.
      const Claim& old = old_claims_.at(own.guid);
      own.hca = old.remembered->hca;
      give(std::move(own), old.host, hosts_[old.host].before->identity);
    } else if (!described.host.empty()) {
      give(std::move(own), host_called(described.host), Identity::Description);
    } else {
      unnamed_.push_back(std::move(own));
    }
  }

  std::vector<Host> finish(std::vector<std::string>& newcomers) && {
    for (Host& host : hosts_) disown_doubles(host);
    if (mostly_unnamed()) name_by_guid();
    if (input_.previous != nullptr) restore_ports(hosts_, survey_, recalled_);
    const NodeIndex ignored(input_.settings.ignore_nodes);
    std::erase_if(hosts_, [&](const Host& host) { return ignored.find(host.name).has_value(); });
    if (!input_.nodes.empty()) remove_unlisted(newcomers);
    std::ranges::sort(hosts_, natural_less, &Host::name);
    std::ranges::sort(unnamed_, {},
                      [](const HostPort& port) { return std::pair(port.leaf, port.leaf_port); });
    return std::move(hosts_);
  }

 private:
  void remove_unlisted(std::vector<std::string>& newcomers) {
    Tally<std::size_t> usual;
    for (const Host& host : hosts_) {
      if (host.listed && !host.ports.empty()) usual.add(host.ports.size());
    }
    const std::size_t ports = usual.winner();
    std::erase_if(hosts_, [&](const Host& host) {
      const std::size_t cabled = std::ranges::count_if(host.ports, &HostPort::on_fabric);
      if (!host.listed && is_most(cabled, ports)) newcomers.push_back(host.name);
      return !host.listed;
    });
  }

  /// Adds the host if it is new.
  std::uint32_t host_called(std::string_view name) {
    if (const std::uint32_t known = known_.find(name); known != kNone) return known;
    const auto [entry, added] = others_.try_emplace(short_host_name(name), hosts_.size());
    if (added) hosts_.push_back({.name = std::string(name.substr(0, entry->first.size()))});
    return entry->second;
  }

  void add_claims(std::uint32_t host) {
    if (const Node* before = hosts_[host].before) {
      for (const RailPort& port : before->ports) {
        if (port.guid == Guid{} || before->identity == Identity::Guid) continue;
        old_claims_.emplace(port.guid, Claim{.host = host, .remembered = &port});
      }
    }
    if (hosts_[host].inventory == nullptr) return;
    for (const Hca& hca : hosts_[host].inventory->hcas) {
      for (const HcaPort& port : hca.ports) {
        const Guid guid = guid_of(hca, port);
        if (guid != Guid{}) claims_.emplace(guid, Claim{.host = host, .hca = &hca});
      }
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
    return short_host_name(hosts_[claim.host].name) == short_host_name(name);
  }

  Described given_name(const HostPort& port) const {
    auto entry = input_.names.find(port.guid);
    if (entry == input_.names.end()) entry = input_.names.find(port.adapter->guid);
    return entry == input_.names.end() ? Described{} : read_given_name(entry->second);
  }

  void give(HostPort port, std::uint32_t position, Identity identity) {
    Host& host = hosts_[position];
    host.identity = host.ports.empty() ? identity : std::min(host.identity, identity);
    const bool by_own_word = port.adapter->source != Source::Scan ||
                             (port.adapter->ethernet && host.inventory != nullptr);
    if (host.unreachable && by_own_word && port.on_fabric()) port.cable = CableState::Remembered;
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
                        (host.ports.size() > kMostPortsOfAHost ||
                         (doubles && std::ranges::all_of(host.ports, is_double)));
    if (!cloned && !(doubles && host.identity == Identity::Inventory)) return;
    std::erase_if(host.ports, [&](const HostPort& port) {
      const bool doubtful = cloned || (port.inventoried == nullptr && is_double(port));
      if (doubtful) unnamed_.push_back(port);
      return doubtful;
    });
  }

  bool mostly_unnamed() const {
    return input_.nodes.empty() && input_.inventories.empty() &&
           (ports_seen_ - unnamed_.size()) * kLeastNamedShare < ports_seen_;
  }

  /// The fabric's structure is still worth showing, under the names that ibnetdiscover prints.
  void name_by_guid() {
    for (HostPort& port : unnamed_) {
      const std::uint32_t host = host_called("H-" + to_string(port.adapter->guid).substr(2));
      give(std::move(port), host, Identity::Guid);
    }
    unnamed_.clear();
  }

  const HostSurvey& survey_;
  const InferInput& input_;
  std::vector<HostPort>& unnamed_;
  KnownHosts known_;
  std::vector<Host>& hosts_ = known_.hosts;
  /// The hosts that only the fabric names, by their short names.
  std::unordered_map<std::string, std::uint32_t> others_;
  std::unordered_multimap<Guid, Claim> claims_;
  std::unordered_map<Guid, Claim> old_claims_;
  std::unordered_map<Guid, HostPort> recalled_;
  std::size_t ports_seen_ = 0;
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

Described read_description(std::string_view description) {
  const std::vector<std::string_view> words = split(description, " \t");
  if (words.empty() || has_any_prefix(words[0], kProductNames)) return {};
  if (words.size() > 1 && has_any_prefix(words[1], kProductNames)) return {};
  if (words.size() > 2 && std::ranges::none_of(words[1], is_decimal_digit)) return {};
  Described described = from_words(words);
  if (words.size() == 1 && has_any_prefix(words[0], kDevicePrefixes)) {
    return {.hca = described.host};
  }
  if (std::ranges::find(kUnsetHostNames, short_host_name(words[0])) != kUnsetHostNames.end()) {
    described.host = {};
  }
  return described;
}

Described read_given_name(std::string_view name) { return from_words(split(name, " \t")); }

std::string_view server_word_in(std::string_view name) {
  for (const std::string_view word : {"admin", "ddn", "head", "login", "lustre", "mds", "mgmt",
                                      "mgt", "nfs", "oss", "stor", "ufm", "weka"}) {
    if (name.find(word) != std::string_view::npos) return word;
  }
  return {};
}

std::string name_stem(std::string_view name) {
  std::string stem = to_lower(name);
  std::erase_if(stem, is_decimal_digit);
  return stem;
}

std::vector<std::string> words_in(std::string_view name) {
  std::string lower = to_lower(name);
  std::ranges::replace_if(
      lower, [](char c) { return c < 'a' || c > 'z'; }, ' ');
  const std::vector<std::string_view> words = split(lower, " ");
  return {words.begin(), words.end()};
}

bool says_management(std::string_view name) {
  constexpr std::array<std::string_view, 8> kWords{"mgt",  "management", "oob",     "bmc",
                                                   "ipmi", "stor",       "storage", "frontend"};
  return std::ranges::any_of(
      words_in(name.substr(0, name.find('.'))), [&](const std::string& word) {
        return word.starts_with("mgmt") || std::ranges::count(kWords, word) > 0;
      });
}

KnownHosts::KnownHosts(const InferInput& input) {
  learn(input.nodes);
  for (Host& host : hosts) host.listed = true;
  for (const auto& [hostname, node] : input.hostnames) {
    if (const auto id = by_name_.find(node))
      by_hostname_.emplace(short_host_name(hostname), index_of(*id));
  }
  learn(collect(input.inventories, &Inventory::node));
  for (const Inventory& inventory : input.inventories) {
    const std::uint32_t host = find(inventory.node);
    if (host != kNone && hosts[host].inventory == nullptr) hosts[host].inventory = &inventory;
  }
  for (const std::string& node : input.unreachable) {
    if (const std::uint32_t host = find(node); host != kNone) hosts[host].unreachable = true;
  }
  if (input.previous == nullptr) return;
  learn(collect(input.previous->nodes, &Node::name));
  for (const Node& node : input.previous->nodes) {
    if (const std::uint32_t host = find(node.name); host != kNone) hosts[host].before = &node;
  }
}

void KnownHosts::learn(const std::vector<std::string>& names) {
  std::unordered_set<std::string_view> seen;
  for (const std::string& name : names) {
    if (!name.empty() && find(name) == kNone && seen.insert(name).second)
      hosts.push_back({.name = name});
  }
  if (!seen.empty()) by_name_ = NodeIndex(collect(hosts, &Host::name));
}

std::uint32_t KnownHosts::find(std::string_view name) const {
  if (const auto id = by_name_.find(name)) return index_of(*id);
  const auto found =
      by_hostname_.empty() ? by_hostname_.end() : by_hostname_.find(short_host_name(name));
  return found == by_hostname_.end() ? kNone : found->second;
}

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

bool Host::has_rdma_device(const HostPort& port) const {
  return port.inventoried != nullptr ||
         (inventory != nullptr && std::ranges::count(inventory->hcas, port.hca, &Hca::name) > 0);
}

void Host::reject(std::string_view why, const std::function<bool(const HostPort&)>& unwanted) {
  std::erase_if(ports, [&](const HostPort& port) {
    if (!unwanted(port)) return false;
    rejected.push_back({port, why});
    return true;
  });
}

void HostSurvey::leave_out(const char* reason, std::vector<std::string> names) {
  std::ranges::sort(names, natural_less);
  if (!names.empty()) left_out.push_back({reason, compress_hostlist(names)});
}

void HostSurvey::remove_hosts(const std::function<bool(const Host&)>& unwanted,
                              std::vector<std::string>& names) {
  for (const Host& host : hosts) {
    if (unwanted(host)) names.push_back(host.name);
  }
  std::erase_if(hosts, unwanted);
}

HostSurvey identify_hosts(const Cabling& fabric, const InferInput& input) {
  HostSurvey survey{input, trace_wiring(fabric, input)};
  HostFinder finder(survey);
  for (const Device& device : fabric.devices) {
    if (device.kind != DeviceKind::Adapter || is_aggregation_node(device)) continue;
    for (const Port& port : device.ports) {
      const Device& far = fabric.devices[port.peer];
      if (far.kind == DeviceKind::Switch) finder.add(device, port, far);
    }
  }
  survey.hosts = std::move(finder).finish(survey.newcomers);
  return survey;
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
