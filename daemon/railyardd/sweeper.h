// One sweep: ask Slurm, scan, publish, then read counters and retest, and publish what they add.
#pragma once

#include <chrono>
#include <functional>
#include <string>
#include <unordered_set>

#include "daemon/railyardd/inventories.h"
#include "daemon/railyardd/records.h"
#include "daemon/railyardd/roce_round.h"
#include "topo/config/config.h"
#include "topo/infer/infer.h"
#include "topo/source/ib/scan.h"
#include "topo/store/daemon_memory.h"
#include "topo/store/marks.h"
#include "topo/store/status.h"

namespace railyard {

class Sweeper {
 public:
  /// Called before each step with the longest time that the step may take.
  using StepListener = std::function<void(std::chrono::seconds)>;

  /// Takes up what an earlier run left in StateDir, whose lock the caller holds.
  Sweeper(Config config, StepListener on_step);

  /// All of it but StateDir.
  void reconfigure(Config config);

  void set_mode(Mode mode);

  /// Whatever fails is logged, and leaves the last good map in place. After request_stop() it
  /// throws Stopped, with its child processes ended and its memory fit to save.
  SweepResult sweep(std::chrono::milliseconds counter_budget);

  /// Sweeps do this too, but seldom while nothing changes.
  void save_memory();

  const Config& config() const { return config_; }

  /// One line on the last sweep.
  std::string summary() const;

 private:
  /// Whether steps may be started in this sweep.
  bool ask_slurm();
  /// Throws std::exception with the reason where they would not be safe.
  bool may_start_steps() const;
  void lift_unwanted_drains(const std::vector<SlurmNode>& nodes);
  InferInput known_besides_the_fabric();
  Scan scan_infiniband();
  /// Of both link layers.
  Scan scan(const InferInput& input);
  bool holds_back(const Cabling& fabric);
  RailMap infer(Scan& scan, InferInput input);
  void note_findings();
  void publish(RailMap map);
  SweepResult try_sweep(std::chrono::milliseconds counter_budget);
  void report(SweepResult result, std::chrono::seconds took);
  /// For what the sweep can do without.
  void attempt(std::string_view what, const std::function<void()>& step);

  Config config_;
  StepListener on_step_;
  TroubleLog log_;
  Publisher publisher_;
  InventoryStore inventories_;
  InventoryCollector collector_;
  LldpTableStore lldp_tables_;
  /// The nodes that do not answer Slurm, whose inventories may no longer be true.
  std::unordered_set<std::string> unreachable_;
  SweepHistory memory_;
  bool memory_matters_ = false;
  Marks marks_;
  DaemonStatus status_;
  DaemonMetrics metrics_;
};

}  // namespace railyard
