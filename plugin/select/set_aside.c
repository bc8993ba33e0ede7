#include "plugin/select/set_aside.h"

#include <stdlib.h>
#include <string.h>

#include "plugin/engine/engine.h"
#include "plugin/select/variables.h"

// The true begin time, a comma, and the one that stands in for it.
static const char record[] = RAILYARD_VARIABLE_PREFIX "SET_ASIDE=";

void set_aside(job_record_t* job, time_t until) {
  bring_back(job);
  job_details_t* details = job->details;
  char* assignment = xstrdup_printf("%s%ld,%ld", record, (long)details->begin_time, (long)until);
  append_variable(details, assignment);
  xfree(assignment);
  details->begin_time = until;
}

bool is_set_aside(const job_record_t* job) {
  const char* times = job->details ? find_variable(job->details, record) : NULL;
  const char* until = times ? strchr(times, ',') : NULL;
  return until && job->details->begin_time == strtol(until + 1, NULL, 10);
}

bool bring_back(job_record_t* job) {
  job_details_t* details = job->details;
  const char* times = details ? find_variable(details, record) : NULL;
  if (!times) return false;
  if (is_set_aside(job)) {
    const time_t eligible = strtol(times, NULL, 10);
    if (details->accrue_time == details->begin_time) details->accrue_time = eligible;
    details->begin_time = eligible;
  }
  remove_variables(details, record);
  return true;
}
