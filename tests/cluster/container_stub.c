// A SPANK plugin that does what pyxis does to a batch script, and at the same point: it takes the
// task into namespaces that lack the folder HIDDEN, and gives it the image's variables.
#define _GNU_SOURCE
#include <sched.h>
#include <slurm/spank.h>
#include <sys/mount.h>

SPANK_PLUGIN(container_stub, 1)

int slurm_spank_task_init(spank_t spank, int count, char* arguments[]) {
  (void)count, (void)arguments;
  spank_setenv(spank, "IMAGE_VARIABLE", "set", 1);
  if (unshare(CLONE_NEWNS) != 0) return -1;
  return mount("image", HIDDEN, "tmpfs", 0, NULL);
}
