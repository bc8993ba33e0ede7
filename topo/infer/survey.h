// What the steps of inference have found so far. Each step fills in its part.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "topo/infer/hosts.h"
#include "topo/infer/tiers.h"

namespace railyard::inference {

struct HostGroup {
  /// Positions in Survey::hosts, rising.
  std::vector<std::uint32_t> hosts;
  /// The leaves of its typical host.
  IdSet pattern;
  /// By rail; kNone where it has none. A leaf that is gone stays if the previous map knew it.
  std::vector<std::uint32_t> leaves;
  std::string name;
  std::uint32_t pod = 0;
  std::uint32_t island = 0;
};

struct Survey {
  Wiring wiring;
  /// The compute nodes. After assign_rails, each has one port for each rail, in order.
  std::vector<Host> hosts;
  std::vector<HostPort> unnamed;
  std::vector<std::string> absent;
  std::uint32_t rails = 0;
  std::vector<HostGroup> groups;
  Tiers tiers;
};

/// Fills in the groups' hosts and patterns, and the tiers.
void find_groups(Survey& survey);

/// Gives each port its rail and each group its leaves.
void assign_rails(Survey& survey, const InferSettings& settings);

/// Numbers the islands and pods, sorts the groups by them, and names the groups.
void arrange_groups(Survey& survey, const RailMap* previous);

/// Hops are 1 inside a pod and 3 between pods, on every rail.
bool is_hierarchical(const Survey& survey);

/// For each switch, the group that has the most ports on it, or kNone.
std::vector<std::uint32_t> home_groups(const Survey& survey);

}  // namespace railyard::inference
