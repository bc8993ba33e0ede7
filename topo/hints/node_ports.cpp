#include "topo/hints/node_ports.h"

#include <algorithm>

#include "topo/base/size_limits.h"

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

void name_ports(const std::vector<LocalPort>& found, NodePorts& ports) {
  for (const LocalPort& local : found) {
    ports.names.push_back(port_name(*local.hca, *local.port));
    if (!is_working(*local.port)) ports.fault = ports.names.back() + " is not active";
  }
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
  if (found.empty()) return {.fault = "the node's HCAs are not those in the map"};
  NodePorts ports{.gpu_ports = planned.gpu_ports, .extra_gpus = planned.extra_gpus};
  name_ports(found, ports);
  return ports;
}

NodePorts find_listed_ports(const PairingOverride& line, const std::vector<Hca>& hcas) {
  NodePorts ports;
  std::vector<LocalPort> found;
  for (const std::string& entry : line.hcas) {
    const auto local = find_local_port(
        hcas, [&](const Hca& hca, const HcaPort& port) { return names_port(entry, hca, port); });
    if (!local) return {.fault = "the node has no " + entry};
    const std::size_t position = std::ranges::find(found, *local) - found.begin();
    if (position == found.size()) found.push_back(*local);
    ports.gpu_ports.emplace_back(position);
  }
  if (found.empty()) return {.fault = "the node has no HCA"};
  if (found.size() > kMaxRails) return {.fault = "NCCL takes no more than 32 ports"};
  name_ports(found, ports);
  return ports;
}

}  // namespace railyard
