// `railyard mark` and `railyard silence`.
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <ctime>
#include <memory>

#include "daemon/common/map_option.h"
#include "daemon/railyard/commands.h"
#include "daemon/railyard/history/options.h"
#include "daemon/railyard/views/activity.h"
#include "topo/base/hostlist.h"
#include "topo/base/process.h"
#include "topo/base/table.h"
#include "topo/config/config_keys.h"
#include "topo/history/users.h"
#include "topo/json/json.h"
#include "topo/model/map_queries.h"

namespace railyard {
namespace {

constexpr std::size_t kLongestReason = 500;

struct RemarkOptions {
  MapOption map;
  std::optional<std::string> reason;
  bool clear = false;
  bool json = false;
};

struct MarkOptions : RemarkOptions {
  std::string nodes;
  std::string hca;
};

struct SilenceOptions : RemarkOptions {
  FilterOptions filter;
  std::optional<std::string> length;
  std::optional<std::string> until;
};

void add_remark_options(Command& command, RemarkOptions& options, const std::string& clearing) {
  options.map.add_to(command);
  command.option("--reason", options.reason, "Why, for whoever sees it next").value_name("TEXT");
  command.flag("--clear", options.clear, clearing);
  command.flag("--json", options.json, "List as JSON");
}

void require_admin(const SiteRecords& site) {
  if (site.is_admin()) return;
  throw InputError("only root and SlurmUser may mark a port or silence a finding");
}

Remark remark_of(const RemarkOptions& options) {
  const std::string reason(trim(options.reason.value_or("")));
  if (reason.empty()) throw InputError("say why with --reason TEXT, or give --clear");
  if (reason.size() > kLongestReason) {
    throw InputError(fmt::format("--reason is over the limit of {} bytes", kLongestReason));
  }
  const std::string caller = variable("SUDO_USER");
  return {reason, caller.empty() ? user_name(geteuid()) : caller, std::time(nullptr)};
}

// `subjects` has the cells that say what each remark is about, under a heading for each.
void print_remarks(const RemarkOptions& options, const std::string& list, TextRows subjects,
                   const std::vector<Remark>& remarks, Json::Value entries) {
  subjects[0].insert(subjects[0].end(), {"SINCE", "BY", "REASON"});
  for (Json::ArrayIndex i = 0; i < remarks.size(); ++i) {
    const auto& [reason, by, at] = remarks[i];
    subjects[i + 1].insert(subjects[i + 1].end(), {to_utc_text(at), by, reason});
    entries[i]["since"] = at;
    entries[i]["by"] = by;
    entries[i]["reason"] = reason;
  }
  Json::Value root;
  root[list] = std::move(entries);
  const std::string table =
      remarks.empty() ? "There are no " + list + ".\n" : render_table(subjects);
  fmt::print("{}", options.json ? to_json_text(root) : table);
}

void list_marks(const MarkOptions& options) {
  TextRows rows{{"NODE", "HCA"}};
  std::vector<Remark> remarks;
  Json::Value entries = Json::arrayValue;
  for (const PortMark& mark : load_marks(options.map.records().mark_folders()).ports) {
    rows.push_back({mark.node, mark.port});
    remarks.push_back(mark.remark);
    Json::Value& entry = entries.append(Json::objectValue);
    entry["node"] = mark.node;
    entry["hca"] = mark.port;
  }
  print_remarks(options, "marks", std::move(rows), remarks, std::move(entries));
}

std::vector<PortMark> ports_named(const RailMap& map, const MarkOptions& options) {
  std::vector<PortMark> ports;
  for (const NodeId id : require_nodes(map, options.nodes)) {
    const Node& node = map.at(id);
    const std::size_t before = ports.size();
    std::vector<std::string> words;
    for (const RailPort& port : node.ports) {
      const std::string& word = words.emplace_back(port_word(map, port));
      const bool named = options.hca == port.hca || options.hca == map.at(port.rail).name ||
                         options.hca == fmt::format("{}:{}", port.hca, port.hca_port);
      if (named) ports.push_back({node.name, word});
    }
    if (ports.size() > before) continue;
    throw InputError(printable(fmt::format("{} has no rail port {}; it has {}", node.name,
                                           options.hca, fmt::join(words, ", "))));
  }
  return ports;
}

// A node or an HCA that has left the map can still be cleared, by the names that it was marked by.
std::vector<PortMark> ports_to_clear(const MarkOptions& options, const Marks& marks) {
  std::vector<PortMark> ports;
  for (const std::string& node : expand_hostlist(options.nodes))
    ports.push_back({node, options.hca});
  try {
    std::ranges::move(ports_named(options.map.load(), options), std::back_inserter(ports));
  } catch (const InputError&) {
    const auto is_marked = [&](const PortMark& mark) {
      return mark.port == options.hca && std::ranges::count(ports, mark.node, &PortMark::node) > 0;
    };
    if (std::ranges::none_of(marks.ports, is_marked)) throw;
  }
  return ports;
}

ExitStatus run_mark(const MarkOptions& options) {
  if (options.nodes.empty() && !options.clear && !options.reason) {
    list_marks(options);
    return ExitStatus::Fine;
  }
  if (options.hca.empty()) throw InputError("name a node and an HCA, such as gpu01 mlx5_3");
  const SiteRecords site = options.map.records();
  require_admin(site);
  const Remark remark = options.clear ? Remark{} : remark_of(options);
  const std::vector<PortMark> ports = options.clear
                                          ? ports_to_clear(options, load_marks(site.mark_folders()))
                                          : ports_named(options.map.load(), options);
  std::string said;
  change_marks(site.mark_folders(), [&](Marks& marks) {
    for (const PortMark& port : ports) {
      const std::size_t removed = std::erase_if(marks.ports, [&](const PortMark& mark) {
        return mark.node == port.node && mark.port == port.port;
      });
      if (!options.clear) marks.ports.push_back({port.node, port.port, remark});
      if (options.clear && removed == 0) continue;
      said +=
          printable(fmt::format("{} {} is {}.", port.node, port.port,
                                options.clear ? "no longer marked" : "out of use for new jobs"));
      said += '\n';
    }
  });
  fmt::print("{}", said.empty() ? "No such port was marked; 'railyard mark' lists them.\n" : said);
  return ExitStatus::Fine;
}

void list_silences(const SilenceOptions& options, std::int64_t now) {
  TextRows rows{{"ID", "KIND", "UNTIL"}};
  std::vector<Remark> remarks;
  Json::Value entries = Json::arrayValue;
  for (const Silence& silence : load_marks(options.map.records().mark_folders()).silences) {
    if (silence.until <= now) continue;
    rows.push_back({silence.id, silence.kind, to_utc_text(silence.until)});
    remarks.push_back(silence.remark);
    Json::Value& entry = entries.append(Json::objectValue);
    entry["id"] = silence.id;
    entry["kind"] = silence.kind;
    entry["until"] = silence.until;
  }
  print_remarks(options, "silences", std::move(rows), remarks, std::move(entries));
}

std::int64_t expiry_of(const SilenceOptions& options, std::int64_t now) {
  if (options.length.has_value() == options.until.has_value()) {
    throw InputError("say how long with either --for, such as --for 7d, or --until DATE");
  }
  std::int64_t until = options.until ? parse_moment("--until", *options.until, now) : now;
  try {
    if (options.length) until += parse_seconds(*options.length);
  } catch (const InputError& error) {
    throw InputError(fmt::format("--for: {}", error.what()));
  }
  if (until <= now) throw InputError("the silence must end in the future");
  return until;
}

ExitStatus run_silence(const SilenceOptions& options) {
  const std::int64_t now = std::time(nullptr);
  if (!options.filter.any() && !options.clear && !options.reason) {
    list_silences(options, now);
    return ExitStatus::Fine;
  }
  if (!options.filter.any())
    throw InputError("name findings by their ID, or with --kind or the like");
  require_admin(options.map.records());
  const TodoFilter filter = options.filter.filter();
  const Silence given =
      options.clear ? Silence{}
                    : Silence{.until = expiry_of(options, now), .remark = remark_of(options)};
  const MarkedMap site = options.map.load_marked();
  std::vector<Todo> todos = todos_of(site.map, {}, {}, now);
  std::erase_if(todos, [&filter](const Todo& todo) { return !filter.passes(todo); });
  const auto id_of_todo = [](const Todo& todo) { return todo.fault.id; };
  for (const std::string& id : filter.ids) {
    if (options.clear || std::ranges::count(todos, id, id_of_todo) > 0) continue;
    throw InputError(fmt::format("there is no finding {}; 'railyard check' lists them", id));
  }
  if (todos.empty() && !options.clear) throw InputError("no finding matches; see 'railyard check'");
  std::size_t removed = 0;
  change_marks(site.records.mark_folders(), [&](Marks& marks) {
    removed = std::erase_if(marks.silences, [&](const Silence& silence) {
      return std::ranges::count(filter.ids, silence.id) +
                 std::ranges::count(todos, silence.id, id_of_todo) >
             0;
    });
    if (options.clear) return;
    for (const Todo& todo : todos) {
      marks.silences.push_back(
          {todo.fault.id, to_string(todo.fault.finding.kind), given.until, given.remark});
    }
  });
  if (options.clear) {
    fmt::print("Ended {}.\n", count_of(removed, "silence"));
  } else {
    fmt::print("Silenced {} until {}:\n{}", count_of(todos.size(), "finding"),
               to_utc_text(given.until), todo_rows(todos));
  }
  return ExitStatus::Fine;
}

}  // namespace

void add_mark_commands(Command& program) {
  const auto marking = std::make_shared<MarkOptions>();
  Command mark = program.subcommand("mark", "Take a port out of use by hand, or list the marks");
  mark.option("NODE", marking->nodes, "A node, or a host list");
  mark.option("HCA", marking->hca, "Such as mlx5_3, mlx5_3:2 or rail3");
  add_remark_options(mark, *marking, "Put the port back");
  mark.action([marking] { return run_mark(*marking); });

  const auto silencing = std::make_shared<SilenceOptions>();
  Command silence =
      program.subcommand("silence", "Set known findings aside for a time, or list the silences");
  silencing->filter.add_to(silence);
  silence.option("--for", silencing->length, "For so long, such as 12h or 7d").value_name("TIME");
  silence.option("--until", silencing->until, "Until this date and time").value_name("DATE");
  add_remark_options(silence, *silencing, "End the silence now");
  silence.action([silencing] { return run_silence(*silencing); });
}

}  // namespace railyard
