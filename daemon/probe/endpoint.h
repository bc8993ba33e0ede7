// Reliable connections between two ports, and the test of their traffic.
#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "daemon/probe/devices.h"
#include "topo/health/probe_evidence.h"

namespace railyard {

// One end of a set of reliable connections, with the memory that its partner writes to.

/// Each queue pair keeps to one member of a bond. With so many, a hash seldom leaves one unused.
inline constexpr std::size_t kQueuePairs = 16;

/// All that a partner needs to reach an endpoint.
struct EndpointAddress {
  std::uint16_t lid = 0;
  ibv_gid gid{};
  ibv_mtu mtu = IBV_MTU_1024;
  /// Also the seed of the bytes that the endpoint sends.
  std::uint32_t first_packet = 0;
  std::uint64_t landing = 0;
  std::uint32_t key = 0;
  std::array<std::uint32_t, kQueuePairs> queue_pairs{};
};

std::string to_string(const EndpointAddress& address);
std::optional<EndpointAddress> parse_endpoint_address(std::string_view text);

/// By LID within an InfiniBand subnet; by GID on RoCE, through a router, or where the port insists.
ibv_ah_attr path_to(const VerbsPort& port, const EndpointAddress& partner);

/// Its partner's CPU takes no part, since it only uses RDMA writes and reads. Its methods throw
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

  /// Starts to write the head of this endpoint's pattern to the partner.
  void post_write(std::size_t queue_pair, std::size_t bytes);
  /// Starts to read back a whole message from the partner.
  void post_read();
  bool read_matches_pattern();
  /// Waits, and gives the operations that have ended, with their queue pairs' positions as wr_id.
  /// None after an error or a stall.
  std::span<const ibv_wc> complete();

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
  void post(std::size_t queue_pair, ibv_wr_opcode operation, std::size_t offset, std::size_t bytes);
  int poll();
  bool sleep_until_event();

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

// The test of one direction of one pair of ports.

struct Direction {
  Delivery delivery = Delivery::Untested;
  double gbps = 0;
  /// Half the median time from posting a small write to its acknowledgment.
  double latency_us = 0;
  /// As in Measurement.
  bool uneven = false;
};

/// The large writes that each queue pair carried.
using WriteCounts = std::array<std::size_t, kQueuePairs>;

/// A job spreads its traffic evenly over its queue pairs and waits for the slowest. So where one
/// lags further than a sound bond explains, it sets the rate.
Direction rate_of(const WriteCounts& writes, double seconds);

/// Tries every queue pair, times small writes, streams large ones for about `seconds`, then reads
/// back what arrived and compares it. Both ends must be connected.
Direction send_traffic(Endpoint& endpoint, double seconds);

}  // namespace railyard
