// One call from Slurm about one job, and the functions through which the engine sees Slurm. Every
// `void* call` is a struct call; see railyard_slurm for the contracts.
#pragma once

#include "plugin/compat/scheduling.h"
#include "plugin/engine/engine.h"
#include "plugin/select/entry.h"

// What a stock call changes in the job, and the next one would read.
struct job_marks {
  uint64_t memory;
  time_t start;
  bool best_switch;
};

struct call {
  job_record_t* job;
  const struct job_test* test;   // NULL once the job has started
  const gres_job_state_t* gpus;  // its request for whole GPUs, or NULL
  bool other_gres;               // it asks for GRES besides those
  bitstr_t* answer;              // the nodes of the last stock call, or NULL before the first
  int status;                    // what that call returned
  struct job_marks before;       // as they were before the first
};

// All but the comment. Fills in `gpus` and `other_gres` of `call` too.
struct railyard_job read_job(struct call* call);

// Another component of the heterogeneous job that has already started, or NULL. They start in any
// order.
const job_record_t* running_companion(const job_record_t* job);

uint32_t read_nodes(void* call, enum railyard_scope scope, struct railyard_node* out);
bool unreserved(void* call, const uint32_t* nodes, uint32_t count, int64_t time);

struct railyard_running_job describe_running_job(job_record_t* job);
uint32_t read_running_jobs(struct railyard_running_job* out, uint32_t room);
uint32_t read_shares(void* job, struct railyard_share* out);

bool ask_stock(void* call, const struct railyard_proposal* proposal,
               struct railyard_answer* answer);

// Undoes what the last ask_stock left in the job and in the list of preemptees.
void discard_answer(struct call* call);

// The first set bit from `from` on, or -1.
static inline int next_bit(bitstr_t* bitmap, int from) {
  const int size = (int)bit_size(bitmap);
  const uint64_t* words = bitmap_words(bitmap);
  for (int bit = from; bit < size; bit = (bit | 63) + 1) {
    const uint64_t rest = words[bit / 64] >> bit % 64;
    if (rest == 0) continue;
    bit += __builtin_ctzll(rest);
    return bit < size ? bit : -1;
  }
  return -1;
}
