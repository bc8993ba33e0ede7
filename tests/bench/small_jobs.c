// Asks for allocations of one CPU on each node, far sooner than salloc could.
//   small_jobs NODES JOBS_PER_NODE
#include <slurm/slurm.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int main(int count, char** arguments) {
  if (count != 3) return 2;
  const long nodes = strtol(arguments[1], NULL, 10);
  const long jobs = nodes * strtol(arguments[2], NULL, 10);
  slurm_init(NULL);
  for (long i = 0; i < jobs; i++) {
    char node[32];
    char others[80];
    const long number = i % nodes + 1;
    (void)snprintf(node, sizeof node, "n%ld", number);
    // Slurm would examine each of them, although the job names its node.
    if (number == 1 || number == nodes) {
      (void)snprintf(others, sizeof others, "n[2-%ld]", nodes - 1);
    } else {
      (void)snprintf(others, sizeof others, "n[1-%ld,%ld-%ld]", number - 1, number + 1, nodes);
    }
    job_desc_msg_t job;
    slurm_init_job_desc_msg(&job);
    job.req_nodes = node;
    job.exc_nodes = others;
    job.time_limit = 600;
    job.user_id = getuid();
    job.group_id = getgid();
    resource_allocation_response_msg_t* answer = NULL;
    if (slurm_allocate_resources(&job, &answer) != 0) {
      slurm_perror("small_jobs");
      return 1;
    }
    slurm_free_resource_allocation_response_msg(answer);
  }
  return 0;
}
