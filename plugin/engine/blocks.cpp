// start_within_blocks: improves on the answer of topology/block.
//
// Block's rules differ by release, and depend on much that the engine does not see. So none is
// repeated here. Block's search judges just the nodes on offer, which makes any set that it takes
// a legal one.

#include <algorithm>
#include <numeric>
#include <tuple>
#include <utility>

#include "plugin/engine/question.h"
#include "topo/model/map_queries.h"
#include "topo/place/objective.h"

namespace railyard {
namespace {

/// Each costs two of the engine's searches.
constexpr std::size_t kMostBlocksTried = 8;
/// Each costs one of Slurm's.
constexpr std::size_t kMostOffers = 4;

/// The smallest wins, member by member.
struct BlockMerit {
  std::uint32_t sick_nvlink = 0;
  std::uint32_t sick_rails = 0;
  Objective fabric;
  std::uint32_t suspects = 0;
  std::uint32_t idle_blocks_taken = 0;
  std::uint32_t idle_nodes_taken = 0;
  auto operator<=>(const BlockMerit&) const = default;  // NOLINT(modernize-use-nullptr)
};

struct Rival {
  Placement placement;
  BlockMerit merit;
};

/// The placements that compete with block's own choice of nodes.
class Rivals {
 public:
  Rivals(Question& q, const Demand& demand, std::vector<NodeId> stocks)
      : q_(q),
        view_(q.cluster.view(demand)),
        stocks_(std::move(stocks)),
        numbers_(q.work.binding.ids.size()) {
    idle_.assign(q.work.slurm.read_blocks(q.job.handle, numbers_.data()) + 1, true);
    for (std::uint32_t index = 0; index < numbers_.size(); ++index) {
      if (q.work.ledger.load(index).jobs > 0) idle_[numbers_[index]] = false;
      // An offer of nodes that are in no block would skip block's rules.
      const NodeId node = q.work.binding.ids[index];
      if (numbers_[index] == 0 && node != kNoNode) view_.states[index_of(node)].usable = false;
    }
  }

  /// Best first. Empty where the engine sees no room on block's nodes, as when they are to be
  /// preempted, and then Slurm has been asked nothing.
  std::vector<Rival> ranked() {
    std::optional<Rival> own = rate(stocks_);
    if (!own) return {};
    const Blocks its_blocks = blocks_of(stocks_);
    if (stocks_.size() == 1) {
      Blocks in_use = idle_;
      in_use.flip();
      add_best_of(in_use);
    }
    // Among equals, block's own split over several blocks leaves the largest holes.
    const bool in_one = std::count(its_blocks.begin(), its_blocks.end(), true) == 1;
    if (in_one) add_best_of(its_blocks);
    rivals_.push_back(std::move(*own));
    if (!in_one) add_best_of(its_blocks);

    // Segments are there to fill the holes, so only faults move them to other blocks.
    const bool segmented = q_.job.segment > 0 && q_.job.segment < stocks_.size();
    if (in_one && !segmented) {
      for (const std::uint32_t block : tightest_blocks()) {
        if (its_blocks[block] || has_flawless()) continue;
        Blocks only(idle_.size());
        only[block] = true;
        add_best_of(only);
      }
    } else {
      add_stocks_choice_of([&](NodeId node) { return q_.snapshot.healthy[index_of(node)]; });
      add_stocks_choice_of([&](NodeId node) { return !has_sick_nvlink(node); });
    }
    if (!segmented && !has_flawless()) add_best_of(Blocks(idle_.size(), true));
    if (!q_.last_run.empty()) add_best_of(blocks_of(q_.last_run));
    std::ranges::stable_sort(rivals_, {}, &Rival::merit);
    if (!q_.last_run.empty()) put_survivors_first();
    return std::move(rivals_);
  }

  Placement judged(Placement placement) const { return q_.judged(view_, std::move(placement)); }

 private:
  /// A set of them, by number. 0 stands for the nodes that are in none.
  using Blocks = std::vector<bool>;

  std::uint32_t block_of(NodeId node) const { return numbers_[q_.work.binding.index(node)]; }

