// A leaf with no node that hangs on several blocks of spines is cabled just like a core.

#include <algorithm>
#include <map>

#include "topo/infer/tiers.h"

namespace railyard::inference {
namespace {

IdSet spines_below(const Wiring& wiring, const Tiers& tiers, std::uint32_t own) {
  IdSet spines;
  for (const Bundle& bundle : wiring[own].bundles) {
    if (tiers.of[bundle.peer] == 2) spines.push_back(bundle.peer);
  }
  return spines;
}

/// The cores, real or not, that hang on one set of spines.
struct CorePlane {
  std::vector<std::uint32_t> cores;
  /// The cores on nearly the same spines, its own included: one of those may have lost a cable.
  std::size_t support = 0;
  /// The planes on some of the same spines, and on others.
  std::vector<const CorePlane*> rivals;

  double doubt() const {
    std::size_t against = 0;
    for (const CorePlane* rival : rivals) against += rival->cores.size();
    return static_cast<double>(against) / static_cast<double>(support);
  }
};

using CorePlanes = std::map<IdSet, CorePlane>;

void compare_planes(CorePlanes& planes) {
  std::map<std::uint32_t, std::vector<const CorePlanes::value_type*>> on_spine;
  for (const auto& plane : planes) {
    for (const std::uint32_t spine : plane.first) on_spine[spine].push_back(&plane);
  }
  for (auto& [spines, plane] : planes) {
    std::map<const CorePlanes::value_type*, std::size_t> shared;
    for (const std::uint32_t spine : spines) {
      for (const auto* other : on_spine[spine]) ++shared[other];
    }
    for (const auto& [other, common] : shared) {
      const std::size_t difference = spines.size() + other->first.size() - 2 * common;
      if (difference > 1 && 4 * difference >= std::max(spines.size(), other->first.size())) {
        plane.rivals.push_back(&other->second);
      } else {
        plane.support += other->second.cores.size();
      }
    }
  }
}

/// Real cores share the spines out among themselves, or all overlap alike.
bool cuts_across_others(const CorePlane& plane) {
  const double doubt = plane.doubt();
  return doubt > 1 && std::ranges::any_of(plane.rivals, [&](const CorePlane* rival) {
           return 1.25 * rival->doubt() < doubt;
         });
}

bool says_leaf(const std::string& stem) { return stem.find("leaf") != std::string::npos; }

}  // namespace

void find_spare_leaves(const Wiring& wiring, std::span<const std::uint32_t> switches,
                       Tiers& tiers) {
  Tally<std::string> leaf_stems;
  Tally<std::string> spine_stems;
  for (const std::uint32_t i : switches) {
    if (tiers.of[i] <= 2) (tiers.of[i] == 1 ? leaf_stems : spine_stems).add(wiring[i].stem);
  }
  const std::string leaf_stem = leaf_stems.winner();
  const std::string spine_stem = spine_stems.winner();
  CorePlanes planes;
  Tally<std::string> core_stems;
  for (const std::uint32_t i : switches) {
    if (tiers.of[i] != 3 || wiring[i].chassis != kNone) continue;
    const std::string& stem = wiring[i].stem;
    tiers.spare[i] =
        (stem == leaf_stem && stem != spine_stem) || (says_leaf(stem) && !says_leaf(spine_stem));
    if (tiers.spare[i]) continue;
    planes[spines_below(wiring, tiers, i)].cores.push_back(i);
    core_stems.add(stem);
  }
  const std::string core_stem = core_stems.winner();
  const auto is_named_core = [&](std::uint32_t i) {
    return wiring[i].stem == core_stem && core_stem != leaf_stem &&
           core_stems.votes().at(core_stem) > 1;
  };
  compare_planes(planes);
  std::vector<bool> has_named_core(wiring.size());
  for (const auto& [spines, plane] : planes) {
    if (std::ranges::none_of(plane.cores, is_named_core)) continue;
    for (const std::uint32_t spine : spines) has_named_core[spine] = true;
  }
  for (const auto& entry : planes) {
    const bool is_stranger = std::ranges::none_of(entry.second.cores, is_named_core) &&
                             std::ranges::all_of(entry.first, [&](std::uint32_t spine) {
                               return has_named_core[spine];
                             });
    for (const std::uint32_t i : entry.second.cores) {
      const bool has_hosts =
          wiring[i].adapters > 1 && 3U * wiring[i].adapters >= wiring[i].device->ports.size();
      tiers.spare[i] =
          !is_named_core(i) && (has_hosts || is_stranger || cuts_across_others(entry.second));
    }
  }
}

}  // namespace railyard::inference
