#include "plugin/select/gpus.h"

#include "plugin/compat/scheduling.h"
#include "plugin/select/stock_select.h"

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

uint8_t count_of_gpus(const gres_node_state_t* gpus) { return MIN(gpus->gres_cnt_avail, 64); }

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

uint64_t gpus_without_cpus(const node_record_t* node, const gres_node_state_t* gpus,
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
