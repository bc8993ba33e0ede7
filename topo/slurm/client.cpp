#include "topo/slurm/client.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <ctime>
#include <iterator>
#include <random>
#include <utility>

#include "topo/base/error.h"
#include "topo/base/hostlist.h"
#include "topo/base/strings.h"
#include "topo/config/config.h"
#include "topo/store/probe_records.h"

namespace railyard {
namespace {

using Words = std::vector<std::string>;

Words joined(Words first, Words second) {
  std::ranges::move(second, std::back_inserter(first));
  return first;
}

constexpr std::chrono::seconds kAnswerDeadline{30};

ProcessResult run_slurm(Words argv, std::chrono::milliseconds deadline = kAnswerDeadline,
                        int first_signal = SIGTERM, Words settings = {}) {
  constexpr std::string_view kViewSettings[] = {
      "SCONTROL_",         "SCANCEL_",    "SQUEUE_",     "SACCT_",          "SLURM_TIME_FORMAT=",
      "SLURM_BITSTR_LEN=", "SLURM_JSON=", "SLURM_YAML=", "SLURM_CLUSTERS=", "SLURM_TOPO_LEN="};
  Launch launch{std::move(argv), std::move(settings)};
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const auto sets = [text = std::string_view(*entry)](auto name) {
      return text.starts_with(name);
    };
    if (std::ranges::none_of(kViewSettings, sets)) launch.environment.emplace_back(*entry);
  }
  return run_process(std::move(launch), deadline, first_signal);
}

std::string output_of(const Words& argv, Words settings = {}) {
  ProcessResult result = run_slurm(argv, kAnswerDeadline, SIGTERM, std::move(settings));
  if (result.status == 0 && !result.timed_out) return std::move(result.output);
  const std::string_view said = trim(result.errors.empty() ? result.output : result.errors);
  throw std::runtime_error(fmt::format(
      "'{}' failed: {}", printable(fmt::format("{:.100}", fmt::format("{}", fmt::join(argv, " ")))),
      result.timed_out ? "no answer in time" : printable(said.substr(0, said.find('\n')))));
}

// Without a configuration, Slurm's commands search DNS or wait a minute for the file to appear.
bool slurm_is_configured() {
  if (access(default_slurm_conf().c_str(), R_OK) == 0) return true;
  if (std::getenv("SLURM_CONF") != nullptr) return false;
  // Other builds keep the file elsewhere, and sites without one fetch it from the controller.
  return run_slurm({"scontrol", "--version"}, std::chrono::seconds(1)).status == 0;
}

std::string scontrol_show(Words what) {
  if (!slurm_is_configured()) {
    throw std::runtime_error(fmt::format("Slurm is not set up here: cannot read {}; set SLURM_CONF",
                                         default_slurm_conf()));
  }
  return output_of(joined({"scontrol", "--all", "--details", "--local", "show"}, std::move(what)));
}

constexpr std::array<std::string_view, 6> kStatesWithNodes{"RUNNING", "SUSPENDED", "CONFIGURING",
                                                           "STOPPED", "SIGNALING", "RESIZING"};

// The fields of each job in those states, with times in seconds since 1970. A comment may hold
// lines that look like other jobs'. So a secret word ends each field, and it travels in the
// environment, which no other user can see.
std::vector<Words> squeue_rows(const std::string& states, const Words& fields) {
  std::random_device random;
  const std::string end = fmt::format("<{:08x}{:08x}>", random(), random());
  const std::string output =
      output_of({"squeue", "--all", "--local", "--states=" + states, "--noheader"},
                {fmt::format("SQUEUE_FORMAT2={}:{}", fmt::join(fields, ":" + end + ","), end),
                 "SLURM_TIME_FORMAT=%s"});
  std::vector<Words> rows;
  Words row;
  for (std::size_t from = 0, to = 0; (to = output.find(end, from)) != output.npos;
       from = to + end.size()) {
    const std::string_view value = trim(std::string_view(output).substr(from, to - from));
    row.emplace_back(value == "(null)" ? "" : value);
    if (row.size() == fields.size()) rows.push_back(std::exchange(row, {}));
  }
  return rows;
}

std::vector<SlurmJob> squeue_jobs(const std::string& states) {
  std::vector<SlurmJob> jobs;
  for (const Words& row : squeue_rows(
           states, {"JobID", "JobArrayID", "HetJobID", "UserID", "UserName", "Partition", "QOS",
                    "State", "Reason", "StartTime", "EndTime", "NodeList", "system_comment"})) {
    const std::uint32_t id = parse_number<std::uint32_t>(row[0]).value_or(0);
    jobs.push_back({.id = id,
                    .name = row[1],
                    .leader = parse_number<std::uint32_t>(row[2]).value_or(id),
                    .uid = parse_number<std::uint32_t>(row[3]).value_or(0),
                    .user = row[4],
                    .partition = row[5],
                    .qos = row[6],
                    .state = row[7],
                    .running = row[7] == "RUNNING" && row[8] != "Prolog",
                    .start = parse_number<std::int64_t>(row[9]).value_or(0),
                    .end = parse_number<std::int64_t>(row[10]).value_or(0),
                    .hosts = row[11],
                    .system_comment = row[12]});
    for (std::string& host : expand_hostlist(row[11]))
      jobs.back().nodes.push_back({std::move(host)});
  }
  return jobs;
}

// Such as 12.0 but not 12.batch, with those of every part of a heterogeneous job.
Words numbered_steps(Words jobs) {
  for (const SlurmJob& part : slurm_started_jobs()) {
    if (part.leader != part.id && std::ranges::count(jobs, std::to_string(part.leader)) > 0) {
      jobs.push_back(std::to_string(part.id));
    }
  }
  const std::string listed = output_of({"squeue", "--local", "--steps", "--noheader", "--format=%i",
                                        fmt::format("--jobs={}", fmt::join(jobs, ","))});
  Words steps;
  for (const std::string_view step : split(listed, " \n")) {
    if (starts_with_digit(step.substr(step.find('.') + 1))) steps.emplace_back(step);
  }
  return steps;
}

}  // namespace

