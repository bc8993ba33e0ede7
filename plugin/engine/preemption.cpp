// choose_victims: Slurm's own choice of victims sets the limits: how many jobs, and up to which
// tier and node weight. Within those, the engine looks for victims that leave a better placement.

#include <algorithm>
#include <functional>
#include <map>
#include <set>
#include <tuple>
#include <unordered_map>
#include <utility>
#include <vector>

#include "plugin/engine/question.h"
#include "topo/place/objective.h"

namespace railyard {
namespace {

/// Each costs a search.
constexpr std::size_t kMostStartingHomes = 8;

std::vector<railyard_victim> victims_of(const Question& q, railyard_victims which) {
  std::vector<railyard_victim> victims(q.work.slurm.read_victims(q.job.handle, which, nullptr, 0));
  q.work.slurm.read_victims(q.job.handle, which, victims.data(), victims.size());
  return victims;
}

/// Positions in the list of allowed victims, which is in Slurm's order of preference.
using VictimSet = std::set<std::uint32_t>;

/// Nodes that a job would like to have together: those of an NVLink domain, or else of a group.
struct Home {
  /// For a domain, the group of any one of its nodes.
  GroupId group{};
  std::optional<DomainId> domain;
  auto operator<=>(const Home&) const = default;  // NOLINT(modernize-use-nullptr)
};

/// A node that has room for the job once some jobs are gone.
struct Opening {
  NodeId node{};
  std::vector<std::uint32_t> victims;
  GpuMask free_gpus = 0;
  Seconds busy_until = 0;
  /// In jobs. One that frees several of its home's nodes is shared among them.
  double price = 0;
};

struct Eviction {
  VictimSet victims;
  /// Those that are not already being preempted.
  std::size_t fresh = 0;
  std::size_t nodes = 0;

  std::uint32_t least_preferred() const { return victims.empty() ? 0 : *victims.rbegin(); }
};

struct Takeover {
  Placement placement;
  Objective merit;
  Eviction eviction;

  /// A job that has begun to preempt keeps to those victims, or both sets would be lost.
  auto rank() const {
    return std::tuple(eviction.fresh > 0, merit, eviction.fresh, eviction.least_preferred());
  }
};

class VictimSearch {
 public:
  /// The view's demand is for a fixed number of nodes.
  VictimSearch(const Question& q, const View& view, std::span<const railyard_victim> stocks,
               std::uint32_t heaviest)
      : q_(q), view_(view), segment_(q.placer.segment_of(q.problem(view))), budget_(stocks.size()) {
    const std::uint32_t tier = std::ranges::max(stocks, {}, &railyard_victim::tier).tier;
    allowed_ = victims_of(q, RAILYARD_POSSIBLE_VICTIMS);
    std::erase_if(allowed_, [&](const auto& job) { return job.tier > tier && !job.signaled; });
    std::stable_partition(allowed_.begin(), allowed_.end(), [](auto& job) { return job.signaled; });
    for (std::uint32_t i = 0; i < allowed_.size(); ++i) position_[allowed_[i].id] = i;
    for (const railyard_node& node : q.cluster.offered()) {
      if (node.weight <= heaviest) add_opening(node);
    }
    for (auto& home : openings_) sort_by_price(home.second);
  }

  /// Starts from each of the homes in which the budget buys the most nodes.
  std::optional<Takeover> best() {
    Eviction under_way;
    for (std::uint32_t i = 0; i < allowed_.size() && allowed_[i].signaled; ++i) {
      under_way.victims.insert(i);
    }
    std::optional<Takeover> found = under_way.victims.empty() ? std::nullopt : place(under_way);
    const std::vector<Home> homes = best_homes_first();
    for (std::size_t i = 0; i < std::min(homes.size(), kMostStartingHomes); ++i) {
      std::optional<Takeover> next = place(evict_around(homes[i], homes));
      if (next && (!found || next->rank() < found->rank())) found = std::move(next);
    }
    return found;
  }

  std::vector<std::uint32_t> sorted_ids(const VictimSet& victims) const {
    std::vector<std::uint32_t> ids;
    ids.reserve(victims.size());
    for (const std::uint32_t victim : victims) ids.push_back(allowed_[victim].id);
    std::ranges::sort(ids);
    return ids;
  }

