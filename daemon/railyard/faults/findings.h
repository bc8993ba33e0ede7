// Findings as a list of work: worst first, each with its age, its nodes and its likely cause.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "daemon/common/command.h"
#include "topo/json/view.h"
#include "topo/slurm/site_records.h"

namespace railyard {

struct ListedFinding : FaultRecord {
  std::vector<std::string> nodes;
  /// The switch at the far end of its lost cables, if that has lost cables to several others too.
  std::string cause;
  std::optional<Silence> silence;
  /// Its own FindingReach::harm, and that of all findings with its cause.
  double harm = 0;
  double shared_harm = 0;

  bool is_open() const { return cleared_at == 0 && !silence; }
};

/// The map's findings by severity, then harm. Those with one cause stand together, and weigh
/// together. `log` gives their ages.
std::vector<ListedFinding> list_findings(const RailMap& map, const FaultLog& log,
                                         const Marks& marks, std::int64_t now);

/// Those of `log` that have cleared at `since` or later, the last first.
std::vector<ListedFinding> cleared_findings(const FaultLog& log, std::int64_t since);

/// known_faults, with its problems on standard error.
FaultLog faults_or_warning(const SiteRecords& site, const RailMap* map);

/// The options that choose findings. A finding must pass each that is given.
class FindingFilter {
 public:
  void add_to(Command& command);
  bool is_given() const;
  /// In lower case. This and apply() throw InputError for a bad value.
  std::vector<std::string> ids() const;
  void apply(std::vector<ListedFinding>& findings) const;

 private:
  std::vector<std::string> ids_;
  std::string severity_;
  std::vector<std::string> kinds_;
  std::optional<std::string> nodes_;
  std::string switch_name_;
};

struct CommonCause {
  std::string switch_name;
  /// Those that lack a cable to it.
  std::vector<std::string> switches;
  std::string sentence() const;
};

/// Of the open ones, in their order.
std::vector<CommonCause> causes_of(const auto& findings) {
  std::vector<CommonCause> causes;
  for (const ListedFinding& each : findings) {
    if (each.cause.empty() || !each.is_open()) continue;
    if (causes.empty() || causes.back().switch_name != each.cause) causes.push_back({each.cause});
    causes.back().switches.push_back(each.finding.switch_name);
  }
  return causes;
}

/// Such as "leaf1 port 4 to spine2 port 7", with "an unknown port" for what cannot be told.
std::string cable_text(const RailMap& map, const Finding& finding, const LostCable& cable);

/// For JSON: the finding with its id and its times.
void add_fault(View& row, const FaultRecord& fault);

}  // namespace railyard
