#include "plugin/select/select.h"

#include <string.h>

static bool starts_with(const char* text, const char* prefix) {
  return xstrncmp(text, prefix, strlen(prefix)) == 0;
}

void append_variable(job_details_t* details, const char* assignment) {
  if (details->env_cnt == UINT16_MAX) return;
  xrecalloc(details->env_sup, details->env_cnt + 1, sizeof(char*));
  details->env_sup[details->env_cnt++] = xstrdup(assignment);
}

const char* find_variable(const job_details_t* details, const char* prefix) {
  for (uint16_t i = 0; i < details->env_cnt; i++) {
    if (starts_with(details->env_sup[i], prefix)) return details->env_sup[i] + strlen(prefix);
  }
  return NULL;
}

void remove_variables(job_details_t* details, const char* prefix) {
  uint16_t kept = 0;
  for (uint16_t i = 0; i < details->env_cnt; i++) {
    char* entry = details->env_sup[i];
    if (starts_with(entry, prefix)) {
      xfree(entry);
    } else {
      details->env_sup[kept++] = entry;
    }
  }
  details->env_cnt = kept;
}

struct running_jobs {
  struct railyard_running_job* out;
  uint32_t room;
  uint32_t count;
};

// How many minutes Slurm lets the job run past its limit.
static uint16_t over_time_limit(const job_record_t* job) {
  const uint16_t own = job->part_ptr ? job->part_ptr->over_time_limit : NO_VAL16;
  return own == NO_VAL16 ? slurm_conf.over_time_limit : own;
}

// A job that is past its limit and has no leave to overrun is about to be ended.
static bool has_known_end(const job_record_t* job) {
  if (job->time_limit == INFINITE || IS_JOB_SUSPENDED(job)) return false;
  return over_time_limit(job) == 0 || job->end_time > time(NULL);
}

struct railyard_running_job describe_running_job(job_record_t* job) {
  return (struct railyard_running_job){
      .handle = job,
      .id = job->job_id,
      .node_count = job->job_resrcs ? job->job_resrcs->nhosts : 0,
      .start = job->start_time,
      .end = has_known_end(job) ? job->end_time : 0,
      .comment = job->system_comment,
      .memory = job->tres_alloc_cnt ? job->tres_alloc_cnt[TRES_ARRAY_MEM] : 0};
}

static int collect_if_running(void* item, void* found) {
  job_record_t* job = item;
  struct running_jobs* jobs = found;
  if (!IS_JOB_RUNNING(job) && !IS_JOB_SUSPENDED(job)) return 0;
  if (jobs->count < jobs->room) jobs->out[jobs->count] = describe_running_job(job);
  jobs->count++;
  return 0;
}

uint32_t read_running_jobs(struct railyard_running_job* out, uint32_t room) {
  struct running_jobs jobs = {.out = out, .room = room};
  if (job_list) list_for_each(job_list, collect_if_running, &jobs);
  return jobs.count;
}

// A job has one record for each type of GPU, with an entry for each of its nodes.
static void add_gpus(const job_record_t* job, struct railyard_share* shares, uint32_t count) {
  if (!job->gres_list_alloc) return;
  list_itr_t* each = list_iterator_create(job->gres_list_alloc);
  for (const gres_state_t* gres; (gres = list_next(each));) {
    const gres_job_state_t* held = gres->gres_data;
    if (!is_gpu(gres) || !held->gres_bit_alloc || held->node_cnt != count) continue;
    for (uint32_t i = 0; i < count; i++) shares[i].gpus |= mask_of(held->gres_bit_alloc[i]);
  }
  list_iterator_destroy(each);
}

uint32_t read_shares(void* handle, struct railyard_share* out) {
  const job_record_t* job = handle;
  const job_resources_t* held = job->job_resrcs;
  if (!held || !held->node_bitmap || !held->cpus || !job->details) return 0;
  uint32_t count = 0;
  for (int i = next_bit(held->node_bitmap, 0); i >= 0; i = next_bit(held->node_bitmap, i + 1)) {
    const node_record_t* node = i < node_record_count ? node_record_table_ptr[i] : NULL;
    if (!node || count == held->nhosts) return 0;
    out[count] = (struct railyard_share){
        .index = i,
        .cpus = job_takes_whole_nodes(job) ? node->cpus_efctv : held->cpus[count],
        .memory = held->memory_allocated ? held->memory_allocated[count] : 0};
    count++;
  }
  add_gpus(job, out, count);
  return count;
}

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