  Blocks blocks_of(std::span<const NodeId> nodes) const {
    Blocks blocks(idle_.size());
    for (const NodeId node : nodes) blocks[block_of(node)] = true;
    return blocks;
  }

  /// A job of one GPU needs only that the tray has registered with its NVLink switches.
  bool has_sick_nvlink(NodeId node) const {
    const Health health = q_.snapshot.map->at(node).nvlink;
    if (stocks_.size() > 1) return health != Health::Ok;
    return view_.demand.gpus > 0 && health >= (view_.demand.gpus > 1 ? Health::Slow : Health::Dead);
  }

  bool has_sick_rail(NodeId node, RailMask rails) const {
    if (stocks_.size() == 1 || q_.snapshot.healthy[index_of(node)]) return false;
    const Node& own = q_.snapshot.map->at(node);
    return std::ranges::any_of(own.ports, [&](const RailPort& port) {
      return port.health != Health::Ok && is_on_rails(port, rails);
    });
  }

  /// Exactly these nodes, with the engine's GPUs. Empty if they are heavier than block's own.
  std::optional<Rival> rate(std::span<const NodeId> nodes) const {
    const auto weight = [&](std::uint64_t sum, NodeId node) {
      return sum + view_.states[index_of(node)].weight;
    };
    if (nodes.size() != stocks_.size() ||
        std::accumulate(nodes.begin(), nodes.end(), std::uint64_t{0}, weight) >
            std::accumulate(stocks_.begin(), stocks_.end(), std::uint64_t{0}, weight)) {
      return std::nullopt;
    }
    Problem problem = q_.problem(view_);
    problem.request.required = nodes;
    problem.request.segment = 1;
    std::optional<Placement> placement = q_.placer.place(problem);
    if (!placement) return std::nullopt;
    BlockMerit merit{.fabric = objective_of(placement->cost, view_.demand.gpu_nodes()),
                     .suspects = q_.placer.suspects_in(*placement)};
    Blocks idle = idle_;
    for (const NodeId node : nodes) {
      merit.sick_nvlink += has_sick_nvlink(node) ? 1 : 0;
      merit.sick_rails += has_sick_rail(node, placement->rails) ? 1 : 0;
      merit.idle_nodes_taken += view_.states[index_of(node)].busy_until == 0 ? 1 : 0;
      merit.idle_blocks_taken += idle[block_of(node)] ? 1 : 0;
      idle[block_of(node)] = false;
    }
    return Rival{std::move(*placement), merit};
  }

  /// A requeued job has just left its own block idle, so idle blocks count only after survivors.
  void put_survivors_first() {
    const auto is_newcomer = [&](NodeId node) {
      return !q_.snapshot.healthy[index_of(node)] || !std::ranges::binary_search(q_.last_run, node);
    };
    std::ranges::stable_sort(rivals_, {}, [&](const Rival& rival) {
      BlockMerit merit = rival.merit;
      merit.idle_blocks_taken = 0;
      return std::pair(merit, std::ranges::count_if(rival.placement.nodes, is_newcomer));
    });
  }

  void add(std::span<const NodeId> nodes) {
    if (std::optional<Rival> rival = rate(nodes)) rivals_.push_back(std::move(*rival));
  }

  void add_best_of(const Blocks& blocks) {
    View view = view_;
    for (std::uint32_t i = 0; i < view.states.size(); ++i) {
      view.states[i].usable = view.states[i].usable && blocks[block_of(NodeId{i})];
    }
    if (const std::optional<Placement> placement = q_.place(view)) add(placement->nodes);
  }

  /// Lets block choose again from the nodes that are `sound`, while all rivals have a fault.
  void add_stocks_choice_of(const auto& sound) {
    const auto is_sound = [](const Rival& rival) { return has_no_fault(rival.merit); };
    if (std::ranges::any_of(rivals_, is_sound)) return;
    std::vector<railyard_node> offer;
    for (const railyard_node& node : q_.cluster.offered()) {
      const NodeId id = q_.work.binding.ids[node.index];
      if (id != kNoNode && view_.states[index_of(id)].usable && (node.required || sound(id))) {
        offer.push_back(node);
      }
    }
    if (const std::optional<Answer> answer = q_.stock.starts_among(offer)) {
      const std::vector<NodeId> nodes = q_.work.binding.nodes(answer->nodes);
      add(nodes);
      add_best_of(blocks_of(nodes));
    }
  }

