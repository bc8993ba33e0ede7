// Who is to blame for the measurements that failed.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "topo/health/probe_evidence.h"

namespace railyard {

enum class Verdict : std::uint8_t { Ok, Slow, Dead, Down, Inconclusive };

/// "ok", "slow", "dead", "down" or "inconclusive".
std::string_view to_string(Verdict verdict);
std::optional<Verdict> parse_verdict(std::string_view text);

constexpr bool is_bad(Verdict verdict) {
  return verdict != Verdict::Ok && verdict != Verdict::Inconclusive;
}

/// Why a verdict is inconclusive. From EitherEnd on, the port has failed a test.
enum class Doubt : std::uint8_t {
  None,
  /// Its rail has no other testable port.
  NoPartner,
  /// It has no measurement.
  NotTested,
  /// Its rail has two testable ports, and they fail together.
  EitherEnd,
  /// No pair on its rail passes.
  WholeRail,
  /// It fails, but its group has no sound port to try it with.
  PortOrUplink,
  /// It failed, but too seldom to be sure.
  Unconfirmed,
};

struct PortVerdict {
  Verdict verdict = Verdict::Inconclusive;
  Doubt doubt = Doubt::None;
  /// How it failed, unless it is ok.
  TrialGrade symptom = TrialGrade::None;
  /// Its best figures; zero when nothing arrived.
  double gbps = 0;
  double latency_us = 0;
};

struct UplinkVerdict {
  std::uint32_t rail = 0;
  /// The group whose uplinks are at fault, or the two between which the fault lies.
  std::vector<std::uint32_t> groups;
  /// Slow or Dead.
  Verdict verdict = Verdict::Dead;
  bool operator==(const UplinkVerdict&) const = default;
};

/// Never Down: a port that is not testable is for the caller to explain.
std::vector<PortVerdict> judge_ports(const ProbeEvidence& evidence);

/// The paths between groups that fail although the ports at both ends are sound.
std::vector<UplinkVerdict> judge_uplinks(const ProbeEvidence& evidence);

}  // namespace railyard
