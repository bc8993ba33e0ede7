#include "topo/store/daemon_memory.h"

#include <fmt/format.h>

#include <iterator>
#include <span>

#include "topo/base/error.h"
#include "topo/base/strings.h"

namespace railyard {
namespace {

constexpr std::string_view kMemoryMagic = "railyardd-memory";
constexpr int kMemoryVersion = 2;
constexpr std::size_t kCountersOfVersion1 = 5;

void append_trend(std::string& text, std::size_t end, const CounterTrend& trend) {
  const auto out = std::back_inserter(text);
  if (trend.last)
    fmt::format_to(out, "{} {} {}\n", trend.last->wide ? "wide" : "reading", end,
                   fmt::join(trend.last->counts, " "));
  for (const CounterRise& rise : trend.rises) {
    fmt::format_to(out, "rise {} {} {}\n", end, rise.at, fmt::join(rise.amounts, " "));
  }
  if (trend.rising_until != decltype(trend.rising_until){}) {
    fmt::format_to(out, "rising {} {}\n", end, fmt::join(trend.rising_until, " "));
  }
  if (trend.stuck != decltype(trend.stuck){}) {
    fmt::format_to(out, "stuck {} {:d}\n", end, fmt::join(trend.stuck, " "));
  }
}

void append_cable(std::string& text, const Cable& cable, const CableHistory& history) {
  const auto out = std::back_inserter(text);
  text += "cable";
  for (const CableEnd& end : cable) {
    fmt::format_to(out, " {:x} {} {:x}", index_of(end.device), end.port, index_of(end.port_guid));
  }
  fmt::format_to(out, " {:d} {}\n", history.up, history.damped_until);
  for (const std::int64_t at : history.losses) fmt::format_to(out, "loss {}\n", at);
  for (const std::size_t end : {0, 1}) append_trend(text, end, history.trends[end]);
}

class MemoryLine {
 public:
  MemoryLine(std::string_view line, int version)
      : words_(split(line, " \t")),
        counters_(version == 1 ? kCountersOfVersion1 : kErrorCounters) {}

  std::string_view word() {
    if (next_ == words_.size()) throw InputError("the line is cut short");
    return words_[next_++];
  }

  bool has_more() const { return next_ < words_.size(); }
  void read(auto&... targets) { (take(targets), ...); }

 private:
  template <typename Number>
  void take(Number& target) {
    target = checked(parse_number<Number>(word()));
  }
  void take(Guid& target) { target = checked(parse_guid(word())); }
  void take(bool& target) { target = word() == "1"; }
  template <typename Number>
  void take(std::array<Number, kErrorCounters>& targets) {
    for (Number& target : std::span(targets).first(counters_)) take(target);
  }

  template <typename Value>
  static Value checked(const std::optional<Value>& value) {
    if (!value) throw InputError("expected a number");
    return *value;
  }

  std::vector<std::string_view> words_;
  std::size_t counters_;
  std::size_t next_ = 0;
};

// Gives the version.
int read_header(MemoryLine line) {
  if (line.word() != kMemoryMagic) throw InputError("railyardd did not write this file");
  int version = 0;
  line.read(version);
  if (version > kMemoryVersion) {
    throw InputError(fmt::format("version {} is newer than this program reads", version));
  }
  return version;
}

void read_cable_detail(std::string_view kind, MemoryLine& line, CableHistory& history) {
  if (kind == "loss") return line.read(history.losses.emplace_back());
  bool second_end = false;
  line.read(second_end);
  CounterTrend& trend = history.trends[second_end];
  if (kind == "reading" || kind == "wide") {
    trend.last = {.wide = kind == "wide"};
    // Old errors in the counters that version 1 lacks must not seem new.
    trend.last->counts.fill(kUnreadCount);
    return line.read(trend.last->counts);
  }
  if (kind == "stuck") return line.read(trend.stuck);
  if (kind == "rising") return line.read(trend.rising_until);
  if (kind != "rise") throw InputError("unknown kind of line");
  CounterRise& rise = trend.rises.emplace_back();
  line.read(rise.at, rise.amounts);
}

// `cable` is the one that the lines of detail belong to.
void read_memory_line(MemoryLine line, SweepHistory& memory, CableHistory*& cable) {
  const std::string_view kind = line.word();
  if (kind == "sweep") {
    line.read(memory.saved_at, memory.held.count, memory.held.lost, memory.next_counter);
    // Release 0.2 neither writes nor reads it.
    if (line.has_more()) line.read(memory.repaired_to);
  } else if (kind == "node") {
    memory.slurm_nodes.push_back({std::string(line.word()), std::string(line.word())});
  } else if (kind == "cable") {
    Cable ends;
    for (CableEnd& end : ends) line.read(end.device, end.port, end.port_guid);
    cable = &memory.cables.try_emplace(memory.cables.end(), ends)->second;
    line.read(cable->up, cable->damped_until);
  } else if (cable != nullptr) {
    read_cable_detail(kind, line, *cable);
  } else {
    throw InputError("unknown kind of line");
  }
}

}  // namespace

std::string to_memory_text(const SweepHistory& memory) {
  std::string text =
      fmt::format("{} {}\nsweep {} {} {} {}", kMemoryMagic, kMemoryVersion, memory.saved_at,
                  memory.held.count, memory.held.lost, memory.next_counter);
  text += memory.repaired_to == 0 ? "\n" : fmt::format(" {}\n", memory.repaired_to);
  for (const NodeNames& node : memory.slurm_nodes) {
    text += fmt::format("node {} {}\n", node.name, node.hostname);
  }
  for (const auto& [cable, history] : memory.cables) append_cable(text, cable, history);
  return text + "end\n";
}

SweepHistory parse_memory(std::string_view text, const std::string& origin) {
  SweepHistory memory;
  CableHistory* cable = nullptr;
  std::optional<int> version;
  for (std::size_t number = 1; !text.empty(); ++number) {
    const std::string_view line = trim(take_line(text));
    if (line.empty()) continue;
    if (version && line == "end") return memory;
    try {
      if (version) {
        read_memory_line({line, *version}, memory, cable);
      } else {
        version = read_header({line, kMemoryVersion});
      }
    } catch (const InputError& error) {
      throw InputError(fmt::format("{}:{}: {}", origin, number, error.what()));
    }
  }
  throw InputError(origin + ": the file is incomplete");
}

}  // namespace railyard
