#include "topo/store/probe_records.h"

namespace railyard {
namespace {

constexpr JsonFormat kProbeReportFormat{.noun = "probe report",
                                        .advice = "install the same Railyard on every host"};
constexpr JsonFormat kRetestsFormat{.noun = "file of retests", .advice = "remove the file"};

}  // namespace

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

}  // namespace railyard
