// Reads what scontrol prints.
#include <algorithm>
#include <array>
#include <ctime>

#include "topo/base/error.h"
#include "topo/base/hostlist.h"
#include "topo/base/lines.h"
#include "topo/base/ranges.h"
#include "topo/base/strings.h"
#include "topo/slurm/client.h"

namespace railyard {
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

// A user can put lines of any form into a job's name, and must not break the query by that.
std::vector<std::string> hosts_or_none(const std::string& list) {
  try {
    return expand_hostlist(list);
  } catch (const InputError&) {
    return {};
  }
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
  job.id = parse_number<std::uint32_t>(job.fields.get("JobId")).value_or(0);
  job.name = job.fields.get("JobName");
  const std::string user = job.fields.get("UserId");
  job.user = user.substr(0, user.rfind('('));
  job.state = job.fields.get("JobState");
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
