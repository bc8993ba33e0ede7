// What `railyard check` lists, and how.
#pragma once

#include <json/value.h>

#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "topo/history/todo.h"
#include "topo/slurm/site_records.h"

namespace railyard {

/// A finding must pass each of these that is set.
struct TodoFilter {
  std::vector<std::string> ids;
  FindingSeverity least_severity = FindingSeverity::Note;
  std::vector<FindingKind> kinds;
  /// Short host names.
  std::set<std::string> nodes;
  /// At either end of a cable, in lower case.
  std::string switch_name;

  bool passes(const Todo& todo) const;
};

/// Gives each its jobs. With `only_job`, removes those that this job did not meet.
JobLogTrouble add_jobs(std::vector<Todo>& todos, const SiteRecords& site,
                       const std::vector<SlurmJob>& live, const std::string& only_job);

/// A table with a line for each, and the common causes above it.
std::string todo_table(std::span<const Todo> todos, std::int64_t now);

/// The kind and the message of each.
std::string todo_rows(std::span<const Todo> todos);

/// A paragraph for each, with all of its nodes, jobs and cables.
std::string todo_details(const RailMap& map, std::span<const Todo> todos);

/// "findings" has the open ones; "silenced", "cleared" and "causes" stand where there are any.
Json::Value todo_json(std::span<const Todo> todos);

/// The finding with its id and its times.
Json::Value fault_json(const FaultRecord& fault);

}  // namespace railyard
