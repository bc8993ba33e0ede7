// Which rail each port is meant for, and which leaf serves each rail of a group.

#include <algorithm>
#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "topo/base/strings.h"
#include "topo/infer/classify.h"
#include "topo/infer/identify.h"
#include "topo/infer/matching.h"
#include "topo/infer/previous.h"
#include "topo/infer/survey.h"
#include "topo/model/inventory.h"

namespace railyard::inference {
namespace {

constexpr std::string_view kSurplusPort = "the node has more ports than its group has rails";

// The positions of one host's ports

/// Where the hosts that have been numbered have each bus id and each device name.
class UsualPositions {
 public:
  explicit UsualPositions(std::uint32_t positions) : names_(positions) {}

  std::size_t size() const { return names_.size(); }

  /// Takes in the ports that have a position.
  void learn(const Host& host) {
    for (const HostPort& port : host.ports) {
      if (port.position == kNone || port.hca.empty()) continue;
      by_name_[{device_name(port.hca), port.hca_port}].add(port.position);
      names_[port.position].add({port.hca, port.hca_port});
      if (!has_bus_id(port)) continue;
      by_bus_id_[{port.inventoried->bus_id, port.hca_port}].add(port.position);
    }
  }

  /// These two give kNone for a port unlike any that was learned.
  std::uint32_t by_bus_id(const HostPort& port) const {
    if (!has_bus_id(port)) return kNone;
    const auto votes = by_bus_id_.find({port.inventoried->bus_id, port.hca_port});
    return votes == by_bus_id_.end() ? kNone : votes->second.winner();
  }
  std::uint32_t by_name(const HostPort& port) const {
    const auto votes = by_name_.find({device_name(port.hca), port.hca_port});
    return votes == by_name_.end() ? kNone : votes->second.winner();
  }

  /// How many of the ports that were learned have this one's name.
  std::size_t namesakes(const HostPort& port) const {
    const auto votes = by_name_.find({device_name(port.hca), port.hca_port});
    return votes == by_name_.end() ? 0 : votes->second.total();
  }

  /// The commonest device name and port number at a position.
  std::pair<std::string, std::uint16_t> usual_device(std::uint32_t position) const {
    return names_[position].winner({"", 1});
  }

 private:
  using Key = std::pair<std::string, std::uint16_t>;

