#include "plugin/select/ended.h"

#include "plugin/select/gpus.h"

static uint32_t count_allocated_gpus(const job_record_t* job) {
  if (!job->gres_list_alloc) return 0;
  uint64_t count = 0;
  list_itr_t* each = list_iterator_create(job->gres_list_alloc);
  for (const gres_state_t* gres; (gres = list_next(each));) {
    const gres_job_state_t* held = gres->gres_data;
    if (is_gpu(gres) && held->total_gres < NO_VAL) count += held->total_gres;
  }
  list_iterator_destroy(each);
  return count;
}

static const char* end_state(const job_record_t* job) {
  if (IS_JOB_PENDING(job) || IS_JOB_REQUEUED(job)) return "REQUEUED";
  if (IS_JOB_RUNNING(job) || IS_JOB_SUSPENDED(job)) return "ENDED";
  return job_state_string(job->job_state & JOB_STATE_BASE);
}

static void tell_of_end(struct railyard_engine* engine, const job_record_t* job, bool recalled) {
  if (!job->system_comment || !job->nodes || !*job->nodes || !job->start_time) return;
  const time_t now = time(NULL);
  const time_t eligible = job->details ? job->details->begin_time : 0;
  const char* partition = job->part_ptr ? job->part_ptr->name : job->partition;
  const struct railyard_ended_job ended = {
      .id = job->job_id,
      .array_id = job->array_task_id == NO_VAL ? 0 : job->array_job_id,
      .task = job->array_task_id,
      .leader_id = job->het_job_id,
      .component = job->het_job_offset,
      .uid = job->user_id,
      .nodes = job->total_nodes,
      .gpus = count_allocated_gpus(job),
      .eligible = eligible ? MIN(eligible, job->start_time) : job->start_time,
      .start = job->start_time,
      .end = job->end_time >= job->start_time ? MIN(job->end_time, now) : now,
      .partition = partition ? partition : "",
      .state = end_state(job),
      .hosts = job->nodes,
      .comment = job->system_comment,
      .recalled = recalled};
  railyard_record(engine, &ended);
}

void record_end(struct railyard_engine* engine, const job_record_t* job) {
  tell_of_end(engine, job, false);
}

static int recall_if_ended(void* item, void* engine) {
  const job_record_t* job = item;
  // A requeued job that is canceled in the queue keeps the nodes and the verdict of its last run.
  const bool never_ran_again = job->restart_cnt && job->start_time >= job->end_time;
  if (IS_JOB_FINISHED(job) && !never_ran_again) tell_of_end(engine, job, true);
  return 0;
}

void recall_ended_jobs(struct railyard_engine* engine) {
  if (job_list) list_for_each(job_list, recall_if_ended, engine);
}
