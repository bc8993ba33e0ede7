// The switches above the leaves, for each Layout.
#pragma once

#include <cstdint>
#include <random>
#include <string>
#include <vector>

#include "topo/sim/builder.h"
#include "topo/sim/generate.h"

namespace railyard {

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
