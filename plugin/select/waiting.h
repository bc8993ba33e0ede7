// Slurm's side of waiting: which jobs may wait, how they are hidden from its schedulers, and how
// they start.
#pragma once

#include "plugin/select/call.h"

// Hides a waiting job from Slurm's schedulers. They hold back every later job of the partition
// behind one that lacks resources, and backfill reserves whole nodes for it, but both pass over a
// job whose begin time is still to come. The begin time is also what accounting reports as
// Eligible, so the true one is kept with the job, through restarts too, and put back before the job
// can start.

// `until` is what squeue --start shows. Slurm sees the job again then, even if Railyard is gone.
void set_aside(job_record_t* job, time_t until);

// False once a user or Slurm has set another begin time.
bool is_set_aside(const job_record_t* job);

// Undoes set_aside. Says whether there was anything to undo.
bool bring_back(job_record_t* job);

// See railyard_slurm for the contracts.
bool may_wait(void* call);
uint32_t read_noted_jobs(struct railyard_noted_job* out, uint32_t room);
bool read_planned_starts(void* call, int64_t* starts);
enum railyard_claim claim_on(void* call, uint32_t waiting_job);
bool tend_node(uint32_t index);
void move_set_aside(uint32_t id, int64_t until);
void set_comment(uint32_t id, const char* text);

// It uses nothing of the engine, and so is safe after that has crashed.
void clear_verdict(job_record_t* job);

// Keeps verdicts true between Slurm's questions, and ends waits. Slurm tells a select plugin
// nothing when a job is held, changed, canceled or requeued, and its schedulers do not see a job
// that waits. So a thread looks, and offers each waiting job a start when that is due.

// Reviews go on from this call to one with NULL. Slurm must have read its jobs, and hold its locks.
void review_for(struct railyard_engine* engine);
bool reviews_run(void);

// For railyard_slurm::review. Takes Slurm's locks only if jobs have changed or are waiting, and
// never while Railyard is off.
void review_jobs(void);

// For the outcome RAILYARD_WAIT.
void begin_wait(job_record_t* job, time_t shown_start);
