// What the probe has found: the report of one run, which `railyard-probe --json` prints, and what
// railyardd knows from its own retests, which it keeps in StateDir/retests.json.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "topo/health/probe_verdict.h"
#include "topo/model/rail_map.h"

namespace railyard {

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

/// As overlay_retests. Where the scan has found the port as bad or worse, its finding stands alone.
void overlay_records(const RetestRecords& records, RailMap& map);

}  // namespace railyard
