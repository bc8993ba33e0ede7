// The tiers of switches, measured from the leaves, and the shape that they form.
#pragma once

#include <cstdint>
#include <vector>

#include "topo/infer/wiring.h"

namespace railyard::inference {

/// A leaf's cables to a spine of another block.
struct StrayUplink {
  std::uint32_t leaf = 0;
  std::uint32_t spine = 0;
};

/// The vectors are by position in Wiring::switches.
struct Tiers {
  /// 1 for a leaf; 0 for a switch that carries no traffic between leaves.
  std::vector<std::uint8_t> of;
  /// Leaves that share their spines form a block with them. kNone for other switches.
  std::vector<std::uint32_t> block;
  std::vector<StrayUplink> strays;
  /// Never RailOnly, which depends on the nodes.
  Shape shape = Shape::FatTree;
  std::uint32_t count = 1;
  /// The switches of a tier do the same job, so that their uplinks can be compared.
  bool layered = true;

  /// The neighbors of a switch that are one tier up.
  IdSet above(const Wiring& wiring, std::uint32_t position) const;
};

Tiers measure_tiers(const Wiring& wiring, const IdSet& leaves);

}  // namespace railyard::inference
