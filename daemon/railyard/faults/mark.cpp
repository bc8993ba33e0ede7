// `railyard mark`, `railyard silence` and `railyard repaired`.
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <ctime>

#include "daemon/railyard/commands.h"
#include "daemon/railyard/faults/findings.h"
#include "daemon/railyard/views/activity.h"
#include "topo/base/error.h"
#include "topo/base/hostlist.h"
#include "topo/base/process.h"
#include "topo/base/strings.h"
#include "topo/config/config.h"
#include "topo/history/recurrence.h"
#include "topo/model/map_queries.h"
#include "topo/store/printed_json.h"

namespace railyard {
namespace {

constexpr std::size_t kLongestReason = 500;

struct RemarkOptions {
  MapOption map;
  std::optional<std::string> reason;
  bool clear = false;
  ViewStyle style;
};

struct MarkOptions : RemarkOptions {
  std::string nodes;
  std::string hca;
};

struct SilenceOptions : RemarkOptions {
  FindingFilter filter;
  std::optional<std::int64_t> length;
  std::optional<std::int64_t> until;
};

void add_remark_options(Command& command, RemarkOptions& options, const std::string& clearing) {
  options.map.add_to(command);
  command.option("--reason TEXT", options.reason, "Why, for whoever sees it next");
  command.flag("--clear", options.clear, clearing);
  command.flag("--json", options.style.json, "List as JSON");
}

void require_admin(const SiteRecords& site,
                   std::string_view deed = "mark a port or silence a finding") {
  if (!site.is_admin()) throw InputError(fmt::format("only root and SlurmUser may {}", deed));
}

Remark remark_of(const RemarkOptions& options, bool needs_reason = true) {
  const std::string reason(trim(options.reason.value_or("")));
  if (reason.empty() && needs_reason)
    throw InputError("say why with --reason TEXT, or give --clear");
  if (reason.size() > kLongestReason) {
    throw InputError(fmt::format("--reason is over the limit of {} bytes", kLongestReason));
  }
  const std::string caller = variable("SUDO_USER");
  return {reason, caller.empty() ? user_name(geteuid()) : caller, std::time(nullptr)};
}

/// `add_subject` says what each of `items` is about.
ExitStatus list_remarks(const ViewStyle& style, const char* member, const auto& items,
                        const auto& add_subject) {
  View view(style);
  view.list(member, items, [&](View& row, const auto& item) {
    add_subject(row, item);
    row.column("SINCE", "since", Time{item.remark.at});
    row.column("BY", "by", item.remark.by);
    row.column("REASON", "reason", Sentence{item.remark.reason});
  });
  if (items.empty()) view.say("There are no {}.", member);
  view.print();
  return ExitStatus::Fine;
}

/// Calls `take` with each node and port that the options name.
void for_ports_named(const RailMap& map, const MarkOptions& options, const auto& take) {
  for (const NodeId id : require_nodes(map, options.nodes)) {
    const Node& node = map.at(id);
    bool any = false;
    std::vector<std::string> words;
    for (const RailPort& port : node.ports) {
      words.push_back(port_word(map, port));
      const bool named = options.hca == port.hca || options.hca == map.at(port.rail).name ||
                         options.hca == fmt::format("{}:{}", port.hca, port.hca_port);
      if (named) take(node, port);
      any |= named;
    }
    if (any) continue;
    throw InputError(printable(fmt::format("{} has no rail port {}; it has {}", node.name,
                                           options.hca, fmt::join(words, ", "))));
  }
}

std::vector<PortMark> ports_named(const RailMap& map, const MarkOptions& options) {
  std::vector<PortMark> ports;
  for_ports_named(map, options, [&](const Node& node, const RailPort& port) {
    ports.push_back({node.name, port_word(map, port)});
  });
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
  const SiteRecords site = options.map.records();
  if (options.nodes.empty() && !options.clear && !options.reason) {
    const Marks marks = load_marks(site.mark_folders());
    return list_remarks(options.style, "marks", marks.ports, [](View& row, const PortMark& mark) {
      row.column("NODE", "node", mark.node);
      row.column("HCA", "hca", mark.port);
    });
  }
  if (options.hca.empty()) throw InputError("name a node and an HCA, such as gpu01 mlx5_3");
  require_admin(site);
  const Remark remark = options.clear ? Remark{} : remark_of(options);
  const std::vector<PortMark> ports = options.clear
                                          ? ports_to_clear(options, load_marks(site.mark_folders()))
                                          : ports_named(options.map.load(), options);
  View view({});
  change_marks(site.mark_folders(), [&](Marks& marks) {
    for (const PortMark& port : ports) {
      const std::size_t removed = std::erase_if(marks.ports, [&](const PortMark& mark) {
        return mark.node == port.node && mark.port == port.port;
      });
      if (!options.clear) {
        marks.ports.push_back({port.node, port.port, remark});
        view.say("{} {} is out of use for new jobs. railyardd tells those that run on it.",
                 port.node, port.port);
      } else if (removed > 0) {
        view.say("{} {} is no longer marked.", port.node, port.port);
      }
    }
  });
  if (view.output().empty()) view.say("No such port was marked; 'railyard mark' lists them.");
  view.print();
  return ExitStatus::Fine;
}

std::int64_t expiry_of(const SilenceOptions& options, std::int64_t now) {
  if (options.length.has_value() == options.until.has_value()) {
    throw InputError("say how long with either --for, such as --for 7d, or --until DATE");
  }
  const std::int64_t until = options.until.value_or(now) + options.length.value_or(0);
  if (until <= now) throw InputError("the silence must end in the future");
  return until;
}

ExitStatus run_silence(const SilenceOptions& options) {
  const std::int64_t now = std::time(nullptr);
  const SiteRecords site = options.map.records();
  if (!options.filter.is_given()) {
    if (options.clear || options.reason)
      throw InputError("name findings by their ID, or with --kind or the like");
    std::vector<Silence> silences = load_marks(site.mark_folders()).silences;
    std::erase_if(silences, [now](const Silence& silence) { return silence.until <= now; });
    return list_remarks(options.style, "silences", silences, [](View& row, const Silence& silence) {
      row.column("ID", "id", silence.id);
      row.column("KIND", "kind", silence.kind);
      row.column("UNTIL", "until", Time{silence.until});
    });
  }
  require_admin(site);
  const std::set<std::string>& ids = options.filter.ids;
  std::vector<ListedFinding> findings = list_findings(options.map.load_marked().map, {}, {}, now);
  options.filter.apply(findings);
  const auto is_listed = [&](const std::string& id) {
    return std::ranges::count(findings, id, &ListedFinding::id) > 0;
  };
  const auto end_silences = [&](Marks& marks) {
    return std::erase_if(marks.silences, [&](const Silence& silence) {
      return is_listed(silence.id) || ids.contains(silence.id);
    });
  };
  if (options.clear) {
    std::size_t ended = 0;
    change_marks(site.mark_folders(), [&](Marks& marks) { ended = end_silences(marks); });
    fmt::print("Ended {}.\n", count_of(ended, "silence"));
    return ExitStatus::Fine;
  }
  const std::int64_t until = expiry_of(options, now);
  const Remark remark = remark_of(options);
  if (const auto id = std::ranges::find_if_not(ids, is_listed); id != ids.end()) {
    throw InputError(fmt::format("there is no finding {}; 'railyard check' lists them", *id));
  }
  if (findings.empty()) throw InputError("no finding matches; see 'railyard check'");
  change_marks(site.mark_folders(), [&](Marks& marks) {
    end_silences(marks);
    for (const ListedFinding& each : findings) {
      marks.silences.push_back({each.id, to_string(each.finding.kind), until, remark});
    }
  });
  fmt::print("Silenced {} until {}:\n", count_of(findings.size(), "finding"), to_utc_text(until));
  View view({.no_header = true});
  view.table(findings, [](View& row, const ListedFinding& each) {
    row.cell("KIND", each.finding.kind);
    row.cell("FAULT", Sentence{each.finding.message});
  });
  view.print();
  return ExitStatus::Fine;
}

/// A finding may have cleared by the time that its repair is told.
std::vector<Finding> places_named(const RailMap& map, const SiteRecords& site,
                                  const MarkOptions& options) {
  std::vector<Finding> places;
  if (!options.hca.empty()) {
    for_ports_named(map, options, [&](const Node& node, const RailPort& port) {
      places.push_back(location_of(map, node, port));
    });
    return places;
  }
  const std::string id = to_lower(options.nodes);
  if (is_finding_id(id) && !NodeIndex(map).find(id)) {
    const FaultLog log = faults_or_warning(site, &map);
    const auto fault = std::ranges::find(log, id, &FaultRecord::id);
    if (fault == log.end())
      throw InputError(
          fmt::format("there is no finding {}; 'railyard check --all' lists them", id));
    if (fault->finding.node.empty() && fault->finding.switch_name.empty()) {
      throw InputError(fmt::format("finding {} is at no one node or switch; name its nodes", id));
    }
    return locations_of(fault->finding);
  }
  if (std::ranges::count(map.switches, options.nodes, &Switch::name) > 0) {
    throw InputError("for a switch, give the ID of its finding; 'railyard check --all' lists them");
  }
  for (const NodeId node : require_nodes(map, options.nodes))
    places.push_back({.node = map.at(node).name});
  return places;
}

/// A cable that has an HCA's name may have moved to another port.
Repair repair_at(const Finding& place, const Remark& remark) {
  if (place.node.empty())
    return {.switch_name = place.switch_name, .port = place.port, .remark = remark};
  if (!place.hca.empty() || !place.port)
    return {.node = place.node, .hca = place.hca, .remark = remark};
  return {
      .node = place.node, .switch_name = place.switch_name, .port = place.port, .remark = remark};
}

std::string name_of(const RailMap& map, const Repair& repair) {
  std::vector<std::string> words{repair.node, repair.hca, repair.switch_name};
  if (const auto own = std::ranges::find(map.switches, repair.switch_name, &Switch::name);
      repair.port && own != map.switches.end()) {
    words.push_back("port " + port_word(own->port_names, *repair.port));
  }
  std::erase(words, "");
  return fmt::to_string(fmt::join(words, " "));
}

/// A repair of a whole switch says nothing of the ports that were marked on its nodes.
void lift_marks(const RailMap& map, const NodeIndex& nodes, const Repair& repair, Marks& marks,
                View& view) {
  const std::optional<NodeId> id = nodes.find(repair.node);
  if (!id) return;
  for (const RailPort& port : map.at(*id).ports) {
    if (!repair.covers(location_of(map, map.at(*id), port))) continue;
    const auto is_its_own = [&](const PortMark& mark) {
      return mark.node == repair.node && mark.names(map, port);
    };
    if (std::erase_if(marks.ports, is_its_own) > 0)
      view.say("{} {} is no longer marked.", repair.node, port_word(map, port));
  }
}

ExitStatus run_repaired(const MarkOptions& options) {
  const SiteRecords site = options.map.records();
  if (options.nodes.empty() && !options.reason) {
    const Marks marks = load_marks(site.mark_folders());
    return list_remarks(options.style, "repairs", marks.repairs,
                        [](View& row, const Repair& repair) {
                          row.column("NODE", "node", repair.node);
                          row.column("HCA", "hca", repair.hca);
                          row.column("SWITCH", "switch", repair.switch_name);
                          row.column("PORT", "port", repair.port);
                        });
  }
  if (options.nodes.empty())
    throw InputError("name a node, a node and an HCA, or the ID of a finding");
  require_admin(site, "record a repair");
  const Remark remark = remark_of(options, false);
  const RailMap map = options.map.load_marked().map;
  const std::vector<Finding> places = places_named(map, site, options);
  const NodeIndex nodes(map);
  View view({});
  change_marks(site.mark_folders(), [&](Marks& marks) {
    for (const Finding& place : places) {
      Repair& repair = marks.repairs.emplace_back(repair_at(place, remark));
      repair.revision = marks.revision;
      view.say("{} starts afresh with the next sweep.", name_of(map, repair));
      lift_marks(map, nodes, repair, marks, view);
    }
  });
  view.print();
  return ExitStatus::Fine;
}

}  // namespace

void add_mark_commands(Command& program) {
  Command mark = program.subcommand("mark", "Take a port out of use by hand, or list the marks");
  MarkOptions& marking = mark.runs(run_mark);
  mark.option("NODE", marking.nodes, "A node, or a host list");
  mark.option("HCA", marking.hca, "Such as mlx5_3, mlx5_3:2 or rail3");
  add_remark_options(mark, marking, "Put the port back");

  Command silence =
      program.subcommand("silence", "Set known findings aside for a time, or list the silences");
  SilenceOptions& silencing = silence.runs(run_silence);
  silencing.filter.add_to(silence);
  silence.parsed("--for TIME", silencing.length, parse_seconds, "For so long, such as 12h or 7d");
  silence.parsed("--until DATE", silencing.until, parse_moment, "Until this date and time");
  add_remark_options(silence, silencing, "End the silence now");

  Command repaired = program.subcommand(
      "repaired", "Start a cable's or node's record afresh, or list the repairs");
  MarkOptions& repairing = repaired.runs(run_repaired);
  repaired.option("NODE", repairing.nodes, "A node, a host list, or the ID of a finding");
  repaired.option("HCA", repairing.hca, "Only this port's cable, such as mlx5_3 or rail3");
  repairing.map.add_to(repaired);
  repaired.option("--reason TEXT", repairing.reason, "What was done, for whoever sees it next");
  repaired.flag("--json", repairing.style.json, "List as JSON");
}

}  // namespace railyard
