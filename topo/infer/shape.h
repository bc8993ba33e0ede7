// Tests for the shapes that switches are cabled in. Each bears a few missing cables.
#pragma once

#include "topo/infer/tiers.h"

namespace railyard::inference {

/// Most switches are leaves, and they form a grid that wraps around.
bool is_torus(const Wiring& wiring, const Tiers& tiers);

/// Most spines are cabled straight to spines of other blocks.
bool is_dragonfly(const Wiring& wiring, const Tiers& tiers);

/// As in a fat tree, leaves spread their uplinks over their block's spines, and hardly any are
/// cabled to each other.
bool has_even_leaves(const Wiring& wiring, const Tiers& tiers);

}  // namespace railyard::inference
