#include <algorithm>

#include "topo/base/hostlist.h"
#include "topo/json/json.h"
#include "topo/model/map_queries.h"
#include "topo/site/show.h"

namespace railyard {
namespace {

std::vector<std::string> names_where(const RailMap& map, std::vector<NodeId> nodes,
                                     const auto& wanted) {
  std::erase_if(nodes, [&](NodeId node) { return !wanted(node); });
  return names_of(map, nodes);
}

std::vector<std::string> sick_trays(const RailMap& map, const std::vector<NodeId>& nodes) {
  return names_where(map, nodes, [&](NodeId node) { return map.at(node).nvlink != Health::Ok; });
}

std::vector<std::string> idle_trays(const RailMap& map, const std::vector<NodeId>& nodes,
                                    const Activity& activity) {
  return names_where(map, nodes, [&](NodeId node) { return activity[index_of(node)].idle; });
}

}  // namespace

std::string domains_text(const RailMap& map, const std::optional<Activity>& activity,
                         TableStyle style) {
  if (map.domains.empty()) return "";
  const std::vector<std::vector<NodeId>> members = nodes_by_domain(map);
  std::vector<std::vector<TableCell>> rows;
  for (std::size_t i = 0; i < members.size(); ++i) {
    std::vector<TableCell>& row = rows.emplace_back();
    row = {{map.domains[i].name},
           {std::to_string(members[i].size())},
           {compress_hostlist(sick_trays(map, members[i])), Tone::Warning}};
    if (activity) row.push_back({std::to_string(idle_trays(map, members[i], *activity).size())});
    row.push_back({compress_hostlist(names_of(map, members[i]))});
  }
  std::vector<std::string> headings{"NVLINK", "NODES", "UNHEALTHY", "NODELIST"};
  if (activity) headings.insert(headings.end() - 1, "FREE");
  return "\n" + render_table(headings, std::move(rows), style);
}

Json::Value domains_json(const RailMap& map, const std::optional<Activity>& activity) {
  Json::Value list = Json::arrayValue;
  const std::vector<std::vector<NodeId>> members = nodes_by_domain(map);
  for (std::size_t i = 0; i < members.size(); ++i) {
    Json::Value& entry = list.append({});
    entry["name"] = map.domains[i].name;
    entry["id"] = map.domains[i].id;
    entry["nodes"] = json_list(names_of(map, members[i]));
    entry["unhealthy"] = json_list(sick_trays(map, members[i]));
    if (activity) entry["free"] = json_list(idle_trays(map, members[i], *activity));
  }
  return list;
}

}  // namespace railyard
