#include "topo/format/gres_conf.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>

#include "topo/model/error.h"
#include "topo/model/hostlist.h"
#include "topo/model/strings.h"

namespace railyard {
namespace {

struct GresDevice {
  std::string file;
  /// The place of the -1 in Links. Slurm puts GPUs without Links last.
  std::size_t link_index = std::numeric_limits<std::size_t>::max();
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

/// Whether the node's GPUs are found through a vendor's library, which gives them Links.
bool detects_links(const SlurmConf& conf, const std::string& node) {
  std::optional<std::string> for_all;
  std::optional<std::string> for_node;
  for (const SlurmConfLine& line : conf.lines) {
    const auto method = line.value("AutoDetect");
    if (method && applies_to_node(line, node))
      (line.value("NodeName") ? for_node : for_all) = method;
  }
  const std::string method = to_lower(for_node.value_or(for_all.value_or("off")));
  return method == "nvml" || method == "rsmi";
}

std::vector<GresDevice> listed_gpus(const SlurmConf& conf, const std::string& node) {
  std::vector<GresDevice> devices;
  for (const SlurmConfLine& line : conf.lines) {
    if (to_lower(line.value("Name").value_or("")) != "gpu" || !applies_to_node(line, node))
      continue;
    if (line.value("MultipleFiles")) return {};
    const std::string links = line.value("Links").value_or("");
    const auto counts = split(links, ",");
    const auto self = std::ranges::find(counts, "-1");
    const std::string files = line.value("File").value_or(line.value("Files").value_or(""));
    for (std::string& file : expand_on_line(line, files)) {
      devices.push_back({std::move(file)});
      if (self != counts.end()) devices.back().link_index = self - counts.begin();
    }
  }
  std::ranges::sort(devices, natural_less, &GresDevice::file);
  std::ranges::stable_sort(devices, {}, &GresDevice::link_index);
  return devices;
}

std::string assumed_device_file(const Gpu& gpu, std::size_t index) {
  constexpr std::size_t kFirstRenderMinor = 128;
  return gpu.vendor == GpuVendor::Amd ? fmt::format("/dev/dri/renderD{}", kFirstRenderMinor + index)
                                      : fmt::format("/dev/nvidia{}", index);
}

}  // namespace

void order_as_slurm(Inventory& inventory, const SlurmConf& gres_conf) {
  const auto file_name = [](std::string_view path) { return path.substr(path.rfind('/') + 1); };
  std::vector<Gpu> managed;
  for (const GresDevice& device : listed_gpus(gres_conf, inventory.node)) {
    const auto gpu = std::ranges::find_if(inventory.gpus, [&](const Gpu& each) {
      return file_name(each.device_file) == file_name(device.file);
    });
    if (gpu == inventory.gpus.end() || std::ranges::count(managed, *gpu) > 0) return;
    managed.push_back(*gpu);
  }
  if (managed.empty()) return;
  if (detects_links(gres_conf, inventory.node)) std::ranges::sort(managed, {}, &Gpu::bus_id);
  inventory.gpus = std::move(managed);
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
  const bool needs_links = !std::ranges::is_sorted(gpus, natural_less, &Gpu::device_file);
  if (needs_links)
    text += "# Device files are not in bus order. The -1 in Links sets each index.\n";
  for (std::size_t i = 0; i < gpus.size(); ++i) {
    if (!inventory.node.empty()) text += fmt::format("NodeName={} ", printable(inventory.node));
    text += "Name=gpu File=" + gpus[i].device_file;
    if (!gpus[i].attachment.cores.empty()) text += " Cores=" + gpus[i].attachment.cores;
    if (needs_links) {
      std::vector<int> links(gpus.size());
      links[i] = -1;
      text += fmt::format(" Links={}", fmt::join(links, ","));
    }
    text += '\n';
  }
  return text;
}

}  // namespace railyard
