#include "plugin/select/select.h"

#include <stdlib.h>
#include <string.h>

#include "plugin/compat/controller.h"
#include "plugin/compat/scheduling.h"

// Each stock test copies the partition's used cores, with one allocation for each node of the
// cluster, however few are on offer. At 16,384 nodes that is a fifth of what Railyard leaves of an
// allocation. So for one run-now test, which only reads them, it is shown just the proposed nodes'.

struct narrowed_row {
  part_row_data_t* row;  // NULL if nothing was narrowed
  bitstr_t** whole;
};

// Nothing but the stock call for `test` may come between the two.
// With several rows Slurm sorts them by their use, and to preempt it edits a copy for whole jobs.
static struct narrowed_row narrow_core_row(const struct job_test* test) {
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

static void restore_core_row(struct narrowed_row narrowed) {
  if (!narrowed.row) return;
  xfree(narrowed.row->row_bitmap);
  narrowed.row->row_bitmap = narrowed.whole;
}

// Slurm's tree search costs a pass over the cluster for each switch, even when the nodes on offer
// leave it no choice. At 16,384 nodes that is a third of an allocation.

// The search refuses nodes that no switch of topology.conf joins, and sites rely on that. A node's
// address begins with its switches on the highest level.
static bool share_a_switch(bitstr_t* nodes) {
  const int first = next_bit(nodes, 0);
  char* address = first < 0 ? NULL : node_topology_address(node_record_table_ptr[first]);
  char* dot = address ? strchr(address, '.') : NULL;
  if (dot) *dot = '\0';
  void* switches = dot ? hostlist_create(address) : NULL;
  char* top = switches ? hostlist_shift(switches) : NULL;
  bitstr_t* below = top ? nodes_below_switch(top) : NULL;
  free(top);
  if (switches) hostlist_destroy(switches);
  xfree(address);
  return below && bit_size(below) == bit_size(nodes) && bit_super_set(nodes, below);
}

// Slurm first tries only the cores beside a node's free GPUs. Where those are too few, the search
// tries again with all cores, but the shortcut can leave the node out of the job.
static bool may_lack_near_cores(const struct railyard_proposal* proposal) {
  for (uint32_t i = 0; i < proposal->count; i++) {
    const uint32_t node = proposal->nodes[i];
    if (bit_test(idle_node_bitmap, node)) continue;
    if (gpus_have_own_cores(gpus_of_node(node_record_table_ptr[node]))) return true;
  }
  return false;
}

// The job flag that makes Slurm take the proposed nodes without that search, or 0 where the search
// could have another outcome.
static uint64_t flag_to_skip_search(const struct call* call,
                                    const struct railyard_proposal* proposal) {
  const job_record_t* job = call->job;
  const bool no_choice = proposal->nodes && proposal->count == call->test->min_nodes;
  // The search also judges --switches, and shares a total of GRES out among the nodes.
  const bool matters = job->req_switch || job->details->contiguous || call->other_gres ||
                       (call->gpus && call->gpus->gres_per_job) || !job_has_default_topology(job) ||
                       topology_of(job->part_ptr) != RAILYARD_TREE;
  const bool skip = no_choice && !matters && !(call->gpus && may_lack_near_cores(proposal)) &&
                    share_a_switch(call->answer);
  return skip ? SPREAD_JOB : 0;
}

struct steered_node {
  uint32_t index;
  uint64_t wanted;
  uint64_t hidden;
};

static const job_record_t* steered_job;
static struct steered_node* steered;
static uint32_t steered_count;

void stop_steering(void) {
  steered_job = NULL;
  steered_count = 0;
  xfree(steered);
}

// Replaces the wish. `proposal` must name nodes and GPUs.
static void steer(const job_record_t* job, const struct railyard_proposal* proposal) {
  stop_steering();
  steered_job = job;
  steered_count = proposal->count;
  steered = xcalloc(steered_count, sizeof(*steered));
  for (uint32_t i = 0; i < steered_count; i++) {
    steered[i] = (struct steered_node){.index = proposal->nodes[i], .wanted = proposal->gpus[i]};
  }
}

bool is_steered(const job_record_t* job) { return job == steered_job; }

// Slurm counts a GPU in four places. Unsigned arithmetic wraps, so a sign of -1 undoes a sign of 1.
static void book(gres_node_state_t* gpus, uint64_t mask, int64_t sign) {
  bitmap_words(gpus->gres_bit_alloc)[0] ^= mask;
  gpus->gres_cnt_alloc += sign * __builtin_popcountll(mask);
  for (int i = 0; i < gpus->topo_cnt; i++) {
    const int64_t change = sign * __builtin_popcountll(mask & mask_of(gpus->topo_gres_bitmap[i]));
    gpus->topo_gres_cnt_alloc[i] += change;
    for (int type = 0; gpus->topo_type_name[i] && type < gpus->type_cnt; type++) {
      if (gpus->type_id[type] == gpus->topo_type_id[i]) gpus->type_cnt_alloc[type] += change;
    }
  }
}

// Without topology records, Slurm overlooks that MPS or shard jobs hold part of a GPU.
static uint64_t pickable_gpus(const gres_node_state_t* gpus) {
  if (gpus->topo_cnt > 0) return free_gpus(gpus);
  return fitting_gpus(gpus, NULL) & ~mask_of(gpus->gres_bit_alloc);
}

void hide_unwanted_gpus(const job_record_t* job) {
  for (uint32_t i = 0; job == steered_job && i < steered_count; i++) {
    gres_node_state_t* gpus = gpus_of_node(node_record_table_ptr[steered[i].index]);
    if (!gpus || gpus->no_consume || !tracks_each_gpu(gpus)) continue;
    steered[i].hidden = pickable_gpus(gpus) & ~steered[i].wanted;
    if (steered[i].hidden) book(gpus, steered[i].hidden, 1);
  }
}

void reveal_unwanted_gpus(void) {
  for (uint32_t i = 0; i < steered_count; i++) {
    if (!steered[i].hidden) continue;
    book(gpus_of_node(node_record_table_ptr[steered[i].index]), steered[i].hidden, -1);
    steered[i].hidden = 0;
  }
}

// A suspended job keeps its GPUs and memory, so suspending is left to Slurm.
static bool leaves_its_nodes(job_record_t* job) {
  const uint16_t mode = slurm_job_preempt_mode(job);
  return mode == PREEMPT_MODE_REQUEUE || mode == PREEMPT_MODE_CANCEL;
}

static uint32_t tier_of(const job_record_t* job) {
  if (xstrstr(slurm_conf.preempt_type, "qos")) return job->qos_ptr ? job->qos_ptr->priority : 0;
  return job->part_ptr ? job->part_ptr->priority_tier : 0;
}

uint32_t read_victims(void* handle, enum railyard_victims which, struct railyard_victim* out,
                      uint32_t room) {
  const struct call* call = handle;
  const bool answered = which == RAILYARD_ANSWERED_VICTIMS;
  // A forecast need not ask for the list. Slurm would fill it with all that are on the nodes.
  const bool listed = answered && call->test->preemptees;
  list_t* jobs = listed ? *call->test->preemptees : call->test->preemptee_candidates;
  if (!jobs) return 0;
  uint32_t count = 0;
  list_itr_t* each = list_iterator_create(jobs);
  for (job_record_t* job; (job = list_next(each));) {
    if (!job->node_bitmap || !leaves_its_nodes(job)) continue;
    if (answered && !listed && !bit_overlap_any(job->node_bitmap, call->answer)) continue;
    if (count < room) {
      out[count] = (struct railyard_victim){job->job_id, tier_of(job), job->preempt_time != 0};
    }
    count++;
  }
  list_iterator_destroy(each);
  return count;
}

static int compare_ids(const void* left, const void* right) {
  const uint32_t a = *(const uint32_t*)left;
  const uint32_t b = *(const uint32_t*)right;
  return (a > b) - (a < b);
}

// A new list of the call's candidates for preemption that the proposal names.
static list_t* proposed_victims(const struct call* call, const struct railyard_proposal* proposal) {
  list_t* jobs = list_create(NULL);
  list_itr_t* each = list_iterator_create(call->test->preemptee_candidates);
  for (job_record_t* job; (job = list_next(each));) {
    if (bsearch(&job->job_id, proposal->victims, proposal->victim_count, sizeof job->job_id,
                compare_ids)) {
      list_append(jobs, job);
    }
  }
  list_iterator_destroy(each);
  return jobs;
}

static void offer_nodes(struct call* call, const struct railyard_proposal* proposal) {
  if (!call->answer) {
    const job_record_t* job = call->job;
    call->before =
        (struct job_marks){job->details->pn_min_memory, job->start_time, job->best_switch};
    call->answer = bit_copy(call->test->nodes);
  }
  if (!proposal->nodes) {
    bit_copybits(call->answer, call->test->nodes);
    return;
  }
  bit_clear_all(call->answer);
  for (uint32_t i = 0; i < proposal->count; i++) bit_set(call->answer, proposal->nodes[i]);
  bit_and(call->answer, call->test->nodes);
}

static int test_steered(const struct job_test* test, const struct railyard_proposal* proposal) {
  if (!proposal->gpus) return stock_job_test(test);
  steer(test->job, proposal);
  hide_unwanted_gpus(test->job);
  const int status = stock_job_test(test);
  reveal_unwanted_gpus();
  return status;
}

// Where some of its nodes have Cores= in gres.conf and others not, Slurm 24.11 and later can give a
// job fewer GPUs than its --gpus. A choice of ours must not lead it there.
static bool is_short_of_gpus(const struct call* call) {
  const gres_job_state_t* gpus = call->gpus;
  if (call->test->mode != SELECT_MODE_RUN_NOW || !gpus || !gpus->gres_cnt_node_select) return false;
  uint64_t picked = 0;
  for (int i = next_bit(call->answer, 0); i >= 0 && (uint32_t)i < gpus->total_node_cnt;
       i = next_bit(call->answer, i + 1)) {
    picked += gpus->gres_cnt_node_select[i];
  }
  return picked < gpus->gres_per_job;
}

// Slurm drops a node on which it finds no cores after all, and still reports success.
static bool is_short_of_nodes(const struct call* call) {
  return (uint32_t)bit_set_count(call->answer) < call->test->min_nodes;
}

// Slurm counts a job's nodes against limits such as GrpTRES=node only after it has chosen them, and
// leaves out those that the account already uses. Its own choice prefers these.
static bool exceeds_node_limit(const struct call* call) {
  job_record_t* job = call->job;
  const bool enforced = accounting_enforce & ACCOUNTING_ENFORCE_LIMITS;
  if (!enforced || call->test->mode != SELECT_MODE_RUN_NOW || !job->tres_req_cnt) return false;
  uint64_t* tres = xcalloc(slurmctld_tres_cnt, sizeof *tres);
  memcpy(tres, job->tres_req_cnt, slurmctld_tres_cnt * sizeof *tres);
  tres[TRES_ARRAY_NODE] = bit_set_count(call->answer);
  bool exceeds = !acct_policy_job_runnable_post_select(job, tres, false);
  tres[TRES_ARRAY_NODE] = 0;
  exceeds = exceeds && acct_policy_job_runnable_post_select(job, tres, false);
  xfree(tres);
  return exceeds;
}

static bool falls_short(const struct call* call, const struct railyard_proposal* proposal) {
  return (proposal->nodes && is_short_of_nodes(call)) ||
         (!proposal->may_preempt && (is_short_of_gpus(call) || exceeds_node_limit(call)));
}

bool ask_stock(void* handle, const struct railyard_proposal* proposal,
               struct railyard_answer* answer) {
  struct call* call = handle;
  job_record_t* job = call->job;
  discard_answer(call);
  offer_nodes(call, proposal);
  struct job_test test = *call->test;
  test.nodes = call->answer;
  if (proposal->when_idle) test.mode = SELECT_MODE_TEST_ONLY;
  list_t* victims = proposal->victims ? proposed_victims(call, proposal) : NULL;
  if (victims) test.preemptee_candidates = victims;
  if (!proposal->may_preempt) test.preemptee_candidates = NULL;

