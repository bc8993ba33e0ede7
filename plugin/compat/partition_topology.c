#include "plugin/compat/controller.h"

#include <stdlib.h>

#include "plugin/compat/known_release.h"

#if SLURM_AT_LEAST(24, 11)

// A copy of all the topology's switches or blocks, or NULL.
static dynamic_plugin_data_t* copy_topology(const part_record_t* partition) {
  dynamic_plugin_data_t* info = NULL;
#if SLURM_AT_LEAST(25, 5)
  topology_g_get(TOPO_DATA_TOPOLOGY_PTR, partition->topology_name, &info);
#else
  (void)partition;
  topology_g_get(TOPO_DATA_TOPOLOGY_PTR, &info);
#endif
  return info;
}

static void free_topology(dynamic_plugin_data_t* info) {
#if SLURM_AT_LEAST(25, 11)
  topology_g_topoinfo_free(info);
#else
  topology_g_topology_free(info);
#endif
}

// The layout of topoinfo_block_t, which is private to Slurm's topology_block.c.
struct block_reply {
  uint32_t count;
  struct {
    bool aggregated;
    uint16_t index;
    char* name;
    char* nodes;
    uint32_t size;
  } * records;
};

uint32_t number_blocks(const part_record_t* partition, uint32_t* out) {
  dynamic_plugin_data_t* info = copy_topology(partition);
  if (!info) return 0;
  const struct block_reply* reply = info->data;
  uint32_t blocks = 0;
  // The base blocks come first.
  for (; blocks < reply->count && !reply->records[blocks].aggregated; blocks++) {
    hostlist_t* names = hostlist_create(reply->records[blocks].nodes);
    for (char* name; names && (name = hostlist_shift(names)); free(name)) {
      const node_record_t* node = find_node_record2(name);
      if (node) out[node->index] = blocks + 1;
    }
    FREE_NULL_HOSTLIST(names);
  }
  free_topology(info);
  return blocks;
}

#else

uint32_t number_blocks(const part_record_t* partition, uint32_t* out) {
  (void)partition, (void)out;
  return 0;
}

#endif

#if SLURM_AT_LEAST(25, 5)

// Slurm names a topology's plugin only along with that copy.
static uint32_t plugin_of(const part_record_t* partition) {
  dynamic_plugin_data_t* info = copy_topology(partition);
  if (!info) return 0;
  const uint32_t plugin = info->plugin_id;
  free_topology(info);
  return plugin;
}

enum railyard_topology topology_of(const part_record_t* partition) {
  // By the topology's index. The list changes only with a new process.
  static uint32_t* plugins;
  static int count;
  const int index = partition->topology_idx;
  if (index >= count) {
    count = index + 1;
    xrecalloc(plugins, count, sizeof *plugins);
  }
  if (!plugins[index]) plugins[index] = plugin_of(partition);
  const uint32_t plugin = plugins[index];
  if (plugin == TOPOLOGY_PLUGIN_BLOCK && BLOCK_REPLY_IS_KNOWN) return RAILYARD_BLOCKS;
  const bool tree = plugin == TOPOLOGY_PLUGIN_TREE || plugin == TOPOLOGY_PLUGIN_FLAT;
  return tree ? RAILYARD_TREE : RAILYARD_OTHER_TOPOLOGY;
}

#else

enum railyard_topology topology_of(const part_record_t* partition) {
  (void)partition;
  const char* plugin = slurm_conf.topology_plugin;
  if (xstrstr(plugin, "block") && BLOCK_REPLY_IS_KNOWN) return RAILYARD_BLOCKS;
  const bool tree =
      !plugin || xstrstr(plugin, "tree") || xstrstr(plugin, "none") || xstrstr(plugin, "default");
  return tree ? RAILYARD_TREE : RAILYARD_OTHER_TOPOLOGY;
}

#endif
