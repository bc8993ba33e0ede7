#include "topo/slurm/probe_step.h"

#include <fmt/core.h>

#include <cmath>

#include "topo/base/error.h"
#include "topo/base/strings.h"
#include "topo/slurm/client.h"
#include "topo/store/probe_records.h"

namespace railyard {

std::map<std::uint32_t, std::string> json_by_task(std::string_view labeled_output) {
  std::map<std::uint32_t, std::string> by_task;
  for (const std::string_view line : split(labeled_output, "\n")) {
    const std::size_t colon = line.find(": ");
    const auto task = parse_number<std::uint32_t>(trim(line.substr(0, colon)));
    if (!task || colon == line.npos) continue;
    const std::string_view text = line.substr(colon + 2);
    // Only the outermost object starts at the margin.
    if (text.starts_with('{')) by_task[*task].clear();
    if (by_task.contains(*task)) (by_task[*task] += text) += '\n';
  }
  return by_task;
}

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
