#include "plugin/select/select.h"

#include <stdatomic.h>
#include <string.h>

static uint64_t first_bits(uint64_t count) {
  return count >= 64 ? UINT64_MAX : (UINT64_C(1) << count) - 1;
}

bool is_gpu(const gres_state_t* gres) {
  static uint32_t gpu_id;
  if (gpu_id == 0) gpu_id = gres_build_id("gpu");
  return gres->plugin_id == gpu_id;
}

static int find_gpus(void* gres, void* unused) {
  (void)unused;
  return is_gpu(gres);
}

gres_node_state_t* gpus_of_node(const node_record_t* node) {
  gres_state_t* gres = node->gres_list ? list_find_first(node->gres_list, find_gpus, NULL) : NULL;
  return gres ? gres->gres_data : NULL;
}

uint64_t mask_of(bitstr_t* bits) {
  const uint64_t size = bits ? bit_size(bits) : 0;
  return size == 0 ? 0 : bitmap_words(bits)[0] & first_bits(size);
}

// At most 64.
static uint8_t count_of_gpus(const gres_node_state_t* gpus) {
  return MIN(gpus->gres_cnt_avail, 64);
}

uint64_t fitting_gpus(const gres_node_state_t* gpus, const gres_job_state_t* request) {
  const uint64_t all = first_bits(gpus->gres_cnt_avail);
  if (!request || !request->type_name) return all;
  uint64_t fitting = 0;
  for (int i = 0; i < gpus->topo_cnt; i++) {
    if (gpus->topo_type_id[i] != request->type_id) continue;
    fitting |= gpus->topo_gres_bitmap[i] ? mask_of(gpus->topo_gres_bitmap[i]) : all;
  }
  // Until its slurmd registers, a node has types but does not know which GPU is of which.
  for (int i = 0; gpus->topo_cnt == 0 && i < gpus->type_cnt; i++) {
    if (gpus->type_id[i] == request->type_id) fitting = all;
  }
  return fitting & all;
}

bool tracks_each_gpu(const gres_node_state_t* gpus) {
  return gpus->gres_bit_alloc && gpus->gres_cnt_avail <= 64 &&
         (uint64_t)bit_size(gpus->gres_bit_alloc) == gpus->gres_cnt_avail;
}

uint64_t free_gpus(const gres_node_state_t* gpus) {
  const uint64_t all = first_bits(gpus->gres_cnt_avail);
  if (gpus->no_consume) return all;
  if (tracks_each_gpu(gpus)) {
    return all & ~mask_of(gpus->gres_bit_alloc) & ~mask_of(shared_gpu_bits(gpus));
  }
  const uint64_t left = gpus->gres_cnt_avail - MIN(gpus->gres_cnt_alloc, gpus->gres_cnt_avail);
  return all & ~first_bits(count_of_gpus(gpus) - MIN(left, 64));
}

static int count_busy_cores(int node, bitstr_t* cores) {
  int busy = 0;
  for (const part_res_record_t* part = stock_partitions(); part; part = part->next) {
    for (int row = 0; part->row && row < part->num_rows; row++) {
      bitstr_t* used = part->row[row].row_bitmap ? part->row[row].row_bitmap[node] : NULL;
      if (used && bit_size(used) == bit_size(cores)) busy += bit_overlap(used, cores);
    }
  }
  return busy;
}

bool gpus_have_own_cores(const gres_node_state_t* gpus) {
  for (int i = 0; gpus && gpus->topo_core_bitmap && i < gpus->topo_cnt; i++) {
    if (gpus->topo_core_bitmap[i]) return true;
  }
  return false;
}

// Those whose own cores (Cores= in gres.conf) have fewer idle CPUs than that.
static uint64_t gpus_without_cpus(const node_record_t* node, const gres_node_state_t* gpus,
                                  uint32_t cpus) {
  uint64_t starved = 0;
  for (int i = 0; gpus->topo_core_bitmap && i < gpus->topo_cnt; i++) {
    bitstr_t* cores = gpus->topo_core_bitmap[i];
    if (!cores) continue;
    const int64_t idle = bit_set_count(cores) - count_busy_cores(node->index, cores);
    if (idle * node->tpc < cpus) starved |= mask_of(gpus->topo_gres_bitmap[i]);
  }
  return starved;
}

