// The best nodes and GPUs for a job, by the Objective.
#pragma once

#include <functional>
#include <optional>

#include "topo/place/candidates.h"
#include "topo/place/cost.h"

namespace railyard::placing {

struct Selection {
  Objective merit;
  /// Only its nodes and GPUs, in no particular order.
  Placement placement;
};

/// Over all islands, and all rails that the job could be aligned on. It ignores spares.
std::optional<Selection> select(const Ideals& ideals, const Problem& problem);

// The step of that which chooses the nodes of a multi-node job, once its rails are fixed.

/// The candidates that a choice draws on. Only the first goes by NVLink domains.
enum class Scope : std::uint8_t { InDomains, OutsideDomains, All };

struct NodeChoice {
  std::vector<const Candidate*> nodes;
  Split split;
  bool exceeds_group_limit = false;
};

/// Chooses `count` of the offer's candidates: the forced ones, the best grades, and among those the
/// best Split. Empty when too few can meet the demand. It adds to `work`.
std::optional<NodeChoice> choose_nodes(const Offer& offer, GpuDemand demand, std::uint32_t count,
                                       Scope scope, Work& work);

// What the past says about a choice of nodes: which cables and nodes keep failing, and where a
// requeued job ran last. Neither is a fault, so neither makes a job wait.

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
///   as many and more nodes in its NVLink domains or groups.
///
/// That takes up to four searches, and none for a job that has no last run and meets no suspect.
/// `price` sets a rival's rails and cost.
void heed_the_past(const Ideals& ideals, const Problem& problem, Selection& best,
                   const std::function<void(Placement&)>& price);

}  // namespace railyard::placing