 private:
  Home home_of(NodeId id) {
    const Node& node = q_.snapshot.map->at(id);
    if (!node.domain) return {node.group};
    return {domain_groups_.try_emplace(*node.domain, node.group).first->second, node.domain};
  }

  bool fits_beside(const railyard_node& node, const Load& load) const {
    return q_.cluster.has_room(view_.demand, node, load);
  }

  /// Of the node's jobs it spares all that it can, those that Slurm would evict last first.
  void add_opening(const railyard_node& node) {
    const NodeId id = q_.work.binding.ids[node.index];
    if (id == kNoNode) return;
    Load load;
    std::vector<std::pair<std::uint32_t, const Hold*>> evictable;
    for (const Hold& hold : q_.work.ledger.holds(node.index)) {
      const auto found = position_.find(hold.job);
      if (found == position_.end()) {
        load.add(hold);
      } else {
        evictable.emplace_back(found->second, &hold);
      }
    }
    if (!fits_beside(node, load)) return;
    std::ranges::sort(evictable, std::greater{});
    std::vector<std::uint32_t> victims;
    for (const auto& [victim, hold] : evictable) {
      Load spared = load;
      spared.add(*hold);
      if (fits_beside(node, spared)) {
        load = spared;
      } else {
        victims.push_back(victim);
      }
    }
    std::ranges::reverse(victims);
    Opening opening{id, std::move(victims), q_.cluster.free_gpus(node, load), load.until};
    if (node.required) {
      required_.push_back(std::move(opening));
    } else {
      openings_[home_of(id)].push_back(std::move(opening));
    }
  }

  void sort_by_price(std::vector<Opening>& home) const {
    std::unordered_map<std::uint32_t, std::uint32_t> nodes_freed;
    for (const Opening& opening : home) {
      for (const std::uint32_t victim : opening.victims) ++nodes_freed[victim];
    }
    for (Opening& opening : home) {
      for (const std::uint32_t victim : opening.victims) {
        if (!allowed_[victim].signaled) opening.price += 1.0 / nodes_freed[victim];
      }
    }
    std::sort(home.begin(), home.end(), [](const Opening& a, const Opening& b) {
      return std::tie(a.price, a.victims, a.node) < std::tie(b.price, b.victims, b.node);
    });
  }

  /// Does nothing if that would exceed the budget.
  void take(const Opening& opening, Eviction& eviction) const {
    const std::size_t fresh = std::ranges::count_if(opening.victims, [&](std::uint32_t victim) {
      return !allowed_[victim].signaled && !eviction.victims.contains(victim);
    });
    if (eviction.fresh + fresh > budget_) return;
    eviction.victims.insert(opening.victims.begin(), opening.victims.end());
    eviction.fresh += fresh;
    ++eviction.nodes;
  }

  /// Takes no more than the home has in whole segments.
  void take_from(const Home& home, bool healthy, Eviction& eviction) const {
    const std::vector<Opening>& openings = openings_.at(home);
    const std::size_t whole = openings.size() - openings.size() % segment_;
    for (const Opening& opening : std::span(openings).first(whole)) {
      if (eviction.nodes >= view_.demand.min_nodes) return;
      if (q_.snapshot.healthy[index_of(opening.node)] == healthy) take(opening, eviction);
    }
  }

  Eviction evict_required() const {
    Eviction eviction;
    for (const Opening& opening : required_) take(opening, eviction);
    return eviction;
  }

  std::vector<Home> best_homes_first() {
    std::set<Home> required;
    for (const Opening& opening : required_) required.insert(home_of(opening.node));
    const Eviction start = evict_required();
    std::vector<std::tuple<bool, std::size_t, std::size_t, std::uint32_t, Home>> ranked;
    ranked.reserve(openings_.size());
    for (const auto& entry : openings_) {
      Eviction alone = start;
      take_from(entry.first, true, alone);
      ranked.emplace_back(!required.contains(entry.first), view_.demand.min_nodes - alone.nodes,
                          alone.fresh, alone.least_preferred(), entry.first);
    }
    std::ranges::sort(ranked);
    std::vector<Home> homes;
    homes.reserve(ranked.size());
    for (const auto& entry : ranked) homes.push_back(std::get<Home>(entry));
    return homes;
  }

