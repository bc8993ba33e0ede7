#include <fmt/core.h>

#include <array>
#include <map>

#include "topo/model/map_queries.h"
#include "topo/model/words.h"
#include "topo/report/export.h"
#include "topo/report/prometheus.h"

namespace railyard {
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
