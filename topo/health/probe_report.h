// What one run of the probe found, by name.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "topo/health/probe_verdict.h"

namespace railyard {

/// Where a port's buffers lie. The last two are the ways to register a GPU's memory.
enum class Memory : std::uint8_t { Unknown, Host, DmaBuf, PeerMemory };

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
  /// What the verdict and the figures were got with.
  Memory memory = Memory::Unknown;
  /// The bus id of the GPU, or why it was host memory.
  std::string gpu;
  std::string why_no_gpu;
  /// It failed with GPU memory and passed with host memory, so its cable is sound.
  bool gpu_path = false;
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

/// It carried traffic badly or not at all, whoever is to blame.
bool failed_a_test(const PortReport& port);

/// The nodes with a port that is slow, dead or down, each once.
std::vector<std::string> bad_nodes(const ProbeReport& report);

/// The bad nodes, then those with a port that failed without being convicted.
std::vector<std::string> suspect_nodes(const ProbeReport& report);

}  // namespace railyard
