// The nodes that a job could take, and the rails that they have in common.
#pragma once

#include <algorithm>
#include <array>
#include <span>
#include <vector>

#include "topo/place/geometry.h"
#include "topo/place/gpus.h"
#include "topo/place/request.h"

namespace railyard::placing {

// One pass over the cluster's state, which keeps what the searches need.

/// A node that the job could take.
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
  /// It is in an NVLink domain.
  bool in_domain = false;
};

/// How the time limits on a busy node compare with a job's own. Times are rounded up to minutes,
/// and from half an hour on to half hours, so that jobs which end about together tie.
class EndTimes {
 public:
  explicit EndTimes(const Request& request)
      : now_(request.now), mine_(rounded(request.time_limit)) {}

  /// The share of the job's time limit by which it would outlast the node's other jobs.
  float overhang(const NodeState& state) const { return std::max(0.0F, 1 - ratio(state)); }
  /// From 0, when they end together, to 1.
  float mismatch(const NodeState& state) const {
    const float share = ratio(state);
    return 1 - (share > 1 ? 1 / share : share);
  }

 private:
  static float rounded(Seconds time) {
    const Seconds whole =
        time > 1800 ? (time + 1799) / 1800 * 1800 : (std::max<Seconds>(time, 1) + 59) / 60 * 60;
    return static_cast<float>(whole);
  }
  float ratio(const NodeState& state) const { return rounded(state.busy_until - now_) / mine_; }

  Seconds now_;
  float mine_;
};

class CandidateList {
 public:
  CandidateList(const RailMap& map, const Geometry& geometry, const RailTable& rail_table);

  /// Lists the candidates of cells `begin` up to `end`. False if a required node is not one.
  bool take(const Request& request, std::span<const NodeState> states, std::uint32_t begin,
            std::uint32_t end);

  /// Drops the candidates that are heavier than a job of `count` nodes needs, and returns the
  /// greatest weight that it does need. With `force`, all lighter nodes must be taken.
  std::uint32_t keep_lightest(std::uint32_t count, bool force);

  /// In cell order.
  std::span<const Candidate> candidates() const { return candidates_; }
  /// Of the cell's group.
  const Preference& preference(std::uint32_t cell) const {
    return preferences_[index_of(geometry_->cells()[cell].group)];
  }
  /// Of the node's NVLink domain or, if it has none, of its group.
  const Preference& preference(const Candidate& candidate) const {
    return candidate.in_domain ? domain_preferences_[domain_of_[index_of(candidate.node)]]
                               : preference(candidate.cell);
  }
  /// By DomainId.
  std::span<const Preference> domain_preferences() const { return domain_preferences_; }
  bool any_in_domain() const { return any_in_domain_; }
  /// Whether the job takes every GPU of any candidate that it gets, or none.
  bool whole_nodes() const { return whole_nodes_; }

 private:
  struct Uplinks {
    float capacity = 0;
    float per_node = 0;
  };

  void take_cell(const Request& request, std::span<const NodeState> states, std::uint32_t cell);
  void weigh_domains(const Request& request, std::span<const NodeState> states);
  bool force_required(std::span<const NodeId> required);

  const Geometry* geometry_;
  const RailTable* rail_table_;
  std::vector<Uplinks> uplinks_;
  std::vector<Preference> preferences_;
  std::vector<Preference> domain_preferences_;
  /// By NodeId; one past the last domain for a node in none. Empty on a map without domains.
  std::vector<std::uint32_t> domain_of_;
  std::vector<Candidate> candidates_;
  std::vector<std::uint32_t> weights_;
  bool whole_nodes_ = true;
  bool any_in_domain_ = false;
};

// The sets of rails on which a part-node job could be aligned.

class PatternFinder {
 public:
  explicit PatternFinder(const RailTable& rail_table);

  /// Patterns of `gpus` GPUs that at least `nodes` candidates have free, those of a node's halves,
  /// quarters and pairs first. With up to 8 GPUs in a node these are all that there are; with more,
  /// the list and the search for it are cut short. Valid until the next call.
  std::span<const RailPattern> find(std::span<const Candidate> candidates,
                                    std::span<const NodeState> states, std::uint32_t gpus,
                                    std::uint32_t nodes);

  /// Whether all candidates of the last call had the same GPUs free.
  bool all_alike() const { return distinct_ == 1; }

 private:
  struct Tally {
    RailPattern pattern = 0;
    std::uint32_t nodes = 0;
  };

  void count(std::span<const Candidate> candidates);
  bool is_common(RailPattern pattern);
  void keep(RailPattern pattern);
  void extend(RailPattern pattern, RailPattern open, std::uint32_t missing);

  const RailTable* rail_table_;
  /// A hash table while counting; then its first `distinct_` entries hold the counts.
  std::array<Tally, 1024> tallies_;
  std::size_t distinct_ = 0;
  std::uint32_t needed_ = 0;
  std::uint32_t tries_ = 0;
  std::vector<RailPattern> found_;
};

}  // namespace railyard::placing
