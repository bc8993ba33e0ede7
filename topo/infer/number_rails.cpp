// Which rail each port is meant for, and which leaf serves each rail of a group.

#include <numeric>
#include <utility>

#include "topo/infer/affinity.h"
#include "topo/infer/survey.h"

namespace railyard::inference {
namespace {

constexpr std::string_view kSurplusPort = "the node has more ports than its group has rails";

// The positions of one host's ports

/// Where the hosts that have been numbered have each bus id and each device name.
class UsualPositions {
 public:
  /// Takes in the ports that have a position.
  void learn(const Host& host) {
    for (const HostPort& port : host.ports) {
      if (port.position == kNone || port.hca.empty()) continue;
      by_name_[{device_name(port.hca), port.hca_port}].add(port.position);
      names_[port.position].add({port.hca, port.hca_port});
      if (has_bus_id(port))
        by_bus_id_[{port.inventoried->bus_id, port.hca_port}].add(port.position);
    }
  }

  /// These two give kNone for a port unlike any that was learned.
  std::uint32_t by_bus_id(const HostPort& port) const {
    return has_bus_id(port)
               ? value_or_empty(by_bus_id_, {port.inventoried->bus_id, port.hca_port}).winner(kNone)
               : kNone;
  }
  std::uint32_t by_name(const HostPort& port) const { return namesakes(port).winner(kNone); }

  /// The positions of the ports that have this one's name.
  const Tally<std::uint32_t>& namesakes(const HostPort& port) const {
    return value_or_empty(by_name_, {device_name(port.hca), port.hca_port});
  }

  /// The commonest device name and port number at a position.
  std::pair<std::string, std::uint16_t> usual_device(std::uint32_t position) const {
    return value_or_empty(names_, position).winner({"", 1});
  }

 private:
  using Key = std::pair<std::string, std::uint16_t>;

