#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "topo/base/hostlist.h"
#include "topo/base/strings.h"
#include "topo/json/json.h"
#include "topo/model/map_queries.h"
#include "topo/model/words.h"
#include "topo/site/show.h"
#include "topo/store/printed_json.h"

namespace railyard {
namespace {

// Nodes that agree in all of this share a row.
struct JobRow {
  GroupId group{};
  GpuMask gpus = 0;
  RailMask rails = 0;
  Health health = Health::Ok;
  auto operator<=>(const JobRow&) const = default;  // NOLINT(modernize-use-nullptr)
};

JobRow row_of_rank(const RailMap& map, const MappedJob& mapped, std::size_t rank) {
  const Node& node = map.at(mapped.placement.nodes[rank]);
  JobRow row{node.group, mapped.placement.gpus[rank], mapped.rails[rank], node.nvlink};
  for (const RailPort& port : node.ports) {
    if ((row.rails & rail_bit(port.cabled_rail)) != 0)
      row.health = std::max(row.health, health_of(node, port.rail));
  }
  return row;
}

std::string job_heading(const MappedJob& mapped) {
  const SlurmJob& job = mapped.job;
  std::string text =
      printable(fmt::format("Job {} ({}) of {}: {}", job.id, job.name, job.user, job.state));
  if (job.nodes.empty()) return text + ", with no nodes\n";
  return mapped.placement.nodes.empty() ? text + "\n" : text + "\n" + cost_summary(mapped) + "\n\n";
}

}  // namespace

std::string job_text(const RailMap& map, const MappedJob& mapped, TableStyle style) {
  std::map<JobRow, std::vector<NodeId>> members;
  for (std::size_t rank = 0; rank < mapped.placement.nodes.size(); ++rank) {
    members[row_of_rank(map, mapped, rank)].push_back(mapped.placement.nodes[rank]);
  }
  std::vector<std::vector<TableCell>> rows;
  for (auto& [row, nodes] : members) {
    std::ranges::sort(nodes);
    rows.push_back({{map.at(row.group).name},
                    {std::to_string(map.at(row.group).pod)},
                    {std::to_string(nodes.size())},
                    {bit_ranges(row.gpus)},
                    {bit_ranges(row.rails)},
                    {to_string(row.health), tone_of(row.health)},
                    {compress_hostlist(names_of(map, nodes))}});
  }
  if (!mapped.unmapped.empty()) {
    rows.push_back({{},
                    {},
                    {std::to_string(mapped.unmapped.size())},
                    {},
                    {},
                    {"unmapped", Tone::Warning},
                    {compress_hostlist(mapped.unmapped)}});
  }
  std::string heading = style.header ? job_heading(mapped) : "";
  if (rows.empty()) return heading;
  return heading + render_table({"GROUP", "POD", "NODES", "GPUS", "RAILS", "HEALTH", "NODELIST"},
                                std::move(rows), style);
}

Json::Value job_json(const RailMap& map, const MappedJob& mapped) {
  Json::Value view;
  view["job"] = mapped.job.id;
  view["name"] = mapped.job.name;
  view["user"] = mapped.job.user;
  view["state"] = mapped.job.state;
  view["unmapped"] = json_list(mapped.unmapped);
  Json::Value& nodes = view["nodes"] = Json::arrayValue;
  for (std::size_t rank = 0; rank < mapped.placement.nodes.size(); ++rank) {
    const JobRow row = row_of_rank(map, mapped, rank);
    Json::Value& node = nodes.append({});
    node["name"] = map.at(mapped.placement.nodes[rank]).name;
    node["group"] = map.at(row.group).name;
    if (const auto domain = map.at(mapped.placement.nodes[rank]).domain) {
      node["nvlink_domain"] = map.at(*domain).name;
    }
    node["gpus"] = json_bits(row.gpus);
    node["rails"] = json_bits(row.rails);
    node["health"] = to_string(row.health);
  }
  if (!nodes.empty()) add_cost(view, mapped.placement.cost);
  return view;
}

}  // namespace railyard
