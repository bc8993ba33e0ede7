// The devices and cables of a generated fabric.
#pragma once

#include <cstdint>
#include <random>
#include <string>
#include <vector>

#include "topo/model/cabling.h"
#include "topo/sim/generate.h"

namespace railyard {

/// Adds devices and cables to a fabric, and deals out GUIDs, LIDs and port numbers. Devices are
/// named by their position in the fabric. A cable that is left out still takes its ports, so that a
/// fault changes no other port's number.
class FabricBuilder {
 public:
  explicit FabricBuilder(Speed speed) : rate_{4, speed} {}

  std::uint32_t add_switch(std::string name) { return add(DeviceKind::Switch, std::move(name)); }
  std::uint32_t add_adapter(std::string name) { return add(DeviceKind::Adapter, std::move(name)); }
  /// Gives every switch so far its SHARP Aggregation Node.
  void add_aggregation_nodes();
  /// Copies the switches among the first so many devices until there are `planes` of each, and
  /// gives each adapter on them a port with the same GUID on every copy. With `chip_links`, the
  /// copies of a switch share its system GUID and are cabled in a ring.
  void add_planes(std::uint32_t planes, std::uint32_t devices, bool chip_links);

  std::uint32_t size() const { return fabric_.devices.size(); }

  /// Uses the next free port of each.
  void cable(std::uint32_t a, std::uint32_t b, std::uint32_t count = 1);

  Device& at(std::uint32_t device) { return fabric_.devices[device]; }
  /// The other end of a cable.
  Port& far_end(const Port& port);
  /// Removes the cable, at both ends, when the fabric is finished.
  void unplug(Port& port);
  Cabling finish() &&;

 private:
  std::uint32_t add(DeviceKind kind, std::string description);
  void add_port(std::uint32_t device, std::uint32_t peer, std::uint16_t peer_port);

  LinkRate rate_;
  Cabling fabric_;
};

// The switches above the leaves, for each Layout.

/// Stands for the leaf of a rail that a group's type lacks.
inline constexpr std::uint32_t kNoLeaf = UINT32_MAX;

/// One island's leaves by pod, group in the pod, and rail. Where rails share a leaf there is one.
using IslandLeaves = std::vector<std::vector<std::vector<std::uint32_t>>>;

/// Joins the leaves as spec.layout says, and returns a switch of the top tier. Switch descriptions
/// start with `prefix`.
std::uint32_t join_leaves(FabricBuilder& builder, const FabricSpec& spec,
                          const IslandLeaves& leaves, const std::string& prefix,
                          std::mt19937& random);

/// Adds spec.spare_leaves over joined leaves. Throws InputError for a layout with no spines.
void add_spare_leaves(FabricBuilder& builder, const FabricSpec& spec, const IslandLeaves& leaves);

}  // namespace railyard
