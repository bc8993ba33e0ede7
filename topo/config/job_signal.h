// The value of --rails-signal, as the SPANK plugin, the controller and railyardd read it.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace railyard {

struct JobSignal {
  int number = 0;
  /// For the batch shell alone. Otherwise it is for the job's steps.
  bool to_batch_shell = false;
  auto operator<=>(const JobSignal&) const = default;  // NOLINT(modernize-use-nullptr)
};

/// [B:]SIGNAL as Slurm's --signal takes it, in any case: a number, or a name with or without SIG.
std::optional<JobSignal> parse_job_signal(std::string_view text);

/// Such as B:USR1, or 34 for a signal that has no name.
std::string to_string(const JobSignal& signal);

}  // namespace railyard
