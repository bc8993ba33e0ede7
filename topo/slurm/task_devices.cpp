#include "topo/slurm/task_devices.h"

#include <unistd.h>

#include <algorithm>
#include <map>
#include <set>

#include "topo/base/bits.h"
#include "topo/base/strings.h"
#include "topo/slurm/gres_conf.h"
#include "topo/source/node/gpu_driver.h"
#include "topo/source/node/sysfs.h"

namespace railyard {
namespace {

SlurmConf read_if_present(const std::string& path) {
  return access(path.c_str(), F_OK) == 0 ? read_slurm_conf(path) : SlurmConf{path};
}

/// Slurm's own test, from gres_use_local_device_index.
bool numbers_gpus_by_task(const SlurmConf& slurm_conf) {
  if (slurm_conf.value("TaskPlugin").find("cgroup") == std::string::npos) return false;
  const std::string word =
      to_lower(read_if_present(slurm_conf.resolve("cgroup.conf")).value("ConstrainDevices"));
  return word == "yes" || word == "true" || word == "up" || word == "1";
}

GpuAccess try_gpu_access(const GpuLayout& layout) {
  GpuAccess found;
  // access() asks the device cgroup too. The files of a MIG instance are only readable.
  const auto allowed = [](const std::string& file) { return access(file.c_str(), R_OK) == 0; };
  for (std::uint32_t gpu = 0; gpu < layout.devices.size(); ++gpu) {
    if (std::ranges::all_of(layout.devices[gpu].files, allowed)) found.open |= bit_at(gpu);
  }
  const std::string cgroups = read_attribute("/proc/self/cgroup");
  found.in_task_cgroup = cgroups.find("/task_", cgroups.find("/step_")) != std::string::npos;
  return found;
}

std::string root_port_of(const std::string& root, const std::string& bus_id) {
  const std::vector<std::string> path = bus_ids_in(link_target(pci_folder(root, bus_id)));
  return path.empty() ? "" : path.front();
}

/// Only NVIDIA's GPUs count, since the rules that use it are NCCL's.
PcieLayout read_pcie_layout(const std::string& root, const std::vector<Hca>& hcas) {
  std::vector<std::string> gpus = folder_entries(root + "/sys/bus/pci/drivers/nvidia");
  std::erase_if(gpus, [](const std::string& name) { return !is_bus_id(name); });
  if (gpus.empty()) gpus = folder_entries(root + "/proc/driver/nvidia/gpus");
  if (gpus.empty()) return {};
  std::map<std::string, std::size_t> gpus_below;
  PcieLayout layout;
  for (const std::string& gpu : gpus) {
    ++gpus_below[layout.gpu_switches[gpu] = root_port_of(root, gpu)];
  }
  std::set<std::string> shared;
  for (const Hca& hca : hcas) {
    const std::string port = root_port_of(root, hca.bus_id);
    if (port.empty() || !gpus_below.contains(port)) continue;
    layout.switches[hca.name] = port;
    shared.insert(port);
  }
  layout.every_gpu_has_hca = shared.size() == gpus_below.size();
  layout.gpus_in_pairs =
      std::ranges::all_of(gpus_below, [](const auto& each) { return each.second > 1; });
  // NCCL counts three quarters of the raw rate.
  const PcieLink link = read_pcie_capability(root, gpus.front());
  layout.gpu_gbps = 0.75 * link.gigatransfers * link.lanes;
  return layout;
}

}  // namespace

HintRequest read_hint_request(const std::string& node, const std::string& root,
                              const Environment& environment) {
  HintRequest request{.node = node, .hcas = read_hcas(root), .interfaces = read_interfaces(root)};
  request.pcie = read_pcie_layout(root, request.hcas);
  if (!request.pcie.switches.empty()) {
    for (Hca& hca : request.hcas) read_port_rates(root, hca);
  }
  const Environment own = environment.without_hints();
  request.chosen = read_nccl_settings(own, root);
  request.chosen.merge(read_ucx_settings(own, root));
  for (const char* name : {"NVSHMEM_HCA_LIST", "NVSHMEM_HCA_PE_MAPPING", "EP_NIC_NAME"}) {
    if (const auto value = own.get(name)) request.chosen[name].value = *value;
  }
  return request;
}

GpuLayout read_gpu_layout(const std::string& node, const std::string& root,
                          const std::string& slurm_conf) {
  const SlurmConf conf = read_if_present(slurm_conf);
  const SlurmConf gres_conf = read_if_present(conf.resolve("gres.conf"));
  return {slurm_gpu_devices(node, read_gpu_devices(root), gres_conf, conf),
          numbers_gpus_by_task(conf)};
}

void add_gpus(const GpuLayout& layout, bool in_slurm, HintRequest& request) {
  request.gpu_positions = runtime_positions(layout);
  for (const GpuDevice& gpu : layout.devices) request.gpu_bus_ids.push_back(gpu.bus_id);
  const std::size_t unknown = std::ranges::count(request.gpu_bus_ids, "");
  if (layout.devices.empty() ? in_slurm : unknown != request.pcie.gpu_switches.size()) return;
  request.gpu_bus_ids.clear();
  for (const auto& [bus_id, above] : request.pcie.gpu_switches)
    request.gpu_bus_ids.push_back(bus_id);
}

TaskGpus task_gpus_here(const GpuLayout& layout, GpuMask named, const Environment& environment) {
  const bool needed = layout.constrained && named != 0;
  return find_task_gpus(layout, needed ? try_gpu_access(layout) : GpuAccess{}, named, environment);
}

}  // namespace railyard