bool has_its_nodes(std::string_view state) {
  return std::ranges::count(kStatesWithNodes, state) > 0;
}

bool slurm_is_up() {
  if (!slurm_is_configured()) return false;
  // Only a ping fails at once when no controller runs, but it also waits for an unreachable backup.
  const ProcessResult ping = run_slurm({"scontrol", "ping"}, std::chrono::seconds(1));
  if (!ping.timed_out) return ping.status == 0;
  const ProcessResult query = run_slurm({"scontrol", "show", "partition"}, std::chrono::seconds(3));
  return !query.timed_out && query.status == 0;
}

std::vector<SlurmNode> slurm_nodes() { return parse_slurm_nodes(scontrol_show({"node"})); }

SlurmNode slurm_node(const std::string& name) {
  std::vector<SlurmNode> nodes = parse_slurm_nodes(scontrol_show({"node", name}));
  if (nodes.empty()) throw std::runtime_error("Slurm has no node " + printable(name));
  return std::move(nodes.front());
}

// scontrol prints a job's name and comment as they are, so they may pass for fields or for whole
// records. squeue therefore says which jobs there are, and whose, and where.
std::vector<SlurmJob> slurm_jobs() {
  std::multimap<std::uint32_t, SlurmJob> shown;
  for (SlurmJob& job : parse_slurm_jobs(scontrol_show({"job"})))
    shown.emplace(job.id, std::move(job));
  std::vector<SlurmJob> jobs = squeue_jobs("all");
  for (SlurmJob& job : jobs) {
    std::optional<SlurmJob> own;
    if (shown.count(job.id) == 1) {
      own = std::move(shown.find(job.id)->second);
    } else if (shown.contains(job.id) && has_its_nodes(job.state)) {
      own = slurm_job(std::to_string(job.id));
    }
    if (!own || own->id != job.id) continue;
    if (own->hosts == job.hosts) job.nodes = std::move(own->nodes);
    job.fields = std::move(own->fields);
  }
  std::ranges::sort(jobs, {}, &SlurmJob::id);
  return jobs;
}

std::vector<SlurmJob> slurm_started_jobs() {
  return squeue_jobs(fmt::to_string(fmt::join(kStatesWithNodes, ",")));
}

std::optional<SlurmJob> slurm_job(const std::string& id) {
  const std::size_t cut = id.find_first_of("_+");
  const bool valid = parse_number<std::uint32_t>(id.substr(0, cut)).value_or(0) != 0 &&
                     (cut == std::string::npos || parse_number<std::uint32_t>(id.substr(cut + 1)));
  if (!valid) {
    throw InputError(
        fmt::format("'{}' is not a job id; expected such as 12, 12_3 or 12+1", printable(id)));
  }
  std::vector<SlurmJob> jobs;
  try {
    jobs = parse_slurm_jobs(scontrol_show({"job", id}));
  } catch (const std::runtime_error& error) {
    const std::string_view said = error.what();
    const bool unknown = said.find("Invalid job id") != said.npos || said.ends_with(" not found");
    if (!unknown) throw;
  }
  if (jobs.empty()) return std::nullopt;
  return std::move(jobs.front());
}

