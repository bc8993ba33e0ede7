// The map as the engine holds it, and which of its nodes each of Slurm's is.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <stdexcept>
#include <vector>

#include "plugin/engine/engine.h"
#include "plugin/engine/loader.h"
#include "topo/model/map_queries.h"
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
  const Placer placer;
};

// Which of the map's nodes each of Slurm's is. Indices change on reconfigure, so names decide.

class Binding {
 public:
  Binding() = default;
  /// Where two of Slurm's names fit one node, the one that is spelled as in the map gets it.
  Binding(const railyard_slurm& slurm, const Snapshot& snapshot);

  /// Whether Slurm has this node of the map.
  bool has(NodeId node) const { return indices_[index_of(node)] < ids.size(); }
  /// Slurm's index. It throws for a node that Slurm lacks, which leaves the job to stock Slurm.
  std::uint32_t index(NodeId node) const {
    if (!has(node)) throw std::logic_error("a node of the map is not one of Slurm's");
    return indices_[index_of(node)];
  }
  std::vector<std::uint32_t> indices(std::span<const NodeId> nodes) const;
  /// The other way. Empty if the map lacks any of them.
  std::vector<NodeId> nodes(std::span<const std::uint32_t> indices) const;
  std::size_t map_size() const { return indices_.size(); }

  /// By Slurm's index; kNoNode for a node that the map lacks.
  std::vector<NodeId> ids;
  /// The same for groups, where empty stands for no node.
  std::vector<std::optional<GroupId>> groups;
  /// Slurm's nodes that the map lacks.
  std::uint32_t unmapped = 0;

 private:
  std::vector<std::uint32_t> indices_;
};

}  // namespace railyard
