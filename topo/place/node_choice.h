// Which nodes a multi-node job gets, once the rails of its GPUs are fixed.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "topo/place/candidates.h"
#include "topo/place/domain_search.h"
#include "topo/place/gpus.h"
#include "topo/place/layout.h"
#include "topo/place/pool_search.h"

namespace railyard::placing {

/// The candidates that a choice draws on. Only the first goes by NVLink domains.
enum class Scope : std::uint8_t { InDomains, OutsideDomains, All };

class NodeChooser {
 public:
  NodeChooser(const Geometry& geometry, const RailTable& rail_table, PoolSearch& search,
              DomainSearch& domains);

  /// The most nodes that the list can give within the request's range, segments and contiguity, or
  /// 0 when that is below its minimum.
  std::uint32_t most_nodes(const Request& request, const CandidateList& list);

  /// Chooses `count` of the list's candidates: the forced ones, the best grades, and among
  /// those the best Split or the fewest hops. False when too few can meet the demand.
  bool choose(const Request& request, std::span<const NodeState> states, const CandidateList& list,
              GpuDemand demand, std::uint32_t count, Scope scope);

  /// These describe the last choice. Positions in the list's candidates:
  std::span<const std::uint32_t> chosen() const { return chosen_; }
  double pair_hops() const { return pair_hops_; }
  double spread() const { return spread_; }
  bool exceeds_group_limit() const { return exceeds_group_limit_; }

 private:
  /// 0 is forced, then 1 + Grade::rank, then kUnfit.
  using Level = std::uint8_t;
  static constexpr Level kUnfit = 1 + Grade::kRanks;

  bool grade_candidates(GpuDemand demand);
  void list_pools(Level forced, Level allowed);
  bool solve_pools();
  bool solve_segments();
  bool keep_largest_groups();
  std::uint32_t groups_taken() const;
  auto fit(std::uint32_t candidate) const;
  void take_from_pools(Level allowed);
  bool choose_by_domain(Level forced, Level allowed);
  bool choose_within(Level allowed);
  bool choose_run(Level allowed);

  const Geometry* geometry_;
  const RailTable* rail_table_;
  PoolSearch* search_;
  DomainSearch* domains_;
  LayoutSearch layout_search_;

  const Request* request_ = nullptr;
  std::span<const NodeState> states_;
  const CandidateList* list_ = nullptr;
  std::uint32_t count_ = 0;
  Scope scope_ = Scope::All;
  RailMask rails_ = 0;
  bool in_part_ = false;

  std::vector<Level> levels_;
  std::array<std::uint32_t, kUnfit + 1> at_level_{};
  std::vector<Pool> pools_;
  /// Where the candidates of each cell begin.
  std::vector<std::uint32_t> first_of_cell_;
  std::vector<Pool> merged_;
  /// For --contiguous: each node's position in the candidates, and counts by group and pod.
  std::vector<std::uint32_t> position_;
  std::vector<std::uint32_t> in_group_;
  std::vector<std::uint32_t> in_pod_;
  std::vector<std::uint32_t> chosen_;
  double pair_hops_ = 0;
  double spread_ = 0;
  bool exceeds_group_limit_ = false;
};

}  // namespace railyard::placing
