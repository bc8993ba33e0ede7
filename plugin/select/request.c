#include "plugin/select/select.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "plugin/compat/controller.h"
#include "plugin/compat/known_release.h"

#define SPANK_PREFIX "_SLURM_SPANK_OPTION_railyard_"

struct options {
  struct railyard_job* job;
  bool probe;
};

// The value in `text`, which is NAME or NAME=VALUE, or NULL for another name. SPANK writes the
// dashes of a name as underscores.
static const char* value_for(const char* name, const char* text) {
  for (; *name; name++, text++) {
    if (*text != *name && !(*name == '-' && *text == '_')) return NULL;
  }
  return *text == '=' ? text + 1 : *text ? NULL : text;
}

static bool read_count(const char* value, uint32_t* count) {
  char* end = NULL;
  const unsigned long number = strtoul(value, &end, 10);
  if (end == value || *end || number >= NO_VAL16) return false;
  *count = number;
  return true;
}

// False if `text` is no option, or has no number where it needs one.
static bool read_option(const char* text, struct options* out) {
  const char* value = NULL;
  if ((value = value_for("rails-segment", text))) return read_count(value, &out->job->segment);
  if ((value = value_for("rails-spares", text))) return read_count(value, &out->job->spares);
  if ((value = value_for("rails", text))) {
    out->job->rails = value;
  } else if ((value = value_for("rails-order", text))) {
    out->job->order = value;
  } else if ((value = value_for("rails-layout", text))) {
    out->job->layout = value;
  } else if ((value = value_for("rails-signal", text))) {
    out->job->signal = value;
  } else if ((value = value_for("rails-probe", text))) {
    out->probe = true;
  }
  return value != NULL;
}

static void read_comment(struct call* call, struct options* out) {
  const char* comment = call->job->comment;
  if (!comment || !strstr(comment, "--rails")) return;
  snprintf(call->comment_words, sizeof call->comment_words, "%s", comment);
  char* rest = call->comment_words;
  for (const char* word; (word = strsep(&rest, " \t\r\n"));) {
    const bool is_ours = strncmp(word, "--rails", strlen("--rails")) == 0;
    if (is_ours && !read_option(word + 2, out)) out->job->bad_option = word;
  }
}

// 0 for none. Only Slurm's own commands hand a job's distribution down to its steps, and only they
// send a command line. For other clients Slurm fills in "cyclic".
static uint32_t inherited_distribution(const job_details_t* details) {
  const uint32_t asked = details->task_dist & SLURM_DIST_STATE_BASE;
  return details->submit_line && asked != SLURM_DIST_UNKNOWN ? asked : 0;
}

static bool is_from_srun(const job_details_t* details) {
  const char* line = details->submit_line ? details->submit_line : "";
  const size_t program = strcspn(line, " ");
  return program >= 4 && strncmp(line + program - 4, "srun", 4) == 0;
}

// With no distribution, srun takes "cyclic" for one task on each node, unless it has --mem=0
// itself, which it does not inherit.
static bool plain_step_is_in_blocks(const job_record_t* job) {
  const job_details_t* details = job->details;
  const uint32_t asked = inherited_distribution(details);
  if (asked) return (asked & SLURM_DIST_NODEMASK) == SLURM_DIST_NODEBLOCK;
  const bool all_memory =
      (job->bit_flags & JOB_MEM_SET) && details->orig_pn_min_memory == 0 && is_from_srun(details);
  const bool many_tasks =
      details->num_tasks < NO_VAL && details->num_tasks > job->job_resrcs->nhosts;
  const bool many_on_each = details->ntasks_per_node < NO_VAL16 && details->ntasks_per_node > 1;
  return all_memory || many_tasks || many_on_each;
}

// The texts are valid for as long as `call` is.
static void read_options(struct call* call, struct railyard_job* out) {
  const job_record_t* job = call->job;
  struct options options = {.job = out};
  out->segment = job_segment_size(job);
  read_comment(call, &options);
  for (uint32_t i = 0; i < job->spank_job_env_size; i++) {
    const char* entry = job->spank_job_env[i];
    out->immediate |= xstrcmp(entry, SPANK_PREFIX "immediate=1") == 0;
    if (xstrncmp(entry, SPANK_PREFIX, strlen(SPANK_PREFIX)) == 0) {
      read_option(entry + strlen(SPANK_PREFIX), &options);
    }
  }
  out->keeps_order = inherited_distribution(job->details) || !LAUNCHED_STEP_IS_KNOWN;
  out->host_file = inherited_distribution(job->details) == SLURM_DIST_ARBITRARY;
  out->pmi2 = xstrcmp(slurm_conf.mpi_default, "pmi2") == 0;
  const uint32_t* ranks = job_node_ranks(job);
  out->node_ranks = ranks && plain_step_is_in_blocks(job) ? ranks : NULL;
}