  std::map<Key, Tally<std::uint32_t>> by_bus_id_;
  std::map<Key, Tally<std::uint32_t>> by_name_;
  std::map<std::uint32_t, Tally<Key>> names_;
};

/// What a host's ports are compared with.
struct Peers {
  const HostGroup& group;
  const UsualPositions& in_group;
  /// Over all hosts of that width.
  const UsualPositions& everywhere;
  /// The position of each GPU's port on a sound node of the group. Empty if there is none.
  std::vector<std::uint32_t> gpu_positions;
};

/// Every port has a device name, so that their order means something.
bool has_device_order(const Host& host) {
  return std::ranges::none_of(host.ports, [](const HostPort& port) { return port.hca.empty(); });
}

/// Only names order its ports, and they are not all of one kind, as when one HCA was not renamed.
bool has_mixed_names(const Host& host) {
  if (std::ranges::all_of(host.ports, has_bus_id)) return false;
  const std::string first = name_stem(device_name(host.ports.front().hca));
  return std::ranges::any_of(
      host.ports, [&](const HostPort& port) { return name_stem(device_name(port.hca)) != first; });
}

/// The host with each port at the position of its leaf, if each leaf has a position of its own.
std::optional<Host> numbered_by_leaves(Host host, const std::vector<std::uint32_t>& leaves) {
  for (HostPort& port : host.ports) {
    if (std::ranges::count(leaves, port.leaf) != 1 ||
        std::ranges::count(host.ports, port.leaf, &HostPort::leaf) != 1) {
      return std::nullopt;
    }
    port.position = std::ranges::find(leaves, port.leaf) - leaves.begin();
  }
  return host;
}

/// For each port, whether its name says nothing of its position: it has none, or it is one of a few
/// on its host whose names most of the group lacks.
std::vector<bool> uninformative_names(const Host& host, const Peers& peers) {
  std::vector<bool> rare = collect(host.ports, [&](const HostPort& port) {
    return !is_most(peers.in_group.namesakes(port).total(), peers.group.hosts.size());
  });
  if (std::ranges::all_of(host.ports, has_bus_id) ||
      is_most(std::ranges::count(rare, true), rare.size())) {
    rare.assign(rare.size(), !has_device_order(host));
  }
  return rare;
}

/// Whether the host is in order when it is numbered by its leaves. A node of another model may
/// have another order on the bus, and when an HCA drops off the bus or is renamed, the later names
/// shift.
bool follows_its_leaves(const Host& host, const std::vector<bool>& uninformative,
                        const Peers& peers, const InferSettings& settings) {
  std::optional<Host> trial = numbered_by_leaves(host, peers.group.leaves);
  if (!trial) return false;
  if (host.has_gpus() && gpu_positions(*trial, settings) == peers.gpu_positions &&
      gpu_positions(host, settings) != peers.gpu_positions) {
    return true;
  }
  // The usual names with no gap, in the order of the leaves.
  std::map<std::uint32_t, std::uint32_t> named;
  for (std::size_t i = 0; i < host.ports.size(); ++i) {
    if (!uninformative[i]) named[trial->ports[i].position] = peers.in_group.by_name(host.ports[i]);
  }
  std::uint32_t next = 0;
  if (std::ranges::all_of(named, [&](const auto& entry) { return entry.second == next++; }))
    return true;
  if (std::ranges::is_sorted(trial->ports, {}, &HostPort::position)) return true;
  std::ranges::sort(trial->ports, precedes_by_name);
  return std::ranges::is_sorted(trial->ports, {}, &HostPort::position);
}

/// The positions that the host itself suggests for a port, the most trusted first.
std::array<std::uint32_t, 3> suggested_positions(const HostPort& port, const Peers& peers) {
  const auto either = [](std::uint32_t first, std::uint32_t second) {
    return first != kNone ? first : second;
  };
  const std::uint32_t by_bus_id = peers.in_group.by_bus_id(port);
  const std::uint32_t by_name = peers.in_group.by_name(port);
  const std::uint32_t elsewhere =
      either(peers.everywhere.by_bus_id(port), peers.everywhere.by_name(port));
  return {port.position, by_bus_id, by_name == kNone && by_bus_id == kNone ? elsewhere : by_name};
}

/// Gives the host's sorted ports their positions, and removes those that are left over. As many as
/// possible get a position that the host itself supports, and then as many as possible are on their
/// position's leaf. So a cable is called crossed only if nothing on the host explains it.
void match_positions(Host& host, const Peers& peers, const InferSettings& settings) {
  const std::vector<std::uint32_t>& leaves = peers.group.leaves;
  const std::vector<bool> uninformative = uninformative_names(host, peers);
  const bool in_order = follows_its_leaves(host, uninformative, peers, settings);
  const std::size_t count = host.ports.size();
  std::vector<std::vector<MatchCost>> costs(count);
  for (std::size_t i = 0; i < count; ++i) {
    const auto suggested = suggested_positions(host.ports[i], peers);
    for (std::uint32_t at = 0; at < std::max(count, leaves.size()); ++at) {
      const std::int64_t distrust = std::ranges::find(suggested, at) - suggested.begin();
      const bool on_its_leaf = at < leaves.size() && leaves[at] == host.ports[i].leaf;
      const bool supported =
          distrust < std::ssize(suggested) || (on_its_leaf && (in_order || uninformative[i]));
      // The last term gives the lower positions to the earlier ports.
      costs[i].push_back({supported ? 0 : 1, on_its_leaf ? 0 : 1, distrust,
                          static_cast<std::int64_t>(at * (count - i))});
    }
  }
  const std::vector<std::uint32_t> positions = cheapest_matching(costs);
  for (std::size_t i = 0; i < count; ++i) host.ports[i].position = positions[i];
  host.reject(kSurplusPort, [&](const HostPort& port) { return port.position >= leaves.size(); });
}

/// The inventory's ports of the host's link layer that it does not use yet. A RoCE link that is up
/// may have a silent neighbor; one that hears a neighbor is on another network.
std::vector<HostPort> spare_ports(const Host& host, const InferSettings& settings) {
  std::vector<HostPort> spares;
  if (host.inventory == nullptr) return spares;
  if (host.ethernet) {
    spares = collect(roce_cables(*host.inventory), [](const RoceCable& cable) -> HostPort {
      const bool silent = cable.link->up && !cable.link->neighbor;
      return {.hca = cable.hca->name,
              .guid = cable.guid(),
              .inventoried = cable.hca,
              .cable = silent ? CableState::Unknown : CableState::Down,
              .hca_port = cable.number,
              .rate = ethernet_rate(cable.link->gbps),
              .working = silent};
    });
  }
  for (const Hca& hca : host.inventory->hcas) {
    for (const HcaPort& port : hca.ports) {
      if (host.ethernet || port.link_layer == LinkLayer::Ethernet) continue;
      spares.push_back(
          {.hca = hca.name, .guid = port.guid, .inventoried = &hca, .hca_port = port.number});
    }
  }
  std::erase_if(spares, [&](const HostPort& spare) {
    return !may_compute(*spare.inventoried, spare.hca_port, settings) ||
           std::ranges::any_of(host.ports, [&](const HostPort& own) {
             return own.hca == spare.hca && own.hca_port == spare.hca_port;
           });
  });
  return spares;
}

HostPort port_for_gap(const Host& host, std::uint32_t position, const UsualPositions& guide,
                      const InferSettings& settings) {
  const std::vector<HostPort> spares = spare_ports(host, settings);
  for (const auto judge : {&UsualPositions::by_bus_id, &UsualPositions::by_name}) {
    for (const HostPort& spare : spares) {
      if ((guide.*judge)(spare) == position) return spare;
    }
  }
  for (const HostPort& spare : spares) {
    const bool is_new = guide.by_name(spare) == kNone;
    if (spare.is_stale() && is_new && is_missed_by_a_gpu(host, *spare.inventoried)) return spare;
  }
  if (host.inventory != nullptr) {
    const bool only_choice = spares.size() == 1 && host.ports.size() + 1 == host.width;
    return only_choice ? spares.front() : HostPort{};
  }
  const auto [name, number] = guide.usual_device(position);
  for (const HostPort& own : host.ports) {
    if (device_name(own.hca) == device_name(name) && own.hca_port == number) return {};
  }
  return {.hca = name, .hca_port = number};
}

/// Adds a port for each rail that the host lacks. It is taken from the inventory, or else named as
/// on the other nodes.
void fill_gaps(Host& host, const Peers& peers, const InferSettings& settings) {
  for (std::uint32_t rail = 0; rail < host.width && host.ports.size() < host.width; ++rail) {
    if (host.port_at(rail) != nullptr) continue;
    HostPort port = port_for_gap(host, rail, peers.in_group, settings);
    if (port.hca.empty()) port = port_for_gap(host, rail, peers.everywhere, settings);
    port.position = rail;
    host.ports.push_back(std::move(port));
  }
}

// The leaves of a group

/// What tells a leaf's rail from above: its subnet, or else its block of spines.
std::uint32_t rail_network(const Survey& survey, std::uint32_t leaf, bool by_subnet) {
  if (!survey.wiring.is_present(leaf)) return kNone;
  return by_subnet ? survey.wiring[leaf].subnet : survey.tiers.block[leaf];
}

std::vector<std::uint32_t> rail_networks(const Survey& survey, const HostGroup& group,
                                         bool by_subnet) {
  return collect(group.leaves,
                 [&](std::uint32_t leaf) { return rail_network(survey, leaf, by_subnet); });
}

/// Moves each position p of the group to numbers[p], of so many in all.
void renumber(HostGroup& group, std::span<const std::uint32_t> numbers, std::uint32_t positions) {
  for (Host& host : group.hosts) {
    for (HostPort& port : host.ports) port.position = numbers[port.position];
    std::ranges::sort(host.ports, {}, &HostPort::position);
  }
  const std::vector<std::uint32_t> leaves =
      std::exchange(group.leaves, std::vector(positions, kNone));
  for (std::size_t i = 0; i < leaves.size(); ++i) group.leaves[numbers[i]] = leaves[i];
}

/// The first vote counts half a vote more, so that ties fall the same way on every rail.
void vote_for(Tally<std::uint32_t>& votes, std::uint32_t choice, std::size_t weight = 1) {
  votes.add(choice, 2 * weight + (votes.total() == 0 ? 1 : 0));
}

bool is_placed(const Host& host) { return host.ports.front().position != kNone; }

void number_in_order(Host& host) {
  for (std::uint32_t i = 0; i < host.ports.size(); ++i) host.ports[i].position = i;
}

/// Each rail's leaf is the one that most of the group's ports of that rail go to.
void elect_leaves(const Survey& survey, HostGroup& group, const std::vector<std::uint32_t>& homes) {
  const auto own = static_cast<std::uint32_t>(&group - survey.groups.data());
  std::vector<Tally<std::uint32_t>> votes(group.width);
  for (const Host& host : group.hosts) {
    for (const HostPort& port : host.ports) {
      if (port.position == kNone || (survey.tiers.of[port.leaf] != kLeaf && !group.guest)) continue;
      if (homes[port.leaf] != own && !contains(group.pattern, port.leaf)) continue;
      // A leaf that is gone loses to any that has taken its place.
      vote_for(votes[port.position], port.leaf,
               survey.wiring.is_present(port.leaf) ? group.hosts.size() + 1 : 1);
    }
  }
  group.leaves = collect(votes, [](const auto& rail) { return rail.winner(kNone); });
}

/// Where no host of a group shows the order of its devices, any order that all follow will do.
void seed_unordered_group(const Survey& survey, const HostGroup& group) {
  for (Host& host : group.hosts) {
    if (host.ports.size() != group.width) continue;
    std::ranges::stable_sort(host.ports, {}, [&](const HostPort& port) {
      return std::tuple(group.planes > 1 ? port.guid : Guid{},
                        rail_network(survey, port.leaf, true),
                        rail_network(survey, port.leaf, false));
    });
    number_in_order(host);
    return;
  }
}

UsualPositions guide_of(const HostGroup& group) {
  UsualPositions guide;
  for (const Host& host : group.hosts) guide.learn(host);
  return guide;
}

void place_group(const Survey& survey, HostGroup& group, const UsualPositions& everyone,
                 const std::vector<std::uint32_t>& homes) {
  if (std::ranges::none_of(group.hosts, is_placed)) seed_unordered_group(survey, group);
  elect_leaves(survey, group, homes);
  if (std::ranges::all_of(group.hosts, is_placed)) return;
  const UsualPositions guide = guide_of(group);
  bool has_leaves = std::ranges::any_of(group.hosts, is_placed);
  for (Host& host : group.hosts) {
    if (is_placed(host)) continue;
    match_positions(host, {group, guide, everyone}, survey.input.settings);
    if (!std::exchange(has_leaves, true)) elect_leaves(survey, group, homes);
  }
  elect_leaves(survey, group, homes);
}

/// Where each rail has its own subnet or spines, they overrule the vote within a group.
void align_with_spines(Survey& survey, std::uint32_t width, bool by_subnet) {
  std::map<std::uint32_t, Tally<std::uint32_t>> rails_of_network;
  std::vector<HostGroup*> railed;
  for (HostGroup& group : survey.groups) {
    if (group.width != width || !are_distinct(rail_networks(survey, group, by_subnet))) continue;
    railed.push_back(&group);
    for (const Host& host : group.hosts) {
      for (const HostPort& port : host.ports) {
        vote_for(rails_of_network[rail_network(survey, port.leaf, by_subnet)], port.position);
      }
    }
  }
  for (HostGroup* group : railed) {
    std::vector<std::uint32_t> aligned(width, kNone);
    for (const std::uint32_t leaf : group->leaves) {
      aligned[rails_of_network[rail_network(survey, leaf, by_subnet)].winner()] = leaf;
    }
    if (std::ranges::find(aligned, kNone) == aligned.end()) group->leaves = std::move(aligned);
  }
}

/// An order prevails while its leaf has so many times the cables that the other leaves have.
constexpr std::size_t kPrevailingLead = 2;

/// Servers with a cable to each of their leaves are often cabled either way round. Where no
/// position has a prevailing leaf, none of those orders is a fault, so the leaves number the ports.
/// Nodes with GPUs must agree all the same, or their GPUs are on different rails.
void accept_any_order(Survey& survey) {
  struct Cables {
    std::size_t usual = 0;
    std::size_t crossed = 0;
  };
  // Groups vote together if their rails have the same spines, different ones for each rail.
  const auto voters_of = [&](const HostGroup& group) {
    const std::vector<std::uint32_t> blocks = rail_networks(survey, group, false);
    const bool railed = are_distinct(blocks);
    return std::pair(railed, railed ? blocks : group.leaves);
  };
  std::map<decltype(voters_of({})), std::vector<Cables>> votes;
  for (const HostGroup& group : survey.groups) {
    std::vector<Cables>& cables = votes.try_emplace(voters_of(group), group.width).first->second;
    for (const Host& host : group.hosts) {
      for (const HostPort& port : host.ports) {
        if (port.leaf == group.leaves[port.position]) {
          ++cables[port.position].usual;
        } else if (std::ranges::count(group.leaves, port.leaf) > 0) {
          ++cables[port.position].crossed;
        }
      }
    }
  }
  const auto prevails = [](const Cables& cables) {
    return cables.crossed < 2 || cables.usual >= kPrevailingLead * cables.crossed;
  };
  for (const HostGroup& group : survey.groups) {
    if (std::ranges::any_of(votes.at(voters_of(group)), prevails)) continue;
    for (Host& host : group.hosts) {
      if (host.has_gpus()) continue;
      if (auto numbered = numbered_by_leaves(host, group.leaves)) host = std::move(*numbered);
    }
  }
}

/// A group that has all of its ports on one leaf expects the missing ones there too.
void extend_shared_leaf(HostGroup& group) {
  IdSet distinct = to_id_set(group.leaves);
  std::erase(distinct, kNone);
  const std::size_t known = group.leaves.size() - std::ranges::count(group.leaves, kNone);
  if (distinct.size() == 1 && known > 1) std::ranges::fill(group.leaves, distinct.front());
}

/// The cable of a plane that has never been seen belongs to the same port as its fellows.
void name_missing_planes(Host& host, std::uint32_t planes) {
  for (HostPort& port : host.ports) {
    for (const HostPort& other : host.ports) {
      if (port.guid != Guid{} || other.position / planes != port.position / planes) continue;
      port.hca = other.hca;
      port.guid = other.guid;
      port.hca_port = port.position % planes + 1;
    }
  }
}

/// Matches the ports of each host that is not cabled as its group is, and adds those that it lacks.
void complete_group(HostGroup& group, const UsualPositions& everyone,
                    const InferSettings& settings) {
  extend_shared_leaf(group);
  const auto is_sound = [&](const Host& host) {
    return host.ports.size() == group.width &&
           std::ranges::all_of(host.ports, [&](const HostPort& port) {
             return group.leaves[port.position] == port.leaf;
           });
  };
  if (std::ranges::all_of(group.hosts, is_sound)) return;
  const UsualPositions guide = guide_of(group);
  const auto peer = std::ranges::find_if(
      group.hosts, [&](const Host& host) { return host.has_gpus() && is_sound(host); });
  Peers peers{group, guide, everyone};
  if (peer != group.hosts.end()) peers.gpu_positions = gpu_positions(*peer, settings);
  for (Host& host : group.hosts) {
    if (is_sound(host)) continue;
    match_positions(host, peers, settings);
    fill_gaps(host, peers, settings);
    if (group.planes > 1 && !host.ethernet) name_missing_planes(host, group.planes);
  }
}

/// Gives each rail of the hosts of that width the number that most of its ports had in the previous
/// map, provided that every rail then has a number of its own.
void number_as_before(Survey& survey, std::uint32_t rails) {
  std::vector<Tally<std::uint32_t>> votes(rails);
  for (const Host& host : survey.hosts) {
    if (host.width != rails || host.before == nullptr || host.before->ports.size() != rails)
      continue;
    for (const HostPort& port : host.ports) {
      const auto old = std::ranges::find_if(host.before->ports, [&](const RailPort& one) {
        return one.guid == port.guid && one.hca_port == port.hca_port;
      });
      if (port.guid == Guid{} || old == host.before->ports.end()) continue;
      votes[port.position].add(static_cast<std::uint32_t>(old - host.before->ports.begin()));
    }
  }
  std::vector<std::uint32_t> numbers(rails);
  for (std::uint32_t rail = 0; rail < rails; ++rail) numbers[rail] = votes[rail].winner(rail);
  if (!are_distinct(numbers)) std::iota(numbers.begin(), numbers.end(), 0);
  for (HostGroup& group : survey.groups) {
    if (group.width == rails) renumber(group, numbers, rails);
  }
}

/// Numbers the ports of the hosts whose devices show their order, and learns from them.
void number_plain_hosts(const HostGroup& group, UsualPositions& everyone) {
  const bool any_named_alike = std::ranges::any_of(group.hosts, [&](const Host& host) {
    return host.ports.size() == group.width && !has_mixed_names(host);
  });
  for (Host& host : group.hosts) {
    // A host with more ports than rails uses those on its group's leaves.
    const auto is_spare = [&](const HostPort& port) { return !contains(group.pattern, port.leaf); };
    if (host.ports.size() - std::ranges::count_if(host.ports, is_spare) >= group.width) {
      host.reject(kSurplusPort, is_spare);
    }
    sort_ports(host);
    if (host.ports.size() != group.width || !has_device_order(host)) continue;
    if (any_named_alike && has_mixed_names(host)) continue;
    // Only a port that is on the fabric tells which bond it is in.
    if (host.ethernet && host.planes > 1 && host.inventory == nullptr &&
        !std::ranges::all_of(host.ports, &HostPort::on_fabric)) {
      continue;
    }
    number_in_order(host);
    everyone.learn(host);
  }
}

/// An unnamed adapter fills a node's gap if it is on the port number that the node has on its other
/// leaves, or if the leaf has just that one gap and that one unnamed adapter.
void adopt_unnamed(Survey& survey) {
  std::map<std::uint32_t, std::vector<std::pair<Host*, HostPort*>>> gaps;
  for (const HostGroup& group : survey.groups) {
    for (Host& host : group.hosts) {
      if (host.inventory != nullptr || std::ranges::none_of(host.ports, &HostPort::on_fabric)) {
        continue;
      }
      for (HostPort& port : host.ports) {
        if (!port.on_fabric()) gaps[group.leaves[port.position]].emplace_back(&host, &port);
      }
    }
  }
  Tally<std::uint32_t> unnamed_on;
  for (const HostPort& port : survey.unnamed) unnamed_on.add(port.leaf);
  std::erase_if(survey.unnamed, [&](const HostPort& found) {
    const auto& on_leaf = gaps[found.leaf];
    const bool only_match = on_leaf.size() == 1 && unnamed_on.count(found.leaf) == 1;
    for (const auto& [host, gap] : on_leaf) {
      const std::size_t same =
          std::ranges::count(host->ports, found.leaf_port, &HostPort::leaf_port);
      if (gap->on_fabric() || !(only_match || is_half_or_more(same, host->ports.size()))) continue;
      HostPort adopted = found;
      adopted.hca = gap->hca;
      adopted.position = gap->position;
      adopted.adopted = true;
      *gap = std::move(adopted);
      return true;
    }
    return false;
  });
}

// Which of the wider nodes' rails the nodes of a narrower type are on

/// Where the groups that are wider than the one at hand have their leaves.
struct WiderGroups {
  /// By leaf, the first of them that has it.
  std::map<std::uint32_t, HostGroup*> owners;
  /// By whether the network is a subnet, the rail_network, and the number of planes.
  std::map<std::tuple<bool, std::uint32_t, std::uint32_t>, std::set<std::uint32_t>> positions;

