// Job traces: CSV with the columns submit, duration and gpus, or the output of `sacct -P`.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "topo/sim/workload.h"
#include "topo/table/values.h"

namespace railyard {

/// What the user has said. Where a value could mean two things, as 3,600 and 01/02/2026 can, and
/// the user has not, the file's other values decide.
struct SpellingOptions {
  std::optional<DateOrder> date_order;
  /// '.' or ','.
  std::optional<char> decimal;
};

struct Trace {
  /// By time of submission. A job with no id of its own has its row's number.
  std::vector<TraceJob> jobs;
  /// Records that were left out. Job steps are not counted.
  std::size_t without_gpus = 0;
  std::size_t never_ran = 0;
  /// What the user should know of how it was read.
  std::vector<std::string> notes;
};

/// Finds the header row, below any prompts or banners, and reads the columns by name in any case
/// and order; docs/formats.md lists them. Rows with one id and time of submission are one job, as
/// in exports that were joined. Throws InputError that names `origin` and the line, also when no
/// job is left.
Trace parse_trace(std::string_view text, const std::string& origin, SpellingOptions options = {});

}  // namespace railyard
