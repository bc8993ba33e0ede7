// What the engine tells a job: its line in the SystemComment, and its variables.

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <numeric>
#include <string>
#include <vector>

#include "plugin/engine/question.h"
#include "topo/base/bits.h"
#include "topo/base/hostlist.h"
#include "topo/hints/plan.h"
#include "topo/model/map_queries.h"
#include "topo/store/job_note.h"

namespace railyard {
namespace {

static_assert(kJobVariablePrefix == RAILYARD_VARIABLE_PREFIX);

/// The comment travels with every `squeue`, so its lists are short or left out. Those of a waiting
/// job are whole, since they are the record of what it keeps.
constexpr std::size_t kLongestList = 400;
constexpr std::size_t kMostAvoidedNoted = 8;
constexpr std::size_t kLongestOption = 64;

std::string short_or_nothing(std::string list) {
  if (list.size() > kLongestList) list.clear();
  return list;
}

NotedPlacement noted(const Workspace& work, const Placement& placement) {
  const auto working = std::span(placement.nodes).first(placement.nodes.size() - placement.spares);
  return {.hosts = short_or_nothing(hosts_of(work, working)), .cost = placement.cost};
}

std::string names_of_groups(const RailMap& map, const Placement& placement) {
  std::vector<GroupId> groups;
  groups.reserve(placement.nodes.size());
  for (const NodeId node : placement.nodes) groups.push_back(map.at(node).group);
  std::ranges::sort(groups);
  groups.erase(std::unique(groups.begin(), groups.end()), groups.end());
  std::string list;
  for (const GroupId group : groups) list += (list.empty() ? "" : ",") + map.at(group).name;
  return short_or_nothing(list);
}

std::string numbers_of_rails(const RailMap& map, RailMask rails) {
  if (static_cast<std::size_t>(std::popcount(rails)) >= map.rails.size()) return "";
  std::string list;
  for (; rails != 0; rails &= rails - 1) {
    list += fmt::format("{}{}", list.empty() ? "" : ",", std::countr_zero(rails));
  }
  return list;
}

void add_avoided(const Workspace& work, const Placement& placement, JobNote& note) {
  note.avoided_count = placement.avoided_count;
  for (const Avoided& avoided : placement.avoided) {
    if (note.avoided.size() == kMostAvoidedNoted) break;
    note.avoided.push_back({.host = work.name_of(avoided.node),
                            .rail = static_cast<std::uint32_t>(avoided.rail),
                            .fault = fault_word(avoided)});
  }
}

/// Positions in a job's shares.
using ShareOrder = std::vector<std::uint32_t>;

/// As Slurm numbers the tasks by itself. `ranks` are as railyard_job::node_ranks.
ShareOrder slurms_order(std::size_t count, const std::uint32_t* ranks) {
  ShareOrder order(count);
  std::iota(order.begin(), order.end(), 0);
  if (ranks != nullptr) std::ranges::stable_sort(order, {}, [&](auto at) { return ranks[at]; });
  return order;
}

/// Those of `order` that are in the map.
Placement mapped_shares(const Workspace& work, std::span<const railyard_share> shares,
                        std::span<const std::uint32_t> order) {
  Placement placement;
  for (const std::uint32_t at : order) {
    if (work.binding.ids[shares[at].index] == kNoNode) continue;
    placement.nodes.push_back(work.binding.ids[shares[at].index]);
    placement.gpus.push_back(shares[at].gpus);
  }
  return placement;
}

/// `nodes`, and then the job's other nodes: those that the map lacks last.
ShareOrder beginning_with(const Workspace& work, std::span<const railyard_share> shares,
                          std::span<const NodeId> nodes) {
  std::vector<std::uint32_t> ranks;
  ranks.reserve(shares.size());
  for (const railyard_share& share : shares) {
    ranks.push_back(nodes.size() + (work.binding.ids[share.index] == kNoNode ? 1 : 0));
  }
  for (std::uint32_t rank = 0; rank < nodes.size(); ++rank) {
    const auto share = std::ranges::lower_bound(shares, work.binding.index(nodes[rank]), {},
                                                &railyard_share::index);
    ranks[share - shares.begin()] = rank;
  }
  return slurms_order(shares.size(), ranks.data());
}

std::uint32_t fewest_gpus(const Placement& placement) {
  return count_bits(std::ranges::min(placement.gpus, {}, count_bits));
}

/// The job's nodes that are in the map and not spare, in rank order. If the tasks are to follow it,
/// it begins with the one that Slurm lists first.
Placement rank_nodes(const Workspace& work, const railyard_job& job, Problem problem,
                     std::span<const railyard_share> shares, bool ordered) {
  const Placer& placer = work.snapshot->placer;
  Placement ranks = mapped_shares(work, shares, slurms_order(shares.size(), nullptr));
  if (problem.request.spares > 0) {
    Problem among = problem;
    among.request.gpus_per_node = job.exclusive ? kAllGpus : fewest_gpus(ranks);
    // Scripts often take the batch host for their master, so it works if it fits as well.
    std::optional<Placement> apart = placer.set_spares_apart(among, ranks, ranks.nodes.front());
    among.request.segment = 1;
    if (!apart) apart = placer.set_spares_apart(among, ranks, ranks.nodes.front());
    if (apart) ranks = std::move(*apart);
    ranks.nodes.resize(ranks.nodes.size() - problem.request.spares);
  }
  const auto index = [&](NodeId node) { return work.binding.index(node); };
  const NodeId first = ordered ? std::ranges::min(ranks.nodes, {}, index) : kNoNode;
  return placer.score(problem, std::move(ranks), first);
}

bool can_tell_pmi(const railyard_job& job, const ShareOrder& order) {
  const std::uint32_t each = std::max<std::uint32_t>(job.tasks_per_node, job.tasks / order.size());
  return !job.pmi2 ||
         fits_pmi_mapping(order, std::vector<std::uint16_t>(order.size(), std::max(each, 1U)));
}

/// Gives all of the job's nodes in rank order, and sets the note's placement and order. The ring
/// hops and the slowdown are those of the order that the tasks of a plain srun will have. Its
/// traffic counts from now on.
ShareOrder score_allocation(Workspace& work, const railyard_job& job, const Cluster& cluster,
                            const View& view, std::span<const railyard_share> shares,
                            const Placement& chosen, JobNote& note) {
  const std::uint32_t count = shares.size() - note.unmapped;
  if (count == 0) return slurms_order(shares.size(), nullptr);
  const Placer& placer = work.snapshot->placer;
  // Nodes that the map lacks fit worst of all.
  const std::uint32_t spares = spares_of(job, shares.size());
  const Request request{
      .min_nodes = count,
      .max_nodes = count,
      .gpus_per_node = std::ranges::any_of(shares, &railyard_share::gpus) ? kAllGpus : 0,
      .required = view.required,
      .segment = std::max(job.segment, 1U),
      .spares = spares - std::min(spares, note.unmapped),
      .layout = note.layout && !note.layout_unfit ? &*note.layout : nullptr,
      .others = work.traffic.by_link(),
      .communication_share = work.snapshot->policy_for(job).place.communication_share};
  const Problem problem{request, view.states};
  Placement ranks = rank_nodes(work, job, problem, shares, note.ordered);
  if (ranks.cost.exceeds_ideal() && chosen.working() == ranks.nodes.size()) {
    // Reading all the other nodes takes as long as the choice did, so its ideal is used again.
    ranks.cost.hold_to(chosen.cost);
  } else if (ranks.cost.exceeds_ideal()) {
    const Demand demand{.gpus = job.exclusive ? job.gpus_per_node : fewest_gpus(ranks)};
    ranks.cost = placer.cost_among(problem, cluster.permitted(demand), ranks);
  }
  ShareOrder order = beginning_with(work, shares, ranks.nodes);

  // A step that cannot have the order which its job asks for goes by names.
  const std::uint32_t* slurms_ranks = note.ordered ? nullptr : job.node_ranks;
  note.ordered = note.ordered && can_tell_pmi(job, order);
  Placement tasks = ranks;
  if (!note.ordered) {
    std::vector<bool> works(shares.size());
    for (const std::uint32_t at : std::span(order).first(ranks.nodes.size())) works[at] = true;
    ShareOrder slurms = slurms_order(shares.size(), slurms_ranks);
    std::erase_if(slurms, [&](std::uint32_t at) { return !works[at]; });
    note.by_topology = !std::ranges::is_sorted(slurms);
    tasks = mapped_shares(work, shares, slurms);
    tasks.rails = ranks.rails;
    tasks.cost = ranks.cost;
    ranks.cost = placer.cost_in_order(problem, tasks);
  }
  work.traffic.add(placer, job.id, shares.size(), tasks,
                   note.layout_unfit ? std::nullopt : note.layout);

  const RailMap& map = *work.snapshot->map;
  note.placement = noted(work, ranks);
  note.group_names = names_of_groups(map, ranks);
  note.domain_names =
      short_or_nothing(fmt::format("{}", fmt::join(domain_names(map, ranks.nodes), ",")));
  note.rails = numbers_of_rails(map, ranks.rails);
  return order;
}

/// As JobPlan::grid.
std::vector<std::uint32_t> grid_sizes(const JobNote& note, std::uint32_t nodes) {
  const NodeGrid grid(note.layout && !note.layout_unfit ? &*note.layout : nullptr, nodes);
  if (grid.axes().size() < 2) return {};
  std::vector<Axis> axes(grid.axes().begin(), grid.axes().end());
  std::ranges::sort(axes, {}, &Axis::stride);
  std::vector<std::uint32_t> sizes(axes.size());
  std::ranges::transform(axes, sizes.begin(), &Axis::size);
  return sizes;
}

/// Hands the order to the job's steps, and to Slurm for those that it launches by itself.
void pass_on_order(const Workspace& work, const railyard_job& job, const View& view,
                   std::span<const railyard_share> shares, const ShareOrder& order,
                   Allocation allocation) {
  std::vector<std::uint32_t> ranks(shares.size());
  for (const std::uint32_t at : order) {
    ranks[at] = allocation.nodes.size();
    AllocatedNode& node = allocation.nodes.emplace_back(
        AllocatedNode{.name = work.slurm.node_name(shares[at].index), .gpus = shares[at].gpus});
    if (const NodeId id = work.binding.ids[shares[at].index]; id != kNoNode) {
      node.id = id;
      node.gpu_count = view.states[index_of(id)].gpu_count;
    }
  }
  if (allocation.ordered) work.slurm.set_node_ranks(job.handle, ranks.data());
  for (const std::string& assignment : job_environment(*work.snapshot->map, allocation)) {
    work.slurm.add_variable(job.handle, assignment.c_str());
  }
}

}  // namespace

std::string hosts_of(const Workspace& work, std::span<const NodeId> nodes) {
  std::vector<std::string> names;
  names.reserve(nodes.size());
  for (const NodeId node : nodes) names.emplace_back(work.name_of(node));
  return compress_hostlist(names);
}

void write_note(const Workspace& work, std::uint32_t job, const char* comment,
                const JobNote& note) {
  const std::string_view before = comment == nullptr ? "" : comment;
  const std::string line = to_note_line(note);
  const std::string after = replace_note(before, line);
  if (after == before) return;
  const bool news = note.kind != NoteKind::Placed && !readable_note(comment);
  work.slurm.log(news ? RAILYARD_LOG_INFO : RAILYARD_LOG_DEBUG,
                 fmt::format("JobId={} {}", job, line.substr(line.find(' ') + 1)).c_str());
  work.slurm.set_comment(job, after.c_str());
}

void clear_note(const Workspace& work, std::uint32_t job, const char* comment) {
  if (comment == nullptr) return;
  const std::string rest = replace_note(comment, "");
  if (rest != comment) work.slurm.set_comment(job, rest.c_str());
}

void note_start(Workspace& work, const railyard_job& job, std::span<const railyard_share> shares,
                Choice choice) {
  const JobPolicy policy = work.snapshot->policy_for(job);
  const auto& [mode, settings] = policy;
  if (shares.empty() || mode == Mode::Off) return clear_note(work, job.id, job.comment);
  if (!std::ranges::equal(shares, choice.accepted, {}, &railyard_share::index)) choice = {};
  const Cluster cluster(work, job, read_nodes(work, job, RAILYARD_ALLOCATED));
  const View view = cluster.view({});
  const std::uint32_t spares = spares_of(job, shares.size());
  const bool wants_order = mode == Mode::On && orders_tasks(job, settings);
  const auto is_unmapped = [&](const auto& share) {
    return work.binding.ids[share.index] == kNoNode;
  };
  JobNote note{.unmapped = static_cast<std::uint32_t>(std::ranges::count_if(shares, is_unmapped)),
               .ordered = wants_order,
               .by_host_file = job.host_file,
               .ignored = ignored_option(job, shares.size()).substr(0, kLongestOption),
               .layout = layout_of(job, shares.size(), cluster.offered())};
  if (job.signal != nullptr) {
    note.signal = parse_job_signal(job.signal);
    if (!note.signal)
      note.ignored = fmt::format("--rails-signal={:.{}}", job.signal, kLongestOption);
  }
  note.layout_unfit =
      note.layout && (note.unmapped > spares || !note.layout->fits(shares.size() - spares));
  const ShareOrder order =
      score_allocation(work, job, cluster, view, shares, choice.placement, note);
  std::vector<std::string> spare_names;
  for (const std::uint32_t at : std::span(order).last(spares)) {
    spare_names.emplace_back(work.slurm.node_name(shares[at].index));
  }
  note.spares = compress_hostlist(spare_names);
  add_avoided(work, choice.placement, note);
  if (mode == Mode::Shadow) {
    note.kind = NoteKind::Shadow;
    if (!choice.placement.nodes.empty()) note.other = noted(work, choice.placement);
    note.waited = choice.would_wait;
    write_note(work, job.id, job.comment, note);
    return;
  }
  note.why = choice.left_to_stock.empty() ? why_left_alone(job, policy) : choice.left_to_stock;
  work.waiters.add_wait_to(note, job);
  write_note(work, job.id, job.comment, note);
  pass_on_order(work, job, view, shares, order,
                {.job_id = job.id,
                 .ordered = wants_order,
                 .spares = spares,
                 .grid = grid_sizes(note, shares.size() - spares),
                 .pairing_overrides = work.snapshot->config.infer.pairing_overrides});
}

}  // namespace railyard
