#include "topo/source/node/gpu_direct.h"

#include <endian.h>
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <utility>

#include "topo/base/strings.h"
#include "topo/source/node/kernel_files.h"

namespace railyard {
namespace {

/// Empty past the end, which for all but root comes after 64 bytes.
std::optional<std::uint32_t> config_word(const std::string& path, std::uint32_t offset) {
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file < 0) return std::nullopt;
  std::uint32_t word = 0;
  const bool whole = pread(file, &word, sizeof word, offset) == sizeof word;
  close(file);
  return whole ? std::optional(le32toh(word)) : std::nullopt;
}

/// Whether a bridge sends peer-to-peer traffic up to the CPU. Empty where that cannot be read.
std::optional<bool> redirects_peers(const std::string& config) {
  constexpr std::uint32_t kFirstPrivileged = 0x40;
  constexpr std::uint32_t kFirstExtended = 0x100;
  constexpr std::uint32_t kAcsCapability = 0x000d;
  // Request redirect, completion redirect and egress control: the bits that Linux's p2pdma tests.
  constexpr std::uint32_t kRedirectBits = 0x04 | 0x08 | 0x20;
  // As many as fit, so that a chain with a loop ends.
  constexpr int kMostCapabilities = 480;
  if (!config_word(config, kFirstPrivileged)) return std::nullopt;
  std::uint32_t offset = kFirstExtended;
  for (int seen = 0; seen < kMostCapabilities && offset >= kFirstExtended; ++seen) {
    const std::uint32_t header = config_word(config, offset).value_or(0);
    if ((header & 0xffff) == kAcsCapability) {
      return ((config_word(config, offset + 4).value_or(0) >> 16) & kRedirectBits) != 0;
    }
    offset = (header >> 20) & ~3U;
  }
  return false;
}

/// False if a bridge could not be read.
bool read_acs(const std::string& root, const std::string& bus_id, Attachment& attachment) {
  if (bus_id.empty()) return true;
  const std::vector<std::string> path = bus_ids_in(link_target(pci_folder(root, bus_id)));
  bool readable = true;
  // The first is a root port, whose traffic passes the CPU anyway. The last is the device.
  for (std::size_t i = 1; i + 1 < path.size(); ++i) {
    const std::optional<bool> redirects = redirects_peers(pci_folder(root, path[i]) + "/config");
    readable = readable && redirects.has_value();
    if (redirects.value_or(false)) attachment.acs_redirects.push_back(path[i]);
  }
  return readable;
}

/// The files that NCCL looks for. Amazon's EFA driver reaches GPU memory by a way of its own.
std::optional<bool> has_peer_memory(const std::string& root) {
  const auto exists = [&](const char* path) { return access((root + path).c_str(), F_OK) == 0; };
  constexpr std::array kSigns = {"/sys/module/nvidia_peermem", "/sys/kernel/mm/memory_peers/nv_mem",
                                 "/sys/kernel/mm/memory_peers/nv_mem_nc"};
  if (std::ranges::any_of(kSigns, exists)) return true;
  return exists("/sys/module/efa") ? std::nullopt : std::optional(false);
}

/// RDMA has taken dma-buf memory since Linux 5.12. Red Hat adds features to older kernels.
std::optional<bool> kernel_has_dma_buf(const std::string& release) {
  const auto parts = split(release, ".-");
  if (parts.size() < 2) return std::nullopt;
  const auto major = parse_number<int>(parts[0]);
  const auto minor = parse_number<int>(parts[1]);
  if (!major || !minor) return std::nullopt;
  if (std::pair(*major, *minor) >= std::pair(5, 12)) return true;
  return release.find(".el8") == release.npos ? std::optional(false) : std::nullopt;
}

/// Only NVIDIA's open kernel module exports GPU memory as dma-buf.
std::optional<bool> has_dma_buf(const std::string& root) {
  const std::string driver = read_attribute(root + "/proc/driver/nvidia/version");
  if (!driver.empty() && driver.find("Open Kernel Module") == driver.npos) return false;
  const auto kernel = kernel_has_dma_buf(read_attribute(root + "/proc/sys/kernel/osrelease"));
  return driver.empty() && kernel.value_or(true) ? std::nullopt : kernel;
}

}  // namespace

void read_gpu_direct(const std::string& root, Inventory& inventory) {
  GpuDirect& support = inventory.gpu_direct;
  bool readable = true;
  for (Gpu& gpu : inventory.gpus) readable = read_acs(root, gpu.bus_id, gpu.attachment) && readable;
  for (Hca& hca : inventory.hcas) readable = read_acs(root, hca.bus_id, hca.attachment) && readable;
  support.acs_readable = readable;
  // AMD's driver registers its memory without a trace in sysfs.
  if (std::ranges::count(inventory.gpus, GpuVendor::Nvidia, &Gpu::vendor) == 0) return;
  support.peer_memory = has_peer_memory(root);
  support.dma_buf = has_dma_buf(root);
}

}  // namespace railyard
