#include "daemon/probe/devices.h"

#include <gmock/gmock.h>
#include <linux/mempolicy.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "tests/support/files.h"

namespace railyard {
namespace {

struct PcieEnd {
  const char* speed;
  const char* width;
};

// From the root port down to the HCA. Every link has trained at the lowest rate.
double pcie_gbps_of(std::initializer_list<PcieEnd> chain) {
  const testing::ScratchDir sysfs;
  std::string folder = "pci0000:00";
  for (const PcieEnd& end : chain) {
    folder += "/0000:01:00.0";
    sysfs.write(folder + "/max_link_speed", std::string(end.speed) + "\n");
    sysfs.write(folder + "/max_link_width", std::string(end.width) + "\n");
    sysfs.write(folder + "/current_link_speed", "2.5 GT/s PCIe\n");
  }
  return read_host_path(sysfs.path() + "/" + folder).pcie_gbps;
}

// The figures are those that Linux logs as a device's available bandwidth.
TEST(HostPath, TheNarrowestLinkToTheCpuIsTheLimit) {
  const PcieEnd gen4{"16.0 GT/s PCIe", "16"};
  const PcieEnd gen5{"32.0 GT/s PCIe", "16"};
  const PcieEnd gen6{"64.0 GT/s PCIe", "16"};
  EXPECT_NEAR(pcie_gbps_of({gen5, gen5}), 504.1, 0.1);
  EXPECT_NEAR(pcie_gbps_of({gen5, gen6, gen6, gen6}), 504.1, 0.1);
  EXPECT_NEAR(pcie_gbps_of({gen4, {"32.0 GT/s PCIe", "8"}}), 126.0, 0.1);
  EXPECT_NEAR(pcie_gbps_of({gen4, gen4, {"32.0 GT/s PCIe", "8"}, gen5}), 252.0, 0.1);
  EXPECT_NEAR(pcie_gbps_of({{"5 GT/s", "8"}, gen4}), 32.0, 0.1);
  EXPECT_EQ(pcie_gbps_of({gen5, {"Unknown", "255"}}), 0);
  EXPECT_EQ(read_host_path("/no/such/device").pcie_gbps, 0);
}

HostPath host_path_with(const std::string& node, const std::string& cpus) {
  const testing::ScratchDir device;
  device.write("numa_node", node + "\n");
  device.write("local_cpus", cpus + "\n");
  return read_host_path(device.path());
}

cpu_set_t cpus_of_this_thread() {
  cpu_set_t cpus{};
  sched_getaffinity(0, sizeof cpus, &cpus);
  return cpus;
}

TEST(HostPath, TheKernelsMaskGivesTheCpus) {
  const HostPath path = host_path_with("1", "a0,00000001");
  EXPECT_EQ(path.numa_node, 1U);
  EXPECT_EQ(CPU_COUNT(&path.cpus), 3);
  for (const int cpu : {0, 37, 39}) EXPECT_TRUE(CPU_ISSET(cpu, &path.cpus)) << cpu;
  EXPECT_EQ(host_path_with("-1", "ff").numa_node, std::nullopt);
}

TEST(HostPath, ABindingMovesTheThreadAndItsMemoryUntilItEnds) {
  const auto policy = [] {
    int mode = -1;
    syscall(SYS_get_mempolicy, &mode, nullptr, 0, nullptr, 0);
    return mode;
  };
  if (policy() != MPOL_DEFAULT) GTEST_SKIP() << "memory policies are not available here";
  const cpu_set_t usual = cpus_of_this_thread();
  unsigned cpu = 0;
  unsigned node = 0;
  getcpu(&cpu, &node);
  HostPath path{.numa_node = node};
  CPU_SET(cpu, &path.cpus);
  {
    const NumaBinding binding(path);
    const cpu_set_t bound = cpus_of_this_thread();
    EXPECT_FALSE(binding.refused());
    EXPECT_TRUE(CPU_EQUAL(&bound, &path.cpus));
    EXPECT_EQ(policy(), MPOL_PREFERRED);
  }
  const cpu_set_t after = cpus_of_this_thread();
  EXPECT_TRUE(CPU_EQUAL(&after, &usual));
  EXPECT_EQ(policy(), MPOL_DEFAULT);
}

TEST(HostPath, ANumaNodeThatTheJobMayNotUseIsRefused) {
  HostPath path{.numa_node = 1023};
  CPU_SET(CPU_SETSIZE - 1, &path.cpus);
  EXPECT_TRUE(NumaBinding(path).refused());
  EXPECT_FALSE(NumaBinding(HostPath{}).refused());
}

}  // namespace
}  // namespace railyard