enum { TRUSTED_SECONDS = 60 };

struct links {
  struct links* next;
  int count;
  const int* rows[64];
  int cells[];
};

struct facts {
  time_t read_at;  // 0 for none
  uint64_t memory;
  uint64_t all_gpus;
  uint64_t free_gpus;
  uint64_t typed_gpus;  // those of `type`
  const int* const* links;
  uint32_t type;
  uint32_t gres_hash;
  uint16_t running_jobs;
  uint16_t cpus;
  uint8_t gpu_count;
};

static struct facts* known;
static int known_count;
static atomic_bool all_stale;
static struct links* known_links;

static bool same_links(const struct links* links, const gres_node_state_t* gpus) {
  bool same = links->count == gpus->link_len;
  for (int row = 0; same && row < links->count; row++) {
    same = memcmp(links->rows[row], gpus->links_cnt[row], links->count * sizeof(int)) == 0;
  }
  return same;
}

// A copy, since Slurm frees its own when the node registers.
static const int* const* links_of(const gres_node_state_t* gpus) {
  const int count = gpus->link_len;
  if (!gpus->links_cnt || count == 0 || count != count_of_gpus(gpus)) return NULL;
  for (const struct links* links = known_links; links; links = links->next) {
    if (same_links(links, gpus)) return links->rows;
  }
  struct links* links = xmalloc(sizeof *links + sizeof(int) * count * count);
  links->next = known_links;
  links->count = count;
  for (int row = 0; row < count; row++) {
    links->rows[row] =
        memcpy(&links->cells[row * count], gpus->links_cnt[row], count * sizeof(int));
  }
  known_links = links;
  return links->rows;
}

static struct facts read_facts(const node_record_t* node, const gres_job_state_t* request) {
  struct facts facts = {.memory = node->real_memory - MIN(node->mem_spec_limit, node->real_memory),
                        .running_jobs = node->run_job_cnt,
                        .cpus = node->cpus_efctv};
  const gres_node_state_t* gpus = gpus_of_node(node);
  if (!gpus) return facts;
  facts.all_gpus = fitting_gpus(gpus, NULL);
  facts.free_gpus = free_gpus(gpus);
  facts.typed_gpus = fitting_gpus(gpus, request);
  facts.links = links_of(gpus);
  facts.gpu_count = count_of_gpus(gpus);
  return facts;
}

static uint32_t hash_of(const char* text) {
  uint32_t hash = 0;
  while (text && *text) hash = hash * 16777619 ^ (unsigned char)*text++;
  return hash;
}

// A job that shrinks leaves a node with no word to us, but lowers its count of jobs.
static bool is_current(const struct facts* facts, const node_record_t* node, time_t now) {
  return facts->read_at > node->last_response && facts->read_at <= now &&
         facts->read_at > now - TRUSTED_SECONDS && facts->running_jobs == node->run_job_cnt;
}

// Slurm ranks nodes that must boot, or lie outside a flexible reservation, after all others.
static uint32_t weight_of(const node_record_t* node, bool ranked) {
  uint32_t rank = ranked ? node_scheduling_rank(node) : 0;
  if (IS_NODE_POWERED_DOWN(node)) rank |= 2;
  return rank << 30 | MIN(node->config_ptr->weight, (1U << 30) - 1);
}

// On a large cluster, what remains is mostly waiting for memory.
static inline __attribute__((always_inline)) void prefetch(int index) {
  const node_record_t* node = index < node_record_count ? node_record_table_ptr[index] : NULL;
  if (!node) return;
  __builtin_prefetch(&node->config_ptr);
  __builtin_prefetch(&node->last_response);
  __builtin_prefetch(&node->node_state);
  __builtin_prefetch(&node->run_job_cnt);
}

