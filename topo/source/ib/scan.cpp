#include "topo/source/ib/scan.h"

#include <endian.h>
#include <fmt/format.h>
#include <infiniband/ibnetdisc.h>
#include <infiniband/mad.h>
#include <infiniband/umad.h>

#include <algorithm>
#include <array>
#include <bit>
#include <memory>
#include <stdexcept>
#include <thread>
#include <tuple>
#include <type_traits>
#include <unordered_map>
#include <unordered_set>

#include "topo/base/process.h"
#include "topo/base/strings.h"

namespace railyard {

auto members_of(LocalPort& port) {
  return std::tie(port.hca, port.number, port.guid, port.sm_disabled, port.linked);
}

// The others are Ethernet's.
auto members_of(Device& device) {
  return std::tie(device.kind, device.guid, device.system_guid, device.vendor_id, device.device_id,
                  device.description, device.port_count, device.ports, device.routing);
}

namespace {

// The management libraries stay out of the calling process

/// Calls copy(address, size) on the bytes of a value, to write or to read them. Both ends are the
/// same program, so the layout needs no care. A record with strings or vectors needs a members_of
/// that ties its members.
template <typename Value>
void copy_value(Value& value, const auto& copy) {
  if constexpr (std::is_trivially_copyable_v<Value>) {
    copy(&value, sizeof value);
  } else if constexpr (requires { value.resize(0); }) {
    std::size_t size = value.size();
    copy_value(size, copy);
    value.resize(size);
    for (auto& element : value) copy_value(element, copy);
  } else {
    std::apply([&](auto&... member) { (copy_value(member, copy), ...); }, members_of(value));
  }
}

/// run_in_child for work that returns any value that copy_value takes.
auto compute_in_child(const auto& work, std::chrono::milliseconds deadline) {
  const auto work_to_bytes = [&] {
    auto result = work();
    std::string bytes;
    copy_value(result, [&](const void* from, std::size_t size) {
      bytes.append(static_cast<const char*>(from), size);
    });
    return bytes;
  };
  const std::string bytes = run_in_child(work_to_bytes, deadline);
  decltype(work()) result;
  std::size_t taken = 0;
  copy_value(result, [&](void* to, std::size_t size) {
    taken += bytes.copy(static_cast<char*>(to), size, taken);
  });
  return result;
}

using MadPort = std::unique_ptr<ibmad_port, void (*)(ibmad_port*)>;

/// Null if it cannot be opened. It sends each query only once.
MadPort open_mad_port(const LocalPort& via, int management_class) {
  std::string hca = via.hca;
  MadPort port(mad_rpc_open_port(hca.data(), via.number, &management_class, 1), mad_rpc_close_port);
  // The library counts the first try as one.
  if (port) mad_rpc_set_retries(port.get(), 1);
  return port;
}

// The scan

constexpr unsigned kPhysicalLinkUp = 5;
constexpr std::uint32_t kHasExtendedSpeeds = 0x4000;
constexpr std::uint32_t kHasCapabilityMask2 = 0x8000;
constexpr std::uint32_t kHasExtendedSpeeds2 = 0x800;

std::uint32_t mad_field(std::span<const std::uint8_t> attribute, MAD_FIELDS field) {
  return mad_get_field(const_cast<std::uint8_t*>(attribute.data()), 0, field);
}

// PortInfo gives a width or a speed as one bit. `values` are in the order of those bits.
template <typename Value>
Value value_of_bit(std::uint32_t bit, std::initializer_list<Value> values) {
  const std::size_t position = std::countr_zero(bit);
  return std::has_single_bit(bit) && position < values.size() ? values.begin()[position] : Value{};
}

// LinkSpeedExtActive2 is bits 449 and 450, read here by hand because older releases of libibmad
// have no name for it.
bool runs_at_xdr(PortInfo port, PortInfo capabilities) {
  return (mad_field(capabilities, IB_PORT_CAPMASK_F) & kHasCapabilityMask2) != 0 &&
         (mad_field(capabilities, IB_PORT_CAPMASK2_F) & kHasExtendedSpeeds2) != 0 &&
         (port[56] >> 5 & 3) == 1;
}

Speed speed_of(PortInfo port, PortInfo capabilities, PortInfo mellanox) {
  using enum Speed;
  if ((mad_field(capabilities, IB_PORT_CAPMASK_F) & kHasExtendedSpeeds) != 0) {
    if (runs_at_xdr(port, capabilities)) return XDR;
    const std::uint32_t extended = mad_field(port, IB_PORT_LINK_SPEED_EXT_ACTIVE_F);
    if (extended != 0) return value_of_bit(extended, {FDR, EDR, HDR, NDR});
  }
  const bool fdr10 = (mad_field(mellanox, IB_MLNX_EXT_PORT_LINK_SPEED_ACTIVE_F) & 1) != 0;
  return value_of_bit(mad_field(port, IB_PORT_LINK_SPEED_ACTIVE_F),
                      {SDR, DDR, fdr10 ? FDR10 : QDR});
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

// This host's InfiniBand ports, by name in natural order.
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

// Traffic has a choice of ways where it leaves a leaf.
bool is_worth_asking(const Device& device, const std::vector<Device>& devices) {
  constexpr std::uint32_t kMellanox = 0x2c9;
  const auto cables_to = [&](DeviceKind kind) {
    return std::ranges::count(device.ports, kind,
                              [&](const Port& port) { return devices[port.peer].kind; });
  };
  // A spine may have one adapter too, its SHARP engine.
  return device.kind == DeviceKind::Switch && device.vendor_id == kMellanox &&
         cables_to(DeviceKind::Switch) > 0 && cables_to(DeviceKind::Adapter) > 1;
}

// Reads Mellanox's AdaptiveRoutingInfo, by directed route. A refusal says no more than silence: it
// may come from a switch that is too old to adapt, or from one that will not tell.
Routing ask_routing(ib_portid_t route, const ibmad_port& local) {
  constexpr unsigned kAdaptiveRoutingInfo = 0xff20;
  constexpr unsigned kTimeoutMs = 200;
  std::uint8_t info[IB_SMP_DATA_SIZE] = {};
  if (smp_query_via(info, &route, kAdaptiveRoutingInfo, 0, kTimeoutMs, &local) == nullptr) {
    return Routing::Unknown;
  }
  const bool enabled = (info[3] & 0x01) != 0;
  // It can be enabled for no service level at all, only to steer around failed links.
  const bool by_level = (info[0] & 0x10) != 0;
  const bool on_some_level = !by_level || info[8] != 0 || info[9] != 0;
  return enabled && on_some_level ? Routing::Adaptive : Routing::Static;
}

// A subnet manager routes its whole subnet in one way, so a few leaves tell. Each is asked once.
void ask_leaves(const LocalPort& via, const ScanOptions& options,
                std::span<ibnd_node_t* const> nodes, std::vector<Device>& devices) {
  constexpr int kMostAsked = 3;
  const MadPort local = open_mad_port(via, IB_SMI_DIRECT_CLASS);
  if (!local) return;
  smp_mkey_set(local.get(), options.m_key);
  int asked = 0;
  for (std::size_t i = 0; i < devices.size() && asked < kMostAsked; ++i) {
    if (!is_worth_asking(devices[i], devices)) continue;
    ++asked;
    devices[i].routing = ask_routing(nodes[i]->path_portid, *local);
    if (devices[i].routing == Routing::Adaptive) return;
  }
}

// In the order of their GUIDs.
std::vector<Device> discover_subnet(const LocalPort& via, const ScanOptions& options) {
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
  std::vector<Device> devices;
  devices.reserve(nodes.size());
  for (ibnd_node_t* node : nodes) devices.push_back(to_device(*node, positions));
  ask_leaves(via, options, nodes, devices);
  return devices;
}

// Of the two devices that show one port of a planarized HCA, that with this flag. On any other HCA,
// the port itself.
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

// Ports' counters

constexpr int kCounterTimeoutMs = 500;
// Beyond the budget, for the last query and for opening the port.
constexpr std::chrono::seconds kCounterGrace{10};

// Indexed by ErrorCounter.
constexpr std::array<MAD_FIELDS, kErrorCounters> kNarrowFields{
    IB_PC_ERR_SYM_F,      IB_PC_LINK_RECOVERS_F,  IB_PC_LINK_DOWNED_F,   IB_PC_ERR_RCV_F,
    IB_PC_XMT_DISCARDS_F, IB_PC_ERR_LOCALINTEG_F, IB_PC_ERR_EXCESS_OVR_F};
constexpr std::array<MAD_FIELDS, kErrorCounters> kWideFields{
    IB_PC_EXT_ERR_SYM_F,       IB_PC_EXT_LINK_RECOVERS_F, IB_PC_EXT_LINK_DOWNED_F,
    IB_PC_EXT_ERR_RCV_F,       IB_PC_EXT_XMT_DISCARDS_F,  IB_PC_EXT_ERR_LOCALINTEG_F,
    IB_PC_EXT_ERR_EXCESS_OVR_F};
// IsAdditionalPortCountersExtendedSupported, in CapabilityMask2.
constexpr std::uint32_t kHasWideErrorCounters = 1U << 1;
// In CapabilityMask: IsExtendedWidthSupported with or without the IETF's counters, and
// PortCountersXmitWaitSupported.
constexpr std::uint32_t kHasWideDataCounters = 1U << 9 | 1U << 10;
constexpr std::uint32_t kHasWaitCounter = 1U << 12;

class CounterReader {
 public:
  using Clock = std::chrono::steady_clock;

  CounterReader(const LocalPort& via, std::uint32_t per_second)
      : local_(open_mad_port(via, IB_PERFORMANCE_CLASS)),
        gap_(std::chrono::nanoseconds(std::chrono::seconds(1)) / per_second) {
    if (!local_) throw std::runtime_error("libibmad could not open the port");
  }

  Clock::time_point next_query() const { return std::max(next_, Clock::now()); }

  std::optional<PortReading> read(PortAddress address) {
    const auto [known, is_new] = devices_.try_emplace(address.lid);
    Agent& agent = known->second;
    if (is_new) {
      agent.silent = !query(address, CLASS_PORT_INFO);
      agent.wide = (mad_get_field(reply_, 0, IB_CPI_CAPMASK2_F) & kHasWideErrorCounters) != 0;
      agent.capabilities = mad_get_field(reply_, 0, IB_CPI_CAPMASK_F);
    }
    // A silent switch must cost one timeout, not one for each port.
    agent.silent = agent.silent ||
                   !query(address, agent.wide ? IB_GSI_PORT_COUNTERS_EXT : IB_GSI_PORT_COUNTERS);
    if (agent.silent) return std::nullopt;
    CounterReading errors{.wide = agent.wide};
    for (std::size_t i = 0; i < kErrorCounters; ++i) {
      errors.counts[i] = agent.wide ? mad_get_field64(reply_, 0, kWideFields[i])
                                    : mad_get_field(reply_, 0, kNarrowFields[i]);
    }
    return PortReading{errors, read_traffic(address, agent)};
  }

 private:
  struct Agent {
    bool wide = false;
    bool silent = false;
    std::uint32_t capabilities = 0;
  };

  /// The reply has the port's error counters. The 32-bit data counters beside those are of no use,
  /// since a fast link fills them within a second.
  std::optional<TrafficCount> read_traffic(PortAddress address, const Agent& agent) {
    std::optional<std::uint64_t> waits;
    if ((agent.capabilities & kHasWaitCounter) != 0) {
      waits = agent.wide ? mad_get_field64(reply_, 0, IB_PC_EXT_XMT_WAIT_F)
                         : mad_get_field(reply_, 0, IB_PC_XMT_WAIT_F);
    }
    if (!agent.wide) {
      const bool ask = address.traffic_is_due && (agent.capabilities & kHasWideDataCounters) != 0;
      if (!ask || !query(address, IB_GSI_PORT_COUNTERS_EXT)) return std::nullopt;
    }
    return traffic_count(mad_get_field64(reply_, 0, IB_PC_EXT_XMT_BYTES_F),
                         mad_get_field64(reply_, 0, IB_PC_EXT_RCV_BYTES_F), waits);
  }

  bool query(PortAddress address, unsigned attribute) {
    std::this_thread::sleep_until(next_);
    // Time lost to a slow answer is not made up in a burst.
    next_ = std::max(next_ + gap_, Clock::now());
    ib_portid_t target{};
    ib_portid_set(&target, address.lid, 0, 0);
    // The request goes out from this buffer too.
    std::ranges::fill(reply_, 0);
    return pma_query_via(reply_, &target, address.port, kCounterTimeoutMs, attribute,
                         local_.get()) != nullptr;
  }

  MadPort local_;
  std::chrono::nanoseconds gap_;
  Clock::time_point next_ = Clock::now();
  std::unordered_map<std::uint16_t, Agent> devices_;
  std::uint8_t reply_[1024] = {};
};

}  // namespace

LinkRate active_link_rate(PortInfo port, PortInfo capabilities, PortInfo mellanox) {
  const std::uint32_t width = mad_field(port, IB_PORT_LINK_WIDTH_ACTIVE_F);
  return {value_of_bit<std::uint8_t>(width, {1, 4, 8, 12, 2}),
          speed_of(port, capabilities, mellanox)};
}

Scan scan_fabric(const ScanOptions& options) {
  std::vector<LocalPort> ports;
  try {
    ports = compute_in_child(local_ports, options.deadline);
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(fmt::format("cannot list the InfiniBand ports: {}", error.what()));
  }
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
      parts.push_back(
          {compute_in_child([&] { return discover_subnet(via, options); }, options.deadline)});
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

std::vector<std::optional<PortReading>> read_port_counters(const LocalPort& via,
                                                           std::span<const PortAddress> ports,
                                                           std::uint32_t per_second,
                                                           std::chrono::milliseconds budget) {
  const auto read_all = [&] {
    CounterReader reader(via, per_second);
    const auto end = CounterReader::Clock::now() + budget;
    std::vector<std::optional<PortReading>> readings;
    for (const PortAddress& address : ports) {
      if (reader.next_query() >= end) break;
      readings.push_back(reader.read(address));
    }
    return readings;
  };
  return compute_in_child(read_all, budget + kCounterGrace);
}

}  // namespace railyard
