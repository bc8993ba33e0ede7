// How many nodes to take from each NVLink domain, and from which of its cells.
#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "topo/place/cost.h"
#include "topo/place/geometry.h"

namespace railyard::placing {

/// How a job is shared out among domains. The smaller is better.
struct Split {
  std::uint32_t domains = 0;
  /// The sum of the squares of the pieces' sizes, which is least when they are even.
  std::uint64_t unevenness = 0;
  double pair_hops = 0;
  auto operator<=>(const Split&) const = default;  // NOLINT(modernize-use-nullptr)
};

/// For Cost::hold_to.
inline Cost cost_of(const Split& ideal) {
  return {.ideal_pair_hops = ideal.pair_hops, .ideal_domains = ideal.domains};
}

/// Offer it nodes, then solve. The domains and the evenness are always the best possible. So are
/// the hops among a few domains that each lie in up to three cells; beyond that the search is
/// greedy.
class DomainSearch {
 public:
  DomainSearch(const RailMap& map, const Geometry& geometry);

  std::uint32_t domain_of(NodeId node) const { return parts_[part_of(node)].domain; }
  /// 0 for a node in none.
  std::uint32_t size_of_domain(NodeId node) const {
    return is_in_domain(node) ? sizes_[domain_of(node)] : 0;
  }
  std::size_t domain_count() const { return map_->domains.size(); }
  bool is_in_domain(NodeId node) const { return map_->at(node).domain.has_value(); }

  void clear();
  /// A node in a domain. A `shared` one is partly used, and so is taken before an idle one.
  void offer(NodeId node, bool forced, bool shared = false);

  /// The most nodes that the offer has in whole segments.
  std::uint32_t nodes_in_segments(std::uint32_t segment);

  /// The offer must be on one island. `preferences` is by DomainId, or empty. Gives nothing where
  /// the offer has no `count` nodes in whole segments.
  std::optional<Split> solve(std::uint32_t count, std::uint32_t segment, RailMask rails,
                             std::span<const Preference> preferences);

  /// A part is the nodes that one cell has of one domain. This is how many to take of those.
  std::uint32_t part_of(NodeId node) const { return part_of_[index_of(node)]; }
  std::uint32_t take(std::uint32_t part) const { return parts_[part].take; }

  /// The best split on the empty cluster. Remembered after the first call.
  std::optional<Split> ideal(std::uint32_t count);
  /// The same among `permitted`, with all of `required`. These two discard the offer.
  std::optional<Split> ideal_among(std::span<const NodeId> permitted,
                                   std::span<const NodeId> required, std::uint32_t count,
                                   std::uint32_t segment);

  /// Of any distinct nodes, without the hops. Nothing if one of them is in no domain, or if a
  /// domain does not have whole segments of them. This discards the offer too.
  std::optional<Split> split_of(std::span<const NodeId> nodes, std::uint32_t segment = 1);

  /// Of all calls so far.
  Work work() const { return work_; }

 private:
  struct Part {
    std::uint32_t domain = 0;
    std::uint32_t cell = 0;
    std::uint32_t least = 0;
    std::uint32_t most = 0;
    std::uint32_t shared = 0;
    std::uint32_t take = 0;
    /// The hops from one of its nodes to all that have been taken so far.
    std::int64_t distance = 0;
  };
  /// A domain's offer. The counts are of nodes in whole segments.
  struct Rack {
    /// Positions in `offered_`, those with forced nodes first and then the largest.
    std::uint32_t begin = 0;
    std::uint32_t end = 0;
    std::uint32_t least = 0;
    std::uint32_t most = 0;
    std::uint32_t shared = 0;
    Preference preference;
    bool used = false;
  };
  /// Where one piece goes: a rack, and the order in which it draws on that rack's parts.
  struct Seat {
    std::uint32_t rack = 0;
    std::uint32_t order = 0;
  };
  /// Orders the seats for the next piece. The smallest goes first.
  struct Promise {
    std::int64_t hops = 0;
    /// The job's further nodes that the seat's pod and group have no room for.
    std::uint32_t beyond_pod = 0;
    std::uint32_t beyond_group = 0;
    Preference preference;
    auto operator<=>(const Promise&) const = default;  // NOLINT(modernize-use-nullptr)
  };
  struct Tally {
    std::int64_t hops = 0;
    std::uint32_t broken = 0;
    float room = 0;
    auto operator<=>(const Tally&) const = default;  // NOLINT(modernize-use-nullptr)
  };

  std::optional<Split> search_among(std::span<const NodeId> permitted,
                                    std::span<const NodeId> required, std::uint32_t count,
                                    std::uint32_t segment);
  bool list_racks(std::uint32_t segment, std::span<const Preference> preferences);
  bool cut_pieces(std::uint32_t count, std::uint32_t segment);
  void measure_room();
  void for_each_seat(std::size_t piece, bool greedy, const auto& visit);
  std::int64_t fill(Seat seat, std::uint32_t nodes);
  Promise promise_of(Seat seat, std::size_t piece, std::uint32_t left);
  void sit(Seat seat, std::size_t piece, int sign);
  static Tally add(Tally tally, const Promise& promise);
  void keep_if_best(const Tally& tally);
  void start_over();
  void grow_from(Seat first, std::uint32_t count);
  void try_all(std::size_t piece, const Tally& tally);

  const RailMap* map_;
  const Geometry* geometry_;
  /// By domain, then cell.
  std::vector<Part> parts_;
  std::vector<std::uint32_t> part_of_;
  /// By DomainId.
  std::vector<std::uint32_t> sizes_;
  /// The parts with any node on offer.
  std::vector<std::uint32_t> offered_;
  /// Those with forced nodes come first. The greedy search gives them the first pieces, one each.
  std::vector<Rack> racks_;
  std::size_t forced_racks_ = 0;
  /// In nodes. After the forced racks' pieces, the largest comes first.
  std::vector<std::uint32_t> pieces_;
  std::vector<std::uint32_t> group_room_;
  std::vector<std::uint32_t> pod_room_;
  std::vector<std::pair<Promise, Seat>> seeds_;
  std::vector<Seat> seats_;
  std::vector<Seat> best_seats_;
  std::optional<Tally> best_;
  RailMask rails_ = 0;
  Work work_ = 0;
  Work work_limit_ = 0;
  /// By count. An entry with no domains is not known yet.
  std::vector<Split> ideals_;
};

}  // namespace railyard::placing
