// For `railyard explain`: a job's runs, what the network did to each, and what follows from that.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "topo/json/view.h"
#include "topo/slurm/site_records.h"

namespace railyard {

struct Run : JobRecord {
  /// Those that lay on its paths, oldest first. Empty where this host has no record of faults.
  std::optional<FaultLog> faults;
  /// For one that still runs, where this host has the map.
  std::optional<Cost> today;
};

/// Oldest first. `live` is the controller's record of the job, if it has one. Otherwise `logged`
/// has the history's.
std::vector<Run> runs_of(const std::string& id, const std::optional<SlurmJob>& live,
                         std::span<const JobRecord> logged, const SiteRecords& site);

/// Was it the network? A clause to follow "Job 12 is RUNNING and". `runs` must not be empty.
std::string network_conclusion(std::span<const Run> runs);

/// When and where it ran.
void add_period(View& view, const JobRecord& run);

/// With its causes. `when` follows the figure.
void say_slowdown(View& view, const Cost& cost, std::string_view when = "");

/// Today's for one that still runs, or else that over the run, as far as it is known.
void say_slowdown(View& view, const Run& run);

/// With the faults and the traffic of each. In text the last comes first, and if its verdict has
/// just been shown, it needs no heading, period or slowdown.
void add_runs(View& view, std::span<const Run> runs, bool after_verdict);

}  // namespace railyard
