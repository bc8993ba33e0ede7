// Keeps a job that cannot start on the cluster as it is from holding up the queue. Slurm holds back
// every later job of the partition behind one that lacks resources, but passes over one whose begin
// time is still to come. The begin time is also what accounting reports as Eligible, so the true
// one is kept with the job, through restarts too, and put back before the job can start.
#pragma once

#include "plugin/compat/scheduling.h"

// For two minutes. Does nothing where that would cost the job its other chances.
void set_aside(job_record_t* job);

bool is_set_aside(const job_record_t* job);

// Undoes a set_aside whose time is up. Call it before each test of a job.
void bring_back(job_record_t* job);
