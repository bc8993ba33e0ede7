// The switches of a fabric as a graph.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <string>
#include <unordered_map>
#include <vector>

#include "topo/infer/clusters.h"
#include "topo/infer/description.h"
#include "topo/infer/infer.h"

namespace railyard::inference {

/// The cables from one switch to another.
struct Bundle {
  std::uint32_t peer = 0;
  std::uint16_t cables = 0;
  /// These two leave out cables that are linked but not active.
  std::uint16_t working = 0;
  double gbps = 0;
  /// Those on Ethernet whose rate is not known.
  std::uint16_t unrated = 0;
};

struct WiredSwitch {
  Guid guid{};
  /// Unique.
  std::string name;
  /// Null for a switch that only the previous map has, or whose cables have all been removed.
  const Device* device = nullptr;
  /// The same for all switches that known cables join. Routers do not join them.
  std::uint32_t part = 0;
  /// The same, except that all open parts are assumed to be one subnet.
  std::uint32_t subnet = 0;
  /// Its part has an Ethernet switch that may lead to switches that no table shows.
  bool open = false;
  bool ethernet = false;
  /// The device id. A dump made with -p has none, and the speed of its fastest link stands in.
  std::uint16_t model = 0;
  bool sharp = false;
  /// Its cables to adapters other than SHARP's.
  std::uint16_t adapters = 0;
  /// The same for the chips of a director, and kNone for a switch that stands alone.
  std::uint32_t chassis = kNone;
  /// The name_stem of what the switch calls itself, or the name file calls it.
  std::string stem;
  /// By rising peer, without cables to itself.
  std::vector<Bundle> bundles;
  /// Also those that only the previous map has.
  std::vector<PortName> port_names;

  /// Its own table or those of the switches above it show all of its uplinks.
  bool has_known_uplinks() const { return device != nullptr && !(open && device->partly_known); }
};

struct Wiring {
  const Cabling* fabric = nullptr;
  /// By rising GUID, so that the order of a dump does not matter; then those that are gone.
  std::vector<WiredSwitch> switches;
  /// By position in Cabling::devices; kNone for all but switches.
  std::vector<std::uint32_t> of_device;
  std::unordered_map<Guid, std::uint32_t> of_guid;
  /// Copies of the switches that remove_cables has changed.
  std::deque<Device> edited;

  const WiredSwitch& operator[](std::uint32_t position) const { return switches[position]; }
  std::uint32_t size() const { return static_cast<std::uint32_t>(switches.size()); }
  bool is_present(std::uint32_t position) const {
    return position != kNone && switches[position].device != nullptr;
  }
};

/// Without the links that join the planes of one switch, which carry no job's traffic.
Wiring trace_wiring(const Cabling& fabric, const InferInput& input);

/// Removes each cable for which `unwanted` is true at one of its ends, given as a switch and a
/// port.
void remove_cables(Wiring& wiring, const std::function<bool(std::uint32_t, const Port&)>& unwanted);

/// Active, or from a dump, which does not say.
bool is_working(PortState state);

/// The SHARP engine inside a switch, which the fabric shows as an adapter.
bool is_aggregation_node(const Device& device);

}  // namespace railyard::inference
