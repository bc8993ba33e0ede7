// Each stock test copies the partition's used cores, with one allocation for each node of the
// cluster, however few are on offer. At 16,384 nodes that is a fifth of what Railyard leaves of an
// allocation. So for one run-now test, which only reads them, it is shown just the proposed nodes'.
#pragma once

#include "plugin/select/stock_select.h"

struct narrowed_row {
  part_row_data_t* row;  // NULL if nothing was narrowed
  bitstr_t** whole;
};

// Nothing but the stock call for `test` may come between the two.
struct narrowed_row narrow_core_row(const struct job_test* test);
void restore_core_row(struct narrowed_row narrowed);
