// sbatch, scancel and squeue as functions for driver.py. Starting those commands for each job would
// take several times as long as all that Slurm does.
#include <signal.h>
#include <slurm/slurm.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

// Returns the job's id, or 0. `option` is a SPANK option as sbatch passes it on, or NULL.
uint32_t submit(uint32_t nodes, uint32_t gpus, uint32_t minutes, uint32_t switches,
                uint32_t switch_seconds, char* option) {
  char gres[32];
  const char separator = SLURM_VERSION_NUMBER < SLURM_VERSION_NUM(23, 11, 0) ? ':' : '/';
  snprintf(gres, sizeof gres, "gres%cgpu:%u", separator, gpus);
  char* environment[] = {"PATH=/usr/bin:/bin"};
  job_desc_msg_t job;
  slurm_init_job_desc_msg(&job);
  job.name = "queued";
  job.script = "#!/bin/sh\nexec sleep infinity\n";
  job.user_id = getuid();
  job.group_id = getgid();
  job.work_dir = "/";
  job.std_in = job.std_out = "/dev/null";
  job.environment = environment;
  job.env_size = 1;
  job.min_nodes = job.max_nodes = nodes;
  job.tres_per_node = gres;
  job.time_limit = minutes;
  job.spank_job_env = option ? &option : NULL;
  job.spank_job_env_size = option != NULL;
  if (switches) {
    job.req_switch = switches;
    job.wait4switch = switch_seconds;
  }
  submit_response_msg_t* response = NULL;
  if (slurm_submit_batch_job(&job, &response) != SLURM_SUCCESS) return 0;
  const uint32_t id = response->job_id;
  slurm_free_submit_response_response_msg(response);
  return id;
}

int cancel(uint32_t id) { return slurm_kill_job(id, SIGKILL, 0); }

// A line for each job that has nodes: its id, nodes, GRES on each and comment, between tabs. Valid
// until the next call; NULL on failure.
const char* list_started(void) {
  static char* text;
  job_info_msg_t* jobs = NULL;
  if (slurm_load_jobs(0, &jobs, SHOW_ALL | SHOW_DETAIL) != SLURM_SUCCESS) return NULL;
  free(text);
  size_t size = 0;
  FILE* out = open_memstream(&text, &size);
  for (uint32_t i = 0; i < jobs->record_count; i++) {
    const job_info_t* job = &jobs->job_array[i];
    if ((job->job_state & JOB_STATE_BASE) != JOB_RUNNING && !(job->job_state & JOB_COMPLETING)) {
      continue;
    }
    fprintf(out, "%u\t%s\t", job->job_id, job->nodes ? job->nodes : "");
    for (uint32_t node = 0; node < job->gres_detail_cnt; node++) {
      fprintf(out, "%s ", job->gres_detail_str[node]);
    }
    fprintf(out, "\t%s\n", job->system_comment ? job->system_comment : "");
  }
  fclose(out);
  slurm_free_job_info_msg(jobs);
  return text;
}
