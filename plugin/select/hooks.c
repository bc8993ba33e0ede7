#include "plugin/select/select.h"

#include <stdio.h>

#include "plugin/compat/controller.h"
#include "plugin/engine/crash_guard.h"

static struct railyard_engine* engine;
static const job_record_t* beginning;

static void log_line(enum railyard_log_level level, const char* line) {
  // In parentheses, so that Slurm's macros add no plugin type and function name.
  if (level == RAILYARD_LOG_ERROR) {
    (error)("railyard: %s", line);
  } else {
    log_var(level == RAILYARD_LOG_INFO ? LOG_LEVEL_INFO : LOG_LEVEL_DEBUG, "railyard: %s", line);
  }
}

static uint32_t node_count(void) { return node_record_count; }

static const char* node_name(uint32_t index) {
  const node_record_t* node = node_record_table_ptr[index];
  return node ? node->name : NULL;
}

// A heterogeneous job's script has only the first component's environment.
static job_details_t* script_details(const job_record_t* job) {
  const job_record_t* first =
      job->het_job_id && job->batch_flag ? find_job_record(job->het_job_id) : NULL;
  return first && first->details ? first->details : job->details;
}

static void add_variable(void* call, const char* assignment) {
  const job_record_t* job = ((struct call*)call)->job;
  job_details_t* script = script_details(job);
  append_variable(job->details, assignment);
  if (script != job->details) append_variable(script, assignment);
}

static uint32_t read_answered_shares(void* call, struct railyard_share* out) {
  return read_shares(((struct call*)call)->job, out);
}

static uint32_t read_blocks(void* call, uint32_t* out) {
  return number_blocks(((struct call*)call)->job->part_ptr, out);
}

static const struct railyard_slurm slurm = {.log = log_line,
                                            .in_control = controller_is_in_control,
                                            .review = review_jobs,
                                            .node_count = node_count,
                                            .node_name = node_name,
                                            .read_nodes = read_nodes,
                                            .read_blocks = read_blocks,
                                            .read_running_jobs = read_running_jobs,
                                            .read_shares = read_shares,
                                            .read_victims = read_victims,
                                            .ask_stock = ask_stock,
                                            .read_answered_shares = read_answered_shares,
                                            .may_wait = may_wait,
                                            .can_keep = can_keep,
                                            .read_planned_starts = read_planned_starts,
                                            .read_noted_jobs = read_noted_jobs,
                                            .claim_on = claim_on,
                                            .set_aside = move_set_aside,
                                            .tend_node = tend_node,
                                            .set_comment = set_comment,
                                            .add_variable = add_variable,
                                            .set_node_ranks = set_node_ranks};

static void stop_loading(void) {
  if (railyard_note_exit()) return;
  review_for(NULL);
  railyard_stop_loading(engine);
}

static void follow_private_data(void) {
  railyard_keep_private(engine, slurm_conf.private_data & (PRIVATE_DATA_JOBS | PRIVATE_DATA_USAGE));
}

void on_init(void) {
  before_exit(stop_loading);
  engine = railyard_open(&slurm, slurm_conf.slurm_conf, slurm_conf.state_save_location);
  follow_private_data();
}

void on_fini(void) {
  review_for(NULL);
  railyard_close(engine);
  engine = NULL;
  stop_steering();
  free_node_facts();
}

void on_nodes_changed(void) {
  forget_all_nodes();
  railyard_nodes_changed(engine);
}

void on_state_read(void) {
  follow_private_data();
  review_for(engine);
  if (railyard_state_of(engine) == RAILYARD_CRASHED) return;
  railyard_enter(0);
  recall_ended_jobs(engine);
  railyard_leave();
}

// What Slurm hears for a job that the engine, and not the stock plugin, has turned down.
static int refusal_of(const struct job_test* test) {
  const int licenses = test->mode == SELECT_MODE_RUN_NOW ? license_refusal(test->job) : 0;
  return licenses ? licenses : SLURM_ERROR;
}

// Slurm frees a requeued job's nodes and resources. It keeps its variables, through restarts too.
static const char* last_plan_of(const job_record_t* job) {
  char prefix[sizeof RAILYARD_PLAN_PREFIX "4294967295="];
  snprintf(prefix, sizeof prefix, RAILYARD_PLAN_PREFIX "%u=", job->job_id);
  return find_variable(job->details, prefix);
}

