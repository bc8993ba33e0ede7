// The symbols that Slurm looks up in topology/tree. The stock plugin builds the tree, ranks the
// nodes and routes messages; inside slurmctld, rows for the rails are added to what scontrol shows.
#include "plugin/compat/controller.h"
#include "plugin/engine/rail_rows_feed.h"
#include "plugin/topology/switch_table.h"

const char plugin_name[] = "Railyard around the topology tree plugin";
const char plugin_type[] = "topology/tree";
const uint32_t plugin_version = SLURM_VERSION_NUMBER;
TOPOLOGY_TREE_TRAITS

// Every other function of this version's interface; plugin/CMakeLists.txt writes the list.
#include "topology_tree.forwards"

// NULL outside slurmctld.
static struct railyard_row_feed* feed;

#if TOPOLOGY_SHOWS_SWITCH_TABLE

static void on_rows_changed(struct railyard_row_feed* changed) {
  const slurmctld_lock_t locks = {.conf = READ_LOCK, .job = WRITE_LOCK, .node = WRITE_LOCK};
  lock_slurmctld(locks);
  switch_table_show_rows(changed);
  unlock_slurmctld(locks);
}

int topo_build_config(void) {
  if (feed) switch_table_release();
  const int status = STOCK(topo_build_config)();
  if (feed) switch_table_show_rows(feed);
  return status;
}

#else

// Each reply reads the feed afresh.
static void on_rows_changed(struct railyard_row_feed* changed) { (void)changed; }

static void append_to_reply(const struct railyard_rail_row* rows, size_t count, void* context) {
  struct tree_reply* reply = context;
  if (count == 0) return;
  xrecalloc(reply->records, reply->count + count, sizeof *reply->records);
  for (size_t i = 0; i < count; i++) {
    reply->records[reply->count++] = (topo_info_t){.name = xstrdup(rows[i].name),
                                                   .nodes = xstrdup(rows[i].nodes),
                                                   .switches = xstrdup(rows[i].switches),
                                                   .link_speed = rows[i].link_speed};
  }
}

#if TOPOLOGY_HAS_GENERIC_GET

int topology_p_get(topology_data_t type, void* data TOPOLOGY_CONTEXT_PARAMETER) {
  const int status = STOCK(topology_p_get)(type, data TOPOLOGY_CONTEXT_ARGUMENT);
  if (feed && status == SLURM_SUCCESS && type == TOPO_DATA_TOPOLOGY_PTR) {
    railyard_row_feed_read(feed, append_to_reply, (*(dynamic_plugin_data_t**)data)->data);
  }
  return status;
}

#else

int topology_p_topology_get(void** reply) {
  const int status = STOCK(topology_p_topology_get)(reply);
  if (feed && status == SLURM_SUCCESS) railyard_row_feed_read(feed, append_to_reply, *reply);
  return status;
}

#endif
#endif

static void stop_following(void) { railyard_row_feed_stop(feed); }

int init(void) {
  if (!stock_open("topology_tree.so")) return SLURM_ERROR;
  if (!feed && running_in_slurmctld()) {
    before_exit(stop_following);
    char* config_path = get_extra_conf_path("railyard.conf");
    feed = railyard_row_feed_open(config_path, slurm_conf.state_save_location, on_rows_changed);
    xfree(config_path);
    if (!feed) error("railyard: cannot follow the map, so scontrol will show no rails");
  }
  return SLURM_SUCCESS;
}

void fini(void) {
  railyard_row_feed_close(feed);
#if TOPOLOGY_SHOWS_SWITCH_TABLE
  if (feed) switch_table_release();
#endif
  feed = NULL;
  stock_close();
}
