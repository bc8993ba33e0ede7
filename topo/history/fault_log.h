// When each finding was first seen and when it cleared, and which jobs met it in between.
//
// railyardd keeps one log in StateDir and the controller another in its history, since either may
// run without the other. Readers merge the two.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "topo/history/job_log.h"
#include "topo/model/finding_reach.h"

namespace railyard {

/// What went on at a fault's nodes as it began. Only railyardd tells.
enum class Circumstance : std::uint8_t { Unknown, Maintenance, Jobs };

/// One finding, from when it appeared until it cleared. Times are seconds since the epoch.
struct FaultRecord {
  std::string id;
  Finding finding;
  std::int64_t first_seen = 0;
  /// 0 while it lasts.
  std::int64_t cleared_at = 0;
  /// Its FindingReach, with the nodes as a host list, since later maps may differ.
  Exposure exposure = Exposure::None;
  std::string hosts;
  RailMask rails = 0;
  Circumstance circumstance = Circumstance::Unknown;
  /// It does not go on from a finding of its node or switch that cleared as it began. Times cannot
  /// tell that where several looks fall in one second.
  bool sudden = false;
  bool operator==(const FaultRecord&) const = default;

  std::int64_t end() const { return cleared_at == 0 ? INT64_MAX : cleared_at; }
};

using FaultLog = std::vector<FaultRecord>;

/// Of the findings that have cleared, only so many are kept.
inline constexpr std::size_t kMostClearedFaults = 5000;

FaultRecord record_of(const RailMap& map, const Finding& finding, const FindingReach& reach,
                      std::int64_t first_seen);

/// For a new finding. It may be empty.
using CircumstanceOf = std::function<Circumstance(const Finding&, const FindingReach&)>;

/// Opens a record for each finding that is new in `map`, and clears those that it lacks.
void update_faults(FaultLog& log, const RailMap& map, std::int64_t now,
                   const CircumstanceOf& circumstance_of = {});

/// Two records of a finding that overlap in time become one, with the earlier start and end.
FaultLog merge_faults(FaultLog log, const FaultLog& other);

std::string faults_path(const std::string& folder);

/// Empty when there is no such file. Throws InputError for one that is damaged or newer.
FaultLog load_faults(const std::string& folder);

/// update_faults on the folder's file, which is rewritten only if that changes it. A damaged file
/// is set aside as NAME.bad. To stay within `max_bytes` it forgets cleared findings, the oldest
/// first. Throws std::exception.
void record_faults(const std::string& folder, const RailMap& map, std::int64_t now,
                   std::uint64_t max_bytes = UINT64_MAX,
                   const CircumstanceOf& circumstance_of = {});

class FaultMatcher {
 public:
  /// The records must outlive it.
  explicit FaultMatcher(std::vector<const FaultRecord*> faults);

  /// The rising positions of those that lay on the job's paths while it ran.
  std::vector<std::size_t> met_by(const JobRecord& job) const;

  /// What a job ran while a fault lasted, and what it lost to that fault.
  struct Price {
    double gpu_hours = 0;
    /// Empty where the model has none.
    std::optional<double> lost_gpu_hours;
  };
  /// One for each of `met`, which is met_by(job). The faults that were known at the job's start
  /// share the loss that its verdict has for their cause. A port that fails later is taken to halve
  /// the speed of its communication.
  std::vector<Price> prices(const JobRecord& job, const std::vector<std::size_t>& met,
                            std::int64_t now) const;

 private:
  std::vector<const FaultRecord*> faults_;
  /// By short host name.
  std::unordered_map<std::string, std::vector<std::uint32_t>> on_host_;
  bool any_inside_nodes_ = false;
};

}  // namespace railyard
