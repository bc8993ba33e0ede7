#include "topo/probe/host_path.h"

#include <linux/mempolicy.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <filesystem>

#include "topo/base/error.h"
#include "topo/base/file.h"
#include "topo/base/strings.h"

namespace railyard {
namespace {

constexpr unsigned kMaxNumaNodes = 1024;

// The first word, or nothing where there is no such file.
std::string pci_attribute(const std::filesystem::path& device, const char* name) try {
  const std::string text = read_text_file(device / name);
  return text.substr(0, text.find_first_of(" \n"));
} catch (const InputError&) {
  return "";
}

// Zero when either end does not say.
double pcie_link_gbps(const std::filesystem::path& below) {
  const auto lesser = [&below](const char* name) {
    return std::min(parse_number<double>(pci_attribute(below, name)).value_or(0),
                    parse_number<double>(pci_attribute(below.parent_path(), name)).value_or(0));
  };
  const double transfers = lesser("max_link_speed");
  const double coding = transfers < 8 ? 8.0 / 10 : transfers < 64 ? 128.0 / 130 : 242.0 / 256;
  return transfers * coding * lesser("max_link_width");
}

// A link joins a device to the port above it. That port and its parent are one switch.
double narrowest_pcie_link(std::filesystem::path below) {
  double narrowest = 0;
  for (; below.has_relative_path(); below = below.parent_path().parent_path()) {
    const double gbps = pcie_link_gbps(below);
    if (gbps > 0 && (narrowest == 0 || gbps < narrowest)) narrowest = gbps;
  }
  return narrowest;
}

// From words of 32 bits in hexadecimal, the highest first, such as "ff,0000000f".
cpu_set_t cpus_in_mask(std::string mask) {
  std::erase(mask, ',');
  cpu_set_t cpus{};
  for (std::size_t cpu = 0; cpu < 4 * mask.size(); ++cpu) {
    const auto digit = std::string_view("0123456789abcdef").find(mask[mask.size() - 1 - cpu / 4]);
    if (digit < 16 && (digit >> cpu % 4 & 1) != 0) CPU_SET(cpu, &cpus);
  }
  return cpus;
}

bool prefer_memory_of(unsigned node) {
  constexpr unsigned kWordBits = 8 * sizeof(unsigned long);
  std::array<unsigned long, kMaxNumaNodes / kWordBits> nodes{};
  nodes[node / kWordBits] = 1UL << node % kWordBits;
  return syscall(SYS_set_mempolicy, MPOL_PREFERRED, nodes.data(), kMaxNumaNodes + 1) == 0;
}

}  // namespace

HostPath read_host_path(const std::string& pci_device) {
  std::error_code error;
  const std::filesystem::path device = std::filesystem::canonical(pci_device, error);
  if (error) return {};
  HostPath path{.pcie_gbps = narrowest_pcie_link(device)};
  const auto node = parse_number<unsigned>(pci_attribute(device, "numa_node"));
  if (node && *node < kMaxNumaNodes) {
    path.numa_node = node;
    path.cpus = cpus_in_mask(pci_attribute(device, "local_cpus"));
  }
  return path;
}

NumaBinding::NumaBinding(const HostPath& path) {
  if (!path.numa_node) return;
  cpu_set_t usual{};
  // The kernel keeps those that the cpuset allows, and refuses if there are none.
  if (sched_getaffinity(0, sizeof usual, &usual) == 0 &&
      sched_setaffinity(0, sizeof path.cpus, &path.cpus) == 0) {
    usual_cpus_ = usual;
  }
  moved_memory_ = prefer_memory_of(*path.numa_node);
  // A container may forbid the call, and new pages then come from the node that the thread runs on.
  refused_ = !usual_cpus_ || (!moved_memory_ && errno == EINVAL);
}

NumaBinding::~NumaBinding() {
  if (usual_cpus_) sched_setaffinity(0, sizeof *usual_cpus_, &*usual_cpus_);
  if (moved_memory_) syscall(SYS_set_mempolicy, MPOL_DEFAULT, nullptr, 0);
}

}  // namespace railyard
