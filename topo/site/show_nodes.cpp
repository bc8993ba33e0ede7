#include <fmt/format.h>

#include <algorithm>
#include <unordered_map>

#include "topo/base/hostlist.h"
#include "topo/base/strings.h"
#include "topo/json/json.h"
#include "topo/model/map_queries.h"
#include "topo/model/words.h"
#include "topo/site/show.h"
#include "topo/store/printed_json.h"

namespace railyard {
namespace {

// Those that name the node, and those of its leaves and group that name no node.
std::vector<const Finding*> findings_about(const RailMap& map, const Node& node) {
  std::vector<const Finding*> findings;
  for (const Finding& finding : map.findings) {
    const auto at_leaf = [&](const RailPort& port) {
      return port.leaf && map.at(*port.leaf).name == finding.switch_name;
    };
    const bool shared = finding.node.empty() && (std::ranges::any_of(node.ports, at_leaf) ||
                                                 finding.group == map.at(node.group).name);
    if (shared || finding.node == node.name) findings.push_back(&finding);
  }
  return findings;
}

/// The map's reasons, by the names of their hosts.
using ReasonsByHost = std::unordered_map<std::string, std::vector<const Reason*>>;

ReasonsByHost reasons_by_host(const RailMap& map) {
  ReasonsByHost reasons;
  for (const Reason& reason : map.reasons) {
    for (std::string& host : expand_hostlist(reason.hosts))
      reasons[std::move(host)].push_back(&reason);
  }
  return reasons;
}

std::string reason_line(const Node& node, const Reason& reason) {
  return printable(reason.hca.empty()
                       ? fmt::format("{} is a node, since {}", node.name, reason.reason)
                       : fmt::format("{} is not a rail, since {}", reason.hca, reason.reason)) +
         "\n";
}

void add_reasons(const std::vector<const Reason*>& reasons, Json::Value& node) {
  for (const Reason* reason : reasons) {
    Json::Value& place = reason->hca.empty() ? node : node["other_ports"].append(Json::objectValue);
    place["reason"] = reason->reason;
    if (!reason->hca.empty()) place["hca"] = reason->hca;
  }
}

TableCell health_cell(const RailMap& map, const Node& node, const RailPort& port) {
  TableCell cell{to_string(port.health), tone_of(port.health)};
  if (is_miscabled(map, node, port)) {
    cell.text = port.health == Health::Ok ? "miscabled" : cell.text + ",miscabled";
  }
  if (port.stale) cell.text += ",stale";
  if (cell.text != "ok" && port.health == Health::Ok) cell.tone = Tone::Warning;
  return cell;
}

std::vector<TableCell> port_row(const RailMap& map, const Node& node, const RailPort& port) {
  return {{node.name},
          {map.at(port.rail).name},
          {port.hca.empty() ? "" : fmt::format("{}:{}", port.hca, port.hca_port)},
          {bit_ranges(gpus_of(node, port))},
          {port.rate.lanes != 0 ? to_string(port.rate) : ""},
          health_cell(map, node, port),
          {port.leaf ? map.at(*port.leaf).name : ""},
          {port.leaf ? port_word(map.at(*port.leaf).port_names, port.leaf_port) : ""}};
}

std::string node_heading(const RailMap& map, NodeId id, const std::optional<Activity>& activity) {
  const Node& node = map.at(id);
  const Group& group = map.at(node.group);
  std::string text = fmt::format("{}: {}, pod {}; named by its {}", node.name, group.name,
                                 group.pod, to_string(node.identity));
  if (node.domain) {
    text +=
        fmt::format("; NVLink domain {}, {}", map.at(*node.domain).name, to_string(node.nvlink));
  }
  if (activity) {
    const NodeActivity& now = (*activity)[index_of(id)];
    text += "; " + (now.state.empty() ? "not in Slurm" : now.state);
    if (!now.jobs.empty()) text += fmt::format("; jobs {}", fmt::join(now.jobs, ","));
    if (now.held_by != 0) text += fmt::format("; held by waiting job {}", now.held_by);
  }
  return printable(text) + "\n";
}

Json::Value port_json(const RailMap& map, const Node& node, const RailPort& port) {
  const auto known = [](bool is_known, const Json::Value& value) {
    return is_known ? value : Json::Value();
  };
  Json::Value value;
  value["rail"] = map.at(port.rail).name;
  value["plane"] = port.plane;
  value["stale"] = port.stale;
  value["hca"] = known(!port.hca.empty(), port.hca);
  value["hca_port"] = port.hca_port;
  value["guid"] = known(port.guid != Guid{}, to_string(port.guid));
  value["gpus"] = json_bits(gpus_of(node, port));
  value["rate"] = known(port.rate.lanes != 0, to_string(port.rate));
  value["health"] = to_string(port.health);
  value["miscabled"] = is_miscabled(map, node, port);
  value["cabled_rail"] = known(port.leaf.has_value(), map.at(port.cabled_rail).name);
  value["leaf"] = port.leaf ? Json::Value(map.at(*port.leaf).name) : Json::Value();
  value["leaf_port"] = known(port.leaf.has_value(), port.leaf_port);
  if (port.leaf && map.at(*port.leaf).ethernet)
    value["leaf_port_name"] = port_word(map.at(*port.leaf).port_names, port.leaf_port);
  return value;
}

Json::Value node_json(const RailMap& map, const Node& node) {
  Json::Value value;
  value["name"] = node.name;
  value["group"] = map.at(node.group).name;
  value["pod"] = map.at(node.group).pod;
  if (node.domain) value["nvlink_domain"] = map.at(*node.domain).name;
  if (node.domain || node.nvlink != Health::Ok) value["nvlink_health"] = to_string(node.nvlink);
  value["identity"] = to_string(node.identity);
  for (const RailPort& port : node.ports) {
    value["ports"].append(port_json(map, node, port));
  }
  Json::Value& findings = value["findings"] = Json::arrayValue;
  for (const Finding* finding : findings_about(map, node)) findings.append(finding_json(*finding));
  return value;
}

}  // namespace

std::string nodes_text(const RailMap& map, std::span<const NodeId> nodes,
                       const std::optional<Activity>& activity, TableStyle style) {
  ReasonsByHost reasons = reasons_by_host(map);
  std::string text;
  for (const NodeId id : nodes) {
    const Node& node = map.at(id);
    std::vector<std::vector<TableCell>> rows;
    rows.reserve(node.ports.size());
    for (const RailPort& port : node.ports) {
      rows.push_back(port_row(map, node, port));
    }
    if (style.header) text += (text.empty() ? "" : "\n") + node_heading(map, id, activity);
    text += render_table({"NODE", "RAIL", "HCA", "GPUS", "RATE", "HEALTH", "LEAF", "PORT"},
                         std::move(rows), style);
    if (!style.header) continue;
    for (const Reason* reason : reasons[node.name]) text += reason_line(node, *reason);
    for (const Finding* finding : findings_about(map, node)) {
      text += fmt::format("{}: {}\n", to_string(finding->kind), printable(finding->message));
    }
  }
  return text;
}

Json::Value nodes_json(const RailMap& map, std::span<const NodeId> nodes,
                       const std::optional<Activity>& activity) {
  ReasonsByHost reasons = reasons_by_host(map);
  Json::Value view;
  for (const NodeId id : nodes) {
    Json::Value& entry = view["nodes"].append(node_json(map, map.at(id)));
    add_reasons(reasons[map.at(id).name], entry);
    if (!activity || (*activity)[index_of(id)].state.empty()) continue;
    entry["state"] = (*activity)[index_of(id)].state;
    entry["jobs"] = json_list((*activity)[index_of(id)].jobs);
    if (const std::uint32_t job = (*activity)[index_of(id)].held_by) entry["held_by"] = job;
  }
  return view;
}

}  // namespace railyard
