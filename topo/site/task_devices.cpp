#include "topo/site/task_devices.h"

#include <unistd.h>

#include <algorithm>

#include "topo/base/bits.h"
#include "topo/base/strings.h"
#include "topo/slurm/gres_conf.h"
#include "topo/source/node/gpu_driver.h"
#include "topo/source/node/kernel_files.h"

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

}  // namespace

GpuLayout read_gpu_layout(const std::string& node, const std::string& root,
                          const std::string& slurm_conf) {
  const SlurmConf conf = read_if_present(slurm_conf);
  const SlurmConf gres_conf = read_if_present(conf.resolve("gres.conf"));
  return {slurm_gpu_devices(node, read_gpu_devices(root), gres_conf, conf),
          numbers_gpus_by_task(conf)};
}

TaskGpus task_gpus_here(const GpuLayout& layout, GpuMask named, const Environment& environment) {
  const bool needed = layout.constrained && named != 0;
  return find_task_gpus(layout, needed ? try_gpu_access(layout) : GpuAccess{}, named, environment);
}

}  // namespace railyard
