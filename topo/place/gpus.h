// A node's GPUs: the rail of each, and which of them a job gets.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "topo/base/bits.h"
#include "topo/base/error.h"
#include "topo/model/rail_map.h"
#include "topo/place/objective.h"
#include "topo/place/request.h"

namespace railyard::placing {

// Which rail each GPU of each node is cabled to, and how healthy that rail is.

/// How many GPUs there are on each rail: bit `n * rails + r` is set when rail r has more than n.
/// So a node can give a job the GPUs of a pattern exactly when its own pattern has all those bits.
using RailPattern = std::uint64_t;

/// One node's view. Nodes that are wired alike and equally healthy share one.
class NodeRails {
 public:
  NodeRails(const Node& node, std::uint32_t rails);

  RailPattern pattern(std::uint32_t gpu_count, GpuMask gpus) const {
    return in_order_ && gpu_count == ports_ ? gpus & first_bits(ports_) : count_up(gpu_count, gpus);
  }
  /// All the rails that these GPUs are cabled to. A pattern holds only each GPU's nearest.
  RailMask rails_of(std::uint32_t gpu_count, GpuMask gpus) const;

  /// The rails that the node has.
  RailMask all() const { return all_; }

  /// The GPUs that are cabled to any of `rails`.
  GpuMask gpus_on(std::uint32_t gpu_count, RailMask rails) const;

  RailMask unhealthy() const { return unhealthy_; }
  Health health(std::uint32_t rail) const { return health_[rail]; }
  /// The worst of `rails`.
  Health worst(RailMask rails) const {
    return (rails & unhealthy_) == 0 ? Health::Ok : health_[worst_rail(rails)];
  }
  std::uint32_t worst_rail(RailMask rails) const;
  /// As Node::nvlink.
  Health nvlink() const { return nvlink_; }
  bool is_sound() const { return unhealthy_ == 0 && nvlink_ == Health::Ok; }

  auto operator<=>(const NodeRails&) const = default;  // NOLINT(modernize-use-nullptr)

 private:
  static constexpr std::uint8_t kNoRail = 255;
  std::uint8_t rail_of(std::uint32_t gpu_count, std::uint32_t gpu) const;
  RailMask rails_of_gpu(std::uint32_t gpu_count, std::uint32_t gpu) const;
  RailPattern count_up(std::uint32_t gpu_count, GpuMask gpus) const;

  std::uint32_t rails_;
  std::uint32_t ports_ = 0;
  RailMask all_ = 0;
  RailMask unhealthy_ = 0;
  Health nvlink_;
  /// GPU i is on rail i alone, if there are as many GPUs as ports.
  bool in_order_ = true;
  std::uint32_t known_gpus_;
  std::array<std::uint8_t, kMaxGpusPerNode> gpu_rails_{};
  std::array<RailMask, kMaxGpusPerNode> all_gpu_rails_{};
  std::array<std::uint8_t, kMaxRails> port_rails_{};
  std::array<Health, kMaxRails> health_{};
};

class RailTable {
 public:
  explicit RailTable(const RailMap& map);

  const NodeRails& of(NodeId node) const { return kinds_[kind_of_[index_of(node)]]; }
  std::uint32_t rails() const { return rails_; }

  /// The sets of rails that nodes have, commonest first; at most 16.
  std::span<const RailMask> types() const { return types_; }
  /// The rails that have any GPU in `pattern`.
  RailMask rails_of(RailPattern pattern) const { return pattern & first_bits(rails_); }
  /// How many GPUs `pattern` has on `rail`.
  std::uint32_t gpus_of(RailPattern pattern, std::uint32_t rail) const {
    return count_bits((pattern >> rail) & column_);
  }

 private:
  std::uint32_t rails_;
  /// The bits of rail 0.
  RailPattern column_ = 0;
  std::vector<RailMask> types_;
  std::vector<NodeRails> kinds_;
  std::vector<std::uint32_t> kind_of_;
};

// Which GPUs of one node a job gets, and how good they are.

/// What a job asks of each node.
struct GpuDemand {
  /// As Request::gpus_per_node.
  std::uint32_t count = 0;
  /// The rails that they must be on, or 0 for any.
  RailPattern pattern = 0;
  /// The very rails that the node must have, or 0 for a node of any type.
  RailMask fitted = 0;
};

/// What taking `taken` costs the node's free GPUs. It is least when the halves, quarters and pairs
/// that stay free are the largest, since those are the sets that other nodes have free too.
std::uint32_t packing_loss(GpuMask free, GpuMask taken);

/// Whether `gpus` are in several NVLink islands, although one island is large enough.
bool splits_nvlink(const NodeState& state, GpuMask gpus);

/// For a node that has the demand's GPUs free.
class GpuChooser {
 public:
  GpuChooser(const RailTable& table, NodeId node, const NodeState& state)
      : table_(table), node_rails_(table.of(node)), state_(state) {}

  Grade grade(GpuDemand demand) const;
  /// For a multi-node job: the healthiest rails, in one NVLink island, with the least loss.
  GpuMask pick(GpuDemand demand) const;
  /// For a one-node job, which needs no rail and so takes the GPUs of unhealthy ones first.
  GpuMask pick_alone(std::uint32_t count) const;

 private:
  bool takes_all(GpuDemand demand) const;
  bool holds(GpuMask gpus, GpuDemand demand) const;
  GpuMask healthiest(std::uint32_t count) const;
  std::optional<GpuMask> fullest_island(GpuMask gpus, GpuDemand demand) const;

  const RailTable& table_;
  const NodeRails& node_rails_;
  const NodeState& state_;
};

}  // namespace railyard::placing
