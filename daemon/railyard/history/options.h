// What the commands that read marks and history have in common.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "daemon/common/command.h"
#include "daemon/railyard/history/todo_list.h"

namespace railyard {

/// A date in local time, "now", "today", "yesterday", or a time ago such as 7d. Throws InputError
/// that names `option`.
std::int64_t parse_moment(const std::string& option, const std::string& text, std::int64_t now);

/// The options that choose findings.
class FilterOptions {
 public:
  void add_to(Command& command);
  bool any() const;
  /// Throws InputError.
  TodoFilter filter() const;

 private:
  std::vector<std::string> ids_;
  std::string severity_;
  std::vector<std::string> kinds_;
  std::optional<std::string> nodes_;
  std::string switch_name_;
};

/// None where no controller answers.
std::vector<SlurmJob> jobs_in_controller();

/// known_faults, with its problems on standard error.
FaultLog faults_or_warning(const SiteRecords& site, const RailMap* map);

}  // namespace railyard
