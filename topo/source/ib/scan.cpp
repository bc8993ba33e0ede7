#include "topo/source/ib/scan.h"

#include <endian.h>
#include <fmt/format.h>
#include <infiniband/ibnetdisc.h>
#include <infiniband/umad.h>

#include <algorithm>
#include <memory>
#include <stdexcept>
#include <unordered_map>
#include <unordered_set>

#include "topo/base/strings.h"
#include "topo/source/ib/child.h"

namespace railyard {
namespace {

std::vector<LocalPort> list_ports_in_child(const ScanOptions& options) {
  const auto list = [] {
    std::string bytes;
    for (const LocalPort& port : local_ports()) {
      pack(bytes, port.hca);
      pack(bytes, port.number);
      pack(bytes, port.guid);
      pack(bytes, port.sm_disabled);
      pack(bytes, port.linked);
    }
    return bytes;
  };
  std::string answer;
  try {
    answer = run_in_child(list, options.deadline);
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(fmt::format("cannot list the InfiniBand ports: {}", error.what()));
  }
  std::vector<LocalPort> ports;
  for (std::string_view bytes = answer; !bytes.empty();) {
    LocalPort& port = ports.emplace_back();
    unpack(bytes, port.hca);
    unpack(bytes, port.number);
    unpack(bytes, port.guid);
    unpack(bytes, port.sm_disabled);
    unpack(bytes, port.linked);
  }
  return ports;
}

std::string pack_fabric(const Cabling& fabric) {
  std::string bytes;
  for (const Device& device : fabric.devices) {
    pack(bytes, device.kind);
    pack(bytes, device.guid);
    pack(bytes, device.system_guid);
    pack(bytes, device.vendor_id);
    pack(bytes, device.device_id);
    pack(bytes, device.description);
    pack(bytes, device.port_count);
    pack(bytes, device.ports.size());
    for (const Port& port : device.ports) pack(bytes, port);
  }
  return bytes;
}

Cabling unpack_fabric(std::string_view bytes) {
  Cabling fabric;
  while (!bytes.empty()) {
    Device& device = fabric.devices.emplace_back();
    unpack(bytes, device.kind);
    unpack(bytes, device.guid);
    unpack(bytes, device.system_guid);
    unpack(bytes, device.vendor_id);
    unpack(bytes, device.device_id);
    unpack(bytes, device.description);
    unpack(bytes, device.port_count);
    std::size_t ports = 0;
    unpack(bytes, ports);
    device.ports.resize(ports);
    for (Port& port : device.ports) unpack(bytes, port);
  }
  return fabric;
}

// The port itself where it has no such twin.
const LocalPort& twin_of(const LocalPort& port, bool sm_disabled,
                         const std::vector<LocalPort>& ports) {
  const auto twin = std::ranges::find_if(ports, [&](const LocalPort& other) {
    return other.guid == port.guid && other.sm_disabled == sm_disabled;
  });
  return port.sm_disabled == sm_disabled || twin == ports.end() ? port : *twin;
}

Subnet subnet_of(const Cabling& fabric, const LocalPort& via) {
  Subnet subnet{.via = via};
  for (const Device& device : fabric.devices) {
    if (device.kind == DeviceKind::Switch) subnet.switches.push_back(device.guid);
  }
  return subnet;
}

}  // namespace

Scan scan_fabric(const ScanOptions& options) {
  const std::vector<LocalPort> ports = list_ports_in_child(options);
  if (std::ranges::none_of(ports, &LocalPort::linked)) {
    throw std::runtime_error(
        "this host has no InfiniBand port with a link; check ibstat, or run on a host that has "
        "one");
  }
  Scan scan;
  std::vector<Cabling> parts;
  std::unordered_set<Guid> reached;
  for (const LocalPort& via : ports) {
    if (!via.linked || reached.contains(via.guid) || &twin_of(via, false, ports) != &via) continue;
    try {
      parts.push_back(unpack_fabric(run_in_child(
          [&] { return pack_fabric(discover_subnet(via, options)); }, options.deadline)));
    } catch (const std::runtime_error& error) {
      scan.warnings.push_back(
          fmt::format("cannot scan through {} port {}: {}", via.hca, via.number, error.what()));
      continue;
    }
    scan.subnets.push_back(subnet_of(parts.back(), twin_of(via, true, ports)));
    for (const Device& device : parts.back().devices) {
      for (const Port& port : device.ports) reached.insert(port.guid);
    }
  }
  if (parts.empty()) {
    throw std::runtime_error(fmt::format(
        "{}; a scan needs root and the module ib_umad, so see whether ibnetdiscover works",
        fmt::join(scan.warnings, "; ")));
  }
  for (const LocalPort& port : ports) {
    if (!reached.contains(port.guid)) scan.idle_ports.push_back(port);
  }
  scan.fabric = merge_cablings(std::move(parts));
  return scan;
}

namespace {

constexpr unsigned kPhysicalLinkUp = 5;
constexpr std::uint32_t kHasExtendedSpeeds = 0x4000;
constexpr std::uint32_t kHasCapabilityMask2 = 0x8000;
constexpr std::uint32_t kHasExtendedSpeeds2 = 0x800;

std::uint32_t mad_field(std::span<const std::uint8_t> attribute, MAD_FIELDS field) {
  return mad_get_field(const_cast<std::uint8_t*>(attribute.data()), 0, field);
}

std::uint8_t lanes_of(PortInfo port) {
  switch (mad_field(port, IB_PORT_LINK_WIDTH_ACTIVE_F)) {
    case 1:
      return 1;
    case 2:
      return 4;
    case 4:
      return 8;
    case 8:
      return 12;
    case 16:
      return 2;
    default:
      return 0;
  }
}

// LinkSpeedExtActive2 is bits 449 and 450, read here by hand because older releases of libibmad
// have no name for it.
bool runs_at_xdr(PortInfo port, PortInfo capabilities) {
  return (mad_field(capabilities, IB_PORT_CAPMASK_F) & kHasCapabilityMask2) != 0 &&
         (mad_field(capabilities, IB_PORT_CAPMASK2_F) & kHasExtendedSpeeds2) != 0 &&
         (port[56] >> 5 & 3) == 1;
}

Speed speed_of(PortInfo port, PortInfo capabilities, PortInfo mellanox) {
  if ((mad_field(capabilities, IB_PORT_CAPMASK_F) & kHasExtendedSpeeds) != 0) {
    if (runs_at_xdr(port, capabilities)) return Speed::XDR;
    switch (mad_field(port, IB_PORT_LINK_SPEED_EXT_ACTIVE_F)) {
      case 0:
        break;
      case 1:
        return Speed::FDR;
      case 2:
        return Speed::EDR;
      case 4:
        return Speed::HDR;
      case 8:
        return Speed::NDR;
      default:
        return Speed::Unknown;
    }
  }
  const bool fdr10 = (mad_field(mellanox, IB_MLNX_EXT_PORT_LINK_SPEED_ACTIVE_F) & 1) != 0;
  switch (mad_field(port, IB_PORT_LINK_SPEED_ACTIVE_F)) {
    case 1:
      return Speed::SDR;
    case 2:
      return Speed::DDR;
    case 4:
      return fdr10 ? Speed::FDR10 : Speed::QDR;
    default:
      return Speed::Unknown;
  }
}

// Unknown for a port whose PortInfo was lost on the way, and which is all zeros therefore.
PortState state_of(const ibnd_port_t& port) {
  const std::uint32_t state = mad_field(port.info, IB_PORT_STATE_F);
  return state <= index_of(PortState::Active) ? static_cast<PortState>(state) : PortState::Unknown;
}

LinkRate rate_of(const ibnd_port_t& port) {
  const ibnd_port_t* capable = port.node->type == IB_NODE_SWITCH ? port.node->ports[0] : &port;
  if (capable == nullptr || state_of(*capable) == PortState::Unknown) return {};
  return active_link_rate(port.info, capable->info, port.ext_info);
}

// As ibnetdiscover cleans it.
std::string description_of(const ibnd_node_t& node) {
  std::string text(node.nodedesc, strnlen(node.nodedesc, IB_SMP_DATA_SIZE));
  std::replace_if(
      text.begin(), text.end(), [](char c) { return c < ' ' || c > '~'; }, ' ');
  return std::string(trim(text));
}

DeviceKind kind_of(const ibnd_node_t& node) {
  if (node.type == IB_NODE_SWITCH) return DeviceKind::Switch;
  return node.type == IB_NODE_ROUTER ? DeviceKind::Router : DeviceKind::Adapter;
}

using NodePositions = std::unordered_map<const ibnd_node_t*, std::uint32_t>;

Port to_port(const ibnd_port_t& port, const NodePositions& positions) {
  const ibnd_port_t& remote = *port.remoteport;
  const bool on_switch = port.node->type == IB_NODE_SWITCH;
  // One lost packet must not make a link look slow: the other end knows the rate too.
  const LinkRate own_rate = rate_of(port);
  return {.number = static_cast<std::uint16_t>(port.portnum),
          .guid = on_switch ? Guid{} : Guid{port.guid},
          .lid = on_switch ? port.node->smalid : port.base_lid,
          .rate = own_rate.lanes != 0 ? own_rate : rate_of(remote),
          .state = state_of(port) != PortState::Unknown ? state_of(port) : state_of(remote),
          .peer = positions.at(remote.node),
          .peer_port = static_cast<std::uint16_t>(remote.portnum)};
}

Device to_device(ibnd_node_t& node, const NodePositions& positions) {
  Device device{.kind = kind_of(node),
                .guid = Guid{node.guid},
                .system_guid = Guid{mad_get_field64(node.info, 0, IB_NODE_SYSTEM_GUID_F)},
                .vendor_id = mad_field(node.info, IB_NODE_VENDORID_F),
                .device_id = static_cast<std::uint16_t>(mad_field(node.info, IB_NODE_DEVID_F)),
                .description = description_of(node),
                .port_count = static_cast<std::uint16_t>(node.numports)};
  for (int number = 1; number <= node.numports; ++number) {
    const ibnd_port_t* port = node.ports[number];
    if (port != nullptr && port->remoteport != nullptr) {
      device.ports.push_back(to_port(*port, positions));
    }
  }
  return device;
}

void add_ports(const char* hca, std::vector<LocalPort>& ports) {
  constexpr std::uint32_t kIsSmDisabled = 0x400;
  umad_ca_t adapter{};
  if (umad_get_ca(hca, &adapter) < 0) return;
  const std::unique_ptr<umad_ca_t, int (*)(umad_ca_t*)> owner(&adapter, umad_release_ca);
  for (const umad_port_t* port : adapter.ports) {
    if (port == nullptr) continue;
    // libibumad says "IB" where sysfs does not name the link layer.
    const std::string_view layer = port->link_layer;
    if (layer != "InfiniBand" && layer != "IB") continue;
    ports.push_back({hca, static_cast<std::uint16_t>(port->portnum), Guid{be64toh(port->port_guid)},
                     (be32toh(port->capmask) & kIsSmDisabled) != 0,
                     port->phys_state == kPhysicalLinkUp});
  }
}

}  // namespace

LinkRate active_link_rate(PortInfo port, PortInfo capabilities, PortInfo mellanox) {
  return {lanes_of(port), speed_of(port, capabilities, mellanox)};
}

std::vector<LocalPort> local_ports() {
  const std::unique_ptr<umad_device_node, void (*)(umad_device_node*)> devices(
      umad_get_ca_device_list(), umad_free_ca_device_list);
  std::vector<LocalPort> ports;
  for (const umad_device_node* device = devices.get(); device != nullptr; device = device->next) {
    add_ports(device->ca_name, ports);
  }
  std::stable_sort(ports.begin(), ports.end(), [](const LocalPort& a, const LocalPort& b) {
    return natural_less(a.hca, b.hca);
  });
  return ports;
}

Cabling discover_subnet(const LocalPort& via, const ScanOptions& options) {
  ibnd_config_t config{
      .max_smps = options.packets_in_flight, .flags = IBND_CONFIG_MLX_EPI, .mkey = options.m_key};
  std::string hca = via.hca;
  const std::unique_ptr<ibnd_fabric_t, void (*)(ibnd_fabric_t*)> found(
      ibnd_discover_fabric(hca.data(), via.number, nullptr, &config), ibnd_destroy_fabric);
  if (!found) throw std::runtime_error("libibnetdisc could not open the port, or lost the subnet");

  std::vector<ibnd_node_t*> nodes;
  for (ibnd_node_t* node = found->nodes; node != nullptr; node = node->next) nodes.push_back(node);
  if (nodes.size() < 2) throw std::runtime_error("nothing answers beyond this port");
  std::sort(nodes.begin(), nodes.end(),
            [](const ibnd_node_t* a, const ibnd_node_t* b) { return a->guid < b->guid; });
  NodePositions positions;
  for (const ibnd_node_t* node : nodes) positions.emplace(node, positions.size());
  Cabling fabric;
  fabric.devices.reserve(nodes.size());
  for (ibnd_node_t* node : nodes) fabric.devices.push_back(to_device(*node, positions));
  return fabric;
}

}  // namespace railyard
