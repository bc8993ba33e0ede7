#include "topo/store/probe_records.h"

#include <fmt/core.h>

#include <array>

#include "topo/model/map_queries.h"
#include "topo/store/codec.h"

namespace railyard {
namespace {

constexpr JsonFormat kProbeReportFormat{.noun = "probe report",
                                        .advice = "install the same Railyard on every host"};
constexpr JsonFormat kRetestsFormat{.noun = "file of retests", .advice = "remove the file"};
constexpr std::array<std::string_view, 7> kDoubtWords{
    "", "no_partner", "not_tested", "either_end", "whole_rail", "port_or_uplink", "unconfirmed"};
constexpr std::array<std::string_view, 4> kMemoryWords{"", "host", "dma_buf", "peer_memory"};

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

inline auto spelling_of(Doubt) { return words_in<Doubt>(kDoubtWords, Doubt::NotTested); }
inline auto spelling_of(Memory) { return words_in<Memory>(kMemoryWords); }

inline auto spelling_of(Verdict) {
  const auto spell = [](Verdict verdict) { return to_string(verdict); };
  return words_up_to(Verdict::Inconclusive, spell, Verdict::Inconclusive);
}

void visit_fields(RecordOf<PortReport> auto& port, auto& visitor) {
  visitor.optional("node", port.node);
  visitor.nullable("hca", port.hca);
  visitor.optional("hca_port", port.hca_port);
  visitor.nullable("rail", port.rail);
  visitor.nullable("group", port.group);
  visitor.optional("verdict", port.verdict);
  visitor.nullable("doubt", port.doubt);
  visitor.nullable("gbps", port.gbps);
  visitor.nullable("latency_us", port.latency_us);
  visitor.nullable("link_gbps", port.link_gbps);
  visitor.nullable("pcie_gbps", port.pcie_gbps);
  visitor.nullable("note", port.note);
  visitor.nullable("memory", port.memory);
  visitor.nullable("gpu", port.gpu);
  visitor.nullable("why_no_gpu", port.why_no_gpu);
  visitor.optional("gpu_path", port.gpu_path);
}

void visit_fields(RecordOf<UplinkReport> auto& uplink, auto& visitor) {
  visitor.optional("rail", uplink.rail);
  visitor.sparse("groups", uplink.groups, std::vector<std::string>{});
  visitor.field("verdict", uplink.verdict);
}

void visit_fields(RecordOf<ProbeReport> auto& report, auto& visitor) {
  visitor.field("ports", report.ports);
  visitor.optional("uplinks", report.uplinks);
  visitor.optional("rounds", report.rounds);
  visitor.nullable("problem", report.problem);
}

void visit_fields(RecordOf<BadPort> auto& port, auto& visitor) {
  visitor.field("verdict", port.verdict);
  visitor.optional("note", port.note);
}

void visit_fields(RecordOf<RetestRecord> auto& record, auto& visitor) {
  visitor.optional("requested", record.requested);
  visitor.optional("unsettled", record.unsettled);
  visitor.optional("drained", record.drained);
  visitor.optional("tested_at", record.tested_at);
  visitor.optional("bad_ports", record.bad_ports);
}

void visit_fields(RecordOf<RetestRecords> auto& records, auto& visitor) {
  visitor.field("nodes", records);
}

std::string probe_report_json(const ProbeReport& report) {
  return to_stored_json(kProbeReportFormat, report);
}

ProbeReport parse_probe_report(std::string_view text, const std::string& origin) {
  ProbeReport report;
  read_stored_json(kProbeReportFormat, text, origin, report);
  return report;
}

std::string retest_records_json(const RetestRecords& records) {
  return to_stored_json(kRetestsFormat, records);
}

RetestRecords parse_retest_records(std::string_view text, const std::string& origin) {
  RetestRecords records;
  read_stored_json(kRetestsFormat, text, origin, records);
  for (auto& [node, record] : records) {
    // An interval is added to it.
    if (record.tested_at > UINT32_MAX) {
      kRetestsFormat.refuse(origin, "tested_at of " + printable(node) + " is out of range");
    }
    std::erase_if(record.bad_ports, [](const auto& port) { return !is_bad(port.second.verdict); });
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
