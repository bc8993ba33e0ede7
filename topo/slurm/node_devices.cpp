#include "topo/slurm/node_devices.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <functional>

#include "topo/base/bits.h"
#include "topo/base/error.h"
#include "topo/base/hostlist.h"
#include "topo/base/strings.h"
#include "topo/source/node/sysfs.h"

namespace railyard {
namespace {

/// One GPU of Slurm's configuration. It has no files if it is left to AutoDetect.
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

struct GresCount {
  /// Empty for any type.
  std::string type;
  std::size_t count = 0;
};

/// The GPUs in the Gres= of the node's line in slurm.conf, such as gpu:a100:no_consume:4.
std::vector<GresCount> configured_counts(const SlurmConf& conf, const std::string& node) {
  const std::vector<SlurmRecord> records = slurm_records(conf, "NodeName");
  const auto own = std::ranges::find_if(
      records, [&](const SlurmRecord& record) { return applies_to_node(*record.line, node); });
  const std::string gres = own == records.end() ? "" : to_lower(own->value("Gres"));
  std::vector<GresCount> counts;
  for (const std::string_view entry : split(gres, ",")) {
    std::vector<std::string_view> words = split(entry.substr(0, entry.find('(')), ":");
    std::erase(words, "no_consume");
    if (words.empty() || words.front() != "gpu") continue;
    const auto number = parse_number<std::uint16_t>(words.back());
    const std::string type(words.size() > (number ? 2 : 1) ? words[1] : "");
    auto same = std::ranges::find(counts, type, &GresCount::type);
    if (same == counts.end()) same = counts.insert(same, {type});
    same->count += number.value_or(1);
  }
  return counts;
}

/// Slurm's _merge_config: slurm.conf says how many of each type there are, and in which order.
/// Each is the next of that type in gres.conf, and what is left there is not used.
std::vector<GresDevice> configured_gpus(std::span<const GresCount> counts,
                                        std::vector<GresDevice> listed) {
  std::vector<GresDevice> gpus;
  for (const GresCount& wanted : counts) {
    for (std::size_t i = 0; i < wanted.count && gpus.size() <= kMaxGpusPerNode; ++i) {
      gpus.push_back({.type = wanted.type});
      const auto line = wanted.type.empty()
                            ? listed.begin()
                            : std::ranges::find(listed, wanted.type, &GresDevice::type);
      if (line == listed.end()) continue;
      gpus.back().files = std::move(line->files);
      listed.erase(line);
    }
  }
  return gpus;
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
    return {std::move(files), gpu.bus_id, gpu.vendor, gpu.model};
  }
  return {.files = std::move(files)};
}

bool precedes_by_file(const GpuDevice& a, const GpuDevice& b) {
  return std::ranges::lexicographical_compare(a.files, b.files, natural_less);
}

/// What an AutoDetect method finds, by device file. Each knows one vendor, and "full" takes the
/// first that finds a GPU.
std::vector<GpuDevice> detected_by(const std::string& method, std::span<const GpuDevice> present) {
  const bool any_nvidia = std::ranges::count(present, GpuVendor::Nvidia, &GpuDevice::vendor) > 0;
  const bool amd = method == "rsmi" || (method == "full" && !any_nvidia);
  std::vector<GpuDevice> found;
  for (GpuDevice device : present) {
    if ((device.vendor == GpuVendor::Amd) != amd) continue;
    // That method does not know MIG.
    if (method == "nvidia") device.files.resize(1);
    if (found.empty() || found.back() != device) found.push_back(std::move(device));
  }
  std::ranges::sort(found, precedes_by_file);
  return found;
}

bool is_of_type(const GpuDevice& device, const std::string& type) {
  return device.model.find(type) != std::string::npos;
}

/// Slurm's _merge_system_gres_conf: a GPU without files is the first one detected whose model
/// contains its type, and the longest types choose first. Slurm ignores the GPUs that are left.
void name_files(std::vector<GresDevice>& gpus, std::vector<GpuDevice> detected) {
  for (const GresDevice& gpu : gpus) {
    std::erase_if(detected, [&](const GpuDevice& device) {
      return std::ranges::is_permutation(device.files, gpu.files);
    });
  }
  std::ranges::stable_sort(gpus, std::greater(),
                           [](const GresDevice& gpu) { return gpu.type.size(); });
  const auto take = [&](const auto& fits) {
    for (GresDevice& gpu : gpus) {
      const auto device = std::ranges::find_if(
          detected, [&](const GpuDevice& each) { return fits(each, gpu.type); });
      if (!gpu.files.empty() || device == detected.end()) continue;
      // Without a type, it now counts as detected whatever the kernel calls it.
      gpu = {.files = std::move(device->files)};
      detected.erase(device);
    }
  };
  take(is_of_type);
  // Slurm has the models from the vendor's library, which knows more of them than the kernel does.
  // A node that it runs jobs on has all its GPUs, so the rest are there under other names.
  std::stable_partition(detected.begin(), detected.end(),
                        [](const GpuDevice& each) { return each.model.empty(); });
  take([](const GpuDevice&, const std::string&) { return true; });
}

/// Slurm's own test, from gres_use_local_device_index.
bool numbers_gpus_by_task(const SlurmConf& slurm_conf) {
  if (slurm_conf.value("TaskPlugin").find("cgroup") == std::string::npos) return false;
  const std::string word =
      to_lower(slurm_conf.read_beside("cgroup.conf").value("ConstrainDevices"));
  return word == "yes" || word == "true" || word == "up" || word == "1";
}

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

std::vector<GpuDevice> slurm_gpu_devices(const std::string& node,
                                         std::span<const GpuDevice> present,
                                         const SlurmConf& gres_conf, const SlurmConf& slurm_conf) {
  const std::string method = autodetect_method(gres_conf, node);
  const std::vector<GpuDevice> detected =
      method == "off" ? std::vector<GpuDevice>{} : detected_by(method, present);
  std::vector<GresDevice> listed = listed_gpus(gres_conf, node);
  std::vector<GresCount> counts = configured_counts(slurm_conf, node);
  // A dynamic node has no line in slurm.conf.
  if (counts.empty()) counts = {{.count = listed.empty() ? detected.size() : listed.size()}};
  std::vector<GresDevice> gpus = configured_gpus(counts, std::move(listed));
  if (gpus.size() > kMaxGpusPerNode) return {};
  if (method != "off") name_files(gpus, detected);
  // Under AutoDetect, the GPUs whose place on the bus Slurm has learned come first, in that order.
  // The others follow by device file: those that it did not detect, or not with their line's type.
  std::vector<GpuDevice> devices;
  std::vector<GpuDevice> unplaced;
  for (GresDevice& gpu : gpus) {
    if (gpu.files.empty()) continue;
    GpuDevice device = identified(std::move(gpu.files), present);
    const bool placed = method != "off" && method != "nvidia" && !device.bus_id.empty() &&
                        (device.model.empty() || is_of_type(device, gpu.type));
    (placed ? devices : unplaced).push_back(std::move(device));
  }
  std::ranges::sort(devices, precedes_by_file);
  std::ranges::stable_sort(devices, {}, &GpuDevice::bus_id);
  if (method != "off") std::ranges::sort(unplaced, precedes_by_file);
  devices.insert(devices.end(), unplaced.begin(), unplaced.end());
  return devices;
}

GpuLayout read_gpu_layout(const std::string& node, const std::string& root,
                          const std::string& slurm_conf) {
  const SlurmConf conf = read_if_present(slurm_conf);
  const SlurmConf gres_conf = conf.read_beside("gres.conf");
  const std::vector<GpuDevice> present = read_gpu_devices(root);
  GpuLayout layout{slurm_gpu_devices(node, present, gres_conf, conf), numbers_gpus_by_task(conf)};
  const auto is_uncounted = [&](const GpuDevice& gpu) {
    return gpu.vendor == GpuVendor::Nvidia &&
           std::ranges::count(layout.devices, gpu.bus_id, &GpuDevice::bus_id) == 0;
  };
  const bool knows_its_own =
      !layout.devices.empty() && std::ranges::count(layout.devices, "", &GpuDevice::bus_id) == 0;
  layout.shows_others =
      !layout.constrained && knows_its_own && std::ranges::any_of(present, is_uncounted);
  return layout;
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
