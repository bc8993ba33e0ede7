#include "topo/store/retest_records.h"

#include <fmt/core.h>

#include "topo/base/strings.h"
#include "topo/json/json.h"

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

Health health_for(Verdict verdict) {
  if (verdict == Verdict::Slow) return Health::Slow;
  return verdict == Verdict::Dead ? Health::Dead : Health::Down;
}

std::string_view repair_for(Verdict verdict) {
  if (verdict == Verdict::Slow) return "Check the HCA's PCIe link and firmware, then the cable";
  if (verdict == Verdict::Down) return "Check the cable, the driver and the subnet manager";
  return "Restart the HCA's driver; if that does not help, replace the cable, then the HCA";
}

Finding probe_finding(const RailMap& map, const Node& node, std::size_t rail, const BadPort& bad) {
  const RailPort& port = node.ports[rail];
  Finding finding{
      .kind = fmt::format("probe_{}", to_string(bad.verdict)), .node = node.name, .hca = port.hca};
  std::string cable;
  if (port.leaf) {
    finding.switch_name = map.at(*port.leaf).name;
    finding.port = port.leaf_port;
    cable = fmt::format(", {} port {}", finding.switch_name, port.leaf_port);
  }
  finding.message =
      fmt::format("{} {} ({}{}) is {} in the verbs probe: {}. {}. This clears after a good retest.",
                  node.name, port.hca, map.rails[rail].name, cable, to_string(bad.verdict),
                  printable(bad.note), repair_for(bad.verdict));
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
    for (std::size_t rail = 0; rail < node.ports.size(); ++rail) {
      const auto bad = record->second.bad_ports.find(map.rails[rail].name);
      if (bad == record->second.bad_ports.end()) continue;
      const Health health = health_for(bad->second.verdict);
      if (health <= node.ports[rail].health) continue;
      node.ports[rail].health = health;
      map.findings.push_back(probe_finding(map, node, rail, bad->second));
    }
  }
}

}  // namespace railyard
