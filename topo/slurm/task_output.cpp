#include "topo/slurm/task_output.h"

#include "topo/base/strings.h"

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

}  // namespace railyard
