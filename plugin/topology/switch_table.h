// Rail rows at the end of Slurm's switch table, where TOPOLOGY_SHOWS_SWITCH_TABLE. Both functions
// need the job and node write locks.
#pragma once

#include "plugin/engine/rail_rows_feed.h"

// Replaces the rows with the feed's. Adds none to an empty table, where they would turn the stock
// tree search on.
void switch_table_show_rows(struct railyard_row_feed* feed);

// Leaves the table as the stock plugin can free it.
void switch_table_release(void);
