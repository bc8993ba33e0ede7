#include "plugin/select/set_aside.h"

#include <stdlib.h>

#include "plugin/engine/engine.h"
#include "plugin/select/variables.h"

enum { SET_ASIDE_SECONDS = 120, FIRST_RECORD_SECONDS = 10 };

// The true begin time, a comma, and the one that stands in for it.
static const char record[] = RAILYARD_VARIABLE_PREFIX "SET_ASIDE=";

// slurmdbd hears of a new job within five seconds, and of its begin time again only when it starts.
// A job that is canceled first must have had the true one in that first record.
static bool awaits_first_record(const job_record_t* job, time_t now) {
  return slurm_with_slurmdbd() && now < job->details->submit_time + FIRST_RECORD_SECONDS;
}

void set_aside(job_record_t* job) {
  job_details_t* details = job->details;
  const time_t now = time(NULL);
  if (job->part_ptr_list || details->prefer || job->het_job_id) return;
  if (details->begin_time > now || awaits_first_record(job, now)) return;
  const time_t until = now + SET_ASIDE_SECONDS;
  char* assignment = xstrdup_printf("%s%ld,%ld", record, (long)details->begin_time, (long)until);
  append_variable(details, assignment);
  xfree(assignment);
  details->begin_time = until;
  // This pass is already held up.
  queue_job_scheduler();
}

bool is_set_aside(const job_record_t* job) { return find_variable(job->details, record) != NULL; }

void bring_back(job_record_t* job) {
  job_details_t* details = job->details;
  const char* times = find_variable(details, record);
  if (!times) return;
  char* rest = NULL;
  const time_t eligible = strtol(times, &rest, 10);
  const time_t until = *rest == ',' ? strtol(rest + 1, NULL, 10) : 0;
  // Any other time was set since, by a hold or an update, and stands.
  if (details->begin_time == until) {
    if (until > time(NULL)) return;
    details->begin_time = eligible;
    if (details->accrue_time == until) details->accrue_time = eligible;
  }
  remove_variables(details, record);
}
