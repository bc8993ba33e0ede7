// The cabling of Ethernet fabrics, from what hosts and switches hear through LLDP.
#pragma once

#include <deque>
#include <span>
#include <string>
#include <unordered_set>
#include <vector>

#include "topo/infer/infer.h"
#include "topo/source/lldp/table.h"

namespace railyard {

struct EthernetScan {
  /// With management networks, which inference tells apart.
  Cabling fabric;
  /// What casts doubt on the fabric without making it unusable, as printable lines.
  std::vector<std::string> warnings;
};

/// Joins `tables` with the neighbors in the input's inventories. One end's word is enough for a
/// cable. Takes time about linear in the number of cables.
EthernetScan scan_ethernet(std::span<const LldpTable> tables, const InferInput& input);

/// The names of the switches among the tables' owners and neighbors, as each of them spells it.
std::unordered_set<std::string> lldp_switch_names(std::span<const LldpTable> tables,
                                                  const InferInput& input);

/// Whether a port's or an interface's name is one that systems give, and says nothing of a site.
bool is_usual_port_name(std::string_view name);

namespace inference {

/// A switch port's number follows from its name alone, so that it lasts while other ports come and
/// go: swp12 is 12 and Ethernet12/1 is 1201.
std::uint16_t number_of_port(std::string_view name);

/// Gives a new port of the switch that name, and returns its number.
std::uint16_t name_port(Device& device, const std::string& name);

/// LLDP knows no adapters, so each of a host's cables has one of its own.
Guid adapter_guid(const std::string& host, const std::string& device, std::uint16_t port);

/// What the Ethernet ports of one card share, by their RDMA device or else their interface's name.
Guid card_guid(const Hca& hca);
Guid card_guid(std::string netdev);

enum class Role : std::uint8_t { Unknown, Host, Switch };

/// A host or a switch.
struct Box {
  /// As Slurm, an inventory or its table's file has it, or else as it was first heard.
  std::string name;
  /// What it calls itself in LLDP, if anything has heard that.
  std::string advertised;
  Role role = Role::Unknown;
  LldpClaim claim = LldpClaim::Nothing;
  const LldpTable* table = nullptr;
  const Inventory* inventory = nullptr;
  /// The previous map has it from a scan.
  bool was_scanned = false;
  /// The inventory's physical interfaces.
  std::vector<RoceCable> roce;
  bool unreachable = false;
  /// Set only for a switch whose GUID does not follow from its name.
  Guid guid{};

  /// A switch keeps its name whether or not its table is at hand.
  const std::string& switch_name() const { return advertised.empty() ? name : advertised; }
  Guid switch_guid() const;
};

/// One table's word that a port of its owner leads to another box.
struct Sighting {
  std::uint32_t from = 0;
  std::uint32_t to = 0;
  const LldpEntry* entry = nullptr;
};

struct Network {
  std::vector<Box> boxes;
  /// Those of one owner are together.
  std::vector<Sighting> sightings;
  /// The inventories' neighbors, which sightings point to.
  std::deque<LldpEntry> inventoried;
  std::vector<std::string> warnings;

  bool is_host(std::uint32_t box) const { return boxes[box].role == Role::Host; }
};

/// Tells which box each name stands for. Every box that has a sighting gets a role.
Network gather_sightings(std::span<const LldpTable> tables, const InferInput& input);

}  // namespace inference
}  // namespace railyard
