#include "topo/store/retest_records.h"

#include <fmt/core.h>

#include "topo/base/strings.h"
#include "topo/json/json.h"
#include "topo/model/map_queries.h"

namespace railyard {
namespace {

constexpr int kRetestRecordsVersion = 1;

RetestRecord read_retest_record(const Json::Value& json) {
  RetestRecord record{.requested = json["requested"].asBool(),
                      .unsettled = json["unsettled"].asBool(),
                      .drained = json["drained"].asBool(),
                      .tested_at = json["tested_at"].asUInt()};
  for (const std::string& rail : json["bad_ports"].getMemberNames()) {
    const Json::Value& port = json["bad_ports"][rail];
    const auto verdict = parse_verdict(port["verdict"].asString());
    if (verdict && is_bad(*verdict)) record.bad_ports[rail] = {*verdict, port["note"].asString()};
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
    cable = fmt::format(", {} port {}", finding.switch_name, port.leaf_port);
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

RetestRecords parse_retest_records(std::string_view text, const std::string& origin) try {
  const Json::Value json = parse_json(text, origin);
  if (json["version"].asInt() > kRetestRecordsVersion) {
    throw NewerRetestRecords(
        fmt::format("{}: version {} is newer than this Railyard's {}; upgrade, or remove the file",
                    origin, json["version"].asInt(), kRetestRecordsVersion));
  }
  if (json["version"].asInt() < 1 || !json["nodes"].isObject()) {
    throw InputError(fmt::format("{}: not a file of retests", origin));
  }
  RetestRecords records;
  for (const std::string& name : json["nodes"].getMemberNames()) {
    records[name] = read_retest_record(json["nodes"][name]);
  }
  return records;
} catch (const Json::Exception& error) {
  throw InputError(fmt::format("{}: not a file of retests: {}", origin, error.what()));
}

void overlay_records(const RetestRecords& records, RailMap& map) {
  for (Node& node : map.nodes) {
    const auto record = records.find(node.name);
    if (record == records.end()) continue;
    for (RailPort& port : node.ports) {
      const auto bad = record->second.bad_ports.find(map.at(port.rail).name);
      if (bad == record->second.bad_ports.end()) continue;
      if (mark_port(port, kind_for(bad->second.verdict)) && port.plane == 0) {
        map.findings.push_back(probe_finding(map, node, port, bad->second));
      }
    }
  }
}

}  // namespace railyard
