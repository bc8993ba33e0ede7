// What the probe has found: the report of one run, which `railyard-probe --json` prints, and what
// railyardd knows from its own retests, which it keeps in StateDir/retests.json.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "topo/health/probe_report.h"
#include "topo/store/codec.h"

namespace railyard {

inline constexpr std::array<std::string_view, 7> kDoubtWords{
    "", "no_partner", "not_tested", "either_end", "whole_rail", "port_or_uplink", "unconfirmed"};
inline constexpr std::array<std::string_view, 4> kMemoryWords{"", "host", "dma_buf", "peer_memory"};

inline auto spelling_of(Doubt) { return words_in<Doubt>(kDoubtWords, Doubt::NotTested); }
inline auto spelling_of(Memory) { return words_in<Memory>(kMemoryWords); }

inline auto spelling_of(Verdict) {
  const auto spell = [](Verdict verdict) { return to_string(verdict); };
  return words_up_to(Verdict::Inconclusive, spell, Verdict::Inconclusive);
}

/// The probe's tasks also tell each other of their ports in this form.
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

std::string probe_report_json(const ProbeReport& report);

/// Throws InputError that names `origin`, also for a newer version.
ProbeReport parse_probe_report(std::string_view text, const std::string& origin);

struct BadPort {
  /// Slow, Dead or Down.
  Verdict verdict = Verdict::Dead;
  /// The probe's words.
  std::string note;
  bool operator==(const BadPort&) const = default;
};

struct RetestRecord {
  /// A job has asked since the last retest that ran to its end.
  bool requested = false;
  /// It looked slow while jobs ran on it or on its partners, which may have been their traffic.
  bool unsettled = false;
  /// By railyardd.
  bool drained = false;
  /// Seconds since the epoch, whatever came of it; zero for never.
  std::int64_t tested_at = 0;
  /// By the rail's name.
  std::map<std::string, BadPort> bad_ports;

  bool convicted() const { return drained || !bad_ports.empty(); }
  /// It is retested at every RetestInterval.
  bool watched() const { return unsettled || convicted(); }
  bool operator==(const RetestRecord&) const = default;
};

/// By the node's name on the map.
using RetestRecords = std::map<std::string, RetestRecord>;

std::string retest_records_json(const RetestRecords& records);

/// Throws InputError that names `origin`, or NewerFormat.
RetestRecords parse_retest_records(std::string_view text, const std::string& origin);

}  // namespace railyard
