// GPU memory through NVIDIA's driver, which is loaded only when it is first needed. All of this
// throws std::runtime_error with the call that failed.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace railyard {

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

}  // namespace railyard
