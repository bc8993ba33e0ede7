// Preloaded into `railyard-probe --local`, this stands in for a device that corrupts what it
// receives: one bit of the memory of the device SCRIBBLE_ON flips before a partner reads it back.
// It also prints the access flags of each registration, and with SHOW_PATHS each queue pair's path.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static char* victim;
static size_t victim_length;
static int (*real_post_send)(struct ibv_qp*, struct ibv_send_wr*, struct ibv_send_wr**);

static int post_send(struct ibv_qp* pair, struct ibv_send_wr* request,
                     struct ibv_send_wr** refused) {
  const size_t offset = request->wr.rdma.remote_addr - (uintptr_t)victim;
  if (request->opcode == IBV_WR_RDMA_READ && offset < victim_length) victim[offset + 40000] ^= 1;
  return real_post_send(pair, request, refused);
}

struct ibv_mr* ibv_reg_mr_iova2(struct ibv_pd* domain, void* start, size_t length, uint64_t address,
                                unsigned access) {
  fprintf(stderr, "%s ordering\n", access & IBV_ACCESS_RELAXED_ORDERING ? "relaxed" : "strict");
  struct ibv_context* context = domain->context;
  if (context->ops.post_send != post_send) real_post_send = context->ops.post_send;
  context->ops.post_send = post_send;
  if (strcmp(context->device->name, getenv("SCRIBBLE_ON")) == 0) {
    victim = start;
    victim_length = length;
  }
  __typeof__(&ibv_reg_mr_iova2) real = dlsym(RTLD_NEXT, "ibv_reg_mr_iova2");
  return real(domain, start, length, address, access);
}

int ibv_modify_qp(struct ibv_qp* pair, struct ibv_qp_attr* state, int mask) {
  const struct ibv_ah_attr* path = &state->ah_attr;
  if (mask & IBV_QP_AV && getenv("SHOW_PATHS")) {
    fprintf(stderr, "sl %d, tc %d, to %d.%d\n", path->sl, path->grh.traffic_class,
            path->grh.dgid.raw[12], path->grh.dgid.raw[13]);
  }
  __typeof__(&ibv_modify_qp) real = dlsym(RTLD_NEXT, "ibv_modify_qp");
  return real(pair, state, mask);
}
