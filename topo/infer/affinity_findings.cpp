#include "topo/infer/affinity_findings.h"

#include <fmt/format.h>

#include <algorithm>

namespace railyard {
namespace {

/// A saved description of a machine has no name.
std::string node_in_message(const Inventory& inventory) {
  return inventory.node.empty() ? "the node" : inventory.node;
}

/// An uncabled HCA counts too: the missing cable is a finding of its own, and the only cause.
PciDistance nearest_hca(const Inventory& inventory, const Gpu& gpu, LinkLayer layer) {
  PciDistance nearest = PciDistance::SYS;
  for (std::size_t i = 0; i < inventory.hcas.size(); ++i) {
    for (const HcaPort& port : inventory.hcas[i].ports) {
      if (port.link_layer == layer) nearest = std::min(nearest, gpu.distances[i]);
    }
  }
  return nearest;
}

/// Across NUMA nodes is always far. Through the CPU is far where most GPUs have a PCIe switch.
void find_far_gpus(const Inventory& inventory, LinkLayer layer, std::vector<Finding>& findings) {
  std::vector<PciDistance> nearest;
  nearest.reserve(inventory.gpus.size());
  for (const Gpu& gpu : inventory.gpus) nearest.push_back(nearest_hca(inventory, gpu, layer));
  const std::size_t switched =
      std::ranges::count_if(nearest, [](PciDistance d) { return d <= PciDistance::PXB; });
  const PciDistance limit = 2 * switched > nearest.size() ? PciDistance::PXB : PciDistance::NODE;
  std::vector<std::string> distant;
  for (std::size_t i = 0; i < nearest.size(); ++i) {
    if (nearest[i] <= limit) continue;
    distant.push_back(
        fmt::format("GPU {} ({}, {})", i, inventory.gpus[i].bus_id, to_string(nearest[i])));
  }
  if (distant.empty()) return;
  findings.push_back({.kind = FindingKind::GpuFarFromHca,
                      .message = fmt::format(
                          "{} has no HCA near {}; check that every HCA is seated in a slot beside "
                          "its GPUs, or on a VM set NcclTopologyFile",
                          node_in_message(inventory), fmt::join(distant, ", ")),
                      .node = inventory.node});
}

bool is_narrow(const Attachment& device) {
  return device.link.lanes > 0 && device.link.lanes < device.capability.lanes;
}

bool is_underclocked(const Attachment& device) {
  return device.link.gigatransfers > 0 &&
         device.link.gigatransfers < device.capability.gigatransfers;
}

Finding degraded_link(const Inventory& inventory, const std::string& name,
                      const Attachment& device) {
  return {.kind = FindingKind::PcieLinkDegraded,
          .message = fmt::format(
              "on {}, {} has a PCIe link of {} GT/s x{} but supports {} GT/s x{}; "
              "reseat the card, and check its slot and the BIOS settings",
              node_in_message(inventory), name, device.link.gigatransfers, device.link.lanes,
              device.capability.gigatransfers, device.capability.lanes),
          .node = inventory.node};
}

void find_degraded_links(const Inventory& inventory, std::span<const PortRef> compute,
                         std::vector<Finding>& findings) {
  for (std::size_t i = 0; i < inventory.gpus.size(); ++i) {
    const Gpu& gpu = inventory.gpus[i];
    // An idle GPU lowers its link speed to save power, so only the width tells of a fault.
    if (!is_narrow(gpu.attachment)) continue;
    findings.push_back(
        degraded_link(inventory, fmt::format("GPU {} ({})", i, gpu.bus_id), gpu.attachment));
  }
  std::vector<const Hca*> reported;
  for (const PortRef port : compute) {
    const Hca& hca = inventory.hcas[port.hca];
    if (!is_narrow(hca.attachment) && !is_underclocked(hca.attachment)) continue;
    if (std::ranges::any_of(reported, [&](const Hca* seen) { return same_card(*seen, hca); })) {
      continue;
    }
    reported.push_back(&hca);
    findings.push_back(degraded_link(inventory, hca.name, hca.attachment));
    findings.back().hca = hca.name;
  }
}

}  // namespace

std::vector<Finding> attachment_findings(const Inventory& inventory,
                                         std::span<const PortRef> compute) {
  std::vector<Finding> findings;
  if (!compute.empty()) {
    const PortRef first = compute.front();
    find_far_gpus(inventory, inventory.hcas[first.hca].ports[first.port].link_layer, findings);
  }
  find_degraded_links(inventory, compute, findings);
  return findings;
}

}  // namespace railyard
