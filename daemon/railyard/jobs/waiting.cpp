// `railyard waiting` and `railyard start`.
#include <algorithm>
#include <cstdlib>
#include <ctime>
#include <set>

#include "daemon/railyard/commands.h"
#include "daemon/railyard/views/activity.h"
#include "topo/base/bits.h"
#include "topo/base/error.h"
#include "topo/base/hostlist.h"
#include "topo/base/strings.h"
#include "topo/json/view.h"
#include "topo/place/request.h"
#include "topo/slurm/slurm_conf.h"
#include "topo/store/printed_json.h"

namespace railyard {
namespace {

/// What a pending job asks for, as far as scontrol shows it.
struct PendingRequest {
  const SlurmFields& job;
  /// The least of a range such as 2-4.
  std::size_t count = std::max(std::strtoul(job.get("NumNodes").c_str(), nullptr, 10), 1UL);
  std::size_t gpus = std::max<std::size_t>(gpus_among_gres(job.get("TresPerNode")),
                                           gpus_among_gres(job.get("TresPerJob")) / count);
  bool whole_nodes = job.get("OverSubscribe") == "NO";
  std::set<std::string> required = job.names("ReqNodeList");
  std::set<std::string> excluded = job.names("ExcNodeList");
  std::set<std::string> partitions = job.names("Partition");

  bool fits_on(const SlurmNode& node) const {
    const auto is_ours = [&](const std::string& partition) { return node.is_in(partition); };
    if (required.size() >= count && !required.contains(node.name)) return false;
    return !excluded.contains(node.name) && node.schedulable && node.free_gpus >= gpus &&
           !node.is_full() && std::ranges::any_of(partitions, is_ours);
  }

