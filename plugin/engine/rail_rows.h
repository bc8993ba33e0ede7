// The rows that `scontrol show topology` prints for rails.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "topo/model/rail_map.h"

namespace railyard {

/// One rail of one group, as the fields of a Slurm switch. All text is printable ASCII.
struct RailRow {
  /// "GROUP/RAIL"
  std::string name;
  /// The commonest rate of the rail's links, in Gb/s.
  std::uint32_t link_speed = 0;
  /// The group's host list.
  std::string nodes;
  /// The leaf, and then the health as further Key=Value words, since Slurm prints this field last:
  /// "leaf3 Health=degraded Slow=n[4-5]".
  std::string switches;
  bool operator==(const RailRow&) const = default;
};

/// By group, then by rail. A row "nvlink/DOMAIN" for each NVLink domain follows, with the domain's
/// id in place of the leaf.
std::vector<RailRow> rail_rows(const RailMap& map);

}  // namespace railyard
