// What a finding means for jobs: where it reaches, and how much it takes from them.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "topo/model/rail_map.h"

namespace railyard {

/// Which of the jobs on a finding's nodes meet it.
enum class Exposure : std::uint8_t {
  None,
  /// All of them.
  Node,
  /// Those with several nodes that use one of its rails. So do the two below.
  Port,
  /// Those that also have a node elsewhere.
  Uplinks,
  /// Those in several groups.
  Spines,
};

struct FindingReach {
  Exposure exposure = Exposure::None;
  /// Rising.
  std::vector<NodeId> nodes;
  RailMask rails = 0;
  /// Roughly how many node ports' worth of bandwidth is lost. It only orders findings.
  double harm = 0;
};

inline bool is_miscabling(FindingKind kind) {
  return kind == FindingKind::CrossedRails || kind == FindingKind::SplitNode;
}

/// Eight hex digits that a finding keeps from scan to scan. One that gets worse, as when a switch
/// loses a further uplink, gets new ones.
std::string id_of(const Finding& finding);

/// In lower case.
inline bool is_finding_id(std::string_view text) {
  return text.size() == 8 && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

/// Only the location fields, for a finding at that port.
Finding location_of(const RailMap& map, const Node& node, const RailPort& port);

class ReachFinder {
 public:
  /// `map` must outlive it.
  explicit ReachFinder(const RailMap& map);
  FindingReach reach_of(const Finding& finding) const;
  /// The switches that a finding concerns, in order: its own, those at the far ends of its cables,
  /// and any that it names. The nodes that it concerns are those of its reach.
  std::vector<std::string> switches_of(const Finding& finding) const;

 private:
  struct NodePort {
    NodeId node{};
    const RailPort* port = nullptr;
  };

  FindingReach at_node(const Finding& finding, NodeId id) const;
  FindingReach at_switch(const Finding& finding, SwitchId id) const;
  FindingReach at_group(const Finding& finding) const;
  std::vector<NodePort> ports_below(SwitchId top) const;
  std::vector<NodePort> ports_in_subnet_of(SwitchId id) const;
  static FindingReach over(const std::vector<NodePort>& ports, Exposure exposure, double harm);

  const RailMap& map_;
  std::unordered_map<std::string_view, NodeId> nodes_;
  std::unordered_map<std::string_view, SwitchId> switches_;
  std::size_t longest_switch_name_ = 0;
  /// These three are by SwitchId.
  std::vector<std::vector<NodePort>> node_ports_;
  std::vector<std::vector<SwitchId>> below_;
  std::vector<std::uint32_t> uplinks_;
};

}  // namespace railyard
