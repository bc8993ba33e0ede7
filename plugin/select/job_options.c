#include "plugin/select/job_options.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "plugin/compat/known_release.h"
#include "plugin/compat/node_ranks.h"
#include "plugin/select/variables.h"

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

void read_options(struct call* call, struct railyard_job* out) {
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
