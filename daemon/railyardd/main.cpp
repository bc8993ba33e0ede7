// railyardd's loop of sweeps. A sweep asks Slurm, scans and publishes; then it reads counters and
// retests, and publishes what they add.
#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>
#include <csignal>
#include <ctime>
#include <filesystem>
#include <unordered_set>
#include <utility>

#include "daemon/common/command.h"
#include "daemon/railyardd/notifier.h"
#include "daemon/railyardd/records.h"
#include "daemon/railyardd/retest.h"
#include "daemon/railyardd/service.h"
#include "daemon/railyardd/sources.h"
#include "topo/base/hostlist.h"
#include "topo/base/process.h"
#include "topo/history/recurrence.h"
#include "topo/infer/infer.h"
#include "topo/infer/lldp.h"
#include "topo/slurm/prolog.h"
#include "topo/slurm/trusted_files.h"
#include "topo/source/ib/names.h"
#include "topo/source/listing/listing.h"

namespace railyard {
namespace {

// For a step that has no setting of its own. The deadlines inside it are all far shorter.
constexpr std::chrono::seconds kStepAllowance{600};
// The map goes stale when no sweep has confirmed it for the length of so many.
constexpr std::int64_t kFreshSweeps = 3;
// How often the memory is saved while the map does not change.
constexpr std::int64_t kMemorySaveSeconds = 600;
// Someone waits for --once. Its next run goes on where this one stopped.
constexpr std::chrono::seconds kOnceCounterBudget{1};
// A loss that is real should not wait for whole intervals to be confirmed.
constexpr std::chrono::seconds kRescanPause{10};

// A file that is named must exist. The default one need not.
using ConfigPath = std::optional<std::string>;

Config parse_daemon_config(const ConfigPath& path) {
  if (!path) return load_trusted_config(config_path_beside(default_slurm_conf()));
  require_trusted(*path);
  return parse_config(read_typed_file(*path), *path);
}

Config read_daemon_config(const ConfigPath& path) {
  Config config = parse_daemon_config(path);
  // First, so that no other user can make it after the check. lock_state_dir reports a failure.
  std::error_code failure;
  std::filesystem::create_directories(config.state_dir, failure);
  require_trusted_paths(config);
  for (const std::string& error : config.errors) log_line(Severity::Error, error);
  return config;
}

std::int64_t epoch_seconds() { return std::time(nullptr); }

// For a step that the sweep can do without.
void attempt(std::string_view what, const std::function<void()>& step) try {
  step();
} catch (const std::exception& error) {
  log_trouble(Severity::Warning, fmt::format("cannot {}: {}", what, error.what()));
}

// Throws std::exception with the reason where steps would not be safe.
void require_safe_steps(const Config& config) {
  require_trusted_paths(config);
  // Other builds of Slurm keep the file elsewhere.
  const std::string path = default_slurm_conf();
  const SlurmConf conf = stamp_of(path).exists() ? read_slurm_conf(path) : SlurmConf{path};
  const PrologDoubts doubts = doubt_prologs(conf, config, slurm_config());
  if (!doubts.empty()) throw std::runtime_error(doubts.describe() + "; see 'railyard doctor'");
}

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

class Sweeper {
 public:
  /// Takes up what an earlier run left in StateDir, whose lock the caller holds.
  Sweeper(Config config, Service& service)
      : config_(std::move(config)),
        service_(service),
        publisher_(config_.map_path()),
        memory_(recall_memory(config_, epoch_seconds())),
        notifier_(config_, publisher_.current()) {
    attempt("read the last status",
            [this] { status_ = load_daemon_status(config_.state_dir).value_or(DaemonStatus{}); });
  }

  ExitStatus sweep_once() {
    const std::optional<SweepResult> result = sweep(kOnceCounterBudget);
    hand_over();
    notifier_.run_once();
    if (result == SweepResult::Ok) return ExitStatus::Fine;
    return result == SweepResult::HeldBack ? ExitStatus::Findings : ExitStatus::BadInput;
  }

