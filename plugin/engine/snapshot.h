#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "plugin/engine/engine.h"
#include "plugin/engine/loader.h"
#include "topo/model/node_index.h"
#include "topo/place/placer.h"

namespace railyard {

/// One map and its settings, with all that is slow to build from them. The loader's thread builds
/// it; after that only the holder of the engine's lock uses it.
struct Snapshot {
  /// `files.map` must not be null.
  explicit Snapshot(const LoadedFiles& files);
  Snapshot(const Snapshot&) = delete;
  Snapshot& operator=(const Snapshot&) = delete;

  std::uint32_t island_of(NodeId node) const { return map->at(map->at(node).group).island; }

  JobPolicy policy_for(const railyard_job& job) const {
    const auto text = [](const char* name) { return name == nullptr ? "" : name; };
    return config.policy_for(text(job.partition), text(job.qos));
  }

  const Config config;
  const std::shared_ptr<const RailMap> map;
  const NodeIndex names;
  /// One more than the highest Group::island.
  std::uint32_t islands = 0;
  bool all_in_domains = true;
  /// By NodeId: every rail is healthy, and so is its NVLink.
  std::vector<bool> healthy;
  Placer placer;
};

}  // namespace railyard
