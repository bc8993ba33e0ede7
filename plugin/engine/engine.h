// All that the select plugin asks of the engine, and all that the engine asks of Slurm. Valid C and
// C++. No function throws. Nodes are Slurm's node indices, and times are seconds since the epoch.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
#define RAILYARD_NOEXCEPT noexcept
extern "C" {
#else
#define RAILYARD_NOEXCEPT
#endif

/// Every variable that add_variable is given starts with this.
#define RAILYARD_VARIABLE_PREFIX "SLURM_RAILYARD_"
/// The job's id follows it in the name of the variable that holds its plan.
#define RAILYARD_PLAN_PREFIX RAILYARD_VARIABLE_PREFIX "PLAN_"

enum railyard_log_level { RAILYARD_LOG_ERROR, RAILYARD_LOG_INFO, RAILYARD_LOG_DEBUG };

/// Called from any thread, with one printable line that has no prefix.
typedef void (*railyard_log_fn)(enum railyard_log_level level, const char* line);

enum railyard_question {
  /// Could the job run on an empty cluster?
  RAILYARD_COULD_RUN,
  RAILYARD_RUN_NOW,
  /// When and where will it run? Asked for a user, as by sbatch --test-only.
  RAILYARD_WILL_RUN,
  /// The same from the backfill scheduler, which acts on the answer.
  RAILYARD_BACKFILL,
};

/// Whose search chooses the nodes of a partition.
enum railyard_topology {
  /// Or no topology at all.
  RAILYARD_TREE,
  RAILYARD_BLOCKS,
  /// Such as rings or a torus. Their plugins have rules and a best fit of their own, which a
  /// proposal would bypass or break.
  RAILYARD_OTHER_TOPOLOGY,
};

/// A job's request. A count that was not given is 0.
struct railyard_job {
  /// Passed back to the functions of railyard_slurm.
  void* handle;
  uint32_t id;
  enum railyard_question question;
  int64_t now;
  /// A will-run question that rules out a start before this time; otherwise 0.
  int64_t not_before;
  /// In seconds; 0 for none.
  int64_t time_limit;
  /// How many seconds ahead backfill reserves nodes; 0 if it does not run.
  int64_t backfill_window;
  /// A digest, never 0, of what its user may change about where and how long it can run.
  uint32_t request;
  /// The QOS may be null.
  const char* partition;
  const char* qos;
  enum railyard_topology topology;
  /// The value of --rails and the job's SystemComment. Either may be null.
  const char* rails;
  const char* comment;
  /// The values of --rails-order, --rails-layout and --rails-signal, or null.
  const char* order;
  const char* layout;
  const char* signal;
  /// A word of the job's Comment that looks like one of Railyard's options but is none, or null.
  const char* bad_option;
  /// For a run-now question about a requeued job: the plan of its last run, or null.
  const char* last_plan;
  /// For a job that has started: a number for each of its nodes, by which Slurm will order the
  /// tasks of a plain srun. Null where they follow the nodes' indices.
  const uint32_t* node_ranks;

  uint32_t min_nodes;
  uint32_t max_nodes;
  uint32_t wanted_nodes;
  uint32_t switches;
  uint32_t segment;
  uint32_t spares;
  uint32_t tasks;
  uint32_t tasks_per_node;
  uint32_t tasks_per_gpu;
  uint32_t cpus;
  uint32_t cpus_per_node;
  uint32_t cpus_per_task;
  uint32_t cpus_per_gpu;
  uint32_t gpus;
  uint32_t gpus_per_node;
  uint32_t gpus_per_task;
  uint32_t gpus_per_socket;
  uint32_t sockets_per_node;
  /// In megabytes. With all three 0, the job takes all of each node's memory.
  uint64_t memory_per_node;
  uint64_t memory_per_cpu;
  uint64_t memory_per_gpu;

  /// A node of another component of this heterogeneous job, if one is running.
  uint32_t companion;
  bool has_companion;
  bool heterogeneous;

  bool exclusive;
  /// It shares nodes only with some jobs, as under --exclusive=user.
  bool shuns_others;
  bool contiguous;
  bool overcommit;
  bool interactive;
  /// It has --immediate, and so would fail rather than wait.
  bool immediate;
  bool just_submitted;
  /// Its steps will keep Slurm's order: they inherit a --distribution, or this release of Slurm is
  /// too new for the SPANK plugin.
  bool keeps_order;
  /// That distribution is a host file.
  bool host_file;
  /// A plain srun uses mpi/pmi2.
  bool pmi2;
  /// Only Slurm can choose for it, as for shares of a GPU or --spread-job.
  bool stock_only;
  /// A delay would harm other jobs or other parts of this one.
  bool must_not_wait;
  bool can_preempt;
  /// A will-run question that has no use for a later start.
  bool now_only;
};

/// One node as one job sees it. Bit i of a mask is GPU i.
struct railyard_node {
  uint32_t index;
  uint32_t weight;
  uint32_t cpus;
  uint64_t memory;
  /// The GPUs of the job's type, and those of them that are free.
  uint64_t fitting_gpus;
  uint64_t free_gpus;
  /// For a job that binds cores to GPUs, the GPUs whose cores seem to be taken.
  uint64_t starved_gpus;
  /// gres.conf's Links as a square of gpu_count rows, or null.
  const int* const* links;
  uint8_t gpu_count;
  /// Under --threads-per-core, the further CPUs that each one of the job's takes out of use.
  uint8_t idled_threads;
  /// Named by --nodelist.
  bool required;
  /// Backfill plans a queued job on it, and has no plan for this one.
  bool planned;
  /// Some other GRES that the job needs is not free.
  bool lacks_gres;
  /// Only for a withheld node: this scheduling pass saves it for other jobs; it is down or drained.
  bool saved;
  bool out_of_service;
};

enum railyard_scope {
  /// The candidates that Slurm passed with the question.
  RAILYARD_OFFERED,
  /// The other nodes that the job may use: by its partition, constraints, reservations and
  /// --exclude.
  RAILYARD_WITHHELD,
  /// Those of a job that has started.
  RAILYARD_ALLOCATED,
  /// All those of the job's partition.
  RAILYARD_PARTITION,
};

enum railyard_standing {
  /// Pending for no reason but nodes.
  RAILYARD_QUEUED,
  /// Pending for another, such as a hold, a dependency or a limit.
  RAILYARD_PARKED,
  RAILYARD_ENDED,
};

/// A job that is not running, and has a comment or is set aside. The members are as in
/// railyard_job.
struct railyard_noted_job {
  uint32_t id;
  enum railyard_standing standing;
  /// Hidden from Slurm's schedulers, after RAILYARD_WAIT.
  bool set_aside;
  const char* comment;
  uint32_t request;
  int64_t time_limit;
  uint32_t uid;
  /// It may be null.
  const char* partition;
};

/// What a waiting job's GPUs are to another job.
enum railyard_claim {
  RAILYARD_BINDING,
  /// The job could preempt the waiting one if that were running.
  RAILYARD_PREEMPTABLE,
  /// The waiting job has been held, canceled or released.
  RAILYARD_LAPSED,
};

struct railyard_running_job {
  void* handle;
  uint32_t id;
  uint32_t node_count;
  int64_t start;
  /// When it reaches its time limit; 0 if it has none, is suspended, or has been let run past it.
  int64_t end;
  /// Its SystemComment or null, valid only until the engine calls set_comment or returns.
  const char* comment;
  /// In all. A job may give some back.
  uint64_t memory;
};

/// One run of a job. No text is null.
struct railyard_ended_job {
  uint32_t id;
  /// 0 unless it is a task of that array.
  uint32_t array_id;
  uint32_t task;
  /// 0 unless it is a component of that heterogeneous job.
  uint32_t leader_id;
  uint32_t component;
  uint32_t uid;
  uint32_t nodes;
  uint32_t gpus;
  int64_t eligible;
  int64_t start;
  int64_t end;
  const char* partition;
  const char* state;
  const char* hosts;
  const char* comment;
  /// It ended some time ago, and the history may have it.
  bool recalled;
};

/// What a running job holds on one node.
struct railyard_share {
  uint32_t index;
  uint32_t cpus;
  uint64_t memory;
  uint64_t gpus;
};

/// A running job that would be canceled or requeued to make room.
struct railyard_victim {
  uint32_t id;
  /// Its partition's PriorityTier, or under preempt/qos its QOS's priority.
  uint32_t tier;
  /// It is already being preempted, and runs out its grace time.
  bool signaled;
};

enum railyard_victims {
  /// All that the job may preempt, in the order in which Slurm would try them.
  RAILYARD_POSSIBLE_VICTIMS,
  /// Those of the last answer of ask_stock.
  RAILYARD_ANSWERED_VICTIMS,
};

struct railyard_proposal {
  /// Null for all the offered nodes.
  const uint32_t* nodes;
  /// For each of `nodes`, the only GPUs that Slurm may pick. Null leaves them to Slurm.
  const uint64_t* gpus;
  uint32_t count;
  bool now_only;
  /// For a will-run question: ask only whether the job fits once the nodes are idle.
  bool when_idle;
  bool may_preempt;
  /// With `may_preempt`, the ids of the only jobs that may be, rising. Null for any.
  const uint32_t* victims;
  uint32_t victim_count;
};

struct railyard_answer {
  /// The caller gives room for node_count().
  uint32_t* nodes;
  uint32_t count;
  /// For a will-run question.
  int64_t start;
};

/// Called only from inside the engine function that the caller is in, except for `log`,
/// `in_control` and `review`. Each `out` has room for node_count() entries, and each count returned
/// is of the entries written.
struct railyard_slurm {
  railyard_log_fn log;
  /// False while this controller is a standby.
  bool (*in_control)(void);
  /// Called each second by a thread of the engine's, which holds no lock. It is the place to call
  /// railyard_review.
  void (*review)(void);
  uint32_t (*node_count)(void);
  /// Null for an unused index.
  const char* (*node_name)(uint32_t index);
  uint32_t (*read_nodes)(void* job, enum railyard_scope scope, struct railyard_node* out);
  /// Under RAILYARD_BLOCKS: sets the entry of each node that is in a base block of the job's
  /// partition to that block's number, from 1. Returns how many blocks there are.
  uint32_t (*read_blocks)(void* job, uint32_t* out);
  /// Returns how many there are, which may be more than `room`.
  uint32_t (*read_running_jobs)(struct railyard_running_job* out, uint32_t room);
  uint32_t (*read_shares)(void* running_job, struct railyard_share* out);
  /// Counts as read_running_jobs does.
  uint32_t (*read_victims)(void* job, enum railyard_victims which, struct railyard_victim* out,
                           uint32_t room);
  /// Puts the job's question to the stock plugin, and leaves the cluster's state as it was.
  bool (*ask_stock)(void* job, const struct railyard_proposal* proposal,
                    struct railyard_answer* answer);
  /// As read_shares, for the last answer of ask_stock to a run-now question. It has no GPUs.
  uint32_t (*read_answered_shares)(void* job, struct railyard_share* out);
  /// False if a wait could cost the job more than time, such as a license or its quota.
  bool (*may_wait)(void* job);
  /// Whether single GPUs of these nodes can be kept for the job, for a start at `time`.
  bool (*can_keep)(void* job, const uint32_t* nodes, uint32_t count, int64_t time);
  /// Lowers each node's entry to the first start that backfill has planned there for a job that is
  /// ahead of this one, among those from `from` to `until`. Says whether there is any.
  bool (*read_planned_starts)(void* job, int64_t from, int64_t until, int64_t* starts);
  /// As read_running_jobs. It may leave out a job that has run and ended.
  uint32_t (*read_noted_jobs)(struct railyard_noted_job* out, uint32_t room);
  enum railyard_claim (*claim_on)(void* job, uint32_t waiting_job);
  /// For a job that is set aside: moves the time, or with 0 gives it back to Slurm's schedulers.
  void (*set_aside)(uint32_t id, int64_t until);
  /// Keeps power saving off a kept node. Says whether Slurm withholds it only for the moment, as
  /// during another job's epilog.
  bool (*tend_node)(uint32_t index);
  /// An empty text removes the comment.
  void (*set_comment)(uint32_t id, const char* text);
  void (*add_variable)(void* job, const char* assignment);
  /// Replaces railyard_job::node_ranks, in a Slurm that has them.
  void (*set_node_ranks)(void* job, const uint32_t* ranks);
};

enum railyard_outcome {
  /// Make the stock call as it was given.
  RAILYARD_PASS,
  /// The answer that ask_stock has left in the job stands.
  RAILYARD_ACCEPT,
  RAILYARD_REFUSE,
  /// Refuse, and set the job aside. Until railyard_review names it, it gets no run-now question.
  RAILYARD_WAIT,
};

struct railyard_decision {
  enum railyard_outcome outcome;
  /// The start of an accepted will-run answer, or the one to show for a job that waits.
  int64_t start;
};

struct railyard_engine;

/// Reads the railyard.conf beside `slurm_conf` and the map, and goes on following both. `slurm`
/// must outlive the process. Returns null after logging why; the other functions take null and do
/// nothing.
struct railyard_engine* railyard_open(const struct railyard_slurm* slurm, const char* slurm_conf,
                                      const char* state_save_location) RAILYARD_NOEXCEPT;
/// For exit(), when other threads may still be using the engine: only ends its own threads, and
/// writes what the history still lacks. Neither of these two waits long for a file that hangs.
void railyard_stop_loading(struct railyard_engine* engine) RAILYARD_NOEXCEPT;
void railyard_close(struct railyard_engine* engine) RAILYARD_NOEXCEPT;

enum railyard_state {
  /// Railyard's code has crashed this controller before, so as little of it as possible may run.
  RAILYARD_CRASHED,
  /// Mode=off, or no map.
  RAILYARD_OFF,
  RAILYARD_ON,
};

/// Takes no lock.
enum railyard_state railyard_state_of(const struct railyard_engine* engine) RAILYARD_NOEXCEPT;

/// Node indices may have changed. Calls nothing in railyard_slurm.
void railyard_nodes_changed(struct railyard_engine* engine) RAILYARD_NOEXCEPT;

struct railyard_decision railyard_select(struct railyard_engine* engine,
                                         const struct railyard_job* job) RAILYARD_NOEXCEPT;

/// Gives a job that has just got its resources its verdict and its variables.
void railyard_job_started(struct railyard_engine* engine, const struct railyard_job* job,
                          const struct railyard_running_job* running) RAILYARD_NOEXCEPT;

void railyard_job_ended(struct railyard_engine* engine, uint32_t id, int64_t now) RAILYARD_NOEXCEPT;

/// Queues the job for the history, if its comment has a verdict.
void railyard_record(struct railyard_engine* engine,
                     const struct railyard_ended_job* job) RAILYARD_NOEXCEPT;

/// Whether Slurm hides one user's jobs from another. Until this is called, the history does.
void railyard_keep_private(struct railyard_engine* engine, bool is_private) RAILYARD_NOEXCEPT;

struct railyard_news {
  /// The waiting jobs to offer a start to, valid until the next review.
  const uint32_t* due;
  uint32_t due_count;
  bool jobs_wait;
};

/// Brings the verdicts of pending jobs, and what they keep, into line with what has become of those
/// jobs. `plans_known` is false while backfill is halfway through planning. Only one thread calls
/// it.
struct railyard_news railyard_review(struct railyard_engine* engine, int64_t now,
                                     bool plans_known) RAILYARD_NOEXCEPT;

#ifdef __cplusplus
}
#endif
