// How many nodes a job takes from each cell, by whichever search suits the fabric and the job.
#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <span>
#include <tuple>
#include <vector>

#include "topo/place/geometry.h"
#include "topo/place/objective.h"

namespace railyard::placing {

/// Interchangeable nodes, of which a search decides how many to take.
struct Pool {
  /// A position in Geometry::cells(). A pool of a whole group has the group's first cell.
  std::uint32_t cell = 0;
  std::uint32_t least = 0;
  std::uint32_t most = 0;
  /// Of `most`, those that other jobs use in part, and that are taken before idle ones.
  std::uint32_t shared = 0;
  /// The search's answer, from `least` to `most`.
  std::uint32_t take = 0;
  Preference preference;

  std::uint32_t survivors() const { return -preference.newness; }
  std::uint32_t spare() const { return most - least; }
};

/// Steps of search, each about a nanosecond, by which every search bounds itself.
using Work = std::uint64_t;

/// What the searches for one job share.
struct Search {
  const Geometry& geometry;
  /// Hops are summed over these.
  RailMask rails = 0;
  Work work = 0;

  const Cell& cell_of(const Pool& pool) const { return geometry.cells()[pool.cell]; }
};

struct Shape {
  std::uint32_t nodes = 0;
  /// Each NVLink domain, or else each group, gives a multiple of so many.
  std::uint32_t segment = 1;
  /// Null, or one that fits.
  const ParallelLayout* layout = nullptr;
  /// Every pool is in an NVLink domain, and the fewest domains come before the fewest hops.
  bool in_domains = false;
};

/// How a job is shared out. The smaller is better.
struct Split {
  std::uint32_t domains = 0;
  /// The sum of the squares of its nodes in each domain, which is least when they are even.
  std::uint64_t unevenness = 0;
  double spread = 0;
  double pair_hops = 0;
  auto operator<=>(const Split&) const = default;  // NOLINT(modernize-use-nullptr)
};

/// Sets the `take` of `pools`, which are in cell order and on one island. Empty where they cannot
/// make up the shape.
std::optional<Split> solve(Search& search, std::span<Pool> pools, const Shape& shape);

/// A pool for each group that has any of `pools`, which are in cell order.
std::vector<Pool> by_group(const Geometry& geometry, std::span<const Pool> pools);

/// A pool for each cell that has any of `nodes`, which takes them all.
std::vector<Pool> pools_of(const Geometry& geometry, std::span<const NodeId> nodes);

/// The mean hops between the nodes taken, for each pair and rail. `pools` are in cell order.
double pair_hops(const Search& search, std::span<const Pool> pools);

/// The `domains` and `unevenness` of the nodes taken. Empty if one of them is in no domain.
std::optional<Split> split_over_domains(const Geometry& geometry, std::span<const Pool> pools);

/// The best that a job could have on the nodes that it may use, were they idle and sound.
struct Ideal {
  Split split;
  /// Those that it takes from.
  std::vector<Pool> pools;
};

/// Each function gives nothing where no island has room. A job whose segments do not fit gets the
/// ideal without them.
class Ideals {
 public:
  explicit Ideals(const Geometry& geometry) : geometry_(geometry) {}

  const Geometry& geometry() const { return geometry_; }
  std::optional<Ideal> anywhere(const Shape& shape) const;
  /// `permitted` are distinct, and all of `required` are taken.
  std::optional<Ideal> among(std::span<const NodeId> permitted, std::span<const NodeId> required,
                             const Shape& shape) const;

 private:
  /// A shape that owns its layout.
  using Key = std::tuple<std::uint32_t, std::uint32_t, bool, std::optional<ParallelLayout>>;

  const Geometry& geometry_;
  /// The last answers of `anywhere`. Slurm asks about a pending job over and over.
  mutable std::deque<std::pair<Key, std::optional<Ideal>>> known_;
};

// The searches that `solve` chooses among. Each sets the `take` of `pools` to a total of `count`,
// which must lie between their totals of `least` and `most`.

/// The least pair hops on a fabric of groups in pods. `pools` are one for each group.
///
/// With g nodes in each group and p in each pod, pair hops fall as sum(g^2) + 2 sum(p^2) rises. The
/// result is exact unless a knapsack over the pods would take over 2^24 steps, which needs the
/// job's nodes times the free nodes to be more than that. Then the densest pods are taken whole
/// until it fits.
void search_tree(Search& search, std::span<Pool> pools, std::uint32_t count);

/// Few pair hops where distances are measured: Dragonfly+, tori, irregular fabrics, crossed cables.
///
/// Finding the minimum is NP-hard. This grows a placement from each of the largest pools in turn,
/// and moves nodes between pools while that helps, for as long as its budget of work lasts.
void search_graph(Search& search, std::span<Pool> pools, std::uint32_t count);
/// Starts from the pools' `take`, and changes it only for fewer hops.
void improve_on_graph(Search& search, std::span<Pool> pools);

/// The fewest NVLink domains, as evenly as can be, and then few hops. Those are the fewest too
/// among a few domains that each lie in up to three cells; beyond that the search is greedy, and
/// for the largest jobs goes pod by pod. Gives nothing where the pools have no `count` nodes in
/// whole segments.
std::optional<Split> search_domains(Search& search, std::span<Pool> pools, std::uint32_t count,
                                    std::uint32_t segment);

/// Prepares `groups`, which like `count` are in segments, for a job with a parallel layout. It
/// counts them in larger units, whose size it returns, and raises their `least`.
///
/// A block is the nodes of one group of the heaviest axis, of the two heaviest together, and so on.
/// Where no pool had a `least`, any choice from the result has as many of the smallest blocks
/// inside one group as can be, and as many inside one pod. The two never conflict, because a whole
/// block that leaves a pod takes just one from the number that the pod holds. The rest is greedy.
std::uint32_t require_blocks(const Geometry& geometry, std::span<Pool> groups, std::uint32_t count,
                             std::uint32_t segment, const NodeGrid& grid);

/// Counts the pools in units of `size`, if whole units can make up `count`. Otherwise it changes
/// nothing and returns false.
bool count_in_units(std::span<Pool> pools, std::uint32_t size, std::uint32_t count);

}  // namespace railyard::placing
