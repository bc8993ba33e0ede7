#include "topo/slurm/client.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "topo/base/error.h"
#include "topo/base/process.h"
#include "topo/base/strings.h"
#include "topo/config/config.h"

namespace railyard {
namespace {

// Without a configuration, Slurm's commands search DNS or wait a minute for the file to appear.
bool slurm_is_configured() {
  if (access(default_slurm_conf().c_str(), R_OK) == 0) return true;
  if (std::getenv("SLURM_CONF") != nullptr) return false;
  // Other builds keep the file elsewhere, and sites without one fetch it from the controller.
  return run_process({"scontrol", "--version"}, std::chrono::seconds(1)).status == 0;
}

std::vector<std::string> scontrol_show(std::initializer_list<std::string> what) {
  if (!slurm_is_configured()) {
    throw std::runtime_error(fmt::format("Slurm is not set up here: cannot read {}; set SLURM_CONF",
                                         default_slurm_conf()));
  }
  std::vector<std::string> argv{"scontrol", "--all", "--details", "--local", "show"};
  argv.insert(argv.end(), what);
  return argv;
}

}  // namespace

bool slurm_is_up() {
  if (!slurm_is_configured()) return false;
  // Only a ping fails at once when no controller runs, but it also waits for an unreachable backup.
  const ProcessResult ping = run_process({"scontrol", "ping"}, std::chrono::seconds(1));
  if (!ping.timed_out) return ping.status == 0;
  const ProcessResult query =
      run_process({"scontrol", "show", "partition"}, std::chrono::seconds(3));
  return !query.timed_out && query.status == 0;
}

std::vector<SlurmNode> slurm_nodes() {
  return parse_slurm_nodes(output_of(scontrol_show({"node"})));
}

SlurmNode slurm_node(const std::string& name) {
  std::vector<SlurmNode> nodes = parse_slurm_nodes(output_of(scontrol_show({"node", name})));
  if (nodes.empty()) throw std::runtime_error("Slurm has no node " + printable(name));
  return std::move(nodes.front());
}

std::vector<SlurmJob> slurm_running_jobs() {
  std::vector<SlurmJob> jobs = parse_slurm_jobs(output_of(scontrol_show({"job"})));
  std::erase_if(jobs, [](const SlurmJob& job) { return job.state != "RUNNING"; });
  return jobs;
}

std::optional<SlurmJob> slurm_job(const std::string& id) {
  const std::size_t cut = id.find_first_of("_+");
  const bool valid = parse_number<std::uint32_t>(id.substr(0, cut)).value_or(0) != 0 &&
                     (cut == std::string::npos || parse_number<std::uint32_t>(id.substr(cut + 1)));
  if (!valid) {
    throw InputError(
        fmt::format("'{}' is not a job id; expected such as 12, 12_3 or 12+1", printable(id)));
  }
  std::vector<SlurmJob> jobs;
  try {
    jobs = parse_slurm_jobs(output_of(scontrol_show({"job", id})));
  } catch (const std::runtime_error& error) {
    const std::string_view said = error.what();
    const bool unknown = said.find("Invalid job id") != said.npos || said.ends_with(" not found");
    if (!unknown) throw;
  }
  if (jobs.empty()) return std::nullopt;
  return std::move(jobs.front());
}

ProcessResult run_step(std::vector<std::string> srun, std::chrono::milliseconds deadline) {
  // srun sends SIGINT straight to the nodes. After SIGTERM it only asks the controller, which knows
  // nothing of a step that has no allocation.
  srun.insert(srun.begin() + 1, "--quit-on-interrupt");
  return run_process(srun, deadline, SIGINT);
}

SlurmFields slurm_config() { return parse_slurm_config(output_of(scontrol_show({"config"}))); }

}  // namespace railyard
