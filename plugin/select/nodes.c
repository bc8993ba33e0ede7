#include "plugin/select/nodes.h"

#include "plugin/select/gpus.h"
#include "plugin/select/node_facts.h"

static int find_same_gres(void* gres, void* wanted) {
  return ((gres_state_t*)gres)->plugin_id == ((gres_state_t*)wanted)->plugin_id;
}

static int find_lacking_gres(void* item, void* node_gres) {
  gres_state_t* wanted = item;
  const uint64_t count = ((gres_job_state_t*)wanted->gres_data)->gres_per_node;
  if (is_gpu(wanted) || count == 0) return false;
  gres_state_t* gres = node_gres ? list_find_first(node_gres, find_same_gres, wanted) : NULL;
  const gres_node_state_t* state = gres ? gres->gres_data : NULL;
  return !state || state->gres_cnt_alloc + count > state->gres_cnt_avail;
}

static uint32_t cpus_for_each_gpu(const struct call* call) {
  const gres_job_state_t* gpus = call->gpus;
  if (gpus->cpus_per_gres) return gpus->cpus_per_gres;
  const uint64_t of_task = call->job->details->cpus_per_task / MAX(gpus->gres_per_task, 1);
  return gpus->gres_per_task ? MAX(of_task, 1) : 1;
}

// What few jobs need to know, and so is not remembered.
static void add_particulars(const struct call* call, struct railyard_node* nodes, uint32_t count) {
  const job_record_t* job = call->job;
  bitstr_t* required = job->details->req_node_bitmap;
  const uint16_t threads = job->details->mc_ptr ? job->details->mc_ptr->threads_per_core : 0;
  const bool limits_threads = threads > 0 && threads < NO_VAL16;
  const bool binds = call->gpus && (job->bit_flags & GRES_ENFORCE_BIND);
  if (!required && !limits_threads && !binds && !call->other_gres) return;
  for (struct railyard_node* out = nodes; out < nodes + count; out++) {
    const node_record_t* node = node_record_table_ptr[out->index];
    out->required = required && bit_test(required, out->index);
    if (limits_threads && threads < node->tpc) out->idled_threads = node->tpc / threads - 1;
    out->lacks_gres =
        call->other_gres && list_find_first(job->gres_list_req, find_lacking_gres, node->gres_list);
    const bool in_use = binds && out->free_gpus && !bit_test(idle_node_bitmap, out->index);
    const gres_node_state_t* gpus = in_use ? gpus_of_node(node) : NULL;
    if (gpus) out->starved_gpus = gpus_without_cpus(node, gpus, cpus_for_each_gpu(call));
  }
}

static uint32_t read_each(const struct call* call, bitstr_t* nodes, struct railyard_node* out) {
  // Slurm ranks the nodes only for a run-now question; at other times the rank is another job's.
  const bool ranked = call->test && call->test->mode == SELECT_MODE_RUN_NOW;
  const uint32_t count = read_node_facts(nodes, call->gpus, ranked, out);
  add_particulars(call, out, count);
  return count;
}

static bool is_out_of_service(const node_record_t* node) {
  return IS_NODE_DOWN(node) || IS_NODE_DRAIN(node) || IS_NODE_FAIL(node) || IS_NODE_FUTURE(node) ||
         IS_NODE_NO_RESPOND(node);
}

// While backfill starts a job, the bitmap also has the nodes that are planned for other jobs.
static void drop_excluded(const job_details_t* details, bitstr_t* nodes) {
  bitstr_t* excluded = details->exc_node_bitmap;
  void* names = excluded && details->exc_nodes ? hostlist_create(details->exc_nodes) : NULL;
  if (!names) return;
  for (int i = next_bit(excluded, 0); i >= 0 && i < node_record_count;
       i = next_bit(excluded, i + 1)) {
    const node_record_t* node = node_record_table_ptr[i];
    if (node && hostlist_find(names, node->name) >= 0) bit_clear(nodes, i);
  }
  hostlist_destroy(names);
}

// The filters that Slurm applies before it asks, less those that depend on the nodes' states.
static uint32_t read_withheld(const struct call* call, struct railyard_node* out) {
  job_record_t* job = call->job;
  bitstr_t* known = call->test ? call->test->nodes : job->node_bitmap;
  bitstr_t* nodes = job->part_ptr->node_bitmap ? nodes_left_by_reservations(job, time(NULL)) : NULL;
  if (!nodes) return 0;
  bit_and(nodes, job->part_ptr->node_bitmap);
  drop_excluded(job->details, nodes);
  uint32_t count = 0;
  if (!bit_super_set(nodes, known) && job_req_node_filter(job, nodes, true) == SLURM_SUCCESS) {
    bit_and_not(nodes, known);
    count = read_each(call, nodes, out);
  }
  FREE_NULL_BITMAP(nodes);
  bitstr_t* excluded = job->details->exc_node_bitmap;
  for (uint32_t i = 0; i < count; i++) {
    const uint32_t index = out[i].index;
    out[i].out_of_service = is_out_of_service(node_record_table_ptr[index]);
    // During a pass, the scheduler takes the nodes of blocked jobs out of the available ones.
    out[i].saved = !bit_test(avail_node_bitmap, index) || (excluded && bit_test(excluded, index));
  }
  return count;
}

uint32_t read_nodes(void* handle, enum railyard_scope scope, struct railyard_node* out) {
  const struct call* call = handle;
  if (scope == RAILYARD_OFFERED) return read_each(call, call->test->nodes, out);
  if (scope == RAILYARD_ALLOCATED) return read_each(call, call->job->node_bitmap, out);
  if (scope == RAILYARD_WITHHELD) return read_withheld(call, out);
  bitstr_t* partition = call->job->part_ptr->node_bitmap;
  return partition ? read_each(call, partition, out) : 0;
}

bool can_keep(void* call, const uint32_t* nodes, uint32_t count, int64_t time) {
  bitstr_t* left = nodes_left_by_reservations(((struct call*)call)->job, time);
  bool all = left != NULL;
  for (uint32_t i = 0; all && i < count; i++) {
    const gres_node_state_t* gpus = gpus_of_node(node_record_table_ptr[nodes[i]]);
    all = bit_test(left, nodes[i]) && (!gpus || !gpus->gres_cnt_avail || tracks_each_gpu(gpus));
  }
  FREE_NULL_BITMAP(left);
  return all;
}
