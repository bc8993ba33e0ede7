#include <gmock/gmock.h>

#include "topo/slurm/node_devices.h"

namespace railyard {
namespace {

/// Slurm's indices 0 to 3 are the GPUs at places 2, 3, 0 and 1 on the bus.
GpuLayout shuffled_layout(bool constrained, GpuVendor vendor = GpuVendor::Nvidia) {
  GpuLayout layout{.constrained = constrained};
  for (const char* bus : {"30", "40", "10", "20"}) {
    const std::string file = "/dev/gpu" + std::to_string(layout.devices.size());
    layout.devices.push_back({{file}, std::string("0000:") + bus + ":00.0", vendor});
  }
  return layout;
}

Task gpus_with(const GpuLayout& layout, GpuAccess access, GpuMask named, const char* variable) {
  const char* entries[] = {variable, nullptr};
  return task_with_gpus(layout, access, named, Environment(entries));
}

TEST(TaskGpus, WithoutCgroupsCudaTakesSlurmsIndexForAPlaceOnTheBus) {
  const GpuLayout layout = shuffled_layout(false);
  EXPECT_EQ(gpus_with(layout, {}, 0b0001, "CUDA_VISIBLE_DEVICES=0"), Task{0b0100});
  EXPECT_EQ(gpus_with(layout, {}, 0b0001, "CUDA_VISIBLE_DEVICES=GPU-1f"), Task{0b0001});
  EXPECT_EQ(gpus_with({.constrained = false}, {}, 2, "CUDA_VISIBLE_DEVICES=1"), Task{2});
  EXPECT_EQ(gpus_with(shuffled_layout(false, GpuVendor::Amd), {}, 1, "ROCR_VISIBLE_DEVICES=0"),
            Task{1});
}

TEST(TaskGpus, UnderCgroupsTheOpenDevicesDecide) {
  const GpuLayout layout = shuffled_layout(true);
  EXPECT_EQ(gpus_with(layout, {0b1000, true}, 1, "CUDA_VISIBLE_DEVICES=0"), Task{0b1000});
  // Task sharing: CUDA counts the open GPUs 2, 3, 0.
  EXPECT_EQ(gpus_with(layout, {0b1101, true}, 1, "CUDA_VISIBLE_DEVICES=0"), Task{0b0100});
  EXPECT_EQ(gpus_with(layout, {0b1101, false}, 4, "CUDA_VISIBLE_DEVICES=2"), Task{0b0001});
}

TEST(TaskGpus, NumbersFromZeroTellNothingUnlessACgroupIsInForce) {
  const GpuLayout layout = shuffled_layout(true);
  EXPECT_FALSE(gpus_with(layout, {0b1111, false}, 1, "CUDA_VISIBLE_DEVICES=0").gpus_certain);
  EXPECT_FALSE(gpus_with(layout, {0, true}, 1, "CUDA_VISIBLE_DEVICES=0").gpus_certain);
  EXPECT_FALSE(gpus_with({}, {}, 1, "CUDA_VISIBLE_DEVICES=0").gpus_certain);
}

TEST(TaskGpus, MigInstancesShareTheirGpusPosition) {
  GpuLayout layout = shuffled_layout(false);
  layout.devices.insert(layout.devices.begin(), layout.devices.front());
  layout.devices[0].files.emplace_back("/dev/cap1");
  layout.devices[1].files.emplace_back("/dev/cap2");
  EXPECT_THAT(runtime_positions(layout), ::testing::ElementsAre(2, 2, 3, 0, 1));
  EXPECT_EQ(gpus_with(layout, {}, 0b0100, "CUDA_VISIBLE_DEVICES=2"), Task{0b0100});
}

}  // namespace
}  // namespace railyard
