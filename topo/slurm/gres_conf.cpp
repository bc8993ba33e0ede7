#include "topo/slurm/gres_conf.h"

#include <fmt/core.h>

#include <algorithm>

#include "topo/base/error.h"
#include "topo/base/hostlist.h"
#include "topo/base/strings.h"

namespace railyard {
namespace {

struct GresDevice {
  std::string file;
  std::string type;
};

std::vector<std::string> expand_on_line(const SlurmConfLine& line, const std::string& list) {
  try {
    return expand_hostlist(list);
  } catch (const InputError& error) {
    throw InputError(fmt::format("{}: {}", line.place(), error.what()));
  }
}

bool applies_to_node(const SlurmConfLine& line, const std::string& node) {
  const auto nodes = line.value("NodeName");
  return !nodes || std::ranges::count(expand_on_line(line, *nodes), node) > 0;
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
  for (const SlurmConfLine& line : conf.lines) {
    const bool is_gpu = to_lower(line.value("Name").value_or("")) == "gpu";
    if (!is_gpu || !applies_to_node(line, node)) continue;
    if (line.value("MultipleFiles")) return {};
    const std::string files = line.value("File").value_or(line.value("Files").value_or(""));
    for (std::string& file : expand_on_line(line, files)) {
      devices.push_back({std::move(file), to_lower(line.value("Type").value_or(""))});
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

}  // namespace

void order_as_slurm(Inventory& inventory, const SlurmConf& gres_conf, const SlurmConf& slurm_conf) {
  std::vector<GresDevice> devices = listed_gpus(gres_conf, inventory.node);
  const std::string gres = configured_gres(slurm_conf, inventory.node);
  std::ranges::stable_sort(
      devices, {}, [&](const GresDevice& device) { return gres.find("gpu:" + device.type + ":"); });
  const auto file_name = [](std::string_view path) { return path.substr(path.rfind('/') + 1); };
  std::vector<Gpu> managed;
  for (const GresDevice& device : devices) {
    const auto gpu = std::ranges::find_if(inventory.gpus, [&](const Gpu& each) {
      return file_name(each.device_file) == file_name(device.file);
    });
    if (gpu == inventory.gpus.end() || std::ranges::count(managed, *gpu) > 0) return;
    managed.push_back(*gpu);
  }
  if (!managed.empty()) inventory.gpus = std::move(managed);
  const std::string method = autodetect_method(gres_conf, inventory.node);
  if (method == "nvidia") {
    std::ranges::stable_sort(inventory.gpus, natural_less, &Gpu::device_file);
  } else if (method != "off") {
    std::ranges::sort(inventory.gpus, {}, &Gpu::bus_id);
  }
}

std::string to_gres_conf(const Inventory& inventory, bool assume_bus_order) {
  std::vector<Gpu> gpus = inventory.gpus;
  std::ranges::sort(gpus, {}, &Gpu::bus_id);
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
