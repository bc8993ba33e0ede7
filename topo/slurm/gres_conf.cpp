#include "topo/slurm/gres_conf.h"

#include <fmt/core.h>

#include <algorithm>
#include <functional>

#include "topo/base/error.h"
#include "topo/base/hostlist.h"
#include "topo/base/size_limits.h"
#include "topo/base/strings.h"

namespace railyard {
namespace {

struct GresDevice {
  std::vector<std::string> files;
  std::string type;
};

bool applies_to_node(const SlurmConfLine& line, const std::string& node) {
  const auto nodes = line.value("NodeName");
  return !nodes || std::ranges::count(hosts_on_line(line, *nodes), node) > 0;
}

/// A node's own line comes before the one for all nodes.
std::string autodetect_method(const SlurmConf& conf, const std::string& node) {
  std::optional<std::string> for_all;
  std::optional<std::string> for_node;
  for (const SlurmConfLine& line : conf.lines) {
    const auto method = line.value("AutoDetect");
    if (!method || !applies_to_node(line, node)) continue;
    (line.value("NodeName") ? for_node : for_all) = method;
  }
  return to_lower(for_node.value_or(for_all.value_or("off")));
}

std::vector<GresDevice> listed_gpus(const SlurmConf& conf, const std::string& node) {
  std::vector<GresDevice> devices;
  NameBudget budget;
  for (const SlurmConfLine& line : conf.lines) {
    const bool is_gpu = to_lower(line.value("Name").value_or("")) == "gpu";
    if (!is_gpu || !applies_to_node(line, node)) continue;
    const std::string type = to_lower(line.value("Type").value_or(""));
    if (const auto of_one_gpu = line.value("MultipleFiles")) {
      std::vector<std::string> files = hosts_on_line(line, *of_one_gpu, &budget);
      if (!files.empty()) devices.push_back({std::move(files), type});
      continue;
    }
    const std::string files = line.value("File").value_or(line.value("Files").value_or(""));
    for (std::string& file : hosts_on_line(line, files, &budget)) {
      devices.push_back({{std::move(file)}, type});
    }
  }
  return devices;
}

/// The Gres= of the node's line in slurm.conf, or of the last NodeName=DEFAULT before it.
std::string configured_gres(const SlurmConf& conf, const std::string& node) {
  std::string inherited;
  for (const SlurmConfLine& line : conf.lines) {
    const auto nodes = line.value("NodeName");
    if (!nodes) continue;
    std::string gres = to_lower(line.value("Gres").value_or(inherited));
    if (to_lower(*nodes) == "default") {
      inherited = gres;
    } else if (applies_to_node(line, node)) {
      return gres;
    }
  }
  return {};
}

std::string assumed_device_file(const Gpu& gpu, std::size_t index) {
  constexpr std::size_t kFirstRenderMinor = 128;
  return gpu.vendor == GpuVendor::Amd ? fmt::format("/dev/dri/renderD{}", kFirstRenderMinor + index)
                                      : fmt::format("/dev/nvidia{}", index);
}

/// Finds the GPU by the last part of a path, and puts its own file first.
GpuDevice identified(std::vector<std::string> files, std::span<const GpuDevice> present) {
  const auto file_name = [](std::string_view path) { return path.substr(path.rfind('/') + 1); };
  for (const GpuDevice& gpu : present) {
    const auto own = std::ranges::find(files, file_name(gpu.files.front()), file_name);
    if (own == files.end()) continue;
    std::iter_swap(files.begin(), own);
    return {std::move(files), gpu.bus_id, gpu.vendor};
  }
  return {.files = std::move(files)};
}

std::vector<GpuDevice> without_mig(std::span<const GpuDevice> present) {
  std::vector<GpuDevice> whole;
  for (const GpuDevice& device : present) {
    if (!whole.empty() && whole.back().bus_id == device.bus_id) continue;
    whole.push_back({{device.files.front()}, device.bus_id, device.vendor});
  }
  return whole;
}

}  // namespace

std::vector<GpuDevice> slurm_gpu_devices(const std::string& node,
                                         std::span<const GpuDevice> present,
                                         const SlurmConf& gres_conf, const SlurmConf& slurm_conf) {
  std::vector<GresDevice> listed = listed_gpus(gres_conf, node);
  if (std::ranges::adjacent_find(listed, std::not_equal_to{}, &GresDevice::type) != listed.end()) {
    const std::string gres = configured_gres(slurm_conf, node);
    std::ranges::stable_sort(listed, {}, [&](const GresDevice& device) {
      return gres.find("gpu:" + device.type + ":");
    });
  }
  std::vector<GpuDevice> devices;
  devices.reserve(listed.size());
  for (GresDevice& device : listed) devices.push_back(identified(std::move(device.files), present));
  const std::string method = autodetect_method(gres_conf, node);
  if (method == "nvidia") {
    // That method knows neither MIG nor the bus.
    if (devices.empty()) devices = without_mig(present);
    std::ranges::stable_sort(devices, natural_less,
                             [](const GpuDevice& device) { return device.files.front(); });
  } else if (method != "off") {
    if (devices.empty()) devices.assign(present.begin(), present.end());
    std::ranges::stable_sort(devices, {}, &GpuDevice::bus_id);
  }
  if (devices.size() > kMaxGpusPerNode) devices.clear();
  return devices;
}

void order_as_slurm(Inventory& inventory, std::span<const GpuDevice> devices) {
  std::vector<Gpu> managed;
  for (const GpuDevice& device : devices) {
    const auto gpu = std::ranges::find(inventory.gpus, device.bus_id, &Gpu::bus_id);
    if (gpu == inventory.gpus.end() || std::ranges::count(devices, device) > 1) return;
    managed.push_back(*gpu);
  }
  if (!managed.empty()) inventory.gpus = std::move(managed);
}

std::string to_gres_conf(const Inventory& inventory, bool assume_bus_order) {
  std::vector<Gpu> gpus = inventory.gpus;
  std::ranges::sort(gpus, {}, &Gpu::bus_id);
  gpus.erase(std::unique(gpus.begin(), gpus.end()), gpus.end());
  std::string text;
  for (std::size_t i = 0; i < gpus.size(); ++i) {
    if (!gpus[i].device_file.empty()) continue;
    if (!assume_bus_order) {
      throw InputError(
          fmt::format("GPU {} has no device file; load its driver first", gpus[i].bus_id));
    }
    gpus[i].device_file = assumed_device_file(gpus[i], i);
    text = "# The source names no device files, so they are assumed to follow the bus order.\n";
  }
  for (const Gpu& gpu : gpus) {
    if (!inventory.node.empty()) text += fmt::format("NodeName={} ", printable(inventory.node));
    text += "Name=gpu File=" + gpu.device_file;
    if (!gpu.attachment.cores.empty()) text += " Cores=" + gpu.attachment.cores;
    text += '\n';
  }
  return text;
}

}  // namespace railyard
