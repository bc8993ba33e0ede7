// The best nodes and GPUs for a job, by the Objective.
#pragma once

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

}  // namespace railyard::placing
