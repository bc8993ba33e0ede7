#include "plugin/select/search_skip.h"

#include <string.h>

#include "plugin/select/gpus.h"

// Each node's address costs a pass over the switches.
enum { MOST_NODES = 64 };

// The names of the node's switches on the highest level, or NULL. The caller frees it.
static char* top_switches(uint32_t index) {
  char* address = node_topology_address(node_record_table_ptr[index]);
  char* dot = address ? strchr(address, '.') : NULL;
  if (dot && dot > address) {
    *dot = '\0';
  } else {
    xfree(address);
  }
  return address;
}

// The search refuses nodes that no switch of topology.conf joins, and sites rely on that.
static bool share_a_switch(const struct railyard_proposal* proposal) {
  char* first = top_switches(proposal->nodes[0]);
  bool shared = first != NULL;
  for (uint32_t i = 1; shared && i < proposal->count; i++) {
    char* other = top_switches(proposal->nodes[i]);
    shared = xstrcmp(first, other) == 0;
    xfree(other);
  }
  xfree(first);
  return shared;
}

// Slurm first tries only the cores beside a node's free GPUs. Where those are too few, the search
// tries again with all cores, but the shortcut can leave the node out of the job.
static bool may_lack_near_cores(const struct railyard_proposal* proposal) {
  for (uint32_t i = 0; i < proposal->count; i++) {
    const uint32_t node = proposal->nodes[i];
    if (bit_test(idle_node_bitmap, node)) continue;
    if (gpus_have_own_cores(gpus_of_node(node_record_table_ptr[node]))) return true;
  }
  return false;
}

uint64_t flag_to_skip_search(const struct call* call, const struct railyard_proposal* proposal) {
  const job_record_t* job = call->job;
  const bool no_choice = proposal->nodes && proposal->count == call->test->min_nodes;
  // The search also judges --switches, and shares a total of GRES out among the nodes.
  const bool matters = job->req_switch || job->details->contiguous || call->other_gres ||
                       (call->gpus && call->gpus->gres_per_job) || !job_has_default_topology(job);
  const bool skip = no_choice && !matters && proposal->count > 0 && proposal->count <= MOST_NODES &&
                    !(call->gpus && may_lack_near_cores(proposal)) && share_a_switch(proposal);
  return skip ? SPREAD_JOB : 0;
}
