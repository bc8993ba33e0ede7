// What the steps from tables to a Cabling have found so far. Each step fills in its part.
#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "topo/infer/clusters.h"
#include "topo/model/inventory_queries.h"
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
  /// Positions in Network::sightings of the first to give a chassis id, and of one with another.
  std::uint32_t first_heard = kNone;
  std::uint32_t namesake = kNone;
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

/// A cable from a host or a switch to a switch.
struct Link {
  std::uint32_t near = 0;
  std::uint32_t far = 0;
  std::string near_port;
  std::string far_port;
  double gbps = 0;
  bool stale = false;
  /// The rest is for a host's cable. This is its RDMA port, where the inventory tells.
  std::optional<RoceCable> roce;
  /// For a stale cable of a port that no inventory has, that port in the previous map.
  const RailPort* recalled = nullptr;
  /// The same for cables that are known to be bonded, and otherwise empty.
  std::string bond;
  bool compute = true;

  const std::string& device() const { return roce ? roce->hca->name : near_port; }
};

struct Network {
  std::vector<Box> boxes;
  /// Those of one owner are together.
  std::vector<Sighting> sightings;
  /// The inventories' neighbors, which sightings point to.
  std::deque<LldpEntry> inventoried;
  std::vector<Link> links;
  std::vector<std::string> warnings;
  std::vector<std::string> left_out;

  bool is_host(std::uint32_t box) const { return boxes[box].role == Role::Host; }
};

/// Fills in the boxes and the sightings, and the roles that the input states.
Network gather_sightings(std::span<const LldpTable> tables, const InferInput& input,
                         const std::unordered_set<std::string>& unreachable);

/// Gives every box that has a sighting a role.
void assign_roles(Network& network);

/// Makes one link of the sightings of each cable, and adds the stale ones.
void join_sightings(Network& network, const InferInput& input);

/// Removes the links that do not carry traffic between compute ports. Throws InputError for two
/// switches with one name, unless their names or rates show that they are for management.
void drop_management(Network& network, const InferSettings& settings);

/// For each box, whether it has a link.
std::vector<bool> cabled_boxes(const Network& network);

/// The runs of letters in a name, in lower case.
std::vector<std::string> words_in(std::string_view name);

}  // namespace railyard::lldp
