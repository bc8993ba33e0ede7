// The symbols that Slurm looks up in select/cons_tres, and the calls into its own plugin.
#include "plugin/compat/controller.h"
#include "plugin/select/select.h"

const char plugin_name[] = "Railyard around the trackable resources selection plugin";
const char plugin_type[] = "select/cons_tres";
const uint32_t plugin_id = SELECT_PLUGIN_CONS_TRES;
const uint32_t plugin_version = SLURM_VERSION_NUMBER;

// Every other function of this version's interface; plugin/CMakeLists.txt writes the list.
#include "select_cons_tres.forwards"

static bool in_controller;
static int (*test_job)(job_record_t*, bitstr_t*, uint32_t, uint32_t, uint32_t, uint16_t, list_t*,
                       list_t**, JOB_TEST_TAIL_PARAMETERS);
static int (*book_job)(job_record_t*);
static part_res_record_t** partitions;

int stock_job_test(const struct job_test* test) {
  return test_job(test->job, test->nodes, test->min_nodes, test->max_nodes, test->req_nodes,
                  test->mode, test->preemptee_candidates, test->preemptees,
                  JOB_TEST_TAIL_ARGUMENTS(test->tail));
}

int stock_job_booking(job_record_t* job) { return book_job(job); }

const part_res_record_t* stock_partitions(void) { return partitions ? *partitions : NULL; }

int select_p_job_test(job_record_t* job, bitstr_t* nodes, uint32_t min_nodes, uint32_t max_nodes,
                      uint32_t req_nodes, uint16_t mode, list_t* preemptee_candidates,
                      list_t** preemptees, JOB_TEST_TAIL_PARAMETERS) {
  const struct job_test test = {.job = job,
                                .nodes = nodes,
                                .min_nodes = min_nodes,
                                .max_nodes = max_nodes,
                                .req_nodes = req_nodes,
                                .mode = mode,
                                .preemptee_candidates = preemptee_candidates,
                                .preemptees = preemptees,
                                .tail = {JOB_TEST_TAIL_VALUES}};
  if (!in_controller) return stock_job_test(&test);
  const int hidden = hide_display_switches();
  const int status = on_job_test(&test);
  show_display_switches(hidden);
  return status;
}

int select_p_node_init(void) {
  const int status = STOCK(select_p_node_init)();
  if (in_controller) on_nodes_changed();
  if (in_controller) on_state_read();
  return status;
}

// Also Slurm's only word that a dynamic node came or went.
int select_p_reconfigure(void) {
  const int status = STOCK(select_p_reconfigure)();
  if (in_controller) on_nodes_changed();
  return status;
}

int select_p_job_begin(job_record_t* job) {
  const int status = STOCK(select_p_job_begin)(job);
  if (in_controller && status == SLURM_SUCCESS) on_job_begin(job);
  return status;
}

int select_p_select_nodeinfo_set(job_record_t* job) {
  return in_controller ? on_job_booking(job) : stock_job_booking(job);
}

int select_p_job_fini(job_record_t* job) {
  if (in_controller) on_job_end(job);
  return STOCK(select_p_job_fini)(job);
}

int init(void) {
  if (!stock_open("select_cons_tres.so")) return SLURM_ERROR;
  test_job = (__typeof__(test_job))stock_symbol("select_p_job_test");
  book_job = (__typeof__(book_job))stock_symbol("select_p_select_nodeinfo_set");
  partitions = stock_symbol("select_part_record");
  in_controller = running_in_slurmctld();
  if (in_controller) on_init();
  return SLURM_SUCCESS;
}

void fini(void) {
  if (in_controller) on_fini();
  in_controller = false;
  stock_close();
}
