// What hints need to know of a node and of a task.
#include <unistd.h>

#include <algorithm>

#include "topo/base/bits.h"
#include "topo/base/hostlist.h"
#include "topo/slurm/node_devices.h"
#include "topo/source/node/sysfs.h"

namespace railyard {
namespace {

std::string root_port_of(const std::string& root, const std::string& bus_id) {
  const std::vector<std::string> path = linked_bus_ids(pci_folder(root, bus_id));
  return path.empty() ? "" : path.front();
}

/// Only NVIDIA's GPUs count, since the rules that use it are NCCL's.
PcieLayout read_pcie_layout(const std::string& root, const std::vector<Hca>& hcas) {
  std::vector<std::string> gpus = folder_entries(root + "/sys/bus/pci/drivers/nvidia");
  std::erase_if(gpus, [](const std::string& name) { return !is_bus_id(name); });
  if (gpus.empty()) gpus = folder_entries(root + "/proc/driver/nvidia/gpus");
  if (gpus.empty()) return {};
  PcieLayout layout;
  for (const std::string& gpu : gpus) layout.gpu_switches[gpu] = root_port_of(root, gpu);
  for (const Hca& hca : hcas) {
    const std::string port = root_port_of(root, hca.bus_id);
    for (const auto& [gpu, above] : layout.gpu_switches) {
      if (!port.empty() && port == above) layout.hca_switches[hca.name] = port;
    }
  }
  // NCCL counts three quarters of the raw rate.
  const PcieLink link = read_pcie_capability(root, gpus.front());
  layout.gpu_gbps = 0.75 * link.gigatransfers * link.lanes;
  return layout;
}

/// The GPUs that the runtime finds at `numbers` among `open`. Zero if it would not find them all.
GpuMask picked_by_runtime(const GpuLayout& layout, GpuMask open, GpuMask numbers) {
  const std::vector<std::size_t> counted = in_runtime_order(open, layout);
  if (!has_all(first_bits(counted.size()), numbers)) return 0;
  GpuMask picked = 0;
  for_each_bit(numbers, [&](std::uint32_t number) { picked |= bit_at(counted[number]); });
  return picked;
}

}  // namespace

HintRequest read_hint_request(const std::string& node, const std::string& root,
                              const Environment& environment) {
  HintRequest request{.node = node, .hcas = read_hcas(root), .interfaces = read_interfaces(root)};
  request.pcie = read_pcie_layout(root, request.hcas);
  if (!request.pcie.hca_switches.empty()) {
    for (Hca& hca : request.hcas) read_port_rates(root, hca);
  }
  request.chosen = read_chosen_settings(environment, root);
  return request;
}

GpuAccess try_gpu_access(const GpuLayout& layout) {
  GpuAccess found;
  if (!layout.constrained || layout.devices.empty()) return found;
  // access() asks the device cgroup too. The files of a MIG instance are only readable.
  const auto allowed = [](const std::string& file) { return access(file.c_str(), R_OK) == 0; };
  for (std::uint32_t gpu = 0; gpu < layout.devices.size(); ++gpu) {
    if (std::ranges::all_of(layout.devices[gpu].files, allowed)) found.open |= bit_at(gpu);
  }
  const std::string cgroups = read_attribute("/proc/self/cgroup");
  found.in_task_cgroup = cgroups.find("/task_", cgroups.find("/step_")) != std::string::npos;
  return found;
}

Task task_with_gpus(const GpuLayout& layout, const GpuAccess& access, GpuMask named,
                    const Environment& environment) {
  if (named == 0) return {};
  // The numbers by which ROCm or CUDA picks among the GPUs that it can open. Zero for UUIDs.
  const GpuMask numbers = parse_bit_ranges(
      environment.get("ROCR_VISIBLE_DEVICES").value_or(environment.text("CUDA_VISIBLE_DEVICES")));
  const auto is_mig = [](const GpuDevice& device) {
    return device.vendor == GpuVendor::Nvidia && device.files.size() > 1;
  };
  if (!layout.constrained) {
    // Slurm hands its own indices to the runtime, which counts in its own order.
    if (numbers != named || std::ranges::any_of(layout.devices, is_mig)) return {named};
    const GpuMask picked = picked_by_runtime(layout, first_bits(layout.devices.size()), numbers);
    return {picked != 0 ? picked : named};
  }
  const std::uint32_t count = count_bits(named);
  if (count_bits(access.open) == count) return {access.open};
  // With --gres-flags=allow-task-sharing a task may open all of its step's GPUs, and the numbers
  // pick among them. Without a cgroup in force, numbers from 0 are those that every task gets.
  const bool picks = access.in_task_cgroup || numbers != first_bits(count);
  if (picks && count_bits(numbers) == count) {
    if (const GpuMask picked = picked_by_runtime(layout, access.open, numbers)) return {picked};
  }
  return {.gpus = named, .gpus_certain = false};
}

}  // namespace railyard
