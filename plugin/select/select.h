// What the select plugin's files offer each other, file by file.
#pragma once

#include "plugin/compat/scheduling.h"
#include "plugin/compat/slurm.h"
#include "plugin/engine/engine.h"

// entry.c: the calls into Slurm's own select/cons_tres.

// The arguments of one select_p_job_test. Copy it and change the copy to ask Slurm something else.
struct job_test {
  job_record_t* job;
  bitstr_t* nodes;  // the candidates; after a successful stock call, the chosen ones
  uint32_t min_nodes;
  uint32_t max_nodes;
  uint32_t req_nodes;
  uint16_t mode;                 // SELECT_MODE_RUN_NOW, _TEST_ONLY or _WILL_RUN
  list_t* preemptee_candidates;  // may be NULL
  list_t** preemptees;           // may be NULL; the stock call creates or appends to the list
  struct job_test_tail tail;     // differs by version: pass it on unread
};

// Runs the stock select_p_job_test, which may change `*test->nodes` even when it fails.
int stock_job_test(const struct job_test* test);

// Has the stock plugin book the job's resources, after which its nodes and GRES are final.
int stock_job_booking(job_record_t* job);

// The stock plugin's select_part_record. NULL until the nodes are known.
const part_res_record_t* stock_partitions(void);

// One call from Slurm about one job. Every `void* call` that the engine passes back is one.

// What a stock call changes in the job, and the next one would read.
struct job_marks {
  uint64_t memory;
  time_t start;
  bool best_switch;
};

struct call {
  job_record_t* job;
  const struct job_test* test;   // NULL once the job has started
  const gres_job_state_t* gpus;  // its request for whole GPUs, or NULL
  bool other_gres;               // it asks for GRES besides those
  bitstr_t* answer;              // the nodes of the last stock call, or NULL before the first
  int status;                    // what that call returned
  struct job_marks before;       // as they were before the first
  char comment_words[1025];      // the job's Comment, cut into words if it has options
};

// hooks.c: what the entry points ask of the placement code. The hooks run only inside slurmctld,
// never in a client, and are the same for every Slurm version.

// After the stock plugin has started. slurm.conf has been read; nodes and jobs may not exist yet.
void on_init(void);

// Before the stock plugin stops and this one is unloaded: join every thread.
void on_fini(void);

// Node indices, the node count or partitions may have changed. Not every caller holds the node and
// job locks, so only mark what is cached as stale.
void on_nodes_changed(void);

// Slurm has read slurm.conf and has all its jobs: at a start, a takeover or a reconfiguration.
void on_state_read(void);

// Stands in for select_p_job_test in every mode, under the job and node write locks.
int on_job_test(const struct job_test* test);

// The job is about to start on the nodes of its last run-now test, which are in `job->node_bitmap`;
// `job->nodes` is not set yet. Once for each start.
void on_job_begin(job_record_t* job);

// Stands in for select_p_select_nodeinfo_set. Follows on_job_begin, and comes without it for each
// running job at a restart or reconfiguration.
int on_job_booking(job_record_t* job);

// The job is about to release its resources: it ended, was requeued or was preempted. May repeat.
void on_job_end(job_record_t* job);

// nodes.c: node records in the engine's terms, with their GPUs as bit masks.

bool is_gpu(const gres_state_t* gres);

// NULL for a node without GPUs.
gres_node_state_t* gpus_of_node(const node_record_t* node);

// The first 64 bits; 0 for NULL.
uint64_t mask_of(bitstr_t* bits);

// Those of the type that `request` names, or all if it names none or is NULL.
uint64_t fitting_gpus(const gres_node_state_t* gpus, const gres_job_state_t* request);

// Otherwise Slurm only counts them, as when gres.conf gives no File.
bool tracks_each_gpu(const gres_node_state_t* gpus);

// Where Slurm only counts a node's GPUs, the last ones stand for the free ones.
uint64_t free_gpus(const gres_node_state_t* gpus);

