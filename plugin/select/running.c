#include "plugin/select/running.h"

#include "plugin/select/gpus.h"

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
