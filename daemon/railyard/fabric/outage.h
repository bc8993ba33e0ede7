// What taking switches and nodes out of service would do to a map, and which nodes cost least.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "daemon/railyard/views/activity.h"
#include "topo/model/rail_map.h"

namespace railyard {

/// What is to go out of service, on a cluster in its present state.
struct Outage {
  const RailMap& map;
  /// Without it, every node is taken to be idle and in service.
  std::optional<Activity> activity;
  /// By SwitchId and by NodeId.
  std::vector<bool> switches = std::vector<bool>(map.switches.size());
  std::vector<bool> nodes = std::vector<bool>(map.nodes.size());

  /// The port has a link now, and its leaf goes.
  bool takes(const RailPort& port) const {
    return port.leaf && port.health != Health::Down && switches[index_of(*port.leaf)];
  }
};

/// A switch that stays, and loses cables that lead up or within its tier.
struct ThinnedSwitch {
  SwitchId id{};
  std::uint32_t cables_before = 0;
  std::uint32_t cables_after = 0;
};

/// By rising id.
std::vector<ThinnedSwitch> thinned_switches(const Outage& outage);

struct CutOff {
  /// They would no longer reach some nodes of their subnet. If just one piece of it keeps half of
  /// its nodes or more, that is the rest, and is not cut off.
  std::vector<SwitchId> leaves;
  /// They stay in service, but each of their working ports goes, or is on such a leaf.
  std::vector<NodeId> nodes;
};

CutOff cut_off_by(const Outage& outage);

/// A group or an NVLink domain. It is whole while all its nodes are sound: in service, and with
/// healthy ports or, for a domain, healthy NVLink.
struct NodeSet {
  bool is_domain = false;
  std::string name;
  std::vector<NodeId> nodes;
  std::size_t sound_before = 0;
  std::size_t sound_after = 0;

  bool breaks() const { return sound_before == nodes.size() && sound_after < sound_before; }
};

/// The map's groups, and then its domains.
std::vector<NodeSet> node_sets(const Outage& outage);

/// The jobs on the nodes that go, and those that would meet the findings that the missing switches
/// would cause. Each has the nodes at which it is hit. Hidden jobs there may be hit, and so count.
std::vector<JobOnNodes> jobs_hit_by(const Outage& outage);

struct Drain {
  NodeId node{};
  /// 0 where no job runs, and kForever where there is no telling.
  Seconds empty_at = 0;
  /// What stands idle until then. Nothing does on a node that is out of service already.
  double idle_gpu_hours = 0;
  /// That, and the node's GPUs for the length of the outage: none if it is out of service already,
  /// half if it is sick, and all of them once more for each of `breaks`.
  double gpu_hours = 0;
  bool in_service = true;
  bool sick = false;
  /// The names of the group and the domain that would be whole but for it.
  std::vector<std::string> breaks;
};

/// Takes the cheapest of `candidates`, `count` times, so that later ones gain from what earlier
/// ones broke. Nodes whose jobs have no known end come last. There must be enough candidates.
std::vector<Drain> cheapest_drains(const Outage& outage, std::span<const NodeId> candidates,
                                   std::size_t count, Seconds now, Seconds length);

}  // namespace railyard
