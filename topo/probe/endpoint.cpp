#include "topo/probe/endpoint.h"

#include <endian.h>
#include <fmt/core.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <random>
#include <stdexcept>

#include "topo/base/strings.h"

namespace railyard {
namespace {

constexpr int kRemoteAccess = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ;

[[noreturn]] void fail_verb(std::string_view verb, int error) {
  rlimit limit{};
  getrlimit(RLIMIT_MEMLOCK, &limit);
  if ((error == ENOMEM || error == EPERM) && limit.rlim_cur != RLIM_INFINITY) {
    throw std::runtime_error(fmt::format(
        "the memlock limit of {} KiB is too low; set `ulimit -l unlimited`, and under Slurm "
        "LimitMEMLOCK=infinity for slurmd and PropagateResourceLimitsExcept=MEMLOCK",
        limit.rlim_cur / 1024));
  }
  throw std::runtime_error(fmt::format("{} failed: {}", verb, std::strerror(error)));
}

template <typename Handle>
Handle* created(Handle* handle, std::string_view verb) {
  if (handle == nullptr) fail_verb(verb, errno);
  return handle;
}

void require(int error, std::string_view verb) {
  if (error != 0) fail_verb(verb, error);
}

// As NCCL does. Some CPUs take an HCA's writes at full rate only with relaxed ordering.
unsigned memory_access() {
  const char* wish = std::getenv("NCCL_IB_PCI_RELAXED_ORDERING");
  const bool strict = wish != nullptr && parse_number<int>(wish) == 0;
  return IBV_ACCESS_LOCAL_WRITE | kRemoteAccess | (strict ? 0 : IBV_ACCESS_RELAXED_ORDERING);
}

}  // namespace

std::string to_string(const EndpointAddress& address) {
  return fmt::format("{}.{}.{}.{}.{}.{}.{}.{}", address.lid,
                     be64toh(address.gid.global.subnet_prefix),
                     be64toh(address.gid.global.interface_id), static_cast<int>(address.mtu),
                     address.queue_pair, address.first_packet, address.landing, address.key);
}

std::optional<EndpointAddress> parse_endpoint_address(std::string_view text) {
  std::vector<std::uint64_t> fields;
  for (const std::string_view field : split(text, ".")) {
    const auto number = parse_number<std::uint64_t>(field);
    if (!number) return std::nullopt;
    fields.push_back(*number);
  }
  if (fields.size() != 8 || fields[3] > IBV_MTU_4096) return std::nullopt;
  EndpointAddress address;
  address.lid = fields[0];
  address.gid.global.subnet_prefix = htobe64(fields[1]);
  address.gid.global.interface_id = htobe64(fields[2]);
  address.mtu = static_cast<ibv_mtu>(fields[3]);
  address.queue_pair = fields[4];
  address.first_packet = fields[5];
  address.landing = fields[6];
  address.key = fields[7];
  return address;
}

ibv_ah_attr path_to(const VerbsPort& port, const EndpointAddress& partner) {
  ibv_ah_attr path{};
  path.port_num = port.number;
  path.dlid = port.infiniband() ? partner.lid : 0;
  const bool same_subnet = port.gid.global.subnet_prefix == partner.gid.global.subnet_prefix;
  if (port.infiniband() && same_subnet && (port.attributes.flags & IBV_QPF_GRH_REQUIRED) == 0) {
    return path;
  }
  path.is_global = 1;
  path.grh.dgid = partner.gid;
  path.grh.sgid_index = port.gid_index;
  path.grh.hop_limit = 64;
  return path;
}

// Not from the heap, whose pages stay on the NUMA node where they were first used.
Endpoint::Buffers* Endpoint::map_buffers() {
  void* pages = mmap(nullptr, sizeof(Buffers), PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
  if (pages == MAP_FAILED) throw std::runtime_error("there is no memory for the buffers");
  return static_cast<Buffers*>(pages);
}

int Endpoint::unmap_buffers(Buffers* buffers) { return munmap(buffers, sizeof(Buffers)); }

Endpoint::Endpoint(const VerbsPort& port) : port_(port) {
  const NumaBinding binding(port.host);
  ibv_context* context = port.context.get();
  buffers_.reset(map_buffers());
  domain_.reset(created(ibv_alloc_pd(context), "ibv_alloc_pd"));
  memory_.reset(
      created(ibv_reg_mr_iova2(domain_.get(), buffers_.get(), sizeof(Buffers),
                               reinterpret_cast<std::uintptr_t>(buffers_.get()), memory_access()),
              "ibv_reg_mr"));
  channel_.reset(created(ibv_create_comp_channel(context), "ibv_create_comp_channel"));
  completions_.reset(
      created(ibv_create_cq(context, kQueueDepth, nullptr, channel_.get(), 0), "ibv_create_cq"));
  create_queue_pair();
  address_ = {.lid = port.attributes.lid,
              .gid = port.gid,
              .mtu = port.attributes.active_mtu,
              .queue_pair = queue_pair_->qp_num,
              .first_packet = std::random_device()() & 0xffffffU,
              .landing = reinterpret_cast<std::uintptr_t>(buffers_->landing),
              .key = memory_->rkey};
  std::ranges::generate(buffers_->pattern, std::mt19937(address_.first_packet));
}

void Endpoint::create_queue_pair() {
  ibv_qp_init_attr wanted{};
  wanted.send_cq = wanted.recv_cq = completions_.get();
  wanted.cap = {.max_send_wr = kQueueDepth, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1};
  wanted.qp_type = IBV_QPT_RC;
  wanted.sq_sig_all = 1;
  queue_pair_.reset(created(ibv_create_qp(domain_.get(), &wanted), "ibv_create_qp"));
  ibv_qp_attr state{};
  state.qp_state = IBV_QPS_INIT;
  state.port_num = port_.number;
  state.qp_access_flags = kRemoteAccess;
  require(ibv_modify_qp(queue_pair_.get(), &state,
                        IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS),
          "ibv_modify_qp to INIT");
}

bool Endpoint::connect(const EndpointAddress& partner) {
  partner_ = partner;
  ibv_qp_attr state{};
  state.qp_state = IBV_QPS_RTR;
  state.ah_attr = path_to(port_, partner);
  state.path_mtu = std::min(address_.mtu, partner.mtu);
  state.dest_qp_num = partner.queue_pair;
  state.rq_psn = partner.first_packet;
  state.max_dest_rd_atomic = 1;
  state.min_rnr_timer = 12;
  const int error =
      ibv_modify_qp(queue_pair_.get(), &state,
                    IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                        IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
  if (error == ETIMEDOUT || error == ENETUNREACH || error == EHOSTUNREACH) return false;
  require(error, "ibv_modify_qp to RTR");

  state.qp_state = IBV_QPS_RTS;
  state.sq_psn = address_.first_packet;
  state.max_rd_atomic = 1;
  // 268 ms, so that a slow link is not also flooded with copies. Soft-RoCE takes 7 for "forever".
  state.timeout = 16;
  state.retry_cnt = 6;
  require(ibv_modify_qp(queue_pair_.get(), &state,
                        IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_TIMEOUT |
                            IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY),
          "ibv_modify_qp to RTS");
  return true;
}

void Endpoint::post_write(std::size_t bytes) { post(IBV_WR_RDMA_WRITE, buffers_->pattern, bytes); }

void Endpoint::post_read() { post(IBV_WR_RDMA_READ, buffers_->read_back, kMessageBytes); }

bool Endpoint::read_matches_pattern() const {
  return std::ranges::equal(buffers_->read_back, buffers_->pattern);
}

void Endpoint::post(ibv_wr_opcode operation, const void* local, std::size_t bytes) {
  ibv_sge piece{reinterpret_cast<std::uintptr_t>(local), static_cast<std::uint32_t>(bytes),
                memory_->lkey};
  ibv_send_wr request{};
  request.opcode = operation;
  request.sg_list = &piece;
  request.num_sge = 1;
  request.wr.rdma.remote_addr = partner_.landing;
  request.wr.rdma.rkey = partner_.key;
  ibv_send_wr* refused = nullptr;
  require(ibv_post_send(queue_pair_.get(), &request, &refused), "ibv_post_send");
}

// Negative after an error.
int Endpoint::poll() {
  ibv_wc ended[32];
  const int count = ibv_poll_cq(completions_.get(), std::size(ended), ended);
  const auto failed = [](const ibv_wc& one) { return one.status != IBV_WC_SUCCESS; };
  return std::any_of(ended, ended + std::max(count, 0), failed) ? -1 : count;
}

bool Endpoint::sleep_until_event() {
  pollfd channel{.fd = channel_->fd, .events = POLLIN};
  const int ready = ::poll(&channel, 1, std::chrono::milliseconds(kStallLimit).count());
  if (ready <= 0) return ready < 0 && errno == EINTR;
  ibv_cq* source = nullptr;
  void* context = nullptr;
  if (ibv_get_cq_event(channel_.get(), &source, &context) != 0) return false;
  ibv_ack_cq_events(source, 1);
  return true;
}

// Hardware answers sooner than a sleeping thread wakes, so spin first. Then sleep, because a
// software device needs the CPU.
std::size_t Endpoint::complete() {
  const auto spin_end = std::chrono::steady_clock::now() + std::chrono::microseconds(200);
  int count = poll();
  while (count == 0 && std::chrono::steady_clock::now() < spin_end) count = poll();
  for (bool alive = true; count == 0 && alive;) {
    require(ibv_req_notify_cq(completions_.get(), 0), "ibv_req_notify_cq");
    if ((count = poll()) != 0) break;
    alive = sleep_until_event();
    count = poll();
  }
  return std::max(count, 0);
}

}  // namespace railyard
