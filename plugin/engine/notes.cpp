#include "plugin/engine/notes.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <string>
#include <vector>

#include "topo/base/bits.h"
#include "topo/base/hostlist.h"
#include "topo/hints/job_plan.h"
#include "topo/model/map_queries.h"
#include "topo/store/job_note.h"

namespace railyard {
namespace {

static_assert(kJobVariablePrefix == RAILYARD_VARIABLE_PREFIX);

/// The comment travels with every `squeue`, so its lists are short or left out. Those of a waiting
/// job are whole, since they are the record of what it keeps.
constexpr std::size_t kLongestList = 400;
constexpr std::size_t kMostAvoidedNoted = 8;

std::string short_or_nothing(std::string list) {
  if (list.size() > kLongestList) list.clear();
  return list;
}

NotedPlacement noted(const Workspace& work, const Placement& placement) {
  return {.hosts = short_or_nothing(hosts_of(work, placement.nodes)), .cost = placement.cost};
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

/// The job's nodes that are in the map, in Slurm's order.
Placement mapped_shares(const Workspace& work, std::span<const railyard_share> shares) {
  Placement placement;
  for (const railyard_share& share : shares) {
    if (work.binding.ids[share.index] == kNoNode) continue;
    placement.nodes.push_back(work.binding.ids[share.index]);
    placement.gpus.push_back(share.gpus);
  }
  if (std::ranges::count(placement.gpus, 0U) == std::ssize(placement.gpus)) placement.gpus.clear();
  return placement;
}

void limit_to_own_ideal(Workspace& work, const railyard_job& job, const Request& request,
                        Placement& placement) {
  if (!placement.cost.exceeds_ideal()) return;
  // Reading all the other nodes takes as long as the choice did, so its ideal is used again.
  const Placement& choice = work.choice.placement;
  if (choice.nodes.size() == placement.nodes.size()) return placement.cost.hold_to(choice.cost);
  const std::uint32_t fewest_gpus =
      placement.gpus.empty() ? 0 : count_bits(std::ranges::min(placement.gpus, {}, count_bits));
  const Demand demand{.gpus = job.exclusive ? job.gpus_per_node : fewest_gpus};
  work.snapshot->placer.limit_ideal(request, work.view.permitted(demand), placement);
}

/// Gives `tasks`, which are in Slurm's order, in rank order. The ring hops and the slowdown are
/// those of the order that the job's tasks will have. Its traffic counts from now on.
Placement score_allocation(Workspace& work, const railyard_job& job, const JobNote& note,
                           const PlaceSettings& settings, Placement tasks) {
  if (tasks.nodes.empty()) return tasks;
  Placer& placer = work.snapshot->placer;
  work.view.read(job, RAILYARD_ALLOCATED);
  work.view.look_now({});
  const std::uint32_t count = tasks.nodes.size();
  Request request{.min_nodes = count,
                  .max_nodes = count,
                  .required = work.view.required(),
                  .segment = std::max(job.segment, 1U),
                  .layout = note.layout && !note.layout_unfit ? &*note.layout : nullptr,
                  .others = work.traffic.by_link(),
                  .communication_share = settings.communication_share};
  placer.add_layout_segments(request, work.view.states());
  Placement ranks = tasks;
  placer.score(work.view.states(), ranks);
  placer.arrange(request, ranks, note.ordered ? tasks.nodes.front() : kNoNode);
  limit_to_own_ideal(work, job, request, ranks);
  tasks.rails = ranks.rails;
  tasks.cost = ranks.cost;
  if (note.ordered) tasks = ranks;
  placer.predict(request, work.view.states(), tasks);
  ranks.cost = tasks.cost;
  work.traffic.add(placer, job.id, tasks.nodes.size() + note.unmapped, tasks,
                   note.layout_unfit ? std::nullopt : note.layout);
  return ranks;
}

void add_variables(const Workspace& work, const railyard_job& job, const Placement& placement,
                   std::span<const railyard_share> shares, bool ordered) {
  Allocation allocation{.job_id = job.id, .ordered = ordered};
  for (const NodeId node : placement.nodes) {
    const auto share = std::ranges::lower_bound(shares, work.binding.indices[index_of(node)], {},
                                                &railyard_share::index);
    allocation.nodes.push_back({.name = work.name_of(node),
                                .id = node,
                                .gpus = share->gpus,
                                .gpu_count = work.view.states()[index_of(node)].gpu_count});
  }
  for (const railyard_share& share : shares) {
    if (work.binding.ids[share.index] != kNoNode) continue;
    allocation.nodes.push_back({.name = work.slurm.node_name(share.index), .gpus = share.gpus});
  }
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

void note_start(Workspace& work, const railyard_job& job, std::span<const railyard_share> shares) {
  const auto [mode, settings] = work.snapshot->policy_for(job);
  if (shares.empty() || mode == Mode::Off) return clear_note(work, job.id, job.comment);
  const RailMap& map = *work.snapshot->map;
  Placement mapped = mapped_shares(work, shares);
  JobNote note{.unmapped = static_cast<std::uint32_t>(shares.size() - mapped.nodes.size()),
               .ordered = mode == Mode::On && orders_tasks(job, settings),
               .layout = layout_of(job)};
  note.layout_unfit = note.layout && (note.unmapped > 0 || !note.layout->fits(shares.size()));
  const Placement placement = score_allocation(work, job, note, settings, std::move(mapped));
  if (!placement.nodes.empty()) {
    note.placement = noted(work, placement);
    note.group_names = names_of_groups(map, placement);
    note.domain_names =
        short_or_nothing(fmt::format("{}", fmt::join(domain_names(map, placement.nodes), ",")));
    note.rails = numbers_of_rails(map, placement.rails);
  }
  const Choice& choice = work.choice;
  if (!choice.placement.nodes.empty()) add_avoided(work, choice.placement, note);
  if (mode == Mode::Shadow) {
    note.kind = NoteKind::Shadow;
    if (!choice.placement.nodes.empty()) note.other = noted(work, choice.placement);
    note.waited = choice.would_wait;
    write_note(work, job.id, job.comment, note);
    return;
  }
  note.why = choice.left_to_stock;
  work.waiters.add_wait_to(note, job);
  write_note(work, job.id, job.comment, note);
  add_variables(work, job, placement, shares, note.ordered);
}

}  // namespace railyard
