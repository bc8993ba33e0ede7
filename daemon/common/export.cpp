#include "daemon/common/export.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <map>
#include <set>
#include <tuple>
#include <unordered_set>

#include "topo/base/hostlist.h"
#include "topo/base/strings.h"
#include "topo/model/finding_reach.h"
#include "topo/model/map_queries.h"

namespace railyard {

Metric::Metric(std::string& text, std::string name, std::string_view help)
    : text_(text), name_(std::move(name)) {
  text_ += fmt::format("# HELP {0} {1}\n# TYPE {0} {2}\n", name_, help,
                       name_.ends_with("_total") ? "counter" : "gauge");
}

void Metric::set(std::string_view labels, double value) {
  text_ += labels.empty() ? fmt::format("{} {}\n", name_, value)
                          : fmt::format("{}{{{}}} {}\n", name_, labels, value);
}

std::string prometheus_label(std::string_view text) {
  std::string quoted = "\"";
  for (const char c : printable(text)) {
    if (c == '"' || c == '\\') quoted += '\\';
    quoted += c;
  }
  return quoted + '"';
}

namespace {

constexpr std::string_view kFaultStyle = R"(, color="#c62828", fillcolor="#ffe3e0", penwidth=2)";

// Graphviz reads escapes such as \N, and entities such as &lt;, inside quoted labels.
std::string dot_text(std::string_view text) {
  constexpr std::size_t kLongest = 60;
  std::string safe;
  for (const char c : printable(text.substr(0, kLongest))) {
    if (c == '"' || c == '\\') safe += '\\';
    safe += c;
    if (c == '&') safe += "amp;";
  }
  return text.size() > kLongest ? safe + "..." : safe;
}

// Switches that are drawn as one box. A real fat tree has thousands of trunks, which no layout
// engine finishes and no one could read, and its spines and cores are interchangeable.
struct SwitchBoxes {
  /// For each switch, the first switch of its box.
  std::vector<std::size_t> first;
  std::vector<std::size_t> sizes;
};

// Above the leaves, switches of one tier share a box when they lead down to the same pods and
// rails. Other shapes are drawn switch by switch.
SwitchBoxes box_switches(const RailMap& map) {
  using Reach = std::set<std::pair<std::uint32_t, std::size_t>>;
  const std::size_t count = map.switches.size();
  SwitchBoxes boxes{std::vector<std::size_t>(count), std::vector<std::size_t>(count)};
  std::vector<Reach> reach(count);
  for (const Group& group : map.groups) {
    for (std::size_t rail = 0; rail < group.leaves.size(); ++rail) {
      if (const auto leaf = group.leaves[rail]) reach[index_of(*leaf)].emplace(group.pod, rail);
    }
  }
  const bool is_tree = std::ranges::all_of(map.fabrics, [](const Fabric& fabric) {
    return fabric.shape == Shape::FatTree || fabric.shape == Shape::RailOnly;
  });
  const std::uint32_t tiers = overall_fabric(map).tiers;
  for (std::uint32_t tier = 2; is_tree && tier <= tiers; ++tier) {
    for (const Trunk& trunk : map.trunks) {
      for (const auto& [up, down] : {std::pair(trunk.a, trunk.b), std::pair(trunk.b, trunk.a)}) {
        if (map.at(up).tier != tier || map.at(down).tier != tier - 1) continue;
        reach[index_of(up)].insert(reach[index_of(down)].begin(), reach[index_of(down)].end());
      }
    }
  }
  std::map<std::pair<std::uint8_t, Reach>, std::size_t> firsts;
  for (std::size_t i = 0; i < count; ++i) {
    const std::uint8_t tier = map.switches[i].tier;
    const bool alone = !is_tree || tier < 2;
    boxes.first[i] = alone ? i : firsts.try_emplace({tier, std::move(reach[i])}, i).first->second;
    ++boxes.sizes[boxes.first[i]];
  }
  return boxes;
}

void write_switches(std::string& text, const RailMap& map, const SwitchBoxes& boxes) {
  std::unordered_set<std::string_view> named;
  for (const Finding& finding : map.findings) named.insert(finding.switch_name);
  std::vector<bool> faulty(map.switches.size());
  for (std::size_t i = 0; i < faulty.size(); ++i) {
    if (named.contains(map.switches[i].name)) faulty[boxes.first[i]] = true;
  }
  for (std::size_t i = 0; i < faulty.size(); ++i) {
    if (boxes.sizes[i] == 0) continue;
    const std::string more =
        boxes.sizes[i] > 1 ? fmt::format("\\nand {} more", boxes.sizes[i] - 1) : "";
    text += fmt::format("  s{} [label=\"{}{}\"{}];\n", i, dot_text(map.switches[i].name), more,
                        faulty[i] ? kFaultStyle : "");
  }
}

void write_trunks(std::string& text, const RailMap& map, const SwitchBoxes& boxes) {
  std::map<std::pair<std::size_t, std::size_t>, std::size_t> cables;
  for (const Trunk& trunk : map.trunks) {
    std::size_t low = boxes.first[index_of(trunk.a)];
    std::size_t high = boxes.first[index_of(trunk.b)];
    if (std::tie(map.switches[low].tier, low) > std::tie(map.switches[high].tier, high)) {
      std::swap(low, high);
    }
    cables[{low, high}] += trunk.cables;
  }
  for (const auto& [ends, count] : cables) {
    text += fmt::format("  s{} -- s{} [tooltip=\"cables: {}\"];\n", ends.first, ends.second, count);
  }
}

void write_groups(std::string& text, const RailMap& map) {
  std::unordered_set<std::string_view> named;
  for (const Finding& finding : map.findings) named.insert(finding.node);
  for (std::size_t i = 0; i < map.groups.size(); ++i) {
    const Group& group = map.groups[i];
    const std::vector<std::string> names = names_of(map, group.nodes);
    const bool faulty = std::any_of(names.begin(), names.end(),
                                    [&](const std::string& name) { return named.contains(name); });
    text += fmt::format("  g{} [label=\"{} (pod {})\\n{}\", fillcolor=\"#e3f0ff\"{}];\n", i,
                        dot_text(group.name), group.pod, dot_text(compress_hostlist(names)),
                        faulty ? kFaultStyle : "");
    std::set<SwitchId> leaves;
    for (const auto& leaf : group.leaves) {
      if (leaf && leaves.insert(*leaf).second)
        text += fmt::format("  g{} -- s{};\n", i, index_of(*leaf));
    }
  }
}

}  // namespace

std::string to_dot(const RailMap& map) {
  std::string text =
      "graph fabric {\n"
      "  graph [rankdir=LR, ranksep=2, nodesep=0.1, splines=line, overlap=false];\n"
      "  node [shape=box, style=\"rounded,filled\", fillcolor=\"#f2f2f2\", fontname=Helvetica];\n"
      "  edge [color=\"#78909c\"];\n";
  const SwitchBoxes boxes = box_switches(map);
  write_groups(text, map);
  write_switches(text, map, boxes);
  write_trunks(text, map, boxes);
  return text + "}\n";
}

namespace {

void write_map_gauges(std::string& text, const RailMap& map) {
  const Fabric all = overall_fabric(map);
  Metric(text, "railyard_map_info", "The shape of the fabric.")
      .set(fmt::format(R"(shape="{}",rail_optimized="{}",sharp="{}")", to_string(all.shape),
                       all.rail_optimized, all.sharp),
           1);
  Metric(text, "railyard_map_timestamp_seconds", "When the fabric was scanned.")
      .set(map.scanned_at);
  Metric(text, "railyard_nodes", "Nodes in the map.").set(map.nodes.size());
  Metric(text, "railyard_rails", "Rails in the map.").set(map.rails.size());
  Metric(text, "railyard_groups", "Groups of nodes that share their leaves.")
      .set(map.groups.size());
  Metric(text, "railyard_pods", "Sets of groups that share their spines.").set(map.pods);
  Metric(text, "railyard_tiers", "Tiers of switches.").set(all.tiers);
  Metric(text, "railyard_switches", "Switches in the map.").set(map.switches.size());
  Metric(text, "railyard_oversubscription_ratio",
         "The leaves' node bandwidth over their uplink bandwidth.")
      .set(all.oversubscription);
  Metric sizes(text, "railyard_group_nodes", "Nodes in each group.");
  for (const Group& group : map.groups) {
    sizes.set(fmt::format(R"(group={},pod="{}")", prometheus_label(group.name), group.pod),
              group.nodes.size());
  }
}

// Sound ports are only counted, so that the series do not grow with the cluster.
void write_port_gauges(std::string& text, const RailMap& map) {
  std::vector<std::array<std::size_t, kHealthWords.size()>> counts(map.rails.size());
  std::size_t unhealthy_nodes = 0;
  std::size_t stale = 0;
  Metric faulty(text, "railyard_port_unhealthy", "1 for each node's rail port that is not sound.");
  for (const Node& node : map.nodes) {
    bool sound = true;
    for (const RailPort& port : node.ports) {
      if (port.plane > 0) continue;
      const std::size_t rail = index_of(port.rail);
      const Health health = health_of(node, port.rail);
      ++counts[rail][index_of(health)];
      stale += port.stale ? 1 : 0;
      if (health == Health::Ok) continue;
      sound = false;
      faulty.set(fmt::format(R"(node={},rail={},hca={},health="{}")", prometheus_label(node.name),
                             prometheus_label(map.rails[rail].name), prometheus_label(port.hca),
                             to_string(health)),
                 1);
    }
    unhealthy_nodes += sound ? 0 : 1;
  }
  Metric(text, "railyard_nodes_unhealthy", "Nodes with a rail port that is not sound.")
      .set(unhealthy_nodes);
  Metric(text, "railyard_ports_stale", "Ports whose subnet the last scan could not see.")
      .set(stale);
  Metric ports(text, "railyard_rail_ports", "Node ports on each rail, by health.");
  for (std::size_t rail = 0; rail < counts.size(); ++rail) {
    for (std::size_t health = 0; health < kHealthWords.size(); ++health) {
      ports.set(fmt::format(R"(rail={},health="{}")", prometheus_label(map.rails[rail].name),
                            kHealthWords[health]),
                counts[rail][health]);
    }
  }
}

void write_domain_gauges(std::string& text, const RailMap& map) {
  Metric(text, "railyard_nvlink_domains", "NVLink domains in the map.").set(map.domains.size());
  const std::vector<std::vector<NodeId>> members = nodes_by_domain(map);
  Metric sizes(text, "railyard_nvlink_domain_nodes", "Nodes in each NVLink domain.");
  for (std::size_t i = 0; i < members.size(); ++i) {
    sizes.set("domain=" + prometheus_label(map.domains[i].name), members[i].size());
  }
  Metric sick(text, "railyard_nvlink_unhealthy", "1 for each node whose NVLink is not sound.");
  for (const Node& node : map.nodes) {
    if (node.nvlink == Health::Ok) continue;
    sick.set(fmt::format(R"(node={},domain={},health="{}")", prometheus_label(node.name),
                         prometheus_label(node.domain ? map.at(*node.domain).name : ""),
                         to_string(node.nvlink)),
             1);
  }
}

void write_finding_gauges(std::string& text, const RailMap& map) {
  std::map<std::string_view, std::size_t> counts;
  for (const Finding& finding : map.findings) ++counts[facts_of(finding.kind).name];
  Metric(text, "railyard_findings", "Faults that 'railyard check' lists.").set(map.findings.size());
  Metric kinds(text, "railyard_findings_by_kind", "The same faults, by kind.");
  for (const auto& [kind, count] : counts) kinds.set("kind=" + prometheus_label(kind), count);
  // A series must not come twice, and two findings can agree in all of this.
  std::set<std::string> series;
  for (const Finding& finding : map.findings) {
    const FindingFacts& facts = facts_of(finding.kind);
    if (facts.severity == FindingSeverity::Note) continue;
    series.insert(
        fmt::format(R"(id="{}",kind="{}",severity="{}",node={},hca={},switch={},group={})",
                    id_of(finding), facts.name, to_string(facts.severity),
                    prometheus_label(finding.node), prometheus_label(finding.hca),
                    prometheus_label(finding.switch_name), prometheus_label(finding.group)));
  }
  Metric each(text, "railyard_finding", "1 for each finding that is more than a note.");
  for (const std::string& labels : series) each.set(labels, 1);
}

}  // namespace

std::string to_prometheus(const RailMap& map) {
  std::string text;
  write_map_gauges(text, map);
  write_port_gauges(text, map);
  write_domain_gauges(text, map);
  write_finding_gauges(text, map);
  return text;
}

}  // namespace railyard
