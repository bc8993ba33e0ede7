// What one run of the probe concludes, and how a job asks for a retest.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace railyard {

enum class Verdict : std::uint8_t { Ok, Slow, Dead, Down, Inconclusive };

/// "ok", "slow", "dead", "down" or "inconclusive".
std::string_view to_string(Verdict verdict);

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
  /// Each is zero when unknown. So is the link rate of a software device, which means nothing.
  double gbps = 0;
  double latency_us = 0;
  double link_gbps = 0;
  /// For people: what was seen, unless the port is ok.
  std::string note;
  /// What its PCIe links are built for; zero when unknown.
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
  /// The group whose uplinks are at fault, or the two between which the fault lies.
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

// How a job asks for a retest: one word in its own Comment, which its user may write and root may
// read, so that neither a shared file system nor a port is needed. The text is the user's, and so a
// request carries no result, only names.

inline constexpr std::string_view kRequestStart = "railyard:retest=";

/// Further names are left out in writing and in reading.
inline constexpr std::size_t kMaxRequestedNodes = 16;

struct RetestRequest {
  std::vector<std::string> nodes;
  /// Seconds since the epoch.
  std::int64_t asked_at = 0;
  /// How often the probe has requeued this job.
  std::uint32_t requeues = 0;
  bool operator==(const RetestRequest&) const = default;
};

/// `comment` with its request, if any, replaced by a word such as
/// "railyard:retest=n3,n5;at=1700000000;requeues=1". The rest of the text stays.
std::string with_retest_request(std::string_view comment, const RetestRequest& request);

/// Empty when there is no well-formed request. Unknown fields are skipped.
std::optional<RetestRequest> find_retest_request(std::string_view comment);

}  // namespace railyard