  bool is_met_by(std::span<const SlurmNode> nodes) const {
    const auto is_required = [this](const SlurmNode& node) { return required.contains(node.name); };
    return nodes.size() >= count &&
           std::ranges::count_if(nodes, is_required) == std::ssize(required);
  }
};

std::optional<WaitingJob> as_waiting_job(const SlurmJob& job) try {
  const std::optional<JobNote> note = find_note(job.system_comment);
  if (job.state != "PENDING" || !note || note->kind != NoteKind::Waiting) return std::nullopt;
  WaitingJob waiting{job, *note, note->placement ? note->placement->hosts : ""};
  const std::vector<std::string> names = expand_hostlist(note->kept);
  for (std::size_t i = 0; i < names.size(); ++i) {
    waiting.kept[names[i]] = i < note->shares.size() ? note->shares[i].gpus : 0;
    waiting.kept_gpus += count_bits(waiting.kept[names[i]]);
  }
  std::optional<std::int64_t>& expected = waiting.note.expected;
  if (!note->placement && job.start != 0) {
    expected = job.start;
    waiting.awaited = job.fields.get("SchedNodeList");
  }
  if (expected) expected = std::max<std::int64_t>(*expected, std::time(nullptr));
  return waiting;
} catch (const InputError&) {
  // The plugin keeps nothing for a line that cannot be read. `explain` reports it.
  return std::nullopt;
}

ExitStatus list_waiting(const ViewStyle& style) {
  const std::vector<WaitingJob> waiting = waiting_jobs(slurm_jobs());
  View view(style);
  view.list("jobs", waiting, [](View& row, const WaitingJob& each) {
    row.column("JOB", "job", each.job.id);
    row.column("USER", "user", each.job.user);
    row.column("PARTITION", "partition", each.job.partition);
    row.column("WAITS_FOR", "waits_for", Hosts{expand_hostlist(each.awaited)});
    row.column("EXPECTED", "expected", Time{each.note.expected});
    row.column("HOLDS", "holds", Hosts{expand_hostlist(each.note.kept)});
    row.column("IDLE_GPUS", "idle_gpus", each.kept_gpus);
    row.column("DEADLINE", "deadline", Time{each.note.deadline});
    row.field("since", each.note.since);
  });
  if (waiting.empty()) view.say("No job is waiting for a better placement.");
  view.print();
  return ExitStatus::Fine;
}

ExitStatus stop_waiting(const std::string& id) {
  const std::optional<SlurmJob> job = slurm_job(id);
  if (!job) throw InputError(fmt::format("Slurm knows no job {}; `squeue` lists them", id));
  const auto cannot = [&id](const std::string& cause) {
    fmt::print("This cannot start job {}: {}.\n", id, printable(cause));
    return ExitStatus::Findings;
  };
  if (job->state != "PENDING") return cannot("it is " + job->state + ", so it is not waiting");
  const std::optional<WaitingJob> waiting = as_waiting_job(*job);
  const std::string pends = "pends with reason " + job->fields.get("Reason");
  const std::string own = job->fields.get("Switches");
  if (!waiting && !own.empty() && !own.starts_with(fmt::format("{}@", kAnySwitches))) {
    return cannot("it has its own --switches, and " + pends);
  }
  slurm_update({"JobId=" + id, fmt::format("Switches={}", kAnySwitches)});
  if (!waiting || waiting->note.why == "lost") {
    return cannot("it is not waiting for a better placement, but " + pends +
                  ". When its turn comes, it takes the first placement that is free");
  }
  if (waiting->note.why == "segment") {
    return cannot("it waits for NVLink domains with room for its segments; submit it without any");
  }
  fmt::print("Job {} now takes the first placement that is free.\n", id);
  return ExitStatus::Fine;
}

}  // namespace

std::vector<WaitingJob> waiting_jobs(std::span<const SlurmJob> jobs) {
  std::vector<WaitingJob> waiting;
  for (const SlurmJob& job : jobs) {
    if (auto each = as_waiting_job(job)) waiting.push_back(std::move(*each));
  }
  std::ranges::sort(waiting, {}, [](const WaitingJob& each) { return each.job.id; });
  return waiting;
}

std::vector<WaitingJob> blockers_of(const SlurmJob& job, std::vector<WaitingJob> waiting) {
  // Free GPUs would not start a job that has another reason, such as a dependency or a limit.
  const std::string reason = job.fields.get("Reason");
  const bool lacks_nodes = reason == "Resources" || reason == "Priority" || reason == "None" ||
                           reason.starts_with("ReqNodeNotAvail") ||
                           reason.starts_with("Nodes_required");
  if (!lacks_nodes || waiting.empty()) return {};
  const PendingRequest request{job.fields};
  std::vector<SlurmNode> nodes = slurm_nodes();
  std::erase_if(nodes, [&](const SlurmNode& node) { return !request.fits_on(node); });
  if (!request.is_met_by(nodes)) return {};

  std::map<std::string, std::uint32_t> kept;
  for (const WaitingJob& each : waiting) {
    for (const auto& [name, gpus] : each.kept) kept[name] += count_bits(gpus);
  }
  const auto closed = std::partition(nodes.begin(), nodes.end(), [&](const SlurmNode& node) {
    if (!kept.contains(node.name)) return true;
    return !request.whole_nodes && node.free_gpus >= request.gpus + kept[node.name];
  });
  const bool needs_kept_gpus = !request.is_met_by({nodes.begin(), closed});
  std::erase_if(waiting, [&](const WaitingJob& each) {
    const auto keeps = [&](const SlurmNode& node) { return each.kept.contains(node.name); };
    if (needs_kept_gpus) return std::none_of(closed, nodes.end(), keeps);
    // Slurm's schedulers do not see a job that keeps GPUs, so no job is behind one.
    return reason != "Priority" || !each.kept.empty() ||
           !request.partitions.contains(each.job.partition);
  });
  return waiting;
}

void add_waiting_commands(Command& program) {
  Command list = program.subcommand("waiting", "List the waiting jobs and the GPUs that they keep");
  ViewStyle& style = list.runs(list_waiting);
  list.flag("--json", style.json, "Print JSON");
  list.flag("-h,--noheader", style.no_header, "Print only the table's rows");

  Command start = program.subcommand("start", "Let a waiting job start on what is free now");
  start.option("JOBID", start.runs(stop_waiting), "Such as 12 or 12_3").required();
}

}  // namespace railyard
