#include "topo/hints/plan.h"

#include <algorithm>

#include "topo/base/bits.h"
#include "topo/base/error.h"
#include "topo/model/map_queries.h"

namespace railyard {
namespace {

/// One of the job's nodes that is in the map.
struct JobMember {
  const AllocatedNode* allocated = nullptr;
  const Node* node = nullptr;
  /// The rails that it has, and those of them that do not work.
  RailMask rails = 0;
  RailMask dead = 0;
  /// Each port is on a rail of its own, so that a rail is best told by where its cable goes.
  bool by_cable = false;
  /// The job's GPUs, if the map knows them by those indices.
  GpuMask gpus = 0;
  /// As under power saving, where Slurm allocates a node first and then boots it.
  bool powered_off = false;

  bool has(RailId rail) const { return has_all(rails, rail_bit(rail)); }
  bool works_on(RailId rail) const { return has_all(rails & ~dead, rail_bit(rail)); }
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

JobMember member_of(const AllocatedNode& allocated, const Node& node, bool rails_joined) {
  JobMember member{&allocated, &node, rails_of(node)};
  RailMask cabled = 0;
  for (const RailPort& port : node.ports) cabled |= rail_bit(port.cabled_rail);
  member.by_cable = cabled == member.rails;
  if (allocated.gpu_count == 0 || allocated.gpu_count == node.gpu_ports.size()) {
    member.gpus = allocated.gpus;
  }
  member.powered_off =
      std::ranges::count(node.ports, Health::Down, &RailPort::health) == std::ssize(node.ports);
  for_each_bit(member.powered_off ? 0 : member.rails, [&](std::uint32_t number) {
    const RailPort& port = member.port_on(static_cast<RailId>(number));
    const bool astray = !rails_joined && index_of(port.cabled_rail) != number;
    if (astray || health_of(node, port.rail) >= Health::Dead) member.dead |= bit_at(number);
  });
  return member;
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

/// The first member that `rail` does not join to those before it, or null. `subnets` are those of
/// SwitchGraph, with those that routers join as one; or empty where every rail joins all groups.
const JobMember* first_cut_off(const std::vector<JobMember>& members, RailId rail,
                               const std::vector<std::uint32_t>& subnets) {
  if (subnets.empty()) return nullptr;
  std::optional<std::uint32_t> subnet;
  for (const JobMember& member : members) {
    if (!member.works_on(rail)) continue;
    const RailPort& port = member.port_on(rail);
    if (!port.leaf || port.health == Health::Down) continue;
    if (!subnet) subnet = subnets[index_of(*port.leaf)];
    if (subnet != subnets[index_of(*port.leaf)]) return &member;
  }
  return nullptr;
}

/// The position in `rails` of `rail`, or else of its best stand-in.
std::size_t closest_rail(const std::vector<RailId>& rails, RailId rail) {
  const auto apart = [&](RailId other) { return rails_apart(index_of(other), index_of(rail)); };
  return std::ranges::min_element(rails, {}, apart) - rails.begin();
}

std::string name_for_plan(std::string name) {
  for (char& c : name) c = is_plan_name({&c, 1}) ? c : '_';
  return name.empty() ? "_" : name;
}

struct ChosenRails {
  RailMask own = 0;
  /// See PlannedNode::others.
  RailMask others = 0;
};

ChosenRails choose_rails(const RailMap& map, const Fabric& fabric,
                         const std::vector<JobMember>& members, std::vector<DroppedRail>& dropped) {
  RailMask on_any = 0;
  RailMask on_all = ~RailMask{0};
  RailMask of_any_gpus = 0;
  RailMask of_all_gpus = ~RailMask{0};
  RailMask dead = 0;
  for (const JobMember& member : members) {
    const RailMask of_gpus = rails_of_gpus(member);
    on_any |= member.rails;
    on_all &= member.rails;
    of_any_gpus |= of_gpus;
    of_all_gpus &= of_gpus;
    dead |= member.dead;
  }
  // Where rails are not joined, two nodes talk only on a rail that both have and choose.
  const RailMask usable = fabric.rails_joined ? on_any : on_all;
  RailMask wanted = usable & (fabric.rails_joined ? of_any_gpus : of_all_gpus);
  if (wanted == 0)
    wanted = lowest_bits((usable & of_any_gpus) != 0 ? usable & of_any_gpus : usable, 1);
  std::vector<std::uint32_t> subnets;
  if (!fabric.hierarchical && map.rails.size() > 1) subnets = SwitchGraph(map).subnets();
  for (std::size_t i = 0; i < subnets.size(); ++i) {
    const std::uint32_t network = map.switches[i].routed_network;
    if (network != 0) subnets[i] = subnets.size() + network;
  }
  RailMask joining = 0;
  for (const RailId rail : rails_in(usable)) {
    const JobMember* cut_off = first_cut_off(members, rail, subnets);
    if (cut_off == nullptr) {
      joining |= rail_bit(rail);
    } else if (has_all(wanted, rail_bit(rail))) {
      dropped.push_back({name_for_plan(map.at(rail).name), cut_off->allocated->name});
    }
  }
  const RailMask working = joining & ~dead;
  RailMask own = wanted & joining;
  for (const JobMember& member : members) {
    if ((own & working & member.rails) != 0) continue;
    const std::vector<RailId> stand_ins = rails_in(working & member.rails);
    if (!stand_ins.empty()) {
      own |= rail_bit(stand_ins[closest_rail(stand_ins, rails_in(wanted).front())]);
    }
    if ((own & member.rails) == 0) return {};
  }
  if (fabric.rails_joined) return {own, joining & ~own};
  // Here a library's own choice is safe only if it is the same on every node.
  const bool alike = of_any_gpus == own && of_all_gpus == own;
  return {own, alike ? working & ~own : 0};
}

RailWiring wiring_of(const RailMap& map, const Fabric& fabric) {
  if (map.rails.size() < 2) return RailWiring::Joined;
  if (!fabric.rails_joined) return RailWiring::Separate;
  if (fabric.source == Source::NodeTopology) return RailWiring::Unknown;
  return fabric.spines_known || !fabric.rail_optimized ? RailWiring::Joined : RailWiring::Unknown;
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

/// Each of `rails`, once for each plane for which all of its nodes have an RDMA port.
std::vector<JobRail> with_planes(const std::vector<JobMember>& members, RailMask rails) {
  std::vector<JobRail> all;
  for (const RailId rail : rails_in(rails)) {
    JobRail one{rail};
    const auto lacks_it = [&](const JobMember& member) {
      return member.has(rail) && port_of(member, one) == nullptr;
    };
    do {
      all.push_back(one);
    } while (++one.plane < kMaxRails && std::ranges::none_of(members, lacks_it));
  }
  return all;
}

/// Null if it is dead or lacking. A bond is one port for all of its planes, and works while any of
/// them does.
const RailPort* working_port_of(const JobMember& member, JobRail one) {
  const RailPort* port = member.works_on(one.rail) ? port_of(member, one) : nullptr;
  if (port == nullptr || port->health < Health::Dead || member.powered_off) return port;
  return port_of(member, {one.rail, 1}) == nullptr ? port : nullptr;
}

/// See JobPlan::leaves. No path joins two planes.
std::vector<std::optional<std::uint8_t>> leaves_of(const RailMap& map, const Group& group,
                                                   const std::vector<JobRail>& rails) {
  if (std::ranges::any_of(rails, &JobRail::plane)) return {};
  const auto leaf = [&](JobRail one) { return leaf_of(map, group, one.rail); };
  std::vector<std::optional<std::uint8_t>> leaves;
  for (const JobRail one : rails) {
    const std::size_t first = std::ranges::find(rails, leaf(one), leaf) - rails.begin();
    leaves.emplace_back(leaf(one) ? first : leaves.size());
  }
  return leaves;
}

/// Whether a port of the node is kept out of use for a reason that its link does not show.
bool has_barred_port(const RailMap& map, const Node& node) {
  return std::ranges::any_of(map.findings, [&](const Finding& finding) {
    const FindingKind kind = finding.kind;
    return (kind == FindingKind::MarkedPort || kind == FindingKind::FlappingLink ||
            kind == FindingKind::ProbeDead || kind == FindingKind::ProbeDown) &&
           finding.node == node.name;
  });
}

/// `rails` are those of the node's planned ports.
void plan_gpus(const JobMember& member, const std::vector<RailId>& rails, PlannedNode& planned) {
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

void plan_ports(const RailMap& map, const JobMember& member, const std::vector<JobRail>& of_job,
                const std::vector<JobRail>& others, PlannedNode& planned) {
  std::vector<RailId> rails;
  std::vector<Guid> guids;
  for (std::size_t i = 0; i < of_job.size(); ++i) {
    if (const RailPort* port = working_port_of(member, of_job[i])) {
      rails.push_back(of_job[i].rail);
      if (!is_device_name(port->hca) || port->guid == Guid{}) continue;
      planned.ports.push_back({port->hca, port->hca_port});
      guids.push_back(port->guid);
      continue;
    }
    planned.lacking |= bit_at(i);
    if (!member.has(of_job[i].rail)) continue;
    planned.dead |= bit_at(i);
    const RailPort& port = *port_of(member, of_job[i]);
    if (port.health != Health::Down || !is_device_name(port.hca)) continue;
    planned.unlinked |= bit_at(i);
    planned.unlinked_ports.push_back({port.hca, port.hca_port});
  }
  if (planned.unlinked != 0 && has_barred_port(map, *member.node)) {
    planned.unlinked = 0;
    planned.unlinked_ports.clear();
  }
  if (rails.empty()) return;
  for (const JobRail one : others) {
    const RailPort* port = working_port_of(member, one);
    if (port && is_device_name(port->hca)) planned.others.push_back({port->hca, port->hca_port});
  }
  // The map cannot name them all.
  if (guids.size() < rails.size()) return planned.ports.clear();
  planned.digest = guid_digest(guids);
  plan_gpus(member, rails, planned);
}

}  // namespace

JobPlan plan_job(const RailMap& map, const Allocation& allocation) {
  JobPlan plan{.job_id = allocation.job_id,
               .ordered = allocation.ordered,
               .spares = allocation.spares,
               .grid = allocation.grid};
  std::vector<JobMember> members;
  const Fabric* fabric = nullptr;
  for (const AllocatedNode& allocated : allocation.nodes) {
    plan.nodes.push_back({.name = allocated.name});
    plan.has_gpus = plan.has_gpus || allocated.gpus != 0;
    if (!allocated.id) continue;
    const Node& node = map.at(*allocated.id);
    if (node.domain) plan.nodes.back().domain = map.at(*node.domain).name;
    if (!serves_its_gpus(node)) continue;
    if (fabric == nullptr) fabric = &fabric_of(map, node);
    members.push_back(member_of(allocated, node, fabric->rails_joined));
  }
  if (fabric == nullptr) return plan;
  plan.wiring = wiring_of(map, *fabric);
  const ChosenRails chosen = choose_rails(map, *fabric, members, plan.dropped);
  const std::vector<JobRail> rails = with_planes(members, chosen.own);
  const std::vector<JobRail> others = with_planes(members, chosen.others);
  for (const auto [rail, plane] : rails) {
    plan.rails.push_back(name_for_plan(map.at(rail).name));
    if (plane > 0) plan.rails.back() += "." + std::to_string(plane);
  }
  for (const JobMember& member : members) {
    PlannedNode& planned = plan.nodes[member.allocated - allocation.nodes.data()];
    planned.group = name_for_plan(map.at(member.node->group).name);
    plan_ports(map, member, rails, others, planned);
    planned.paired_by_hand = override_for(allocation.pairing_overrides, planned.name) != nullptr;
  }
  if (plan.wiring == RailWiring::Joined && std::ranges::any_of(plan.nodes, &PlannedNode::dead)) {
    plan.leaves = leaves_of(map, map.at(members.front().node->group), rails);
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
