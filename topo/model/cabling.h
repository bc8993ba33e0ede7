// The fabric as discovered, before any inference. Live scans, dumps, LLDP tables, listings and the
// generator all give this.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "topo/model/ids.h"

namespace railyard {

enum class DeviceKind : std::uint8_t { Switch, Adapter, Router };

/// One cabled port. The cable's other end lists this one in turn.
struct Port {
  std::uint16_t number = 0;
  /// An adapter's or router's port GUID. Zero on a switch.
  Guid guid{};
  /// On a switch, the switch's own LID.
  std::uint16_t lid = 0;
  LinkRate rate;
  PortState state = PortState::Unknown;
  /// A position in Cabling::devices.
  std::uint32_t peer = 0;
  std::uint16_t peer_port = 0;
  bool operator==(const Port&) const = default;
};

struct Device {
  DeviceKind kind = DeviceKind::Switch;
  Guid guid{};
  /// Shared by the chips of a director, and on Ethernet by the ports of one card or bond.
  Guid system_guid{};
  std::uint32_t vendor_id = 0;
  std::uint16_t device_id = 0;
  /// Untrusted text that the device chose, trimmed.
  std::string description;
  std::uint16_t port_count = 0;
  /// Cabled ports only, by rising number.
  std::vector<Port> ports;
  bool ethernet = false;
  /// It, or an adapter's host, may have more cables, as where its own LLDP table is not at hand.
  bool partly_known = false;
  /// On Ethernet and in listings, by rising number. An adapter's are its network interfaces.
  std::vector<PortName> port_names;
  /// What a switch says of itself. Only a live scan asks, and only a few in each subnet.
  Routing routing = Routing::Unknown;
  Source source = Source::Scan;
  /// No source shows it, and recall_cables has taken it from the previous map.
  bool recalled = false;

  /// It is in a subnet that the scan cannot see. An Ethernet link is seen by its host even while
  /// its neighbor is silent.
  bool is_unseen() const { return recalled && !ethernet; }
  bool operator==(const Device&) const = default;
};

/// Any number of subnets. A GUID stands once, even where an adapter has ports in two subnets.
struct Cabling {
  std::vector<Device> devices;
  bool operator==(const Cabling&) const = default;
};

/// The cabled port with that number, or null.
const Port* find_port(const Device& device, std::uint16_t number);

/// The other end of a port's cable. Null only in a fabric that is still being read.
inline const Port* far_end(const Cabling& fabric, const Port& port) {
  return find_port(fabric.devices[port.peer], port.peer_port);
}

/// Gives its position. Throws InputError beyond kMaxDevices.
std::uint32_t add_device(Cabling& fabric, Device device);

/// Puts `port` in its place among the device's ports, which must not have its number yet.
void insert_port(Device& device, const Port& port);

/// Gives that device `port`, and the switch that it leads to the cable's other end.
void add_cable(Cabling& fabric, std::uint32_t device, const Port& port);

/// `unwanted` must be true at both ends of a cable. Devices that are left with none go too, since
/// no scan would have found them.
void remove_cables(Cabling& fabric,
                   const std::function<bool(const Device&, const Port&)>& unwanted);

/// One fabric from scans or dumps of several subnets, or of the same one again. A device that
/// stands in several parts gets the ports of all; where they disagree on a cable, the first wins.
Cabling merge_cablings(std::vector<Cabling> parts);

// What a topology file or a table of links says of a fabric. All of its names are untrusted text.

struct ListedSwitch {
  std::string name;
  Guid guid{};
  /// If no trunk leads to it, its uplinks are unknown and not absent.
  bool may_have_uplinks = false;
};

/// A switch's end of a cable.
struct ListedEnd {
  /// A position in Listing::switches.
  std::uint32_t at = 0;
  /// Empty where it is not given.
  std::string port;
};

/// A port on a leaf, known by its host and HCA or else by its GUID. In a NodeTopology it stands for
/// all of the host's ports.
struct ListedPort {
  std::string host;
  std::string hca;
  /// 0 where it is not given.
  std::uint16_t hca_port = 0;
  Guid guid{};
  ListedEnd leaf;
};

struct ListedTrunk {
  ListedEnd a;
  ListedEnd b;
};

/// No two cables have the same port of a switch.
struct Listing {
  Source source = Source::Links;
  std::vector<ListedSwitch> switches;
  std::vector<ListedPort> ports;
  std::vector<ListedTrunk> trunks;
};

}  // namespace railyard
