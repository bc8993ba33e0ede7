// The switches of a fabric as a graph, and the tiers that they form.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <unordered_map>
#include <vector>

#include "topo/infer/algorithms.h"
#include "topo/infer/infer.h"

namespace railyard::inference {

/// A cable, from one switch's side.
struct Cable {
  /// The two port numbers are made up for a trunk of an unseen subnet.
  std::uint16_t port = 0;
  std::uint16_t peer_port = 0;
  /// A position in Wiring::switches, or kNone where it leads to no switch.
  std::uint32_t peer = kNone;
  bool to_host = false;
  bool working = true;
  LinkRate rate;
  /// The router that it leads to, if any.
  Guid router{};
};

/// The cables from one switch to another.
struct Bundle {
  std::uint32_t peer = 0;
  std::uint16_t cables = 0;
  /// Those that are not only linked, but active.
  std::uint16_t working = 0;
};

struct WiredSwitch {
  Guid guid{};
  /// Unique.
  std::string name;
  /// Null for a switch that is gone.
  const Device* device = nullptr;
  /// False for one that has left the fabric, or whose cables have all been removed.
  bool present = true;
  bool ethernet = false;
  bool sharp = false;
  /// The name_stem of what the switch calls itself, or the name file calls it.
  std::string stem;
  std::vector<Cable> cables;
  /// Also those that only the previous map has.
  std::vector<PortName> port_names;

  // The members below follow from the cables.

  /// By rising peer, without cables to itself.
  std::vector<Bundle> bundles;
  /// Its cables to hosts.
  std::uint16_t adapters = 0;
  /// The same for all switches that known cables join. Routers do not join them.
  std::uint32_t part = 0;
  /// The same, except that all open parts are assumed to be one subnet.
  std::uint32_t subnet = 0;
  /// As in Switch. find_groups gives it.
  std::uint32_t routed_network = 0;
  /// Its part has an Ethernet switch that may lead to switches that no table shows.
  bool open = false;
  /// Its subnet has unseen switches.
  bool stale = false;
  /// The device id. A dump made with -p has none, and the speed of its fastest link stands in.
  std::uint16_t model = 0;
  /// The same for the chips of a director, and kNone for a switch that stands alone.
  std::uint32_t chassis = kNone;

  /// The cable in that port, or null.
  const Cable* cable_at(std::uint16_t port) const;
  bool is_cabled_to(std::uint32_t peer) const;
  bool lacks_table() const { return device != nullptr && device->partly_known; }
  bool is_unseen() const { return device != nullptr && device->is_unseen(); }
  Source source() const { return device == nullptr ? Source::Scan : device->source; }
  /// Its own table or those of the switches above it show all of its uplinks.
  bool has_known_uplinks() const {
    return present && source() <= Source::Links && !(open && lacks_table());
  }
};

struct Wiring {
  /// By rising GUID, so that the order of a dump does not matter; then those that are gone.
  std::vector<WiredSwitch> switches;
  std::unordered_map<Guid, std::uint32_t> of_guid;

  const WiredSwitch& operator[](std::uint32_t position) const { return switches[position]; }
  std::uint32_t size() const { return static_cast<std::uint32_t>(switches.size()); }
  /// A fabric has one source.
  Source source() const { return switches.empty() ? Source::Scan : switches.front().source(); }
  bool is_present(std::uint32_t position) const {
    return position != kNone && switches[position].present;
  }
};

/// With the switches of the previous map, and without the links that join the planes of one switch.
Wiring trace_wiring(const Cabling& fabric, const InferInput& input);

/// Removes each cable for which `unwanted` is true at one of its ends.
void remove_cables(Wiring& wiring,
                   const std::function<bool(std::uint32_t, const Cable&)>& unwanted);

/// The SHARP engine inside a switch, which the fabric shows as an adapter.
bool is_aggregation_node(const Device& device);

constexpr std::uint8_t kLeaf = 1;
constexpr std::uint8_t kSpine = 2;
constexpr std::uint8_t kCore = 3;

/// A leaf's cables to a spine of another block.
struct StrayUplink {
  std::uint32_t leaf = 0;
  std::uint32_t spine = 0;
};

/// What the switches of one fabric form.
struct Form {
  /// Never RailOnly, which depends on the nodes.
  Shape shape = Shape::FatTree;
  std::uint32_t tiers = 1;
  /// The switches of a tier do the same job, so that their uplinks can be compared.
  bool layered = true;
  /// The width of its widest nodes.
  std::uint32_t width = 0;
};

/// The vectors are by position in Wiring::switches.
struct Tiers {
  explicit Tiers(std::size_t switches = 0)
      : of(switches), block(switches, kNone), width(switches), spare(switches), form(switches) {}

  /// From kLeaf up, or 0 for a switch that carries no traffic between leaves.
  std::vector<std::uint8_t> of;
  /// Leaves that share their spines form a block with them. kNone for other switches.
  std::vector<std::uint32_t> block;
  /// The width of the widest nodes on a leaf, or on the leaves of a spine. Switches of different
  /// widths may differ by design.
  std::vector<std::uint32_t> width;
  /// It hangs on the spines like a core, but looks more like a leaf that has no node.
  std::vector<bool> spare;
  std::vector<Form> form;
  std::vector<StrayUplink> strays;

  /// The neighbors of a switch that are in that tier, or one tier up.
  IdSet neighbors(const Wiring& wiring, std::uint32_t own, int tier) const;
  IdSet above(const Wiring& wiring, std::uint32_t own) const {
    return neighbors(wiring, own, of[own] + 1);
  }
  /// The switch has a cable to one of its tier in another block.
  bool has_short_cut(const Wiring& wiring, std::uint32_t own) const;
  /// A leaf of one of its fabric's narrower types, which may hang on any of the spines.
  bool is_minor(std::uint32_t leaf) const { return width[leaf] < form[leaf].width; }
};

/// `fabrics` holds the leaves of each, and `widths` is Tiers::width for those.
Tiers measure_tiers(const Wiring& wiring, std::span<const IdSet> fabrics,
                    std::span<const std::uint32_t> widths);

}  // namespace railyard::inference
