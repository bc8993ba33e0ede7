#include "topo/store/job_note.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <concepts>
#include <ctime>
#include <map>

#include "topo/base/error.h"
#include "topo/base/hostlist.h"
#include "topo/base/strings.h"

namespace railyard {
namespace {

constexpr std::string_view kNoteStart = "railyard: ";
constexpr int kNoteVersion = 1;
constexpr const char* kUnfitLayoutKey = "unfit_layout";
constexpr const char* kUtcFormat = "%Y-%m-%dT%H:%M:%SZ";

/// By NoteKind. A reader goes by the first word alone.
constexpr std::array<std::string_view, 4> kNoteHeadings = {
    "placed", "shadow", "waiting for a better placement:", "never starts on the cluster as it is:"};

// Each kind of value has a to_word, and a from_word that is false for a word that it cannot read.

std::string to_word(std::string_view text) {
  std::string word = printable(text);
  std::ranges::replace(word, ' ', '_');
  return word;
}

bool from_word(std::string_view word, std::string& text) {
  text = word;
  return true;
}

std::string to_word(std::integral auto number) { return std::to_string(number); }
std::string to_word(double number) { return fmt::format("{:.3f}", number); }

template <typename Number>
bool from_word(std::string_view word, Number& number) {
  const std::optional<Number> parsed = parse_number<Number>(word);
  number = parsed.value_or(0);
  return parsed.has_value();
}

using Time = std::optional<std::int64_t>;

std::string to_word(const Time& time) { return time ? to_utc_text(*time) : ""; }

bool from_word(std::string_view word, Time& time) {
  const std::string text(word);
  std::tm parts{};
  const char* rest = strptime(text.c_str(), kUtcFormat, &parts);
  time = timegm(&parts);
  return rest != nullptr && *rest == '\0';
}

std::string to_word(const std::optional<ParallelLayout>& layout) {
  return layout ? to_string(*layout) : "";
}

bool from_word(std::string_view word, std::optional<ParallelLayout>& layout) try {
  layout = parse_layout(word);
  return true;
} catch (const InputError&) {
  // A later release may know more dimensions.
  return true;
}

std::string to_word(const std::optional<JobSignal>& signal) {
  return signal ? to_string(*signal) : "";
}

bool from_word(std::string_view word, std::optional<JobSignal>& signal) {
  signal = parse_job_signal(word);
  return signal.has_value();
}

/// Each cause's share, with slashes between.
std::string to_word(const Loss& loss) {
  std::string text;
  for (const auto& [name, cause] : kLossCauses) {
    text += fmt::format("{}{:g}", text.empty() ? "" : "/", std::round(loss.*cause * 1e4) / 1e4);
  }
  return text == "0/0/0/0" ? "" : text;
}

bool from_word(std::string_view word, Loss& loss) {
  // A later release may know more causes.
  const std::vector<std::string_view> parts = split(word, "/");
  for (std::size_t i = 0; i < kLossCauses.size(); ++i) {
    double& share = loss.*kLossCauses[i].second;
    if (i >= parts.size() || !from_word(parts[i], share) || !(share >= 0 && share < 1e9))
      return false;
  }
  return true;
}

/// HOST/RAIL/FAULT for each.
std::string to_word(const std::vector<NotedAvoidance>& avoided) {
  std::string text;
  for (const NotedAvoidance& one : avoided) {
    text += fmt::format("{}{}/{}/{}", text.empty() ? "" : ",", one.host, one.rail, one.fault);
  }
  return to_word(text);
}

bool from_word(std::string_view word, std::vector<NotedAvoidance>& avoided) {
  for (const std::string_view item : split(word, ",")) {
    const std::vector<std::string_view> parts = split(item, "/");
    std::uint32_t rail = 0;
    if (parts.size() != 3 || !from_word(parts[1], rail)) return false;
    avoided.push_back({std::string(parts[0]), rail, std::string(parts[2])});
  }
  return true;
}

/// GPUS/CPUS/MEGABYTES*NODES for each run of equal shares, with the GPUs as a decimal mask.
std::string to_word(const std::vector<NotedShare>& shares) {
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

bool from_word(std::string_view word, std::vector<NotedShare>& shares) {
  for (const std::string_view run : split(word, ",")) {
    const std::vector<std::string_view> parts = split(run, "/*");
    NotedShare share;
    std::size_t nodes = 0;
    if (parts.size() != 4 || !from_word(parts[0], share.gpus) || !from_word(parts[1], share.cpus) ||
        !from_word(parts[2], share.memory) || !from_word(parts[3], nodes) ||
        nodes > kMaxNodes - shares.size()) {
      return false;
    }
    shares.insert(shares.end(), nodes, share);
  }
  return true;
}

// The line's keys, stated once for NoteWriter and NoteReader. An empty word is never written.
//
//   field(key, value)               key=value
//   sparse(key, number)             the same, unless the number is 0
//   flag(key, value, yes, no)       key=yes or key=no
//   has(key, part)                  whether the note has the optional part that `key` stands for

void visit_placement(const std::string& prefix, auto& noted, auto& words) {
  if (!words.has(prefix + "groups", noted)) return;
  auto& cost = noted->cost;
  words.field(prefix + "groups", cost.groups);
  words.field(prefix + "pair_hops", cost.pair_hops);
  words.field(prefix + "ring_hops", cost.ring_hops);
  words.flag(prefix + "aligned", cost.aligned, "yes", "no");
  words.field(prefix + "ideal_hops", cost.ideal_pair_hops);
  words.sparse(prefix + "domains", cost.domains);
  words.sparse(prefix + "ideal_domains", cost.ideal_domains);
  words.sparse(prefix + "spread", cost.spread);
  words.sparse(prefix + "ideal_spread", cost.ideal_spread);
  words.sparse(prefix + "slowdown", cost.slowdown);
  words.field(prefix + "loss", cost.loss);
  words.sparse(prefix + "unhealthy", cost.unhealthy_nodes);
  words.flag(prefix + "nvlink", cost.within_nvlink, "", "split");
  words.field(prefix + "hosts", noted->hosts);
}

void visit_note(auto& note, auto& words) {
  const bool placed = note.kind == NoteKind::Placed;
  const bool shadow = note.kind == NoteKind::Shadow;
  if (!placed) words.field("why", note.why);
  visit_placement("", note.placement, words);
  words.field("in", note.group_names);
  words.field("racks", note.domain_names);
  words.field("rails", note.rails);
  words.flag("order", note.ordered, "rank", "");
  if (!note.ordered) words.flag("order", note.by_host_file, "hostfile", "");
  if (!note.ordered && !note.by_host_file) words.flag("order", note.by_topology, "topology", "");
  words.field("spares", note.spares);
  words.field("signal", note.signal);
  words.field("ignored", note.ignored);
  words.field(note.layout_unfit ? kUnfitLayoutKey : "layout", note.layout);
  words.sparse("unmapped", note.unmapped);
  if (placed) words.field("stock", note.why);
  words.field("expected", note.expected);
  words.field("deadline", note.deadline);
  words.field("since", note.since);
  words.field("keeps", note.kept);
  words.field("shares", note.shares);
  visit_placement(shadow ? "would_" : "now_", note.other, words);
  words.sparse(shadow ? "would_wait" : "waited", note.waited);
  words.sparse("held_gpu_s", note.held_gpu_seconds);
  words.field("avoided", note.avoided);
  words.sparse("avoided_count", note.avoided_count);
  words.sparse("request", note.request);
}

struct NoteWriter {
  void field(std::string_view key, const auto& value) {
    const std::string word = to_word(value);
    if (!word.empty()) line.append(" ").append(key).append("=").append(word);
  }
  void sparse(std::string_view key, auto number) {
    if (number != 0) field(key, number);
  }
  void flag(std::string_view key, bool value, std::string_view yes, std::string_view no) {
    field(key, value ? yes : no);
  }
  bool has(std::string_view /*key*/, const auto& part) { return part.has_value(); }

  std::string line;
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

  std::string_view word(std::string_view key) const {
    const auto found = values_.find(key);
    return found == values_.end() ? "" : found->second;
  }
  void field(std::string_view key, auto& value) const {
    const std::string_view given = word(key);
    if (!given.empty() && !from_word(given, value)) refuse_note(key);
  }
  void sparse(std::string_view key, auto& number) const { field(key, number); }
  void flag(std::string_view key, bool& value, std::string_view yes, std::string_view no) const {
    value = yes.empty() ? word(key) != no : word(key) == yes;
  }
  bool has(std::string_view key, auto& part) const {
    if (!word(key).empty()) part.emplace();
    return part.has_value();
  }

 private:
  std::map<std::string_view, std::string_view> values_;
};

NoteKind parse_note_kind(std::string_view line) {
  const auto first_word = [](std::string_view text) { return text.substr(0, text.find(' ')); };
  for (std::size_t kind = 0; kind < kNoteHeadings.size(); ++kind) {
    if (first_word(line) == first_word(kNoteHeadings[kind])) return static_cast<NoteKind>(kind);
  }
  refuse_note("first word");
}

JobNote parse_note(std::string_view line) {
  const NoteReader reader(line);
  int version = 0;
  reader.field("v", version);
  if (version < 1) refuse_note("version, or was cut short");
  if (version > kNoteVersion) {
    throw InputError(fmt::format(
        "the job's record has format version {}, newer than this program; upgrade Railyard",
        version));
  }
  JobNote note{.kind = parse_note_kind(line),
               .layout_unfit = !reader.word(kUnfitLayoutKey).empty()};
  visit_note(note, reader);
  return note;
}

}  // namespace

std::set<std::string> spare_nodes(const JobNote& note) {
  const std::vector<std::string> names = hosts_or_none(note.spares);
  return {names.begin(), names.end()};
}

std::string to_note_line(const JobNote& note) {
  NoteWriter writer{fmt::format("{}{}", kNoteStart, kNoteHeadings[index_of(note.kind)])};
  visit_note(note, writer);
  writer.field("v", kNoteVersion);
  return std::move(writer.line);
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
