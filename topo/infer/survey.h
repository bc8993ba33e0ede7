// The steps of inference, in their order, and what they hand on. infer.cpp runs them.
#pragma once

#include <cstdint>
#include <functional>
#include <set>
#include <string>
#include <vector>

#include "topo/infer/wiring.h"
#include "topo/model/map_queries.h"

namespace railyard::inference {

using Findings = std::vector<Finding>;

/// What is known of a port's cable.
enum class CableState : std::uint8_t {
  Seen,
  /// Nothing speaks for or against it now, so it is taken to be where it last was.
  Remembered,
  /// The link is up, but nothing has ever said where it leads.
  Unknown,
  Down,
};

struct HostPort {
  /// Empty when nothing names the device.
  std::string hca;
  Guid guid{};
  /// The same for the Ethernet ports of one card or bond.
  Guid card{};
  /// Null for a port that is not in the cabling.
  const Device* adapter = nullptr;
  /// The device in the host's inventory, if it has one.
  const Hca* inventoried = nullptr;
  CableState cable = CableState::Down;
  /// A position in Wiring::switches, or kNone for a cable that has never been seen.
  std::uint32_t leaf = kNone;
  /// Its place among the ports of its group's widest hosts: by rail, and then by plane.
  std::uint32_t position = kNone;
  std::uint16_t hca_port = 1;
  std::uint16_t leaf_port = 0;
  LinkRate rate;
  bool working = false;
  /// It names no host, and is taken for this one's because it sits in the gap on its leaf.
  bool adopted = false;

  bool on_fabric() const { return cable <= CableState::Remembered; }
  bool is_stale() const { return cable == CableState::Remembered || cable == CableState::Unknown; }
  std::uint16_t model() const { return adapter == nullptr ? 0 : adapter->device_id; }
};

/// A port that is not a compute port.
struct RejectedPort {
  HostPort port;
  std::string_view reason;
};

struct Host {
  std::string name;
  /// Slurm has it as a node.
  bool listed = false;
  /// See InferInput::unreachable.
  bool unreachable = false;
  const Inventory* inventory = nullptr;
  /// The same node in the previous map.
  const Node* before = nullptr;
  Identity identity = Identity::Description;
  std::vector<HostPort> ports;
  std::vector<RejectedPort> rejected;
  /// Its compute ports are RoCE ones.
  bool ethernet = false;

  // find_nodes gives the members below.

  /// Why it is a node.
  std::string_view reason;
  /// All of its cables go to spines or cores.
  bool above_leaves = false;
  /// How many compute ports it should have. Each plane's cable counts.
  std::uint32_t width = 0;
  /// The cables that one of its ports has.
  std::uint32_t planes = 1;

  std::string stem() const { return identity == Identity::Guid ? "" : name_stem(name); }
  bool has_gpus() const { return inventory != nullptr && !inventory->gpus.empty(); }
  IdSet leaves() const { return to_id_set(collect(ports, &HostPort::leaf)); }
  /// Its inventory has an RDMA device for the port.
  bool has_rdma_device(const HostPort& port) const;
  /// The port that is meant for that position, or null.
  const HostPort* port_at(std::uint32_t position) const;
  /// Moves the ports for which `unwanted` is true to `rejected`.
  void reject(std::string_view why, const std::function<bool(const HostPort&)>& unwanted);
};

// Which ports belong to which host: identify.cpp

/// The hosts that are known by name, whatever case or domain another source gives them.
class KnownHosts {
 public:
  /// Slurm's nodes, then those of the inventories and of the previous map. The first spelling
  /// stays.
  explicit KnownHosts(const InferInput& input);

  /// Adds those of the names that are new.
  void learn(const std::vector<std::string>& names);
  /// A position in `hosts`, or kNone.
  std::uint32_t find(std::string_view name) const;

  std::vector<Host> hosts;