  std::map<Key, Tally<std::uint32_t>> by_bus_id_;
  std::map<Key, Tally<std::uint32_t>> by_name_;
  std::vector<Tally<Key>> names_;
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
  std::vector<bool> rare;
  rare.reserve(host.ports.size());
  for (const HostPort& port : host.ports) {
    rare.push_back(!is_most(peers.in_group.namesakes(port), peers.group.hosts.size()));
  }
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
  const std::vector<std::size_t> positions = cheapest_matching(costs);
  for (std::size_t i = 0; i < count; ++i) host.ports[i].position = positions[i];
  host.reject(kSurplusPort, [&](const HostPort& port) { return port.position >= leaves.size(); });
}

/// One that is up is stale if its neighbor is silent, and cannot be a rail if it has another.
HostPort spare_roce_port(const RoceCable& cable) {
  const bool silent = cable.link->up && !cable.link->neighbor;
  return {.hca = cable.hca->name,
          .guid = cable.guid(),
          .inventoried = cable.hca,
          .hca_port = cable.number,
          .rate = ethernet_rate(cable.link->gbps),
          .state = silent ? PortState::Active : PortState::Down,
          .stale = silent};
}

/// The inventory's ports of the host's link layer that it does not use yet.
std::vector<HostPort> spare_ports(const Host& host, const InferSettings& settings) {
  std::vector<HostPort> spares;
  if (host.inventory == nullptr) return spares;
  if (host.ethernet) {
    for (const RoceCable& cable : roce_cables(*host.inventory))
      spares.push_back(spare_roce_port(cable));
  }
  for (const Hca& hca : host.inventory->hcas) {
    for (const HcaPort& port : hca.ports) {
      if (host.ethernet || port.link_layer == LinkLayer::Ethernet) continue;
      spares.push_back(
          {.hca = hca.name, .guid = port.guid, .inventoried = &hca, .hca_port = port.number});
    }
  }
  std::erase_if(spares, [&](const HostPort& spare) {
    return !may_compute(spare.hca, spare.hca_port, settings) ||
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
    if (spare.stale && is_new && is_missed_by_a_gpu(host, *spare.inventoried)) return spare;
  }
  if (host.inventory != nullptr) {
    const bool only_choice = spares.size() == 1 && host.ports.size() + 1 == guide.size();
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
void fill_gaps(Host& host, std::uint32_t rails, const UsualPositions& group,
               const UsualPositions& everyone, const InferSettings& settings) {
  for (std::uint32_t rail = 0; rail < rails && host.ports.size() < rails; ++rail) {
    if (host.port_at(rail) != nullptr) continue;
    HostPort port = port_for_gap(host, rail, group, settings);
    if (port.hca.empty()) port = port_for_gap(host, rail, everyone, settings);
    port.position = rail;
    host.ports.push_back(std::move(port));
  }
}

// The leaves of a cohort

bool is_placed(const Host& host) { return host.ports.front().position != kNone; }

/// A host with more ports than rails uses those on its group's leaves.
void drop_spare_ports(Host& host, const HostGroup& group, std::uint32_t rails) {
  const auto is_spare = [&](const HostPort& port) { return !contains(group.pattern, port.leaf); };
  if (host.ports.size() - std::ranges::count_if(host.ports, is_spare) >= rails) {
    host.reject(kSurplusPort, is_spare);
  }
}

void number_in_order(Host& host) {
  for (std::uint32_t i = 0; i < host.ports.size(); ++i) host.ports[i].position = i;
}

/// Each rail's leaf is the one that most of the group's ports of that rail go to.
void elect_leaves(const Survey& survey, HostGroup& group, const std::vector<std::uint32_t>& homes) {
  const auto own = static_cast<std::uint32_t>(&group - survey.groups.data());
  std::vector<Tally<std::uint32_t>> votes(group.width);
  for (const std::uint32_t host : group.hosts) {
    for (const HostPort& port : survey.hosts[host].ports) {
      if (port.position == kNone || (survey.tiers.of[port.leaf] != 1 && !group.guest)) continue;
      if (homes[port.leaf] != own && !contains(group.pattern, port.leaf)) continue;
      // The first voter breaks ties, the same way on every rail. A leaf that is gone loses to any
      // that has taken its place.
      const std::size_t weight = survey.wiring.is_present(port.leaf) ? 4 * group.hosts.size() : 2;
      votes[port.position].add(port.leaf, weight + (votes[port.position].total() == 0 ? 1 : 0));
    }
  }
  group.leaves.clear();
  for (const auto& rail : votes) group.leaves.push_back(rail.winner(kNone));
}

/// Where no host of a group shows the order of its devices, any order that all follow will do.
void seed_unordered_group(Survey& survey, const HostGroup& group) {
  for (const std::uint32_t position : group.hosts) {
    Host& host = survey.hosts[position];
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

UsualPositions guide_of(const Survey& survey, const HostGroup& group) {
  UsualPositions guide(group.width);
  for (const std::uint32_t host : group.hosts) guide.learn(survey.hosts[host]);
  return guide;
}

void place_group(Survey& survey, HostGroup& group, const UsualPositions& everyone,
                 const std::vector<std::uint32_t>& homes, const InferSettings& settings) {
  const auto placed = [&](std::uint32_t host) { return is_placed(survey.hosts[host]); };
  if (std::ranges::none_of(group.hosts, placed)) seed_unordered_group(survey, group);
  elect_leaves(survey, group, homes);
  if (std::ranges::all_of(group.hosts, placed)) return;
  const UsualPositions guide = guide_of(survey, group);
  bool has_leaves = std::ranges::any_of(group.hosts, placed);
  for (const std::uint32_t position : group.hosts) {
    Host& host = survey.hosts[position];
    if (is_placed(host)) continue;
    match_positions(host, {group, guide, everyone}, settings);
    if (!std::exchange(has_leaves, true)) elect_leaves(survey, group, homes);
  }
  elect_leaves(survey, group, homes);
}

/// Where each rail has its own subnet or spines, they overrule the vote within a group. The first
/// voter breaks ties, as it does there.
void align_with_spines(Survey& survey, std::uint32_t width, bool by_subnet) {
  std::map<std::uint32_t, Tally<std::uint32_t>> rails_of_network;
  std::vector<HostGroup*> railed;
  for (HostGroup& group : survey.groups) {
    if (group.width != width) continue;
    std::vector<std::uint32_t> networks;
    for (const std::uint32_t leaf : group.leaves) {
      networks.push_back(rail_network(survey, leaf, by_subnet));
    }
    const IdSet distinct = to_id_set(networks);
    if (distinct.size() != width || contains(distinct, kNone)) continue;
    railed.push_back(&group);
    for (const std::uint32_t host : group.hosts) {
      for (const HostPort& port : survey.hosts[host].ports) {
        Tally<std::uint32_t>& votes = rails_of_network[rail_network(survey, port.leaf, by_subnet)];
        votes.add(port.position, votes.total() == 0 ? 3 : 2);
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
    std::vector<std::uint32_t> blocks;
    blocks.reserve(group.leaves.size());
    for (const std::uint32_t leaf : group.leaves)
      blocks.push_back(rail_network(survey, leaf, false));
    const IdSet distinct = to_id_set(blocks);
    const bool railed = distinct.size() == blocks.size() && !contains(distinct, kNone);
    return std::pair(railed, railed ? blocks : group.leaves);
  };
  std::map<decltype(voters_of({})), std::vector<Cables>> votes;
  for (const HostGroup& group : survey.groups) {
    std::vector<Cables>& cables = votes.try_emplace(voters_of(group), group.width).first->second;
    for (const std::uint32_t host : group.hosts) {
      for (const HostPort& port : survey.hosts[host].ports) {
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
    for (const std::uint32_t position : group.hosts) {
      Host& host = survey.hosts[position];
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

void complete_group(Survey& survey, HostGroup& group, const UsualPositions& everyone,
                    const InferSettings& settings) {
  extend_shared_leaf(group);
  const auto is_sound = [&](std::uint32_t position) {
    const Host& host = survey.hosts[position];
    return host.ports.size() == group.width &&
           std::ranges::all_of(host.ports, [&](const HostPort& port) {
             return group.leaves[port.position] == port.leaf;
           });
  };
  if (std::ranges::all_of(group.hosts, is_sound)) return;
  const UsualPositions guide = guide_of(survey, group);
  const auto peer = std::ranges::find_if(group.hosts, [&](std::uint32_t host) {
    return survey.hosts[host].has_gpus() && is_sound(host);
  });
  Peers peers{group, guide, everyone};
  if (peer != group.hosts.end()) peers.gpu_positions = gpu_positions(survey.hosts[*peer], settings);
  for (const std::uint32_t position : group.hosts) {
    if (is_sound(position)) continue;
    Host& host = survey.hosts[position];
    match_positions(host, peers, settings);
    fill_gaps(host, group.width, guide, everyone, settings);
    if (group.planes > 1 && !host.ethernet) name_missing_planes(host, group.planes);
  }
}

void renumber_rails(Survey& survey, std::uint32_t width) {
  const std::vector<std::uint32_t> numbers = rail_numbers_as_before(survey.hosts, width);
  for (HostGroup& group : survey.groups) {
    if (group.width == width) renumber(survey, group, numbers, width);
  }
}

/// Numbers the ports of the hosts whose devices show their order, and learns from them.
void number_plain_hosts(Survey& survey, const HostGroup& group, UsualPositions& everyone) {
  const bool any_named_alike = std::ranges::any_of(group.hosts, [&](std::uint32_t host) {
    return survey.hosts[host].ports.size() == group.width && !has_mixed_names(survey.hosts[host]);
  });
  for (const std::uint32_t position : group.hosts) {
    Host& host = survey.hosts[position];
    drop_spare_ports(host, group, group.width);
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
    for (const std::uint32_t position : group.hosts) {
      Host& host = survey.hosts[position];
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
    const bool only_match = on_leaf.size() == 1 && unnamed_on.votes().at(found.leaf) == 1;
    for (const auto& [host, gap] : on_leaf) {
      const std::size_t same =
          std::ranges::count(host->ports, found.leaf_port, &HostPort::leaf_port);
      if (gap->on_fabric() || !(only_match || 2 * same >= host->ports.size())) continue;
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

class CohortMerger {
 public:
  CohortMerger(Survey& survey, std::uint32_t positions)
      : survey_(survey), positions_(positions), owner_(survey.wiring.size(), kNone) {}

  /// Takes the cohorts widest first.
  void add(HostGroup cohort) {
    for (; learned_ < groups_.size() && groups_[learned_].width > cohort.width; ++learned_)
      learn(learned_);
    HostGroup* host_group = sole_owner(cohort);
    renumber(survey_, cohort, numbers_for(cohort, host_group), positions_);
    if (host_group != nullptr) return absorb(*host_group, cohort);
    cohort.guest = cohort.guest || std::ranges::any_of(cohort.leaves, [&](std::uint32_t leaf) {
                     return leaf != kNone && owner_[leaf] != kNone;
                   });
    groups_.push_back(std::move(cohort));
  }

  std::vector<HostGroup> finish() && {
    for (HostGroup& group : groups_) std::ranges::sort(group.hosts);
    std::ranges::sort(groups_, {}, [](const HostGroup& group) { return group.hosts.front(); });
    return std::move(groups_);
  }

 private:
  void learn(std::uint32_t position) {
    const HostGroup& group = groups_[position];
    for (std::uint32_t at = 0; at < positions_ && !group.guest; ++at) {
      const std::uint32_t leaf = group.leaves[at];
      if (leaf == kNone) continue;
      if (owner_[leaf] == kNone) owner_[leaf] = position;
      for (const bool by_subnet : {false, true}) {
        positions_of_network_[by_subnet][{rail_network(survey_, leaf, by_subnet), group.planes}]
            .add(at);
      }
    }
  }

  /// The wider group that has all of the cohort's leaves, or null.
  HostGroup* sole_owner(const HostGroup& cohort) {
    std::vector<std::uint32_t> owners;
    for (const std::uint32_t leaf : cohort.leaves) {
      if (leaf != kNone) owners.push_back(owner_[leaf]);
    }
    owners = to_id_set(std::move(owners));
    return owners.size() == 1 && owners.front() != kNone ? &groups_[owners.front()] : nullptr;
  }

  /// Whether all wider nodes' leaves in this leaf's subnet, or under its spines, have that
  /// position.
  bool is_networks_position(std::uint32_t leaf, std::uint32_t planes, std::uint32_t at,
                            bool by_subnet) const {
    const std::uint32_t network = rail_network(survey_, leaf, by_subnet);
    const auto found = positions_of_network_[by_subnet].find({network, planes});
    return network != kNone && found != positions_of_network_[by_subnet].end() &&
           found->second.votes().size() == 1 && found->second.winner() == at;
  }

  /// Matches the cohort's positions with those of the wider nodes: by their leaves, then by their
  /// subnets and spines, and otherwise in order.
  std::vector<std::uint32_t> numbers_for(const HostGroup& cohort,
                                         const HostGroup* host_group) const {
    std::vector<std::vector<MatchCost>> costs;
    for (const std::uint32_t leaf : cohort.leaves) {
      const std::size_t later = cohort.leaves.size() - costs.size();
      std::vector<MatchCost>& row = costs.emplace_back();
      for (std::uint32_t at = 0; at < positions_; ++at) {
        const bool same_leaf =
            leaf != kNone && owner_[leaf] != kNone && groups_[owner_[leaf]].leaves[at] == leaf;
        const bool same_subnet = is_networks_position(leaf, cohort.planes, at, true);
        const bool same_spines = is_networks_position(leaf, cohort.planes, at, false);
        // A leaf that is missing for the cohort is missing for the wider nodes too.
        const bool same_gap =
            host_group != nullptr && at < host_group->width && host_group->leaves[at] == kNone;
        row.push_back({same_leaf ? 0 : 1, (same_subnet ? 0 : 2) + (same_spines ? 0 : 1),
                       same_gap ? 0 : 1, static_cast<std::int64_t>(at * later)});
      }
    }
    const std::vector<std::size_t> numbers = cheapest_matching(costs);
    return {numbers.begin(), numbers.end()};
  }

  void absorb(HostGroup& group, const HostGroup& cohort) {
    for (const std::uint32_t position : cohort.hosts) {
      Host& host = survey_.hosts[position];
      group.hosts.push_back(position);
      // Only GPU nodes, and enough of them, set a norm for which of the group's leaves they use.
      if (host.has_gpus() && cohort.hosts.size() > 2) continue;
      for (HostPort& port : host.ports) {
        const std::uint32_t at = std::ranges::find(group.leaves, port.leaf) - group.leaves.begin();
        const bool moves = port.leaf != kNone && port.leaf != group.leaves[port.position];
        if (moves && at < positions_ && host.port_at(at) == nullptr) port.position = at;
      }
      std::ranges::sort(host.ports, {}, &HostPort::position);
    }
  }

  Survey& survey_;
  std::uint32_t positions_;
  std::vector<HostGroup> groups_;
  /// The members below describe so many of the groups: those wider than the cohort at hand.
  std::uint32_t learned_ = 0;
  std::vector<std::uint32_t> owner_;
  /// For blocks and for subnets, by rail_network and number of planes.
  std::array<std::map<std::pair<std::uint32_t, std::uint32_t>, Tally<std::uint32_t>>, 2>
      positions_of_network_;
};

}  // namespace

std::uint32_t rail_network(const Survey& survey, std::uint32_t leaf, bool by_subnet) {
  if (!survey.wiring.is_present(leaf)) return kNone;
  return by_subnet ? survey.wiring[leaf].subnet : survey.tiers.block[leaf];
}

void renumber(Survey& survey, HostGroup& group, std::span<const std::uint32_t> numbers,
              std::uint32_t positions) {
  for (const std::uint32_t position : group.hosts) {
    Host& host = survey.hosts[position];
    for (HostPort& port : host.ports) port.position = numbers[port.position];
    std::ranges::sort(host.ports, {}, &HostPort::position);
  }
  const std::vector<std::uint32_t> leaves =
      std::exchange(group.leaves, std::vector(positions, kNone));
  for (std::size_t i = 0; i < leaves.size(); ++i) group.leaves[numbers[i]] = leaves[i];
}

void assign_rails(Survey& survey, const InferSettings& settings) {
  std::map<std::uint32_t, UsualPositions> guides;
  for (const HostGroup& group : survey.groups) {
    number_plain_hosts(survey, group, guides.try_emplace(group.width, group.width).first->second);
  }
  const std::vector<std::uint32_t> homes = home_groups(survey);
  for (HostGroup& group : survey.groups)
    place_group(survey, group, guides.at(group.width), homes, settings);
  for (const auto& entry : guides) {
    for (const bool by_subnet : {false, true}) align_with_spines(survey, entry.first, by_subnet);
  }
  accept_any_order(survey);
  for (HostGroup& group : survey.groups)
    complete_group(survey, group, guides.at(group.width), settings);
  for (const auto& entry : guides) renumber_rails(survey, entry.first);
  adopt_unnamed(survey);
}

void merge_cohorts(Survey& survey) {
  std::ranges::stable_sort(survey.groups, std::greater{}, &HostGroup::width);
  CohortMerger merger(survey, survey.groups.front().width);
  for (HostGroup& cohort : survey.groups) merger.add(std::move(cohort));
  survey.groups = std::move(merger).finish();
}

}  // namespace railyard::inference
