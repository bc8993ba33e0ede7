// The symbols that Slurm looks up in select/cons_tres.
#include "plugin/select/entry.h"

#include "plugin/compat/display_switches.h"
#include "plugin/compat/stock.h"

const char plugin_name[] = "Railyard around the trackable resources selection plugin";
const char plugin_type[] = "select/cons_tres";
const uint32_t plugin_id = SELECT_PLUGIN_CONS_TRES;
const uint32_t plugin_version = SLURM_VERSION_NUMBER;

// Every other function of this version's interface; plugin/CMakeLists.txt writes the list.
#include "select_cons_tres.forwards"

static bool in_controller;
static int (*stock_test)(job_record_t*, bitstr_t*, uint32_t, uint32_t, uint32_t, uint16_t, list_t*,
                         list_t**, JOB_TEST_TAIL_PARAMETERS);
static part_res_record_t** partitions;
static node_use_record_t** node_usage;

const part_res_record_t* stock_partitions(void) { return partitions ? *partitions : NULL; }

const node_use_record_t* stock_node_usage(void) { return node_usage ? *node_usage : NULL; }

int stock_job_test(const struct job_test* test) {
  return stock_test(test->job, test->nodes, test->min_nodes, test->max_nodes, test->req_nodes,
                    test->mode, test->preemptee_candidates, test->preemptees,
                    JOB_TEST_TAIL_ARGUMENTS(test->tail));
}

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

int stock_job_booking(job_record_t* job) { return STOCK(select_p_select_nodeinfo_set)(job); }

int select_p_job_fini(job_record_t* job) {
  if (in_controller) on_job_end(job);
  return STOCK(select_p_job_fini)(job);
}

int init(void) {
  if (!stock_open("select_cons_tres.so")) return SLURM_ERROR;
  stock_test = STOCK(select_p_job_test);
  partitions = stock_symbol("select_part_record");
  node_usage = stock_symbol("select_node_usage");
  in_controller = running_in_slurmctld();
  if (in_controller) on_init();
  return SLURM_SUCCESS;
}

void fini(void) {
  if (in_controller) on_fini();
  in_controller = false;
  stock_close();
}
