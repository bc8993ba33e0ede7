#include "topo/hints/node_ports.h"

#include <algorithm>
#include <bit>
#include <set>
#include <tuple>

#include "topo/base/bits.h"
#include "topo/base/error.h"
#include "topo/base/strings.h"
#include "topo/model/inventory.h"

namespace railyard {
namespace {

struct LocalPort {
  const Hca* hca = nullptr;
  const HcaPort* port = nullptr;
  bool operator==(const LocalPort&) const = default;
};

template <typename Matches>
std::optional<LocalPort> find_local_port(const std::vector<Hca>& hcas, Matches matches) {
  for (const Hca& hca : hcas) {
    // A comma or a colon in a name would change the meaning of a list.
    if (!is_device_name(hca.name)) continue;
    for (const HcaPort& port : hca.ports) {
      if (matches(hca, port)) return LocalPort{&hca, &port};
    }
  }
  return std::nullopt;
}

/// How a map knows a port. One made without inventories goes by the description, such as
/// "gpu01 HCA-1". One made from LLDP tables alone goes by the interface, and makes up the GUID.
enum class Naming : std::uint8_t { Device, Description, Interface };

std::optional<LocalPort> find_named_port(const std::vector<Hca>& hcas, const PlannedPort& wanted,
                                         Naming naming) {
  return find_local_port(hcas, [&](const Hca& hca, const HcaPort& port) {
    if (naming == Naming::Interface) return port.netdev == wanted.hca;
    return port.number == wanted.number &&
           (naming == Naming::Device ? hca.name == wanted.hca
                                     : hca.description.ends_with(" " + wanted.hca));
  });
}

/// Empty unless all are found and have the right GUIDs.
std::vector<LocalPort> resolve_ports(const PlannedNode& planned, const std::vector<Hca>& hcas,
                                     Naming naming) {
  std::vector<LocalPort> found;
  std::vector<Guid> guids;
  for (const PlannedPort& wanted : planned.ports) {
    const auto local = find_named_port(hcas, wanted, naming);
    if (!local) return {};
    found.push_back(*local);
    guids.push_back(naming == Naming::Interface ? interface_guid(planned.name, wanted.hca)
                                                : local->port->guid);
  }
  if (guid_digest(guids) != planned.digest) return {};
  return found;
}

bool all_ethernet(const std::vector<LocalPort>& found) {
  return !found.empty() && std::ranges::all_of(found, [](const LocalPort& local) {
    return local.port->link_layer == LinkLayer::Ethernet;
  });
}

void require_an_active_port(NodePorts& ports) {
  if (ports.inactive.size() < ports.names.size()) return;
  ports.fault = ports.names.back() + " is not active";
  ports.changed = true;
}

void name_ports(const std::vector<LocalPort>& found, NodePorts& ports) {
  for (const LocalPort& local : found) {
    ports.names.push_back(port_name(*local.hca, *local.port));
    if (!is_working(*local.port)) ports.inactive.push_back(ports.names.back());
  }
  ports.ethernet = all_ethernet(found);
  require_an_active_port(ports);
}

/// The first of an HCA's ports that works decides the link layer, since NCCL cannot mix them.
std::vector<LocalPort> ports_of_entry(std::string_view entry, const std::vector<Hca>& hcas) {
  const auto first = find_local_port(
      hcas, [&](const Hca& hca, const HcaPort& port) { return names_port(entry, hca, port); });
  if (!first) return {};
  const Hca& hca = *first->hca;
  const auto working = std::ranges::find_if(hca.ports, is_working);
  std::vector<LocalPort> found;
  for (const HcaPort& port : hca.ports) {
    if (!names_port(entry, hca, port)) continue;
    if (working != hca.ports.end() && port.link_layer != working->link_layer) continue;
    if (is_working(port) || is_lost_port(hcas, hca, port)) found.push_back({&hca, &port});
  }
  return found.empty() ? std::vector{*first} : found;
}

}  // namespace

NodePorts find_planned_ports(const PlannedNode& planned, const std::vector<Hca>& hcas) {
  if (planned.group.empty()) return {.fault = "the node is not in the map"};
  if (planned.ports.empty()) return {.fault = "the map has no names for the node's HCAs"};
  NodePorts ports;
  std::vector<LocalPort> found;
  for (const Naming naming : {Naming::Device, Naming::Description, Naming::Interface}) {
    found = resolve_ports(planned, hcas, naming);
    if (found.empty()) continue;
    ports.by_name = naming == Naming::Device;
    for (const PlannedPort& other : planned.others) {
      const auto local = find_named_port(hcas, other, naming);
      if (local) ports.others.push_back(port_name(*local->hca, *local->port));
    }
    auto unlinked = planned.unlinked_ports.begin();
    for_each_bit(planned.unlinked, [&](std::uint32_t rail) {
      const auto local = find_named_port(hcas, *unlinked++, naming);
      if (local && is_working(*local->port) && std::ranges::count(found, *local) == 0) {
        ports.relinked[rail] = port_name(*local->hca, *local->port);
      }
    });
    break;
  }
  if (found.empty()) {
    return {.fault = "the node's HCAs are not those in the map", .changed = !hcas.empty()};
  }
  for (std::size_t gpu = 0; gpu < planned.gpu_ports.size(); ++gpu) {
    std::vector<std::size_t>& own = ports.gpu_ports.emplace_back();
    const std::optional<std::uint8_t> nearest = planned.gpu_ports[gpu];
    if (!nearest) continue;
    own.push_back(*nearest);
    for (std::size_t port = 0; port < planned.extra_gpus.size(); ++port) {
      if (planned.extra_gpus[port] == gpu) own.push_back(port);
    }
  }
  name_ports(found, ports);
  return ports;
}

GpuMask gpus_with_ports(const NodePorts& ports) {
  GpuMask gpus = 0;
  for (std::uint32_t gpu = 0; gpu < ports.gpu_ports.size(); ++gpu) {
    if (!ports.gpu_ports[gpu].empty()) gpus |= bit_at(gpu);
  }
  return gpus;
}

const std::string& working_port_of(const NodePorts& ports, std::size_t gpu) {
  const std::vector<std::size_t>& own = ports.gpu_ports[gpu];
  const auto unfit = [&](std::size_t port) {
    return std::tuple(std::ranges::count(ports.inactive, ports.names[port]),
                      std::ranges::find(own, port), rails_apart(port, own.front()));
  };
  std::size_t best = own.front();
  for (std::size_t port = 0; port < ports.names.size(); ++port) {
    if (unfit(port) < unfit(best)) best = port;
  }
  return ports.names[best];
}

void leave_out(NodePorts& ports, RailMask positions) {
  std::vector<std::size_t> left;
  std::vector<std::string> names;
  for (std::size_t port = 0; port < ports.names.size(); ++port) {
    if (has_all(positions, bit_at(port))) {
      std::erase(ports.inactive, ports.names[port]);
    } else {
      left.push_back(port);
      names.push_back(ports.names[port]);
    }
  }
  if (left.empty()) return;
  ports.names = std::move(names);
  for (std::vector<std::size_t>& own : ports.gpu_ports) {
    if (own.empty()) continue;
    const auto apart = [&](std::size_t port) { return rails_apart(port, own.front()); };
    const std::size_t closest = *std::ranges::min_element(left, {}, apart);
    std::erase_if(own, [&](std::size_t port) { return has_all(positions, bit_at(port)); });
    if (own.empty()) own.push_back(closest);
    for (std::size_t& port : own) port = std::ranges::find(left, port) - left.begin();
  }
  require_an_active_port(ports);
}

NodePorts find_listed_ports(const PairingOverride& line, const std::vector<Hca>& hcas,
                            const std::vector<std::uint8_t>& positions) {
  NodePorts ports{.by_name = true};
  std::vector<LocalPort> found;
  for (const std::string& entries : entries_by_index(line, positions)) {
    std::vector<std::size_t>& own = ports.gpu_ports.emplace_back();
    for (const std::string_view entry : split(entries, "+")) {
      const std::vector<LocalPort> named = ports_of_entry(entry, hcas);
      if (is_bus_id(entry.substr(0, entry.find(':', entry.find('.'))))) ports.by_name = false;
      if (named.empty() && ports.fault.empty())
        ports.fault = "the node has no " + std::string(entry);
      for (const LocalPort& local : named) {
        own.push_back(std::ranges::find(found, local) - found.begin());
        if (own.back() == found.size()) found.push_back(local);
      }
    }
  }
  if (!ports.fault.empty()) {
    return {.ethernet = all_ethernet(found), .fault = ports.fault, .changed = true};
  }
  if (found.empty()) return {.fault = "the node has no HCA"};
  if (found.size() > kMaxRails) return {.fault = "NCCL takes no more than 32 ports"};
  name_ports(found, ports);
  return ports;
}

namespace {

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

}  // namespace

DeadRails find_dead_rails(const JobPlan& plan, std::span<const std::string> step) {
  DeadRails found{.none_left = plan.rails.empty(),
                  .whole_job = step.empty() || step.size() >= plan.nodes.size()};
  for (const DroppedRail& rail : plan.dropped) found.rails.push_back({rail.rail, rail.node});
  if (std::ranges::none_of(plan.nodes, &PlannedNode::dead)) return found;

  const std::set<std::string_view> in_step(step.begin(), step.end());
  Ring nodes;
  RailMask dead = 0;
  for (const PlannedNode& node : plan.nodes) {
    if (node.group.empty() || (!step.empty() && !in_step.contains(node.name))) continue;
    nodes.push_back(&node);
    dead |= node.dead;
  }
  if (dead == 0) return found;
  const bool drop = dropping_pays(plan, nodes, dead);
  found.dropped = drop ? dead : 0;
  found.none_left = channels_of(plan, nodes, found.dropped) == 0;
  for_each_bit(dead, [&](std::uint32_t rail) {
    const RailMask bit = bit_at(rail);
    const auto sick = std::ranges::find_if(
        nodes, [&](const PlannedNode* node) { return has_all(node->dead, bit); });
    found.rails.push_back({plan.rails[rail], (*sick)->name, drop, "", bit});
    for (const PlannedNode& node : plan.nodes) {
      const PlannedPort* port = port_on_rail(node, rail);
      if (port == nullptr) continue;
      found.rails.back().port = port->hca + ":" + std::to_string(port->number);
      break;
    }
  });
  return found;
}

void drop_rails(RailMask lacking, const std::vector<Hca>& hcas, DeadRails& dead, NodePorts& ports) {
  RailMask positions = 0;
  for (DeadRail& rail : dead.rails) {
    if (rail.bit == 0) continue;
    if (!has_all(lacking, rail.bit)) {
      const std::uint32_t position = count_bits((rail.bit - 1) & ~lacking);
      rail.port = ports.names[position];
      if (rail.dropped) positions |= bit_at(position);
      continue;
    }
    // Another node's name for it may mean something else here.
    if (std::ranges::count(ports.names, rail.port) + std::ranges::count(ports.others, rail.port) >
        0) {
      rail.port.clear();
    }
    for (const Hca& hca : hcas) {
      for (const HcaPort& port : hca.ports) {
        if (rail.dropped || is_working(port) || port_name(hca, port) != rail.port) continue;
        dead.down_here.push_back(rail.port);
      }
    }
  }
  leave_out(ports, positions);
}

}  // namespace railyard