// slurmstepd takes a SPANK option from the job's environment too.
void pass_on_probe_option(job_record_t* job) {
  struct call call = {.job = job};
  struct railyard_job unused = {0};
  struct options options = {.job = &unused};
  read_comment(&call, &options);
  remove_variables(job->details, SPANK_PREFIX);
  if (options.probe && job->batch_flag) append_variable(job->details, SPANK_PREFIX "rails_probe=");
}

void set_node_ranks(void* call, const uint32_t* ranks) {
  set_job_node_ranks(((struct call*)call)->job, ranks);
}

static uint32_t given16(uint16_t value) { return value >= NO_VAL16 ? 0 : value; }

static uint32_t given32(uint64_t value) { return value >= NO_VAL ? 0 : value; }

// MIG profiles are named like 1g.5gb or a100_3g.20gb.
static bool is_mig_type(const char* type) {
  const char* dot = type ? strstr(type, "g.") : NULL;
  return dot && dot > type && isdigit((unsigned char)dot[-1]) && isdigit((unsigned char)dot[2]);
}

// Returns false for what is not a number of whole GPUs of one type.
static bool classify_gres(struct call* call) {
  if (!call->job->gres_list_req) return true;
  bool plain = true;
  list_itr_t* each = list_iterator_create(call->job->gres_list_req);
  for (const gres_state_t* gres; (gres = list_next(each));) {
    const gres_job_state_t* request = gres->gres_data;
    if (is_gpu(gres)) {
      plain &= !call->gpus && !is_mig_type(request->type_name);
      call->gpus = request;
    } else {
      plain &= !gres_id_shared(gres->config_flags);
      call->other_gres = true;
    }
  }
  list_iterator_destroy(each);
  return plain;
}

static void read_memory(const struct call* call, struct railyard_job* out) {
  const gres_job_state_t* gpus = call->gpus;
  const uint64_t memory = call->job->details->pn_min_memory;
  if (gpus && !(call->job->bit_flags & JOB_MEM_SET)) {
    out->memory_per_gpu = gpus->mem_per_gres ? gpus->mem_per_gres : gpus->def_mem_per_gres;
  }
  if (out->memory_per_gpu || memory == NO_VAL64) return;
  if (memory & MEM_PER_CPU) {
    out->memory_per_cpu = memory & ~MEM_PER_CPU;
  } else {
    out->memory_per_node = memory;
  }
}

static void read_counts(const struct call* call, struct railyard_job* out) {
  const job_details_t* details = call->job->details;
  out->tasks = given32(details->num_tasks);
  out->tasks_per_node = given16(details->ntasks_per_node);
  out->cpus = given32(details->min_cpus);
  out->cpus_per_node = given32(details->pn_min_cpus);
  out->cpus_per_task = given16(details->cpus_per_task);
  out->sockets_per_node = details->mc_ptr ? given16(details->mc_ptr->sockets_per_node) : 0;
  const gres_job_state_t* gpus = call->gpus;
  if (!gpus) return;
  out->gpus = given32(gpus->gres_per_job);
  out->gpus_per_node = given32(gpus->gres_per_node);
  out->gpus_per_task = given32(gpus->gres_per_task);
  out->gpus_per_socket = given32(gpus->gres_per_socket);
  out->tasks_per_gpu = given16(details->ntasks_per_tres);
  out->cpus_per_gpu = given16(gpus->cpus_per_gres ? gpus->cpus_per_gres : gpus->def_cpus_per_gres);
}

int64_t time_limit_of(const job_record_t* job) {
  uint32_t minutes = job->time_limit;
  if (minutes == NO_VAL) minutes = job->part_ptr->default_time;
  if (minutes == NO_VAL) minutes = job->part_ptr->max_time;
  return INT64_C(60) * given32(minutes);
}

static long scheduler_parameter(const char* prefix, long otherwise) {
  const char* found = xstrcasestr(slurm_conf.sched_params, prefix);
  return found ? strtol(found + strlen(prefix), NULL, 10) : otherwise;
}

// The defaults and the bounds are those of backfill.c.
static int64_t backfill_window(void) {
  enum { USUAL_MINUTES = 24 * 60, MOST_MINUTES = 30 * USUAL_MINUTES };
  if (xstrcmp(slurm_conf.schedtype, "sched/backfill") != 0) return 0;
  if (scheduler_parameter("bf_interval=", 0) == -1) return 0;
  const long minutes = scheduler_parameter("bf_window=", 0);
  return INT64_C(60) * (minutes < 1 || minutes > MOST_MINUTES ? USUAL_MINUTES : minutes);
}

