#include "topo/slurm/probe_step.h"

#include <fmt/core.h>

#include <cmath>

#include "topo/base/error.h"
#include "topo/base/strings.h"
#include "topo/slurm/client.h"
#include "topo/slurm/task_output.h"
#include "topo/store/probe_records.h"

namespace railyard {

ProbeReport run_probe_step(std::vector<std::string> srun, std::vector<std::string> probe,
                           double deadline_seconds, const SlowRule& slow) {
  constexpr std::chrono::seconds kLaunchAllowance{10};
  srun.emplace_back("--mpi=pmi2");
  probe.insert(probe.end(),
               {"--json", "--retest=never", fmt::format("--deadline={}", deadline_seconds),
                fmt::format("--peer-share={}", slow.peer_share),
                fmt::format("--link-share={}", slow.link_share)});
  const std::chrono::seconds deadline{std::lround(deadline_seconds)};
  const ProcessResult step = run_step(std::move(srun), probe, deadline + kLaunchAllowance);
  try {
    return parse_probe_report(json_by_task(step.output)[0], "the probe's output");
  } catch (const InputError& error) {
    const std::vector<std::string_view> said = split(step.errors, "\n");
    std::string_view cause = said.empty() ? error.what() : said.front();
    if (step.timed_out) cause = "it did not end by the deadline";
    return {.problem = fmt::format("srun gave no report: {}", cause)};
  }
}

}  // namespace railyard
