// What a trace says of where its jobs really ran, and of the kinds of node that they had.
#pragma once

#include <json/value.h>

#include <span>
#include <string>

#include "topo/model/rail_map.h"
#include "topo/sim/workload.h"

namespace railyard {

/// Of the multi-node jobs that have a NodeList, weighted by GPU time as in ReplaySummary. A trace
/// does not say which GPUs a job had, so this takes each to have used all rails.
struct RealPlacements {
  std::size_t scored = 0;
  /// Those with a node that the map lacks, or with a list that cannot be read or was cut short.
  std::size_t unscored = 0;
  double pair_hops = 0;
  double excess_pair_hops = 0;
  double ideal_share = 0;

  bool any() const { return scored + unscored > 0; }
};

RealPlacements score_real_placements(const RailMap& map, std::span<const ReplayJob> jobs,
                                     std::uint32_t node_gpus);

std::string to_sentences(const RealPlacements& real);
Json::Value to_json_value(const RealPlacements& real);

/// A replay knows no partitions. Empty unless the map's nodes differ in their numbers of GPUs.
std::string mixed_nodes_warning(const RailMap& map, std::uint32_t node_gpus);

}  // namespace railyard