  /// Those that can hold the job, on healthy nodes if possible, and then with the least to spare.
  std::vector<std::uint32_t> tightest_blocks() const {
    std::vector<std::uint32_t> usable(idle_.size());
    std::vector<std::uint32_t> healthy(idle_.size());
    for (std::uint32_t i = 0; i < view_.states.size(); ++i) {
      if (!view_.states[i].usable) continue;
      ++usable[block_of(NodeId{i})];
      healthy[block_of(NodeId{i})] += q_.snapshot.healthy[i] ? 1 : 0;
    }
    std::vector<std::uint32_t> blocks(idle_.size());
    std::iota(blocks.begin(), blocks.end(), 0);
    std::erase_if(blocks, [&](std::uint32_t block) { return usable[block] < stocks_.size(); });
    std::ranges::stable_sort(blocks, {}, [&](std::uint32_t block) {
      return std::tuple(healthy[block] < stocks_.size(), bool{idle_[block]}, usable[block]);
    });
    blocks.resize(std::min(blocks.size(), kMostBlocksTried));
    return blocks;
  }

  static bool has_no_fault(const BlockMerit& merit) {
    return merit.sick_nvlink == 0 && merit.sick_rails == 0 && merit.suspects == 0;
  }

  /// Block's best fit has its reasons, so the search for other blocks ends with the first of these.
  bool has_flawless() const {
    return std::ranges::any_of(rivals_, [](const Rival& rival) {
      return has_no_fault(rival.merit) && is_ideal(rival.placement.cost);
    });
  }

  Question& q_;
  View view_;
  const std::vector<NodeId> stocks_;
  /// Each node's block, by Slurm's index.
  std::vector<std::uint32_t> numbers_;
  /// Those that no job is on.
  Blocks idle_;
  std::vector<Rival> rivals_;
};

/// The even share of the job on as many nodes as block has given it.
std::optional<Demand> demand_on(const Question& q, std::uint32_t count) {
  for (Demand demand : q.demands) {
    if (count < demand.min_nodes || count > demand.max_nodes) continue;
    demand.min_nodes = demand.max_nodes = count;
    return demand;
  }
  return std::nullopt;
}

}  // namespace

Decision start_within_blocks(Question& q) {
  std::optional<Answer> answer = q.stock.chooses_freely();
  if (!answer) return {{RAILYARD_REFUSE}};
  if (q.job.stock_only) return q.stock.accept(*answer, {"request"});
  // A job that Slurm places part by part may need the other blocks for its later parts.
  if (q.job.must_not_wait) return q.stock.accept(*answer, {"topology"});
  std::vector<NodeId> nodes = q.work.binding.nodes(answer->nodes);
  if (nodes.empty()) return q.stock.accept(*answer, {"unmapped"});
  const std::optional<Demand> demand = demand_on(q, nodes.size());
  if (!demand) return q.stock.accept(*answer, {"uneven"});

  Rivals rivals(q, *demand, std::move(nodes));
  const std::vector<Rival> ranked = rivals.ranked();
  if (ranked.empty()) return q.stock.accept(*answer, {"topology"});
  std::vector<std::vector<NodeId>> offered;
  for (const auto& [placement, merit] : ranked) {
    if (offered.size() == kMostOffers) break;
    if (std::ranges::count(offered, placement.nodes) > 0) continue;
    offered.push_back(placement.nodes);
    answer = q.stock.starts_on(placement, q.steers(*demand));
    if (answer && answer->nodes.size() == placement.nodes.size()) {
      return q.stock.accept(*answer, {.placement = rivals.judged(placement)});
    }
  }
  answer = q.stock.chooses_freely();
  return answer ? q.stock.accept(*answer, {"rejected"}) : Decision{{RAILYARD_REFUSE}};
}

}  // namespace railyard