// Whether gres.conf gives any of them Cores. False for NULL.
bool gpus_have_own_cores(const gres_node_state_t* gpus);

// What each node has, and which of its GPUs are free. Reading that from Slurm's records means a
// lock and a chain of cache misses for each node, so it is remembered. It is read again once a job
// has come to the node or left it, its slurmd has spoken, an admin has changed its Gres, or a
// minute has passed. Reading needs the job write lock, and so do these, but for forget_all_nodes.

// For a job that books or releases its resources.
void forget_nodes_of(const job_record_t* job);

void forget_all_nodes(void);
void free_node_facts(void);

// See railyard_slurm for the contracts.
uint32_t read_nodes(void* call, enum railyard_scope scope, struct railyard_node* out);
bool can_keep(void* call, const uint32_t* nodes, uint32_t count, int64_t time);

// jobs.c: what the engine reads of running and ended jobs, and the variables that it gives them.

// The variables that the controller adds to a job's environment. Slurm saves them with the job.

// `assignment` is NAME=VALUE.
void append_variable(job_details_t* details, const char* assignment);

// What follows `prefix` in the first assignment that starts with it, or NULL.
const char* find_variable(const job_details_t* details, const char* prefix);

// Those whose assignments start with `prefix`.
void remove_variables(job_details_t* details, const char* prefix);

// What running jobs hold, in the engine's terms. See railyard_slurm for the contracts.

struct railyard_running_job describe_running_job(job_record_t* job);
uint32_t read_running_jobs(struct railyard_running_job* out, uint32_t room);
uint32_t read_shares(void* job, struct railyard_share* out);

// Tells the engine's history of the jobs that have ended.

// For a job that is giving back its nodes.
void record_end(struct railyard_engine* engine, const job_record_t* job);

// After Slurm has read its state: a crash may have kept some of the ended jobs from the history.
void recall_ended_jobs(struct railyard_engine* engine);

// request.c: a job record in the engine's terms. Railyard's options come through SPANK, or as words
// of the job's Comment from a client that has no SPANK.

// For a job that starts: gives its batch host a --rails-probe that only the Comment has.
void pass_on_probe_option(job_record_t* job);

// As in railyard_slurm.
void set_node_ranks(void* call, const uint32_t* ranks);

// The whole request, but for the comment. Fills in `gpus` and `other_gres` of `call` too.
struct railyard_job read_job(struct call* call);

// As railyard_job's `time_limit` and `request`.
int64_t time_limit_of(const job_record_t* job);
uint32_t request_digest(const job_record_t* job);

// Another component of the heterogeneous job that has already started, or NULL. They start in any
// order.
const job_record_t* running_companion(const job_record_t* job);

// proposal.c: puts one of the engine's proposals to the stock plugin.

// Makes Slurm pick certain GPUs, by booking the other free ones for the length of a stock call.
// Slurm picks while it tests a job if gres.conf gives the GPUs a Type or Cores, and else
// only when it books the job, so the wish outlives the test. Use it under the node write lock.

void stop_steering(void);
bool is_steered(const job_record_t* job);

// Does nothing unless the wish is for this job. Nothing but one stock call may come between the
// two.
void hide_unwanted_gpus(const job_record_t* job);
void reveal_unwanted_gpus(void);

// See railyard_slurm for the contracts.
uint32_t read_victims(void* call, enum railyard_victims which, struct railyard_victim* out,
                      uint32_t room);
bool ask_stock(void* call, const struct railyard_proposal* proposal,
               struct railyard_answer* answer);

// Undoes what the last ask_stock left in the job and in the list of preemptees.
void discard_answer(struct call* call);

// waiting.c: which jobs may wait, how they are hidden from Slurm's schedulers, and how they start.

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
bool read_planned_starts(void* call, int64_t from, int64_t until, int64_t* starts);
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
