#include "topo/store/probe_json.h"

#include <algorithm>
#include <array>

#include "topo/json/json.h"
#include "topo/json/json_field.h"

namespace railyard {
namespace {

constexpr int kProbeReportVersion = 1;
constexpr std::array<const char*, 7> kDoubtNames = {
    "", "no_partner", "not_tested", "either_end", "whole_rail", "port_or_uplink", "unconfirmed"};

const char* memory_name(Memory memory) {
  return std::array{"", "host", "dma_buf", "peer_memory"}[static_cast<std::size_t>(memory)];
}

Json::Value null_if_empty(const std::string& text) { return text.empty() ? Json::Value() : text; }

Json::Value null_if_zero(double figure) { return figure == 0 ? Json::Value() : figure; }

Json::Value probed_port_json(const PortReport& port) {
  Json::Value json;
  json["node"] = port.node;
  json["hca"] = null_if_empty(port.hca);
  json["hca_port"] = port.hca_port;
  json["rail"] = null_if_empty(port.rail);
  json["group"] = null_if_empty(port.group);
  json["verdict"] = std::string(to_string(port.verdict));
  json["doubt"] = null_if_empty(kDoubtNames[static_cast<std::size_t>(port.doubt)]);
  json["gbps"] = null_if_zero(port.gbps);
  json["latency_us"] = null_if_zero(port.latency_us);
  json["link_gbps"] = null_if_zero(port.link_gbps);
  json["pcie_gbps"] = null_if_zero(port.pcie_gbps);
  json["note"] = null_if_empty(port.note);
  json["memory"] = null_if_empty(memory_name(port.memory));
  json["gpu"] = null_if_empty(port.gpu);
  json["why_no_gpu"] = null_if_empty(port.why_no_gpu);
  json["gpu_path"] = port.gpu_path;
  return json;
}

Json::Value probed_uplink_json(const UplinkReport& uplink) {
  Json::Value json;
  json["rail"] = uplink.rail;
  for (const std::string& group : uplink.groups) json["groups"].append(group);
  json["verdict"] = std::string(to_string(uplink.verdict));
  return json;
}

Verdict verdict_in(const JsonField& json) {
  return parse_verdict(json["verdict"].text()).value_or(Verdict::Inconclusive);
}

PortReport read_probed_port(const JsonField& json) {
  const auto doubt = std::ranges::find(kDoubtNames, json["doubt"].text());
  return {.node = json["node"].text(),
          .hca = json["hca"].text(),
          .hca_port = json["hca_port"].number<std::uint16_t>(),
          .rail = json["rail"].text(),
          .group = json["group"].text(),
          .verdict = verdict_in(json),
          .doubt = doubt == kDoubtNames.end() ? Doubt::NotTested
                                              : static_cast<Doubt>(doubt - kDoubtNames.begin()),
          .gbps = json["gbps"].number<double>(),
          .latency_us = json["latency_us"].number<double>(),
          .link_gbps = json["link_gbps"].number<double>(),
          .note = json["note"].text(),
          .pcie_gbps = json["pcie_gbps"].number<double>(),
          .memory = json["memory"].word(Memory::PeerMemory, memory_name),
          .gpu = json["gpu"].text(),
          .why_no_gpu = json["why_no_gpu"].text(),
          .gpu_path = json["gpu_path"].flag()};
}

UplinkReport read_probed_uplink(const JsonField& json) {
  UplinkReport uplink{.rail = json["rail"].text(), .verdict = verdict_in(json)};
  if (!json["groups"].known()) return uplink;
  for (const JsonField& group : json["groups"].items()) uplink.groups.push_back(group.text());
  return uplink;
}

}  // namespace

std::string probe_report_json(const ProbeReport& report) {
  Json::Value json;
  json["version"] = kProbeReportVersion;
  json["ports"] = json["uplinks"] = Json::arrayValue;
  for (const PortReport& port : report.ports) json["ports"].append(probed_port_json(port));
  for (const auto& uplink : report.uplinks) json["uplinks"].append(probed_uplink_json(uplink));
  json["rounds"] = report.rounds;
  json["problem"] = null_if_empty(report.problem);
  return to_json_text(json);
}

ProbeReport parse_probe_report(std::string_view text, const std::string& origin) {
  const JsonField json(text, origin, "install the same Railyard on every host");
  json.check_version(kProbeReportVersion);
  ProbeReport report{.rounds = json["rounds"].number<std::uint32_t>(),
                     .problem = json["problem"].text()};
  for (const JsonField& port : json["ports"].items())
    report.ports.push_back(read_probed_port(port));
  if (!json["uplinks"].known()) return report;
  for (const JsonField& uplink : json["uplinks"].items()) {
    report.uplinks.push_back(read_probed_uplink(uplink));
  }
  return report;
}

}  // namespace railyard
