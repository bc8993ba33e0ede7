// Which host or switch each name in LLDP stands for.

#include <fmt/core.h>

#include <tuple>

#include "topo/base/strings.h"
#include "topo/infer/lldp.h"
#include "topo/infer/survey.h"

namespace railyard::inference {
namespace {

using Sightings = std::vector<const Sighting*>;

// Boxes by their names

/// What a node's inventory says of an interface comes before what a saved table does.
std::vector<const LldpEntry*> entries_of(const Box& box, std::deque<LldpEntry>& inventoried) {
  std::vector<const LldpEntry*> entries;
  std::vector<std::string_view> settled;
  for (const RoceCable& cable : box.roce) {
    const EthernetLink& link = *cable.link;
    if (!link.up || link.neighbor) settled.emplace_back(link.netdev);
    if (!link.up || !link.neighbor) continue;
    entries.push_back(&inventoried.emplace_back(LldpEntry{link.netdev, *link.neighbor}));
  }
  if (box.table == nullptr) return entries;
  for (const LldpEntry& entry : box.table->entries) {
    if (std::ranges::count(settled, entry.local_port) == 0) entries.push_back(&entry);
  }
  return entries;
}

void warn_of_second_table(Network& network, const LldpTable& unused, const LldpTable& used) {
  network.warnings.push_back(
      printable(fmt::format("{} is not used, since {} is also a table of {}; remove one of the two",
                            unused.origin, used.origin, used.owner)));
}

void add_table(Network& network, Box& box, const LldpTable& table) {
  if (box.table != nullptr) return warn_of_second_table(network, table, *box.table);
  box.table = &table;
  if (table.of_switch && box.role == Role::Unknown) box.role = Role::Switch;
  if (table.crowded_ports.empty()) return;
  network.warnings.push_back(printable(
      fmt::format("{}: several neighbors answer on {}, so none is believed; a switch there may "
                  "be passing LLDP on",
                  table.origin, brief_list(table.crowded_ports))));
}

/// One box for each name.
Network network_by_names(std::span<const LldpTable> tables, const InferInput& input) {
  KnownHosts known(input);
  const std::size_t hosts = known.hosts.size();
  // Of the files whose names differ only in case, the first names the box.
  std::unordered_set<std::string> spellings;
  std::vector<std::string> owners = collect(tables, &LldpTable::owner);
  std::erase_if(owners,
                [&](const std::string& name) { return !spellings.insert(to_lower(name)).second; });
  known.learn(owners);
  Network network;
  std::vector<Box>& boxes = network.boxes;
  for (const Host& host : known.hosts) {
    const Role role = boxes.size() < hosts ? Role::Host : Role::Unknown;
    Box& box = boxes.emplace_back(
        Box{.name = host.name,
            .role = role,
            .inventory = host.inventory,
            .was_scanned = host.before != nullptr && !is_listed(*input.previous)});
    if (host.inventory == nullptr) continue;
    box.roce = roce_cables(*host.inventory);
    box.unreachable = host.unreachable;
  }
  // Other names keep their domains, which may be all that tells two switches apart.
  std::unordered_map<std::string, std::uint32_t> others;
  const auto box_called = [&](const std::string& name) {
    if (const std::uint32_t owner = known.find(name); owner != kNone) return owner;
    const auto [entry, added] = others.try_emplace(to_lower(name), boxes.size());
    if (added) boxes.push_back({.name = name});
    return entry->second;
  };
  for (const LldpTable& table : tables) add_table(network, boxes[box_called(table.owner)], table);
  for (std::uint32_t from = 0; from < boxes.size(); ++from) {
    for (const LldpEntry* entry : entries_of(boxes[from], network.inventoried)) {
      const LldpNeighbor& neighbor = entry->neighbor;
      const std::uint32_t to = box_called(neighbor.name.empty() ? neighbor.chassis : neighbor.name);
      if (to == from) continue;
      network.sightings.push_back({from, to, entry});
      if (boxes[to].advertised.empty()) boxes[to].advertised = neighbor.name;
      boxes[to].claim = std::max(boxes[to].claim, entry->claim);
    }
  }
  return network;
}

/// By box, the sightings that it has made or those that are of it.
std::vector<Sightings> sightings_by(const Network& network, std::uint32_t Sighting::*end) {
  std::vector<Sightings> all(network.boxes.size());
  for (const Sighting& one : network.sightings) all[one.*end].push_back(&one);
  return all;
}

// Names that several boxes have

/// Whether these sightings of one name must be of several boxes. Chassis ids alone do not tell:
/// NX-OS sends another on each port, and a table may be older than a switch's replacement.
bool are_of_namesakes(const Network& network, Sightings heard) {
  const auto id_of = [](const Sighting* one) -> std::string_view {
    return one->entry->neighbor.chassis;
  };
  // The switch may have been replaced since a node that is unreachable last heard it.
  std::erase_if(heard, [&](const Sighting* one) {
    return id_of(one).empty() || network.boxes[one->from].unreachable;
  });
  if (std::ranges::all_of(heard,
                          [&](const Sighting* one) { return id_of(one) == id_of(heard[0]); }))
    return false;
  std::map<std::string_view, std::string_view> id_on_port;
  // The inventories are taken to be of one time. So are the hosts' tables, and each switch's.
  constexpr std::uint32_t kInventories = kNone;
  constexpr std::uint32_t kHostTables = kNone - 1;
  std::map<std::uint32_t, std::map<std::string_view, std::set<std::string_view>>>
      ports_by_time_and_id;
  for (const Sighting* one : heard) {
    const std::string_view port = one->entry->neighbor.port;
    // One port has one chassis. Ports that have no name could all be the same one.
    const auto first =
        id_on_port.try_emplace(port == one->entry->port_mac ? "" : port, id_of(one)).first;
    if (first->second != id_of(one)) return true;
    const Box& from = network.boxes[one->from];
    const bool between_switches =
        from.role == Role::Switch && network.boxes[one->to].role == Role::Switch;
    const std::uint32_t of_hosts = from.inventory != nullptr ? kInventories : kHostTables;
    ports_by_time_and_id[between_switches ? one->from : of_hosts][id_of(one)].insert(port);
  }
  // An id that several ports send is the whole box's.
  return std::ranges::any_of(ports_by_time_and_id, [](const auto& time) {
    return time.second.size() > 1 &&
           std::ranges::any_of(time.second, [](const auto& id) { return id.second.size() > 1; });
  });
}

/// The same for the cables that hosts with the same other leaves have on one interface. It is empty
/// for a switch's cable.
std::string place_of(const Network& network, const Sighting& one, const Clusters& groups) {
  if (!network.is_host(one.from)) return "";
  const std::uint32_t group = groups.labels[one.from];
  return one.entry->local_port +
         (group == kNone ? "" : " " + network.boxes[groups.patterns[group].front()].name);
}

/// The hosts hear one leaf, some from before it was replaced: all in one place, and no port twice.
bool is_replaced_leaf(const Network& network, Sightings heard, const Clusters& groups) {
  std::erase_if(heard, [&](const Sighting* one) { return !network.is_host(one->from); });
  std::set<std::string_view> ports;
  return !heard.empty() && std::ranges::all_of(heard, [&](const Sighting* one) {
    return groups.labels[one->from] != kNone && ports.insert(one->entry->neighbor.port).second &&
           place_of(network, *one, groups) == place_of(network, *heard[0], groups);
  });
}

/// Gives each of the boxes that share a name its own entry. A name that several hosts share, such
/// as localhost, names none of them, unless a table or an inventory has it.
void separate_namesakes(Network& network, const InferSettings& settings) {
  const std::vector<Sightings> heard = sightings_by(network, &Sighting::to);
  const std::vector<bool> shared =
      collect(heard, [&](const Sightings& own) { return are_of_namesakes(network, own); });
  if (std::ranges::count(shared, true) == 0) return;
  std::vector<IdSet> other_leaves(network.boxes.size());
  for (const Sighting& one : network.sightings) {
    if (network.is_host(one.from) && !shared[one.to]) other_leaves[one.from].push_back(one.to);
  }
  const Clusters groups = cluster_by_overlap(collect(other_leaves, to_id_set));
  for (std::uint32_t name = 0; name < shared.size(); ++name) {
    if (!shared[name]) continue;
    const Box all = network.boxes[name];
    const bool is_host = all.role == Role::Host;
    if (is_host && (all.table != nullptr || all.inventory != nullptr)) continue;
    if (!is_host && is_replaced_leaf(network, heard[name], groups)) continue;
    // Where most ports have ids of their own, only a cable's place tells which switch it leads to.
    std::set<std::string_view> ids;
    for (const Sighting* one : heard[name]) ids.insert(one->entry->neighbor.chassis);
    const bool by_place = !is_host && is_most(ids.size(), heard[name].size());
    std::map<std::string, std::uint32_t> parts;
    for (const Sighting* sighting : heard[name]) {
      Sighting& one = network.sightings[sighting - network.sightings.data()];
      const std::string key =
          by_place ? place_of(network, one, groups) : one.entry->neighbor.chassis;
      if (key.empty()) {
        one.to = kNone;
        continue;
      }
      const auto [part, added] = parts.try_emplace(key, network.boxes.size());
      one.to = part->second;
      if (!added) continue;
      const std::string own = fmt::format("({}){}", all.switch_name(), key);
      network.boxes.push_back({.name = own,
                               .advertised = all.switch_name(),
                               .role = all.role,
                               .guid = guid_for_name(own)});
    }
    if (is_host || NodeIndex(settings.ignore_switches).find(all.switch_name())) continue;
    network.warnings.push_back(printable(fmt::format(
        "several switches have the same name, {}, and are told apart by their chassis ids or their "
        "hosts; give each a name of its own, or save the tables again if one was replaced",
        all.switch_name())));
  }
  std::erase_if(network.sightings, [](const Sighting& one) { return one.to == kNone; });
}

// Files that do not bear the names that their owners send

/// If nothing has heard of a table's name, its owner is the box that its neighbors hear on the same
/// cables. A second table of a switch is dropped.
void find_misnamed_tables(Network& network) {
  std::vector<Box>& boxes = network.boxes;
  const std::vector<Sightings> made = sightings_by(network, &Sighting::from);
  const std::vector<Sightings> heard = sightings_by(network, &Sighting::to);
  std::vector<std::uint32_t> owner_of(boxes.size(), kNone);
  std::vector<bool> dropped(boxes.size());
  for (std::uint32_t owner = 0; owner < boxes.size(); ++owner) {
    if (!heard[owner].empty()) continue;
    Tally<std::uint32_t> votes;
    for (const Sighting* out : made[owner]) {
      for (const Sighting* back : made[out->to]) {
        if (back->entry->local_port == out->entry->neighbor.port) votes.add(back->to);
      }
    }
    const std::uint32_t alias = votes.winner(kNone);
    if (alias == kNone) continue;
    const Box& other = boxes[alias];
    const Box& claimant = owner_of[alias] == kNone ? other : boxes[owner_of[alias]];
    if (claimant.table != nullptr && claimant.role == Role::Switch &&
        boxes[owner].role == Role::Switch && is_most(votes.count(alias), votes.total())) {
      dropped[owner] = true;
      warn_of_second_table(network, *boxes[owner].table, *claimant.table);
    }
    if (!made[alias].empty() || owner_of[alias] != kNone || other.role == Role::Host ||
        are_of_namesakes(network, heard[alias]))
      continue;
    owner_of[alias] = owner;
    boxes[owner].advertised = other.advertised;
    boxes[owner].claim = other.claim;
    boxes[owner].guid = other.guid;
  }
  for (Sighting& one : network.sightings) {
    if (owner_of[one.to] != kNone && owner_of[one.to] != one.from) one.to = owner_of[one.to];
  }
  std::erase_if(network.sightings, [&](const Sighting& one) { return dropped[one.from]; });
}

// Roles. A table does not say whose it is, and what a box claims to be is weak evidence: lldpd
// calls a host with containers a router, and a switch with no bridge a station.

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
    for (IdSet& own : neighbors_) own = to_id_set(std::move(own));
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
    const auto rank_of = [&](std::uint32_t box) {
      return std::tuple(evidence_[box] < 0, evidence_[box] == 0, boxes_[box].table != nullptr);
    };
    const auto series_of = [&](std::uint32_t box) {
      return std::tuple(rank_of(box), name_stem(boxes_[box].name), neighbors_[box].size());
    };
    std::map<decltype(rank_of(0)), Tally<decltype(series_of(0))>> by_rank;
    std::size_t known = 0;
    for (std::uint32_t box = 0; box < boxes_.size(); ++box) {
      if (boxes_[box].role == Role::Host && !neighbors_[box].empty()) ++known;
      if (is_open(box)) by_rank[rank_of(box)].add(series_of(box));
    }
    if (by_rank.empty()) return;
    const auto& candidates = by_rank.rbegin()->second;
    const auto largest = candidates.winner();
    if (candidates.count(largest) <= known) return;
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
      host_stems.insert(name_stem(boxes_[box].name));
      for (const std::uint32_t leaf : neighbors_[box]) {
        if (first_host[leaf] != kNone) continue;
        first_host[leaf] = box;
        leaf_stems.insert(name_stem(boxes_[leaf].name));
      }
    }
    for (std::uint32_t box = 0; box < boxes_.size(); ++box) {
      if (!is_open(box)) continue;
      const std::string stem = name_stem(boxes_[box].name);
      const bool named_as_hosts = host_stems.contains(stem) && !leaf_stems.contains(stem);
      const bool is_host = named_as_hosts || looks_like_host(box, first_host);
      boxes_[box].role = is_host ? Role::Host : Role::Switch;
      for (const std::uint32_t leaf : neighbors_[box]) {
        if (is_host && is_open(leaf)) boxes_[leaf].role = Role::Switch;
      }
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
      return is_most(groups.count(peer), own.size()) && own.size() < neighbors_[peer].size();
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

Network gather_sightings(std::span<const LldpTable> tables, const InferInput& input) {
  Network network = network_by_names(tables, input);
  if (network.sightings.empty()) return network;
  // A table counts toward its owner's role. Roles then tell namesakes, which may have tables too.
  find_misnamed_tables(network);
  RoleFinder(network).run();
  separate_namesakes(network, input.settings);
  find_misnamed_tables(network);
  return network;
}

}  // namespace railyard::inference
