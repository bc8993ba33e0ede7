#include "topo/store/job_note.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <ctime>
#include <map>

#include "topo/base/error.h"
#include "topo/base/hostlist.h"
#include "topo/base/strings.h"

namespace railyard {
namespace {

constexpr std::string_view kNoteStart = "railyard: ";
constexpr int kNoteVersion = 1;
constexpr const char* kUtcFormat = "%Y-%m-%dT%H:%M:%SZ";

/// By NoteKind. A reader goes by the first word alone.
constexpr std::array<std::string_view, 4> kNoteHeadings = {
    "placed", "shadow", "waiting for a better placement:", "never starts on the cluster as it is:"};

std::string_view other_prefix(NoteKind kind) {
  return kind == NoteKind::Shadow ? "would_" : "now_";
}

class NoteWriter {
 public:
  explicit NoteWriter(NoteKind kind)
      : line_(fmt::format("{}{}", kNoteStart, kNoteHeadings[index_of(kind)])) {}

  void text(std::string_view key, std::string_view value) {
    if (value.empty()) return;
    std::string word = printable(value);
    std::replace(word.begin(), word.end(), ' ', '_');
    line_ += fmt::format(" {}={}", key, word);
  }

  void count(std::string_view key, std::int64_t value) {
    if (value != 0) text(key, std::to_string(value));
  }

  void time(std::string_view key, std::optional<std::int64_t> value) {
    if (value) text(key, to_utc_text(*value));
  }

  void placement(std::string_view prefix, const std::optional<NotedPlacement>& noted) {
    if (!noted) return;
    const auto key = [prefix](const char* name) { return std::string(prefix) + name; };
    const Cost& cost = noted->cost;
    text(key("groups"), std::to_string(cost.groups));
    text(key("pair_hops"), fmt::format("{:.3f}", cost.pair_hops));
    text(key("ring_hops"), fmt::format("{:.3f}", cost.ring_hops));
    text(key("aligned"), cost.aligned ? "yes" : "no");
    text(key("ideal_hops"), fmt::format("{:.3f}", cost.ideal_pair_hops));
    count(key("domains"), cost.domains);
    count(key("ideal_domains"), cost.ideal_domains);
    if (cost.spread > 0) text(key("spread"), fmt::format("{:.3f}", cost.spread));
    if (cost.ideal_spread > 0) text(key("ideal_spread"), fmt::format("{:.3f}", cost.ideal_spread));
    if (cost.slowdown > 0) text(key("slowdown"), fmt::format("{:.3f}", cost.slowdown));
    count(key("unhealthy"), cost.unhealthy_nodes);
    text(key("nvlink"), cost.within_nvlink ? "" : "split");
    text(key("hosts"), noted->hosts);
  }

  const std::string& line() const { return line_; }

 private:
  std::string line_;
};

[[noreturn]] void refuse_note(std::string_view what) {
  throw InputError(fmt::format("Railyard's line in the SystemComment has a bad {}", what));
}

/// Unknown keys are ignored, so that later releases can add some within one version.
class NoteReader {
 public:
  explicit NoteReader(std::string_view line) {
    for (const std::string_view word : split(line, " \t\r")) {
      const std::size_t equals = word.find('=');
      if (equals != std::string_view::npos) {
        values_.emplace(word.substr(0, equals), word.substr(equals + 1));
      }
    }
  }

  std::string text(std::string_view key) const {
    const auto found = values_.find(key);
    return found == values_.end() ? "" : std::string(found->second);
  }

  template <typename Number>
  Number number(std::string_view key) const {
    const std::string value = text(key);
    const auto parsed = value.empty() ? Number{} : parse_number<Number>(value);
    if (!parsed) refuse_note(key);
    return *parsed;
  }

  std::optional<std::int64_t> time(std::string_view key) const {
    const std::string value = text(key);
    if (value.empty()) return std::nullopt;
    std::tm parts{};
    const char* rest = strptime(value.c_str(), kUtcFormat, &parts);
    if (rest == nullptr || *rest != '\0') refuse_note(key);
    return timegm(&parts);
  }