SlurmFields slurm_config() { return parse_slurm_config(scontrol_show({"config"})); }

std::string slurm_topology() { return scontrol_show({"topology"}); }

std::string slurm_reserved_nodes(const std::string& reservation) {
  const std::string text = output_of({"scontrol", "show", "reservation", reservation});
  for (const std::string_view word : split(text, " \n")) {
    if (word.starts_with("Nodes=")) return std::string(word.substr(word.find('=') + 1));
  }
  return {};
}

std::vector<JobComment> slurm_job_comments(std::string_view word) {
  std::vector<JobComment> jobs;
  for (const Words& row : squeue_rows("all", {"JobID", "UserID", "NodeList", "Comment"})) {
    if (row[3].find(word) == std::string::npos) continue;
    jobs.push_back({.id = parse_number<std::uint32_t>(row[0]).value_or(0),
                    .uid = parse_number<std::uint32_t>(row[1]).value_or(0),
                    .nodes = expand_hostlist(row[2]),
                    .comment = row[3]});
  }
  return jobs;
}

void slurm_notify(std::uint32_t job, const std::string& line) {
  output_of({"scontrol", "notify", std::to_string(job), line});
}

void slurm_signal(Words jobs, const JobSignal& signal) {
  Words scancel{"scancel", fmt::format("--signal={}", signal.number)};
  if (signal.to_batch_shell) scancel.emplace_back("--batch");
  if (signal.number == SIGKILL && !signal.to_batch_shell) {
    // Given a job, scancel would cancel it, where --signal ends only its steps.
    jobs = numbered_steps(std::move(jobs));
  } else {
    scancel.emplace_back("--state=running");
  }
  // With no job named, scancel would take all.
  if (!jobs.empty()) output_of(joined(std::move(scancel), std::move(jobs)));
}

std::string slurm_accounting(Words options) {
  return output_of(
      joined({"sacct", "--allocations", "--noheader", "--parsable2"}, std::move(options)));
}

void slurm_update(Words changes) { output_of(joined({"scontrol", "update"}, std::move(changes))); }

void scontrol_despite_sigterm(Words words) {
  output_of(
      joined({"sh", "-c", R"(trap '' TERM; exec scontrol "$@")", "scontrol"}, std::move(words)));
}

bool slurm_prints(const Words& command, std::string_view words) {
  return run_slurm(command).output.find(words) != std::string::npos;
}

Words srun_without_job(std::span<const std::string> nodes) {
  return {"srun",
          "--no-allocate",
          "--nodelist=" + compress_hostlist(nodes),
          fmt::format("--nodes={}", nodes.size()),
          fmt::format("--ntasks={}", nodes.size()),
          "--export=PATH",
          "--prolog=none",
          "--epilog=none"};
}

TaskOutputs json_by_task(std::string_view labeled_output) {
  TaskOutputs by_task;
  for (const std::string_view line : split(labeled_output, "\n")) {
    const std::size_t colon = line.find(": ");
    const auto task = parse_number<std::uint32_t>(trim(line.substr(0, colon)));
    if (!task || colon == line.npos) continue;
    const std::string_view text = line.substr(colon + 2);
    // Only the outermost object starts at the margin.
    if (text.starts_with('{')) by_task[*task].clear();
    if (by_task.contains(*task)) (by_task[*task] += text) += '\n';
  }
  return by_task;
}

StepResult run_step(Words srun, const Words& task, std::chrono::milliseconds deadline) {
  // srun sends SIGINT straight to the nodes. After SIGTERM it only asks the controller, which knows
  // nothing of a step that has no allocation.
  srun = joined(std::move(srun), {"--quit-on-interrupt", "--label", "--quiet", "--chdir=/",
                                  "--input=none", "--kill-on-bad-exit=0", "--wait=0"});
  const ProcessResult step = run_slurm(joined(std::move(srun), task), deadline, SIGINT);
  StepResult result{json_by_task(step.output)};
  // A task's own words, which bear its label, tell more than srun's.
  const std::vector<std::string_view> said = split(step.errors, "\n");
  const auto own =
      std::ranges::find_if(said, [](std::string_view line) { return !line.starts_with("srun:"); });
  if (!said.empty()) result.trouble = trim(own != said.end() ? *own : said.front());
  if (step.timed_out) result.trouble = "no answer in time";
  return result;
}

