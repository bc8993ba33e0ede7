// Which host or switch each name and chassis id stands for.

#include <fmt/core.h>

#include <algorithm>
#include <unordered_map>

#include "topo/base/error.h"
#include "topo/base/strings.h"
#include "topo/infer/findings.h"
#include "topo/model/node_index.h"
#include "topo/source/lldp/network.h"

namespace railyard::lldp {
namespace {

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
    const auto position = static_cast<std::uint32_t>(network_.sightings.size());
    network_.sightings.push_back({from, to, &entry});
    Box& box = network_.boxes[to];
    if (box.advertised.empty()) box.advertised = neighbor.name;
    box.claim = std::max(box.claim, entry.claim);
    if (neighbor.chassis.empty()) return;
    if (box.first_heard == kNone) box.first_heard = position;
    if (network_.sightings[box.first_heard].entry->neighbor.chassis != neighbor.chassis) {
      box.namesake = position;
    }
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
      if (other.role != Role::Unknown || other.namesake != kNone) continue;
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

}  // namespace

Guid Box::switch_guid() const {
  return guid != Guid{} ? guid : guid_for_name(to_lower(switch_name()));
}

Network gather_sightings(std::span<const LldpTable> tables, const InferInput& input,
                         const std::unordered_set<std::string>& unreachable) {
  return Gatherer(input, unreachable).gather(tables);
}

}  // namespace railyard::lldp
