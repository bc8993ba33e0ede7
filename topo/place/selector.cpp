#include "topo/place/selector.h"

#include <algorithm>
#include <array>
#include <functional>

namespace railyard::placing {
namespace {

/// Further rails are tried for the first so much work in any case. So long as the best placement is
/// not ideal, they are tried for so much work for each node of the map, or the least. Slurm's own
/// search takes about ten times that.
constexpr Work kPackingWork = 1U << 18;
constexpr Work kAlignmentWorkPerNode = 256;
constexpr Work kLeastAlignmentWork = 1U << 19;
constexpr Work kRoughShare = 8;
constexpr Work kWorkPerCandidate = 4;
constexpr Work kWorkPerChosen = 128;

/// In the units of packing_loss, where a free half of an 8-GPU node is worth 16. Replays give about
/// the same results over a wide range of each.
constexpr float kWasteOfOverhang = 16;
constexpr float kWasteOfRoom = 1;

}  // namespace

Selector::Selector(const RailMap& map, const Geometry& geometry, const RailTable& rail_table,
                   PoolSearch& search, DomainSearch& domains)
    : geometry_(&geometry),
      rail_table_(&rail_table),
      search_(&search),
      domains_(&domains),
      list_(map, geometry, rail_table),
      patterns_(rail_table),
      nodes_(geometry, rail_table, search, domains) {
  chosen_.reserve(map.nodes.size());
  gpus_.reserve(map.nodes.size());
}

bool Selector::select(const Request& request, std::span<const NodeState> states, Placement& out) {
  request_ = &request;
  states_ = states;
  out_ = &out;
  best_.reset();
  const std::span<const Cell> cells = geometry_->cells();
  for (std::uint32_t begin = 0, end = 0; begin < cells.size(); begin = end) {
    while (end < cells.size() && cells[end].island == cells[begin].island) ++end;
    select_on_island(begin, end);
  }
  return best_.has_value();
}

void Selector::select_on_island(std::uint32_t begin, std::uint32_t end) {
  if (!list_.take(*request_, states_, begin, end)) return;
  const std::uint32_t count = node_count();
  if (count == 0) return;
  const bool shaped = request_->segment > 1 || !request_->consecutive.empty();
  if (select_nodes(count, list_.keep_lightest(count, !shaped)) || !shaped) return;
  // The lightest nodes do not make up the segments or the run.
  list_.take(*request_, states_, begin, end);
  select_nodes(count, std::numeric_limits<std::uint32_t>::max());
}

std::uint32_t Selector::node_count() {
  const std::span<const Candidate> candidates = list_.candidates();
  const std::uint32_t most = nodes_.most_nodes(*request_, list_);
  if (most <= request_->min_nodes) return most;
  std::uint32_t wanted = std::count_if(candidates.begin(), candidates.end(), [&](const auto& each) {
    return each.plain || each.forced ||
           chooser(each.node).grade({request_->gpus_per_node}).health == Health::Ok;
  });
  const std::uint32_t segment = std::max(request_->segment, 1U);
  wanted -= wanted % segment;
  const std::uint32_t least = (std::max(request_->min_nodes, 1U) + segment - 1) / segment * segment;
  return std::min(std::max(wanted, least), most);
}

bool Selector::select_nodes(std::uint32_t count, std::uint32_t weight) {
  const std::uint32_t gpus = request_->gpus_per_node;
  if (count == 1) {
    select_one_node(weight);
    return true;
  }
  std::optional<Objective> best;
  if (!list_.whole_nodes()) {
    const Work before = search_->work() + domains_->work();
    const Work budget = std::max(kLeastAlignmentWork, kAlignmentWorkPerNode * states_.size()) /
                        (request_->rough ? kRoughShare : 1);
    Work passes = 0;
    for (const RailPattern pattern : patterns_.find(list_.candidates(), states_, gpus, count)) {
      const std::optional<Objective> merit = attempt({gpus, pattern}, count, weight);
      if (merit && (!best || *merit < *best)) best = merit;
      passes += kWorkPerCandidate * list_.candidates().size() + kWorkPerChosen * count;
      const Work work = passes + search_->work() + domains_->work() - before;
      if (work > budget) break;
      if ((work <= kPackingWork && !request_->rough) || !best || best->split_nodes > 0) continue;
      const bool ideal = (best->domains <= 1 || !list_.any_in_domain()) &&
                         best->shortfall(search_->ideal(count)) == 0;
      if (ideal || (patterns_.all_alike() && best->ill_health == 0)) break;
    }
  }
  const bool may_gather =
      best && best->domains > 1 && list_.any_in_domain() && !patterns_.all_alike();
  if (best && best->ill_health == 0 && !best->exceeds_group_limit && !may_gather) return true;
  const std::optional<Objective> any = attempt({gpus}, count, weight);
  if (any && any->unaligned && list_.whole_nodes()) {
    for (const RailMask rails : rail_table_->types())
      attempt({.count = gpus, .fitted = rails}, count, weight);
  }
  return any || best;
}

/// On a shared node, a job also wastes the time for which it keeps that node from falling idle, and
/// the more so in a group that could become a large free block.
float Selector::waste(const Candidate& candidate, GpuMask gpus) const {
  const NodeState& state = states_[index_of(candidate.node)];
  const auto loss = static_cast<float>(packing_loss(state.free_gpus, gpus));
  if (state.busy_until == 0) return loss;
  return loss + kWasteOfOverhang * EndTimes(*request_).overhang(state) +
         kWasteOfRoom * list_.preference(candidate).room;
}

/// The rails that most of the chosen nodes have free, so that all but a few can still be aligned.
RailPattern Selector::commonest_pattern(std::uint32_t gpus) const {
  std::array<std::uint32_t, 64> nodes{};
  for (const std::uint32_t i : nodes_.chosen()) {
    for_each_bit(list_.candidates()[i].pattern, [&](std::uint32_t slot) { ++nodes[slot]; });
  }
  RailPattern pattern = 0;
  for (; gpus > 0; --gpus) {
    const auto most = std::max_element(nodes.begin(), nodes.end());
    if (*most == 0) return 0;
    pattern |= bit_at(most - nodes.begin());
    *most = 0;
  }
  return pattern;
}

bool Selector::mixes_types() const {
  if (rail_table_->types().size() < 2 || request_->gpus_per_node == 0) return false;
  const auto rails_of = [&](std::uint32_t i) {
    return rail_table_->of(list_.candidates()[i].node).all();
  };
  return std::ranges::adjacent_find(nodes_.chosen(), std::not_equal_to{}, rails_of) !=
         nodes_.chosen().end();
}

// One node outside the domains makes NCCL give up NVLink between all nodes of the job, so the two
// kinds are mixed only where neither will do alone.
std::optional<Objective> Selector::attempt(GpuDemand demand, std::uint32_t count,
                                           std::uint32_t weight) {
  if (!list_.any_in_domain() || !request_->consecutive.empty()) {
    return attempt_in(Scope::All, demand, count, weight);
  }
  std::optional<Objective> best;
  for (const Scope scope : {Scope::InDomains, Scope::OutsideDomains, Scope::All}) {
    const bool will_do = best && best->ill_health == 0 && !best->exceeds_group_limit;
    if (scope == Scope::All && (will_do || request_->segment > 1)) break;
    const std::optional<Objective> merit = attempt_in(scope, demand, count, weight);
    if (merit && (!best || *merit < *best)) best = merit;
  }
  return best;
}

/// Without NVLink between them each node is a piece of its own, which a job without GPUs prefers.
void Selector::count_domains(Objective& merit) {
  if (const std::optional<Split> split = domains_->split_of(chosen_)) {
    merit.domains = split->domains;
    merit.unevenness = split->unevenness;
    return;
  }
  const auto in_domain = [&](NodeId node) { return domains_->is_in_domain(node); };
  if (request_->gpus_per_node > 0 || std::ranges::any_of(chosen_, in_domain)) {
    merit.unevenness = merit.domains = chosen_.size();
  }
}

std::optional<Objective> Selector::attempt_in(Scope scope, GpuDemand demand, std::uint32_t count,
                                              std::uint32_t weight) {
  if (!nodes_.choose(*request_, states_, list_, demand, count, scope)) return std::nullopt;
  Objective merit{.exceeds_group_limit = nodes_.exceeds_group_limit(),
                  .missing_nodes = request_->max_nodes - count,
                  .weight = weight,
                  .unaligned = list_.whole_nodes() ? mixes_types() : demand.pattern == 0,
                  .spread = nodes_.spread(),
                  .pair_hops = nodes_.pair_hops()};
  const GpuDemand common{
      demand.count, merit.unaligned && !list_.whole_nodes() ? commonest_pattern(demand.count) : 0};
  chosen_.clear();
  gpus_.clear();
  for (const std::uint32_t i : nodes_.chosen()) {
    const Candidate& candidate = list_.candidates()[i];
    const GpuChooser node = chooser(candidate.node);
    const Grade grade = candidate.plain ? Grade{} : node.grade(demand);
    const bool conforms = common.pattern != 0 && has_all(candidate.pattern, common.pattern) &&
                          node.grade(common).rank() <= grade.rank();
    chosen_.push_back(candidate.node);
    gpus_.push_back(node.pick(conforms ? common : demand));
    merit.add(grade);
    merit.idle_nodes_taken += candidate.idle ? 1 : 0;
    merit.waste += waste(candidate, gpus_.back());
    merit.groups =
        std::max(merit.groups, list_.preference(candidate),
                 [&](const auto& a, const auto& b) { return gpus_.size() == 1 || a < b; });
  }
  if (domains_->domain_count() > 0) count_domains(merit);
  if (!best_ || merit < *best_) {
    best_ = merit;
    out_->nodes.assign(chosen_.begin(), chosen_.end());
    out_->gpus.assign(gpus_.begin(), gpus_.end());
  }
  return merit;
}

/// A one-node job has no use for the rails, and so takes the nodes that are spoiled for others. But
/// a tray's own GPUs talk through the NVLink switches, and none works before it has registered.
std::int64_t Selector::ill_health_alone(const Candidate& candidate) const {
  const NodeRails& node = rail_table_->of(candidate.node);
  const std::uint32_t gpus = request_->gpus_per_node;
  if (gpus > 0 && node.nvlink() >= (gpus == 1 ? Health::Dead : Health::Slow)) {
    return static_cast<std::int64_t>(node.nvlink());
  }
  const Health health = std::max(node.worst(geometry_->all_rails()), node.nvlink());
  const bool miscabled = geometry_->cells()[candidate.cell].miscabled != 0;
  return -2 * static_cast<std::int64_t>(health) - (miscabled ? 1 : 0);
}

void Selector::select_one_node(std::uint32_t weight) {
  std::span<const Candidate> candidates = list_.candidates();
  const auto is_forced = [](const Candidate& candidate) { return candidate.forced; };
  if (const auto forced = std::find_if(candidates.begin(), candidates.end(), is_forced);
      forced != candidates.end()) {
    if (std::any_of(forced + 1, candidates.end(), is_forced)) return;
    candidates = {forced, 1};
  }
  const Candidate* last_idle = nullptr;
  for (const Candidate& candidate : candidates) {
    const NodeState& state = states_[index_of(candidate.node)];
    if (candidate.idle && candidate.plain) {
      // A cell's sound, idle nodes in one domain are all as good as the first.
      if (last_idle != nullptr && last_idle->cell == candidate.cell &&
          last_idle->free_gpus == candidate.free_gpus &&
          &list_.preference(*last_idle) == &list_.preference(candidate)) {
        continue;
      }
      last_idle = &candidate;
    }
    Objective merit{.missing_nodes = request_->max_nodes - 1,
                    .weight = weight,
                    .ill_health = ill_health_alone(candidate),
                    .idle_nodes_taken = candidate.idle ? 1U : 0U};
    if (best_ && *best_ < merit) continue;
    const GpuMask gpus = chooser(candidate.node).pick_alone(request_->gpus_per_node);
    merit.split_nodes = splits_nvlink(state, gpus) ? 1 : 0;
    merit.waste = waste(candidate, gpus);
    merit.groups = list_.preference(candidate);
    if (!candidate.idle) merit.groups.mismatch = EndTimes(*request_).mismatch(state);
    if (best_ && *best_ <= merit) continue;
    best_ = merit;
    out_->nodes.assign(1, candidate.node);
    out_->gpus.assign(1, gpus);
  }
}

}  // namespace railyard::placing
