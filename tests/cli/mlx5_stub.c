// Preloaded in place of libibverbs and libmlx5: four HCAs under ROOT, each of which names a Data
// Direct function.
#include <infiniband/verbs.h>
#include <stdio.h>

enum { HCAS = 4 };
static struct ibv_device devices[HCAS];
static struct ibv_device* listed[HCAS + 1];
static struct ibv_context context;

struct ibv_device**(ibv_get_device_list)(int* count) {
  for (int i = 0; i < HCAS; i++) {
    snprintf(devices[i].ibdev_path, sizeof devices[i].ibdev_path,
             ROOT "/sys/class/infiniband/mlx5_%d", i);
    listed[i] = &devices[i];
  }
  *count = HCAS;
  return listed;
}

void ibv_free_device_list(struct ibv_device** list) { (void)list; }

struct ibv_context* ibv_open_device(struct ibv_device* device) {
  context.device = device;
  return &context;
}

int ibv_close_device(struct ibv_context* opened) { return opened != &context; }

int mlx5dv_get_data_direct_sysfs_path(struct ibv_context* opened, char* path, size_t size) {
  static const int buses[HCAS] = {0x23, 0x2b, 0xa3, 0xab};
  snprintf(path, size, "/devices/pci0000:00/0000:00:00.0/0000:%02x:00.0",
           buses[opened->device - devices]);
  return 0;
}
