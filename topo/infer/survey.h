// What the steps of inference have found so far. Each step fills in its part.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "topo/infer/identify.h"
#include "topo/infer/tiers.h"

namespace railyard::inference {

/// Servers seldom have so many ports.
constexpr std::uint32_t kWidthOfAGpuNode = 4;

/// Until merge_cohorts, a cohort: the hosts of one width that share their leaves. A position is the
/// place of a port among those of the group's widest hosts: by rail, and then by plane.
struct HostGroup {
  /// Positions in Survey::hosts, rising.
  std::vector<std::uint32_t> hosts;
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
};

struct Survey {
  Wiring wiring;
  /// The compute nodes. After assign_rails, each has all the ports of its type, by position.
  std::vector<Host> hosts;
  std::vector<HostPort> unnamed;
  /// Nodes that Slurm or an inventory names, but that neither the fabric nor the previous map has.
  std::vector<std::string> absent;
  std::vector<LeftOut> left_out;
  /// The Ethernet switches of other networks than the compute fabric.
  std::vector<std::string> other_switches;
  std::vector<HostGroup> groups;
  Tiers tiers;
};

/// Sets Host::planes. On Ethernet, the cables of one bond or card are the planes of one rail.
void find_planes(std::vector<Host>& hosts, const Wiring& wiring);

/// Sets each host's width, and returns that of the nodes that make up most of the fabric.
std::uint32_t measure_widths(std::vector<Host>& hosts, const Wiring& wiring);

/// After measure_widths, makes room for the rails whose neighbors are silent, and gives the hosts
/// that lack cables the planes of their peers.
void settle_ethernet_widths(std::vector<Host>& hosts, const InferSettings& settings);

/// Some GPU is nearer to this HCA than to those whose cables are known, or its bond has such a one.
bool is_missed_by_a_gpu(const Host& host, const Hca& hca);

/// Fills in the cohorts' hosts and patterns, and the tiers.
void find_groups(Survey& survey);

/// Gives each port its position and each cohort its leaves.
void assign_rails(Survey& survey, const InferSettings& settings);

/// Moves each position p of the group to numbers[p], of so many in all.
void renumber(Survey& survey, HostGroup& group, std::span<const std::uint32_t> numbers,
              std::uint32_t positions);

/// Puts each cohort into the wider one whose leaves it uses, and renumbers its ports to match. All
/// groups then have as many `leaves` as the widest.
void merge_cohorts(Survey& survey);

/// What tells a leaf's rail from above: its subnet, or else its block of spines.
std::uint32_t rail_network(const Survey& survey, std::uint32_t leaf, bool by_subnet);

/// Numbers the islands and pods, sorts the groups by them, and names the groups.
void arrange_groups(Survey& survey, const RailMap* previous);

/// Among these groups of one island, hops are 1 inside a pod and 3 between pods, on every rail.
bool is_hierarchical(const Survey& survey, std::span<const HostGroup> groups);

/// For each switch, the group that has the most ports on it, or kNone.
std::vector<std::uint32_t> home_groups(const Survey& survey);

/// For each GPU of a host with an inventory, the position of its nearest port, or kNone.
std::vector<std::uint32_t> gpu_positions(const Host& host, const InferSettings& settings);

/// Sets gpu_ports and extra_gpus of each node, and adds the findings of the inventories. `hosts`
/// gives the host of each of the map's nodes, whose ports are in the same order.
void pair_nodes(std::span<const Host* const> hosts, const InferSettings& settings, RailMap& map);

/// The map of a finished survey, with its findings and those of pairing GPUs with HCAs.
RailMap assemble_map(const Survey& survey, const InferInput& input, std::vector<Finding> findings);

/// Switches above the leaves that the previous map has and the fabric lacks, unless new ones have
/// taken their place. They stay in the map, with no trunks.
std::vector<Switch> lost_switches(const Survey& survey, const RailMap* previous);

}  // namespace railyard::inference
