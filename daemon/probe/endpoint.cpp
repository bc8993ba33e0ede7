#include "daemon/probe/endpoint.h"

#include <dlfcn.h>
#include <fmt/core.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <random>
#include <stdexcept>
#include <vector>

#include "topo/base/file.h"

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

class Stopwatch {
 public:
  double seconds() const {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

// Only the last 16 bits of the prefix name the subnet. The floating LID comes before them.
bool in_one_subnet(const ibv_gid& a, const ibv_gid& b) {
  return std::memcmp(a.raw + 6, b.raw + 6, 2) == 0;
}

}  // namespace

bool lacks_floating_lid(const VerbsPort& port, const EndpointAddress& partner) {
  return port.infiniband() && !in_one_subnet(port.gid, partner.gid) && flid_of(port.gid) == 0;
}

ibv_ah_attr path_to(const VerbsPort& port, const EndpointAddress& partner) {
  ibv_ah_attr path{};
  path.port_num = port.number;
  path.sl = port.path.service_level;
  if (port.infiniband()) {
    const bool same_subnet = in_one_subnet(port.gid, partner.gid);
    path.dlid = same_subnet || flid_of(partner.gid) == 0 ? partner.lid : flid_of(partner.gid);
    if (same_subnet && (port.attributes.flags & IBV_QPF_GRH_REQUIRED) == 0) return path;
  }
  path.is_global = 1;
  path.grh.dgid = partner.gid;
  path.grh.sgid_index = port.gid_index;
  path.grh.hop_limit = 255;
  if (!port.infiniband()) path.grh.traffic_class = port.path.traffic_class;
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
  register_buffers();
  channel_.reset(created(ibv_create_comp_channel(context), "ibv_create_comp_channel"));
  completions_.reset(
      created(ibv_create_cq(context, kQueueDepth, nullptr, channel_.get(), 0), "ibv_create_cq"));
  address_ = {.lid = port.attributes.lid,
              .gid = port.gid,
              .mtu = port.attributes.active_mtu,
              .first_packet = std::random_device()() & 0xffffffU,
              .landing = base_ + offsetof(Buffers, landing),
              .key = memory_->rkey};
  while (queue_pairs_.size() < kQueuePairs) create_queue_pair();
  std::ranges::generate(buffers_->pattern, std::mt19937(address_.first_packet));
  if (gpu_buffers_) gpu_buffers_->write(0, std::as_bytes(std::span(buffers_.get(), 1)));
}

// As NCCL does: by dma-buf where that works, and with relaxed ordering, without which some CPUs do
// not take an HCA's writes at full rate.
void Endpoint::register_buffers() {
  static_assert(sizeof(Buffers) <= GpuBuffer::kBytes);
  const unsigned access = IBV_ACCESS_LOCAL_WRITE | kRemoteAccess |
                          (port_.path.relaxed_ordering ? IBV_ACCESS_RELAXED_ORDERING : 0);
  base_ = reinterpret_cast<std::uintptr_t>(buffers_.get());
  if (port_.gpu) {
    base_ = gpu_buffers_.emplace(*port_.gpu).address();
    if (port_.path.dma_buf) memory_.reset(register_dma_buf(access));
    memory_kind_ = memory_ ? Memory::DmaBuf : Memory::PeerMemory;
    if (memory_) return;
  }
  // NOLINTNEXTLINE(performance-no-int-to-ptr): a GPU's addresses are numbers.
  void* start = reinterpret_cast<void*>(base_);
  memory_.reset(ibv_reg_mr_iova2(domain_.get(), start, sizeof(Buffers), base_, access));
  if (memory_) return;
  if (!port_.gpu) fail_verb("ibv_reg_mr", errno);
  throw std::runtime_error(fmt::format(
      "GPU memory cannot be registered by dma-buf or as peer memory ({}); load nvidia-peermem",
      std::strerror(errno)));
}

ibv_mr* Endpoint::register_dma_buf(unsigned access) const {
  const OpenFile dma_buf(gpu_buffers_->export_dma_buf(port_.data_direct));
  if (dma_buf.fd() < 0) return nullptr;
  if (!port_.data_direct) {
    return ibv_reg_dmabuf_mr(domain_.get(), 0, sizeof(Buffers), base_, dma_buf.fd(), access);
  }
  // The call is looked up, since only newer versions of rdma-core have it.
  using Register = ibv_mr* (*)(ibv_pd*, std::uint64_t, std::size_t, std::uint64_t, int, int, int);
  constexpr int kDataDirect = 1;
  static void* const mlx5 = dlopen("libmlx5.so.1", RTLD_NOW);
  void* found = mlx5 == nullptr ? nullptr : dlsym(mlx5, "mlx5dv_reg_dmabuf_mr");
  if (found == nullptr) return nullptr;
  return reinterpret_cast<Register>(found)(domain_.get(), 0, sizeof(Buffers), base_, dma_buf.fd(),
                                           access, kDataDirect);
}

void Endpoint::create_queue_pair() {
  ibv_qp_init_attr wanted{};
  wanted.send_cq = wanted.recv_cq = completions_.get();
  wanted.cap = {.max_send_wr = kQueueDepth / kQueuePairs,
                .max_recv_wr = 1,
                .max_send_sge = 1,
                .max_recv_sge = 1};
  wanted.qp_type = IBV_QPT_RC;
  wanted.sq_sig_all = 1;
  queue_pairs_.emplace_back(created(ibv_create_qp(domain_.get(), &wanted), "ibv_create_qp"),
                            ibv_destroy_qp);
  address_.queue_pairs.push_back(queue_pairs_.back()->qp_num);
  ibv_qp_attr state{};
  state.qp_state = IBV_QPS_INIT;
  state.port_num = port_.number;
  state.pkey_index = port_.path.pkey_index;
  state.qp_access_flags = kRemoteAccess;
  require(ibv_modify_qp(queue_pairs_.back().get(), &state,
                        IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS),
          "ibv_modify_qp to INIT");
}

bool Endpoint::connect(const EndpointAddress& partner) {
  partner_ = partner;
  for (std::size_t position = 0; position < kQueuePairs; ++position) {
    if (!connect_queue_pair(position)) return false;
  }
  return true;
}

bool Endpoint::connect_queue_pair(std::size_t position) {
  ibv_qp* queue_pair = queue_pairs_[position].get();
  ibv_qp_attr state{};
  state.qp_state = IBV_QPS_RTR;
  state.ah_attr = path_to(port_, partner_);
  // The flow label sets the UDP port, by which a bond chooses a member. Without one, the port comes
  // from the queue pairs' numbers, and those can put all of them on the same member.
  static_assert(kQueuePairs <= 16);
  if (!port_.infiniband()) {
    state.ah_attr.grh.flow_label = (address_.first_packet & 0xfffe0) | 0x10 | position;
  }
  state.path_mtu = static_cast<ibv_mtu>(std::min(address_.mtu, partner_.mtu));
  state.dest_qp_num = partner_.queue_pairs.at(position);
  state.rq_psn = partner_.first_packet;
  state.max_dest_rd_atomic = 1;
  state.min_rnr_timer = 12;
  const int error =
      ibv_modify_qp(queue_pair, &state,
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
  require(ibv_modify_qp(queue_pair, &state,
                        IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_TIMEOUT |
                            IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY),
          "ibv_modify_qp to RTS");
  return true;
}

void Endpoint::post(std::size_t queue_pair, ibv_wr_opcode operation, std::size_t bytes) {
  const std::size_t offset =
      operation == IBV_WR_RDMA_READ ? offsetof(Buffers, read_back) : offsetof(Buffers, pattern);
  ibv_sge piece{base_ + offset, static_cast<std::uint32_t>(bytes), memory_->lkey};
  ibv_send_wr request{};
  request.wr_id = queue_pair;
  request.opcode = operation;
  request.sg_list = &piece;
  request.num_sge = 1;
  request.wr.rdma.remote_addr = partner_.landing;
  request.wr.rdma.rkey = partner_.key;
  ibv_send_wr* refused = nullptr;
  require(ibv_post_send(queue_pairs_[queue_pair].get(), &request, &refused), "ibv_post_send");
}

// Negative after an error.
int Endpoint::poll() {
  const int count = ibv_poll_cq(completions_.get(), ended_.size(), ended_.data());
  const auto failed = [](const ibv_wc& one) { return one.status != IBV_WC_SUCCESS; };
  return std::ranges::any_of(std::span(ended_).first(std::max(count, 0)), failed) ? -1 : count;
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
std::span<const ibv_wc> Endpoint::complete() {
  const auto spin_end = std::chrono::steady_clock::now() + std::chrono::microseconds(200);
  int count = poll();
  while (count == 0 && std::chrono::steady_clock::now() < spin_end) count = poll();
  for (bool alive = true; count == 0 && alive;) {
    require(ibv_req_notify_cq(completions_.get(), 0), "ibv_req_notify_cq");
    if ((count = poll()) != 0) break;
    alive = sleep_until_event();
    count = poll();
  }
  return std::span(ended_).first(std::max(count, 0));
}

std::size_t Endpoint::queue_pairs_that_deliver() {
  for (std::size_t pair = 0; pair < kQueuePairs; ++pair) post(pair, IBV_WR_RDMA_WRITE, 8);
  std::size_t ended = 0;
  for (std::size_t count = 1; count > 0 && ended < kQueuePairs; ended += count) {
    count = complete().size();
  }
  return ended;
}

std::optional<double> Endpoint::small_write_latency_us(double seconds) {
  std::vector<double> trips;
  const Stopwatch all;
  while (trips.size() < 3 || (trips.size() < 1000 && all.seconds() < seconds)) {
    const Stopwatch trip;
    post(0, IBV_WR_RDMA_WRITE, 8);
    if (complete().empty()) return std::nullopt;
    trips.push_back(trip.seconds());
  }
  const auto median = trips.begin() + trips.size() / 2;
  std::nth_element(trips.begin(), median, trips.end());
  return *median / 2 * 1e6;
}

// The window opens with the writes that have ended. A fast link fills the queues within a few
// milliseconds, and a slow one is never left with seconds of writes to drain. Each write goes to
// the shortest queue, so a bond is filled however unevenly its members share the queue pairs.
std::optional<WriteCounts> Endpoint::stream(double seconds) {
  // The writes under way, then all writes.
  std::array<std::pair<std::size_t, std::size_t>, kQueuePairs> queues{};
  std::size_t posted = 0;
  std::size_t ended = 0;
  const Stopwatch watch;
  for (bool sending = true; sending || ended < posted; sending = watch.seconds() < seconds) {
    const std::size_t window = std::min(2 + ended / 8, kQueueDepth);
    for (; sending && posted - ended < window; ++posted) {
      const auto shortest = std::ranges::min_element(queues);
      post(shortest - queues.begin(), IBV_WR_RDMA_WRITE, kMessageBytes);
      ++shortest->first;
      ++shortest->second;
    }
    const std::span<const ibv_wc> writes = complete();
    if (writes.empty()) return std::nullopt;
    for (const ibv_wc& write : writes) --queues.at(write.wr_id).first;
    ended += writes.size();
  }
  WriteCounts counts{};
  std::ranges::transform(queues, counts.begin(), [](const auto& queue) { return queue.second; });
  return counts;
}

// On a sound bond of two, even a queue pair of the more crowded member gets half of the mean.
Measurement rate_of(const WriteCounts& writes, double seconds) {
  std::size_t all = 0;
  std::size_t fewest = SIZE_MAX;
  for (const std::size_t count : writes) {
    all += count;
    // A slow link's stream ends before each has had its turn.
    if (count > 0) fewest = std::min(fewest, count);
  }
  const std::size_t counted = std::min(all, 2 * kQueuePairs * fewest);
  return {.delivery = Delivery::Carried,
          .gbps = counted * Endpoint::kMessageBytes * 8e-9 / seconds,
          .uneven = counted < all};
}

Measurement Endpoint::measure(double seconds) {
  const Measurement dead{.delivery = Delivery::Dead};
  const std::size_t delivering = queue_pairs_that_deliver();
  if (delivering < kQueuePairs) return {.delivery = Delivery::Dead, .uneven = delivering > 0};
  const auto latency_us = small_write_latency_us(std::min(seconds / 10, 0.02));
  if (!latency_us) return dead;
  const Stopwatch watch;
  const auto writes = stream(seconds);
  if (!writes) return dead;
  Measurement carried = rate_of(*writes, watch.seconds());
  carried.latency_us = *latency_us;

  post(0, IBV_WR_RDMA_READ, kMessageBytes);
  if (complete().empty()) return dead;
  const std::span read_back(buffers_->read_back);
  if (gpu_buffers_)
    gpu_buffers_->read(offsetof(Buffers, read_back), std::as_writable_bytes(read_back));
  if (!std::ranges::equal(read_back, buffers_->pattern)) return {.delivery = Delivery::Corrupt};
  return carried;
}

}  // namespace railyard
