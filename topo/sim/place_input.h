// From the options of `railyard place` to a request and the state of the cluster.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "topo/model/rail_map.h"
#include "topo/place/cost.h"
#include "topo/place/request.h"

namespace railyard {

struct PlaceOptions {
  /// COUNT or MIN-MAX.
  std::string count;
  /// Host lists, or paths of files that hold them.
  std::optional<std::string> free;
  std::string required;
  std::string excluded;
  /// Excluded too.
  std::vector<NodeId> foreign;
  /// Each is HOSTLIST:GPUS.
  std::vector<std::string> used_gpus;
  std::uint32_t gpus_per_node = kAllGpus;
  std::uint32_t node_gpus = 0;
  std::uint32_t segment = 1;
  std::uint32_t spares = 0;
  std::uint32_t switches = 0;
  bool contiguous = false;
  std::optional<std::string> layout;
  /// Each is HOSTLIST or HOSTLIST:LAYOUT, in the order of the job's tasks.
  std::vector<std::string> running;
};

/// `given` if it is not 0; else the commonest number of GPUs in the map's inventories; else 8.
std::uint32_t usual_node_gpus(const RailMap& map, std::uint32_t given);

/// The cluster with no job on it. Each node has `given` GPUs if that is not 0; else those of its
/// inventory; else the usual number.
std::vector<NodeState> idle_nodes(const RailMap& map, std::uint32_t given);

std::uint32_t total_gpus(std::span<const NodeState> states);

/// The eligible nodes that have so many GPUs, as Request::gpus_per_node counts them.
std::vector<NodeId> permitted_nodes(std::span<const NodeState> states, std::uint32_t gpus);

/// A job of PlaceOptions::running, with whole nodes.
struct RunningJob {
  Placement tasks;
  std::optional<ParallelLayout> layout;
};

/// Owns what its request refers to.
class PlaceInput {
 public:
  /// Throws InputError that names the option at fault.
  PlaceInput(const RailMap& map, const PlaceOptions& options);
  PlaceInput(const PlaceInput&) = delete;
  PlaceInput& operator=(const PlaceInput&) = delete;

  const Request& request() const { return request_; }
  std::span<const NodeState> states() const { return states_; }
  std::span<const RunningJob> running() const { return running_; }
  /// For when the engine finds no placement.
  std::string obstacle() const;

 private:
  const RailMap& map_;
  std::vector<NodeState> states_;
  std::vector<NodeId> required_;
  std::vector<NodeId> consecutive_;
  std::vector<RunningJob> running_;
  ParallelLayout layout_;
  Request request_;
};

}  // namespace railyard
