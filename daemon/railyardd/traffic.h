// Measures the jobs' traffic from sweep to sweep, and keeps it in StateDir.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "topo/config/config.h"
#include "topo/history/traffic_meter.h"
#include "topo/store/marks.h"

namespace railyard {

class TrafficKeeper {
 public:
  /// Takes up the runs and the counts that an earlier daemon left. What cannot be read is logged.
  explicit TrafficKeeper(const std::string& state_dir);

  /// For the sweep's readings.
  MeteredPorts& ports() { return ports_; }

  /// Writes the links' load, asks Slurm for its jobs, and charges the new readings to them. Throws
  /// std::exception, and loses none of what it has charged.
  void settle(const Config& config, const RailMap& map, const Marks& marks, std::int64_t now);

  /// For a daemon that ends, so that the next one can go on from the same readings. Throws
  /// std::exception.
  void hand_over() const;

 private:
  std::string folder_;
  MeteredPorts ports_;
  MeasuredRuns running_;
  /// Those that the log has yet to take.
  std::vector<JobRecord> ended_;
  std::optional<JobLog> log_;
};

}  // namespace railyard