  std::optional<NotedPlacement> placement(std::string_view prefix) const {
    const auto key = [prefix](const char* name) { return std::string(prefix) + name; };
    if (text(key("groups")).empty()) return std::nullopt;
    return NotedPlacement{.hosts = text(key("hosts")),
                          .cost = {.pair_hops = number<double>(key("pair_hops")),
                                   .ring_hops = number<double>(key("ring_hops")),
                                   .ideal_pair_hops = number<double>(key("ideal_hops")),
                                   .groups = number<std::uint32_t>(key("groups")),
                                   .unhealthy_nodes = number<std::uint32_t>(key("unhealthy")),
                                   .aligned = text(key("aligned")) == "yes",
                                   .within_nvlink = text(key("nvlink")) != "split",
                                   .domains = number<std::uint32_t>(key("domains")),
                                   .ideal_domains = number<std::uint32_t>(key("ideal_domains")),
                                   .spread = number<double>(key("spread")),
                                   .ideal_spread = number<double>(key("ideal_spread")),
                                   .slowdown = number<double>(key("slowdown"))}};
  }

  std::optional<ParallelLayout> layout() const try {
    const std::string value = text("layout") + text("unfit_layout");
    return value.empty() ? std::nullopt : std::optional(parse_layout(value));
  } catch (const InputError&) {
    // A later release may know more dimensions.
    return std::nullopt;
  }

