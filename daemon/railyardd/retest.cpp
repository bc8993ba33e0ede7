#include "daemon/railyardd/retest.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <future>
#include <set>

#include "daemon/railyardd/service.h"
#include "topo/base/file.h"
#include "topo/base/hostlist.h"
#include "topo/base/strings.h"
#include "topo/model/finding_reach.h"
#include "topo/model/map_queries.h"
#include "topo/slurm/site_records.h"

namespace railyard {
namespace {

constexpr std::size_t kMaxRetestBatches = 8;
constexpr std::size_t kMaxSuspectsInBatch = 16;
// Two are needed to place the blame; the third allows for one that is bad itself.
constexpr std::size_t kLeastPartners = 3;
constexpr std::int64_t kRequestPauseSeconds = 60;

void log_retest(const std::string& text) { log_trouble(Severity::Info, "retest: " + text); }

bool runs_no_job(const SlurmView& slurm, NodeId id) {
  const std::string& state = slurm[index_of(id)].state;
  return state.starts_with("idle") && state.find("completing") == std::string::npos;
}

// After the clock was set back, waiting for it to catch up could take any time.
std::int64_t seconds_since_test(const RetestRecord& record, std::int64_t now) {
  return std::abs(now - record.tested_at);
}

// A requested or watched node waits RetestInterval after its last retest, since each runs the
// site's prolog. A request for a convicted node, as after a repair, waits a minute at most.
bool is_due(const RetestCycle& cycle, const RetestRecord& record) {
  const std::int64_t waited = seconds_since_test(record, cycle.now);
  if (record.requested && record.convicted() && waited >= kRequestPauseSeconds) return true;
  return (record.requested || record.watched()) && waited >= cycle.settings.retest_seconds;
}

// It is retested before its turn if it can be settled.
bool awaits_idle_retest(const RetestCycle& cycle, const RetestRecord& record) {
  return record.unsettled && seconds_since_test(record, cycle.now) >= kRequestPauseSeconds;
}

// The node is idle, and so is a partner that it reaches without an uplink, if it can have one.
bool can_settle(const RetestCycle& cycle, NodeId id) {
  const std::vector<NodeId>& group = cycle.map.at(cycle.map.at(id).group).nodes;
  const auto is_idle_partner = [&](NodeId other) {
    return other != id && cycle.slurm[index_of(other)].schedulable &&
           runs_no_job(cycle.slurm, other);
  };
  return runs_no_job(cycle.slurm, id) &&
         (group.size() == 1 || std::ranges::any_of(group, is_idle_partner));
}

// By the time of their last retest.
std::multimap<std::int64_t, NodeId> due_nodes(const RetestCycle& cycle) {
  std::multimap<std::int64_t, NodeId> due;
  for (std::uint32_t node = 0; node < cycle.map.nodes.size(); ++node) {
    const auto found = cycle.records.find(cycle.map.nodes[node].name);
    if (found == cycle.records.end() || !cycle.slurm[node].responding) continue;
    const RetestRecord& record = found->second;
    if (is_due(cycle, record) ||
        (awaits_idle_retest(cycle, record) && can_settle(cycle, NodeId{node}))) {
      due.emplace(record.tested_at, NodeId{node});
    }
  }
  return due;
}

// With `settling`, no more than one partner is busy.
void find_partners(const RetestCycle& cycle, bool settling, RetestBatch& batch,
                   std::set<NodeId>& taken) {
  const auto busy = [&](NodeId id) { return !runs_no_job(cycle.slurm, id); };
  // Any known fault weighs more than a job.
  const auto drawbacks = [&](NodeId id) {
    const auto record = cycle.records.find(cycle.map.at(id).name);
    const bool watched = record != cycle.records.end() && record->second.watched();
    return std::pair(watched || !is_healthy(cycle.map.at(id)), busy(id));
  };
  const auto fill_from = [&](const Group& group, std::size_t wanted) {
    if (batch.partners.size() >= wanted) return;
    std::vector<NodeId> candidates = group.nodes;
    std::ranges::stable_sort(candidates, {}, drawbacks);
    for (const NodeId id : candidates) {
      if (batch.partners.size() == wanted) return;
      if (settling && busy(id) && std::ranges::any_of(batch.partners, busy)) continue;
      if (cycle.slurm[index_of(id)].schedulable && taken.insert(id).second)
        batch.partners.push_back(id);
    }
  };
  const Group& home = cycle.map.at(cycle.map.at(batch.suspects.front()).group);
  fill_from(home, std::max(kLeastPartners, batch.suspects.size()));
  // Other suspects are partners too, and are the better ones where uplinks may be busy.
  const std::size_t least = settling && batch.suspects.size() > 1 ? 1 : 2;
  // A router's faults and limits must not count against a node.
  const bool routed = std::ranges::any_of(home.leaves, [&](std::optional<SwitchId> leaf) {
    return leaf && cycle.map.at(*leaf).routed_network != 0;
  });
  for (const Group& group : cycle.map.groups) {
    if (group.island == home.island && (!routed || group.pod == home.pod)) fill_from(group, least);
  }
}

// Jobs share the links of their nodes, and all uplinks. The probe calls a port slow only if it was
// so with two partners, so while at most one is exposed to jobs, one trial was clear of them.
bool was_clear_of_traffic(const RetestCycle& cycle, const RetestBatch& batch,
                          const SlurmView& after, NodeId id) {
  // A job that came and went in between shows in LastBusyTime.
  const auto stayed_idle = [&](NodeId node) {
    return runs_no_job(cycle.slurm, node) && runs_no_job(after, node) &&
           cycle.slurm[index_of(node)].fields.get("LastBusyTime") ==
               after[index_of(node)].fields.get("LastBusyTime");
  };
  const GroupId home = cycle.map.at(id).group;
  const bool has_neighbors = cycle.map.at(home).nodes.size() > 1;
  const auto exposed = [&](NodeId other) {
    return !stayed_idle(other) || (has_neighbors && cycle.map.at(other).group != home);
  };
  return stayed_idle(id) && std::ranges::count_if(batch.nodes(), exposed) <= 1;
}

// The scan sees a link go down and come back sooner than a retest does.
bool scan_knows(const RailMap& map, NodeId id, const PortReport& port) {
  const Node& node = map.at(id);
  return std::ranges::all_of(node.ports, [&](const RailPort& own) {
    return plane_name(map, node, own) != port.rail ||
           (port.verdict == Verdict::Down && own.health == Health::Down);
  });
}

// Gives the verdict that the port counts with.
Verdict record_port(const RailMap& map, NodeId id, const PortReport& port, bool clear_of_traffic,
                    RetestRecord& record) {
  const auto log = [&](std::string_view what) {
    log_retest(fmt::format("{} {} {}", port.node, port.hca, what));
  };
  const bool slow = port.verdict == Verdict::Slow;
  if (port.verdict == Verdict::Inconclusive || (slow && !clear_of_traffic)) {
    record.unsettled |= slow;
    log("is inconclusive: " + (slow ? "slow, but jobs may share its path" : port.note));
    return Verdict::Inconclusive;
  }
  if (port.verdict == Verdict::Ok) {
    if (record.bad_ports.erase(port.rail) > 0) log("is sound again");
    return Verdict::Ok;
  }
  if (scan_knows(map, id, port)) return Verdict::Inconclusive;
  // The first figure stands, so that the map does not change with every retest.
  const auto [known, added] = record.bad_ports.try_emplace(port.rail);
  if (added || known->second.verdict != port.verdict) {
    known->second = {port.verdict,
                     slow ? fmt::format("it carries {:.3g} Gb/s", port.gbps) : port.note};
    log(fmt::format("is {}: {}", to_string(port.verdict), known->second.note));
  }
  return port.verdict;
}

FindingKind kind_for(Verdict verdict) {
  if (verdict == Verdict::Slow) return FindingKind::ProbeSlow;
  return verdict == Verdict::Dead ? FindingKind::ProbeDead : FindingKind::ProbeDown;
}

Finding probe_finding(const RailMap& map, const Node& node, const RailPort& port,
                      const BadPort& bad) {
  Finding finding = location_of(map, node, port);
  finding.kind = kind_for(bad.verdict);
  const std::string cable = port.leaf ? ", " + leaf_port_of(map, port) : "";
  finding.message =
      fmt::format("{} {} ({}{}) is {} in the verbs probe: {}. {} This clears after a good retest.",
                  node.name, port.hca, map.at(port.rail).name, cable, to_string(bad.verdict),
                  printable(bad.note), facts_of(finding.kind).repair);
  return finding;
}

}  // namespace

SlurmView slurm_view(const RailMap& map, std::vector<SlurmNode> nodes) {
  const NodeIndex index(map);
  SlurmView view(map.nodes.size());
  for (SlurmNode& node : nodes) {
    if (const auto id = index.find(node.name)) view[index_of(*id)] = std::move(node);
  }
  return view;
}

std::vector<NodeId> RetestBatch::nodes() const {
  std::vector<NodeId> all = suspects;
  all.insert(all.end(), partners.begin(), partners.end());
  return all;
}

void take_requests(const RetestCycle& cycle, std::span<const JobComment> jobs) {
  const NodeIndex index(cycle.map);
  std::set<std::string> named;
  for (const JobComment& job : jobs) {
    const std::optional<RetestRequest> request = find_retest_request(job.comment);
    // One dated in the future would count as new in every cycle.
    if (!request || request->asked_at > cycle.now + kRequestPauseSeconds) continue;
    for (const std::string& name : request->nodes) {
      const std::optional<NodeId> id = index.find(name);
      if (!id || std::ranges::find(job.nodes, name) == job.nodes.end()) continue;
      RetestRecord& record = cycle.records[*named.insert(cycle.map.at(*id).name).first];
      record.requested |= request->asked_at > record.tested_at;
    }
  }
  std::erase_if(cycle.records, [&](const auto& entry) {
    const auto& [name, record] = entry;
    const bool recent = seconds_since_test(record, cycle.now) < cycle.settings.retest_seconds;
    return !record.requested && !record.watched() && !recent && !named.contains(name);
  });
}

std::vector<RetestBatch> plan_retests(const RetestCycle& cycle) {
  const RailMap& map = cycle.map;
  std::vector<RetestBatch> batches;
  std::set<NodeId> taken;
  for (const auto& [tested_at, node] : due_nodes(cycle)) {
    auto batch = std::ranges::find(batches, map.at(node).group, [&](const RetestBatch& other) {
      return map.at(other.suspects.front()).group;
    });
    if (batch == batches.end()) {
      if (batches.size() == kMaxRetestBatches) continue;
      batch = batches.emplace(batches.end());
    }
    if (batch->suspects.size() == kMaxSuspectsInBatch) continue;
    batch->suspects.push_back(node);
    taken.insert(node);
  }
  for (RetestBatch& batch : batches) {
    const bool settling = std::ranges::any_of(batch.suspects, [&](NodeId id) {
      return cycle.records.at(map.at(id).name).unsettled && can_settle(cycle, id);
    });
    // Busy suspects stay due, and so come first in the next cycle.
    std::erase_if(batch.suspects,
                  [&](NodeId id) { return settling && !runs_no_job(cycle.slurm, id); });
    find_partners(cycle, settling, batch, taken);
  }
  return batches;
}

void postpone_retests(const RetestCycle& cycle) {
  const NodeIndex index(cycle.map);
  for (auto& [name, record] : cycle.records) {
    if (!is_due(cycle, record)) continue;
    record.tested_at = cycle.now;
    const std::optional<NodeId> id = index.find(name);
    if (!id || cycle.slurm[index_of(*id)].name.empty()) record.requested = record.unsettled = false;
  }
}

RetestOutcome record_retest(const RetestCycle& cycle, const RetestBatch& batch,
                            const ProbeReport& report, const SlurmView& after) {
  RetestOutcome outcome;
  if (!report.problem.empty()) log_retest(report.problem);
  for (const NodeId id : batch.nodes()) {
    RetestRecord& record = cycle.records[cycle.map.at(id).name];
    if (!report.problem.empty()) {
      // As a request it waits RetestInterval, and a launch that keeps failing is not hurried.
      record.requested |= record.unsettled;
    } else if (std::ranges::count(batch.suspects, id) > 0) {
      record.requested = false;
    }
    record.unsettled = false;
    record.tested_at = cycle.now;
    const bool clear = was_clear_of_traffic(cycle, batch, after, id);
    std::set<Verdict> seen;
    std::set<std::string> failed_rails;
    for (const PortReport& port : report.ports) {
      // Two devices may show one port, and a pass of one must not undo a failure of the other.
      if (port.node != cycle.slurm[index_of(id)].name || failed_rails.contains(port.rail)) continue;
      const Verdict verdict = record_port(cycle.map, id, port, clear, record);
      seen.insert(verdict);
      if (is_bad(verdict)) failed_rails.insert(port.rail);
    }
    if (std::ranges::any_of(seen, is_bad)) outcome.convicted.push_back(id);
    if (seen != std::set{Verdict::Ok}) continue;
    // This also drops rails that the map no longer has.
    record.bad_ports.clear();
    outcome.cleared.push_back(id);
  }
  return outcome;
}

void overlay_retests(const RetestRecords& records, RailMap& map) {
  for (Node& node : map.nodes) {
    const auto record = records.find(node.name);
    if (record == records.end()) continue;
    for (RailPort& port : node.ports) {
      const auto bad = record->second.bad_ports.find(plane_name(map, node, port));
      if (bad == record->second.bad_ports.end()) continue;
      if (mark_port(port, kind_for(bad->second.verdict)) && has_own_rdma_port(node, port)) {
        map.findings.push_back(probe_finding(map, node, port, bad->second));
      }
    }
  }
}

namespace {

// Drains. Slurm has no conditional update, so each change follows directly on a fresh look at the
// node.

bool may_drain(const Config& config) {
  return config.mode == Mode::On && config.probe.retest && config.probe.max_drained > 0;
}

std::string drain_reason(std::string_view rail, Verdict verdict) {
  return fmt::format("railyard probe: {} is {}", rail, to_string(verdict));
}

// Its reason is railyardd's, word for word, and nobody has since failed the node or asked for a
// reboot, which would rely on the drain.
bool has_own_drain(const SlurmNode& node) {
  const auto is = [&node](std::string_view flag) { return node.state.find(flag) != flag.npos; };
  if (!is("drain") || is("fail") || is("reboot")) return false;
  // scontrol appends " [USER@TIME]".
  const std::string shown = node.fields.get("Reason");
  const std::string_view reason = std::string_view(shown).substr(0, shown.rfind(" ["));
  const std::vector<std::string_view> words = split(reason, " ");
  if (words.size() < 3) return false;
  return std::ranges::any_of(
      std::array{Verdict::Slow, Verdict::Dead, Verdict::Down},
      [&](Verdict verdict) { return reason == drain_reason(words[2], verdict); });
}

bool lift_own_drain(const std::string& node) {
  if (!has_own_drain(slurm_node(node))) return false;
  slurm_update({"NodeName=" + node, "State=UNDRAIN"});
  return true;
}

// Slurm is the authority, since an admin may have taken a drain over or ended it.
void note_drains(const RetestCycle& cycle, const SlurmView& slurm) {
  for (auto& [name, record] : cycle.records) record.drained = false;
  for (std::size_t node = 0; node < slurm.size(); ++node) {
    if (has_own_drain(slurm[node])) cycle.records[cycle.map.nodes[node].name].drained = true;
  }
}

void update_drains(const Config& config, const RetestCycle& cycle, const RetestOutcome& outcome) {
  for (const NodeId id : outcome.cleared) {
    RetestRecord& record = cycle.records[cycle.map.at(id).name];
    const std::string& name = cycle.slurm[index_of(id)].name;
    if (record.drained && lift_own_drain(name))
      log_retest(fmt::format("returned {} to service", name));
    record.drained = false;
  }
  for (const NodeId id : outcome.convicted) {
    RetestRecord& record = cycle.records[cycle.map.at(id).name];
    const std::string& name = cycle.slurm[index_of(id)].name;
    if (record.drained || !may_drain(config)) continue;
    const auto drained = [](const auto& entry) { return entry.second.drained; };
    if (std::ranges::count_if(cycle.records, drained) >= config.probe.max_drained) {
      log_retest(name + " stays in service: RetestMaxDrained is reached");
    } else if (slurm_node(name).schedulable) {
      const auto& [rail, port] = *record.bad_ports.begin();
      slurm_update(
          {"NodeName=" + name, "State=DRAIN", "Reason=" + drain_reason(rail, port.verdict)});
      record.drained = true;
      log_retest("drained " + name);
    }
  }
}

std::string retests_path(const Config& config) { return config.state_dir + "/retests.json"; }

std::optional<RetestRecords> stored_retests(const Config& config) {
  const std::string path = retests_path(config);
  if (access(path.c_str(), F_OK) != 0) return std::nullopt;
  return parse_retest_records(read_text_file(path), path);
}

// Sets a damaged file aside, but leaves a newer release's alone.
std::optional<RetestRecords> usable_retests(const Config& config) try {
  return stored_retests(config);
} catch (const NewerFormat&) {
  throw;
} catch (const InputError& error) {
  const std::string aside = retests_path(config) + ".bad";
  std::filesystem::rename(retests_path(config), aside);
  log_retest(fmt::format("{}; moved it to {}", error.what(), aside));
  return std::nullopt;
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
  return fmt::format("--port={},{},{}:{},{}", node, rail,
                     is_plain_name(port.hca) ? port.hca : "unnamed", port.hca_port,
                     to_string(port.guid));
}

ProbeReport probe_batch(const RetestCycle& cycle, const RetestBatch& batch) {
  std::vector<std::string> names;
  std::vector<std::string> probe = {retest_program(cycle.settings)};
  for (const NodeId id : batch.nodes()) {
    const Node& node = cycle.map.at(id);
    names.push_back(cycle.slurm[index_of(id)].name);
    for (const RailPort& port : node.ports) {
      if (port.plane > 0 || (port.hca.empty() && port.guid == Guid{})) continue;
      probe.push_back(port_option(names.back(), plane_name(cycle.map, node, port), port));
    }
  }
  std::vector<std::string> srun = srun_without_job(names);
  srun.emplace_back("--propagate=NONE");
  return run_probe_step(std::move(srun), probe, cycle.settings.deadline_seconds,
                        cycle.settings.slow);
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

// The results still count if Slurm has fallen silent, but no node is then known to be idle.
std::vector<SlurmNode> slurm_nodes_or_none() try {
  return slurm_nodes();
} catch (const std::runtime_error& error) {
  log_retest(error.what());
  return {};
}

void retest_due_nodes(const Config& config, RetestCycle& cycle, const std::function<void()>& save) {
  cycle.slurm = slurm_view(cycle.map, slurm_nodes());
  note_drains(cycle, cycle.slurm);
  const std::vector<RetestBatch> batches = plan_retests(cycle);
  // A node that could not be reached also waits its turn, so that Slurm is not asked every cycle.
  if (batches.empty()) return postpone_retests(cycle);
  // The requests must outlast a stop during the probe, since their jobs may not.
  save();
  std::vector<std::future<ProbeReport>> reports;
  reports.reserve(batches.size());
  for (const RetestBatch& batch : batches) {
    reports.push_back(std::async(std::launch::async, [&] { return probe_batch(cycle, batch); }));
  }
  for (const std::future<ProbeReport>& report : reports) report.wait();
  std::vector<SlurmNode> nodes = slurm_nodes_or_none();
  const bool answered = !nodes.empty();
  const SlurmView after = slurm_view(cycle.map, std::move(nodes));
  if (answered) note_drains(cycle, after);
  for (std::size_t i = 0; i < batches.size(); ++i) {
    const RetestOutcome outcome = record_retest(cycle, batches[i], reports[i].get(), after);
    save();
    update_drains(config, cycle, outcome);
  }
}

}  // namespace

void run_retests(const Config& config, const RailMap& map, std::int64_t now) try {
  if (!config.probe.retest) return;
  std::optional<RetestRecords> stored = usable_retests(config);
  RetestRecords records = stored.value_or(RetestRecords{});
  const auto save = [&] {
    if (stored != records)
      write_file_atomically(retests_path(config), retest_records_json(records));
    stored = records;
  };
  RetestCycle cycle{map, config.probe, now, records};
  take_requests(cycle, asking_jobs(config, now));
  const auto due = [&](const auto& entry) {
    return is_due(cycle, entry.second) || awaits_idle_retest(cycle, entry.second);
  };
  // Without the file, only Slurm knows which nodes railyardd has drained.
  if (!stored || std::ranges::any_of(records, due)) retest_due_nodes(config, cycle, save);
  save();
} catch (const std::exception& error) {
  log_retest(error.what());
}

void lift_unwanted_drains(const Config& config, std::span<const SlurmNode> nodes) {
  if (may_drain(config)) return;
  for (const SlurmNode& node : nodes) {
    if (!has_own_drain(node) || !lift_own_drain(node.name)) continue;
    log_line(Severity::Info, fmt::format("returned {} to service, as draining is off", node.name));
  }
}

void overlay_retests(const Config& config, RailMap& map) try {
  if (config.probe.retest) overlay_retests(stored_retests(config).value_or(RetestRecords{}), map);
} catch (const InputError&) {
  // run_retests reports it.
}

}  // namespace railyard
