// The three views of `railyard show`, each as text and as JSON.
#pragma once

#include <json/value.h>

#include <optional>
#include <span>
#include <string>

#include "daemon/railyard/views/activity.h"
#include "topo/base/table.h"
#include "topo/model/rail_map.h"

namespace railyard {

inline Tone tone_of(Health health) {
  if (health == Health::Ok) return Tone::Good;
  return health < Health::Dead ? Tone::Warning : Tone::Bad;
}

/// Groups by rails.
std::string overview_text(const RailMap& map, const std::optional<Activity>& activity,
                          TableStyle style);
Json::Value overview_json(const RailMap& map, const std::optional<Activity>& activity);

/// The overview's NVLink domains. The text is empty where there are none.
std::string domains_text(const RailMap& map, const std::optional<Activity>& activity,
                         TableStyle style);
Json::Value domains_json(const RailMap& map, const std::optional<Activity>& activity);

/// Each port of some nodes.
std::string nodes_text(const RailMap& map, std::span<const NodeId> nodes,
                       const std::optional<Activity>& activity, TableStyle style);
Json::Value nodes_json(const RailMap& map, std::span<const NodeId> nodes,
                       const std::optional<Activity>& activity);

/// One job's groups, GPUs and rails.
std::string job_text(const RailMap& map, const MappedJob& mapped, TableStyle style);
Json::Value job_json(const RailMap& map, const MappedJob& mapped);

}  // namespace railyard
