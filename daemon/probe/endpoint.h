// Reliable connections between two ports, and the test of their traffic.
#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "daemon/probe/devices.h"
#include "topo/health/probe_rounds.h"
#include "topo/store/codec.h"

namespace railyard {

/// Each queue pair keeps to one member of a bond. With so many, a hash seldom leaves one unused.
inline constexpr std::size_t kQueuePairs = 16;

/// All that a partner needs to reach an endpoint.
struct EndpointAddress {
  std::uint16_t lid = 0;
  ibv_gid gid{};
  std::uint32_t mtu = IBV_MTU_1024;
  /// Also the seed of the bytes that the endpoint sends.
  std::uint32_t first_packet = 0;
  std::uint64_t landing = 0;
  std::uint32_t key = 0;
  std::vector<std::uint32_t> queue_pairs;
};

void visit_fields(RecordOf<EndpointAddress> auto& address, auto& visitor) {
  visitor.field("lid", address.lid);
  visitor.field("subnet", address.gid.global.subnet_prefix);
  visitor.field("interface", address.gid.global.interface_id);
  visitor.field("mtu", address.mtu);
  visitor.field("psn", address.first_packet);
  visitor.field("landing", address.landing);
  visitor.field("key", address.key);
  visitor.field("qps", address.queue_pairs);
}

/// By LID within an InfiniBand subnet, and by GID on RoCE or where the port insists. Through a
/// router it is by GID and the partner's floating LID, as in NCCL from 2.22.
ibv_ah_attr path_to(const VerbsPort& port, const EndpointAddress& partner);

/// The partner is beyond a router, and must fall back to this port's own LID. NCCL warns of that.
bool lacks_floating_lid(const VerbsPort& port, const EndpointAddress& partner);

/// The large writes that each queue pair carried.
using WriteCounts = std::array<std::size_t, kQueuePairs>;

/// A job spreads its traffic evenly over its queue pairs and waits for the slowest. So where one
/// lags further than a sound bond explains, it sets the rate.
Measurement rate_of(const WriteCounts& writes, double seconds);

/// One end of a set of reliable connections, with the memory that its partner writes to. The
/// partner's CPU takes no part, since it only uses RDMA writes and reads. Its methods throw
/// std::runtime_error, with the remedy where one is known, for a fault on this side.
class Endpoint {
 public:
  static constexpr std::size_t kMessageBytes = 65536;
  /// Of all queue pairs together. Each takes an equal share.
  static constexpr std::size_t kQueueDepth = 128;
  /// Without a completion for this long, the path is dead.
  static constexpr std::chrono::seconds kStallLimit{1};

  /// `port` must outlive this. The buffers lie in its GPU if it has one, or else on its NUMA node.
  explicit Endpoint(const VerbsPort& port);

  Memory memory() const { return memory_kind_; }
  const EndpointAddress& address() const { return address_; }
  /// False when the partner's address cannot be resolved, which on RoCE is how a dead path shows.
  bool connect(const EndpointAddress& partner);

  /// Tries every queue pair, times small writes, streams large ones for about `seconds`, then reads
  /// back what arrived and compares it. Both ends must be connected. The result names no ports.
  Measurement measure(double seconds);

 private:
  template <typename Handle>
  using Owned = std::unique_ptr<Handle, int (*)(Handle*)>;
  struct alignas(4096) Buffers {
    std::uint32_t pattern[kMessageBytes / 4];
    std::uint32_t landing[kMessageBytes / 4];
    std::uint32_t read_back[kMessageBytes / 4];
  };

  static Buffers* map_buffers();
  static int unmap_buffers(Buffers* buffers);

  void register_buffers();
  ibv_mr* register_dma_buf(unsigned access) const;
  void create_queue_pair();
  bool connect_queue_pair(std::size_t position);
  /// A write sends the head of the pattern, and a read brings back what has landed.
  void post(std::size_t queue_pair, ibv_wr_opcode operation, std::size_t bytes);
  int poll();
  bool sleep_until_event();
  /// Waits, and gives the operations that have ended, with their queue pairs' positions as wr_id.
  /// None after an error or a stall.
  std::span<const ibv_wc> complete();
  std::size_t queue_pairs_that_deliver();
  /// These two are empty if the path is dead.
  std::optional<double> small_write_latency_us(double seconds);
  std::optional<WriteCounts> stream(double seconds);

  const VerbsPort& port_;
  Owned<Buffers> buffers_{nullptr, unmap_buffers};
  /// Has the layout of `buffers_`, which then only stage its bytes.
  std::optional<GpuBuffer> gpu_buffers_;
  /// Where the registered ones lie.
  std::uint64_t base_ = 0;
  Memory memory_kind_ = Memory::Host;
  Owned<ibv_pd> domain_{nullptr, ibv_dealloc_pd};
  Owned<ibv_mr> memory_{nullptr, ibv_dereg_mr};
  Owned<ibv_comp_channel> channel_{nullptr, ibv_destroy_comp_channel};
  Owned<ibv_cq> completions_{nullptr, ibv_destroy_cq};
  std::vector<Owned<ibv_qp>> queue_pairs_;
  std::array<ibv_wc, 32> ended_{};
  EndpointAddress address_;
  EndpointAddress partner_;
};

}  // namespace railyard
