// Findings as a list of work: worst first, each with its age, its nodes and its jobs.
#pragma once

#include <deque>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "topo/history/fault_log.h"
#include "topo/store/marks.h"

namespace railyard {

struct Todo {
  FaultRecord fault;
  std::vector<std::string> nodes;
  /// The switch at the far end of its lost cables, if that has lost cables to several others too.
  std::string cause;
  std::optional<Silence> silence;
  /// The jobs that have met it: how many, the last that ended, and those that still run.
  std::size_t job_count = 0;
  std::deque<std::string> ended_jobs;
  std::vector<std::string> running_jobs;

  bool is_open() const { return fault.cleared_at == 0 && !silence; }
  void add_job(const JobRecord& job);
};

/// The map's findings by severity, then harm. Those with one cause stand together, and weigh
/// together. `log` gives their ages.
std::vector<Todo> todos_of(const RailMap& map, const FaultLog& log, const Marks& marks,
                           std::int64_t now);

/// Those of `log` that have cleared at `since` or later, the last first.
std::vector<Todo> cleared_todos(const FaultLog& log, std::int64_t since);

struct CommonCause {
  std::string switch_name;
  /// Those that lack a cable to it.
  std::vector<std::string> switches;
  std::string sentence() const;
};

/// Of the open ones, in their order.
std::vector<CommonCause> causes_of(std::span<const Todo> todos);

/// Such as "leaf1 port 4 to spine2 port 7", with "an unknown port" for what cannot be told.
std::string cable_text(const RailMap& map, const Finding& finding, const LostCable& cable);

}  // namespace railyard
