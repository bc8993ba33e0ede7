#include <algorithm>
#include <utility>

#include "topo/infer/positions.h"
#include "topo/infer/remembered.h"
#include "topo/infer/survey.h"

namespace railyard::inference {
namespace {

bool is_placed(const Host& host) { return host.ports.front().position != kNone; }

/// A host with more ports than rails uses those on its group's leaves.
void drop_spare_ports(Host& host, const HostGroup& group, std::uint32_t rails) {
  const auto is_spare = [&](const HostPort& port) { return !contains(group.pattern, port.leaf); };
  if (host.ports.size() - std::ranges::count_if(host.ports, is_spare) >= rails) {
    std::erase_if(host.ports, is_spare);
  }
}

void number_in_order(Host& host) {
  for (std::uint32_t i = 0; i < host.ports.size(); ++i) host.ports[i].position = i;
}

/// What tells a leaf's rail from above: its subnet, or its block of spines.
std::uint32_t plane_of(const Survey& survey, std::uint32_t leaf, bool by_subnet) {
  if (!survey.wiring.is_present(leaf)) return kNone;
  return by_subnet ? survey.wiring[leaf].subnet : survey.tiers.block[leaf];
}

/// Each rail's leaf is the one that most of the group's ports of that rail go to.
void elect_leaves(const Survey& survey, HostGroup& group, const std::vector<std::uint32_t>& homes) {
  const auto own = static_cast<std::uint32_t>(&group - survey.groups.data());
  std::vector<Tally<std::uint32_t>> votes(survey.rails);
  for (const std::uint32_t host : group.hosts) {
    for (const HostPort& port : survey.hosts[host].ports) {
      if (port.position == kNone || survey.tiers.of[port.leaf] != 1) continue;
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
    if (host.ports.size() != survey.rails) continue;
    std::ranges::stable_sort(host.ports, {}, [&](const HostPort& port) {
      return std::pair(plane_of(survey, port.leaf, true), plane_of(survey, port.leaf, false));
    });
    number_in_order(host);
    return;
  }
}

PositionGuide guide_of(const Survey& survey, const HostGroup& group) {
  PositionGuide guide(survey.rails);
  for (const std::uint32_t host : group.hosts) guide.learn(survey.hosts[host]);
  return guide;
}

void place_group(Survey& survey, HostGroup& group, const PositionGuide& everyone,
                 const std::vector<std::uint32_t>& homes) {
  const auto placed = [&](std::uint32_t host) { return is_placed(survey.hosts[host]); };
  if (std::ranges::none_of(group.hosts, placed)) seed_unordered_group(survey, group);
  elect_leaves(survey, group, homes);
  if (std::ranges::all_of(group.hosts, placed)) return;
  const PositionGuide guide = guide_of(survey, group);
  bool has_leaves = std::ranges::any_of(group.hosts, placed);
  for (const std::uint32_t position : group.hosts) {
    Host& host = survey.hosts[position];
    if (is_placed(host)) continue;
    place_ports(host, group.leaves, guide, everyone);
    std::erase_if(host.ports, [](const HostPort& port) { return port.position == kNone; });
    if (!std::exchange(has_leaves, true)) elect_leaves(survey, group, homes);
  }
  elect_leaves(survey, group, homes);
}

/// Where each rail has its own subnet or spines, they overrule the vote within a group. The first
/// voter breaks ties, as it does there.
void align_with_planes(Survey& survey, bool by_subnet) {
  std::map<std::uint32_t, Tally<std::uint32_t>> rails_of_plane;
  std::vector<HostGroup*> railed;
  for (HostGroup& group : survey.groups) {
    std::vector<std::uint32_t> planes;
    for (const std::uint32_t leaf : group.leaves) {
      planes.push_back(plane_of(survey, leaf, by_subnet));
    }
    const IdSet distinct = to_id_set(planes);
    if (distinct.size() != survey.rails || contains(distinct, kNone)) continue;
    railed.push_back(&group);
    for (const std::uint32_t host : group.hosts) {
      for (const HostPort& port : survey.hosts[host].ports) {
        Tally<std::uint32_t>& votes = rails_of_plane[plane_of(survey, port.leaf, by_subnet)];
        votes.add(port.position, votes.total() == 0 ? 3 : 2);
      }
    }
  }
  for (HostGroup* group : railed) {
    std::vector<std::uint32_t> aligned(survey.rails, kNone);
    for (const std::uint32_t leaf : group->leaves) {
      aligned[rails_of_plane[plane_of(survey, leaf, by_subnet)].winner()] = leaf;
    }
    if (std::ranges::find(aligned, kNone) == aligned.end()) group->leaves = std::move(aligned);
  }
}

/// A group that has all of its ports on one leaf expects the missing ones there too.
void extend_shared_leaf(HostGroup& group) {
  IdSet distinct = to_id_set(group.leaves);
  std::erase(distinct, kNone);
  const std::size_t known = group.leaves.size() - std::ranges::count(group.leaves, kNone);
  if (distinct.size() == 1 && known > 1) std::ranges::fill(group.leaves, distinct.front());
}

void complete_group(Survey& survey, HostGroup& group, const PositionGuide& everyone,
                    const InferSettings& settings) {
  extend_shared_leaf(group);
  std::optional<PositionGuide> guide;
  for (const std::uint32_t position : group.hosts) {
    Host& host = survey.hosts[position];
    excuse_bus_order(host, group.leaves);
    if (host.ports.size() == survey.rails) continue;
    if (!guide) guide = guide_of(survey, group);
    fill_gaps(host, survey.rails, *guide, everyone, settings);
  }
}

void renumber_rails(Survey& survey) {
  const std::vector<std::uint32_t> numbers = rail_numbers_as_before(survey.hosts, survey.rails);
  for (Host& host : survey.hosts) {
    for (HostPort& port : host.ports) port.position = numbers[port.position];
    std::ranges::sort(host.ports, {}, &HostPort::position);
  }
  for (HostGroup& group : survey.groups) {
    const std::vector<std::uint32_t> leaves = group.leaves;
    for (std::size_t rail = 0; rail < leaves.size(); ++rail) {
      group.leaves[numbers[rail]] = leaves[rail];
    }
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

}  // namespace

void assign_rails(Survey& survey, const InferSettings& settings) {
  PositionGuide everyone(survey.rails);
  for (const HostGroup& group : survey.groups) {
    for (const std::uint32_t position : group.hosts) {
      Host& host = survey.hosts[position];
      drop_spare_ports(host, group, survey.rails);
      sort_ports(host);
      if (host.ports.size() != survey.rails || !has_device_order(host)) continue;
      number_in_order(host);
      everyone.learn(host);
    }
  }
  const std::vector<std::uint32_t> homes = home_groups(survey);
  for (HostGroup& group : survey.groups) place_group(survey, group, everyone, homes);
  for (const bool by_subnet : {false, true}) align_with_planes(survey, by_subnet);
  for (HostGroup& group : survey.groups) complete_group(survey, group, everyone, settings);
  renumber_rails(survey);
  adopt_unnamed(survey);
}

}  // namespace railyard::inference
