#include "topo/site/waiting_jobs.h"

#include <algorithm>
#include <optional>
#include <set>

#include "topo/base/error.h"
#include "topo/base/hostlist.h"
#include "topo/base/strings.h"
#include "topo/place/wait_hold.h"

namespace railyard {
namespace {

std::vector<std::string> held_hosts(const JobNote& note, std::int64_t now) {
  const Seconds deadline = note.deadline.value_or(kForever);
  std::vector<std::string> hosts;
  if (holds_kept(deadline, now)) hosts = expand_hostlist(note.kept);
  if (note.placement && note.expected && holds_planned(*note.expected, deadline, now)) {
    for (std::string& host : expand_hostlist(note.placement->hosts))
      hosts.push_back(std::move(host));
  }
  std::ranges::sort(hosts, natural_less);
  hosts.erase(std::unique(hosts.begin(), hosts.end()), hosts.end());
  return hosts;
}

bool holds_node(const WaitingJob& waiting, const SlurmNode& node) {
  return std::ranges::binary_search(waiting.held, node.name, natural_less);
}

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

std::vector<WaitingJob> waiting_jobs(std::span<const SlurmJob> jobs, std::int64_t now) {
  std::vector<WaitingJob> waiting;
  for (const SlurmJob& job : jobs) {
    try {
      const std::optional<JobNote> note = find_note(job.fields.get("SystemComment"));
      if (job.state != "PENDING" || !note || note->kind != NoteKind::Waiting) continue;
      waiting.push_back({job, *note, held_hosts(*note, now)});
    } catch (const InputError&) {
      // The plugin holds no nodes for a line that cannot be read. `explain` reports it.
    }
  }
  std::ranges::sort(waiting, {}, [](const WaitingJob& each) { return each.job.id; });
  return waiting;
}

std::uint32_t gpus_idled_by(const WaitingJob& waiting, std::span<const SlurmNode> nodes) {
  std::uint32_t gpus = 0;
  for (const SlurmNode& node : nodes) gpus += holds_node(waiting, node) ? node.free_gpus : 0;
  return gpus;
}

Blockage blockage_of(const SlurmJob& job, std::span<const WaitingJob> waiting,
                     std::span<const SlurmNode> nodes) {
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

  Blockage found;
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
      if (required.contains(node.name)) return {};
      continue;
    }
    bool held = false;
    for (std::size_t i = 0; i < waiting.size(); ++i) {
      if (holds_node(waiting[i], node)) in_the_way[i] = held = true;
    }
    ++with_room;
    open += held ? 0 : 1;
    found.needs_held_nodes |= held && required.contains(node.name);
  }
  if (with_room < count) return {};
  found.needs_held_nodes |= open < count;
  const bool behind = job.fields.get("Reason") == "Priority";
  for (std::size_t i = 0; i < waiting.size(); ++i) {
    const bool ahead = behind && partitions.contains(waiting[i].job.fields.get("Partition"));
    if (found.needs_held_nodes ? in_the_way[i] : ahead) found.by.push_back(waiting[i]);
  }
  return found;
}

}  // namespace railyard
