#include "topo/slurm/client.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <iterator>
#include <random>

#include "topo/base/error.h"
#include "topo/base/hostlist.h"
#include "topo/base/process.h"
#include "topo/base/strings.h"
#include "topo/config/config.h"

namespace railyard {
namespace {

using Words = std::vector<std::string>;

Words joined(Words first, Words second) {
  std::ranges::move(second, std::back_inserter(first));
  return first;
}

constexpr std::chrono::seconds kAnswerDeadline{30};

ProcessResult run_slurm(Words argv, std::chrono::milliseconds deadline = kAnswerDeadline,
                        int first_signal = SIGTERM, Words settings = {}) {
  constexpr std::string_view kViewSettings[] = {
      "SCONTROL_",         "SQUEUE_",     "SACCT_",      "SLURM_TIME_FORMAT=",
      "SLURM_BITSTR_LEN=", "SLURM_JSON=", "SLURM_YAML=", "SLURM_CLUSTERS="};
  Launch launch{std::move(argv), std::move(settings)};
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const auto sets = [text = std::string_view(*entry)](auto name) {
      return text.starts_with(name);
    };
    if (std::ranges::none_of(kViewSettings, sets)) launch.environment.emplace_back(*entry);
  }
  return run_process(std::move(launch), deadline, first_signal);
}

std::string output_of(const Words& argv, Words settings = {}) {
  ProcessResult result = run_slurm(argv, kAnswerDeadline, SIGTERM, std::move(settings));
  if (result.status == 0 && !result.timed_out) return std::move(result.output);
  const std::string_view said = trim(result.errors.empty() ? result.output : result.errors);
  throw std::runtime_error(fmt::format(
      "'{}' failed: {}", printable(fmt::format("{:.100}", fmt::format("{}", fmt::join(argv, " ")))),
      result.timed_out ? "no answer in time" : printable(said.substr(0, said.find('\n')))));
}

// Without a configuration, Slurm's commands search DNS or wait a minute for the file to appear.
bool slurm_is_configured() {
  if (access(default_slurm_conf().c_str(), R_OK) == 0) return true;
  if (std::getenv("SLURM_CONF") != nullptr) return false;
  // Other builds keep the file elsewhere, and sites without one fetch it from the controller.
  return run_slurm({"scontrol", "--version"}, std::chrono::seconds(1)).status == 0;
}

std::string scontrol_show(Words what) {
  if (!slurm_is_configured()) {
    throw std::runtime_error(fmt::format("Slurm is not set up here: cannot read {}; set SLURM_CONF",
                                         default_slurm_conf()));
  }
  return output_of(joined({"scontrol", "--all", "--details", "--local", "show"}, std::move(what)));
}

}  // namespace

bool slurm_is_up() {
  if (!slurm_is_configured()) return false;
  // Only a ping fails at once when no controller runs, but it also waits for an unreachable backup.
  const ProcessResult ping = run_slurm({"scontrol", "ping"}, std::chrono::seconds(1));
  if (!ping.timed_out) return ping.status == 0;
  const ProcessResult query = run_slurm({"scontrol", "show", "partition"}, std::chrono::seconds(3));
  return !query.timed_out && query.status == 0;
}

std::vector<SlurmNode> slurm_nodes() { return parse_slurm_nodes(scontrol_show({"node"})); }

SlurmNode slurm_node(const std::string& name) {
  std::vector<SlurmNode> nodes = parse_slurm_nodes(scontrol_show({"node", name}));
  if (nodes.empty()) throw std::runtime_error("Slurm has no node " + printable(name));
  return std::move(nodes.front());
}

std::vector<SlurmJob> slurm_jobs() { return parse_slurm_jobs(scontrol_show({"job"})); }

std::vector<SlurmJob> slurm_running_jobs() {
  std::vector<SlurmJob> jobs = slurm_jobs();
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
    jobs = parse_slurm_jobs(scontrol_show({"job", id}));
  } catch (const std::runtime_error& error) {
    const std::string_view said = error.what();
    const bool unknown = said.find("Invalid job id") != said.npos || said.ends_with(" not found");
    if (!unknown) throw;
  }
  if (jobs.empty()) return std::nullopt;
  return std::move(jobs.front());
}

ProcessResult run_step(Words srun, const Words& task, std::chrono::milliseconds deadline) {
  // srun sends SIGINT straight to the nodes. After SIGTERM it only asks the controller, which knows
  // nothing of a step that has no allocation.
  srun = joined(std::move(srun), {"--quit-on-interrupt", "--label", "--quiet", "--chdir=/",
                                  "--input=none", "--kill-on-bad-exit=0", "--wait=0"});
  return run_slurm(joined(std::move(srun), task), deadline, SIGINT);
}

SlurmFields slurm_config() { return parse_slurm_config(scontrol_show({"config"})); }

bool slurm_step_is_running(const std::string& step) {
  return slurm_prints({"scontrol", "show", "step", step}, "State=RUNNING");
}

std::string slurm_reserved_nodes(const std::string& reservation) {
  const std::string text = output_of({"scontrol", "show", "reservation", reservation});
  for (const std::string_view word : split(text, " \n")) {
    if (word.starts_with("Nodes=")) return std::string(word.substr(word.find('=') + 1));
  }
  return {};
}

// A comment may hold lines that look like other jobs'. So a secret word starts each job, and it
// travels in the environment, which no other user can see.
std::vector<JobComment> slurm_job_comments(std::string_view word) {
  std::random_device random;
  const std::string start = fmt::format("<{:08x}{:08x}>", random(), random());
  const std::string output = output_of({"squeue", "--all", "--local", "--states=all", "--noheader"},
                                       {"SQUEUE_FORMAT=" + start + "%A|%U|%N|%k"});
  std::vector<JobComment> jobs;
  for (std::size_t at = output.find(start); at != output.npos;) {
    const std::size_t from = at + start.size();
    at = output.find(start, from);
    std::string_view rest = std::string_view(output).substr(from, at - from);
    if (rest.find(word) == rest.npos) continue;
    const auto field = [&rest] {
      const std::string_view taken = rest.substr(0, rest.find('|'));
      rest.remove_prefix(std::min(taken.size() + 1, rest.size()));
      return taken;
    };
    jobs.push_back({.id = parse_number<std::uint32_t>(field()).value_or(0),
                    .uid = parse_number<std::uint32_t>(field()).value_or(0),
                    .nodes = expand_hostlist(field()),
                    .comment = std::string(trim(rest))});
  }
  return jobs;
}

std::string slurm_accounting(Words options) {
  return output_of(
      joined({"sacct", "--allocations", "--noheader", "--parsable2"}, std::move(options)));
}

void slurm_update(Words changes) { output_of(joined({"scontrol", "update"}, std::move(changes))); }

void scontrol_despite_sigterm(Words words) {
  output_of(
      joined({"sh", "-c", R"(trap '' TERM; exec scontrol "$@")", "scontrol"}, std::move(words)));
}

bool slurm_prints(const Words& command, std::string_view words) {
  return run_slurm(command).output.find(words) != std::string::npos;
}

Words srun_without_job(std::span<const std::string> nodes) {
  return {"srun",
          "--no-allocate",
          "--nodelist=" + compress_hostlist(nodes),
          fmt::format("--nodes={}", nodes.size()),
          fmt::format("--ntasks={}", nodes.size()),
          "--export=PATH",
          "--prolog=none",
          "--epilog=none"};
}

}  // namespace railyard