  void sweep_until_stopped(const ConfigPath& path) {
    using std::chrono::milliseconds;
    notifier_.start();
    for (Wakeup wakeup = Wakeup::Time; wakeup != Wakeup::Stop;) {
      if (wakeup == Wakeup::Reload) reload(path);
      if (wakeup == Wakeup::Time) follow_mode(path);
      const milliseconds interval = std::min<std::chrono::seconds>(
          std::chrono::seconds(config_.daemon.scan_interval_seconds), std::chrono::days(365));
      const auto start = std::chrono::steady_clock::now();
      const auto result = sweep(std::min<milliseconds>(interval / 2, std::chrono::minutes(1)));
      if (!result) break;
      const bool ok = result == SweepResult::Ok;
      notify_systemd("STATUS=" +
                     printable(ok ? map_summary(*publisher_.current()) : status_.problem));
      const milliseconds pause = ok ? interval : std::min<milliseconds>(interval, kRescanPause);
      // However long a sweep takes, the fabric gets some rest after it.
      wakeup = service_.wait_until(
          std::max(start + pause, std::chrono::steady_clock::now() + pause / 4));
    }
    hand_over();
    log_line(Severity::Info, "stopped");
  }

 private:
  void reload(const ConfigPath& path) {
    const auto now = std::chrono::steady_clock::now().time_since_epoch();
    notify_systemd(fmt::format("RELOADING=1\nMONOTONIC_USEC={}",
                               std::chrono::floor<std::chrono::microseconds>(now).count()));
    try {
      Config config = read_daemon_config(path);
      if (config.state_dir != config_.state_dir) {
        log_line(Severity::Warning, "a new StateDir takes effect only after a restart");
        config.state_dir = config_.state_dir;
      }
      config_ = std::move(config);
      collector_.forgive();
      log_line(Severity::Info, "reloaded the configuration");
    } catch (const std::exception& error) {
      log_line(Severity::Error, fmt::format("{}; the old configuration stays", error.what()));
    }
    notify_systemd("READY=1");
  }

  // The plugins follow Mode with no signal, so an admin who turns Railyard off expects that here.
  void follow_mode(const ConfigPath& path) try {
    const Mode mode = parse_daemon_config(path).mode;
    if (std::exchange(config_.mode, mode) != mode) log_line(Severity::Info, "took up the new Mode");
  } catch (const InputError&) {
    // A reload reports it.
  }

  // Whatever fails is logged, and leaves the last good map in place. Empty when a stop cuts it
  // short; its child processes have then ended, and its memory is fit to save.
  std::optional<SweepResult> sweep(std::chrono::milliseconds counter_budget) try {
    const auto start = std::chrono::steady_clock::now();
    site_ = site_records(config_);
    const bool had_problem = !std::exchange(status_.problem, "").empty();
    SweepResult result = SweepResult::Failed;
    try {
      result = try_sweep(counter_budget);
    } catch (const std::exception& error) {
      status_.problem = error.what();
    }
    service_.allow(kStepAllowance);
    if (result != SweepResult::Ok) {
      log_trouble(
          result == SweepResult::Failed ? Severity::Error : Severity::Warning,
          status_.problem + (publisher_.current() != nullptr ? "; the last good map stays" : ""));
      attempt("restore the map", [this] { publisher_.repair(); });
    } else if (had_problem) {
      log_line(Severity::Info, "the sweep has succeeded again");
    }
    report(result,
           std::chrono::ceil<std::chrono::seconds>(std::chrono::steady_clock::now() - start));
    if (memory_matters_ || std::abs(epoch_seconds() - memory_.saved_at) >= kMemorySaveSeconds) {
      save_memory();
    }
    end_sweep_in_log();
    return result;
  } catch (const Stopped&) {
    log_line(Severity::Info, "the sweep was cut short");
    return std::nullopt;
  }

