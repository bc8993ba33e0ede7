#include "plugin/compat/controller.h"

#if SLURM_AT_LEAST(25, 5)

// Slurm names a topology's plugin only along with a copy of all its switches or blocks.
static uint32_t plugin_of(const part_record_t* partition) {
  dynamic_plugin_data_t* info = NULL;
  if (topology_g_get(TOPO_DATA_TOPOLOGY_PTR, partition->topology_name, &info) || !info) return 0;
  const uint32_t plugin = info->plugin_id;
#if SLURM_AT_LEAST(25, 11)
  topology_g_topoinfo_free(info);
#else
  topology_g_topology_free(info);
#endif
  return plugin;
}

bool has_tree_or_no_topology(const part_record_t* partition) {
  // By the topology's index. The list changes only with a new process.
  static uint32_t* plugins;
  static int count;
  const int index = partition->topology_idx;
  if (index >= count) {
    count = index + 1;
    xrecalloc(plugins, count, sizeof *plugins);
  }
  if (!plugins[index]) plugins[index] = plugin_of(partition);
  return plugins[index] == TOPOLOGY_PLUGIN_TREE || plugins[index] == TOPOLOGY_PLUGIN_FLAT;
}

#else

bool has_tree_or_no_topology(const part_record_t* partition) {
  (void)partition;
  const char* plugin = slurm_conf.topology_plugin;
  return !plugin || xstrstr(plugin, "tree") || xstrstr(plugin, "none") ||
         xstrstr(plugin, "default");
}

#endif
