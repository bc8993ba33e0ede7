#include "topo/source/lldp/network.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <tuple>
#include <unordered_map>

#include "topo/base/error.h"
#include "topo/base/strings.h"
#include "topo/infer/description.h"
#include "topo/infer/findings.h"
#include "topo/infer/wiring.h"
#include "topo/model/map_queries.h"

namespace railyard::lldp {
namespace {

// Which host or switch each name stands for

using Sightings = std::vector<const Sighting*>;

/// Two of the sightings of one name that must be of different boxes, or none. Chassis ids alone do
/// not tell: NX-OS sends another on each port, and a table may be older than a switch's
/// replacement.
Sightings clashing_sightings(const Network& network, const Sightings& heard) {
  std::map<std::string_view, const Sighting*> on_port;
  // The inventories are taken to be of one time. So are the hosts' tables, and each switch's.
  constexpr std::uint32_t kInventories = kNone;
  constexpr std::uint32_t kHostTables = kNone - 1;
  std::map<std::uint32_t, Sightings> of_one_time;
  for (const Sighting* one : heard) {
    const LldpEntry& entry = *one->entry;
    // One port has one chassis. Ports that have no name could all be the same one.
    const std::string_view port =
        entry.neighbor.port == entry.port_mac ? std::string_view() : entry.neighbor.port;
    const Sighting* first = on_port.try_emplace(port, one).first->second;
    if (first->entry->neighbor.chassis != entry.neighbor.chassis) return {first, one};
    const bool between_switches = network.boxes[one->from].role == Role::Switch &&
                                  network.boxes[one->to].role == Role::Switch;
    const bool inventoried = network.boxes[one->from].inventory != nullptr;
    of_one_time[between_switches ? one->from
                : inventoried    ? kInventories
                                 : kHostTables]
        .push_back(one);
  }
  // An id that several ports send is the whole box's.
  for (const auto& entry : of_one_time) {
    std::map<std::string_view, const Sighting*> with_id;
    const Sighting* shared = nullptr;
    for (const Sighting* one : entry.second) {
      const Sighting* first = with_id.try_emplace(one->entry->neighbor.chassis, one).first->second;
      if (first->entry->neighbor.port != one->entry->neighbor.port) shared = first;
    }
    if (shared == nullptr) continue;
    with_id.erase(shared->entry->neighbor.chassis);
    if (!with_id.empty()) return {shared, with_id.begin()->second};
  }
  return {};
}

void find_name_clashes(Network& network) {
  std::vector<Sightings> heard(network.boxes.size());
  std::vector<bool> ids_differ(network.boxes.size());
  for (const Sighting& one : network.sightings) {
    const std::string& id = one.entry->neighbor.chassis;
    if (id.empty()) continue;
    heard[one.to].push_back(&one);
    if (id != heard[one.to].front()->entry->neighbor.chassis) ids_differ[one.to] = true;
  }
  for (std::size_t i = 0; i < heard.size(); ++i) {
    if (!ids_differ[i]) continue;
    std::string& text = network.boxes[i].name_clash;
    text.clear();
    for (const Sighting* one : clashing_sightings(network, heard[i])) {
      text += fmt::format("{}{} {} hears chassis {}", text.empty() ? "" : ", and ",
                          network.boxes[one->from].name, one->entry->local_port,
                          one->entry->neighbor.chassis);
    }
  }
}

class Gatherer {
 public:
  Gatherer(const InferInput& input, const std::unordered_set<std::string>& unreachable) {
    std::vector<std::string> names = input.nodes;
    add_owners(names, Role::Host);
    for (const auto& [hostname, node] : input.hostnames) {
      if (const auto id = owners_.find(node)) by_key_.emplace(to_lower(hostname), index_of(*id));
    }
    names.clear();
    for (const Inventory& inventory : input.inventories) names.push_back(inventory.node);
    add_owners(names, Role::Host);
    for (const Inventory& inventory : input.inventories) {
      Box& box = network_.boxes[box_called(inventory.node)];
      box.inventory = &inventory;
      box.roce = roce_cables(inventory);
      box.unreachable = unreachable.contains(inventory.node);
    }
    if (input.previous == nullptr) return;
    names.clear();
    for (const Node& node : input.previous->nodes) names.push_back(node.name);
    add_owners(names, Role::Host);
    for (const Node& node : input.previous->nodes) {
      network_.boxes[box_called(node.name)].before = &node;
    }
  }