  SweepResult try_sweep(std::chrono::milliseconds counter_budget) {
    const DaemonSettings& settings = config_.daemon;
    const bool may_start_steps = ask_slurm();
    InferInput input{.inventories = stored_inventories(),
                     .previous = publisher_.current(),
                     .settings = config_.infer,
                     .unreachable = unreachable_};
    for (const NodeNames& node : memory_.slurm_nodes) {
      input.nodes.push_back(node.name);
      if (node.hostname != node.name) input.hostnames.emplace(node.hostname, node.name);
    }
    Scan scan = read_fabric(input);
    if (holds_back(scan.fabric)) return SweepResult::HeldBack;
    const RailMap map = infer(scan, input);
    std::vector<WatchedPort> watched;
    if (settings.counter_rate != 0) {
      watched = watched_ports(scan.fabric, map, memory_.cables);
      record_inventory_counters(watched, input.inventories, map.scanned_at, settings.errors,
                                traffic_.ports());
    }
    // What the scan shows goes out before the slow steps.
    publish(map);

    if (!watched.empty()) {
      service_.allow(std::chrono::ceil<std::chrono::seconds>(counter_budget) + kStepAllowance);
      metrics_.counter_reads += continue_counter_round(scan, map, watched, memory_.next_counter,
                                                       settings, counter_budget, traffic_.ports());
      publish(map);
      attempt("measure the jobs' traffic", [&] {
        traffic_.settle(config_, site_, *publisher_.current(), marks_, epoch_seconds());
      });
    }
    if (may_start_steps) {
      service_.allow(kStepAllowance * 2);
      run_retests(config_, map, epoch_seconds());
      publish(map);
    }
    return SweepResult::Ok;
  }

  // The folder is made with the first inventory.
  std::span<const Inventory> stored_inventories() {
    const std::string folder = config_.inventory_dir();
    return inventories_.refresh(stamp_of(folder).error == ENOENT ? "" : folder);
  }

  // Gives whether steps may be started in this sweep.
  bool ask_slurm() {
    service_.allow(kStepAllowance);
    activity_.follow_nodes({});
    if (!slurm_is_up()) {
      log_trouble(Severity::Info,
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
      activity_.follow_nodes(nodes);
      lift_unwanted_drains(config_, nodes);
      if (config_.mode == Mode::Off) return;
      attempt("start inventories or retests", [&] {
        require_safe_steps(config_);
        steps = true;
      });
      if (!steps || !config_.daemon.collect_inventories) return;
      const std::span<const Inventory> stored = stored_inventories();
      metrics_.inventory_failures += collector_.collect(
          config_, nodes, stored, nodes_on_roce(stored, publisher_.current(), config_.infer),
          epoch_seconds());
    });
    return steps;
  }

  // Slurm's topology never replaces a scanned map, of which it is usually only an export.
  Scan read_fabric(InferInput& input) {
    Scan listed;
    if (const std::string& program = config_.daemon.fabric_program; !program.empty()) {
      service_.allow(scan_timeout() + kStepAllowance);
      listed.fabric = cable_listing(run_fabric_program(program, scan_timeout()), input);
      return listed;
    }
    std::string why;
    try {
      return scan_both_link_layers(input);
    } catch (const std::runtime_error& error) {
      if (input.previous != nullptr && !is_listed(*input.previous)) throw;
      why = error.what();
    }
    try {
      if (!slurm_is_up()) throw std::runtime_error("Slurm does not answer");
      listed.fabric =
          cable_listing(parse_topology(slurm_topology(), "scontrol show topology"), input);
    } catch (const std::runtime_error& error) {
      throw std::runtime_error(
          fmt::format("{}; nor can Slurm's topology be read: {}", why, error.what()));
    }
    log_trouble(Severity::Info, "the map is made from Slurm's topology, since " + why);
    return listed;
  }

  std::chrono::seconds scan_timeout() const {
    return std::min<std::chrono::seconds>(std::chrono::seconds(config_.daemon.scan_timeout_seconds),
                                          std::chrono::days(1));
  }

