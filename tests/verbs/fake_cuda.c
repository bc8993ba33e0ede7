// Stands in for libcuda.so.1, with host pages for GPU memory, which Soft-RoCE registers as peer
// memory would be. Preloaded, it also stands between the probe and libibverbs.
//   FAKE_GPUS=BUS_ID,...   the GPUs
//   FAKE_DMA_BUF=1         dma-buf works, which on Soft-RoCE it does not
//   FAKE_NO_PEER_MEMORY=1  GPU memory cannot be registered by its address
//   FAKE_SLOW_GPU=INDEX    each large write from that GPU's memory is delayed
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { kBusIdBytes = 13, kMostBuffers = 64, kInvalid = 1 };

static struct Buffer {
  char* pages;
  size_t size;
  int gpu;
} buffers[kMostBuffers];
static int contexts[kMostBuffers];
static int current = -1;

static struct Buffer* buffer_at(uint64_t address) {
  for (struct Buffer* one = buffers; one < buffers + kMostBuffers; ++one) {
    if (address - (uintptr_t)one->pages < one->size) return one;
  }
  return NULL;
}

// As the driver does, it refuses memory of another context.
static char* current_memory(uint64_t address) {
  const struct Buffer* one = buffer_at(address);
  return one && one->gpu == current ? one->pages + (address - (uintptr_t)one->pages) : NULL;
}

int cuInit(unsigned flags) { return getenv("FAKE_GPUS") && flags == 0 ? 0 : 100; }

int cuDeviceGetCount(int* count) {
  *count = (int)(strlen(getenv("FAKE_GPUS")) + 1) / kBusIdBytes;
  return 0;
}

int cuDeviceGet(int* device, int ordinal) {
  *device = ordinal;
  return 0;
}

int cuDeviceGetPCIBusId(char* text, int size, int device) {
  snprintf(text, size, "%.12s", getenv("FAKE_GPUS") + (size_t)device * kBusIdBytes);
  return 0;
}

int cuDevicePrimaryCtxRetain(int** context, int device) {
  *context = contexts + device;
  return 0;
}

int cuCtxSetCurrent(const int* context) {
  current = (int)(context - contexts);
  return 0;
}

int cuCtxSynchronize(void) { return 0; }

int cuMemAlloc_v2(uint64_t* address, size_t size) {
  struct Buffer* one = buffers;
  while (one->size != 0) ++one;
  char* pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  *one = (struct Buffer){pages, size, current};
  *address = (uintptr_t)pages;
  return 0;
}

int cuMemFree_v2(uint64_t address) {
  struct Buffer* one = buffer_at(address);
  munmap(one->pages, one->size);
  one->size = 0;
  return 0;
}

int cuMemcpyHtoD_v2(uint64_t to, const void* from, size_t size) {
  if (!current_memory(to)) return kInvalid;
  memcpy(current_memory(to), from, size);
  return 0;
}

int cuMemcpyDtoH_v2(void* to, uint64_t from, size_t size) {
  if (!current_memory(from)) return kInvalid;
  memcpy(to, current_memory(from), size);
  return 0;
}

// The descriptor holds the address.
int cuMemGetHandleForAddressRange(int* fd, uint64_t address, size_t size, int kind,
                                  unsigned long long flags) {
  char* pages = current_memory(address);
  if (!pages || size % 4096 != 0 || kind != 1 || flags != 0) return kInvalid;
  *fd = memfd_create("dma-buf", 0);
  return write(*fd, (void*)&pages, sizeof pages) > 0 ? 0 : kInvalid;
}

static int (*real_post_send)(struct ibv_qp*, struct ibv_send_wr*, struct ibv_send_wr**);

static int post_send(struct ibv_qp* pair, struct ibv_send_wr* request,
                     struct ibv_send_wr** refused) {
  const struct Buffer* one = buffer_at(request->sg_list->addr);
  const char* slow = getenv("FAKE_SLOW_GPU");
  const int large = request->opcode == IBV_WR_RDMA_WRITE && request->sg_list->length > 8;
  if (one && slow && one->gpu == *slow - '0' && large) usleep(300000);
  return real_post_send(pair, request, refused);
}

static struct ibv_mr* register_pages(struct ibv_pd* domain, void* start, size_t length,
                                     uint64_t address, unsigned access) {
  struct ibv_context* context = domain->context;
  if (context->ops.post_send != post_send) real_post_send = context->ops.post_send;
  context->ops.post_send = post_send;
  __typeof__(&ibv_reg_mr_iova2) real = dlsym(RTLD_NEXT, "ibv_reg_mr_iova2");
  return real(domain, start, length, address, access);
}

struct ibv_mr* ibv_reg_mr_iova2(struct ibv_pd* domain, void* start, size_t length, uint64_t address,
                                unsigned access) {
  if (!buffer_at((uintptr_t)start) || !getenv("FAKE_NO_PEER_MEMORY")) {
    return register_pages(domain, start, length, address, access);
  }
  errno = EFAULT;
  return NULL;
}

struct ibv_mr* ibv_reg_dmabuf_mr(struct ibv_pd* domain, uint64_t offset, size_t length,
                                 uint64_t address, int fd, int access) {
  char* pages = NULL;
  if (getenv("FAKE_DMA_BUF") && pread(fd, (void*)&pages, sizeof pages, 0) > 0) {
    return register_pages(domain, pages + offset, length, address, access);
  }
  __typeof__(&ibv_reg_dmabuf_mr) real = dlsym(RTLD_NEXT, "ibv_reg_dmabuf_mr");
  return real(domain, offset, length, address, fd, access);
}