  Network gather(std::span<const LldpTable> tables) && {
    std::vector<std::string> names;
    for (const LldpTable& table : tables) names.push_back(table.owner);
    add_owners(names, Role::Unknown);
    for (const LldpTable& table : tables) add_table(table);
    const auto owners = static_cast<std::uint32_t>(network_.boxes.size());
    for (std::uint32_t owner = 0; owner < owners; ++owner) add_sightings(owner);
    find_name_clashes(network_);
    find_misnamed_tables();
    return std::move(network_);
  }

 private:
  std::optional<std::uint32_t> find(std::string_view name) const {
    if (const auto id = owners_.find(name)) return static_cast<std::uint32_t>(*id);
    const auto found = by_key_.find(to_lower(name));
    return found == by_key_.end() ? std::nullopt : std::optional(found->second);
  }

  void add_owners(const std::vector<std::string>& names, Role role) {
    std::unordered_set<std::string> seen;
    for (const std::string& name : names) {
      if (find(name) || !seen.insert(to_lower(name)).second) continue;
      network_.boxes.push_back({.name = name, .role = role});
    }
    std::vector<std::string> all;
    all.reserve(network_.boxes.size());
    for (const Box& box : network_.boxes) all.push_back(box.name);
    owners_ = NodeIndex(all);
  }

  /// Adds the box if it is new.
  std::uint32_t box_called(const std::string& name) {
    if (const auto known = find(name)) return *known;
    network_.boxes.push_back({.name = name});
    return by_key_[to_lower(name)] = network_.boxes.size() - 1;
  }

  void add_table(const LldpTable& table) {
    Box& box = network_.boxes[box_called(table.owner)];
    if (box.table != nullptr) {
      throw InputError(fmt::format("{}: {} is also a table of {}; remove one of the two",
                                   table.origin, box.table->origin, printable(box.name)));
    }
    box.table = &table;
    if (table.of_switch && box.role == Role::Unknown) box.role = Role::Switch;
    if (table.crowded_ports.empty()) return;
    network_.warnings.push_back(printable(
        fmt::format("{}: several neighbors answer on {}, so none is believed; a switch there may "
                    "be passing LLDP on",
                    table.origin, inference::brief_list(table.crowded_ports))));
  }

  /// What a node's inventory says of an interface comes before what a saved table does.
  void add_sightings(std::uint32_t owner) {
    const Box box = network_.boxes[owner];
    std::vector<std::string_view> settled;
    for (const RoceCable& cable : box.roce) {
      const EthernetLink& link = *cable.link;
      if (!link.up || link.neighbor) settled.emplace_back(link.netdev);
      if (!link.up || !link.neighbor) continue;
      network_.inventoried.push_back({.local_port = link.netdev, .neighbor = *link.neighbor});
      // The switch may have been replaced since.
      if (box.unreachable && !link.neighbor->name.empty()) {
        network_.inventoried.back().neighbor.chassis.clear();
      }
      add_sighting(owner, network_.inventoried.back());
    }
    if (box.table == nullptr) return;
    for (const LldpEntry& entry : box.table->entries) {
      if (std::ranges::count(settled, entry.local_port) == 0) add_sighting(owner, entry);
    }
  }

  void add_sighting(std::uint32_t from, const LldpEntry& entry) {
    const LldpNeighbor& neighbor = entry.neighbor;
    const std::uint32_t to = box_called(neighbor.name.empty() ? neighbor.chassis : neighbor.name);
    if (to == from) return;
    network_.sightings.push_back({from, to, &entry});
    Box& box = network_.boxes[to];
    if (box.advertised.empty()) box.advertised = neighbor.name;
    box.claim = std::max(box.claim, entry.claim);
  }

  /// A file need not bear the name that its owner sends. If nothing has heard of that name, the
  /// owner is the box that its neighbors hear on the same cables.
  void find_misnamed_tables() {
    std::vector<Box>& boxes = network_.boxes;
    std::vector<bool> heard(boxes.size());
    std::vector<std::span<const Sighting>> seen_by(boxes.size());
    for (const Sighting& one : network_.sightings) {
      heard[one.to] = true;
      std::span<const Sighting>& own = seen_by[one.from];
      own = {own.empty() ? &one : own.data(), own.size() + 1};
    }
    std::vector<std::uint32_t> owner_of(boxes.size(), kNone);
    for (std::uint32_t owner = 0; owner < boxes.size(); ++owner) {
      if (heard[owner]) continue;
      inference::Tally<std::uint32_t> votes;
      for (const Sighting& out : seen_by[owner]) {
        for (const Sighting& back : seen_by[out.to]) {
          if (back.entry->local_port == out.entry->neighbor.port) votes.add(back.to);
        }
      }
      const std::uint32_t alias = votes.winner(kNone);
      if (alias == kNone || !seen_by[alias].empty() || owner_of[alias] != kNone) continue;
      const Box& other = boxes[alias];
      if (other.role != Role::Unknown || !other.name_clash.empty()) continue;
      owner_of[alias] = owner;
      boxes[owner].advertised = other.advertised;
      boxes[owner].claim = other.claim;
    }
    for (Sighting& one : network_.sightings) {
      if (owner_of[one.to] != kNone && owner_of[one.to] != one.from) one.to = owner_of[one.to];
    }
  }

