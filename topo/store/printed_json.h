// Times, findings and costs as several commands print them.
#pragma once

#include <json/value.h>

#include "topo/place/cost.h"
#include "topo/store/job_note.h"
#include "topo/store/map_fields.h"

namespace railyard {

/// A value for a View: UTC in a table, and seconds since the epoch in JSON.
struct Time {
  std::optional<std::int64_t> seconds;
  std::string text() const { return seconds ? to_utc_text(*seconds) : ""; }
  Json::Value json() const { return seconds ? Json::Value(*seconds) : Json::Value(); }
};

inline void add_cost(Json::Value& object, const Cost& cost) {
  object["groups"] = cost.groups;
  // A job's comment does not keep them.
  if (cost.pods > 0) object["pods"] = cost.pods;
  object["pair_hops"] = cost.pair_hops;
  object["ring_hops"] = cost.ring_hops;
  object["ideal_pair_hops"] = cost.ideal_pair_hops;
  object["aligned"] = cost.aligned;
  object["within_nvlink"] = cost.within_nvlink;
  object["unhealthy_nodes"] = cost.unhealthy_nodes;
  if (cost.domains > 0) {
    object["domains"] = cost.domains;
    object["ideal_domains"] = cost.ideal_domains;
  }
  if (cost.spread > 0) {
    object["spread"] = cost.spread;
    object["ideal_spread"] = cost.ideal_spread;
  }
  if (cost.slowdown > 0) object["slowdown"] = cost.slowdown;
  if (cost.loss.total() == 0) return;
  for (const auto& [name, cause] : kLossCauses) object["loss"][name] = cost.loss.*cause;
}

}  // namespace railyard
