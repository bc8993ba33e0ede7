#include "topo/hints/node_ports.h"

#include <algorithm>

#include "topo/base/size_limits.h"
#include "topo/base/strings.h"
#include "topo/model/inventory_queries.h"
#include "topo/model/roce.h"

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

/// Empty unless all are found and have the right GUIDs.
template <typename IsCalled>
std::vector<LocalPort> resolve_ports(const PlannedNode& planned, const std::vector<Hca>& hcas,
                                     IsCalled is_called) {
  std::vector<LocalPort> found;
  std::vector<Guid> guids;
  for (const PlannedPort& wanted : planned.ports) {
    const auto local = find_local_port(hcas, [&](const Hca& hca, const HcaPort& port) {
      return port.number == wanted.number && is_called(hca, wanted.hca);
    });
    if (!local) return {};
    found.push_back(*local);
    guids.push_back(local->port->guid);
  }
  if (guid_digest(guids) != planned.digest) return {};
  return found;
}

/// A map made from LLDP tables alone knows a port by its interface, and has made up its GUID.
std::vector<LocalPort> resolve_interfaces(const PlannedNode& planned,
                                          const std::vector<Hca>& hcas) {
  std::vector<LocalPort> found;
  std::vector<Guid> guids;
  for (const PlannedPort& wanted : planned.ports) {
    const auto local = find_local_port(
        hcas, [&](const Hca&, const HcaPort& port) { return port.netdev == wanted.hca; });
    if (!local) return {};
    found.push_back(*local);
    guids.push_back(interface_guid(planned.name, wanted.hca));
  }
  if (guid_digest(guids) != planned.digest) return {};
  return found;
}

bool all_ethernet(const std::vector<LocalPort>& found) {
  return !found.empty() && std::ranges::all_of(found, [](const LocalPort& local) {
    return local.port->link_layer == LinkLayer::Ethernet;
  });
}

void name_ports(const std::vector<LocalPort>& found, NodePorts& ports) {
  for (const LocalPort& local : found) {
    ports.names.push_back(port_name(*local.hca, *local.port));
    if (!is_working(*local.port)) ports.inactive.push_back(ports.names.back());
  }
  ports.ethernet = all_ethernet(found);
  if (ports.inactive.size() < ports.names.size()) return;
  ports.fault = ports.names.back() + " is not active";
  ports.changed = true;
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
  auto found = resolve_ports(
      planned, hcas, [](const Hca& hca, const std::string& name) { return hca.name == name; });
  if (found.empty()) {
    // A map made without inventories knows an HCA by its description, such as "gpu01 HCA-1".
    found = resolve_ports(planned, hcas, [](const Hca& hca, const std::string& word) {
      return hca.description.ends_with(" " + word);
    });
  }
  if (found.empty()) found = resolve_interfaces(planned, hcas);
  if (found.empty()) {
    return {.fault = "the node's HCAs are not those in the map", .changed = !hcas.empty()};
  }
  NodePorts ports;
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

NodePorts find_listed_ports(const PairingOverride& line, const std::vector<Hca>& hcas,
                            const std::vector<std::uint8_t>& positions) {
  NodePorts ports;
  std::vector<LocalPort> found;
  for (const std::string& entries : entries_by_index(line, positions)) {
    std::vector<std::size_t>& own = ports.gpu_ports.emplace_back();
    for (const std::string_view entry : split(entries, "+")) {
      const std::vector<LocalPort> named = ports_of_entry(entry, hcas);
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

}  // namespace railyard
