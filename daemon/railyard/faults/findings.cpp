#include "daemon/railyard/faults/findings.h"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "topo/base/error.h"
#include "topo/base/hostlist.h"
#include "topo/base/strings.h"
#include "topo/config/config.h"
#include "topo/model/map_queries.h"
#include "topo/store/printed_json.h"

namespace railyard {
namespace {

/// Two switches may well lose a cable to the same one by chance.
constexpr std::size_t kLeastForACause = 3;

std::set<std::string> far_ends(const Finding& finding) {
  std::set<std::string> peers;
  for (const LostCable& cable : finding.cables) {
    if (!cable.peer.empty()) peers.insert(cable.peer);
  }
  return peers;
}

void name_causes(std::vector<ListedFinding>& findings) {
  std::map<std::string, std::size_t> explained;
  for (const ListedFinding& each : findings) {
    for (const std::string& peer : far_ends(each.finding)) ++explained[peer];
  }
  std::map<std::string_view, double> harm;
  for (ListedFinding& each : findings) {
    for (const std::string& peer : far_ends(each.finding)) {
      if (explained[peer] >= kLeastForACause) each.causes.push_back(peer);
    }
    std::ranges::stable_sort(each.causes, std::greater(),
                             [&](const std::string& peer) { return explained[peer]; });
    harm[each.cause()] += each.harm;
  }
  for (ListedFinding& each : findings)
    each.shared_harm = each.causes.empty() ? each.harm : harm[each.cause()];
}

/// An Ethernet port without a cable shows no name, so it gets the name that this port has on
/// another switch of its tier.
std::string lost_port_word(const RailMap& map, const std::string& name, std::uint16_t port) {
  const auto own = std::ranges::find(map.switches, name, &Switch::name);
  if (own == map.switches.end()) return std::to_string(port);
  const auto names_it = [&](const Switch& device) {
    return device.tier == own->tier &&
           std::ranges::binary_search(device.port_names, port, {}, &PortName::number);
  };
  const auto lender = names_it(*own) ? own : std::ranges::find_if(map.switches, names_it);
  return port_word((lender == map.switches.end() ? own : lender)->port_names, port);
}

std::set<FindingKind> kinds_named(const std::vector<std::string>& lists) {
  std::set<FindingKind> kinds;
  for (const std::string& list : lists) {
    for (const std::string_view word : split(list, ", ")) {
      const FindingKind kind = finding_kind_named(to_lower(word));
      if (to_string(kind) != to_lower(word)) {
        throw InputError(fmt::format("--kind: there is no kind '{}'; give such as missing_rail",
                                     printable(word)));
      }
      kinds.insert(kind);
    }
  }
  return kinds;
}

}  // namespace

std::vector<ListedFinding> list_findings(const RailMap& map, const FaultLog& log,
                                         const Marks& marks, std::int64_t now) {
  if (map.findings.empty()) return {};
  std::map<std::string_view, std::int64_t> first_seen;
  for (const FaultRecord& fault : log) {
    if (fault.cleared_at == 0) first_seen.emplace(fault.id, fault.first_seen);
  }
  const ReachFinder finder(map);
  std::vector<ListedFinding> findings;
  for (const Finding& finding : map.findings) {
    const FindingReach reach = finder.reach_of(finding);
    ListedFinding each{record_of(map, finding, reach, map.scanned_at), names_of(map, reach.nodes),
                       reach.nodes, finder.switches_of(finding)};
    if (each.nodes.empty() && !finding.node.empty()) each.nodes = {finding.node};
    if (first_seen.contains(each.id)) each.first_seen = first_seen[each.id];
    if (const Silence* silence = marks.silence_of(each.id, now)) each.silence = *silence;
    each.harm = reach.harm;
    findings.push_back(std::move(each));
  }
  name_causes(findings);
  std::ranges::stable_sort(findings, std::greater(), [](const ListedFinding& each) {
    return std::tuple(facts_of(each.finding.kind).severity, each.shared_harm, each.cause(),
                      each.harm);
  });
  return findings;
}

std::vector<ListedFinding> cleared_findings(const RailMap& map, const FaultLog& log,
                                            std::int64_t since) {
  const ReachFinder finder(map);
  std::vector<ListedFinding> findings;
  for (const FaultRecord& fault : log) {
    if (fault.cleared_at == 0 || fault.cleared_at < since) continue;
    ListedFinding& each = findings.emplace_back(ListedFinding{fault});
    each.switches = finder.switches_of(fault.finding);
    try {
      each.nodes = expand_hostlist(fault.hosts);
    } catch (const InputError&) {
      each.nodes = {fault.hosts};
    }
  }
  std::ranges::stable_sort(findings, std::greater(), &ListedFinding::cleared_at);
  return findings;
}

FaultLog faults_or_warning(const SiteRecords& site, const RailMap* map) {
  std::vector<std::string> problems;
  FaultLog log = known_faults(site, map, problems);
  for (const std::string& problem : problems) print_warning(problem);
  return log;
}

void FindingFilter::add_to(Command& command) {
  command.option("ID", ids_, "Only the findings with these ids");
  command.option("--severity", severity_, "Only findings that are at least so severe")
      .one_of({kSeverityWords.begin(), kSeverityWords.end()});
  command.option("--kind LIST", kinds_, "Only findings of these kinds");
  command.option("-n,--nodes HOSTLIST", nodes_, "Only findings that affect one of these nodes");
  command.option("--switch NAME", switch_name_, "Only findings at this switch, or that name it");
}

bool FindingFilter::is_given() const {
  return !ids_.empty() || !severity_.empty() || !kinds_.empty() || nodes_ || !switch_name_.empty();
}

std::vector<std::string> FindingFilter::ids() const {
  std::vector<std::string> ids;
  for (const std::string& given : ids_) {
    const std::string& id = ids.emplace_back(to_lower(given));
    if (is_finding_id(id)) continue;
    throw InputError(fmt::format(
        "'{}' is not the ID of a finding, which 'railyard check' shows; a map goes after --map",
        printable(given)));
  }
  return ids;
}

void FindingFilter::apply(std::vector<ListedFinding>& findings) const {
  const std::vector<std::string> wanted_ids = ids();
  const std::set<FindingKind> kinds = kinds_named(kinds_);
  const std::size_t least =
      severity_.empty() ? 0 : match_word(severity_, {kSeverityWords.begin(), kSeverityWords.end()});
  std::set<std::string> nodes;
  for (const std::string& node : expand_hostlist(nodes_.value_or("")))
    nodes.insert(short_host_name(node));
  if (nodes_ && nodes.empty()) throw InputError("--nodes: the host list is empty");
  const auto is_node = [&](const std::string& name) {
    return nodes.contains(short_host_name(name));
  };
  const auto is_switch = [&](const std::string& name) {
    return to_lower(name) == to_lower(switch_name_);
  };
  const auto passes = [&](const ListedFinding& each) {
    const Finding& finding = each.finding;
    return (wanted_ids.empty() || std::ranges::count(wanted_ids, each.id) > 0) &&
           index_of(facts_of(finding.kind).severity) >= least &&
           (kinds.empty() || kinds.contains(finding.kind)) &&
           (nodes.empty() || std::ranges::any_of(each.nodes, is_node)) &&
           (switch_name_.empty() || std::ranges::any_of(each.switches, is_switch));
  };
  std::erase_if(findings, std::not_fn(passes));
  // Whoever asks about one cause should not be sent to another.
  for (ListedFinding& each : findings) {
    if (std::ranges::any_of(each.causes, is_switch))
      std::erase_if(each.causes, std::not_fn(is_switch));
  }
}

std::string CommonCause::sentence() const {
  return fmt::format(
      "{} is the likely cause of {}: each lacks a cable to it. Check that switch and its ports "
      "before the cables.",
      switch_name, count_of(switches.size(), "finding"));
}

std::string cable_text(const RailMap& map, const Finding& finding, const LostCable& cable) {
  const auto end = [&](const std::string& name, std::optional<std::uint16_t> port) {
    if (name.empty()) return std::string("an unknown switch");
    return port ? name + " port " + lost_port_word(map, name, *port) : "an unknown port of " + name;
  };
  return end(finding.switch_name, cable.port) + " to " + end(cable.peer, cable.peer_port);
}

void add_fault(View& row, const FaultRecord& fault) {
  visit_fields(PrintedFinding{fault.finding}, row);
  row.field("id", fault.id);
  row.nullable("first_seen", fault.first_seen);
  row.nullable("cleared_at", fault.cleared_at);
}

}  // namespace railyard
