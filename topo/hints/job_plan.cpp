#include "topo/hints/job_plan.h"

#include <algorithm>

#include "topo/base/bits.h"
#include "topo/base/size_limits.h"
#include "topo/model/hops.h"
#include "topo/model/inventory.h"
#include "topo/model/map_queries.h"
#include "topo/model/planes.h"

namespace railyard {
namespace {

/// One of the job's nodes that is in the map.
struct JobMember {
  const AllocatedNode* allocated = nullptr;
  const Node* node = nullptr;
  /// The rails that it has.
  RailMask rails = 0;
  /// Each port is on a rail of its own, so that a rail is best told by where its cable goes.
  bool by_cable = false;
  /// The job's GPUs, if the map knows them by those indices.
  GpuMask gpus = 0;
  /// As under power saving, where Slurm allocates a node first and then boots it.
  bool powered_off = false;

  bool has(RailId rail) const { return (rails & rail_bit(rail)) != 0; }
  RailId rail_of(const RailPort& port) const { return by_cable ? port.cabled_rail : port.rail; }
  /// The first plane's, of a rail that it has.
  const RailPort& port_on(RailId rail) const {
    return *std::ranges::find(node->ports, rail,
                              [&](const RailPort& port) { return rail_of(port); });
  }
};

std::vector<RailId> rails_in(RailMask mask) {
  std::vector<RailId> rails;
  for_each_bit(mask, [&](std::uint32_t rail) { rails.push_back(static_cast<RailId>(rail)); });
  return rails;
}

/// False where the node's inventory pairs no GPU with a port of the map. The map then has only the
/// node's storage network.
bool serves_its_gpus(const Node& node) {
  return node.gpu_ports.empty() ||
         std::ranges::any_of(node.gpu_ports, [](const auto& rail) { return rail.has_value(); });
}

JobMember member_of(const AllocatedNode& allocated, const Node& node) {
  RailMask cabled = 0;
  for (const RailPort& port : node.ports) cabled |= rail_bit(port.cabled_rail);
  const bool same_indices =
      allocated.gpu_count == 0 || allocated.gpu_count == node.gpu_ports.size();
  return {
      &allocated,
      &node,
      rails_of(node),
      cabled == rails_of(node),
      same_indices ? allocated.gpus : 0,
      std::ranges::count(node.ports, Health::Down, &RailPort::health) == std::ssize(node.ports)};
}

RailMask rails_of_gpus(const JobMember& member) {
  RailMask rails = 0;
  for (const RailPort& port : member.node->ports) {
    if ((gpus_of(*member.node, port) & member.gpus) != 0) {
      rails |= rail_bit(member.rail_of(port));
    }
  }
  const bool whole_node = has_all(member.gpus, first_bits(member.node->gpu_ports.size()));
  return whole_node || rails == 0 ? member.rails : rails;
}

/// Where rails are not joined, two nodes talk only on a rail that both choose.
RailMask wanted_rails(const Fabric& fabric, const std::vector<JobMember>& members,
                      RailMask usable) {
  RailMask on_any = 0;
  RailMask on_all = usable;
  for (const JobMember& member : members) {
    const RailMask rails = rails_of_gpus(member);
    on_any |= rails & usable;
    on_all &= rails;
  }
  if (fabric.rails_joined) return on_any;
  return on_all != 0 ? on_all : lowest_bits(on_any != 0 ? on_any : usable, 1);
}

/// The first member that has `rail` and that it does not reach, or null. `subnets` are those of
/// SwitchGraph, or empty where every rail joins all groups.
const JobMember* first_cut_off(const Fabric& fabric, const std::vector<JobMember>& members,
                               RailId rail, const std::vector<std::uint32_t>& subnets) {
  std::optional<std::uint32_t> subnet;
  for (const JobMember& member : members) {
    if (!member.has(rail) || member.powered_off) continue;
    const RailPort& port = member.port_on(rail);
    if (health_of(*member.node, port.rail) >= Health::Dead) return &member;
    if (!fabric.rails_joined && port.cabled_rail != rail) return &member;
    if (subnets.empty() || !port.leaf || port.health == Health::Down) continue;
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
  const Fabric& fabric = fabric_of(map, *members.front().node);
  RailMask usable = fabric.rails_joined ? 0 : ~RailMask{0};
  for (const JobMember& member : members) {
    usable = fabric.rails_joined ? usable | member.rails : usable & member.rails;
  }
  const RailMask wanted = wanted_rails(fabric, members, usable);
  std::vector<std::uint32_t> subnets;
  if (!fabric.hierarchical && map.rails.size() > 1) subnets = SwitchGraph(map).subnets();
  RailMask working = 0;
  for (const RailId rail : rails_in(usable)) {
    const JobMember* cut_off = first_cut_off(fabric, members, rail, subnets);
    if (cut_off == nullptr) {
      working |= rail_bit(rail);
    } else if ((wanted & rail_bit(rail)) != 0) {
      dropped.push_back({name_for_plan(map.at(rail).name), cut_off->allocated->name});
    }
  }
  RailMask chosen = wanted & working;
  for (const JobMember& member : members) {
    if ((chosen & member.rails) != 0) continue;
    const std::vector<RailId> others = rails_in(working & member.rails);
    if (others.empty()) return {};
    chosen |= rail_bit(others[closest_rail(others, rails_in(wanted).front())]);
  }
  return rails_in(chosen);
}

bool shares_a_leaf(const JobMember& member) {
  const std::vector<RailPort>& ports = member.node->ports;
  return std::ranges::any_of(ports, [&](const RailPort& port) {
    return port.leaf && std::ranges::count(ports, port.leaf, &RailPort::leaf) > 1;
  });
}

RailWiring wiring_of(const RailMap& map, const std::vector<JobMember>& members) {
  if (map.rails.size() < 2 || members.empty()) return RailWiring::Joined;
  const Fabric& fabric = fabric_of(map, *members.front().node);
  if (!fabric.rails_joined) return RailWiring::Separate;
  const bool shared = !fabric.rail_optimized && std::ranges::all_of(members, shares_a_leaf);
  if (shared) return RailWiring::SharedLeaf;
  return fabric.spines_known ? RailWiring::Joined : RailWiring::Unknown;
}

/// One RDMA port on each of the job's nodes that have the rail.
struct JobRail {
  RailId rail{};
  std::size_t plane = 0;
};

/// Null if the member has no RDMA port of its own there.
const RailPort* port_of(const JobMember& member, JobRail used) {
  const std::span<const RailPort> planes = ports_on(*member.node, member.port_on(used.rail).rail);
  const bool has_it =
      used.plane < planes.size() && has_own_rdma_port(*member.node, planes[used.plane]);
  return has_it ? &planes[used.plane] : nullptr;
}

std::string name_for_plan(const RailMap& map, JobRail used) {
  return name_for_plan(map.at(used.rail).name) +
         (used.plane == 0 ? "" : "." + std::to_string(used.plane));
}

/// Where a rail has a port for each plane, one that is down on a node is dropped on all, as long as
/// another is left.
void add_planes(const RailMap& map, const std::vector<JobMember>& members, RailId rail,
                std::vector<JobRail>& used, std::vector<DroppedRail>& dropped) {
  std::vector<JobRail> working;
  std::vector<DroppedRail> lost;
  for (JobRail one{rail};; ++one.plane) {
    const auto lacks_it = [&](const JobMember& member) {
      return member.has(rail) && port_of(member, one) == nullptr;
    };
    if (one.plane == kMaxRails || std::ranges::any_of(members, lacks_it)) break;
    const auto cut_off = std::ranges::find_if(members, [&](const JobMember& member) {
      return member.has(rail) && !member.powered_off &&
             port_of(member, one)->health >= Health::Dead;
    });
    if (cut_off == members.end()) {
      working.push_back(one);
    } else {
      lost.push_back({name_for_plan(map, one), cut_off->allocated->name});
    }
  }
  if (working.empty()) return used.push_back({rail});
  used.insert(used.end(), working.begin(), working.end());
  dropped.insert(dropped.end(), lost.begin(), lost.end());
}

void plan_ports(const JobMember& member, std::vector<JobRail> used, PlannedNode& planned) {
  for (std::size_t i = 0; i < used.size(); ++i)
    planned.lacking |= member.has(used[i].rail) ? 0 : bit_at(i);
  std::erase_if(used, [&](JobRail one) { return !member.has(one.rail); });
  std::vector<RailId> rails;
  std::vector<PlannedPort> ports;
  std::vector<Guid> guids;
  for (const JobRail one : used) {
    const RailPort& port = *port_of(member, one);
    rails.push_back(one.rail);
    if (!is_device_name(port.hca) || port.guid == Guid{}) return;
    ports.push_back({port.hca, port.hca_port});
    guids.push_back(port.guid);
  }
  planned.ports = std::move(ports);
  planned.digest = guid_digest(guids);
  const Node& node = *member.node;
  for_each_bit(member.gpus & first_bits(node.gpu_ports.size()), [&](std::uint32_t gpu) {
    const std::optional<RailId> nearest = node.gpu_ports[gpu];
    if (!nearest) return;
    planned.gpu_ports.resize(gpu + 1);
    const RailId own = member.rail_of(ports_on(node, *nearest).front());
    const std::size_t first = closest_rail(rails, own);
    planned.gpu_ports[gpu] = first;
    for (std::size_t port = 0; port < rails.size(); ++port) {
      const bool further_plane = rails[port] == own && port != first;
      if (!further_plane && !has_all(member.port_on(rails[port]).extra_gpus, bit_at(gpu))) continue;
      planned.extra_gpus.resize(rails.size());
      planned.extra_gpus[port] = gpu;
    }
  });
}

}  // namespace

JobPlan plan_job(const RailMap& map, const Allocation& allocation) {
  JobPlan plan{.job_id = allocation.job_id, .ordered = allocation.ordered};
  std::vector<JobMember> members;
  for (const AllocatedNode& node : allocation.nodes) {
    plan.nodes.push_back({.name = node.name});
    if (const auto domain = node.id ? map.at(*node.id).domain : std::nullopt) {
      plan.nodes.back().domain = map.at(*domain).name;
    }
    plan.has_gpus = plan.has_gpus || node.gpus != 0;
    if (node.id && serves_its_gpus(map.at(*node.id)))
      members.push_back(member_of(node, map.at(*node.id)));
  }
  plan.wiring = wiring_of(map, members);
  std::vector<JobRail> rails;
  for (const RailId rail : choose_rails(map, members, plan.dropped))
    add_planes(map, members, rail, rails, plan.dropped);
  for (const JobRail one : rails) plan.rails.push_back(name_for_plan(map, one));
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
