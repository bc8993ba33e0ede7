#include "plugin/select/wait_risks.h"

#include "plugin/select/review.h"

static bool any_limit(const uint64_t* by_tres) {
  for (int i = 0; by_tres && i < slurmctld_tres_cnt; i++) {
    if (by_tres[i] != INFINITE64) return true;
  }
  return false;
}

// Under NoReserve, backfill tests a job with a limit of one minute.
static bool qos_is_shared(const slurmdb_qos_rec_t* qos) {
  return qos &&
         ((qos->flags & QOS_FLAG_NO_RESERVE) || qos->grp_jobs != INFINITE ||
          qos->grp_wall != INFINITE || qos->max_jobs_pa != INFINITE ||
          qos->max_jobs_pu != INFINITE || any_limit(qos->grp_tres_ctld) ||
          any_limit(qos->grp_tres_mins_ctld) || any_limit(qos->grp_tres_run_mins_ctld) ||
          any_limit(qos->max_tres_pa_ctld) || any_limit(qos->max_tres_pu_ctld) ||
          any_limit(qos->max_tres_run_mins_pa_ctld) || any_limit(qos->max_tres_run_mins_pu_ctld));
}

static bool association_is_shared(const slurmdb_assoc_rec_t* assoc) {
  return assoc &&
         (assoc->grp_jobs != INFINITE || assoc->grp_wall != INFINITE ||
          assoc->max_jobs != INFINITE || any_limit(assoc->grp_tres_ctld) ||
          any_limit(assoc->grp_tres_mins_ctld) || any_limit(assoc->grp_tres_run_mins_ctld) ||
          (assoc->usage && association_is_shared(assoc->usage->parent_assoc_ptr)));
}

// Slurm charges a quota when a job starts, so a later job could use it up. It also checks a job's
// own limits only after the select plugin has answered.
static bool quota_is_safe(job_record_t* job) {
  if (!(accounting_enforce & ACCOUNTING_ENFORCE_LIMITS)) return true;
  assoc_mgr_lock_t locks = {.assoc = READ_LOCK, .qos = READ_LOCK};
  assoc_mgr_lock(&locks);
  const bool shared = qos_is_shared(job->qos_ptr) || qos_is_shared(job->part_ptr->qos_ptr) ||
                      association_is_shared(job->assoc_ptr);
  assoc_mgr_unlock(&locks);
  return !shared && job->tres_req_cnt &&
         acct_policy_job_runnable_post_select(job, job->tres_req_cnt, false);
}

// Only GPUs, and counts of CPUs and memory, can be kept for a job.
static bool needs_more_than_is_kept(const struct call* call) {
  const job_record_t* job = call->job;
  const uint16_t rows = job->part_ptr->max_share & ~SHARED_FORCE;
  const bool shares_cores = rows > 1 && job->details->share_res == 1;
  const bool needs_certain_cores =
      call->gpus && !job_takes_whole_nodes(job) &&
      ((job->bit_flags & GRES_ENFORCE_BIND) || call->gpus->gres_per_socket);
  return job->license_list || call->other_gres || job->burst_buffer || job->reboot ||
         job_shuns_others(job) || shares_cores || needs_certain_cores;
}

// An array's tasks share one record, and a federated job may start on another cluster.
bool may_wait(void* handle) {
  const struct call* call = handle;
  job_record_t* job = call->job;
  const bool is_one_job = !job->array_recs && job->array_task_id == NO_VAL && !job->fed_details;
  const bool has_own_times = (job->deadline && job->deadline != NO_VAL) || job->time_min ||
                             job->resv_name || job->resv_ptr || job_is_expedited(job);
  return reviews_run() && is_one_job && !has_own_times && !job_has_alternatives(job) &&
         !needs_more_than_is_kept(call) && quota_is_safe(job);
}
