// Findings as a list of work: worst first, each with its age, its nodes and its likely cause.
#pragma once

#include <algorithm>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "daemon/common/command.h"
#include "topo/json/view.h"
#include "topo/slurm/site_records.h"

namespace railyard {

struct ListedFinding : FaultRecord {
  /// What it concerns, as ReachFinder has it. `reached` are those of `nodes` that the map has.
  std::vector<std::string> nodes;
  std::vector<NodeId> reached;
  std::vector<std::string> switches;
  /// The switches at the far ends of its lost cables that have lost cables to several others too.
  /// The one that explains the most findings comes first.
  std::vector<std::string> causes;
  std::optional<Silence> silence;
  /// Its own FindingReach::harm, and that of all findings with the same first cause.
  double harm = 0;
  double shared_harm = 0;

  bool is_open() const { return cleared_at == 0 && !silence; }
  std::string_view cause() const { return causes.empty() ? std::string_view() : causes.front(); }
};

/// The map's findings by severity, then harm. Those with one cause stand together, and weigh
/// together. `log` gives their ages.
std::vector<ListedFinding> list_findings(const RailMap& map, const FaultLog& log,
                                         const Marks& marks, std::int64_t now);

/// known_faults, with its problems on standard error.
FaultLog faults_or_warning(const SiteRecords& site, const RailMap* map);

/// The options that choose findings. A finding must pass each that is given.
struct FindingFilter {
  /// In lower case.
  std::set<std::string> ids;
  std::optional<FindingSeverity> severity;
  std::set<FindingKind> kinds;
  /// By short host name.
  std::set<std::string> nodes;
  std::string switch_name;

  bool operator==(const FindingFilter&) const = default;
  bool is_given() const { return *this != FindingFilter{}; }
  void add_to(Command& command);
  void apply(std::vector<ListedFinding>& findings) const;
};

struct CommonCause {
  std::string switch_name;
  /// Those that lack a cable to it.
  std::vector<std::string> switches;
  std::string sentence() const;
};

/// Of the open ones; those that explain the most come first.
std::vector<CommonCause> causes_of(const auto& findings) {
  std::vector<CommonCause> causes;
  for (const ListedFinding& each : findings) {
    if (!each.is_open()) continue;
    for (const std::string& name : each.causes) {
      auto cause = std::ranges::find(causes, name, &CommonCause::switch_name);
      if (cause == causes.end()) cause = causes.insert(cause, {name});
      cause->switches.push_back(each.finding.switch_name);
    }
  }
  std::ranges::stable_sort(causes, std::greater(),
                           [](const auto& cause) { return cause.switches.size(); });
  return causes;
}

/// Such as "leaf1 port 4 to spine2 port 7", with "an unknown port" for what cannot be told.
std::string cable_text(const RailMap& map, const Finding& finding, const LostCable& cable);

/// For JSON: the finding with its id and its times.
void add_fault(View& row, const FaultRecord& fault);

}  // namespace railyard