 private:
  std::map<std::string_view, std::string_view> values_;
};

std::string avoidances_text(const std::vector<NotedAvoidance>& avoided) {
  std::string text;
  for (const NotedAvoidance& one : avoided) {
    text += fmt::format("{}{}/{}/{}", text.empty() ? "" : ",", one.host, one.rail, one.fault);
  }
  return text;
}

std::vector<NotedAvoidance> parse_avoidances(const std::string& text) {
  std::vector<NotedAvoidance> avoided;
  for (const std::string_view item : split(text, ",")) {
    const auto parts = split(item, "/");
    const auto rail = parts.size() == 3 ? parse_number<std::uint32_t>(parts[1]) : std::nullopt;
    if (!rail) refuse_note("avoided");
    avoided.push_back({std::string(parts[0]), *rail, std::string(parts[2])});
  }
  return avoided;
}

std::string_view order_word(const JobNote& note) {
  if (note.ordered) return "rank";
  if (note.by_host_file) return "hostfile";
  return note.by_topology ? "topology" : "";
}

/// GPUS/CPUS/MEGABYTES*NODES for each run of equal shares, with the GPUs as a decimal mask.
std::string shares_text(const std::vector<NotedShare>& shares) {
  std::string text;
  for (auto run = shares.begin(); run != shares.end();) {
    const auto end =
        std::find_if(run, shares.end(), [&](const auto& each) { return each != *run; });
    text += fmt::format("{}{}/{}/{}*{}", text.empty() ? "" : ",", run->gpus, run->cpus, run->memory,
                        end - run);
    run = end;
  }
  return text;
}

std::vector<NotedShare> parse_shares(const std::string& text) {
  std::vector<NotedShare> shares;
  for (const std::string_view run : split(text, ",")) {
    std::vector<std::uint64_t> numbers;
    for (const std::string_view word : split(run, "/*")) {
      if (const auto number = parse_number<std::uint64_t>(word)) numbers.push_back(*number);
    }
    if (numbers.size() != 4 || numbers[3] > kMaxNodes - shares.size()) refuse_note("shares");
    shares.insert(shares.end(), numbers[3],
                  {numbers[0], static_cast<std::uint32_t>(numbers[1]), numbers[2]});
  }
  return shares;
}

NoteKind parse_note_kind(std::string_view line) {
  const auto first_word = [](std::string_view text) { return text.substr(0, text.find(' ')); };
  for (std::size_t kind = 0; kind < kNoteHeadings.size(); ++kind) {
    if (first_word(line) == first_word(kNoteHeadings[kind])) return static_cast<NoteKind>(kind);
  }
  refuse_note("first word");
}

JobNote parse_note(std::string_view line) {
  const NoteReader reader(line);
  const int version = reader.number<int>("v");
  if (version < 1) refuse_note("version, or was cut short");
  if (version > kNoteVersion) {
    throw InputError(fmt::format(
        "the job's record has format version {}, newer than this program; upgrade Railyard",
        version));
  }
  const NoteKind kind = parse_note_kind(line);
  return {.kind = kind,
          .placement = reader.placement(""),
          .other = reader.placement(other_prefix(kind)),
          .group_names = reader.text("in"),
          .domain_names = reader.text("racks"),
          .rails = reader.text("rails"),
          .why = reader.text(kind == NoteKind::Placed ? "stock" : "why"),
          .unmapped = reader.number<std::uint32_t>("unmapped"),
          .avoided = parse_avoidances(reader.text("avoided")),
          .avoided_count = reader.number<std::uint32_t>("avoided_count"),
          .waited = reader.number<std::int64_t>(kind == NoteKind::Shadow ? "would_wait" : "waited"),
          .held_gpu_seconds = reader.number<std::int64_t>("held_gpu_s"),
          .since = reader.time("since"),
          .expected = reader.time("expected"),
          .deadline = reader.time("deadline"),
          .kept = reader.text("keeps"),
          .shares = parse_shares(reader.text("shares")),
          .request = reader.number<std::uint32_t>("request"),
          .ordered = reader.text("order") == "rank",
          .by_topology = reader.text("order") == "topology",
          .by_host_file = reader.text("order") == "hostfile",
          .spares = reader.text("spares"),
          .ignored = reader.text("ignored"),
          .layout = reader.layout(),
          .layout_unfit = !reader.text("unfit_layout").empty()};
}

}  // namespace

std::set<std::string> spare_nodes(const JobNote& note) try {
  const std::vector<std::string> names = expand_hostlist(note.spares);
  return {names.begin(), names.end()};
} catch (const InputError&) {
  return {};
}

std::string to_note_line(const JobNote& note) {
  NoteWriter writer(note.kind);
  if (note.kind != NoteKind::Placed) writer.text("why", note.why);
  writer.placement("", note.placement);
  writer.text("in", note.group_names);
  writer.text("racks", note.domain_names);
  writer.text("rails", note.rails);
  writer.text("order", order_word(note));
  writer.text("spares", note.spares);
  writer.text("ignored", note.ignored);
  if (note.layout)
    writer.text(note.layout_unfit ? "unfit_layout" : "layout", to_string(*note.layout));
  writer.count("unmapped", note.unmapped);
  if (note.kind == NoteKind::Placed) writer.text("stock", note.why);
  writer.time("expected", note.expected);
  writer.time("deadline", note.deadline);
  writer.time("since", note.since);
  writer.text("keeps", note.kept);
  writer.text("shares", shares_text(note.shares));
  writer.placement(other_prefix(note.kind), note.other);
  writer.count(note.kind == NoteKind::Shadow ? "would_wait" : "waited", note.waited);
  writer.count("held_gpu_s", note.held_gpu_seconds);
  writer.text("avoided", avoidances_text(note.avoided));
  writer.count("avoided_count", note.avoided_count);
  writer.count("request", note.request);
  writer.count("v", kNoteVersion);
  return writer.line();
}

std::optional<JobNote> find_note(std::string_view comment) {
  for (const std::string_view line : split(comment, "\n")) {
    if (line.starts_with(kNoteStart)) return parse_note(line.substr(kNoteStart.size()));
  }
  return std::nullopt;
}

std::optional<JobNote> readable_note(const char* comment) try {
  return find_note(comment == nullptr ? "" : comment);
} catch (const InputError&) {
  // Left by a newer release before a rollback. The next note replaces it.
  return std::nullopt;
}

std::string replace_note(std::string_view comment, std::string_view line) {
  std::string text(line);
  for (const std::string_view old : split(comment, "\n")) {
    if (old.starts_with(kNoteStart)) continue;
    if (!text.empty()) text += '\n';
    text += old;
  }
  return text;
}

std::string to_utc_text(std::int64_t time) {
  const auto seconds = static_cast<std::time_t>(time);
  std::tm parts{};
  gmtime_r(&seconds, &parts);
  std::array<char, 40> text{};
  return {text.data(), std::strftime(text.data(), text.size(), kUtcFormat, &parts)};
}

}  // namespace railyard