  /// From `first`, then its pod, then the rest of its island; and from healthy nodes
  /// before any. The fewest domains count for more, so those keep their order.
  Eviction evict_around(const Home& first, std::vector<Home> homes) const {
    const RailMap& map = *q_.snapshot.map;
    const Group& start = map.at(first.group);
    std::erase_if(homes,
                  [&](const Home& home) { return map.at(home.group).island != start.island; });
    const auto distance = [&](const Home& home) {
      return std::tuple(home != first, home.domain.has_value() != first.domain.has_value(),
                        !home.domain && map.at(home.group).pod != start.pod);
    };
    std::stable_sort(homes.begin(), homes.end(),
                     [&](const Home& a, const Home& b) { return distance(a) < distance(b); });
    Eviction eviction = evict_required();
    for (const bool healthy : {true, false}) {
      for (const Home& home : homes) take_from(home, healthy, eviction);
    }
    return eviction;
  }

  /// The best placement with those jobs gone, and those of them that it needs gone.
  std::optional<Takeover> place(const Eviction& eviction) const {
    View view = view_;
    std::unordered_map<NodeId, const Opening*> opened;
    const auto open = [&](const Opening& opening) {
      const auto is_gone = [&](std::uint32_t victim) { return eviction.victims.contains(victim); };
      if (opening.victims.empty() || !std::ranges::all_of(opening.victims, is_gone)) return;
      NodeState& state = view.states[index_of(opening.node)];
      state.usable = true;
      state.free_gpus = opening.free_gpus;
      state.busy_until = opening.busy_until;
      opened[opening.node] = &opening;
    };
    std::ranges::for_each(required_, open);
    for (const auto& home : openings_) std::ranges::for_each(home.second, open);

    // No job is evicted so that another may have its old nodes back, or make a detour.
    Problem problem = q_.problem(view);
    problem.request.last_run = {};
    problem.request.no_detour = true;
    const std::optional<Placement> placement = q_.placer.place(problem);
    if (!placement) return std::nullopt;
    Takeover result{*placement, objective_of(placement->cost, view.demand.gpu_nodes())};
    for (const NodeId node : result.placement.nodes) {
      if (const auto found = opened.find(node); found != opened.end()) {
        take(*found->second, result.eviction);
      }
    }
    return result;
  }

  const Question& q_;
  const View& view_;
  const std::uint32_t segment_;
  const std::size_t budget_;
  std::vector<railyard_victim> allowed_;
  std::unordered_map<std::uint32_t, std::uint32_t> position_;
  std::vector<Opening> required_;
  std::map<DomainId, GroupId> domain_groups_;
  std::map<Home, std::vector<Opening>> openings_;
};

}  // namespace

std::optional<Answer> choose_victims(Question& q, const Answer& stocks) {
  const std::uint32_t count = stocks.nodes.size();
  const auto even = std::ranges::find_if(q.demands, [&](const Demand& each) {
    return each.min_nodes <= count && count <= each.max_nodes;
  });
  const std::vector<railyard_victim> victims = victims_of(q, RAILYARD_ANSWERED_VICTIMS);
  if (count < 2 || even == q.demands.end() || victims.empty()) return stocks;
  Demand demand = *even;
  demand.min_nodes = demand.max_nodes = count;
  const View view = q.cluster.view(demand);
  std::optional<Placement> theirs = q.score(view, stocks);
  if (!theirs) return stocks;

  VictimSearch search(q, view, victims, view.heaviest(theirs->nodes));
  const std::optional<Takeover> ours = search.best();
  if (!ours || ours->eviction.victims.empty()) return stocks;
  // Slurm has not chosen its GPUs yet, so only the nodes are compared.
  theirs->cost.aligned = ours->placement.cost.aligned;
  theirs->cost.within_nvlink = ours->placement.cost.within_nvlink;
  const bool better = ours->merit < objective_of(theirs->cost, demand.gpu_nodes());
  if (!better && ours->eviction.fresh > 0 && !q.breaks_segments(stocks)) return stocks;
  const std::optional<Answer> answer =
      q.stock.preempts_on(ours->placement.nodes, search.sorted_ids(ours->eviction.victims));
  return answer && q.stock.is_now(*answer) ? answer : q.stock.chooses(false);
}

}  // namespace railyard
