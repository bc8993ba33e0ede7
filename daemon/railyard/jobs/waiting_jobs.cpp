#include "daemon/railyard/jobs/waiting_jobs.h"

#include <algorithm>
#include <set>

#include "topo/base/bits.h"
#include "topo/base/error.h"
#include "topo/base/hostlist.h"
#include "topo/base/strings.h"

namespace railyard {
namespace {

/// Of such as gres:gpu:a100:4,gres:nvme:1 or gres/gpu=4.
std::uint32_t gpus_in_request(const std::string& tres) {
  for (const std::string_view item : split(tres, ",")) {
    const std::vector<std::string_view> words = split(item, ":/=");
    if (std::ranges::count(words, "gpu") == 0) continue;
    return parse_number<std::uint32_t>(words.back()).value_or(1);
  }
  return 0;
}

}  // namespace

std::uint32_t WaitingJob::kept_gpus() const {
  std::uint32_t gpus = 0;
  for (const auto& node : kept) gpus += count_bits(node.second);
  return gpus;
}

std::optional<WaitingJob> as_waiting_job(const SlurmJob& job, std::int64_t now) try {
  const std::optional<JobNote> note = find_note(job.fields.get("SystemComment"));
  if (job.state != "PENDING" || !note || note->kind != NoteKind::Waiting) return std::nullopt;
  WaitingJob waiting{job, *note, note->placement ? note->placement->hosts : ""};
  const std::vector<std::string> names = expand_hostlist(note->kept);
  for (std::size_t i = 0; i < names.size(); ++i) {
    waiting.kept[names[i]] = i < note->shares.size() ? note->shares[i].gpus : 0;
  }
  std::optional<std::int64_t>& expected = waiting.note.expected;
  if (const std::int64_t planned = job.fields.time("StartTime"); !note->placement && planned != 0) {
    expected = planned;
    waiting.awaited = job.fields.get("SchedNodeList");
  }
  if (expected) expected = std::max(*expected, now);
  return waiting;
} catch (const InputError&) {
  // The plugin keeps nothing for a line that cannot be read. `explain` reports it.
  return std::nullopt;
}

std::vector<WaitingJob> waiting_jobs(std::span<const SlurmJob> jobs, std::int64_t now) {
  std::vector<WaitingJob> waiting;
  for (const SlurmJob& job : jobs) {
    if (auto each = as_waiting_job(job, now)) waiting.push_back(std::move(*each));
  }
  std::ranges::sort(waiting, {}, [](const WaitingJob& each) { return each.job.id; });
  return waiting;
}

Blockage blockage_of(const SlurmJob& job, std::span<const WaitingJob> waiting,
                     std::span<const SlurmNode> nodes) {
  // Free GPUs would not start a job that has another reason, such as a dependency or a limit.
  const std::string reason = job.fields.get("Reason");
  const bool lacks_nodes = reason == "Resources" || reason == "Priority" || reason == "None" ||
                           reason.starts_with("ReqNodeNotAvail") ||
                           reason.starts_with("Nodes_required");
  if (!lacks_nodes) return {.waiting = waiting.size()};
  const std::string range = job.fields.get("NumNodes");
  const std::uint32_t count =
      std::max(parse_number<std::uint32_t>(range.substr(0, range.find('-'))).value_or(1), 1U);
  const std::uint32_t gpus = std::max(gpus_in_request(job.fields.get("TresPerNode")),
                                      gpus_in_request(job.fields.get("TresPerJob")) / count);
  const auto names_in = [&](const char* field) {
    const std::vector<std::string> names = expand_hostlist(job.fields.get(field));
    return std::set(names.begin(), names.end());
  };
  const std::set<std::string> required = names_in("ReqNodeList");
  const std::set<std::string> excluded = names_in("ExcNodeList");
  const std::set<std::string> partitions = names_in("Partition");

  Blockage found{.waiting = waiting.size()};
  const bool whole_nodes = job.fields.get("OverSubscribe") == "NO";
  std::vector<bool> in_the_way(waiting.size());
  std::uint32_t with_room = 0;
  std::uint32_t open = 0;
  for (const SlurmNode& node : nodes) {
    const std::string own = node.fields.get("Partitions");
    const auto shared = [&](std::string_view name) {
      return partitions.contains(std::string(name));
    };
    const bool wanted =
        required.size() >= count ? required.contains(node.name) : !excluded.contains(node.name);
    if (!wanted || !node.schedulable || node.free_gpus < gpus || node.state.starts_with("alloc") ||
        std::ranges::none_of(split(own, ","), shared)) {
      if (required.contains(node.name)) return {.waiting = waiting.size()};
      continue;
    }
    std::uint32_t kept = 0;
    const auto keeps_some = [&](const WaitingJob& each) { return each.kept.contains(node.name); };
    for (const WaitingJob& each : waiting) {
      kept += keeps_some(each) ? count_bits(each.kept.at(node.name)) : 0;
    }
    const bool closed =
        std::ranges::any_of(waiting, keeps_some) && (whole_nodes || node.free_gpus < gpus + kept);
    for (std::size_t i = 0; closed && i < waiting.size(); ++i) {
      if (keeps_some(waiting[i])) in_the_way[i] = true;
    }
    ++with_room;
    open += closed ? 0 : 1;
    found.needs_kept_gpus |= closed && required.contains(node.name);
  }
  if (with_room < count) return {.waiting = waiting.size()};
  found.needs_kept_gpus |= open < count;
  const bool behind = reason == "Priority";
  for (std::size_t i = 0; i < waiting.size(); ++i) {
    // Slurm's schedulers do not see a job that keeps GPUs.
    const bool ahead = behind && waiting[i].kept.empty() &&
                       partitions.contains(waiting[i].job.fields.get("Partition"));
    if (found.needs_kept_gpus ? in_the_way[i] : ahead) found.by.push_back(waiting[i]);
  }
  return found;
}

}  // namespace railyard
