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
  Tiers() = default;
  explicit Tiers(std::size_t switches)
      : of(switches), block(switches, kNone), width(switches), spare(switches), form(switches) {}

  /// 1 for a leaf; 0 for a switch that carries no traffic between leaves.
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

  /// The neighbors of a switch that are one tier up.
  IdSet above(const Wiring& wiring, std::uint32_t position) const;
  /// A leaf of one of its fabric's narrower types, which may hang on any of the spines.
  bool is_minor(std::uint32_t leaf) const { return width[leaf] < form[leaf].width; }
};

/// `fabrics` holds the leaves of each, and `widths` is Tiers::width for those.
Tiers measure_tiers(const Wiring& wiring, std::span<const IdSet> fabrics,
                    std::span<const std::uint32_t> widths);

}  // namespace railyard::inference
