// Subnets that routers join. Each keeps its own tiers, pods and faults, and only the islands merge.

#include "topo/infer/survey.h"

namespace railyard::inference {
namespace {

using Subnets = std::set<std::uint32_t>;

/// For each router, the subnets in which it has a working port.
std::vector<Subnets> subnets_of_routers(const Survey& survey) {
  const Wiring& wiring = survey.wiring;
  std::map<Guid, Subnets> seen;
  Subnets with_router;
  for (const WiredSwitch& one : wiring.switches) {
    for (const Cable& cable : one.cables) {
      if (cable.router == Guid{} || !cable.working) continue;
      seen[cable.router].insert(one.subnet);
      with_router.insert(one.subnet);
    }
  }
  std::vector<Subnets> routers = collect(seen, [](const auto& entry) { return entry.second; });
  if (survey.input.previous == nullptr) return routers;
  // A subnet that the scan cannot see is taken to have its routers still.
  std::map<std::uint32_t, Subnets> before;
  for (const Switch& old : survey.input.previous->switches) {
    const WiredSwitch& now = wiring[wiring.of_guid.at(old.guid)];
    if (old.routed_network != 0 && (now.stale || with_router.contains(now.subnet)))
      before[old.routed_network].insert(now.subnet);
  }
  const auto is_stale = [&](std::uint32_t subnet) { return wiring[subnet].stale; };
  for (const auto& entry : before) {
    if (std::ranges::any_of(entry.second, is_stale)) routers.push_back(entry.second);
  }
  return routers;
}

/// A packet passes one router at most, so subnets form a network only where every two of them share
/// one. Those without nodes, such as a storage subnet, play no part.
void number_networks(Survey& survey) {
  Subnets with_nodes;
  for (const HostGroup& group : survey.groups) {
    for (const std::uint32_t leaf : group.leaves) {
      if (survey.wiring.is_present(leaf)) with_nodes.insert(survey.wiring[leaf].subnet);
    }
  }
  std::map<std::uint32_t, Subnets> reach;
  for (Subnets& subnets : subnets_of_routers(survey)) {
    std::erase_if(subnets, [&](std::uint32_t subnet) { return !with_nodes.contains(subnet); });
    for (const std::uint32_t subnet : subnets) reach[subnet].insert(subnets.begin(), subnets.end());
  }
  std::map<Subnets, std::vector<std::uint32_t>> alike;
  for (const auto& [subnet, reached] : reach) alike[reached].push_back(subnet);
  std::vector<std::uint32_t> network_of(survey.wiring.size());
  std::uint32_t networks = 0;
  for (const auto& entry : alike) {
    if (entry.second.size() < 2) continue;
    ++networks;
    for (const std::uint32_t subnet : entry.second) network_of[subnet] = networks;
  }
  for (WiredSwitch& one : survey.wiring.switches) one.routed_network = network_of[one.subnet];
}

}  // namespace

// One pair of groups is enough, so that a leaf without uplinks does not part the islands.
void join_routed_islands(Survey& survey) {
  number_networks(survey);
  DisjointSets joined(survey.wiring.size());
  std::map<std::set<std::uint32_t>, std::uint32_t> island_on;
  for (const HostGroup& group : survey.groups) {
    std::set<std::uint32_t> networks;
    for (const std::uint32_t leaf : group.leaves) {
      if (survey.wiring.is_present(leaf)) networks.insert(survey.wiring[leaf].routed_network);
    }
    if (networks.empty() || networks.contains(0)) continue;
    joined.join(group.island, island_on.try_emplace(networks, group.island).first->second);
  }
  for (HostGroup& group : survey.groups) {
    if (group.island != kNone) group.island = joined.find(group.island);
  }
}

}  // namespace railyard::inference
