#include "topo/hints/node_ports.h"

#include <algorithm>
#include <bit>
#include <iterator>
#include <set>
#include <tuple>

#include "topo/base/bits.h"
#include "topo/base/error.h"
#include "topo/base/strings.h"

namespace railyard {
namespace {

std::size_t position_in(const Ports& ports, const NodePort& port) {
  return std::ranges::find(ports, port) - ports.begin();
}

/// The one of `choices` that best stands in for `port`. All are among `in_bus_order`.
const NodePort& closest_port(const Ports& choices, const NodePort& port,
                             const Ports& in_bus_order) {
  return *std::ranges::min_element(choices, {}, [&](const NodePort& other) {
    return rails_apart(position_in(in_bus_order, other), position_in(in_bus_order, port));
  });
}

bool all_ethernet(const Ports& ports) {
  return !ports.empty() && std::ranges::all_of(ports, [](const NodePort& each) {
    return each.port->link_layer == LinkLayer::Ethernet;
  });
}

void require_an_active_port(StepPorts& ports) {
  if (std::ranges::any_of(ports.own, &NodePort::works)) return;
  ports.fault = ports.own.back().name + " is not active";
  ports.changed = true;
}

/// A GPU that loses all of its ports gets the closest one that is left.
void leave_out(const Ports& unwanted, StepPorts& ports) {
  const auto is_unwanted = [&](const NodePort& port) {
    return std::ranges::count(unwanted, port) > 0;
  };
  if (std::ranges::all_of(ports.own, is_unwanted)) return;
  const Ports before = ports.own;
  std::erase_if(ports.own, is_unwanted);
  for (Ports& own : ports.of_gpu) {
    if (own.empty()) continue;
    const NodePort nearest = own.front();
    std::erase_if(own, is_unwanted);
    if (own.empty()) own.push_back(closest_port(ports.own, nearest, before));
  }
  require_an_active_port(ports);
}

// What a step does about rails that do not work on some of its nodes. NCCL skips a dead port and
// gives each later one to an earlier channel, so those channels change rails at that node. Dropping
// the rail on all nodes mends that, and costs every node a port.

/// What traffic over the spines is worth beside traffic that stays on its leaf, as if they were
/// oversubscribed 2:1 or shared with other jobs. It is a choice, not a measurement.
constexpr double kSpineWorth = 0.5;

/// The model below is rough, and all-to-all traffic loses with every port, so a small gain is none.
constexpr double kLeastGain = 1.05;

using Ring = std::vector<const PlannedNode*>;

RailMask rails_left(const JobPlan& plan, const PlannedNode* node, RailMask dropped) {
  return first_bits(plan.rails.size()) & ~node->lacking & ~dropped;
}

/// As many as the poorest node has ports.
std::uint32_t channels_of(const JobPlan& plan, const Ring& ring, RailMask dropped) {
  std::uint32_t channels = plan.rails.size();
  for (const PlannedNode* node : ring) {
    channels = std::min(channels, count_bits(rails_left(plan, node, dropped)));
  }
  return channels;
}

/// In channels. Channel i uses each node's i-th port.
double ring_worth(const JobPlan& plan, const Ring& ring, RailMask dropped) {
  const std::uint32_t channels = channels_of(plan, ring, dropped);
  double crossings = 0;
  for (std::size_t i = 0; i < ring.size(); ++i) {
    RailMask from = rails_left(plan, ring[i], dropped);
    RailMask to = rails_left(plan, ring[(i + 1) % ring.size()], dropped);
    for (std::uint32_t channel = 0; channel < channels; ++channel, from &= from - 1, to &= to - 1) {
      if (plan.leaves[std::countr_zero(from)] != plan.leaves[std::countr_zero(to)]) ++crossings;
    }
  }
  return channels - (1 - kSpineWorth) * crossings / static_cast<double>(ring.size());
}

bool dropping_pays(const JobPlan& plan, const Ring& ring, RailMask dead) {
  if (plan.leaves.empty()) return true;
  if (std::ranges::count(plan.leaves, plan.leaves.front()) == std::ssize(plan.leaves)) return false;
  return channels_of(plan, ring, dead) == channels_of(plan, ring, 0) ||
         ring_worth(plan, ring, dead) > kLeastGain * ring_worth(plan, ring, 0);
}

/// Every node of a step comes to the same answer.
struct StepRails {
  /// The step's nodes that are in the map. Empty where no node of the job has a dead rail.
  Ring nodes;
  RailMask dead = 0;
  /// All of `dead`, or none.
  RailMask dropped = 0;
};

StepRails rails_of_step(const JobPlan& plan, std::span<const std::string> step) {
  StepRails rails;
  if (std::ranges::none_of(plan.nodes, &PlannedNode::dead)) return rails;
  const std::set<std::string_view> in_step(step.begin(), step.end());
  for (const PlannedNode& node : plan.nodes) {
    if (node.group.empty() || (!step.empty() && !in_step.contains(node.name))) continue;
    rails.nodes.push_back(&node);
    rails.dead |= node.dead;
  }
  if (rails.dead != 0 && dropping_pays(plan, rails.nodes, rails.dead)) rails.dropped = rails.dead;
  return rails;
}

/// What some node of the job calls its port on that rail, or nothing.
std::string planned_name(const JobPlan& plan, std::uint32_t rail) {
  for (const PlannedNode& node : plan.nodes) {
    const PlannedPort* port = port_on_rail(node, rail);
    if (port != nullptr) return port->hca + ":" + std::to_string(port->number);
  }
  return {};
}

/// Notes the dead rails, and takes the ports of the dropped ones out of `ports`.
void drop_rails(const JobPlan& plan, const StepRails& rails, StepPorts& ports) {
  for (const DroppedRail& rail : plan.dropped) ports.dead.push_back({rail.rail, rail.node});
  Ports dropped;
  for_each_bit(rails.dead, [&](std::uint32_t rail) {
    const auto is_sick = [&](const PlannedNode* node) { return has_all(node->dead, bit_at(rail)); };
    DeadRail dead{plan.rails[rail], (*std::ranges::find_if(rails.nodes, is_sick))->name,
                  rails.dropped != 0, planned_name(plan, rail)};
    const auto own = std::ranges::find(ports.own, bit_at(rail), &NodePort::rail);
    if (own != ports.own.end()) {
      dead.port = own->name;
      if (dead.dropped) dropped.push_back(*own);
    } else if (has_port(ports.own, dead.port) || has_port(ports.others, dead.port)) {
      // That name means another port here.
      dead.port.clear();
    }
    ports.dead.push_back(std::move(dead));
  });
  ports.rails &= ~rails.dropped;
  leave_out(dropped, ports);
}

// From the plan's names to the node's ports.

/// How a map knows a port. One made without inventories goes by the description, such as
/// "gpu01 HCA-1". One made from LLDP tables alone goes by the interface, and makes up the GUID.
enum class Naming : std::uint8_t { Device, Description, Interface, None };

/// Those of `wanted` that the node has.
Ports find_ports(std::span<const PlannedPort> wanted, Naming naming, const Ports& all) {
  Ports found;
  for (const PlannedPort& planned : wanted) {
    const auto match = std::ranges::find_if(all, [&](const NodePort& each) {
      if (naming == Naming::Interface) return each.port->netdev == planned.hca;
      return each.port->number == planned.number &&
             (naming == Naming::Device ? each.hca->name == planned.hca
                                       : each.hca->description.ends_with(" " + planned.hca));
    });
    if (match != all.end()) found.push_back(*match);
  }
  return found;
}

/// The naming under which the node has all of its planned ports, with the right GUIDs.
Naming naming_of(const PlannedNode& node, const Ports& all) {
  for (const Naming naming : {Naming::Device, Naming::Description, Naming::Interface}) {
    std::vector<Guid> guids;
    for (const NodePort& each : find_ports(node.ports, naming, all)) {
      guids.push_back(naming == Naming::Interface ? interface_guid(node.name, each.port->netdev)
                                                  : each.port->guid);
    }
    if (guids.size() == node.ports.size() && guid_digest(guids) == node.digest) return naming;
  }
  return Naming::None;
}

void take_planned_ports(const PlannedNode& node, Naming naming, const Ports& all,
                        StepPorts& ports) {
  ports.own = find_ports(node.ports, naming, all);
  auto next = ports.own.begin();
  for_each_bit(ports.rails, [&](std::uint32_t rail) { (next++)->rail = bit_at(rail); });
  ports.others = find_ports(node.others, naming, all);
  for (const std::optional<std::uint8_t>& nearest : node.gpu_ports) {
    const std::size_t gpu = ports.of_gpu.size();
    Ports& own = ports.of_gpu.emplace_back();
    if (!nearest) continue;
    own.push_back(ports.own[*nearest]);
    for (std::size_t port = 0; port < node.extra_gpus.size(); ++port) {
      if (node.extra_gpus[port] == gpu) own.push_back(ports.own[port]);
    }
  }
  require_an_active_port(ports);
}

/// Puts among the job's ports those that had no link when it started, and work now. A rail that the
/// step's other nodes drop stays out, since they cannot be told. `alone` says that there are none.
void take_back_ports(const PlannedNode& node, Naming naming, const Ports& all, bool alone,
                     StepRails& rails, StepPorts& ports) {
  const PlannedPort* unlinked = node.unlinked_ports.data();
  for_each_bit(node.unlinked, [&](std::uint32_t rail) {
    const Ports found = find_ports({unlinked++, 1}, naming, all);
    if (found.empty() || !found[0].works() || has_port(ports.own, found[0].name)) return;
    if (alone) {
      rails.dead &= ~bit_at(rail);
      rails.dropped &= ~bit_at(rail);
    }
    if (has_all(rails.dropped, bit_at(rail))) return;
    ports.rails |= bit_at(rail);
    ports.own.emplace_back(found[0]).rail = bit_at(rail);
  });
  std::ranges::sort(ports.own, {}, &NodePort::rail);
}

// A GPU and a port may not be where the map had them.

/// By Slurm's index. As in an inventory, the indices follow the bus where the driver knows none of
/// Slurm's files, or where there is no Slurm.
std::vector<std::string> gpu_bus_ids(const HintRequest& request) {
  std::vector<std::string> bus_ids;
  for (const GpuDevice& gpu : request.gpus.devices) bus_ids.push_back(gpu.bus_id);
  const auto& on_bus = request.pcie.gpu_switches;
  if (bus_ids.empty() ? !request.in_slurm : std::ranges::count(bus_ids, "") == std::ssize(on_bus)) {
    bus_ids.clear();
    for (const auto& [bus_id, above] : on_bus) bus_ids.push_back(bus_id);
  }
  return bus_ids;
}

/// The GPU's share of the working `compute` ports on its switch, in bus order. Empty if they are so
/// few that the map may have sent it elsewhere to load the ports evenly.
Ports ports_beside(const std::string& gpu, const PcieLayout& pcie, const Ports& compute) {
  const std::string& own = pcie.gpu_switches.at(gpu);
  Ports near = compute;
  std::erase_if(near,
                [&](const NodePort& port) { return port.gpu_switch != own || !port.works(); });
  std::ranges::sort(near, {},
                    [](const auto& port) { return std::tie(port.hca->bus_id, port.name); });
  std::size_t gpus = 0;
  std::size_t before = 0;
  for (const auto& [other, above] : pcie.gpu_switches) {
    if (other == gpu) before = gpus;
    if (above == own) ++gpus;
  }
  const std::size_t even_load = (pcie.gpu_switches.size() + compute.size() - 1) / compute.size();
  if (gpus > near.size() * even_load) return {};
  const std::size_t first = before * near.size() / gpus;
  const std::size_t end = std::max(first + 1, (before + 1) * near.size() / gpus);
  return {near.begin() + first, near.begin() + end};
}

/// Gives each GPU that is planned on a port elsewhere the ports of its own PCIe switch, if that has
/// enough of them. With `any_rail` they may replace some of the job's ports.
void pair_by_switches(const HintRequest& request, bool any_rail, StepPorts& ports) {
  const StepPorts planned = ports;
  Ports compute = ports.own;
  if (any_rail && compute.size() + ports.others.size() <= kMaxRails) {
    compute.insert(compute.end(), ports.others.begin(), ports.others.end());
  }
  const std::vector<std::string> bus_ids = gpu_bus_ids(request);
  for (std::size_t gpu = 0; gpu < std::min(ports.of_gpu.size(), bus_ids.size()); ++gpu) {
    Ports& own = ports.of_gpu[gpu];
    const auto at = request.pcie.gpu_switches.find(bus_ids[gpu]);
    if (own.empty() || at == request.pcie.gpu_switches.end() || at->second.empty()) continue;
    if (own.front().gpu_switch == at->second) continue;
    const Ports share = ports_beside(at->first, request.pcie, compute);
    if (!share.empty()) own = share;
    for (const NodePort& port : share) {
      if (std::erase(ports.others, port) > 0) ports.own.push_back(port);
    }
  }
  if (ports.own.size() == planned.own.size()) return;
  Ports replaced;
  for (const NodePort& port : planned.own) {
    const auto has_it = [&](const Ports& of_gpu) { return has_port(of_gpu, port.name); };
    if (std::ranges::any_of(planned.of_gpu, has_it) && std::ranges::none_of(ports.of_gpu, has_it)) {
      replaced.push_back(port);
    }
  }
  ports.others.insert(ports.others.end(), replaced.begin(), replaced.end());
  leave_out(replaced, ports);
  // The plan has no names for the rails of the ports that came in.
  ports.rails = 0;
}

/// The first of an HCA's ports that works decides the link layer, since NCCL cannot mix them.
Ports ports_of_entry(std::string_view entry, const HintRequest& request, Ports all) {
  std::erase_if(all, [&](const auto& each) { return !names_port(entry, *each.hca, *each.port); });
  if (all.empty()) return {};
  const Hca& hca = *all.front().hca;
  const auto working = std::ranges::find_if(hca.ports, is_working);
  Ports found;
  std::ranges::copy_if(all, std::back_inserter(found), [&](const NodePort& each) {
    return each.hca == &hca &&
           (working == hca.ports.end() || each.port->link_layer == working->link_layer) &&
           (each.works() || is_lost_port(request.hcas, hca, *each.port));
  });
  return found.empty() ? Ports{all.front()} : found;
}

}  // namespace

Ports ports_of_node(const HintRequest& request) {
  Ports all;
  for (const Hca& hca : request.hcas) {
    // A comma or a colon in a name would change the meaning of a list.
    if (!is_device_name(hca.name)) continue;
    const auto at = request.pcie.hca_switches.find(hca.name);
    for (const HcaPort& port : hca.ports) {
      all.push_back({port_name(hca, port), &hca, &port});
      if (at != request.pcie.hca_switches.end()) all.back().gpu_switch = at->second;
    }
  }
  return all;
}

bool has_port(const Ports& ports, std::string_view name) {
  return std::ranges::find(ports, name, &NodePort::name) != ports.end();
}

std::vector<std::string> names_of(const Ports& ports) {
  std::vector<std::string> names(ports.size());
  std::ranges::transform(ports, names.begin(), &NodePort::name);
  return names;
}

GpuMask StepPorts::gpus() const {
  GpuMask mask = 0;
  for (std::uint32_t gpu = 0; gpu < of_gpu.size(); ++gpu) {
    if (!of_gpu[gpu].empty()) mask |= bit_at(gpu);
  }
  return mask;
}

Ports StepPorts::inactive() const {
  Ports down = own;
  std::erase_if(down, [](const NodePort& port) { return port.works(); });
  return down;
}

const NodePort& StepPorts::working_port_of(std::size_t gpu) const {
  return *std::ranges::min_element(own, {}, [&](const NodePort& port) {
    return std::tuple(!port.works(), position_in(of_gpu[gpu], port),
                      rails_apart(position_in(own, port), position_in(own, of_gpu[gpu].front())));
  });
}

bool StepPorts::binds(const Task& task) const {
  return task.gpus != 0 && (task.local_count > 1 || !has_all(task.gpus, gpus()));
}

StepPorts find_planned_ports(const JobPlan& plan, std::span<const std::string> step,
                             const HintRequest& request) {
  const PlannedNode* node = plan.find(request.node);
  const Ports all = ports_of_node(request);
  const Naming naming = node ? naming_of(*node, all) : Naming::None;
  StepRails rails = rails_of_step(plan, step);
  StepPorts ports{.rails = static_cast<RailMask>(first_bits(plan.rails.size())),
                  .whole_job = step.empty() || step.size() >= plan.nodes.size(),
                  .by_name = naming == Naming::Device};
  if (naming != Naming::None) ports.ethernet = all_ethernet(find_ports(node->ports, naming, all));
  if (node != nullptr) ports.rails &= ~node->lacking;
  if (node == nullptr) {
    ports.fault = "the node is not one of the job's";
  } else if (node->group.empty()) {
    ports.fault = "the node is not in the map";
  } else if (channels_of(plan, rails.dead == 0 ? Ring{} : rails.nodes, rails.dropped) == 0) {
    ports.fault = "no rail works on all of the job's nodes";
  } else if (node->ports.empty()) {
    ports.fault = "the map has no names for the node's HCAs";
  } else if (naming == Naming::None) {
    ports.fault = "the node's HCAs are not those in the map";
    ports.changed = !request.hcas.empty();
  } else {
    take_planned_ports(*node, naming, all, ports);
    const bool alone = (ports.whole_job ? plan.nodes.size() : step.size()) == 1;
    take_back_ports(*node, naming, all, alone, rails, ports);
  }
  drop_rails(plan, rails, ports);
  if (!ports.own.empty() && !node->paired_by_hand) {
    pair_by_switches(request, plan.wiring == RailWiring::Joined && ports.dead.empty(), ports);
  }
  return ports;
}

StepPorts find_listed_ports(const PairingOverride& line, const HintRequest& request) {
  const Ports all = ports_of_node(request);
  StepPorts ports{.by_name = true};
  for (const std::string& entries : entries_by_index(line, runtime_positions(request.gpus))) {
    Ports& of_gpu = ports.of_gpu.emplace_back();
    for (const std::string_view entry : split(entries, "+")) {
      const Ports named = ports_of_entry(entry, request, all);
      if (is_bus_id(entry.substr(0, entry.find(':', entry.find('.'))))) ports.by_name = false;
      if (named.empty() && ports.fault.empty())
        ports.fault = "the node has no " + std::string(entry);
      for (const NodePort& port : named) {
        of_gpu.push_back(port);
        if (!has_port(ports.own, port.name)) ports.own.push_back(port);
      }
    }
  }
  ports.ethernet = all_ethernet(ports.own);
  if (!ports.fault.empty())
    return {.ethernet = ports.ethernet, .fault = ports.fault, .changed = true};
  if (ports.own.empty()) return {.fault = "the node has no HCA"};
  if (ports.own.size() > kMaxRails) return {.fault = "NCCL takes no more than 32 ports"};
  require_an_active_port(ports);
  return ports;
}

}  // namespace railyard
