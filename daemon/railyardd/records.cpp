#include "daemon/railyardd/records.h"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <set>
#include <unordered_set>
#include <utility>

#include "daemon/common/export.h"
#include "daemon/common/job_report.h"
#include "daemon/common/running_jobs.h"
#include "daemon/railyardd/service.h"
#include "topo/base/error.h"
#include "topo/base/strings.h"
#include "topo/infer/diff.h"
#include "topo/model/map_queries.h"
#include "topo/store/map_json.h"

namespace railyard {
namespace {

// A hall that loses power must not flood the log.
void log_some(Severity severity, const std::vector<std::string>& lines) {
  constexpr std::size_t kMostLines = 20;
  for (std::size_t i = 0; i < std::min(lines.size(), kMostLines); ++i) log_line(severity, lines[i]);
  if (lines.size() > kMostLines) {
    log_line(severity, fmt::format("and {} more", lines.size() - kMostLines));
  }
}

// Those of `map` that `other` lacks.
std::vector<std::string> findings_only_in(const RailMap& map, const RailMap& other,
                                          std::string_view prefix) {
  std::unordered_set<std::string_view> known;
  for (const Finding& finding : other.findings) known.insert(finding.message);
  std::vector<std::string> lines;
  for (const Finding& finding : map.findings) {
    if (known.contains(finding.message)) continue;
    lines.push_back(fmt::format("{}{}: {}", prefix, to_string(finding.kind), finding.message));
  }
  return lines;
}

bool log_structural_changes(const RailMap& before, const RailMap& after) {
  std::vector<std::string> lines;
  for (const Change& change : diff_maps(before, after)) {
    if (change.structural) lines.push_back(fmt::format("{}: {}", change.kind, change.message));
  }
  if (lines.empty()) return false;
  log_line(Severity::Warning,
           "the structure has changed, and Slurm's topology.conf is left as it is; "
           "'railyard doctor' says whether it needs a new one");
  log_some(Severity::Warning, lines);
  return true;
}

std::string memory_path(const Config& config) { return config.state_dir + "/railyardd.memory"; }

std::string site_metrics(const SiteRecords& site, RailMap map, const Marks& marks,
                         std::int64_t now) {
  constexpr std::int64_t kJobPeriodSeconds = 86400;
  apply_marks(marks, map);
  const std::size_t findings = map.findings.size();
  drop_silenced(marks, now, map);
  std::string text = to_prometheus(map);
  Metric(text, "railyard_findings_silenced", "Findings that an admin has set aside for a time.")
      .set(static_cast<double>(findings - map.findings.size()));
  Summary summary{.since = now - kJobPeriodSeconds};
  read_site_jobs(site, {.since = summary.since}, {},
                 [&](const JobRecord& job) { summary.add(job, now); });
  return text + report_metrics(summary);
}

}  // namespace

std::string map_summary(const RailMap& map) {
  return fmt::format("{} nodes, {} rails, {} groups, {} findings", map.nodes.size(),
                     map.rails.size(), map.groups.size(), map.findings.size());
}

Publisher::Publisher(std::string path) : path_(std::move(path)) {
  const FileStamp found = stamp_of(path_);
  if (!found.exists()) return;
  try {
    current_ = load_map(path_);
    written_ = found;
    return;
  } catch (const std::exception& error) {
    log_line(Severity::Warning, error.what());
  }
  try {
    current_ = load_map(spare_path());
    log_line(Severity::Info, fmt::format("starting from {}", spare_path()));
  } catch (const std::exception&) {
    log_line(Severity::Warning, "there is no usable earlier map, so groups may get new names");
  }
}

void Publisher::write(const RailMap& map) {
  save_map(path_, map);
  written_ = stamp_of(path_);
  try {
    write_file_atomically(spare_path(), read_text_file(path_));
  } catch (const std::exception& error) {
    log_line(Severity::Warning, fmt::format("cannot keep a spare map: {}", error.what()));
  }
}

Publisher::Change Publisher::publish(RailMap map) {
  if (current_) {
    const std::int64_t scanned_at = std::exchange(map.scanned_at, current_->scanned_at);
    if (map == *current_) {
      repair();
      return Change::None;
    }
    map.scanned_at = scanned_at;
  }
  write(map);
  log_line(Severity::Info, fmt::format("published {}: {}", path_, map_summary(map)));
  const RailMap none;
  const RailMap& before = current_ ? *current_ : none;
  log_some(Severity::Warning, findings_only_in(map, before, ""));
  log_some(Severity::Info, findings_only_in(before, map, "cleared "));
  const bool structural = current_ && log_structural_changes(before, map);
  current_ = std::move(map);
  return structural ? Change::Structure : Change::Health;
}

void Publisher::repair() {
  if (!current_ || (written_ && stamp_of(path_) == written_)) return;
  write(*current_);
  log_line(Severity::Warning, fmt::format("{} was removed or altered, and is now restored", path_));
}

SweepHistory recall_memory(const Config& config, std::int64_t now) {
  const std::string path = memory_path(config);
  SweepHistory memory;
  try {
    if (stamp_of(path).exists()) memory = parse_memory(read_text_file(path), path);
  } catch (const InputError& error) {
    log_line(Severity::Warning, fmt::format("{}; the links' history starts afresh", error.what()));
  }
  if (memory.saved_at <= now - config.daemon.errors.window_seconds) {
    for (auto& [cable, history] : memory.cables) {
      for (CounterTrend& trend : history.trends) trend.last.reset();
    }
  }
  return memory;
}

void store_memory(const Config& config, const SweepHistory& memory) {
  write_file_atomically(memory_path(config), to_memory_text(memory));
}

std::uint64_t load_m_key(const Config& config) {
  const std::string& path = config.daemon.m_key_file;
  if (path.empty()) return 0;
  const std::optional<Guid> key = parse_guid(trim(read_typed_file(path)));
  if (!key) throw InputError(path + ": expected the M_Key alone, as up to 16 hex digits");
  return index_of(*key);
}

void follow_marks(const SiteRecords& site, Marks& marks) {
  const Marks shared = load_marks({&site.state_dir, 1});
  if (shared.revision > marks.revision) marks = shared;
  marks = load_marks(site.mark_folders());
  if (marks.revision > shared.revision) save_marks(site.state_dir, marks);
}

void SiteActivity::follow_nodes(std::span<const SlurmNode> nodes) {
  nodes_.clear();
  for (const SlurmNode& node : nodes) {
    const auto is = [&node](const char* word) {
      return node.state.find(word) != std::string::npos;
    };
    if (is("maintenance") || is("reboot_issued") || is("powering_") || is("powered_down")) {
      nodes_[node.name] = Circumstance::Maintenance;
    } else if (is("allocated") || is("mixed")) {
      nodes_[node.name] = Circumstance::Jobs;
    }
  }
}

void SiteActivity::take_repairs(const Config& config, const Marks& marks, const RailMap* map,
                                SweepHistory& memory, std::int64_t now) {
  repairs_.clear();
  if (map == nullptr) return;
  // Where inventories tell of the links, the replugging shows only in the next of them, which may
  // take a sweep to collect.
  const bool by_inventories =
      is_listed(*map) || std::ranges::any_of(map->switches, &Switch::ethernet);
  const std::int64_t lag =
      config.daemon.lldp_interval_seconds + config.daemon.scan_interval_seconds;
  for (const Repair& repair : marks.repairs) {
    const bool settling = by_inventories && now - repair.remark.at <= lag;
    if (repair.revision > memory.repaired_to || settling) repairs_.push_back(repair);
  }
  if (repairs_.empty()) return;
  memory.repaired_to = marks.revision;
  forget_cables(memory.cables, *map, [this](const Finding& place) { return is_repaired(place); });
}

bool SiteActivity::is_repaired(const Finding& place) const {
  return std::ranges::any_of(repairs_, [&](const Repair& repair) { return repair.covers(place); });
}

Circumstance SiteActivity::at(const RailMap& map, const Finding& finding,
                              const FindingReach& reach) const {
  if (is_repaired(finding)) return Circumstance::Maintenance;
  std::set<Circumstance> seen;
  for (const NodeId node : reach.nodes) {
    const auto known = nodes_.find(map.at(node).name);
    seen.insert(known == nodes_.end() ? Circumstance::Unknown : known->second);
  }
  return seen.size() == 1 ? *seen.begin() : Circumstance::Unknown;
}

const FaultLog& StoredFaults::read(const std::string& state_dir) {
  if (const FileStamp stamp = stamp_of(faults_path(state_dir)); stamp != stamp_) {
    log_ = load_faults(state_dir);
    stamp_ = stamp;
  }
  return log_;
}

void keep_records(const Config& config, const RailMap& map, const Marks& marks, std::int64_t now,
                  const SiteActivity& activity) {
  const auto record = [&](const RailMap& seen) {
    record_faults(config.state_dir, seen, now, UINT64_MAX,
                  [&](const Finding& finding, const FindingReach& reach) {
                    return activity.at(seen, finding, reach);
                  });
  };
  if (marks.ports.empty()) return record(map);
  RailMap marked = map;
  apply_marks(marks, marked);
  record(marked);
}

void write_metrics(const Config& config, const SiteRecords& site, const RailMap* map,
                   const Marks& marks, const DaemonMetrics& metrics, const DaemonStatus& status) {
  std::string text = map == nullptr ? "" : site_metrics(site, *map, marks, status.swept_at);
  const auto add = [&text](const char* name, double value, std::string_view help) {
    Metric(text, std::string("railyardd_") + name, help).set(value);
  };
  Metric sweeps(text, "railyardd_sweeps_total", "Sweeps, by what came of them.");
  constexpr std::string_view kResults[] = {"ok", "held_back", "failed"};
  for (std::size_t i = 0; i < metrics.sweeps.size(); ++i) {
    sweeps.set("result=" + prometheus_label(kResults[i]), metrics.sweeps[i]);
  }
  add("last_sweep_timestamp_seconds", status.swept_at, "When the last sweep ended.");
  add("map_confirmed_timestamp_seconds", status.confirmed_at,
      "When a scan last agreed with the published map.");
  add("map_fresh_until_timestamp_seconds", status.fresh_until,
      "When the map becomes stale unless a scan confirms it.");
  add("structure_changed_timestamp_seconds", status.structure_changed_at,
      "When groups, rails or nodes last changed.");
  add("scan_duration_seconds", metrics.scan_seconds, "How long the last good scan took.");
  add("held_back_scans", metrics.held_back_scans,
      "Scans in a row that have lost much of the fabric and are not yet believed.");
  add("damped_links", metrics.damped_links, "Flapping links that count as down.");
  add("counter_reads_total", metrics.counter_reads, "Readings of a port's error counters.");
  add("inventories", metrics.inventories, "Node inventories in use.");
  add("inventory_failures_total", metrics.inventory_failures,
      "Attempts to collect a node's inventory that failed.");
  const std::string& chosen = config.daemon.metrics_file;
  replace_in_shared_folder(chosen.empty() ? config.state_dir + "/railyard.prom" : chosen, text);
}

// The jobs' traffic

namespace {

/// Of the runs that wait for a full disk.
constexpr std::size_t kMostUnwrittenRuns = 10'000;

// It names jobs, so it is in the folder that PrivateData closes.
std::string counts_path(const std::string& folder) { return folder + "/jobs/counters.json"; }

std::vector<NodeHolder> holders_in_slurm(const Config& config, const RailMap& map) {
  const std::vector<SlurmJob> jobs = slurm_jobs();
  const Placer placer(map, config.routing);
  const NodeIndex index(map);
  RunningJobs running(placer, jobs);
  std::vector<NodeHolder> holders;
  for (const SlurmJob& job : jobs) {
    const std::optional<JobRecord> run = run_of(job);
    if (!run) continue;
    NodeHolder& holder = holders.emplace_back(NodeHolder{*run, nodes_in_map(index, job)});
    if (run->end == 0 && run->nodes > 1) holder.placement.cost = running.cost_today(job, config);
  }
  return holders;
}

}  // namespace

TrafficKeeper::TrafficKeeper(const std::string& state_dir) : folder_(traffic_folder(state_dir)) {
  read_running_jobs(folder_, {}, [this](const JobRecord& run) { running_[run.key()] = run; });
  try {
    ports_ = read_metered_ports(counts_path(folder_));
  } catch (const InputError& error) {
    log_line(Severity::Warning, error.what());
  }
  // After a crash they would be older than the runs, which would then get some traffic twice.
  unlink(counts_path(folder_).c_str());
}

void TrafficKeeper::settle(const Config& config, const SiteRecords& site, const RailMap& map,
                           const Marks& marks, std::int64_t now) {
  // Where slurm.conf cannot be read, nothing says that the jobs are public.
  const JobLogOptions options{folder_,
                              traffic_log_bytes(std::uint64_t{config.history.megabytes} << 20),
                              site.is_private || site.state_save_location.empty()};
  if (!log_ || log_->options() != options) log_.emplace(options);
  // A log that is no longer added to must still follow PrivateData.
  if (stamp_of(folder_).exists()) log_->prepare();
  if (ports_.empty() && running_.empty()) return;
  save_load(config.state_dir, load_of(ports_, map, now));
  const bool any_news = std::ranges::any_of(
      ports_, [](const auto& entry) { return entry.second.is_new && entry.second.flow; });
  const bool wanted = options.max_bytes != 0 && !config.off_for_all();
  if (!wanted || (!any_news && running_.empty()) || !slurm_is_up()) return;
  RailMap marked = map;
  apply_marks(marks, marked);
  for (JobRecord& run :
       charge_runs(running_, ports_, marked, holders_in_slurm(config, marked), now)) {
    if (ended_.size() < kMostUnwrittenRuns) ended_.push_back(std::move(run));
  }
  log_->append(ended_);
  ended_.clear();
  std::vector<JobRecord> runs;
  runs.reserve(running_.size());
  for (const auto& entry : running_) runs.push_back(entry.second);
  log_->replace_running(runs);
  for (const std::string& problem : log_->take_problems()) log_line(Severity::Warning, problem);
}

void TrafficKeeper::hand_over() const {
  if (ports_.empty()) return;
  std::filesystem::create_directories(folder_ + "/jobs");
  save_metered_ports(counts_path(folder_), ports_);
}

}  // namespace railyard
