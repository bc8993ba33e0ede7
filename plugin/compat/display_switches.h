// Where `scontrol show topology` prints the switch table itself, the topology plugin appends its
// rail rows to that table, as switches with no nodes and no distances. They cannot win a job, but
// the stock search pays for every switch, so the select plugin takes them out of its sight.
#pragma once

#include "plugin/compat/slurm.h"

// Needs the node write lock, and returns what show_display_switches takes.
static inline int hide_display_switches(void) {
  int hidden = 0;
#if TOPOLOGY_SHOWS_SWITCH_TABLE
  int low = 0;
  int high = switch_record_cnt;
  while (low < high) {
    const int middle = low + (high - low) / 2;
    if (switch_record_table[middle].switches_dist) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  // Another topology plugin may keep no distances at all.
  if (low > 0) hidden = switch_record_cnt - low;
  if (hidden) switch_record_cnt = low;
#endif
  return hidden;
}

// Before the lock is released.
static inline void show_display_switches(int hidden) {
#if TOPOLOGY_SHOWS_SWITCH_TABLE
  if (hidden) switch_record_cnt += hidden;
#else
  (void)hidden;
#endif
}