// Returns false where the stock plugin is to answer.
static bool ask_engine(const struct job_test* test, int* status) {
  job_record_t* job = test->job;
  struct call call = {.job = job, .test = test};
  struct railyard_job request = read_job(&call);
  char* comment = xstrdup(job->system_comment);
  request.comment = comment;
  if (job->restart_cnt && test->mode == SELECT_MODE_RUN_NOW) request.last_plan = last_plan_of(job);
  const struct railyard_decision decision = railyard_select(engine, &request);
  xfree(comment);
  const bool stock_refused = call.answer && call.status != SLURM_SUCCESS;
  if (decision.outcome == RAILYARD_ACCEPT) {
    bit_copybits(test->nodes, call.answer);
    job->start_time = decision.start;
    *status = SLURM_SUCCESS;
  } else if (stock_refused && decision.outcome == RAILYARD_REFUSE) {
    *status = call.status;
  } else {
    discard_answer(&call);
    *status = refusal_of(test);
  }
  if (decision.outcome == RAILYARD_WAIT) begin_wait(job, decision.start);
  FREE_NULL_BITMAP(call.answer);
  return decision.outcome != RAILYARD_PASS;
}

int on_job_test(const struct job_test* test) {
  job_record_t* job = test->job;
  stop_steering();
  // Reservations come as jobs with id 0.
  if (!job->job_id || !job->details || !job->part_ptr) return stock_job_test(test);
  const bool on = railyard_state_of(engine) == RAILYARD_ON;
  if (test->mode == SELECT_MODE_RUN_NOW) {
    // Its time has come before its review, which sees more nodes than a scheduling pass may offer.
    if (on && is_set_aside(job) && reviews_run()) return SLURM_ERROR;
    bring_back(job);
  }
  // Where a node that the job requires is not on offer, Slurm is about to refuse.
  bitstr_t* required = job->details->req_node_bitmap;
  if (!on || (required && !bit_super_set(required, test->nodes))) return stock_job_test(test);
  int status = SLURM_ERROR;
  railyard_enter(job->job_id);
  const bool answered = ask_engine(test, &status);
  railyard_leave();
  return answered ? status : stock_job_test(test);
}

void on_job_begin(job_record_t* job) { beginning = job; }

// The rest of an array has just been copied from this task, with what it was waiting for.
static void clear_rest_of_array(const job_record_t* task) {
  job_record_t* rest = task->array_job_id ? find_job_record(task->array_job_id) : NULL;
  if (rest && rest->array_recs && IS_JOB_PENDING(rest)) clear_verdict(rest);
}

static void announce_start(job_record_t* job) {
  if (!job->details || !job->part_ptr || !job->node_bitmap) return;
  job_details_t* script = script_details(job);
  // A requeued job still has the variables of its last run.
  if (script != job->details) remove_variables(job->details, RAILYARD_VARIABLE_PREFIX);
  if (!job->batch_flag || !running_companion(job))
    remove_variables(script, RAILYARD_VARIABLE_PREFIX);
  clear_rest_of_array(job);
  if (railyard_state_of(engine) != RAILYARD_ON) return clear_verdict(job);
  pass_on_probe_option(job);
  railyard_enter(job->job_id);
  struct call call = {.job = job};
  struct railyard_job request = read_job(&call);
  char* comment = xstrdup(job->system_comment);
  request.comment = comment;
  const struct railyard_running_job running = describe_running_job(job);
  railyard_job_started(engine, &request, &running);
  xfree(comment);
  railyard_leave();
}

static int book_steered(job_record_t* job) {
  railyard_enter(job->job_id);
  hide_unwanted_gpus(job);
  const int status = stock_job_booking(job);
  reveal_unwanted_gpus();
  railyard_leave();
  return status;
}

int on_job_booking(job_record_t* job) {
  forget_nodes_of(job);
  if (job != beginning) return stock_job_booking(job);
  beginning = NULL;
  const int status = is_steered(job) ? book_steered(job) : stock_job_booking(job);
  stop_steering();
  if (status == SLURM_SUCCESS) announce_start(job);
  return status;
}

void on_job_end(job_record_t* job) {
  forget_nodes_of(job);
  if (railyard_state_of(engine) == RAILYARD_CRASHED) return;
  railyard_enter(job->job_id);
  record_end(engine, job);
  railyard_job_ended(engine, job->job_id, time(NULL));
  railyard_leave();
}
