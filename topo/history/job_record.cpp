#include "topo/history/job_record.h"

#include <fmt/core.h>

#include "topo/base/error.h"
#include "topo/base/lines.h"
#include "topo/json/json_stream.h"

namespace railyard {
namespace {

constexpr int kRecordVersion = 1;

void visit_record(auto& job, const auto& visit) {
  visit("id", job.id);
  visit("alias", job.alias);
  visit("uid", job.uid);
  visit("partition", job.partition);
  visit("state", job.state);
  visit("eligible", job.eligible);
  visit("start", job.start);
  visit("end", job.end);
  visit("nodes", job.nodes);
  visit("gpus", job.gpus);
  visit("hosts", job.hosts);
  visit("verdict", job.verdict);
}

void write_member(std::string& line, std::string_view name, const std::string& text) {
  if (!text.empty()) append_json_string(line.append(",\"").append(name).append("\":"), text);
}

void write_member(std::string& line, std::string_view name, std::int64_t number) {
  line += fmt::format(",\"{}\":{}", name, number);
}

void read_member(JsonCursor& json, std::string& text) { text = json.string(); }

// Times are held to the range of the counts, so that no sum or difference of them can overflow.
template <typename Number>
void read_member(JsonCursor& json, Number& number) {
  const auto parsed = parse_number<std::uint32_t>(json.literal());
  if (!parsed) json.fail("expected a whole number");
  number = *parsed;
}

}  // namespace

std::string to_job_line(const JobRecord& job) {
  std::string line = fmt::format("{{\"v\":{}", kRecordVersion);
  visit_record(
      job, [&line](std::string_view name, const auto& value) { write_member(line, name, value); });
  return line + "}\n";
}

std::optional<JobRecord> parse_job_line(std::string_view line) try {
  JsonCursor json(line, "");
  JobRecord job;
  std::uint32_t version = 0;
  json.enter('{');
  while (json.next('}')) {
    const std::string_view key = json.key();
    bool known = false;
    const auto read = [&](std::string_view name, auto& value) {
      if (known || key != name) return;
      known = true;
      read_member(json, value);
    };
    read("v", version);
    visit_record(job, read);
    if (!known) json.skip_value();
  }
  json.expect_end();
  if (version != kRecordVersion || job.id == 0 || job.end < job.start) return std::nullopt;
  return job;
} catch (const InputError&) {
  return std::nullopt;
}

std::string_view verdict_in(std::string_view comment) {
  while (!comment.empty()) {
    const std::string_view line = take_line(comment);
    if (line.starts_with("railyard: placed ") || line.starts_with("railyard: shadow ")) return line;
  }
  return {};
}

}  // namespace railyard
