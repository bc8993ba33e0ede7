#include <algorithm>
#include <tuple>
#include <utility>

#include "topo/infer/pairing.h"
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
      return std::tuple(group.planes > 1 ? port.guid : Guid{}, rail_sign(survey, port.leaf, true),
                        rail_sign(survey, port.leaf, false));
    });
    number_in_order(host);
    return;
  }
}

PositionGuide guide_of(const Survey& survey, const HostGroup& group) {
  PositionGuide guide(group.width);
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
void align_with_spines(Survey& survey, std::uint32_t width, bool by_subnet) {
  std::map<std::uint32_t, Tally<std::uint32_t>> rails_of_sign;
  std::vector<HostGroup*> railed;
  for (HostGroup& group : survey.groups) {
    if (group.width != width) continue;
    std::vector<std::uint32_t> signs;
    for (const std::uint32_t leaf : group.leaves) {
      signs.push_back(rail_sign(survey, leaf, by_subnet));
    }
    const IdSet distinct = to_id_set(signs);
    if (distinct.size() != width || contains(distinct, kNone)) continue;
    railed.push_back(&group);
    for (const std::uint32_t host : group.hosts) {
      for (const HostPort& port : survey.hosts[host].ports) {
        Tally<std::uint32_t>& votes = rails_of_sign[rail_sign(survey, port.leaf, by_subnet)];
        votes.add(port.position, votes.total() == 0 ? 3 : 2);
      }
    }
  }
  for (HostGroup* group : railed) {
    std::vector<std::uint32_t> aligned(width, kNone);
    for (const std::uint32_t leaf : group->leaves) {
      aligned[rails_of_sign[rail_sign(survey, leaf, by_subnet)].winner()] = leaf;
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

/// A node of another model may number its devices otherwise, and still have each GPU on its rail.
void excuse_by_gpus(Host& host, const Host& peer, const HostGroup& group,
                    const InferSettings& settings) {
  Host by_leaves = host;
  if (!number_by_leaves(by_leaves, group.leaves)) return;
  const auto usual = gpu_positions(peer, settings);
  if (gpu_positions(by_leaves, settings) == usual && gpu_positions(host, settings) != usual) {
    host = std::move(by_leaves);
  }
}

void complete_group(Survey& survey, HostGroup& group, const PositionGuide& everyone,
                    const InferSettings& settings) {
  extend_shared_leaf(group);
  const auto is_sound = [&](std::uint32_t position) {
    const Host& host = survey.hosts[position];
    return host.ports.size() == group.width && is_on_its_leaves(host, group.leaves);
  };
  if (std::ranges::all_of(group.hosts, is_sound)) return;
  const PositionGuide guide = guide_of(survey, group);
  const auto peer = std::ranges::find_if(group.hosts, [&](std::uint32_t host) {
    return survey.hosts[host].has_gpus() && is_sound(host);
  });
  for (const std::uint32_t position : group.hosts) {
    if (is_sound(position)) continue;
    Host& host = survey.hosts[position];
    excuse_bus_order(host, group.leaves);
    excuse_odd_names(host, group.leaves, guide, group.hosts.size());
    if (host.has_gpus() && peer != group.hosts.end())
      excuse_by_gpus(host, survey.hosts[*peer], group, settings);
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
void number_plain_hosts(Survey& survey, const HostGroup& group, PositionGuide& everyone) {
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

}  // namespace

std::uint32_t rail_sign(const Survey& survey, std::uint32_t leaf, bool by_subnet) {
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
  std::map<std::uint32_t, PositionGuide> guides;
  for (const HostGroup& group : survey.groups) {
    number_plain_hosts(survey, group, guides.try_emplace(group.width, group.width).first->second);
  }
  const std::vector<std::uint32_t> homes = home_groups(survey);
  for (HostGroup& group : survey.groups) place_group(survey, group, guides.at(group.width), homes);
  for (const auto& entry : guides) {
    for (const bool by_subnet : {false, true}) align_with_spines(survey, entry.first, by_subnet);
  }
  for (HostGroup& group : survey.groups)
    complete_group(survey, group, guides.at(group.width), settings);
  for (const auto& entry : guides) renumber_rails(survey, entry.first);
  adopt_unnamed(survey);
}

}  // namespace railyard::inference