  Network network_;
  /// Nodes and the owners of tables, which are the first boxes.
  NodeIndex owners_{std::span<const std::string>{}};
  /// All other names, in lower case. A domain may be all that tells two switches apart.
  std::unordered_map<std::string, std::uint32_t> by_key_;
};

// Roles. A table does not say whose it is, and what a box claims to be is weak evidence: lldpd
// calls a host with containers a router, and a switch with no bridge a station.

using inference::IdSet;
using inference::Tally;
using inference::words_in;

/// Evidence counts up for a switch and down for a host. So much of it decides.
constexpr int kDecisive = 3;
/// Capabilities never decide alone. A name does, the ports' names outweigh it, and a switch's
/// operating system outweighs all of those together.
constexpr int kCapabilityWeight = 2;
constexpr int kNameWeight = 4;
constexpr int kPortNamesWeight = 5;
constexpr int kSwitchSystemWeight = 12;

bool starts_with_any(std::string_view word, std::initializer_list<std::string_view> starts) {
  return std::ranges::any_of(starts, [&](auto start) { return word.starts_with(start); });
}

bool is_any_of(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::count(words, word) > 0;
}

int evidence_of_name(std::string_view name) {
  bool of_switch = false;
  bool of_host = false;
  for (const std::string& word : words_in(name.substr(0, name.find('.')))) {
    of_switch = of_switch || starts_with_any(word, {"leaf", "spine", "switch", "superspine"}) ||
                is_any_of(word, {"sw", "tor", "core", "agg", "border"});
    of_host = of_host || starts_with_any(word, {"node", "host", "server", "login", "worker"}) ||
              is_any_of(word, {"gpu", "cpu", "dgx", "hgx", "cn", "compute", "localhost", "ubuntu"});
  }
  // As in gpu-leaf1.
  return of_switch ? kNameWeight : of_host ? -kNameWeight : 0;
}

/// Both kinds of box have ports called eth0.
int evidence_of_port(std::string_view name) {
  const std::vector<std::string> words = words_in(name);
  if (name.find(':') != name.npos && name.find('/') == name.npos) return 0;
  if (name.find('/') != name.npos || words.empty()) return 1;
  if (starts_with_any(words[0], {"swp", "ethernet", "etp"})) return 1;
  return starts_with_any(words[0], {"en", "ib", "rdma", "roce", "mlx", "bond"}) ? -1 : 0;
}

class RoleFinder {
 public:
  explicit RoleFinder(Network& network)
      : boxes_(network.boxes), neighbors_(boxes_.size()), evidence_(boxes_.size()) {
    for (const Sighting& one : network.sightings) {
      neighbors_[one.from].push_back(one.to);
      neighbors_[one.to].push_back(one.from);
      evidence_[one.from] += evidence_of_port(one.entry->local_port);
      evidence_[one.to] += evidence_of_port(one.entry->neighbor.port);
    }
    for (IdSet& own : neighbors_) own = inference::to_id_set(std::move(own));
  }

  void run() {
    spread_from_hosts(true);
    weigh_evidence();
    spread_from_hosts(false);
    take_largest_series();
    spread_from_hosts(false);
    assign_the_rest();
  }

 private:
  bool is_open(std::uint32_t box) const {
    return boxes_[box].role == Role::Unknown && !neighbors_[box].empty();
  }

  /// A known node may be cabled straight to a host that is not known.
  void spread_from_hosts(bool cautious) {
    for (std::uint32_t box = 0; box < boxes_.size(); ++box) {
      const auto is_host = [&](std::uint32_t other) { return boxes_[other].role == Role::Host; };
      if (is_open(box) && std::ranges::count_if(neighbors_[box], is_host) > (cautious ? 1 : 0)) {
        boxes_[box].role = Role::Switch;
      }
    }
  }

  void weigh_evidence() {
    const bool claims_differ = std::ranges::count(boxes_, LldpClaim::Station, &Box::claim) > 0 &&
                               std::ranges::max(boxes_, {}, &Box::claim).claim > LldpClaim::Station;
    for (std::uint32_t i = 0; i < boxes_.size(); ++i) {
      Box& box = boxes_[i];
      int& evidence = evidence_[i];
      evidence = kPortNamesWeight * std::clamp(evidence, -1, 1) + evidence_of_name(box.name);
      if (box.claim == LldpClaim::SwitchSystem) evidence += kSwitchSystemWeight;
      if (claims_differ && box.claim == LldpClaim::Forwarder) evidence += kCapabilityWeight;
      if (claims_differ && box.claim == LldpClaim::Station) evidence -= kCapabilityWeight;
      if (is_open(i) && std::abs(evidence) >= kDecisive) {
        box.role = evidence > 0 ? Role::Switch : Role::Host;
      }
    }
  }

