#include "plugin/select/node_facts.h"

#include <stdatomic.h>
#include <string.h>

#include "plugin/select/gpus.h"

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

uint32_t read_node_facts(bitstr_t* nodes, const gres_job_state_t* request, bool ranked,
                         struct railyard_node* out) {
  if (atomic_exchange(&all_stale, false) || known_count != node_record_count) {
    xfree(known);
    known_count = node_record_count;
    known = xcalloc(known_count, sizeof *known);
  }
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
    out[count++] = (struct railyard_node){.index = i,
                                          .weight = weight_of(node, ranked),
                                          .cpus = facts->cpus,
                                          .memory = facts->memory,
                                          .fitting_gpus = fitting,
                                          .free_gpus = fitting & facts->free_gpus,
                                          .links = facts->links,
                                          .gpu_count = facts->gpu_count};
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