// Writes one entry for each of `nodes`, with the members that every job needs, and returns how
// many. Nodes with equal Links get the same pointer, valid until free_node_facts.
static uint32_t read_node_facts(const struct call* call, bitstr_t* nodes,
                                struct railyard_node* out) {
  if (atomic_exchange(&all_stale, false) || known_count != node_record_count) {
    xfree(known);
    known_count = node_record_count;
    known = xcalloc(known_count, sizeof *known);
  }
  const gres_job_state_t* request = call->gpus;
  // Slurm ranks the nodes only for a run-now question; at other times the rank is another job's.
  const bool ranked = call->test && call->test->mode == SELECT_MODE_RUN_NOW;
  // A job that has a plan would shun its own nodes.
  const bool heeds_plans = !call->job->sched_nodes;
  const time_t now = time(NULL);
  const uint32_t type = request && request->type_name ? request->type_id : 0;
  const config_record_t* config = NULL;
  uint32_t gres_hash = 0;
  uint32_t count = 0;
  const uint64_t* words = bitmap_words(nodes);
  const int end = MIN((int)bit_size(nodes), known_count);
  for (int i = next_bit_in(words, 0, end); i >= 0; i = next_bit_in(words, i + 1, end)) {
    const node_record_t* node = node_record_table_ptr[i];
    if (!node) continue;
    prefetch(i + 16);
    if (node->config_ptr != config) {
      config = node->config_ptr;
      gres_hash = hash_of(config->gres);
    }
    struct facts* facts = &known[i];
    if (!is_current(facts, node, now) || facts->gres_hash != gres_hash ||
        (type && facts->type != type)) {
      *facts = read_facts(node, request);
      facts->read_at = now;
      facts->type = type;
      facts->gres_hash = gres_hash;
    }
    const uint64_t fitting = type ? facts->typed_gpus : facts->all_gpus;
    out[count++] =
        (struct railyard_node){.index = i,
                               .weight = weight_of(node, ranked),
                               .cpus = facts->cpus,
                               .memory = facts->memory,
                               .fitting_gpus = fitting,
                               .free_gpus = fitting & facts->free_gpus,
                               .links = facts->links,
                               .gpu_count = facts->gpu_count,
                               .planned = heeds_plans && (node->node_state & NODE_STATE_PLANNED)};
  }
  return count;
}

void forget_nodes_of(const job_record_t* job) {
  bitstr_t* nodes = job->job_resrcs ? job->job_resrcs->node_bitmap : NULL;
  if (!nodes) return;
  for (int i = next_bit(nodes, 0); i >= 0 && i < known_count; i = next_bit(nodes, i + 1)) {
    known[i].read_at = 0;
  }
}

void forget_all_nodes(void) { all_stale = true; }

void free_node_facts(void) {
  xfree(known);
  known_count = 0;
  while (known_links) {
    struct links* first = known_links;
    known_links = first->next;
    xfree(first);
  }
}

static int find_same_gres(void* gres, void* wanted) {
  return ((gres_state_t*)gres)->plugin_id == ((gres_state_t*)wanted)->plugin_id;
}

static int find_lacking_gres(void* item, void* node_gres) {
  gres_state_t* wanted = item;
  const uint64_t count = ((gres_job_state_t*)wanted->gres_data)->gres_per_node;
  if (is_gpu(wanted) || count == 0) return false;
  gres_state_t* gres = node_gres ? list_find_first(node_gres, find_same_gres, wanted) : NULL;
  const gres_node_state_t* state = gres ? gres->gres_data : NULL;
  return !state || state->gres_cnt_alloc + count > state->gres_cnt_avail;
}

static uint32_t cpus_for_each_gpu(const struct call* call) {
  const gres_job_state_t* gpus = call->gpus;
  if (gpus->cpus_per_gres) return gpus->cpus_per_gres;
  const uint64_t of_task = call->job->details->cpus_per_task / MAX(gpus->gres_per_task, 1);
  return gpus->gres_per_task ? MAX(of_task, 1) : 1;
}

// What few jobs need to know, and so is not remembered.
static void add_particulars(const struct call* call, struct railyard_node* nodes, uint32_t count) {
  const job_record_t* job = call->job;
  bitstr_t* required = job->details->req_node_bitmap;
  const uint16_t threads = job->details->mc_ptr ? job->details->mc_ptr->threads_per_core : 0;
  const bool limits_threads = threads > 0 && threads < NO_VAL16;
  const bool binds = call->gpus && (job->bit_flags & GRES_ENFORCE_BIND);
  if (!required && !limits_threads && !binds && !call->other_gres) return;
  for (struct railyard_node* out = nodes; out < nodes + count; out++) {
    const node_record_t* node = node_record_table_ptr[out->index];
    out->required = required && bit_test(required, out->index);
    if (limits_threads && threads < node->tpc) out->idled_threads = node->tpc / threads - 1;
    out->lacks_gres =
        call->other_gres && list_find_first(job->gres_list_req, find_lacking_gres, node->gres_list);
    const bool in_use = binds && out->free_gpus && !bit_test(idle_node_bitmap, out->index);
    const gres_node_state_t* gpus = in_use ? gpus_of_node(node) : NULL;
    if (gpus) out->starved_gpus = gpus_without_cpus(node, gpus, cpus_for_each_gpu(call));
  }
}

