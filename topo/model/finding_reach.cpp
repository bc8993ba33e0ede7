#include "topo/model/finding_reach.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "topo/base/strings.h"
#include "topo/model/map_queries.h"

namespace railyard {
namespace {

/// Of a port's bandwidth, by the Health that a finding gives it.
constexpr double kShareLost[] = {0.25, 0.5, 0.75, 1, 1};
/// A miscabled node keeps its bandwidth, but takes longer paths.
constexpr double kHarmOfMiscabling = 0.5;
/// Only some of a node's traffic leaves its leaf.
constexpr double kShareOnUplinks = 0.5;

double share_lost(const Finding& finding) {
  return kShareLost[index_of(facts_of(finding.kind).health)];
}

}  // namespace

std::string id_of(const Finding& finding) {
  const bool located = finding.port || !finding.hca.empty();
  const std::string key = fmt::format(
      "{}\n{}\n{}\n{}\n{}\n{}\n{}", to_string(finding.kind), finding.node, finding.hca,
      finding.switch_name, finding.port.value_or(0), finding.group,
      located && finding.kind != FindingKind::LostUplinks ? "" : finding.message_without_record());
  return fmt::format("{:08x}", stable_hash<std::uint32_t>(key));
}

Finding location_of(const RailMap& map, const Node& node, const RailPort& port) {
  Finding place{.node = node.name, .hca = port.hca};
  if (port.leaf) {
    place.switch_name = map.at(*port.leaf).name;
    place.port = port.leaf_port;
  }
  return place;
}

ReachFinder::ReachFinder(const RailMap& map)
    : map_(map),
      node_ports_(map.switches.size()),
      below_(map.switches.size()),
      uplinks_(map.switches.size()) {
  for (std::size_t i = 0; i < map.switches.size(); ++i) {
    switches_.emplace(map.switches[i].name, static_cast<SwitchId>(i));
    longest_switch_name_ = std::max(longest_switch_name_, map.switches[i].name.size());
  }
  for (std::size_t i = 0; i < map.nodes.size(); ++i) {
    nodes_.emplace(map.nodes[i].name, static_cast<NodeId>(i));
    for (const RailPort& port : map.nodes[i].ports) {
      if (port.leaf) node_ports_[index_of(*port.leaf)].push_back({static_cast<NodeId>(i), &port});
    }
  }
  for (const Trunk& trunk : map.trunks) {
    for (const auto& [own, peer] : {std::pair(trunk.a, trunk.b), std::pair(trunk.b, trunk.a)}) {
      if (map.at(peer).tier < map.at(own).tier) {
        below_[index_of(own)].push_back(peer);
      } else {
        uplinks_[index_of(own)] += trunk.cables;
      }
    }
  }
}

FindingReach ReachFinder::over(const std::vector<NodePort>& ports, Exposure exposure, double harm) {
  FindingReach reach{.exposure = exposure, .harm = harm};
  for (const NodePort& each : ports) {
    reach.nodes.push_back(each.node);
    reach.rails |= rail_bit(each.port->rail) | rail_bit(each.port->cabled_rail);
  }
  std::ranges::sort(reach.nodes);
  reach.nodes.erase(std::unique(reach.nodes.begin(), reach.nodes.end()), reach.nodes.end());
  return reach;
}

FindingReach ReachFinder::at_node(const Finding& finding, NodeId id) const {
  const Node& node = map_.at(id);
  std::vector<NodePort> ports;
  const auto take = [&](const auto& wanted) {
    if (!ports.empty()) return;
    for (const RailPort& port : node.ports) {
      if (wanted(port)) ports.push_back({id, &port});
    }
  };
  if (is_miscabling(finding.kind)) {
    take([&](const RailPort& port) { return is_miscabled(map_, node, port); });
  }
  take([&](const RailPort& port) {
    return port.leaf && map_.at(*port.leaf).name == finding.switch_name &&
           port.leaf_port == finding.port;
  });
  take([&](const RailPort& port) { return !port.hca.empty() && port.hca == finding.hca; });
  if (facts_of(finding.kind).health != Health::Ok && !is_of_nvlink(finding.kind)) {
    take([](const RailPort& port) { return port.health != Health::Ok; });
  }
  take([](const RailPort&) { return true; });
  const bool of_a_gpu = finding.kind == FindingKind::PcieLinkDegraded && finding.hca.empty();
  const double harm = is_miscabling(finding.kind)
                          ? kHarmOfMiscabling
                          : share_lost(finding) * static_cast<double>(of_a_gpu ? 1 : ports.size());
  return over(ports, of_a_gpu ? Exposure::Node : Exposure::Port, harm);
}

std::vector<ReachFinder::NodePort> ReachFinder::ports_below(SwitchId top) const {
  std::vector<NodePort> ports;
  std::vector<bool> seen(node_ports_.size());
  for (std::vector<SwitchId> next{top}; !next.empty();) {
    const std::size_t own = index_of(next.back());
    next.pop_back();
    if (seen[own]) continue;
    seen[own] = true;
    ports.insert(ports.end(), node_ports_[own].begin(), node_ports_[own].end());
    next.insert(next.end(), below_[own].begin(), below_[own].end());
  }
  return ports;
}

std::vector<ReachFinder::NodePort> ReachFinder::ports_in_subnet_of(SwitchId id) const {
  const std::vector<std::uint32_t> subnets = SwitchGraph(map_).subnets();
  std::vector<NodePort> ports;
  for (std::size_t i = 0; i < subnets.size(); ++i) {
    if (subnets[i] != subnets[index_of(id)]) continue;
    ports.insert(ports.end(), node_ports_[i].begin(), node_ports_[i].end());
  }
  return ports;
}

FindingReach ReachFinder::at_switch(const Finding& finding, SwitchId id) const {
  const FindingKind kind = finding.kind;
  const bool of_subnet = kind == FindingKind::InactiveSubnet || kind == FindingKind::MissingSubnet;
  const std::vector<NodePort> ports = of_subnet ? ports_in_subnet_of(id) : ports_below(id);
  const auto count = static_cast<double>(ports.size());
  if (kind == FindingKind::MissingSwitch) {
    return ports.empty() ? at_group(finding) : over(ports, Exposure::Spines, count * kShareLost[0]);
  }
  const Health mark = facts_of(kind).health;
  const bool marks_its_ports = !finding.port && mark != Health::Ok &&
                               std::ranges::all_of(ports, [mark](const NodePort& each) {
                                 return each.port->health >= mark;
                               });
  if (of_subnet || kind == FindingKind::MissingLeaf || marks_its_ports) {
    return over(ports, Exposure::Port, count * share_lost(finding));
  }
  const double working = uplinks_[index_of(id)];
  double lost = share_lost(finding) * (finding.port ? 1 : std::max(working, 1.0));
  if (kind == FindingKind::LostUplinks) lost = std::max<double>(finding.cables.size(), 1);
  const double designed =
      std::max(kind == FindingKind::LostUplinks ? working + lost : working, 1.0);
  // Above the leaves, many switches share the ports below them.
  const double ports_per_cable = map_.at(id).tier == 1 ? count / designed : 1;
  return over(ports, Exposure::Uplinks, lost * ports_per_cable * kShareOnUplinks);
}

// Where a missing spine was is not known, so it may matter to any job that leaves its group.
FindingReach ReachFinder::at_group(const Finding& finding) const {
  const bool of_a_spine = finding.kind == FindingKind::MissingSwitch;
  std::vector<NodePort> ports;
  for (const Group& group : map_.groups) {
    if (!of_a_spine && group.name != finding.group) continue;
    for (const NodeId id : group.nodes) {
      for (const RailPort& port : map_.at(id).ports) {
        const bool lacks_leaf =
            !leaf_of(map_, group, port.rail, port.plane) &&
            (finding.hca.empty() || port.hca.empty() || port.hca == finding.hca);
        if (lacks_leaf || finding.kind != FindingKind::MissingLeaf) ports.push_back({id, &port});
      }
    }
  }
  if (of_a_spine) return over(ports, Exposure::Spines, kShareOnUplinks);
  return over(ports, Exposure::Port, static_cast<double>(ports.size()) * share_lost(finding));
}

FindingReach ReachFinder::reach_of(const Finding& finding) const {
  const auto node = nodes_.find(finding.node);
  const auto device = switches_.find(finding.switch_name);
  const bool is_note = facts_of(finding.kind).severity == FindingSeverity::Note;
  FindingReach reach;
  if (node != nodes_.end()) {
    reach = at_node(finding, node->second);
  } else if (!finding.node.empty()) {
    reach.harm = static_cast<double>(map_.rails.size()) * share_lost(finding);
  } else if (!is_note) {
    reach = device != switches_.end() ? at_switch(finding, device->second) : at_group(finding);
  }
  // No job meets a fault between its episodes.
  if (is_note || finding.kind == FindingKind::RecurringFault)
    return {.nodes = std::move(reach.nodes), .rails = reach.rails};
  return reach;
}

std::vector<std::string> ReachFinder::switches_of(const Finding& finding) const {
  std::set<std::string_view> names{finding.switch_name};
  for (const LostCable& cable : finding.cables) names.insert(cable.peer);
  // A message lists only the first few of a node's cables.
  if (const auto found = nodes_.find(finding.node);
      found != nodes_.end() && is_miscabling(finding.kind)) {
    const Node& node = map_.at(found->second);
    for (const RailPort& port : node.ports) {
      if (is_miscabled(map_, node, port)) names.insert(map_.at(*port.leaf).name);
    }
  }
  // A name may hold blanks and punctuation, so at each word the longest one counts.
  const std::string_view text = finding.message;
  for (std::size_t from = 0; from < text.size(); ++from) {
    if (from > 0 && text[from - 1] != ' ') continue;
    for (std::size_t to = std::min(text.size(), from + longest_switch_name_); to > from; --to) {
      const bool ends_word =
          to == text.size() || std::string_view(" ,;:)'").find(text[to]) != std::string_view::npos;
      if (!ends_word || !switches_.contains(text.substr(from, to - from))) continue;
      names.insert(text.substr(from, to - from));
      from = to;
      break;
    }
  }
  names.erase("");
  return {names.begin(), names.end()};
}

}  // namespace railyard
