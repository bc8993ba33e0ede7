#include "topo/infer/affinity_findings.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "topo/model/inventory_queries.h"

namespace railyard {
namespace {

/// A saved description of a machine has no name.
std::string node_in_message(const Inventory& inventory) {
  return inventory.node.empty() ? "the node" : inventory.node;
}

/// An uncabled HCA counts too: the missing cable is a finding of its own, and the only cause.
std::size_t nearest_hca(const Inventory& inventory, const Gpu& gpu, PortRef compute) {
  const LinkLayer layer = port_at(inventory, compute).link_layer;
  std::size_t nearest = compute.hca;
  for (std::size_t i = 0; i < inventory.hcas.size(); ++i) {
    if (std::ranges::count(inventory.hcas[i].ports, layer, &HcaPort::link_layer) == 0) continue;
    if (reach(inventory, gpu, i) < reach(inventory, gpu, nearest)) nearest = i;
  }
  return nearest;
}

/// Across sockets is always far. Through the CPU is far where most GPUs have a PCIe switch.
void find_far_gpus(const Inventory& inventory, PortRef compute, std::vector<Finding>& findings) {
  const std::vector<std::size_t> gpus = whole_gpus(inventory);
  const auto nearest = [&](std::size_t gpu) {
    return nearest_hca(inventory, inventory.gpus[gpu], compute);
  };
  const auto within = [&](std::size_t gpu, Reach limit) {
    return reach(inventory, inventory.gpus[gpu], nearest(gpu)) <= limit;
  };
  const std::size_t switched =
      std::ranges::count_if(gpus, [&](std::size_t gpu) { return within(gpu, Reach::Switches); });
  const Reach limit = 2 * switched > gpus.size() ? Reach::Switches : Reach::Socket;
  std::vector<std::string> distant;
  for (const std::size_t i : gpus) {
    if (within(i, limit)) continue;
    const Gpu& gpu = inventory.gpus[i];
    distant.push_back(
        fmt::format("GPU {} ({}, {})", i, gpu.bus_id, to_string(gpu.distances[nearest(i)])));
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
              "on {}, {} has a PCIe link of {} GT/s x{} but it and its slot support {} GT/s x{}; "
              "reseat the card, and check its slot and the BIOS settings",
              node_in_message(inventory), name, device.link.gigatransfers, device.link.lanes,
              device.capability.gigatransfers, device.capability.lanes),
          .node = inventory.node};
}

void find_degraded_links(const Inventory& inventory, std::span<const PortRef> compute,
                         std::vector<Finding>& findings) {
  for (const std::size_t i : whole_gpus(inventory)) {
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

/// A port above both devices is not on the path between them.
void find_acs_redirects(const Inventory& inventory, std::span<const PortRef> compute,
                        std::vector<Finding>& findings) {
  std::set<std::string> bridges;
  const auto add_unshared = [&](const Attachment& device, const Attachment& peer) {
    for (const std::string& bridge : device.acs_redirects) {
      if (std::ranges::count(peer.acs_redirects, bridge) == 0) bridges.insert(bridge);
    }
  };
  for (const Gpu& gpu : inventory.gpus) {
    for (const PortRef port : compute) {
      if (gpu.distances[port.hca] > PciDistance::PXB) continue;
      // Data Direct needs some redirection; rdma_topo checks that.
      if (!inventory.hcas[port.hca].data_direct.empty()) continue;
      add_unshared(gpu.attachment, inventory.hcas[port.hca].attachment);
      add_unshared(inventory.hcas[port.hca].attachment, gpu.attachment);
    }
  }
  if (bridges.empty()) return;
  findings.push_back({.kind = FindingKind::AcsRedirect,
                      .message = fmt::format(
                          "on {}, ACS sends the traffic between GPUs and their HCAs through the "
                          "CPU, at the PCIe switch ports {}; turn ACS off there, in the BIOS or "
                          "with setpci -s PORT ECAP_ACS+0x6.w=0000",
                          node_in_message(inventory), fmt::join(bridges, ", ")),
                      .node = inventory.node});
}

void find_missing_gpu_direct(const Inventory& inventory, std::vector<Finding>& findings) {
  const GpuDirect& support = inventory.gpu_direct;
  if (support.peer_memory.value_or(true) || support.dma_buf.value_or(true)) return;
  findings.push_back({.kind = FindingKind::NoGpuDirect,
                      .message = fmt::format(
                          "{} has neither peer memory nor dma-buf support, so GPUDirect RDMA is "
                          "off; run modprobe nvidia-peermem, or use NVIDIA's open kernel module "
                          "on Linux 5.12 or later",
                          node_in_message(inventory)),
                      .node = inventory.node});
}

}  // namespace

std::vector<Finding> attachment_findings(const Inventory& inventory,
                                         std::span<const PortRef> compute) {
  std::vector<Finding> findings;
  if (!compute.empty()) {
    // The trays of an NVLink rack have no slots to choose from, and are far by design.
    const bool is_tray = !inventory.nvlink.domain.empty() || !inventory.nvlink.chassis.empty();
    if (!is_tray) find_far_gpus(inventory, compute.front(), findings);
    find_acs_redirects(inventory, compute, findings);
    find_missing_gpu_direct(inventory, findings);
  }
  find_degraded_links(inventory, compute, findings);
  return findings;
}

}  // namespace railyard