  const uint64_t now_only = proposal->now_only ? TEST_NOW_ONLY : 0;
  const uint64_t added = (now_only | flag_to_skip_search(call, proposal)) & ~job->bit_flags;
  job->bit_flags |= added;
  const struct narrowed_row row = narrow_core_row(&test);
  call->status = test_steered(&test, proposal);
  restore_core_row(row);
  FREE_NULL_LIST(victims);
  job->bit_flags &= ~added;
  if (call->status == SLURM_SUCCESS && falls_short(call, proposal)) {
    discard_answer(call);
    call->status = SLURM_ERROR;
  }
  if (call->status != SLURM_SUCCESS) return false;

  // As Slurm's own forecast counts them.
  if (proposal->when_idle) job->total_cpus = MAX(job->details->min_cpus, job->details->min_nodes);
  answer->start = proposal->when_idle ? 0 : job->start_time;
  answer->count = 0;
  for (int i = next_bit(test.nodes, 0); i >= 0; i = next_bit(test.nodes, i + 1)) {
    answer->nodes[answer->count++] = i;
  }
  return true;
}

void discard_answer(struct call* call) {
  job_record_t* job = call->job;
  if (!call->answer) return;
  stop_steering();
  job->details->pn_min_memory = call->before.memory;
  job->start_time = call->before.start;
  job->best_switch = call->before.best_switch;
  free_job_resources(&job->job_resrcs);
  if (call->test->preemptees) FREE_NULL_LIST(*call->test->preemptees);
}
