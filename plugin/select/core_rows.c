#include "plugin/select/core_rows.h"

#include "plugin/compat/scheduling.h"

// With several rows Slurm sorts them by their use, and to preempt it edits a copy for whole jobs.
struct narrowed_row narrow_core_row(const struct job_test* test) {
  const struct narrowed_row nothing = {0};
  if (test->mode != SELECT_MODE_RUN_NOW || test->preemptee_candidates) return nothing;
  const part_res_record_t* part = stock_partitions();
  while (part && part->part_ptr != test->job->part_ptr) part = part->next;
  if (!part || !part->row || part->num_rows != 1 || !part->row->row_bitmap) return nothing;
  if (!rows_are_current(part)) return nothing;

  const struct narrowed_row narrowed = {part->row, part->row->row_bitmap};
  bitstr_t** few = xcalloc(node_record_count, sizeof(bitstr_t*));
  for (int i = next_bit(test->nodes, 0); i >= 0 && i < node_record_count;
       i = next_bit(test->nodes, i + 1)) {
    few[i] = narrowed.whole[i];
  }
  narrowed.row->row_bitmap = few;
  return narrowed;
}

void restore_core_row(struct narrowed_row narrowed) {
  if (!narrowed.row) return;
  xfree(narrowed.row->row_bitmap);
  narrowed.row->row_bitmap = narrowed.whole;
}
