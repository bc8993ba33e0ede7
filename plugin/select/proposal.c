#include "plugin/select/proposal.h"

#include <string.h>

#include "plugin/select/core_rows.h"
#include "plugin/select/search_skip.h"
#include "plugin/select/steering.h"
#include "plugin/select/victims.h"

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
