#pragma once

#include <optional>

namespace railyard {

/// Whether the job was given --rails-probe.
bool probe_option_given();

/// What --rails-order says, or else true after --rails-layout. An srun inherits both from its job.
std::optional<bool> order_option();

/// In srun, once its options are read: the job or the step has several parts.
bool is_heterogeneous();

}  // namespace railyard
