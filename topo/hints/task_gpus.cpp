#include "topo/hints/task_gpus.h"

#include <algorithm>

#include "topo/base/bits.h"
#include "topo/base/hostlist.h"

namespace railyard {
namespace {

/// The numbers by which CUDA or ROCm picks among the GPUs that it can open. Zero for UUIDs.
GpuMask visible_numbers(const Environment& environment) {
  auto list = environment.get("ROCR_VISIBLE_DEVICES");
  if (!list) list = environment.get("CUDA_VISIBLE_DEVICES");
  return parse_bit_ranges(list.value_or(""));
}

/// The GPUs that the runtime finds at `numbers` among `open`. Zero if it would not find them all.
GpuMask picked_by_runtime(const GpuLayout& layout, GpuMask open, GpuMask numbers) {
  const std::vector<std::size_t> counted = in_runtime_order(open, runtime_positions(layout));
  if (!has_all(first_bits(counted.size()), numbers)) return 0;
  GpuMask picked = 0;
  for_each_bit(numbers, [&](std::uint32_t number) { picked |= bit_at(counted[number]); });
  return picked;
}

bool has_only_whole_gpus(const GpuLayout& layout) {
  return std::ranges::all_of(layout.devices, [&](const GpuDevice& device) {
    return device.vendor != GpuVendor::Nvidia || device.files.size() == 1;
  });
}

}  // namespace

std::vector<std::uint8_t> runtime_positions(const GpuLayout& layout) {
  // CUDA is told to count in bus order. ROCm has no such setting, and Slurm's order must do.
  const bool by_bus = std::ranges::all_of(layout.devices, [](const GpuDevice& device) {
    return device.vendor == GpuVendor::Nvidia && !device.bus_id.empty();
  });
  const auto identity = [&](const GpuDevice& device) -> std::string_view {
    return device.bus_id.empty() ? device.files.front() : device.bus_id;
  };
  std::vector<std::string_view> gpus;
  for (const GpuDevice& device : layout.devices) {
    if (std::ranges::count(gpus, identity(device)) == 0) gpus.push_back(identity(device));
  }
  if (by_bus) std::ranges::sort(gpus);
  std::vector<std::uint8_t> positions;
  positions.reserve(layout.devices.size());
  for (const GpuDevice& device : layout.devices) {
    positions.push_back(std::ranges::find(gpus, identity(device)) - gpus.begin());
  }
  return positions;
}

TaskGpus find_task_gpus(const GpuLayout& layout, const GpuAccess& access, GpuMask named,
                        const Environment& environment) {
  if (named == 0) return {};
  const GpuMask numbers = visible_numbers(environment);
  if (!layout.constrained) {
    // Slurm hands its own indices to the runtime, which counts in its own order.
    if (numbers != named || !has_only_whole_gpus(layout)) return {named};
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
  return {named, false};
}

std::vector<std::size_t> in_runtime_order(GpuMask gpus,
                                          const std::vector<std::uint8_t>& positions) {
  std::vector<std::size_t> order;
  for_each_bit(gpus, [&](std::uint32_t gpu) { order.push_back(gpu); });
  std::ranges::stable_sort(
      order, {}, [&](std::size_t gpu) { return gpu < positions.size() ? positions[gpu] : gpu; });
  return order;
}

}  // namespace railyard
