// Which rails serve each GPU of a map's node, and how that compares with the node's peers.

#include <fmt/format.h>

#include "topo/base/hostlist.h"
#include "topo/infer/affinity.h"
#include "topo/infer/survey.h"

namespace railyard::inference {
namespace {

/// So many nodes with the same PCI layout are a model of their own, and not a fault on each.
constexpr std::size_t kLeastBuiltAlike = 3;

/// A pairing is odd where so many times as many of the node's peers have another.
constexpr std::size_t kUsualPairingLead = 2;

/// A host's ports as its inventory has them.
struct InventoriedPorts {
  std::vector<PortRef> refs;
  /// For each of those, a position in Host::ports.
  std::vector<std::size_t> own;
};

InventoriedPorts inventoried_ports(const Host& host) {
  const Inventory& inventory = *host.inventory;
  InventoriedPorts found;
  for (std::size_t i = 0; i < host.ports.size(); ++i) {
    // By name too, since an HCA may have been replaced after the inventory was taken.
    const auto hca = std::ranges::find(inventory.hcas, host.ports[i].hca, &Hca::name);
    if (hca == inventory.hcas.end()) continue;
    const auto port = std::ranges::find(hca->ports, host.ports[i].hca_port, &HcaPort::number);
    if (port == hca->ports.end()) continue;
    // One plane stands for its rail.
    const bool rail_is_found =
        host.ethernet && std::ranges::any_of(found.own, [&](std::size_t other) {
          return host.ports[other].position / host.planes == host.ports[i].position / host.planes;
        });
    if (rail_is_found) continue;
    found.refs.push_back({static_cast<std::size_t>(hca - inventory.hcas.begin()),
                          static_cast<std::size_t>(port - hca->ports.begin())});
    found.own.push_back(i);
  }
  return found;
}

void share_out_ports(const Inventory& inventory, const InventoriedPorts& ports,
                     const Pairing& pairing, Node& node) {
  for (const auto& [port, gpu] : extra_ports(inventory, ports.refs, pairing)) {
    const RailId rail = node.ports[ports.own[port]].rail;
    for (RailPort& plane : node.ports) {
      if (plane.rail == rail) plane.extra_gpus |= GpuMask{1} << gpu;
    }
  }
}

void pair_node(const Host& host, const InferSettings& settings, Node& node,
               std::vector<Finding>& findings) {
  // Where the GPUs have RoCE, InfiniBand is the storage network, and none is paired with it.
  const InventoriedPorts ports = !host.ethernet && computes_on_ethernet(*host.inventory, settings)
                                     ? InventoriedPorts{}
                                     : inventoried_ports(host);
  Pairing pairing = pair_gpus(*host.inventory, ports.refs, settings.pairing_overrides);
  for (const auto& paired : pairing.ports) {
    node.gpu_ports.push_back(paired ? std::optional(node.ports[ports.own[*paired]].rail)
                                    : std::nullopt);
  }
  if (override_for(settings.pairing_overrides, host.name) == nullptr)
    share_out_ports(*host.inventory, ports, pairing, node);
  for (Finding& finding : pairing.findings) {
    finding.node = node.name;
    findings.push_back(std::move(finding));
  }
}

/// How near each GPU is to its nearest HCA.
std::vector<PciDistance> nearest_distances(const Inventory& inventory) {
  return collect(inventory.gpus, [](const Gpu& gpu) {
    return gpu.distances.empty() ? PciDistance::SYS : std::ranges::min(gpu.distances);
  });
}

/// Nodes that are built alike have their far GPUs by design. Where all of a node's GPUs are far, a
/// VM may lack its topology file, which is worth one finding for all.
void fold_far_gpus(std::span<const Host* const> hosts, RailMap& map) {
  std::set<std::string> reported;
  for (const Finding& finding : map.findings) {
    if (finding.kind == FindingKind::GpuFarFromHca) reported.insert(finding.node);
  }
  if (reported.size() < 2) return;
  Tally<std::pair<std::uint32_t, std::size_t>> types;
  std::map<std::pair<std::uint32_t, std::vector<PciDistance>>, std::vector<std::string>> builds;
  for (const Host* host : hosts) {
    if (host->has_gpus()) types.add({host->width, host->inventory->gpus.size()});
    if (reported.erase(host->name) > 0)
      builds[{host->width, nearest_distances(*host->inventory)}].push_back(host->name);
  }
  std::vector<Finding> for_all;
  for (const auto& [build, names] : builds) {
    const std::size_t of_type = types.count({build.first, build.second.size()});
    if (names.size() < std::min(kLeastBuiltAlike, std::max<std::size_t>(2, of_type - 1))) continue;
    reported.insert(names.begin(), names.end());
    if (std::ranges::min(build.second) < PciDistance::SYS) continue;
    for_all.push_back(
        {.kind = FindingKind::GpuFarFromHca,
         .message = fmt::format("no GPU of {} has an HCA near it; on VMs set NcclTopologyFile, and "
                                "otherwise give the pairing in GpuHcas",
                                compress_hostlist(names))});
  }
  std::erase_if(map.findings, [&](const Finding& finding) {
    return finding.kind == FindingKind::GpuFarFromHca && reported.contains(finding.node);
  });
  map.findings.insert(map.findings.end(), for_all.begin(), for_all.end());
}

std::string rail_numbers(const std::vector<std::optional<RailId>>& rails) {
  const auto numbers = collect(rails, [](auto rail) { return index_of(rail.value_or(RailId{})); });
  return fmt::format("{}", fmt::join(numbers, ","));
}

/// A node whose pairing few share, in a group where most nodes of its type agree on another.
void report_odd_pairings(const InferSettings& settings, RailMap& map) {
  std::set<std::string> explained;
  for (const Finding& finding : map.findings) explained.insert(finding.node);
  using Rails = std::vector<std::optional<RailId>>;
  for (const Group& group : map.groups) {
    std::map<std::pair<RailMask, std::size_t>, Tally<Rails>> pairings;
    std::vector<const Node*> judged;
    for (const NodeId id : group.nodes) {
      const Node& node = map.at(id);
      if (node.gpu_ports.empty() || explained.contains(node.name)) continue;
      if (override_for(settings.pairing_overrides, node.name) != nullptr) continue;
      pairings[{rails_of(node), node.gpu_ports.size()}].add(node.gpu_ports);
      judged.push_back(&node);
    }
    for (const Node* node : judged) {
      const Tally<Rails>& votes = pairings[{rails_of(*node), node->gpu_ports.size()}];
      if (votes.votes().size() == 1) continue;
      const Rails usual = votes.winner();
      const std::size_t alike = votes.count(node->gpu_ports);
      if (alike >= kLeastBuiltAlike || votes.count(usual) < kUsualPairingLead * alike) continue;
      map.findings.push_back(
          {.kind = FindingKind::OddPairing,
           .message = fmt::format(
               "{} has its GPUs on rails {}, and its peers in {} on {}; compare its "
               "slots, its gres.conf and its topology file with theirs",
               node->name, rail_numbers(node->gpu_ports), group.name, rail_numbers(usual)),
           .node = node->name});
    }
  }
}

}  // namespace

std::vector<std::uint32_t> gpu_positions(const Host& host, const InferSettings& settings) {
  const InventoriedPorts ports = inventoried_ports(host);
  return collect(
      pair_gpus(*host.inventory, ports.refs, settings.pairing_overrides).ports,
      [&](auto paired) { return paired ? host.ports[ports.own[*paired]].position : kNone; });
}

void pair_nodes(std::span<const Host* const> hosts, const InferSettings& settings, RailMap& map) {
  for (std::size_t i = 0; i < hosts.size(); ++i) {
    if (hosts[i]->inventory != nullptr) pair_node(*hosts[i], settings, map.nodes[i], map.findings);
  }
  fold_far_gpus(hosts, map);
  report_odd_pairings(settings, map);
}

}  // namespace railyard::inference