 private:
  NodeIndex by_name_{std::span<const std::string>{}};
  /// Slurm's nodes by the short form of their NodeHostname.
  std::unordered_map<std::string, std::uint32_t> by_hostname_;
};

/// The hosts of a fabric and its switches. It points into the fabric and the input.
struct HostSurvey {
  const InferInput& input;
  Wiring wiring;
  /// By name in natural order.
  std::vector<Host> hosts;
  /// Ports whose host is not known.
  std::vector<HostPort> unnamed;
  /// Nodes that Slurm or an inventory names, but that neither the fabric nor the previous map has.
  std::vector<std::string> absent;
  std::vector<LeftOut> left_out;
  /// Hosts that Slurm lacks, and that have most of the cables that its nodes have.
  std::vector<std::string> newcomers;
  /// The Ethernet switches of other networks than the compute fabric.
  std::vector<std::string> other_switches;
  /// Those about rejected ports.
  Findings findings;

  /// Adds those hosts to `left_out`, if there are any.
  void leave_out(const char* reason, std::vector<std::string> names);
  /// Removes the hosts for which `unwanted` is true, and adds their names to `names`.
  void remove_hosts(const std::function<bool(const Host&)>& unwanted,
                    std::vector<std::string>& names);
};

/// Every host with all of its ports, but for those that Slurm lacks or the settings ignore.
HostSurvey identify_hosts(const Cabling& fabric, const InferInput& input);

bool has_bus_id(const HostPort& port);
bool precedes_by_name(const HostPort& a, const HostPort& b);
/// By bus id where the inventory gives one for every port, otherwise by device name.
void sort_ports(Host& host);
/// The cables that a host's inventory has room for, of the host's link layer.
std::size_t count_fabric_cables(const Host& host);

// Which ports carry traffic between GPUs: classify.cpp and other_networks.cpp

/// Rejects all other ports, each with its reason. Removes the hosts that are left with no port, and
/// the cables of other Ethernet networks. Throws InputError if no port is left.
HostSurvey classify_ports(HostSurvey survey);

using Ports = std::vector<const HostPort*>;

/// What a rule makes of the ports that the rules before it have left.
struct Verdict {
  Ports rejected;
  Findings findings;
};

template <typename Predicate>
Verdict ports_where(const HostSurvey& seen, const Predicate& holds) {
  Ports ports;
  for (const Host& host : seen.hosts) {
    for (const HostPort& port : host.ports) {
      if (holds(host, port)) ports.push_back(&port);
    }
  }
  return {ports};
}

/// Sorts hosts into groups by the `leaves` of their cables, one entry for each cable. Those with
/// far more cables set the patterns.
std::vector<std::uint32_t> rough_groups(const std::vector<std::vector<std::uint32_t>>& leaves);

/// The rules for Ethernet cables. The table in classify.cpp says what each goes by.
Verdict on_ignored_switches(const HostSurvey& seen);
Verdict ethernet_of_infiniband_nodes(const HostSurvey& seen);
Verdict without_rdma(const HostSurvey& seen);
Verdict named_for_management(const HostSurvey& seen);
Verdict far_slower(const HostSurvey& seen);
Verdict different_in_two_ways(const HostSurvey& seen);
Verdict on_switches_of_other_hosts(const HostSurvey& seen);
Verdict on_management_switches(const HostSurvey& seen);

/// Removes the Ethernet switches and cables that carry no traffic between leaves.
void remove_other_networks(HostSurvey& survey);

/// For each of the input's inventories, whether the node's Ethernet ports may be compute ports. An
/// outage does not change that. Nodes without GPUs follow those with.
std::vector<bool> may_compute_on_ethernet(const InferInput& input);

// Which hosts are nodes, and of which type: nodes.cpp

/// Removes the hosts that nothing shows to be nodes, and gives the others their widths and planes.
HostSurvey find_nodes(HostSurvey survey);

/// Some GPU is nearer to this HCA than to those whose cables are known, or its bond has such a one.
bool is_missed_by_a_gpu(const Host& host, const Hca& hca);

// Groups and their rails: groups.cpp and number_rails.cpp

/// Nodes that share their leaves.
struct HostGroup {
  /// In the order of Survey::hosts.
  std::vector<std::reference_wrapper<Host>> hosts;
  /// The leaves of its typical host.
  IdSet pattern;
  std::uint32_t width = 0;
  std::uint32_t planes = 1;
  /// It hangs on a spine, or on leaves of other groups, and says nothing of the fabric's shape.
  bool guest = false;
  /// By position; kNone where it has none. A leaf that is gone stays if the previous map knew it.
  std::vector<std::uint32_t> leaves;
  std::string name;
  std::uint32_t pod = 0;
  std::uint32_t island = 0;

