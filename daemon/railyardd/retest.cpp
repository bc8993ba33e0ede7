#include "daemon/railyardd/retest.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <future>

#include "daemon/railyardd/retest_policy.h"
#include "topo/base/file.h"
#include "topo/base/hostlist.h"
#include "topo/base/strings.h"
#include "topo/model/map_queries.h"
#include "topo/slurm/probe_step.h"
#include "topo/slurm/site_records.h"
#include "topo/store/codec.h"

namespace railyard {
namespace {

std::string drain_reason(std::string_view rail, Verdict verdict) {
  return fmt::format("railyard probe: {} is {}", rail, to_string(verdict));
}

}  // namespace

bool has_own_drain(const SlurmNode& node) {
  const auto is = [&node](std::string_view flag) { return node.state.find(flag) != flag.npos; };
  if (!is("drain") || is("fail") || is("reboot")) return false;
  // scontrol appends " [USER@TIME]".
  const std::string shown = node.fields.get("Reason");
  const std::string_view reason = std::string_view(shown).substr(0, shown.rfind(" ["));
  const std::vector<std::string_view> words = split(reason, " ");
  if (words.size() < 3) return false;
  const std::optional<Verdict> verdict = parse_verdict(words.back());
  return verdict && reason == drain_reason(words[2], *verdict);
}

bool drain_for_port(const std::string& node, std::string_view rail, Verdict verdict) {
  if (!slurm_node(node).schedulable) return false;
  slurm_update({"NodeName=" + node, "State=DRAIN", "Reason=" + drain_reason(rail, verdict)});
  return true;
}

bool lift_own_drain(const std::string& node) {
  if (!has_own_drain(slurm_node(node))) return false;
  slurm_update({"NodeName=" + node, "State=UNDRAIN"});
  return true;
}

namespace {

std::string retests_path(const Config& config) { return config.state_dir + "/retests.json"; }

std::optional<RetestRecords> stored_retests(const Config& config) {
  const std::string path = retests_path(config);
  if (access(path.c_str(), F_OK) != 0) return std::nullopt;
  return parse_retest_records(read_text_file(path), path);
}

std::string retest_program(const ProbeSettings& settings) {
  if (!settings.program.empty()) return settings.program;
  std::error_code unknown;
  const auto folder = std::filesystem::read_symlink("/proc/self/exe", unknown).parent_path();
  const std::string beside = folder / "railyard-probe";
  return access(beside.c_str(), X_OK) == 0 ? beside : "railyard-probe";
}

// The HCA's name may come from the fabric, so it is passed on only if it is a plain word.
std::string port_option(const std::string& node, const std::string& rail, const RailPort& port) {
  const bool plain = !port.hca.empty() && std::ranges::all_of(port.hca, [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '_' || c == '-' || c == '.';
  });
  return fmt::format("--port={},{},{}:{},{}", node, rail, plain ? port.hca : "unnamed",
                     port.hca_port, to_string(port.guid));
}

ProbeReport probe_batch(const RailMap& map, const SlurmView& slurm, const RetestBatch& batch,
                        const ProbeSettings& settings) {
  std::vector<std::string> names;
  std::vector<std::string> probe = {retest_program(settings)};
  for (const auto* nodes : {&batch.suspects, &batch.partners}) {
    for (const NodeId id : *nodes) {
      names.push_back(slurm[index_of(id)]->name);
      for (const RailPort& port : map.at(id).ports) {
        if (port.plane > 0 || (port.hca.empty() && port.guid == Guid{})) continue;
        probe.push_back(port_option(names.back(), plane_name(map, map.at(id), port), port));
      }
    }
  }
  std::vector<std::string> srun = srun_without_job(names);
  srun.emplace_back("--propagate=NONE");
  return run_probe_step(std::move(srun), probe, settings.deadline_seconds, settings.slow);
}

// Slurm forgets the nodes of a job that its probe has requeued, but the history has them.
std::vector<JobComment> asking_jobs(const Config& config, std::int64_t now) {
  constexpr std::int64_t kEarlierRunsSeconds = 86400;
  std::vector<JobComment> jobs = slurm_job_comments(kRequestStart);
  if (jobs.empty()) return jobs;
  std::ranges::sort(jobs, {}, &JobComment::id);
  const auto add_nodes = [&jobs](const JobRecord& run) {
    const auto job = std::ranges::lower_bound(jobs, run.id, {}, &JobComment::id);
    if (job == jobs.end() || job->id != run.id || job->uid != run.uid) return;
    std::ranges::move(expand_hostlist(run.hosts), std::back_inserter(job->nodes));
  };
  read_site_jobs(site_records(config), {.since = now - kEarlierRunsSeconds}, {}, add_nodes);
  return jobs;
}

class RetestCycle {
 public:
  RetestCycle(const Config& config, const RailMap& map, std::int64_t now,
              std::vector<std::string>& log)
      : config_(config), settings_(config.probe), map_(map), now_(now), log_(log) {}