ProbeReport run_probe_step(Words srun, Words probe, double deadline_seconds, const SlowRule& slow) {
  constexpr std::chrono::seconds kLaunchAllowance{10};
  srun.emplace_back("--mpi=pmi2");
  probe.insert(probe.end(),
               {"--json", "--retest=never", fmt::format("--deadline={}", deadline_seconds),
                fmt::format("--peer-share={}", slow.peer_share),
                fmt::format("--link-share={}", slow.link_share)});
  const std::chrono::seconds deadline{std::lround(deadline_seconds)};
  StepResult step = run_step(std::move(srun), probe, deadline + kLaunchAllowance);
  try {
    return parse_probe_report(step.outputs[0], "the probe's output");
  } catch (const InputError& error) {
    return {.problem = "srun gave no report: " + step.trouble.value_or(error.what())};
  }
}

// Reads what scontrol prints.

namespace {

// Free text, which runs to the end of its line.
constexpr std::array<std::string_view, 12> kRestOfLine{
    "JobName", "Command", "SubmitLine", "WorkDir", "AdminComment", "SystemComment",
    "Comment", "Extra",   "StdErr",     "StdIn",   "StdOut",       "OS"};

SlurmFields& add_line(SlurmFields& fields, std::string_view line) {
  line = trim(line);
  // A node's reason is a sentence on a line of its own; a job's is one word among others.
  const bool is_sentence = line.starts_with("Reason=");
  while (!line.empty()) {
    std::size_t end = std::min(line.find(' '), line.size());
    const std::size_t equals = line.find('=');
    if (equals < end) {
      const std::string_view name = line.substr(0, equals);
      if (is_sentence || std::ranges::find(kRestOfLine, name) != kRestOfLine.end()) {
        end = line.size();
      }
      fields.add(name, line.substr(equals + 1, end - equals - 1));
    }
    line = trim(line.substr(end));
  }
  return fields;
}

// The lines of each record. A record starts at the margin with `first`, after an empty line.
std::vector<std::vector<std::string_view>> records_of(std::string_view text,
                                                      std::string_view first) {
  std::vector<std::vector<std::string_view>> records;
  for (bool after_gap = true; !text.empty();) {
    const std::string_view line = take_line(text);
    if (after_gap && line.starts_with(first)) records.emplace_back();
    after_gap = trim(line).empty();
    if (!after_gap && !records.empty()) records.back().push_back(line);
  }
  return records;
}

struct GpuGres {
  std::uint32_t count = 0;
  GpuMask indices = 0;
};

// From such as "gpu:a100:4(S:0-1),shard:8" or "gpu:(null):3(IDX:0-1,4),gpu:v100:0(IDX:N/A)".
GpuGres gpus_in(std::string_view gres) {
  GpuGres gpus;
  while (!gres.empty()) {
    std::size_t end = 0;
    for (bool inside = false; end < gres.size() && (inside || gres[end] != ','); ++end) {
      inside = gres[end] == '(' || (inside && gres[end] != ')');
    }
    std::string_view item = gres.substr(0, end);
    gres.remove_prefix(std::min(end + 1, gres.size()));
    if (!item.starts_with("gpu:") && !item.starts_with("gpu(")) continue;
    if (const std::size_t open = item.rfind('('); open != item.npos && item.ends_with(')')) {
      const std::string_view note = item.substr(open + 1, item.size() - open - 2);
      if (note.starts_with("IDX:")) gpus.indices |= parse_bit_ranges(note.substr(4));
      item = item.substr(0, open);
    }
    gpus.count += parse_number<std::uint32_t>(item.substr(item.rfind(':') + 1)).value_or(0);
  }
  return gpus;
}

SlurmNode to_node(SlurmFields fields) {
  SlurmNode node{.name = fields.get("NodeName"),
                 .hostname = fields.get("NodeHostName"),
                 .state = to_lower(fields.get("State"))};
  const std::vector<std::string_view> words = split(node.state, "+");
  const auto any_of = [&words](std::initializer_list<std::string_view> wanted) {
    return std::ranges::find_first_of(words, wanted) != words.end();
  };
  node.responding =
      any_of({"idle", "mixed", "allocated"}) &&
      !any_of({"not_responding", "powered_down", "powering_down", "powering_up", "reboot_issued"});
  node.schedulable = node.responding && !any_of({"drain", "fail", "maintenance", "invalid_reg"});
  node.idle = node.schedulable && any_of({"idle"}) && !any_of({"completing"});
  const GpuGres used = gpus_in(fields.get("GresUsed"));
  node.gpus = gpus_in(fields.get("Gres")).count;
  node.free_gpus = node.gpus - std::min(used.count, node.gpus);
  node.used_gpus = used.indices;
  node.fields = std::move(fields);
  return node;
}

SlurmJob to_job(const std::vector<std::string_view>& lines) {
  SlurmJob job;
  std::map<std::string, GpuMask> gpus;
  for (const std::string_view line : lines) {
    if (!trim(line).starts_with("Nodes=")) {
      add_line(job.fields, line);
      continue;
    }
    SlurmFields detail;
    const GpuMask indices = gpus_in(add_line(detail, line).get("GRES")).indices;
    for (const std::string& host : hosts_or_none(detail.get("Nodes"))) gpus.emplace(host, indices);
  }
  const SlurmFields& fields = job.fields;
  job.name = fields.get("JobId");
  job.id = parse_number<std::uint32_t>(job.name).value_or(0);
  job.leader = parse_number<std::uint32_t>(fields.get("HetJobId")).value_or(job.id);
  if (const std::string array = fields.get("ArrayJobId"); !array.empty()) {
    job.name = array + "_" + fields.get("ArrayTaskId");
  } else if (const std::string offset = fields.get("HetJobOffset"); !offset.empty()) {
    job.name = fmt::format("{}+{}", job.leader, offset);
  }
  const std::string user = fields.get("UserId");
  job.user = user.substr(0, user.rfind('('));
  if (const std::vector<std::string_view> parts = split(user, "()"); !parts.empty())
    job.uid = parse_number<std::uint32_t>(parts.back()).value_or(0);
  job.partition = fields.get("Partition");
  job.qos = fields.get("QOS");
  job.state = fields.get("JobState");
  job.running = job.state == "RUNNING" && fields.get("Reason") != "Prolog";
  job.start = fields.time("StartTime");
  job.end = fields.time("EndTime");
  job.hosts = fields.get("NodeList");
  job.system_comment = fields.get("SystemComment");
  for (const std::string& host : hosts_or_none(job.fields.get("NodeList"))) {
    job.nodes.push_back({host, gpus[host]});
  }
  return job;
}

}  // namespace

