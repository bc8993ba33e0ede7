// The device files of NVIDIA's and AMD's GPUs.
#include <fmt/core.h>

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <map>

#include "topo/base/strings.h"
#include "topo/source/node/sysfs.h"

namespace railyard {
namespace {

constexpr std::string_view kNvidiaFile = "/dev/nvidia";
constexpr std::string_view kRenderFile = "/dev/dri/renderD";

/// The rest of the line that starts with `label`, trimmed.
std::string_view labeled_value(std::string_view text, std::string_view label) {
  for (const std::string_view line : split(text, "\n")) {
    if (line.starts_with(label)) return trim(line.substr(label.size()));
  }
  return {};
}

std::optional<std::uint32_t> labeled_number(std::string_view text, std::string_view label) {
  return parse_number<std::uint32_t>(labeled_value(text, label));
}

/// `prefix` and the number on the labeled line of `text`, or empty.
std::string numbered_file(std::string_view prefix, std::string_view text, std::string_view label) {
  const auto minor = labeled_number(text, label);
  return minor ? fmt::format("{}{}", prefix, *minor) : "";
}

std::string capability_file(const std::string& folder) {
  return numbered_file("/dev/nvidia-caps/nvidia-cap", read_attribute(folder + "/access"),
                       "DeviceFileMinor:");
}

std::string nvidia_information(const std::string& root, const std::string& bus_id) {
  return read_attribute(root + "/proc/driver/nvidia/gpus/" + bus_id + "/information");
}

/// NVIDIA's driver says "Unknown" until the GPU has been opened.
std::string model_in_slurm(std::string_view name) {
  std::string model = to_lower(name);
  std::ranges::replace(model, ' ', '_');
  return model == "unknown" ? "" : model;
}

/// One for each compute instance of each GPU instance, in the order of their files, as in Slurm.
std::vector<GpuDevice> mig_instances(const std::string& root, const GpuDevice& gpu) {
  const std::string& file = gpu.files.front();
  const std::string mig =
      root + "/proc/driver/nvidia/capabilities/gpu" + file.substr(kNvidiaFile.size()) + "/mig/";
  std::vector<GpuDevice> instances;
  for (const std::string& gpu_instance : folder_entries(mig)) {
    const std::string folder = mig + gpu_instance + "/";
    for (const std::string& entry : folder_entries(folder)) {
      if (!entry.starts_with("ci")) continue;
      instances.push_back(
          {{file, capability_file(folder), capability_file(folder + entry)}, gpu.bus_id});
    }
  }
  std::ranges::stable_sort(instances, natural_less,
                           [](const GpuDevice& instance) { return instance.files.back(); });
  return instances;
}

std::vector<GpuDevice> nvidia_devices(const std::string& root) {
  std::vector<GpuDevice> devices;
  for (const std::string& bus_id : folder_entries(root + "/proc/driver/nvidia/gpus")) {
    const std::string text = is_bus_id(bus_id) ? nvidia_information(root, bus_id) : "";
    const std::string file = numbered_file(kNvidiaFile, text, "Device Minor:");
    if (file.empty() || labeled_value(text, "GPU Excluded:") == "Yes") continue;
    const GpuDevice gpu{
        {file}, bus_id, GpuVendor::Nvidia, model_in_slurm(labeled_value(text, "Model:"))};
    const std::vector<GpuDevice> instances = mig_instances(root, gpu);
    if (instances.empty()) devices.push_back(gpu);
    std::ranges::copy(instances, std::back_inserter(devices));
  }
  return devices;
}

/// What AMD's compute driver, KFD, shows of the GPUs and their partitions.
struct KfdNodes {
  /// By a PCI address without its function, where KFD keeps the partition's number.
  std::multimap<std::string, std::string> files;
  /// A device cgroup hides the nodes of the GPUs that a process may not open.
  std::size_t hidden = 0;
};

KfdNodes read_kfd_nodes(const std::string& root) {
  const std::string folder = root + "/sys/class/kfd/kfd/topology/nodes/";
  KfdNodes nodes;
  for (const std::string& node : folder_entries(folder)) {
    const std::string text = read_attribute(folder + node + "/properties");
    nodes.hidden += text.empty() ? 1 : 0;
    if (labeled_number(text, "drm_render_minor ").value_or(0) == 0) continue;
    const std::uint32_t location = labeled_number(text, "location_id ").value_or(0);
    nodes.files.emplace(
        fmt::format("{:04x}:{:02x}:{:02x}", labeled_number(text, "domain ").value_or(0),
                    location >> 8 & 0xff, location >> 3 & 0x1f),
        numbered_file(kRenderFile, text, "drm_render_minor "));
  }
  return nodes;
}

/// For each card, how many partitions its mode gives it. CPX gives one for each compute die, and
/// models differ in those, so the cards in that mode share the nodes that the others leave.
std::vector<std::size_t> partition_counts(const std::string& root,
                                          const std::vector<GpuDevice>& cards, std::size_t nodes) {
  const std::map<std::string, std::size_t> by_mode{{"DPX", 2}, {"TPX", 3}, {"QPX", 4}, {"CPX", 0}};
  std::vector<std::size_t> counts;
  for (const GpuDevice& card : cards) {
    const auto mode =
        by_mode.find(read_attribute(pci_folder(root, card.bus_id) + "/current_compute_partition"));
    counts.push_back(mode == by_mode.end() ? 1 : mode->second);
    nodes -= std::min(nodes, counts.back());
  }
  const std::size_t in_cpx = std::ranges::count(counts, 0U);
  if (in_cpx > 0) std::ranges::replace(counts, 0U, std::max<std::size_t>(nodes / in_cpx, 1));
  return counts;
}

/// Only a card's first partition has a render node below its PCI device. KFD names the others.
/// Where it hides them, they are the render nodes that follow, as the driver numbers them in a row.
std::vector<GpuDevice> amd_devices(const std::string& root) {
  std::vector<GpuDevice> cards;
  for (const std::string& bus_id : folder_entries(root + "/sys/bus/pci/drivers/amdgpu")) {
    const std::string file = is_bus_id(bus_id) ? gpu_device_file(root, GpuVendor::Amd, bus_id) : "";
    if (file.empty()) continue;
    const std::string name = read_attribute(pci_folder(root, bus_id) + "/product_name");
    cards.push_back({{file}, bus_id, GpuVendor::Amd, model_in_slurm(name)});
  }
  if (cards.empty()) return {};
  const KfdNodes kfd = read_kfd_nodes(root);
  const std::vector<std::size_t> counts =
      partition_counts(root, cards, kfd.files.size() + kfd.hidden);
  std::vector<GpuDevice> devices = cards;
  const auto add = [&](const GpuDevice& card, const std::string& file) {
    if (std::ranges::count(devices, std::vector{file}, &GpuDevice::files) > 0) return;
    devices.emplace_back(card).files = {file};
  };
  for (std::size_t i = 0; i < cards.size(); ++i) {
    const GpuDevice& card = cards[i];
    const auto [first, last] = kfd.files.equal_range(card.bus_id.substr(0, card.bus_id.find('.')));
    for (auto node = first; node != last; ++node) add(card, node->second);
    if (first != last && kfd.hidden == 0) continue;
    const auto minor = labeled_number(card.files.front(), kRenderFile).value_or(0);
    for (std::size_t part = 1; part < counts[i]; ++part) {
      add(card, fmt::format("{}{}", kRenderFile, minor + part));
    }
  }
  std::ranges::sort(devices, natural_less,
                    [](const GpuDevice& each) { return each.files.front(); });
  return devices;
}

}  // namespace

std::string gpu_device_file(const std::string& root, GpuVendor vendor, const std::string& bus_id) {
  if (vendor == GpuVendor::Nvidia) {
    return numbered_file(kNvidiaFile, nvidia_information(root, bus_id), "Device Minor:");
  }
  for (const std::string& name : folder_entries(pci_folder(root, bus_id) + "/drm")) {
    if (name.starts_with("renderD")) return "/dev/dri/" + name;
  }
  return {};
}

std::vector<GpuDevice> read_gpu_devices(const std::string& root) {
  std::vector<GpuDevice> devices = nvidia_devices(root);
  std::ranges::move(amd_devices(root), std::back_inserter(devices));
  std::ranges::stable_sort(devices, {}, &GpuDevice::bus_id);
  return devices;
}

}  // namespace railyard