  // Tells `input` of this host's idle ports.
  Scan scan_both_link_layers(InferInput& input) {
    EthernetScan ethernet = scan_ethernet(lldp_tables_.refresh(config_.daemon.lldp_dir), input);
    for (const std::string& warning : ethernet.warnings) log_trouble(Severity::Warning, warning);
    Scan scan;
    std::string failure;
    try {
      scan = scan_infiniband();
    } catch (const std::runtime_error& error) {
      failure = error.what();
    }
    std::vector<Cabling> parts;
    parts.push_back(std::move(scan.fabric));
    parts.push_back(std::move(ethernet.fabric));
    scan.fabric = merge_cablings(std::move(parts));
    input.idle_ports = idle_ports_of(scan, memory_.cables);
    recall_cables(scan.fabric, input);
    if (failure.empty()) return scan;
    if (!has_compute_ports(scan.fabric, input)) {
      throw std::runtime_error(
          ethernet.warnings.empty()
              ? failure
              : fmt::format("{:.300}; and {}", ethernet.warnings.front(), failure));
    }
    const bool had_infiniband = input.previous != nullptr &&
                                !std::ranges::all_of(input.previous->switches, &Switch::ethernet);
    log_trouble(had_infiniband ? Severity::Warning : Severity::Info,
                "only RoCE is read, since " + failure);
    return scan;
  }

  Scan scan_infiniband() {
    const std::chrono::seconds timeout = scan_timeout();
    // The timeout holds for each subnet, and there may be one for each rail.
    service_.allow(timeout * kMaxRails + kStepAllowance);
    const auto start = std::chrono::steady_clock::now();
    Scan scan = scan_fabric({timeout, config_.daemon.scan_packets, load_m_key(config_)});
    metrics_.scan_seconds =
        std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    for (const std::string& warning : scan.warnings) log_trouble(Severity::Warning, warning);
    service_.allow(kStepAllowance);
    return scan;
  }

  bool holds_back(const Cabling& fabric) {
    const RailMap* map = publisher_.current();
    double lost = 0;
    const bool by_program = !config_.daemon.fabric_program.empty();
    // Slurm's topology is believed at once, and so is the first scan after it.
    if (map != nullptr && by_program) {
      lost = unlisted_percent(*map, fabric);
    } else if (map != nullptr && !is_listed(*map)) {
      lost = lost_percent(*map, fabric);
    }
    if (accept_scan(memory_.held, lost, config_.daemon.hold_back)) return false;
    status_.problem = fmt::format(
        "{} has lost {:.0f}% of the cables, and is held back until confirmed ({} of {})",
        by_program ? "the output of " + config_.daemon.fabric_program : "the scan", lost,
        memory_.held.count, config_.daemon.hold_back.confirm_scans);
    return true;
  }

  RailMap infer(Scan& scan, InferInput& input) {
    const std::int64_t now = epoch_seconds();
    refresh_marks();
    activity_.take_repairs(config_, marks_, publisher_.current(), memory_, now);
    record_scan(memory_.cables, scan.fabric, now, config_.daemon.flaps, config_.daemon.errors);
    if (!config_.daemon.names_file.empty()) input.names = load_names(config_.daemon.names_file);
    std::vector<std::string> remarks;
    RailMap map = infer_map(scan.fabric, input, &remarks);
    for (const std::string& remark : remarks) log_trouble(Severity::Info, remark);
    map.scanned_at = now;
    return map;
  }

  void publish(RailMap map) {
    // As of the scan, since a cable whose damping has ended since then is still not on this map.
    report_cables(map, memory_.cables, map.scanned_at, config_.daemon.errors);
    overlay_retests(config_, map);
    attempt("look for recurring faults", [&] {
      report_recurring(map, faults_.read(config_.state_dir), marks_.repairs, map.scanned_at);
    });
    const Publisher::Change change = publisher_.publish(std::move(map));
    if (change == Publisher::Change::None) return;
    recorded_.reset();
    note_findings();
    memory_matters_ = true;
    if (change == Publisher::Change::Structure) status_.structure_changed_at = epoch_seconds();
  }