  void run() {
    load();
    take_requests(asking_jobs(config_, now_), map_, settings_, now_, records_);
    const auto due = [&](const auto& entry) {
      return retest_is_due(entry.second, settings_, now_) || awaits_idle_retest(entry.second, now_);
    };
    if (!stored_ || std::ranges::any_of(records_, due)) retest_due_nodes();
    save();
  }

 private:
  void load() {
    try {
      stored_ = stored_retests(config_);
    } catch (const NewerFormat&) {
      throw;
    } catch (const InputError& error) {
      const std::string aside = retests_path(config_) + ".bad";
      std::filesystem::rename(retests_path(config_), aside);
      log_.push_back(fmt::format("retest: {}; moved it to {}", error.what(), aside));
    }
    records_ = stored_.value_or(RetestRecords{});
  }

  void save() {
    if (stored_ == records_) return;
    write_file_atomically(retests_path(config_), retest_records_json(records_));
    stored_ = records_;
  }

  void retest_due_nodes() {
    const std::vector<SlurmNode> nodes = slurm_nodes();
    slurm_ = slurm_view(map_, nodes);
    note_drains(slurm_);
    const std::vector<RetestBatch> batches = plan_retests(map_, slurm_, records_, settings_, now_);
    if (batches.empty()) {
      // A node that could not be reached also waits its turn, so that Slurm is not asked every
      // cycle.
      postpone_retests(map_, slurm_, settings_, now_, records_);
      return;
    }
    // The requests must outlast a stop during the probe, since their jobs may not.
    save();
    std::vector<std::future<ProbeReport>> reports;
    reports.reserve(batches.size());
    for (const RetestBatch& batch : batches) {
      reports.push_back(std::async(std::launch::async,
                                   [&] { return probe_batch(map_, slurm_, batch, settings_); }));
    }
    for (const std::future<ProbeReport>& report : reports) report.wait();
    const std::vector<SlurmNode> afterward = nodes_or_none();
    const SlurmView after = slurm_view(map_, afterward);
    if (!afterward.empty()) note_drains(after);
    for (std::size_t i = 0; i < batches.size(); ++i) {
      conclude({batches[i], reports[i].get(), slurm_, after});
    }
  }

  // The results still count if Slurm has fallen silent, but no node is then known to be idle.
  std::vector<SlurmNode> nodes_or_none() {
    try {
      return slurm_nodes();
    } catch (const std::runtime_error& error) {
      log_.push_back(fmt::format("retest: {}", error.what()));
      return {};
    }
  }

  // Slurm is the authority, since an admin may have taken a drain over or ended it.
  void note_drains(const SlurmView& slurm) {
    for (auto& [name, record] : records_) record.drained = false;
    for (std::size_t node = 0; node < slurm.size(); ++node) {
      if (slurm[node] == nullptr || !has_own_drain(*slurm[node])) continue;
      records_[map_.nodes[node].name].drained = true;
    }
  }

  void conclude(const RetestRun& run) {
    const RetestOutcome outcome = record_retest(map_, run, now_, records_);
    log_.insert(log_.end(), outcome.log.begin(), outcome.log.end());
    save();
    for (const NodeId id : outcome.cleared) undrain(id);
    for (const NodeId id : outcome.convicted) drain(id);
  }

  void drain(NodeId id) {
    if (!may_drain(config_)) return;
    RetestRecord& record = records_[map_.at(id).name];
    const SlurmNode& node = *slurm_[index_of(id)];
    if (record.drained) return;
    const auto drained = [](const auto& entry) { return entry.second.drained; };
    if (std::ranges::count_if(records_, drained) >= settings_.max_drained) {
      log_.push_back(
          fmt::format("retest: {} stays in service: RetestMaxDrained is reached", node.name));
      return;
    }
    const auto& [rail, port] = *record.bad_ports.begin();
    if (!drain_for_port(node.name, rail, port.verdict)) return;
    record.drained = true;
    log_.push_back(fmt::format("retest: drained {}", node.name));
  }

  void undrain(NodeId id) {
    RetestRecord& record = records_[map_.at(id).name];
    if (!record.drained) return;
    const std::string& name = slurm_[index_of(id)]->name;
    const bool lifted = lift_own_drain(name);
    record.drained = false;
    if (lifted) log_.push_back(fmt::format("retest: returned {} to service", name));
  }

  const Config& config_;
  const ProbeSettings& settings_;
  const RailMap& map_;
  std::int64_t now_;
  std::vector<std::string>& log_;
  std::optional<RetestRecords> stored_;
  RetestRecords records_;
  SlurmView slurm_;
};

}  // namespace

std::vector<std::string> run_retests(const Config& config, const RailMap& map, std::int64_t now) {
  std::vector<std::string> log;
  if (!config.probe.retest) return log;
  try {
    RetestCycle(config, map, now, log).run();
  } catch (const std::exception& error) {
    log.push_back(fmt::format("retest: {}", error.what()));
  }
  return log;
}

void overlay_retests(const Config& config, RailMap& map) {
  if (!config.probe.retest) return;
  try {
    if (const auto records = stored_retests(config)) overlay_records(*records, map);
  } catch (const InputError&) {
    // run_retests reports it.
  }
}

}  // namespace railyard
