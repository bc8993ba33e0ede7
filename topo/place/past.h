// What the past says about a choice of nodes: which cables and nodes keep failing, and where a
// requeued job ran last. Neither is a fault, so neither makes a job wait.
#pragma once

#include <functional>

#include "topo/place/selection.h"

namespace railyard::placing {

/// The slowdown that a job accepts to keep off what works now but keeps failing. It is what the
/// longest paths cost, about half an hour of a day, which is less than one restart costs a large
/// job. A split over NVLink domains or a crowded uplink costs more.
inline constexpr double kDearestDetour = kLossAcrossPods;

/// Of a priced placement with several nodes: those with a Suspicion of their own on its rails, and
/// if it spans groups, the groups with one of their uplinks.
std::uint32_t suspects_in(const Geometry& geometry, const Placement& placement);

/// Replaces `best`, which is priced and was selected without Request::last_run, by a rival that is
/// no worse in anything that comes before pair hops, and has
///
/// - fewer suspects, for at most kDearestDetour, or else
/// - no more suspects, hops, slowdown or idle nodes taken, and more survivors of the last run, or
/// as
///   many and more nodes in its NVLink domains or groups.
///
/// That takes up to four searches, and none for a job that has no last run and meets no suspect.
/// `price` sets a rival's rails and cost.
void heed_the_past(const Ideals& ideals, const Problem& problem, Selection& best,
                   const std::function<void(Placement&)>& price);

}  // namespace railyard::placing
