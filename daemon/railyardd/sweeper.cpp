#include "daemon/railyardd/sweeper.h"

#include <fmt/core.h>

#include <algorithm>
#include <ctime>
#include <unordered_set>
#include <utility>

#include "daemon/railyardd/counter_round.h"
#include "daemon/railyardd/records.h"
#include "daemon/railyardd/retest.h"
#include "topo/base/error.h"
#include "topo/base/file.h"
#include "topo/base/hostlist.h"
#include "topo/health/cable_history.h"
#include "topo/infer/infer.h"
#include "topo/infer/previous.h"
#include "topo/slurm/prolog.h"
#include "topo/slurm/trusted_files.h"
#include "topo/source/ib/names.h"
#include "topo/source/lldp/ethernet.h"

namespace railyard {
namespace {

// For a step that has no setting of its own. The deadlines inside it are all far shorter.
constexpr std::chrono::seconds kStepAllowance{600};
constexpr std::int64_t kMemorySaveSeconds = 600;

std::int64_t epoch_seconds() { return std::time(nullptr); }

// A cloud node that has never been on the fabric is not missing from it.
std::vector<NodeNames> expected_nodes(const std::vector<SlurmNode>& nodes, const RailMap* map) {
  std::unordered_set<std::string_view> mapped;
  if (map != nullptr) {
    for (const Node& node : map->nodes) mapped.insert(node.name);
  }
  std::vector<NodeNames> names;
  for (const SlurmNode& node : nodes) {
    const bool unborn =
        node.state.find("powered_down") != std::string::npos || node.state.starts_with("future");
    if (unborn && !mapped.contains(node.name)) continue;
    names.push_back({node.name, node.hostname.empty() ? node.name : node.hostname});
  }
  return names;
}

std::vector<IdlePort> idle_ports_of(const Scan& scan, const CableHistories& cables) {
  std::vector<IdlePort> idle;
  for (const LocalPort& port : scan.idle_ports) {
    idle.push_back({fmt::format("{} port {}", port.hca, port.number), port.guid, port.linked});
    for (const auto& [cable, history] : cables) {
      if (!history.up || (cable[0].port_guid != port.guid && cable[1].port_guid != port.guid))
        continue;
      const CableEnd& far = cable[cable[0].port_guid == port.guid];
      idle.back().far_switch = far.device;
      idle.back().far_port = far.port;
    }
  }
  return idle;
}

}  // namespace

Sweeper::Sweeper(Config config, StepListener on_step)
    : config_(std::move(config)),
      on_step_(std::move(on_step)),
      publisher_(config_.map_path()),
      memory_(recall_memory(config_, epoch_seconds())) {
  attempt("read the last status",
          [this] { status_ = load_daemon_status(config_.state_dir).value_or(DaemonStatus{}); });
}

void Sweeper::reconfigure(Config config) {
  if (config.state_dir != config_.state_dir) {
    log_line(Severity::Warning, "a new StateDir takes effect only after a restart");
    config.state_dir = config_.state_dir;
  }
  config_ = std::move(config);
  collector_.forgive();
}

void Sweeper::set_mode(Mode mode) {
  if (std::exchange(config_.mode, mode) != mode) log_line(Severity::Info, "took up the new Mode");
}

void Sweeper::attempt(std::string_view what, const std::function<void()>& step) {
  try {
    step();
  } catch (const std::exception& error) {
    log_.report(Severity::Warning, fmt::format("cannot {}: {}", what, error.what()));
  }
}

bool Sweeper::may_start_steps() const {
  if (config_.mode == Mode::Off) return false;
  require_trusted_paths(config_);
  // Other builds of Slurm keep the file elsewhere.
  const std::string path = default_slurm_conf();
  const SlurmConf conf = stamp_of(path).exists() ? read_slurm_conf(path) : SlurmConf{path};
  const PrologDoubts doubts = doubt_prologs(conf, config_, slurm_config());
  if (doubts.empty()) return true;
  throw std::runtime_error(doubts.describe() + "; see 'railyard doctor'");
}

// No later retest would lift them.
void Sweeper::lift_unwanted_drains(const std::vector<SlurmNode>& nodes) {
  if (may_drain(config_)) return;
  for (const SlurmNode& node : nodes) {
    if (!has_own_drain(node) || !lift_own_drain(node.name)) continue;
    log_line(Severity::Info, fmt::format("returned {} to service, as draining is off", node.name));
  }
}

bool Sweeper::ask_slurm() {
  on_step_(kStepAllowance);
  if (!slurm_is_up()) {
    log_.report(Severity::Info,
                "Slurm does not answer, so its nodes are not asked for inventories");
    return false;
  }
  bool steps = false;
  attempt("ask Slurm for its nodes", [&] {
    const std::vector<SlurmNode> nodes = slurm_nodes();
    std::vector<NodeNames> names = expected_nodes(nodes, publisher_.current());
    if (!names.empty()) memory_.slurm_nodes = std::move(names);
    unreachable_.clear();
    for (const SlurmNode& node : nodes) {
      if (!node.responding) unreachable_.insert(node.name);
    }
    lift_unwanted_drains(nodes);
    attempt("start inventories or retests", [&] { steps = may_start_steps(); });
    if (steps && config_.daemon.collect_inventories) {
      const std::vector<Inventory>& stored = inventories_.refresh(config_.inventory_dir(), log_);
      metrics_.inventory_failures += collector_.collect(
          config_, nodes, stored, nodes_on_roce(stored, publisher_.current(), config_.infer),
          epoch_seconds());
    }
  });
  return steps;
}

InferInput Sweeper::known_besides_the_fabric() {
  InferInput input{.inventories = inventories_.refresh(config_.inventory_dir(), log_),
                   .previous = publisher_.current(),
                   .settings = config_.infer};
  for (const NodeNames& node : memory_.slurm_nodes) {
    input.nodes.push_back(node.name);
    if (node.hostname != node.name) input.hostnames.emplace(node.hostname, node.name);
  }
  return input;
}

Scan Sweeper::scan(const InferInput& input) {
  EthernetScan ethernet =
      scan_ethernet(lldp_tables_.refresh(config_.daemon.lldp_dir, log_), input, unreachable_);
  for (const std::string& warning : ethernet.warnings) log_.report(Severity::Warning, warning);
  Scan scan;
  try {
    scan = scan_infiniband();
  } catch (const std::runtime_error& error) {
    if (!has_compute_ports(ethernet.fabric, input)) {
      if (ethernet.warnings.empty()) throw;
      throw std::runtime_error(
          fmt::format("{:.300}; and {}", ethernet.warnings.front(), error.what()));
    }
    const bool had_infiniband = input.previous != nullptr &&
                                !std::ranges::all_of(input.previous->switches, &Switch::ethernet);
    log_.report(had_infiniband ? Severity::Warning : Severity::Info,
                fmt::format("only RoCE is read, since {}", error.what()));
  }
  std::vector<Cabling> parts;
  parts.push_back(std::move(scan.fabric));
  parts.push_back(std::move(ethernet.fabric));
  scan.fabric = merge_cablings(std::move(parts));
  return scan;
}

Scan Sweeper::scan_infiniband() {
  const auto timeout = std::min<std::chrono::seconds>(
      std::chrono::seconds(config_.daemon.scan_timeout_seconds), std::chrono::days(1));
  // The timeout holds for each subnet, and there may be one for each rail.
  on_step_(timeout * kMaxRails + kStepAllowance);
  const auto start = std::chrono::steady_clock::now();
  Scan scan = scan_fabric({timeout, config_.daemon.scan_packets, load_m_key(config_)});
  metrics_.scan_seconds =
      std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  for (const std::string& warning : scan.warnings) log_.report(Severity::Warning, warning);
  on_step_(kStepAllowance);
  return scan;
}

bool Sweeper::holds_back(const Cabling& fabric) {
  const RailMap* map = publisher_.current();
  double lost = 0;
  if (map != nullptr) {
    // The loss of a subnet needs no confirming again while it lasts.
    const bool known =
        std::ranges::count(map->findings, FindingKind::MissingSubnet, &Finding::kind) > 0;
    lost = known ? lost_percent(*map, fabric, unseen_switches(*map, fabric))
                 : lost_percent(*map, fabric);
  }
  if (accept_scan(memory_.held, lost, config_.daemon.hold_back)) return false;
  status_.problem = fmt::format(
      "the scan has lost {:.0f}% of the cables, and is held back until confirmed ({} of {})", lost,
      memory_.held.count, config_.daemon.hold_back.confirm_scans);
  return true;
}

RailMap Sweeper::infer(Scan& scan, InferInput input) {
  const std::int64_t now = epoch_seconds();
  std::unordered_set<Guid> unseen;
  if (const RailMap* last = publisher_.current()) unseen = unseen_switches(*last, scan.fabric);
  record_scan(memory_.cables, scan.fabric, now, config_.daemon.flaps, unseen);
  if (config_.daemon.counter_rate != 0) {
    record_roce_counters(scan.fabric, input.inventories, memory_.cables, now,
                         config_.daemon.errors);
  }
  expire_rises(memory_.cables, now, config_.daemon.errors);
  forget_quiet_cables(memory_.cables, now);
  remove_damped_cables(scan.fabric, memory_.cables, now);

  input.idle_ports = idle_ports_of(scan, memory_.cables);
  if (!config_.daemon.names_file.empty()) input.names = load_names(config_.daemon.names_file);
  std::vector<std::string> other_switches;
  RailMap map = infer_map(scan.fabric, input, &other_switches);
  if (!other_switches.empty()) {
    log_.report(
        Severity::Info,
        fmt::format("left out, since they look like switches for management or storage: {:.300}",
                    compress_hostlist(other_switches)));
  }
  map.scanned_at = now;
  report_damped_cables(map, memory_.cables, now);
  return map;
}

void Sweeper::note_findings() {
  const RailMap* map = publisher_.current();
  if (map == nullptr) return;
  attempt("follow the marks, so the last ones stay", [this] { follow_marks(config_, marks_); });
  attempt("record the findings", [&] { keep_records(config_, *map, marks_, epoch_seconds()); });
}

void Sweeper::publish(RailMap map) {
  report_counters(map, memory_.cables, epoch_seconds(), config_.daemon.errors);
  overlay_retests(config_, map);
  const MapChange change = publisher_.publish(std::move(map));
  if (change != MapChange::None) note_findings();
  if (change != MapChange::None) memory_matters_ = true;
  if (change == MapChange::Structure) status_.structure_changed_at = epoch_seconds();
}

SweepResult Sweeper::try_sweep(std::chrono::milliseconds counter_budget) {
  const bool steps_allowed = ask_slurm();
  InferInput input = known_besides_the_fabric();
  Scan found = scan(input);
  if (holds_back(found.fabric)) return SweepResult::HeldBack;
  const RailMap map = infer(found, std::move(input));
  // What the scan shows goes out before the slow steps.
  publish(map);

  if (config_.daemon.counter_rate != 0) {
    on_step_(std::chrono::ceil<std::chrono::seconds>(counter_budget) + kStepAllowance);
    metrics_.counter_reads +=
        continue_counter_round(found, map, memory_, config_.daemon, counter_budget, log_);
    publish(map);
  }
  if (steps_allowed) {
    on_step_(kStepAllowance * 2);
    for (const std::string& line : run_retests(config_, map, epoch_seconds())) {
      log_.report(Severity::Info, line);
    }
    publish(map);
  }
  return SweepResult::Ok;
}

SweepResult Sweeper::sweep(std::chrono::milliseconds counter_budget) {
  const auto start = std::chrono::steady_clock::now();
  const bool had_problem = !std::exchange(status_.problem, "").empty();
  SweepResult result = SweepResult::Failed;
  try {
    result = try_sweep(counter_budget);
  } catch (const std::exception& error) {
    status_.problem = error.what();
  }
  on_step_(kStepAllowance);
  if (result != SweepResult::Ok) {
    log_.report(
        result == SweepResult::Failed ? Severity::Error : Severity::Warning,
        status_.problem + (publisher_.current() != nullptr ? "; the last good map stays" : ""));
    attempt("restore the map", [this] { publisher_.repair(); });
  } else if (had_problem) {
    log_line(Severity::Info, "the sweep has succeeded again");
  }
  report(result, std::chrono::ceil<std::chrono::seconds>(std::chrono::steady_clock::now() - start));
  if (memory_matters_ || std::abs(epoch_seconds() - memory_.saved_at) >= kMemorySaveSeconds) {
    save_memory();
  }
  log_.next_sweep();
  return result;
}

void Sweeper::report(SweepResult result, std::chrono::seconds took) {
  const std::int64_t now = epoch_seconds();
  status_.swept_at = now;
  if (result == SweepResult::Ok) {
    status_.confirmed_at = now;
    status_.fresh_until = now + 3 * (config_.daemon.scan_interval_seconds + took.count());
  }
  ++metrics_.sweeps[index_of(result)];
  metrics_.held_back_scans = memory_.held.count;
  metrics_.inventories = inventories_.size();
  metrics_.damped_links = std::ranges::count_if(
      memory_.cables, [now](const auto& cable) { return cable.second.damped_until > now; });
  note_findings();
  attempt("write the status", [this] { save_daemon_status(config_.state_dir, status_); });
  attempt("write the metrics", [this] {
    const RailMap* map = publisher_.current();
    replace_in_shared_folder(
        metrics_path(config_),
        (map != nullptr ? site_metrics(config_, *map, marks_, epoch_seconds()) : "") +
            daemon_metrics_text(metrics_, status_));
  });
}

void Sweeper::save_memory() {
  attempt("save the links' history", [this] {
    memory_.saved_at = epoch_seconds();
    store_memory(config_, memory_);
    memory_matters_ = false;
  });
}

std::string Sweeper::summary() const {
  const RailMap* map = publisher_.current();
  if (!status_.problem.empty() || map == nullptr) return status_.problem;
  return fmt::format("{} nodes, {} rails, {} groups, {} findings", map->nodes.size(),
                     map->rails.size(), map->groups.size(), map->findings.size());
}

}  // namespace railyard