  void refresh_marks() {
    attempt("follow the marks, so the last ones stay", [this] { follow_marks(site_, marks_); });
  }

  void note_findings() {
    const RailMap* map = publisher_.current();
    if (map == nullptr) return;
    const auto lock = notifier_.lock_records(config_, site_);
    refresh_marks();
    const auto state = [this] {
      return std::pair(marks_, stamp_of(faults_path(config_.state_dir)));
    };
    if (recorded_ == state()) return;
    attempt("record the findings", [&] {
      keep_records(config_, *map, marks_, epoch_seconds(), activity_);
      recorded_ = state();
    });
  }

  void report(SweepResult result, std::chrono::seconds took) {
    const std::int64_t now = epoch_seconds();
    status_.swept_at = now;
    if (result == SweepResult::Ok) {
      status_.confirmed_at = now;
      status_.fresh_until =
          now + kFreshSweeps * (config_.daemon.scan_interval_seconds + took.count());
    }
    ++metrics_.sweeps[index_of(result)];
    metrics_.held_back_scans = memory_.held.count;
    metrics_.inventories = inventories_.size();
    metrics_.damped_links = std::ranges::count_if(
        memory_.cables, [now](const auto& cable) { return cable.second.damped_until > now; });
    note_findings();
    attempt("write the status", [this] { save_daemon_status(config_.state_dir, status_); });
    attempt("write the metrics", [this] {
      write_metrics(config_, site_, publisher_.current(), marks_, metrics_, status_);
    });
  }

  void save_memory() {
    attempt("save the links' history", [this] {
      memory_.saved_at = epoch_seconds();
      store_memory(config_, memory_);
      memory_matters_ = false;
    });
  }

  void hand_over() {
    save_memory();
    attempt("save the traffic counters", [this] { traffic_.hand_over(); });
  }

  Config config_;
  /// As slurm.conf was when the sweep began.
  SiteRecords site_;
  Service& service_;
  Publisher publisher_;
  InventoryStore inventories_;
  InventoryCollector collector_;
  LldpTableStore lldp_tables_;
  /// The nodes that do not answer Slurm, whose inventories may no longer be true.
  std::unordered_set<std::string> unreachable_;
  SweepHistory memory_;
  TrafficKeeper traffic_{config_.state_dir};
  bool memory_matters_ = false;
  Marks marks_;
  StoredFaults faults_;
  /// The marks and the log's file, as they were once the current map's findings had been recorded.
  std::optional<std::pair<Marks, FileStamp>> recorded_;
  SiteActivity activity_;
  DaemonStatus status_;
  DaemonMetrics metrics_;
  Notifier notifier_;
};

ExitStatus run_daemon(const ConfigPath& path, bool once) {
  // slurmctld and the users' commands read the map.
  umask(022);
  // A closed log or a file size limit is a failed write like any other.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  // Children are waited for, which an ignored SIGCHLD from the parent would prevent.
  std::signal(SIGCHLD, SIG_DFL);

  Service service;
  const Config config = read_daemon_config(path);
  lock_state_dir(config.state_dir);
  if (once) return Sweeper(config, service).sweep_once();
  // Before the first scan, so that a fabric in trouble cannot hold up the boot.
  notify_systemd("READY=1\nSTATUS=scanning");
  log_line(Severity::Info, fmt::format("sweeping every {} s into {}",
                                       config.daemon.scan_interval_seconds, config.state_dir));
  Sweeper(config, service).sweep_until_stopped(path);
  return ExitStatus::Fine;
}

}  // namespace
}  // namespace railyard

int main(int argc, char** argv) {
  railyard::ConfigPath path;
  bool once = false;
  const auto define = [&](railyard::Command& command) {
    command.option("-f,--config FILE", path,
                   "Read this file, not the railyard.conf beside slurm.conf");
    command.flag("--once", once, "Sweep once and exit");
    command.action([&] { return railyard::run_daemon(path, once); });
  };
  return railyard::run_program("railyardd", "Sweep the fabric and keep StateDir/map.json true",
                               argc, argv, define);
}