  const Host* first_host() const { return &hosts.front().get(); }
};

/// All that the findings and the map are made from. Each host has all the ports of its type, by
/// position, and each group has as many `leaves` as the widest.
struct Survey : HostSurvey {
  /// By island, and then by pod.
  std::vector<HostGroup> groups;
  Tiers tiers;
};

Survey find_groups(HostSurvey nodes);

/// Takes groups that each have hosts of one width, and gives the ports their positions and the
/// groups their leaves. A group that only uses the leaves of a wider one becomes part of it.
void number_rails(Survey& survey);

/// For each switch, the group that has the most ports on it, or kNone.
std::vector<std::uint32_t> home_groups(const Survey& survey);

/// Among these groups of one island, hops are 1 inside a pod and 3 between pods, on every rail.
bool is_hierarchical(const Survey& survey, std::span<const HostGroup> groups);

// Faults, as docs/operating.md describes them: findings.cpp and uplink_findings.cpp

struct Faults {
  Findings findings;
  std::set<const HostPort*> slow_ports;
};

Faults find_faults(const Survey& survey);

/// missing_switch, lost_uplinks and miscabled_uplink, outside the `inactive` subnets.
void report_uplinks(const Survey& survey, const IdSet& inactive, Findings& findings);

/// Such as "mlx5_0", or "rail 0" where the device has no name.
std::string device_label(const HostPort& port);
/// Such as "n1 mlx5_0".
std::string port_label(const Host& host, const HostPort& port);
/// Such as "leaf-1 port 7".
std::string leaf_port_label(const WiredSwitch& one, std::uint16_t port);
std::string leaf_port_label(const Wiring& wiring, const HostPort& port);
/// The items with commas between them; beyond the first few, only their number.
std::string brief_list(const std::vector<std::string>& items);

/// A finding located at this port, and at its leaf if it has one.
Finding finding_at(const Wiring& wiring, const Host& host, const HostPort& port, FindingKind kind,
                   std::string message);

// What the previous map has and the cabling lacks, even after recall_cables: previous.cpp

/// Adds the switches that are gone, and the names of the ports that have lost their cables.
void add_gone_switches(const RailMap& previous, std::vector<WiredSwitch>& switches);

/// Gives each host back its ports that the scan lacks and that have not been replaced. They are
/// Down unless `recalled`, which is by the adapters' GUIDs, has them.
void restore_ports(std::span<Host> hosts, const HostSurvey& survey,
                   const std::unordered_map<Guid, HostPort>& recalled);

/// Switches above the leaves that are gone, unless new ones have taken their place. They stay in
/// the map, with no trunks.
std::vector<Switch> lost_switches(const Survey& survey);

/// The port of the scanning host with that GUID, if it reached no subnet; or else null.
const IdlePort* idle_port(const InferInput& input, Guid guid);

/// Adds a missing_subnet finding for each stale subnet. The map does not keep the ports and rates
/// of trunks, so what follows from those is copied from the previous one.
void describe_stale_subnets(const Survey& survey, RailMap& map);

// Which rails serve each GPU: pairing.cpp

/// For each GPU of a host with an inventory, the position of its nearest port, or kNone.
std::vector<std::uint32_t> gpu_positions(const Host& host, const InferSettings& settings);

/// Sets gpu_ports and extra_gpus of each node, and adds the findings of the inventories. `hosts`
/// gives the host of each of the map's nodes, whose ports are in the same order.
void pair_nodes(std::span<const Host* const> hosts, const InferSettings& settings, RailMap& map);

// NVLink domains: domains.cpp

/// Sets the map's domains and each node's NVLink health, and adds the findings. A node that cannot
/// name its domain just now, as when it is powered down, stays in that of the last map.
void assign_domains(const InferInput& input, RailMap& map);

}  // namespace railyard::inference
