#include "topo/store/retest_records.h"

#include <fmt/core.h>

#include "topo/base/strings.h"
#include "topo/json/json.h"
#include "topo/json/json_field.h"
#include "topo/model/map_queries.h"
#include "topo/model/planes.h"

namespace railyard {
namespace {

constexpr int kRetestRecordsVersion = 1;

RetestRecord read_retest_record(const JsonField& json) {
  RetestRecord record{.requested = json["requested"].flag(),
                      .unsettled = json["unsettled"].flag(),
                      .drained = json["drained"].flag(),
                      .tested_at = json["tested_at"].number<std::uint32_t>()};
  if (!json["bad_ports"].known()) return record;
  for (const std::string& rail : json["bad_ports"].keys()) {
    const JsonField port = json["bad_ports"][rail];
    const auto verdict = parse_verdict(port["verdict"].text());
    if (verdict && is_bad(*verdict)) record.bad_ports[rail] = {*verdict, port["note"].text()};
  }
  return record;
}

FindingKind kind_for(Verdict verdict) {
  if (verdict == Verdict::Slow) return FindingKind::ProbeSlow;
  return verdict == Verdict::Dead ? FindingKind::ProbeDead : FindingKind::ProbeDown;
}

Finding probe_finding(const RailMap& map, const Node& node, const RailPort& port,
                      const BadPort& bad) {
  Finding finding{.kind = kind_for(bad.verdict), .node = node.name, .hca = port.hca};
  std::string cable;
  if (port.leaf) {
    finding.switch_name = map.at(*port.leaf).name;
    finding.port = port.leaf_port;
    cable = fmt::format(", {} port {}", finding.switch_name,
                        port_word(map.at(*port.leaf).port_names, port.leaf_port));
  }
  finding.message =
      fmt::format("{} {} ({}{}) is {} in the verbs probe: {}. {} This clears after a good retest.",
                  node.name, port.hca, map.at(port.rail).name, cable, to_string(bad.verdict),
                  printable(bad.note), facts_of(finding.kind).repair);
  return finding;
}

}  // namespace

std::string retest_records_json(const RetestRecords& records) {
  Json::Value json;
  json["version"] = kRetestRecordsVersion;
  json["nodes"] = Json::objectValue;
  for (const auto& [name, record] : records) {
    Json::Value& node = json["nodes"][name];
    node["requested"] = record.requested;
    node["unsettled"] = record.unsettled;
    node["drained"] = record.drained;
    node["tested_at"] = Json::Int64{record.tested_at};
    node["bad_ports"] = Json::objectValue;
    for (const auto& [rail, port] : record.bad_ports) {
      node["bad_ports"][rail]["verdict"] = std::string(to_string(port.verdict));
      node["bad_ports"][rail]["note"] = port.note;
    }
  }
  return to_json_text(json);
}

RetestRecords parse_retest_records(std::string_view text, const std::string& origin) {
  const JsonField json(text, origin, "remove the file");
  json.check_version(kRetestRecordsVersion);
  RetestRecords records;
  for (const std::string& name : json["nodes"].keys()) {
    records[name] = read_retest_record(json["nodes"][name]);
  }
  return records;
}

void overlay_records(const RetestRecords& records, RailMap& map) {
  for (Node& node : map.nodes) {
    const auto record = records.find(node.name);
    if (record == records.end()) continue;
    for (RailPort& port : node.ports) {
      const auto bad = record->second.bad_ports.find(plane_name(map, node, port));
      if (bad == record->second.bad_ports.end()) continue;
      if (mark_port(port, kind_for(bad->second.verdict)) && has_own_rdma_port(node, port)) {
        map.findings.push_back(probe_finding(map, node, port, bad->second));
      }
    }
  }
}

}  // namespace railyard
