// What can be wrong with a fabric or a node. docs/operating.md describes each kind.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace railyard {

/// Worst last. Down has no active link; Dead has one that carries nothing.
enum class Health : std::uint8_t { Ok, Errors, Slow, Dead, Down };

/// A Note costs jobs nothing by itself, a Fault concerns one node or cable, and Critical concerns a
/// whole switch or subnet.
enum class FindingSeverity : std::uint8_t { Note, Fault, Critical };

/// Each has a row in the table of finding.cpp. Files store the name, so the order may change,
/// but those of NVLink stay together.
enum class FindingKind : std::uint8_t {
  MissingRail,
  InactiveRail,
  AbsentNode,
  SlowLink,
  MissingLeaf,
  LostUplinks,
  MissingSwitch,
  MissingSubnet,
  InactiveSubnet,
  CrossedRails,
  SplitNode,
  MiscabledUplink,
  UnnamedAdapter,
  ExtraPort,
  DeadEndSubnet,
  SilentNeighbor,
  LinkErrors,
  SaturatedCounter,
  TransmitDiscards,
  FlappingLink,
  GpuFarFromHca,
  OddPairing,
  PcieLinkDegraded,
  AcsRedirect,
  NoGpuDirect,
  BadPairingOverride,
  NvlinkDegraded,
  NvlinkUnhealthy,
  NvlinkUnregistered,
  NvlinkGpusDisagree,
  NvlinkLeftDomain,
  ProbeSlow,
  ProbeDead,
  ProbeDown,
  MarkedPort,
  RecurringFault,
  Unknown,
};

/// It marks a node's NVLink, and none of its ports.
constexpr bool is_of_nvlink(FindingKind kind) {
  return kind >= FindingKind::NvlinkDegraded && kind <= FindingKind::NvlinkLeftDomain;
}

struct FindingFacts {
  FindingKind kind;
  /// Stable, in lower_snake_case.
  std::string_view name;
  FindingSeverity severity;
  /// The mark that a node's port gets from it, or for a fault of NVLink, the node.
  Health health;
  std::string_view repair;
};

const FindingFacts& facts_of(FindingKind kind);
std::string to_string(FindingKind kind);
/// Unknown for a name that this release lacks.
FindingKind finding_kind_named(std::string_view name);

/// A cable that a finding's switch lacks. What the fabric does not show is left empty.
struct LostCable {
  std::optional<std::uint16_t> port;
  /// The switch at the other end.
  std::string peer;
  std::optional<std::uint16_t> peer_port;

  bool operator==(const LostCable&) const = default;
};

inline constexpr std::string_view kRecordLead = ". Its record: ";

/// One cause that an admin can repair. The location fields are empty where they do not apply.
struct Finding {
  FindingKind kind = FindingKind::Unknown;
  /// What is wrong here, and the repair. It is for people only.
  std::string message;
  std::string node;
  std::string hca;
  std::string switch_name;
  /// A port of that switch.
  std::optional<std::uint16_t> port;
  /// The group, for a finding that can name neither a node nor a switch.
  std::string group;
  std::vector<LostCable> cables;
  /// For a cable or node whose faults keep returning: when each began, in rising seconds since the
  /// epoch. The message then ends in kRecordLead and the same in words.
  std::vector<std::int64_t> episodes;

  std::string_view message_without_record() const {
    return std::string_view(message).substr(
        0, episodes.empty() ? message.size() : message.rfind(kRecordLead));
  }
  bool operator==(const Finding&) const = default;
};

}  // namespace railyard
