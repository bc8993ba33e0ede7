// From each node's word on its NVLink fabric to the map's domains.

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <map>
#include <set>

#include "topo/infer/affinity.h"
#include "topo/infer/survey.h"

namespace railyard::inference {
namespace {

/// One for each node of the map.
struct Tray {
  NvlinkReport report;
  /// The id of its domain in the last map.
  std::string before;
  /// The last map had it as gone from its rack's domain.
  bool had_left = false;
  /// Its report says nothing of its domain today.
  bool silent = false;
};

bool concerns_nvlink(const InferInput& input) {
  const auto has_news = [](const Inventory& inventory) {
    return !inventory.nvlink.domain.empty() || inventory.nvlink.state > NvlinkState::Sound;
  };
  return !input.nvlink.empty() || (input.previous != nullptr && !input.previous->domains.empty()) ||
         std::ranges::any_of(input.inventories, has_news);
}

std::vector<Tray> list_trays(const InferInput& input, const RailMap& map) {
  std::vector<Tray> trays(map.nodes.size());
  const NodeIndex index(map);
  Tray unmapped;
  const auto tray = [&](const std::string& name) -> Tray& {
    const std::optional<NodeId> node = index.find(name);
    return node ? trays[index_of(*node)] : unmapped;
  };
  for (const Inventory& each : input.inventories) tray(each.node).report = each.nvlink;
  for (const NamedNvlinkReport& each : input.nvlink) {
    if (each.report.state != NvlinkState::Unknown) tray(each.node).report = each.report;
  }
  if (input.previous != nullptr) {
    for (const Node& node : input.previous->nodes) {
      if (const auto domain = node.domain) tray(node.name).before = input.previous->at(*domain).id;
    }
    for (const Finding& finding : input.previous->findings) {
      if (finding.kind == FindingKind::NvlinkLeftDomain) tray(finding.node).had_left = true;
    }
  }
  const auto is_down = [](const RailPort& port) { return port.health == Health::Down; };
  for (std::size_t i = 0; i < trays.size(); ++i) {
    NvlinkReport& report = trays[i].report;
    // The inventory of a node that is powered down is an old one.
    if (!trays[i].before.empty() && std::ranges::all_of(map.nodes[i].ports, is_down)) report = {};
    trays[i].silent = report.state == NvlinkState::Unknown ||
                      (report.state >= NvlinkState::Unhealthy && report.domain.empty()) ||
                      report.state >= NvlinkState::Unregistered;
  }
  return trays;
}

/// By each id of the last map, today's. It changes where none of the domain's nodes reports it any
/// more and most report a new one, as after a reset of the rack's NVLink switches.
std::map<std::string, std::string> successors_of(std::span<const Tray> trays) {
  std::map<std::string, Tally<std::string>> reported;
  for (const Tray& tray : trays) {
    if (tray.before.empty()) continue;
    Tally<std::string>& votes = reported[tray.before];
    if (!tray.report.domain.empty()) votes.add(tray.report.domain);
  }
  std::map<std::string, std::string> successors;
  for (const auto& [id, votes] : reported) {
    const bool lives_on = votes.count(id) > 0 || reported.contains(votes.winner(id));
    successors[id] = lives_on ? id : votes.winner();
  }
  return successors;
}

void name_domains(const RailMap* previous, const std::map<std::string, std::string>& successors,
                  std::vector<NvlinkDomain>& domains) {
  std::map<std::string, std::string> kept;
  std::set<std::string> taken;
  for (std::size_t i = 0; previous != nullptr && i < previous->domains.size(); ++i) {
    const NvlinkDomain& old = previous->domains[i];
    const auto successor = successors.find(old.id);
    kept.emplace(successor == successors.end() ? old.id : successor->second, old.name);
    taken.insert(old.name);
  }
  std::size_t number = 0;
  for (NvlinkDomain& domain : domains) {
    domain.name = kept[domain.id];
    while (domain.name.empty()) {
      std::string name = fmt::format("nvl{}", number++);
      if (!taken.contains(name)) domain.name = std::move(name);
    }
  }
}

Finding tray_finding(const std::string& node, FindingKind kind, const std::string& fault) {
  std::string repair(facts_of(kind).repair);
  repair.pop_back();
  repair.front() = static_cast<char>(std::tolower(repair.front()));
  return {.kind = kind,
          .message = fmt::format("{}{}; {}", node.empty() ? "the node" : node, fault, repair),
          .node = node};
}

void mark_tray(Node& node, Finding finding, RailMap& map) {
  node.nvlink = std::max(node.nvlink, facts_of(finding.kind).health);
  map.findings.push_back(std::move(finding));
}

/// What ties a tray to its rack, most trusted first. Each may be empty.
std::array<std::string, 3> rack_signs(const Tray& tray) {
  const std::string& id = tray.report.domain;
  return {tray.report.chassis, tray.before, id.substr(0, id.find('.'))};
}

/// A tray that is alone in its domain or in none, while most of its rack shares one. A rack that is
/// partitioned into several domains on purpose has no such tray.
void report_lone_trays(std::span<const Tray> trays, RailMap& map) {
  std::vector<std::size_t> sizes(map.domains.size());
  std::map<std::pair<std::size_t, std::string>, Tally<DomainId>> racks;
  for (std::size_t i = 0; i < trays.size(); ++i) {
    const std::optional<DomainId> domain = map.nodes[i].domain;
    if (!domain) continue;
    ++sizes[index_of(*domain)];
    const auto signs = rack_signs(trays[i]);
    for (std::size_t sign = 0; sign < signs.size(); ++sign) {
      if (!signs[sign].empty()) racks[{sign, signs[sign]}].add(*domain);
    }
  }
  for (std::size_t i = 0; i < trays.size(); ++i) {
    const std::optional<DomainId> own = map.nodes[i].domain;
    if (trays[i].silent || (own && sizes[index_of(*own)] > 1)) continue;
    std::string home;
    const auto signs = rack_signs(trays[i]);
    for (std::size_t sign = 0; sign < signs.size() && home.empty(); ++sign) {
      const auto rack = racks.find({sign, signs[sign]});
      if (rack == racks.end()) continue;
      const DomainId usual = rack->second.winner();
      const std::size_t votes = rack->second.count(usual);
      if (votes > 1 && is_half_or_more(votes, rack->second.total()))
        home = " " + map.at(usual).name;
    }
    if (home.empty() && !trays[i].had_left) continue;
    const std::string fault = fmt::format(" has left its rack's NVLink domain{}, and is {}", home,
                                          own ? "alone in " + map.at(*own).id : "in none");
    mark_tray(map.nodes[i], tray_finding(map.nodes[i].name, FindingKind::NvlinkLeftDomain, fault),
              map);
  }
}

}  // namespace

std::optional<Finding> nvlink_finding(const std::string& node, const NvlinkReport& report) {
  constexpr std::pair<FindingKind, const char*> kFaults[] = {
      {FindingKind::NvlinkDegraded, " has degraded NVLink"},
      {FindingKind::NvlinkUnhealthy, " has an unhealthy NVLink fabric"},
      {FindingKind::NvlinkUnregistered, " has not finished registering with its NVLink fabric"},
      {FindingKind::NvlinkGpusDisagree, "'s GPUs disagree on their NVLink domain"}};
  if (report.state < NvlinkState::Degraded) return std::nullopt;
  const auto& [kind, fault] = kFaults[index_of(report.state) - index_of(NvlinkState::Degraded)];
  return tray_finding(node, kind, fault + (report.detail.empty() ? "" : ": " + report.detail));
}

void assign_domains(const InferInput& input, RailMap& map) {
  if (!concerns_nvlink(input)) return;
  const std::vector<Tray> trays = list_trays(input, map);
  const std::map<std::string, std::string> successors = successors_of(trays);
  std::map<std::string, DomainId> numbers;
  for (std::size_t i = 0; i < trays.size(); ++i) {
    const Tray& tray = trays[i];
    const bool remembered = tray.silent && !tray.before.empty();
    const std::string& id = remembered ? successors.at(tray.before) : tray.report.domain;
    if (id.empty()) continue;
    const auto [entry, is_new] = numbers.emplace(id, static_cast<DomainId>(map.domains.size()));
    if (is_new) map.domains.push_back({.id = id});
    map.nodes[i].domain = entry->second;
  }
  name_domains(input.previous, successors, map.domains);
  for (std::size_t i = 0; i < trays.size(); ++i) {
    if (auto finding = nvlink_finding(map.nodes[i].name, trays[i].report)) {
      mark_tray(map.nodes[i], std::move(*finding), map);
    }
  }
  report_lone_trays(trays, map);
}

}  // namespace railyard::inference
