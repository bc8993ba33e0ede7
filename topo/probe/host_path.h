// The way between an HCA and the host's memory: its PCIe links and its NUMA node.
#pragma once

#include <sched.h>

#include <optional>
#include <string>

namespace railyard {

struct HostPath {
  /// The most that the narrowest link up to the CPU is built for; zero when unknown. A link that
  /// has trained below what its two ends can do is a fault, and does not lower this.
  double pcie_gbps = 0;
  /// Empty where the kernel names none.
  std::optional<unsigned> numa_node;
  cpu_set_t cpus{};
};

/// `pci_device` is the HCA's folder in sysfs, or a link to it.
HostPath read_host_path(const std::string& pci_device);

/// While it lives, this thread runs on the HCA's CPUs and takes new memory from its NUMA node, each
/// as far as the job's cpuset allows.
class NumaBinding {
 public:
  explicit NumaBinding(const HostPath& path);
  NumaBinding(const NumaBinding&) = delete;
  NumaBinding& operator=(const NumaBinding&) = delete;
  ~NumaBinding();

  /// The HCA has a NUMA node, and the job may not use its CPUs or its memory.
  bool refused() const { return refused_; }

 private:
  std::optional<cpu_set_t> usual_cpus_;
  bool moved_memory_ = false;
  bool refused_ = false;
};

}  // namespace railyard
