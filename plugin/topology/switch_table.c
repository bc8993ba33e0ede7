#include "plugin/compat/slurm.h"
// Slurm's headers come first.
#include <string.h>

#include "plugin/topology/switch_table.h"

#if TOPOLOGY_SHOWS_SWITCH_TABLE

static int row_count;
static int row_capacity;
static bitstr_t* no_nodes;
// route/topology reads the table with no lock, so an outgrown one lasts until the stock plugin
// frees its own, and a record that has been a row always keeps a bitmap.
static list_t* outgrown_tables;

static void remove_rows(void) {
  switch_record_cnt -= row_count;
  for (int i = 0; i < row_count; i++) {
    switch_record_t* record = &switch_record_table[switch_record_cnt + i];
    xfree(record->name);
    xfree(record->nodes);
    xfree(record->switches);
  }
  row_count = 0;
}

static void make_room(int rows) {
  const int switches = switch_record_cnt;
  if (!no_nodes) no_nodes = bit_alloc(bit_size(switch_record_table[0].node_bitmap));
  if (!outgrown_tables) outgrown_tables = list_create(xfree_ptr);
  switch_record_t* table = xcalloc(switches + rows, sizeof *table);
  memcpy(table, switch_record_table, switches * sizeof *table);
  // The stock search reads a distance from each real switch to every record that it sees.
  for (int i = 0; i < switches; i++) {
    xrecalloc(table[i].switches_dist, switches + rows, sizeof *table[i].switches_dist);
  }
  for (int i = 0; i < rows; i++) table[switches + i].node_bitmap = no_nodes;
  list_append(outgrown_tables, switch_record_table);
  __atomic_store_n(&switch_record_table, table, __ATOMIC_RELEASE);
  row_capacity = rows;
}

static void append_rows(const struct railyard_rail_row* rows, size_t count, void* unused) {
  (void)unused;
  if ((int)count > row_capacity) make_room((int)count);
  for (size_t i = 0; i < count; i++) {
    switch_record_t* record = &switch_record_table[switch_record_cnt + i];
    record->name = xstrdup(rows[i].name);
    record->nodes = xstrdup(rows[i].nodes);
    record->switches = xstrdup(rows[i].switches);
    record->link_speed = rows[i].link_speed;
  }
  row_count = (int)count;
  __atomic_store_n(&switch_record_cnt, switch_record_cnt + row_count, __ATOMIC_RELEASE);
}

void switch_table_show_rows(struct railyard_row_feed* feed) {
  remove_rows();
  if (switch_record_cnt > 0) railyard_row_feed_read(feed, append_rows, NULL);
}

void switch_table_release(void) {
  remove_rows();
  row_capacity = 0;
  FREE_NULL_BITMAP(no_nodes);
  FREE_NULL_LIST(outgrown_tables);
}

#endif
