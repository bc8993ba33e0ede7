#include "plugin/compat/controller.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

// Marks a wrapper, so that one never wraps itself or another installed copy.
const char railyard_wrapper[] = RAILYARD_VERSION;

static void* stock;
// Slurm starts the tree plugin once for each tree in topology.yaml.
static int starts;

static void release(void) {
  if (--starts > 0) return;
  dlclose(stock);
  stock = NULL;
}

static void* open_if_stock(const char* path) {
  void* handle = dlopen(path, RTLD_LAZY);
  if (!handle) return NULL;
  const uint32_t* version = dlsym(handle, "plugin_version");
  if (version && *version == SLURM_VERSION_NUMBER && !dlsym(handle, "railyard_wrapper")) {
    return handle;
  }
  dlclose(handle);
  return NULL;
}

static void* search_plugin_dir(const char* file_name) {
  const char* folder = slurm_conf.plugindir;
  while (folder && *folder) {
    const int length = (int)strcspn(folder, ":");
    char path[PATH_MAX];
    if (snprintf(path, sizeof path, "%.*s/%s", length, folder, file_name) < (int)sizeof path) {
      void* handle = open_if_stock(path);
      if (handle) return handle;
    }
    folder += length + (folder[length] == ':');
  }
  return NULL;
}

bool stock_open(const char* file_name) {
  if (!stock) stock = search_plugin_dir(file_name);
  if (!stock) {
    error("railyard: Slurm's own %s is not in PluginDir=%s; list Slurm's folder after Railyard's",
          file_name, slurm_conf.plugindir);
    return false;
  }
  starts++;
  int (*stock_init)(void) = (int (*)(void))stock_symbol("init");
  if (!stock_init || stock_init() == SLURM_SUCCESS) return true;
  error("railyard: Slurm's own %s failed to start", file_name);
  release();
  return false;
}

void stock_close(void) {
  if (!stock) return;
  // Slurm ignores the result too, and from 25.11 there is none.
  void (*stock_fini)(void) = (void (*)(void))stock_symbol("fini");
  if (stock_fini) stock_fini();
  release();
}

void* stock_symbol(const char* name) { return stock ? dlsym(stock, name) : NULL; }