  /// Unless more hosts are known already, they are the largest series of boxes with one kind of
  /// name and as many cables. Stations come first, and then boxes with a table.
  void take_largest_series() {
    using Series = std::tuple<int, std::string, std::size_t>;
    const auto series_of = [&](std::uint32_t box) {
      const int rank = (evidence_[box] < 0    ? 4
                        : evidence_[box] == 0 ? 2
                                              : 0) +
                       (boxes_[box].table != nullptr ? 1 : 0);
      return Series(rank, inference::name_stem(boxes_[box].name), neighbors_[box].size());
    };
    std::map<int, Tally<Series>> by_rank;
    std::size_t known = 0;
    for (std::uint32_t box = 0; box < boxes_.size(); ++box) {
      if (boxes_[box].role == Role::Host && !neighbors_[box].empty()) ++known;
      if (!is_open(box)) continue;
      const Series series = series_of(box);
      by_rank[std::get<0>(series)].add(series);
    }
    if (by_rank.empty()) return;
    const Tally<Series>& candidates = by_rank.rbegin()->second;
    const Series largest = candidates.winner();
    if (candidates.votes().at(largest) <= known) return;
    for (std::uint32_t box = 0; box < boxes_.size(); ++box) {
      if (is_open(box) && series_of(box) == largest) boxes_[box].role = Role::Host;
    }
  }

  /// What is left hangs on leaves, as spines and other hosts both do, or lies beyond.
  void assign_the_rest() {
    std::unordered_set<std::string> host_stems;
    std::unordered_set<std::string> leaf_stems;
    std::vector<std::uint32_t> first_host(boxes_.size(), kNone);
    for (std::uint32_t box = 0; box < boxes_.size(); ++box) {
      if (boxes_[box].role != Role::Host) continue;
      host_stems.insert(inference::name_stem(boxes_[box].name));
      for (const std::uint32_t leaf : neighbors_[box]) {
        if (first_host[leaf] != kNone) continue;
        first_host[leaf] = box;
        leaf_stems.insert(inference::name_stem(boxes_[leaf].name));
      }
    }
    for (std::uint32_t box = 0; box < boxes_.size(); ++box) {
      if (!is_open(box)) continue;
      const std::string stem = inference::name_stem(boxes_[box].name);
      const bool named_as_hosts = host_stems.contains(stem) && !leaf_stems.contains(stem);
      const bool is_host = named_as_hosts || looks_like_host(box, first_host);
      boxes_[box].role = is_host ? Role::Host : Role::Switch;
      if (is_host) claim_leaves(box);
    }
  }

  void claim_leaves(std::uint32_t host) {
    for (const std::uint32_t leaf : neighbors_[host]) {
      if (is_open(leaf)) boxes_[leaf].role = Role::Switch;
    }
  }

  /// A spine joins the leaves of several groups, or all of those of the only one.
  bool looks_like_host(std::uint32_t box, const std::vector<std::uint32_t>& first_host) const {
    const IdSet& own = neighbors_[box];
    if (evidence_[box] > 0) return false;
    if (own.size() == 1) return true;
    Tally<std::uint32_t> groups;
    for (const std::uint32_t leaf : own) groups.add(first_host[leaf]);
    const std::uint32_t peer = groups.winner();
    if (peer != kNone) {
      return 2 * groups.votes().at(peer) > own.size() && own.size() < neighbors_[peer].size();
    }
    // A series of its own, as when only hosts have tables.
    return boxes_[box].table != nullptr && std::ranges::all_of(own, [&](std::uint32_t other) {
             return boxes_[other].table == nullptr;
           });
  }

  std::vector<Box>& boxes_;
  std::vector<IdSet> neighbors_;
  std::vector<int> evidence_;
};

}  // namespace

Guid Box::switch_guid() const {
  return guid != Guid{} ? guid : guid_for_name(to_lower(switch_name()));
}

Network gather_sightings(std::span<const LldpTable> tables, const InferInput& input,
                         const std::unordered_set<std::string>& unreachable) {
  Network network = Gatherer(input, unreachable).gather(tables);
  if (!network.sightings.empty()) RoleFinder(network).run();
  find_name_clashes(network);
  return network;
}

}  // namespace railyard::lldp
