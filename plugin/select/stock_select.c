#include "plugin/select/select.h"

#include "plugin/compat/controller.h"

static int (*test_job)(job_record_t*, bitstr_t*, uint32_t, uint32_t, uint32_t, uint16_t, list_t*,
                       list_t**, JOB_TEST_TAIL_PARAMETERS);
static int (*book_job)(job_record_t*);
static part_res_record_t** partitions;

bool stock_select_open(void) {
  if (!stock_open("select_cons_tres.so")) return false;
  test_job = (__typeof__(test_job))stock_symbol("select_p_job_test");
  book_job = (__typeof__(book_job))stock_symbol("select_p_select_nodeinfo_set");
  partitions = stock_symbol("select_part_record");
  return true;
}

int stock_job_test(const struct job_test* test) {
  return test_job(test->job, test->nodes, test->min_nodes, test->max_nodes, test->req_nodes,
                  test->mode, test->preemptee_candidates, test->preemptees,
                  JOB_TEST_TAIL_ARGUMENTS(test->tail));
}

int stock_job_booking(job_record_t* job) { return book_job(job); }

const part_res_record_t* stock_partitions(void) { return partitions ? *partitions : NULL; }