// Only members that Slurm leaves alone while it schedules. Backfill changes the time limit of a job
// with --time-min. The hash is FNV-1a.
uint32_t request_digest(const job_record_t* job) {
  const job_details_t* details = job->details;
  char counts[192];
  snprintf(counts, sizeof counts, "%u %u %u %u %llu %u %u %u %u %u %lld", details->min_nodes,
           details->max_nodes, details->orig_min_cpus, details->orig_pn_min_cpus,
           (unsigned long long)details->orig_pn_min_memory, details->contiguous,
           details->orig_cpus_per_task, details->ntasks_per_node, job->qos_id, job->assoc_id,
           job->time_min ? -1LL : (long long)time_limit_of(job));
  const char* parts[] = {counts,
                         job->partition,
                         details->req_nodes,
                         details->exc_nodes,
                         details->features,
                         job->tres_per_job,
                         job->tres_per_node,
                         job->tres_per_task,
                         job->tres_per_socket,
                         job->cpus_per_tres,
                         job->mem_per_tres,
                         job->licenses,
                         job->resv_name};
  uint32_t digest = 2166136261U;
  for (size_t i = 0; i < sizeof parts / sizeof *parts; i++) {
    const char* next = parts[i] ? parts[i] : "";
    do digest = (digest ^ (unsigned char)*next) * 16777619U;
    while (*next++);
  }
  return digest | 1;
}

// The job of sbatch --test-only is not marked as a batch job, but only sbatch gives it an input.
static bool is_interactive(const struct call* call) {
  const bool forecast = call->test && call->test->mode == SELECT_MODE_WILL_RUN &&
                        !(call->job->bit_flags & BACKFILL_TEST);
  return !call->job->batch_flag && !(forecast && call->job->details->std_in);
}

static enum railyard_question question_of(const struct job_test* test) {
  if (test->mode == SELECT_MODE_TEST_ONLY) return RAILYARD_COULD_RUN;
  if (test->mode == SELECT_MODE_RUN_NOW) return RAILYARD_RUN_NOW;
  return test->job->bit_flags & BACKFILL_TEST ? RAILYARD_BACKFILL : RAILYARD_WILL_RUN;
}

// The components of a heterogeneous job start together or not at all; a job that has preempted
// others must use what it took; and for constraints with brackets or counts, Slurm asks about one
// part of the job or of the cluster at a time.
static bool must_not_wait(const job_record_t* job) {
  const char* features = job->details->features_use;
  return job->het_job_id || job->details->preempt_start_time || job->preempt_in_progress ||
         (features && strpbrk(features, "[*"));
}

// Components have consecutive ids. Their list is not used, since the caller may hold its lock.
const job_record_t* running_companion(const job_record_t* job) {
  for (uint32_t id = job->het_job_id; id != 0; id++) {
    const job_record_t* other = find_job_record(id);
    if (!other || other->het_job_id != job->het_job_id) break;
    if (other != job && IS_JOB_RUNNING(other) && other->node_bitmap) return other;
  }
  return NULL;
}

static void read_companion(const job_record_t* job, struct railyard_job* out) {
  const job_record_t* companion = running_companion(job);
  const int node = companion ? next_bit(companion->node_bitmap, 0) : -1;
  out->has_companion = node >= 0;
  out->companion = MAX(node, 0);
}

static void read_test(const struct job_test* test, struct railyard_job* out) {
  out->question = question_of(test);
  out->min_nodes = test->min_nodes;
  out->max_nodes = test->max_nodes;
  out->wanted_nodes = test->req_nodes;
  out->can_preempt = test->preemptee_candidates && !list_is_empty(test->preemptee_candidates);
  read_companion(test->job, out);
  out->not_before = job_test_not_before(test->tail);
  out->now_only = test->job->bit_flags & TEST_NOW_ONLY;
}

// Slurm asks whether a job could run within the call that submits it.
enum { SUBMISSION_SECONDS = 2 };

struct railyard_job read_job(struct call* call) {
  const job_record_t* job = call->job;
  const job_details_t* details = job->details;
  const bool plain = classify_gres(call);
  struct railyard_job out = {
      .handle = call,
      .id = job->job_id,
      .now = time(NULL),
      .time_limit = time_limit_of(job),
      .backfill_window = backfill_window(),
      .request = request_digest(job),
      .partition = job->part_ptr->name,
      .qos = job->qos_ptr ? job->qos_ptr->name : NULL,
      .topology = topology_of(job->part_ptr),
      .switches = job->req_switch,
      .heterogeneous = job->het_job_id != 0,
      .exclusive = job_takes_whole_nodes(job) || job->part_ptr->max_share == 0,
      .shuns_others = job_shuns_others(job),
      .contiguous = details->contiguous,
      .overcommit = details->overcommit,
      .interactive = is_interactive(call),
      .just_submitted =
          time(NULL) - details->submit_time <= SUBMISSION_SECONDS && !job->restart_cnt,
      .stock_only = !plain || (job->bit_flags & SPREAD_JOB) || job_wants_least_loaded(job) ||
                    details->expanding_jobid,
      .must_not_wait = must_not_wait(job)};
  read_options(call, &out);
  read_counts(call, &out);
  read_memory(call, &out);
  if (call->test) read_test(call->test, &out);
  return out;
}
