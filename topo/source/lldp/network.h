// The hosts and switches that LLDP tables and inventories tell of, and what each has heard.
#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "topo/infer/clusters.h"
#include "topo/model/inventory.h"
#include "topo/source/lldp/ethernet.h"

namespace railyard::lldp {

using inference::kNone;

enum class Role : std::uint8_t { Unknown, Host, Switch };

/// A host or a switch. A name stands for one.
struct Box {
  /// As Slurm, an inventory or its table's file has it, or else as it was first heard.
  std::string name;
  /// What it calls itself in LLDP, if anything has heard that.
  std::string advertised;
  Role role = Role::Unknown;
  LldpClaim claim = LldpClaim::Nothing;
  const LldpTable* table = nullptr;
  const Inventory* inventory = nullptr;
  const Node* before = nullptr;
  /// The inventory's physical interfaces.
  std::vector<RoceCable> roce;
  bool unreachable = false;
  /// What shows that several boxes have this name, or empty.
  std::string name_clash;
  /// Set only for a switch that just the previous map has.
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

/// Every box that has a sighting gets a role.
Network gather_sightings(std::span<const LldpTable> tables, const InferInput& input,
                         const std::unordered_set<std::string>& unreachable);

}  // namespace railyard::lldp