static uint32_t read_each(const struct call* call, bitstr_t* nodes, struct railyard_node* out) {
  const uint32_t count = read_node_facts(call, nodes, out);
  add_particulars(call, out, count);
  return count;
}

static bool is_out_of_service(const node_record_t* node) {
  return IS_NODE_DOWN(node) || IS_NODE_DRAIN(node) || IS_NODE_FAIL(node) || IS_NODE_FUTURE(node) ||
         IS_NODE_NO_RESPOND(node);
}

// While backfill starts a job, the bitmap also has the nodes that are planned for other jobs.
static void drop_excluded(const job_details_t* details, bitstr_t* nodes) {
  bitstr_t* excluded = details->exc_node_bitmap;
  void* names = excluded && details->exc_nodes ? hostlist_create(details->exc_nodes) : NULL;
  if (!names) return;
  for (int i = next_bit(excluded, 0); i >= 0 && i < node_record_count;
       i = next_bit(excluded, i + 1)) {
    const node_record_t* node = node_record_table_ptr[i];
    if (node && hostlist_find(names, node->name) >= 0) bit_clear(nodes, i);
  }
  hostlist_destroy(names);
}

// The filters that Slurm applies before it asks, less those that depend on the nodes' states.
static uint32_t read_withheld(const struct call* call, struct railyard_node* out) {
  job_record_t* job = call->job;
  bitstr_t* offered = call->test ? call->test->nodes : job->node_bitmap;
  bitstr_t* nodes = job->part_ptr->node_bitmap ? nodes_left_by_reservations(job, time(NULL)) : NULL;
  if (!nodes) return 0;
  bit_and(nodes, job->part_ptr->node_bitmap);
  drop_excluded(job->details, nodes);
  uint32_t count = 0;
  if (!bit_super_set(nodes, offered) && job_req_node_filter(job, nodes, true) == SLURM_SUCCESS) {
    bit_and_not(nodes, offered);
    count = read_each(call, nodes, out);
  }
  FREE_NULL_BITMAP(nodes);
  bitstr_t* excluded = job->details->exc_node_bitmap;
  for (uint32_t i = 0; i < count; i++) {
    const uint32_t index = out[i].index;
    out[i].out_of_service = is_out_of_service(node_record_table_ptr[index]);
    // During a pass, the scheduler takes the nodes of blocked jobs out of the available ones.
    out[i].saved = !bit_test(avail_node_bitmap, index) || (excluded && bit_test(excluded, index));
  }
  return count;
}

uint32_t read_nodes(void* handle, enum railyard_scope scope, struct railyard_node* out) {
  const struct call* call = handle;
  if (scope == RAILYARD_OFFERED) return read_each(call, call->test->nodes, out);
  if (scope == RAILYARD_ALLOCATED) return read_each(call, call->job->node_bitmap, out);
  if (scope == RAILYARD_WITHHELD) return read_withheld(call, out);
  bitstr_t* partition = call->job->part_ptr->node_bitmap;
  return partition ? read_each(call, partition, out) : 0;
}

bool can_keep(void* call, const uint32_t* nodes, uint32_t count, int64_t time) {
  bitstr_t* left = nodes_left_by_reservations(((struct call*)call)->job, time);
  bool all = left != NULL;
  for (uint32_t i = 0; all && i < count; i++) {
    const gres_node_state_t* gpus = gpus_of_node(node_record_table_ptr[nodes[i]]);
    all = bit_test(left, nodes[i]) && (!gpus || !gpus->gres_cnt_avail || tracks_each_gpu(gpus));
  }
  FREE_NULL_BITMAP(left);
  return all;
}