void SlurmFields::add(std::string_view name, std::string_view value) {
  values_.emplace(to_lower(name), value == "(null)" ? "" : value);
}

std::string SlurmFields::get(std::string_view name) const {
  const auto field = values_.find(to_lower(name));
  return field == values_.end() ? "" : field->second;
}

// Slurm prints local time with no zone. Of an hour that summer time repeats, take the earlier.
std::int64_t SlurmFields::time(std::string_view name) const {
  std::tm fields{};
  if (strptime(get(name).c_str(), "%Y-%m-%dT%H:%M:%S", &fields) == nullptr) return 0;
  fields.tm_isdst = -1;
  const std::time_t later = std::mktime(&fields);
  const std::time_t hour_before = later - 3600;
  std::tm before{};
  localtime_r(&hour_before, &before);
  return before.tm_hour == fields.tm_hour ? hour_before : later;
}

std::set<std::string> SlurmFields::names(std::string_view name) const {
  const Words all = expand_hostlist(get(name));
  return {all.begin(), all.end()};
}

bool SlurmNode::is_in(std::string_view partition) const {
  return std::ranges::count(split(fields.get("Partitions"), ","), partition) > 0;
}

std::vector<SlurmNode> parse_slurm_nodes(std::string_view text) {
  std::vector<SlurmNode> nodes;
  for (const auto& lines : records_of(text, "NodeName=")) {
    SlurmFields fields;
    for (const std::string_view line : lines) add_line(fields, line);
    nodes.push_back(to_node(std::move(fields)));
  }
  return nodes;
}

std::vector<SlurmJob> parse_slurm_jobs(std::string_view text) {
  std::vector<SlurmJob> jobs;
  for (const auto& lines : records_of(text, "JobId=")) jobs.push_back(to_job(lines));
  return jobs;
}

SlurmFields parse_slurm_config(std::string_view text) {
  SlurmFields fields;
  for (const std::string_view line : split(text, "\n")) {
    const std::size_t equals = line.find('=');
    if (equals != line.npos)
      fields.add(trim(line.substr(0, equals)), trim(line.substr(equals + 1)));
  }
  return fields;
}

}  // namespace railyard
