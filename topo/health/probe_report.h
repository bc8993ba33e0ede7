// What one run of the probe found, by name.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "topo/health/probe_verdict.h"

namespace railyard {

struct PortReport {
  std::string node;
  /// Empty in the one entry of a node that has no device.
  std::string hca;
  std::uint16_t hca_port = 1;
  std::string rail;
  std::string group;
  Verdict verdict = Verdict::Inconclusive;
  Doubt doubt = Doubt::None;
  /// Each is zero when unknown.
  double gbps = 0;
  double latency_us = 0;
  double link_gbps = 0;
  /// For people: what was seen, unless the port is ok.
  std::string note;
  /// As in ProbePort.
  double pcie_gbps = 0;
  bool operator==(const PortReport&) const = default;
};

struct UplinkReport {
  std::string rail;
  /// As in UplinkVerdict.
  std::vector<std::string> groups;
  Verdict verdict = Verdict::Dead;
  bool operator==(const UplinkReport&) const = default;
};

struct ProbeReport {
  std::vector<PortReport> ports;
  std::vector<UplinkReport> uplinks;
  std::uint32_t rounds = 0;
  /// Why the run was cut short, if it was.
  std::string problem;
  bool operator==(const ProbeReport&) const = default;
};

/// Nothing failed and nothing got in the way. A port that merely had no partner is no obstacle.
bool passed(const ProbeReport& report);

/// The nodes with a port that is slow, dead or down, each once.
std::vector<std::string> bad_nodes(const ProbeReport& report);

/// The bad nodes, then those with a port that failed without being convicted.
std::vector<std::string> suspect_nodes(const ProbeReport& report);

}  // namespace railyard
