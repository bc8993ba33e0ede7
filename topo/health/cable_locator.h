// Finds a cable of the fabric in the map.
#pragma once

#include <optional>
#include <string>
#include <unordered_map>
#include <utility>

#include "topo/health/cable_history.h"
#include "topo/model/rail_map.h"

namespace railyard {

struct CablePlace {
  /// The location fields of a finding: the node's leaf, or the lower switch of a trunk.
  Finding where;
  /// Such as "between n1 mlx5_0 and switch leaf1 port 3".
  std::string text;
  /// For a node's cable, the node and a position in its ports.
  std::optional<std::pair<NodeId, std::size_t>> rail_port;
  /// For a trunk's cable, the upper switch.
  std::string far_switch;
};

/// The map must outlive it.
class CableLocator {
 public:
  explicit CableLocator(const RailMap& map);

  /// It serves a node's rail or joins two of the map's switches. Storage, management and SHARP
  /// cables do not.
  bool knows(const Cable& cable) const;

  /// Empty unless knows().
  std::optional<CablePlace> find(const Cable& cable) const;

 private:
  std::string switch_name(Guid guid) const;
  std::string seat(const CableEnd& end) const;

  const RailMap* map_;
  std::unordered_map<Guid, const Switch*> switches_;
  /// The planes of a rail may share a GUID; this has the first.
  std::unordered_map<Guid, std::pair<NodeId, std::size_t>> rail_ports_;
};

}  // namespace railyard
