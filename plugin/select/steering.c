#include "plugin/select/steering.h"

#include "plugin/select/gpus.h"

struct steered_node {
  uint32_t index;
  uint64_t wanted;
  uint64_t hidden;
};

static const job_record_t* steered_job;
static struct steered_node* steered;
static uint32_t steered_count;

void stop_steering(void) {
  steered_job = NULL;
  steered_count = 0;
  xfree(steered);
}

void steer(const job_record_t* job, const struct railyard_proposal* proposal) {
  stop_steering();
  steered_job = job;
  steered_count = proposal->count;
  steered = xcalloc(steered_count, sizeof(*steered));
  for (uint32_t i = 0; i < steered_count; i++) {
    steered[i] = (struct steered_node){.index = proposal->nodes[i], .wanted = proposal->gpus[i]};
  }
}

bool is_steered(const job_record_t* job) { return job == steered_job; }

// Slurm counts a GPU in four places. Unsigned arithmetic wraps, so a sign of -1 undoes a sign of 1.
static void book(gres_node_state_t* gpus, uint64_t mask, int64_t sign) {
  bitmap_words(gpus->gres_bit_alloc)[0] ^= mask;
  gpus->gres_cnt_alloc += sign * __builtin_popcountll(mask);
  for (int i = 0; i < gpus->topo_cnt; i++) {
    const int64_t change = sign * __builtin_popcountll(mask & mask_of(gpus->topo_gres_bitmap[i]));
    gpus->topo_gres_cnt_alloc[i] += change;
    for (int type = 0; gpus->topo_type_name[i] && type < gpus->type_cnt; type++) {
      if (gpus->type_id[type] == gpus->topo_type_id[i]) gpus->type_cnt_alloc[type] += change;
    }
  }
}

// Without topology records, Slurm overlooks that MPS or shard jobs hold part of a GPU.
static uint64_t pickable_gpus(const gres_node_state_t* gpus) {
  if (gpus->topo_cnt > 0) return free_gpus(gpus);
  return fitting_gpus(gpus, NULL) & ~mask_of(gpus->gres_bit_alloc);
}

void hide_unwanted_gpus(const job_record_t* job) {
  for (uint32_t i = 0; job == steered_job && i < steered_count; i++) {
    gres_node_state_t* gpus = gpus_of_node(node_record_table_ptr[steered[i].index]);
    if (!gpus || gpus->no_consume || !tracks_each_gpu(gpus)) continue;
    steered[i].hidden = pickable_gpus(gpus) & ~steered[i].wanted;
    if (steered[i].hidden) book(gpus, steered[i].hidden, 1);
  }
}

void reveal_unwanted_gpus(void) {
  for (uint32_t i = 0; i < steered_count; i++) {
    if (!steered[i].hidden) continue;
    book(gpus_of_node(node_record_table_ptr[steered[i].index]), steered[i].hidden, -1);
    steered[i].hidden = 0;
  }
}
