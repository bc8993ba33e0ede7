#include "topo/probe/requeue.h"

#include <fmt/core.h>

#include <algorithm>
#include <csignal>
#include <set>

#include "topo/base/hostlist.h"
#include "topo/base/strings.h"
#include "topo/probe/job.h"

namespace railyard {
namespace {

std::set<std::string> hosts_in(std::string_view hostlist) {
  const std::vector<std::string> names = expand_hostlist(hostlist);
  return {names.begin(), names.end()};
}

bool can_replace(const SlurmNode& spare, const SlurmNode& bad, const SlurmJob& job) {
  const auto enough = [&](std::string_view field) {
    return parse_number<std::uint64_t>(spare.fields.get(field)) >=
           parse_number<std::uint64_t>(bad.fields.get(field));
  };
  const bool features =
      job.fields.get("Features").empty() ||
      spare.fields.get("AvailableFeatures") == bad.fields.get("AvailableFeatures");
  return spare.gpus >= bad.gpus && enough("CPUTot") && enough("RealMemory") && features;
}

}  // namespace

std::string requeue_obstacle(const SlurmJob& job, std::span<const std::string> bad,
                             std::span<const SlurmNode> nodes) {
  if (job.fields.get("Requeue") == "0") return "it may not be requeued";
  const std::set<std::string> required = hosts_in(job.fields.get("ReqNodeList"));
  std::set<std::string> taken = hosts_in(job.fields.get("ExcNodeList"));
  for (const SlurmJobNode& node : job.nodes) taken.insert(node.name);
  for (const std::string& name : bad) {
    if (required.contains(name)) return fmt::format("it asked for {} by name", name);
    const auto node = std::ranges::find(nodes, name, &SlurmNode::name);
    const auto spare = std::ranges::find_if(nodes, [&](const SlurmNode& other) {
      return node != nodes.end() && other.schedulable && !taken.contains(other.name) &&
             can_replace(other, *node, job);
    });
    if (spare == nodes.end()) return fmt::format("no other node could take the place of {}", name);
    taken.insert(spare->name);
  }
  return "";
}

std::vector<SlurmNode> nodes_open_to(const SlurmJob& job) {
  const std::string reservation = job.fields.get("Reservation");
  const std::set<std::string> reserved =
      hosts_in(reservation.empty() ? "" : slurm_reserved_nodes(reservation));
  std::vector<SlurmNode> nodes = slurm_nodes();
  std::erase_if(nodes, [&](const SlurmNode& node) {
    const std::string partitions = node.fields.get("Partitions");
    return std::ranges::count(split(partitions, ","), job.fields.get("Partition")) == 0 ||
           (!reservation.empty() && !reserved.contains(node.name));
  });
  return nodes;
}

// Slurm lets only a pending job change its excluded nodes. The job cannot start again while this
// process lives, and Slurm waits for KillWait before it sends SIGKILL.
void requeue_away(const SlurmJob& job, std::span<const std::string> bad) {
  std::vector<std::string> excluded = expand_hostlist(job.fields.get("ExcNodeList"));
  excluded.insert(excluded.end(), bad.begin(), bad.end());
  std::signal(SIGTERM, SIG_IGN);
  scontrol_despite_sigterm({"requeue", own_job_id()});
  for (int attempts_left = 2;; --attempts_left) {
    try {
      scontrol_despite_sigterm(
          {"update", "JobId=" + own_job_id(), "ExcNodeList=" + compress_hostlist(excluded)});
      return;
    } catch (const std::runtime_error& error) {
      if (attempts_left > 0) continue;
      fmt::print(stderr, "railyard-probe: the job may get the same nodes again: {}\n",
                 error.what());
      return;
    }
  }
}

}  // namespace railyard
