// What the probe opens on a node: its ports, and the memory behind them.
#pragma once

#include <infiniband/verbs.h>
#include <sched.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "topo/health/probe_report.h"
#include "topo/hints/environment.h"
#include "topo/model/inventory.h"

namespace railyard {

// The settings that decide which path a job's NCCL traffic takes, so that the probe takes it too.

struct PathSettings {
  /// NCCL_IB_HCA and NCCL_TOPO_FILE.
  std::string hca_filter;
  std::string topology_file;
  /// A position in the port's table of partition keys.
  std::uint16_t pkey_index = 0;
  std::uint8_t service_level = 0;
  std::uint8_t traffic_class = 0;
  bool relaxed_ordering = true;

  /// Where an InfiniBand port's table has the GID that routers know.
  std::uint8_t flid_gid_index = 1;

  /// These choose a RoCE port's GID. The index outranks the others.
  std::optional<std::uint8_t> gid_index;
  /// Empty where the job names neither a family nor a range.
  std::optional<bool> ipv4;
  /// The GID starts with so many bits of `range`.
  unsigned range_bits = 0;
  ibv_gid range{};
  ibv_gid_type gid_type = IBV_GID_TYPE_ROCE_V2;

  /// How far from an HCA a GPU's memory is used. Empty where GPUDirect is off.
  std::optional<PciDistance> gpu_reach = PciDistance::PXB;
  /// The same for a GPU that is joined to its CPU by NVLink, as on Grace.
  std::optional<PciDistance> coherent_gpu_reach = PciDistance::NODE;
  bool dma_buf = true;
};

/// Throws InputError for a number that no port could take, with the file that holds it.
PathSettings path_settings(const LibrarySettings& nccl);

bool holds_ipv4(const ibv_gid& gid);

/// Of those that the settings allow, the first of the best: not link-local, then IPv4, then of the
/// wanted RoCE version.
std::optional<ibv_gid_entry> choose_gid(std::span<const ibv_gid_entry> table,
                                        const PathSettings& settings);

/// The floating LID in an InfiniBand GID, by which other subnets reach the port's leaf; or 0.
std::uint16_t flid_of(const ibv_gid& gid);

/// The entry that the settings name, if it has a floating LID.
std::optional<ibv_gid_entry> routable_gid(std::span<const ibv_gid_entry> table,
                                          const PathSettings& settings);

// GPU memory through NVIDIA's driver, which is loaded only when it is first needed. All of this
// throws std::runtime_error with the call that failed.

struct CudaDevice {
  int handle = 0;
  /// As sysfs spells it.
  std::string bus_id;
  /// It is joined to its CPU by NVLink, as on Grace.
  bool coherent = false;
};

/// Those that this process may use, in CUDA's order.
std::vector<CudaDevice> cuda_devices();

/// Starts on a page of the host, as dma-buf needs.
class GpuBuffer {
 public:
  static constexpr std::size_t kBytes = 2U << 20;

  explicit GpuBuffer(const CudaDevice& device);
  GpuBuffer(const GpuBuffer&) = delete;
  GpuBuffer& operator=(const GpuBuffer&) = delete;
  ~GpuBuffer();

  std::uint64_t address() const { return address_; }
  /// A descriptor for the caller to close, or -1 where the driver cannot make one.
  int export_dma_buf(bool over_pcie) const;
  void write(std::size_t offset, std::span<const std::byte> bytes) const;
  void read(std::size_t offset, std::span<std::byte> bytes) const;

 private:
  void* context_ = nullptr;
  std::uint64_t address_ = 0;
};

// The way between an HCA and the host's memory: its PCIe links and its NUMA node.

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

// This node's InfiniBand and RoCE ports, as libibverbs shows them.

struct VerbsPort {
  std::string hca;
  std::uint8_t number = 1;
  /// Shared by the ports of one device. Null when `obstacle` says why it could not be opened.
  std::shared_ptr<ibv_context> context;
  ibv_port_attr attributes{};
  /// Known on InfiniBand only.
  Guid guid{};
  ibv_gid gid{};
  std::uint8_t gid_index = 0;
  /// The InfiniBand subnet prefix or the IP network, such as "10.1.0.0/24".
  std::string network;
  /// Zero for a software device.
  double link_gbps = 0;
  HostPath host;
  /// Why it cannot be tested although it may be sound, or empty.
  std::string obstacle;
  PathSettings path;
  /// The GPU whose memory it is tested with, or else why it has none.
  std::optional<CudaDevice> gpu;
  std::string why_no_gpu;
  /// It reaches that GPU through a second PCI function.
  bool data_direct = false;
  Memory memory = Memory::Unknown;
  /// Empty when unknown.
  std::string rail;
  /// Nobody named it, so it may not be meant for use.
  bool guessed = false;

  /// Such as "mlx5_0:1".
  std::string name() const { return hca + ':' + std::to_string(number); }
  bool infiniband() const { return attributes.link_layer != IBV_LINK_LAYER_ETHERNET; }
  bool down() const { return context && attributes.state != IBV_PORT_ACTIVE; }
};

/// In the natural order of their names; empty without a device or a driver.
std::vector<VerbsPort> verbs_ports(const PathSettings& path);

}  // namespace railyard
