// The nodes that a job could take, and what speaks for each apart from hops.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "topo/place/search.h"

namespace railyard::placing {

/// Whether two nodes that no job is on have the same to give.
inline bool has_same_room(const NodeState& a, const NodeState& b) {
  return a.free_gpus == b.free_gpus && a.eligible_gpus == b.eligible_gpus && a.weight == b.weight &&
         a.gpu_count == b.gpu_count && a.usable == b.usable && a.planned == b.planned;
}

/// How well a job fills the gaps that running jobs leave. It works a group or a domain out only
/// when asked, since most of a large cluster's never come into question.
class Packing {
 public:
  Packing(const Geometry& geometry, const Problem& problem);

  /// The job could have all of the node to itself.
  static bool is_idle(const NodeState& state) {
    if (state.busy_until != 0) return false;
    return state.eligible_gpus == 0 ? count_bits(state.free_gpus) >= state.gpu_count
                                    : state.free_gpus == state.eligible_gpus;
  }

  /// The share of the job's time limit by which it would outlast the node's other jobs.
  float overhang(const NodeState& state) const { return std::max(0.0F, 1 - ratio(state)); }
  /// From 0, when the job would end with them, to 1.
  float mismatch(const NodeState& state) const;
  /// As Objective::waste, of taking `gpus` of the node.
  float waste(NodeId node, GpuMask gpus) const;

  /// A requeued job ran there, and nothing speaks against the node since.
  bool is_survivor(NodeId node) const {
    return problem_.request.ran_on(node) && geometry_.is_trusted(node);
  }
  /// Sets the Objective's `newcomers` and `foreigners`.
  void count_newcomers(std::span<const NodeId> nodes, Objective& merit) const;

  const Preference& of_group(GroupId group) const;
  /// That of the cell's NVLink domain or, if it has none, of its group.
  const Preference& of(const Cell& cell) const;

 private:
  float ratio(const NodeState& state) const;
  Preference weigh(std::span<const NodeId> nodes, const Uplinks& uplinks) const;

  const Geometry& geometry_;
  const Problem& problem_;
  mutable std::vector<std::optional<Preference>> groups_;
  mutable std::vector<std::optional<Preference>> domains_;
};

struct Candidate {
  NodeId node{};
  std::uint32_t cell = 0;
  /// Of its free GPUs.
  RailPattern pattern = 0;
  std::uint32_t weight = 0;
  std::uint8_t free_gpus = 0;
  bool idle = false;
  /// The job requires it, or it is lighter than other nodes that the job needs.
  bool forced = false;
  /// Every rail is healthy and so is its NVLink, and no NVLink islands divide it.
  bool plain = false;
};

struct CommonPattern {
  RailPattern pattern = 0;
  /// Each node that has it free also has an earlier one free, which is a whole half or pair of its
  /// GPUs. So it offers no further nodes.
  bool is_covered = false;
};

/// The nodes of one island that a job could take.
struct Offer {
  /// `cells` are those of the island. Nothing is offered where a required node is not.
  Offer(const Geometry& all, const Problem& asked, const Packing& gaps,
        std::span<const Cell> cells);

  /// Null for a node that is not offered.
  const Candidate* find(NodeId node) const;
  GpuChooser gpus_of(NodeId node) const {
    return {geometry.rail_table(), node, problem.state(node)};
  }

  Grade grade(NodeId node, GpuDemand demand) const {
    Grade grade = gpus_of(node).grade(demand);
    if (problem.request.any_rails) grade.health = geometry.rail_table().of(node).nvlink();
    return grade;
  }

  /// The most nodes that it has within the request's range, segments and contiguity, or 0 when that
  /// is below its minimum.
  std::uint32_t most_nodes() const;

  /// Drops the candidates that are heavier than a job of `count` nodes needs, and returns the
  /// greatest weight that it does need. With `force`, all lighter nodes must be taken.
  std::uint32_t keep_lightest(std::uint32_t count, bool force);

  /// Patterns of the request's GPUs that at least `nodes` candidates have free, those of a node's
  /// halves, quarters and pairs first. With up to 8 GPUs in a node these are all that there are;
  /// with more, the list and the search for it are cut short.
  std::vector<CommonPattern> common_patterns(std::uint32_t nodes) const;

  const Geometry& geometry;
  const Problem& problem;
  const Packing& packing;
  /// In the order of Geometry::order().
  std::vector<Candidate> candidates;
  /// The job takes every GPU of any candidate that it gets, or none.
  bool whole_nodes = true;
  bool any_in_domain = false;
};

}  // namespace railyard::placing
