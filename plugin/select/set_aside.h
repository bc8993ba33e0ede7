// Hides a waiting job from Slurm's schedulers. They hold back every later job of the partition
// behind one that lacks resources, and backfill reserves whole nodes for it, but both pass over a
// job whose begin time is still to come. The begin time is also what accounting reports as
// Eligible, so the true one is kept with the job, through restarts too, and put back before the job
// can start.
#pragma once

#include "plugin/compat/scheduling.h"

// `until` is what squeue --start shows. Slurm sees the job again then, even if Railyard is gone.
void set_aside(job_record_t* job, time_t until);

// False once a user or Slurm has set another begin time.
bool is_set_aside(const job_record_t* job);

// Undoes set_aside. Says whether there was anything to undo.
bool bring_back(job_record_t* job);
