#include "topo/source/lldp/ethernet.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>

#include "topo/base/error.h"
#include "topo/base/strings.h"
#include "topo/source/lldp/network.h"

namespace railyard {
namespace lldp {
namespace {

/// The numbers that ports get from their names are below this, which leaves room for clashes.
constexpr std::uint32_t kPortNumbers = 50'000;

/// It follows from the name alone, so that it lasts while other ports come and go: swp12 is 12 and
/// Ethernet12/1 is 1201.
std::uint16_t number_of_port(std::string_view name) {
  std::string digits(name);
  std::ranges::replace_if(
      digits, [](char c) { return c < '0' || c > '9'; }, ' ');
  const std::vector<std::string_view> runs = split(digits, " ");
  if (runs.empty() || runs.size() > 3) return index_of(guid_for_name(name)) % kPortNumbers;
  std::uint64_t number = 0;
  for (const std::string_view run : runs) {
    number = number * 100 + parse_number<std::uint32_t>(run).value_or(0);
  }
  return number % kPortNumbers;
}

/// What the interfaces of one card have in common, going by their names: ens1f0np0 and ens1f1np1,
/// eth_r0_p0 and eth_r0_p1, or rail0a and rail0b.
std::string card_in_name(std::string name) {
  const auto is_digit = [](char c) { return c >= '0' && c <= '9'; };
  for (const std::string_view mark : {"np", "d", "f", "plane", "p", ""}) {
    const std::size_t length = mark.size() + 1;
    if (name.size() <= length || name.compare(name.size() - length, mark.size(), mark) != 0) {
      continue;
    }
    if (mark.empty() ? name.back() < 'a' || name.back() > 'd' : !is_digit(name.back())) continue;
    const std::size_t last = name.find_last_not_of("_-", name.size() - length - 1);
    if (last != std::string::npos && is_digit(name[last])) name.resize(last + 1);
  }
  return name;
}

std::string card_of(const Link& link) {
  if (!link.roce) return link.bond.empty() ? card_in_name(link.near_port) : "bond " + link.bond;
  const Hca& hca = *link.roce->hca;
  const std::string& bus_id = hca.physical_function.empty() ? hca.bus_id : hca.physical_function;
  return bus_id.empty() ? hca.name : bus_id.substr(0, bus_id.rfind('.'));
}

class CablingWriter {
 public:
  explicit CablingWriter(const Network& network)
      : network_(network), devices_(network.boxes.size(), kNone) {}

  Cabling write() && {
    for (const Link& link : network_.links) {
      const std::uint32_t far = switch_for(link.far);
      Port near{.rate = ethernet_rate(link.gbps), .state = PortState::Active, .stale = link.stale};
      Port back = near;
      near.peer = far;
      near.peer_port = back.number = name_port(far, link.far_port);
      if (network_.is_host(link.near)) {
        back.peer = adapter_for(link, near);
      } else {
        back.peer = switch_for(link.near);
        near.number = name_port(back.peer, link.near_port);
      }
      back.peer_port = near.number;
      insert_port(fabric_.devices[back.peer], near);
      insert_port(fabric_.devices[far], back);
    }
    for (Device& device : fabric_.devices) {
      std::ranges::sort(device.port_names, {}, &PortName::number);
    }
    return std::move(fabric_);
  }

 private:
  std::uint32_t add(Device device) {
    if (fabric_.devices.size() == kMaxDevices) {
      throw InputError(fmt::format("the LLDP tables have more than {} devices", kMaxDevices));
    }
    device.ethernet = true;
    fabric_.devices.push_back(std::move(device));
    return fabric_.devices.size() - 1;
  }

  std::uint32_t switch_for(std::uint32_t position) {
    if (devices_[position] != kNone) return devices_[position];
    const Box& box = network_.boxes[position];
    return devices_[position] = add({.guid = box.switch_guid(),
                                     .description = box.switch_name(),
                                     .partly_known = box.table == nullptr});
  }

  std::uint16_t name_port(std::uint32_t position, const std::string& name) {
    Device& device = fabric_.devices[position];
    if (device.ports.size() >= kMaxLldpNeighbors) {
      throw InputError(printable(fmt::format("the switch {} has more than {} cables",
                                             device.description, kMaxLldpNeighbors)));
    }
    std::uint16_t number = number_of_port(name);
    while (find_port(device, number) != nullptr) ++number;
    device.port_names.push_back({number, name});
    return number;
  }

  /// Gives `port` its number and GUID. The cables of a bond are planes of one port.
  std::uint32_t adapter_for(const Link& link, Port& port) {
    const std::string& host = network_.boxes[link.near].name;
    port.number = 1;
    port.guid = interface_guid(host, link.near_port);
    if (link.roce) {
      port.number = link.roce->number;
      if (link.roce->guid() != Guid{}) port.guid = link.roce->guid();
    } else if (link.recalled != nullptr) {
      port.number = link.recalled->hca_port;
      port.guid = link.recalled->guid;
    }
    std::string description = host + " " + link.device();
    return add({.kind = DeviceKind::Adapter,
                .guid = guid_for_name(fmt::format("{}:{}", description, port.number)),
                .system_guid = guid_for_name(card_of(link)),
                .description = std::move(description)});
  }

  const Network& network_;
  Cabling fabric_;
  /// By box, a position in the fabric's devices.
  std::vector<std::uint32_t> devices_;
};

}  // namespace
}  // namespace lldp

EthernetScan scan_ethernet(std::span<const LldpTable> tables, const InferInput& input,
                           const std::unordered_set<std::string>& unreachable) {
  const bool was_mapped =
      input.previous != nullptr && std::ranges::any_of(input.previous->switches, &Switch::ethernet);
  if (tables.empty() && !was_mapped && std::ranges::none_of(input.inventories, has_ethernet_links))
    return {};
  lldp::Network network = lldp::gather_sightings(tables, input, unreachable);
  assign_roles(network);
  join_sightings(network, input);
  drop_management(network, input.settings);
  const auto is_of_host = [&](const lldp::Link& link) { return network.is_host(link.near); };
  if (std::ranges::none_of(network.links, is_of_host)) network.links.clear();
  return {lldp::CablingWriter(network).write(), std::move(network.warnings),
          std::move(network.left_out)};
}

bool is_usual_port_name(std::string_view name) {
  static const std::set<std::string> usual{
      "a",     "b",        "bond", "d",    "em",   "en", "eno",        "enp",  "ens", "et",
      "eth",   "ethernet", "etp",  "f",    "ge",   "ma", "management", "mgmt", "np",  "p",
      "plane", "r",        "rail", "rdma", "roce", "s",  "swp",        "v",    "xe"};
  return name.find(':') == name.npos && std::ranges::count(name, '.') < 2 &&
         std::ranges::all_of(lldp::words_in(name),
                             [](const std::string& word) { return usual.contains(word); });
}

std::unordered_set<std::string> lldp_switch_names(std::span<const LldpTable> tables,
                                                  const InferInput& input) {
  lldp::Network network = lldp::gather_sightings(tables, input, {});
  assign_roles(network);
  std::unordered_set<std::string> names;
  for (const lldp::Sighting& one : network.sightings) {
    if (!network.is_host(one.to)) names.insert(one.entry->neighbor.name);
    if (!network.is_host(one.from)) names.insert(network.boxes[one.from].name);
  }
  return names;
}

}  // namespace railyard
