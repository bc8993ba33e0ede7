// Reads what the tasks of a step print.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

namespace railyard {

/// The JSON object that each task printed last, by task id, given the output of `srun --label`.
/// What a site's TaskProlog or SrunProlog prints is left out.
std::map<std::uint32_t, std::string> json_by_task(std::string_view labeled_output);

}  // namespace railyard
