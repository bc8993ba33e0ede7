#include "topo/hints/job_plan.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "topo/model/inventory.h"

namespace railyard {
namespace {

/// One of the job's nodes that is in the map.
struct JobMember {
  const AllocatedNode* allocated = nullptr;
  const Node* node = nullptr;
  /// Each port is on a rail of its own, so that a rail is best told by where its cable goes.
  bool by_cable = false;

  RailId rail_of(RailId position) const {
    return by_cable ? node->ports[index_of(position)].cabled_rail : position;
  }
  const RailPort& port_on(RailId rail) const {
    if (!by_cable) return node->ports[index_of(rail)];
    return *std::ranges::find(node->ports, rail, &RailPort::cabled_rail);
  }
  bool has_gpu(std::size_t gpu) const { return gpu < 64 && ((allocated->gpus >> gpu) & 1U) != 0; }
};

RailMask every_rail(const RailMap& map) { return (std::uint64_t{1} << map.rails.size()) - 1; }

std::vector<RailId> rails_in(RailMask mask) {
  std::vector<RailId> rails;
  for (; mask != 0; mask &= mask - 1) rails.push_back(static_cast<RailId>(std::countr_zero(mask)));
  return rails;
}

JobMember member_of(const RailMap& map, const AllocatedNode& allocated, NodeId id) {
  const Node& node = map.at(id);
  RailMask cabled = 0;
  for (const RailPort& port : node.ports) cabled |= rail_bit(port.cabled_rail);
  return {&allocated, &node, cabled == every_rail(map)};
}

RailMask rails_of_gpus(const RailMap& map, const JobMember& member) {
  const auto& gpu_ports = member.node->gpu_ports;
  RailMask rails = 0;
  bool whole_node = true;
  for (std::size_t gpu = 0; gpu < gpu_ports.size(); ++gpu) {
    const std::optional<RailId> position = gpu_ports[gpu];
    if (!member.has_gpu(gpu)) {
      whole_node = false;
    } else if (position) {
      rails |= rail_bit(member.rail_of(*position));
    }
  }
  return whole_node || rails == 0 ? every_rail(map) : rails;
}

/// Where rails are not joined, two nodes talk only on a rail that both choose.
RailMask wanted_rails(const RailMap& map, const std::vector<JobMember>& members) {
  RailMask on_any = 0;
  RailMask on_all = every_rail(map);
  for (const JobMember& member : members) {
    const RailMask rails = rails_of_gpus(map, member);
    on_any |= rails;
    on_all &= rails;
  }
  if (map.rails_joined) return on_any;
  return on_all != 0 ? on_all : on_any & -on_any;
}

/// For each switch, a number that it shares with those that it can reach. Empty where the map
/// already says that every rail joins all groups.
std::vector<std::size_t> subnet_numbers(const RailMap& map) {
  if (map.hierarchical || map.rails.size() == 1) return {};
  std::vector<std::size_t> parent(map.switches.size());
  std::iota(parent.begin(), parent.end(), 0);
  const auto root = [&](std::size_t at) {
    while (parent[at] != at) at = parent[at] = parent[parent[at]];
    return at;
  };
  for (const Trunk& trunk : map.trunks) {
    const std::size_t joined = root(index_of(trunk.b));
    parent[root(index_of(trunk.a))] = joined;
  }
  for (std::size_t at = 0; at < parent.size(); ++at) parent[at] = root(at);
  return parent;
}

/// The first member that `rail` does not reach, or null.
const JobMember* first_cut_off(const RailMap& map, const std::vector<JobMember>& members,
                               RailId rail, const std::vector<std::size_t>& subnets) {
  std::optional<std::size_t> subnet;
  for (const JobMember& member : members) {
    const RailPort& port = member.port_on(rail);
    if (port.health >= Health::Dead || !port.leaf) return &member;
    if (!map.rails_joined && port.cabled_rail != rail) return &member;
    if (subnets.empty()) continue;
    if (!subnet) subnet = subnets[index_of(*port.leaf)];
    if (subnet != subnets[index_of(*port.leaf)]) return &member;
  }
  return nullptr;
}

/// The position in `rails` of `rail`, or else of its best stand-in. Rails are in bus order, so
/// those with the most leading bits in common tend to share a PCIe switch or a socket.
std::size_t closest_rail(const std::vector<RailId>& rails, RailId rail) {
  const auto apart = [&](RailId other) { return index_of(other) ^ index_of(rail); };
  return std::ranges::min_element(rails, {}, apart) - rails.begin();
}

std::string name_for_plan(std::string name) {
  std::ranges::replace_if(
      name,
      [](char c) {
        return !is_plan_name({&c, 1});
      },
      '_');
  return name.empty() ? "_" : name;
}

std::vector<RailId> choose_rails(const RailMap& map, const std::vector<JobMember>& members,
                                 std::vector<DroppedRail>& dropped) {
  if (members.empty()) return {};
  const RailMask wanted = wanted_rails(map, members);
  const std::vector<std::size_t> subnets = subnet_numbers(map);
  RailMask working = 0;
  for (const RailId rail : rails_in(every_rail(map))) {
    const JobMember* cut_off = first_cut_off(map, members, rail, subnets);
    if (cut_off == nullptr) {
      working |= rail_bit(rail);
    } else if ((wanted & rail_bit(rail)) != 0) {
      dropped.push_back({name_for_plan(map.at(rail).name), cut_off->allocated->name});
    }
  }
  if ((wanted & working) != 0 || working == 0) return rails_in(wanted & working);
  const std::vector<RailId> others = rails_in(working);
  return {others[closest_rail(others, rails_in(wanted).front())]};
}

bool shares_a_leaf(const JobMember& member) {
  const std::vector<RailPort>& ports = member.node->ports;
  return std::ranges::any_of(ports, [&](const RailPort& port) {
    return port.leaf && std::ranges::count(ports, port.leaf, &RailPort::leaf) > 1;
  });
}

RailWiring wiring_of(const RailMap& map, const std::vector<JobMember>& members) {
  if (map.rails.size() < 2 || members.empty()) return RailWiring::Joined;
  if (!map.rails_joined) return RailWiring::Separate;
  const bool shared = !map.rail_optimized && std::ranges::all_of(members, shares_a_leaf);
  return shared ? RailWiring::SharedLeaf : RailWiring::Joined;
}

void plan_ports(const JobMember& member, const std::vector<RailId>& rails, PlannedNode& planned) {
  std::vector<PlannedPort> ports;
  std::vector<Guid> guids;
  for (const RailId rail : rails) {
    const RailPort& port = member.port_on(rail);
    if (!is_device_name(port.hca) || port.guid == Guid{}) return;
    ports.push_back({port.hca, port.hca_port});
    guids.push_back(port.guid);
  }
  planned.ports = std::move(ports);
  planned.digest = guid_digest(guids);
  const auto& gpu_ports = member.node->gpu_ports;
  for (std::size_t gpu = 0; gpu < gpu_ports.size(); ++gpu) {
    const std::optional<RailId> position = gpu_ports[gpu];
    if (!member.has_gpu(gpu) || !position) continue;
    planned.gpu_ports.resize(gpu + 1);
    planned.gpu_ports[gpu] = closest_rail(rails, member.rail_of(*position));
  }
}

}  // namespace

JobPlan plan_job(const RailMap& map, const Allocation& allocation) {
  JobPlan plan{.job_id = allocation.job_id};
  std::vector<JobMember> members;
  for (const AllocatedNode& node : allocation.nodes) {
    plan.nodes.push_back({.name = node.name});
    plan.has_gpus = plan.has_gpus || node.gpus != 0;
    if (node.id) members.push_back(member_of(map, node, *node.id));
  }
  plan.wiring = wiring_of(map, members);
  const std::vector<RailId> rails = choose_rails(map, members, plan.dropped);
  for (const RailId rail : rails) plan.rails.push_back(name_for_plan(map.at(rail).name));
  for (const JobMember& member : members) {
    PlannedNode& planned = plan.nodes[member.allocated - allocation.nodes.data()];
    planned.group = name_for_plan(map.at(member.node->group).name);
    if (!rails.empty()) plan_ports(member, rails, planned);
  }
  return plan;
}

std::vector<std::string> job_environment(const RailMap& map, const Allocation& allocation) {
  if (allocation.nodes.empty()) return {};
  const std::string text = encode_plan(plan_job(map, allocation));
  if (text.size() > kMaxPlanBytes) return {};
  return {plan_variable(allocation.job_id) + "=" + text};
}

}  // namespace railyard
