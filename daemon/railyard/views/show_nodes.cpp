#include <fmt/format.h>

#include <algorithm>

#include "daemon/railyard/views/show.h"
#include "daemon/railyard/views/show_parts.h"
#include "topo/base/strings.h"
#include "topo/model/map_queries.h"
#include "topo/model/words.h"

namespace railyard {
namespace {

std::vector<std::uint32_t> gpus_paired_with(const Node& node, std::size_t rail) {
  std::vector<std::uint32_t> gpus;
  for (std::uint32_t gpu = 0; gpu < node.gpu_ports.size(); ++gpu) {
    if (node.gpu_ports[gpu] == static_cast<RailId>(rail)) gpus.push_back(gpu);
  }
  return gpus;
}

// Those that name the node, and those of its leaves and group that name no node.
std::vector<const Finding*> findings_about(const RailMap& map, const Node& node) {
  std::vector<const Finding*> findings;
  for (const Finding& finding : map.findings) {
    const auto at_leaf = [&](const RailPort& port) {
      return port.leaf && map.at(*port.leaf).name == finding.switch_name;
    };
    const bool shared = finding.node.empty() && (std::ranges::any_of(node.ports, at_leaf) ||
                                                 group_of(map, finding) == node.group);
    if (shared || finding.node == node.name) findings.push_back(&finding);
  }
  return findings;
}

Cell health_cell(const RailMap& map, const Node& node, std::size_t rail) {
  const Health health = node.ports[rail].health;
  if (!is_miscabled(map, node, rail)) return {to_string(health), tone_of(health)};
  if (health == Health::Ok) return {"miscabled", Tone::Warning};
  return {to_string(health) + ",miscabled", tone_of(health)};
}

std::vector<Cell> port_row(const RailMap& map, const Node& node, std::size_t rail) {
  const RailPort& port = node.ports[rail];
  return {{node.name},
          {map.rails[rail].name},
          {port.hca.empty() ? "" : fmt::format("{}:{}", port.hca, port.hca_port)},
          {number_ranges(gpus_paired_with(node, rail))},
          {port.rate.lanes != 0 ? to_string(port.rate) : ""},
          health_cell(map, node, rail),
          {port.leaf ? map.at(*port.leaf).name : ""},
          {port.leaf ? std::to_string(port.leaf_port) : ""}};
}

std::string node_heading(const RailMap& map, NodeId id, const std::optional<Activity>& activity) {
  const Node& node = map.at(id);
  const Group& group = map.at(node.group);
  std::string text = fmt::format("{}: {}, pod {}; named by its {}", node.name, group.name,
                                 group.pod, to_string(node.identity));
  if (activity) {
    const NodeActivity& now = (*activity)[index_of(id)];
    text += "; " + (now.state.empty() ? "not in Slurm" : now.state);
    if (!now.jobs.empty()) text += fmt::format("; jobs {}", fmt::join(now.jobs, ","));
  }
  return printable(text) + "\n";
}

Json::Value port_json(const RailMap& map, const Node& node, std::size_t rail) {
  const RailPort& port = node.ports[rail];
  const auto known = [](bool is_known, const Json::Value& value) {
    return is_known ? value : Json::Value();
  };
  Json::Value value;
  value["rail"] = map.rails[rail].name;
  value["hca"] = known(!port.hca.empty(), port.hca);
  value["hca_port"] = port.hca_port;
  value["guid"] = known(port.guid != Guid{}, to_string(port.guid));
  value["gpus"] = json_list(gpus_paired_with(node, rail));
  value["rate"] = known(port.rate.lanes != 0, to_string(port.rate));
  value["health"] = to_string(port.health);
  value["miscabled"] = is_miscabled(map, node, rail);
  value["cabled_rail"] = known(port.leaf.has_value(), map.at(port.cabled_rail).name);
  value["leaf"] = port.leaf ? Json::Value(map.at(*port.leaf).name) : Json::Value();
  value["leaf_port"] = known(port.leaf.has_value(), port.leaf_port);
  return value;
}

Json::Value node_json(const RailMap& map, const Node& node) {
  Json::Value value;
  value["name"] = node.name;
  value["group"] = map.at(node.group).name;
  value["pod"] = map.at(node.group).pod;
  value["identity"] = to_string(node.identity);
  for (std::size_t rail = 0; rail < node.ports.size(); ++rail) {
    value["ports"].append(port_json(map, node, rail));
  }
  Json::Value& findings = value["findings"] = Json::arrayValue;
  for (const Finding* finding : findings_about(map, node)) {
    Json::Value& entry = findings.append({});
    entry["kind"] = finding->kind;
    entry["message"] = finding->message;
  }
  return value;
}

}  // namespace

std::string nodes_text(const RailMap& map, std::span<const NodeId> nodes,
                       const std::optional<Activity>& activity, TableStyle style) {
  std::string text;
  for (const NodeId id : nodes) {
    const Node& node = map.at(id);
    std::vector<std::vector<Cell>> rows;
    rows.reserve(node.ports.size());
    for (std::size_t rail = 0; rail < node.ports.size(); ++rail) {
      rows.push_back(port_row(map, node, rail));
    }
    if (style.header) text += (text.empty() ? "" : "\n") + node_heading(map, id, activity);
    text += render_table({"NODE", "RAIL", "HCA", "GPUS", "RATE", "HEALTH", "LEAF", "PORT"},
                         std::move(rows), style);
    if (!style.header) continue;
    for (const Finding* finding : findings_about(map, node)) {
      text += fmt::format("{}: {}\n", finding->kind, printable(finding->message));
    }
  }
  return text;
}

Json::Value nodes_json(const RailMap& map, std::span<const NodeId> nodes,
                       const std::optional<Activity>& activity) {
  Json::Value view;
  for (const NodeId id : nodes) {
    Json::Value& entry = view["nodes"].append(node_json(map, map.at(id)));
    if (!activity || (*activity)[index_of(id)].state.empty()) continue;
    entry["state"] = (*activity)[index_of(id)].state;
    entry["jobs"] = json_list((*activity)[index_of(id)].jobs);
  }
  return view;
}

}  // namespace railyard
