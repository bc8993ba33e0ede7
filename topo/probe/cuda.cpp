#include "topo/probe/cuda.h"

#include <dlfcn.h>
#include <fmt/core.h>

#include <stdexcept>

#include "topo/base/strings.h"

namespace railyard {
namespace {

// From the driver's interface, whose header the build does not need.
constexpr int kUsesHostPageTables = 100;
constexpr int kDmaBufHandle = 1;

// Never closed, since the driver has threads of its own.
void* cuda_library() {
  static void* const library = dlopen("libcuda.so.1", RTLD_NOW);
  if (library == nullptr) throw std::runtime_error("libcuda.so.1 cannot be loaded");
  return library;
}

// The arguments must have the very types that the function takes. Zero is success.
template <typename... Arguments>
int try_cuda(const char* name, Arguments... arguments) {
  const auto function = reinterpret_cast<int (*)(Arguments...)>(dlsym(cuda_library(), name));
  return function == nullptr ? -1 : function(arguments...);
}

template <typename... Arguments>
void call_cuda(const char* name, Arguments... arguments) {
  const int error = try_cuda(name, arguments...);
  if (error < 0) throw std::runtime_error(fmt::format("libcuda.so.1 has no {}", name));
  if (error > 0) throw std::runtime_error(fmt::format("{} failed with CUDA error {}", name, error));
}

}  // namespace

std::vector<CudaDevice> cuda_devices() {
  int count = 0;
  call_cuda("cuInit", 0U);
  call_cuda("cuDeviceGetCount", &count);
  std::vector<CudaDevice> devices(count);
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    CudaDevice& device = devices[ordinal];
    char bus_id[32] = {};
    int coherent = 0;
    call_cuda("cuDeviceGet", &device.handle, ordinal);
    call_cuda("cuDeviceGetPCIBusId", &bus_id[0], int{sizeof bus_id - 1}, device.handle);
    try_cuda("cuDeviceGetAttribute", &coherent, kUsesHostPageTables, device.handle);
    device.bus_id = to_lower(bus_id);
    device.coherent = coherent != 0;
  }
  return devices;
}

// The context is never released, since making it again for each round would take long.
GpuBuffer::GpuBuffer(const CudaDevice& device) {
  call_cuda("cuDevicePrimaryCtxRetain", &context_, device.handle);
  call_cuda("cuCtxSetCurrent", context_);
  call_cuda("cuMemAlloc_v2", &address_, kBytes);
}

GpuBuffer::~GpuBuffer() {
  try_cuda("cuCtxSetCurrent", context_);
  try_cuda("cuMemFree_v2", address_);
}

int GpuBuffer::export_dma_buf(bool over_pcie) const {
  int fd = -1;
  call_cuda("cuCtxSetCurrent", context_);
  const int error = try_cuda("cuMemGetHandleForAddressRange", static_cast<void*>(&fd), address_,
                             kBytes, kDmaBufHandle, over_pcie ? 1ULL : 0ULL);
  return error == 0 ? fd : -1;
}

void GpuBuffer::write(std::size_t offset, std::span<const std::byte> bytes) const {
  call_cuda("cuCtxSetCurrent", context_);
  call_cuda("cuMemcpyHtoD_v2", address_ + offset, static_cast<const void*>(bytes.data()),
            bytes.size());
  // The copy may return before the bytes have arrived.
  call_cuda("cuCtxSynchronize");
}

void GpuBuffer::read(std::size_t offset, std::span<std::byte> bytes) const {
  call_cuda("cuCtxSetCurrent", context_);
  call_cuda("cuMemcpyDtoH_v2", static_cast<void*>(bytes.data()), address_ + offset, bytes.size());
}

}  // namespace railyard