  void learn(const Survey& survey, HostGroup& group) {
    for (std::uint32_t at = 0; at < group.leaves.size() && !group.guest; ++at) {
      if (group.leaves[at] == kNone) continue;
      owners.emplace(group.leaves[at], &group);
      for (const bool by_subnet : {false, true}) {
        const std::uint32_t network = rail_network(survey, group.leaves[at], by_subnet);
        if (network != kNone) positions[{by_subnet, network, group.planes}].insert(at);
      }
    }
  }
};

/// Matches a group's positions with those of the wider nodes: by their leaves, then by their
/// subnets and spines, and otherwise in order. `parent` is the wider group that has all its leaves,
/// or null.
std::vector<std::uint32_t> wider_positions(const Survey& survey, const HostGroup& group,
                                           const WiderGroups& wider, const HostGroup* parent) {
  std::vector<std::vector<MatchCost>> costs;
  for (const std::uint32_t leaf : group.leaves) {
    const HostGroup* owner = value_or_empty(wider.owners, leaf);
    const std::size_t later = group.leaves.size() - costs.size();
    std::vector<MatchCost>& row = costs.emplace_back();
    for (std::uint32_t at = 0; at < survey.groups.front().width; ++at) {
      const auto fits_network = [&](bool by_subnet) {
        const auto& used = value_or_empty(
            wider.positions, {by_subnet, rail_network(survey, leaf, by_subnet), group.planes});
        return used.size() == 1 && used.contains(at);
      };
      // A leaf that is missing for this group is missing for the wider nodes too.
      const bool same_gap = parent != nullptr && at < parent->width && parent->leaves[at] == kNone;
      // A subnet says more than a block of spines.
      row.push_back({owner != nullptr && owner->leaves[at] == leaf ? 0 : 1,
                     (fits_network(true) ? 0 : 2) + (fits_network(false) ? 0 : 1), same_gap ? 0 : 1,
                     static_cast<std::int64_t>(at * later)});
    }
  }
  return cheapest_matching(costs);
}

/// Only GPU nodes, and so many of them, set a norm for which of a wider group's leaves they use.
constexpr std::size_t kLeastForANorm = 3;

/// Moves the hosts of `narrow` into `group`.
void absorb(HostGroup& group, HostGroup& narrow) {
  for (Host& host : narrow.hosts) {
    group.hosts.emplace_back(host);
    if (host.has_gpus() && narrow.hosts.size() >= kLeastForANorm) continue;
    for (HostPort& port : host.ports) {
      const std::uint32_t at = std::ranges::find(group.leaves, port.leaf) - group.leaves.begin();
      const bool moves = port.leaf != kNone && port.leaf != group.leaves[port.position];
      if (moves && at < group.leaves.size() && host.port_at(at) == nullptr) port.position = at;
    }
    std::ranges::sort(host.ports, {}, &HostPort::position);
  }
  narrow.hosts.clear();
  std::ranges::sort(group.hosts, {}, [](const Host& host) { return &host; });
}

void merge_narrow_groups(Survey& survey) {
  std::vector<HostGroup>& groups = survey.groups;
  std::ranges::stable_sort(groups, std::greater{}, &HostGroup::width);
  WiderGroups wider;
  auto unlearned = groups.begin();
  for (HostGroup& group : groups) {
    for (; unlearned->width > group.width; ++unlearned) {
      if (!unlearned->hosts.empty()) wider.learn(survey, *unlearned);
    }
    std::set<HostGroup*> owners;
    for (const std::uint32_t leaf : group.leaves) {
      if (leaf != kNone) owners.insert(value_or_empty(wider.owners, leaf));
    }
    HostGroup* parent = owners.size() == 1 ? *owners.begin() : nullptr;
    renumber(group, wider_positions(survey, group, wider, parent), groups.front().width);
    if (parent != nullptr) absorb(*parent, group);
    group.guest = group.guest || owners.size() > 1;
  }
  std::erase_if(groups, [](const HostGroup& group) { return group.hosts.empty(); });
  std::ranges::sort(groups, {}, &HostGroup::first_host);
}

}  // namespace

void number_rails(Survey& survey) {
  std::map<std::uint32_t, UsualPositions> by_width;
  for (const HostGroup& group : survey.groups) number_plain_hosts(group, by_width[group.width]);
  const std::vector<std::uint32_t> homes = home_groups(survey);
  for (HostGroup& group : survey.groups) place_group(survey, group, by_width[group.width], homes);
  for (const auto& entry : by_width) {
    for (const bool by_subnet : {false, true}) align_with_spines(survey, entry.first, by_subnet);
  }
  accept_any_order(survey);
  for (HostGroup& group : survey.groups)
    complete_group(group, by_width[group.width], survey.input.settings);
  for (const auto& entry : by_width) number_as_before(survey, entry.first);
  adopt_unnamed(survey);
  merge_narrow_groups(survey);
}

}  // namespace railyard::inference
