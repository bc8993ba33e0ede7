// From successive readings of the ports' counters to each job's traffic and each link's load.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "topo/history/job_log.h"
#include "topo/model/rail_map.h"
#include "topo/model/traffic_count.h"
#include "topo/place/cost.h"

namespace railyard {

/// A node's port by its own GUID, or an uplink by that of its switch; and the port's number.
using PortKey = std::pair<Guid, std::uint16_t>;

/// What passed a port between two readings.
struct Flow {
  std::int64_t from_ms = 0;
  std::int64_t to_ms = 0;
  double sent = 0;
  double received = 0;
  /// Zero where the waits are unknown.
  Waiting waiting;

  double seconds() const { return static_cast<double>(to_ms - from_ms) / 1000; }
};

struct MeteredPort {
  TrafficCount last;
  /// The last that is known, and whether charge_runs has yet to see it.
  std::optional<Flow> flow;
  bool is_new = false;
  /// Only for an uplink, since the map has the rates of the nodes' ports.
  double gbps = 0;
  /// The JobRecord::key of the run that had it last, and its waiting in that run.
  std::uint64_t run = 0;
  Waiting waiting;
};

using MeteredPorts = std::map<PortKey, MeteredPort>;

/// The first count is only a baseline, and one that was taken before adds nothing. A counter that
/// has fallen was reset or has wrapped, and nothing says by how much, so it gives no figure for
/// that time.
void record_count(MeteredPort& port, const TrafficCount& count);

/// A job that has nodes, or has had them until lately.
struct NodeHolder {
  /// Only a run with a verdict and several nodes is measured.
  JobRecord run;
  /// Its nodes in the map, their GPUs while it runs, and their cost on today's map.
  Placement placement;
};

/// The runs that are being measured, by JobRecord::key. Each has its `traffic`.
using MeasuredRuns = std::map<std::uint64_t, JobRecord>;

/// Adds each new flow of a node's port to the run that had the port's GPUs from the flow's start,
/// unless another job had some of them too. Takes out and gives the runs that have ended.
std::vector<JobRecord> charge_runs(MeasuredRuns& runs, MeteredPorts& ports, const RailMap& map,
                                   std::span<const NodeHolder> holders, std::int64_t now);

/// In percent of a link's rate, in its busier direction. What is not known is empty or left out.
struct FabricLoad {
  std::int64_t measured_at = 0;
  /// By name, and then by rail.
  std::map<std::string, std::vector<std::optional<std::uint32_t>>> nodes;
  /// By name, that of the switch's busiest uplink.
  std::map<std::string, std::uint32_t> switches;
};

/// From the last flow of each port. It leaves out, and forgets, the ports that are no longer read.
FabricLoad load_of(MeteredPorts& ports, const RailMap& map, std::int64_t now);

// The two files. The readers give nothing where there is none, and throw InputError for a bad one.

void save_load(const std::string& state_dir, const FabricLoad& load);
FabricLoad read_load(const std::string& state_dir);

void save_metered_ports(const std::string& path, const MeteredPorts& ports);
MeteredPorts read_metered_ports(const std::string& path);

}  // namespace railyard
