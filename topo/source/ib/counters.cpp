#include "topo/source/ib/scan.h"

#include <infiniband/mad.h>

#include <algorithm>
#include <array>
#include <stdexcept>
#include <thread>
#include <unordered_map>

#include "topo/source/ib/child.h"
#include "topo/source/ib/mad_port.h"

namespace railyard {
namespace {

constexpr int kCounterTimeoutMs = 500;
// Beyond the budget, for the last query and for opening the port.
constexpr std::chrono::seconds kCounterGrace{10};

// Indexed by ErrorCounter.
constexpr std::array<MAD_FIELDS, kErrorCounters> kNarrowFields{
    IB_PC_ERR_SYM_F,      IB_PC_LINK_RECOVERS_F,  IB_PC_LINK_DOWNED_F,   IB_PC_ERR_RCV_F,
    IB_PC_XMT_DISCARDS_F, IB_PC_ERR_LOCALINTEG_F, IB_PC_ERR_EXCESS_OVR_F};
constexpr std::array<MAD_FIELDS, kErrorCounters> kWideFields{
    IB_PC_EXT_ERR_SYM_F,       IB_PC_EXT_LINK_RECOVERS_F, IB_PC_EXT_LINK_DOWNED_F,
    IB_PC_EXT_ERR_RCV_F,       IB_PC_EXT_XMT_DISCARDS_F,  IB_PC_EXT_ERR_LOCALINTEG_F,
    IB_PC_EXT_ERR_EXCESS_OVR_F};
// IsAdditionalPortCountersExtendedSupported, in CapabilityMask2.
constexpr std::uint32_t kHasWideErrorCounters = 1U << 1;
// In CapabilityMask: IsExtendedWidthSupported with or without the IETF's counters, and
// PortCountersXmitWaitSupported.
constexpr std::uint32_t kHasWideDataCounters = 1U << 9 | 1U << 10;
constexpr std::uint32_t kHasWaitCounter = 1U << 12;

class CounterReader {
 public:
  using Clock = std::chrono::steady_clock;

  CounterReader(const LocalPort& via, std::uint32_t per_second)
      : local_(open_mad_port(via, IB_PERFORMANCE_CLASS)),
        gap_(std::chrono::nanoseconds(std::chrono::seconds(1)) / per_second) {
    if (!local_) throw std::runtime_error("libibmad could not open the port");
  }

  Clock::time_point next_query() const { return std::max(next_, Clock::now()); }

  std::optional<PortReading> read(PortAddress address) {
    const auto [known, is_new] = devices_.try_emplace(address.lid);
    Agent& agent = known->second;
    if (is_new) {
      agent.silent = !query(address, CLASS_PORT_INFO);
      agent.wide = (mad_get_field(reply_, 0, IB_CPI_CAPMASK2_F) & kHasWideErrorCounters) != 0;
      agent.capabilities = mad_get_field(reply_, 0, IB_CPI_CAPMASK_F);
    }
    // A silent switch must cost one timeout, not one for each port.
    agent.silent = agent.silent ||
                   !query(address, agent.wide ? IB_GSI_PORT_COUNTERS_EXT : IB_GSI_PORT_COUNTERS);
    if (agent.silent) return std::nullopt;
    CounterReading errors{.wide = agent.wide};
    for (std::size_t i = 0; i < kErrorCounters; ++i) {
      errors.counts[i] = agent.wide ? mad_get_field64(reply_, 0, kWideFields[i])
                                    : mad_get_field(reply_, 0, kNarrowFields[i]);
    }
    return PortReading{errors, read_traffic(address, agent)};
  }

 private:
  struct Agent {
    bool wide = false;
    bool silent = false;
    std::uint32_t capabilities = 0;
  };

  /// The reply has the port's error counters. The 32-bit data counters beside those are of no use,
  /// since a fast link fills them within a second.
  std::optional<TrafficCount> read_traffic(PortAddress address, const Agent& agent) {
    std::optional<std::uint64_t> waits;
    if ((agent.capabilities & kHasWaitCounter) != 0) {
      waits = agent.wide ? mad_get_field64(reply_, 0, IB_PC_EXT_XMT_WAIT_F)
                         : mad_get_field(reply_, 0, IB_PC_XMT_WAIT_F);
    }
    if (!agent.wide) {
      const bool ask = address.traffic_is_due && (agent.capabilities & kHasWideDataCounters) != 0;
      if (!ask || !query(address, IB_GSI_PORT_COUNTERS_EXT)) return std::nullopt;
    }
    return traffic_count(mad_get_field64(reply_, 0, IB_PC_EXT_XMT_BYTES_F),
                         mad_get_field64(reply_, 0, IB_PC_EXT_RCV_BYTES_F), waits);
  }

  bool query(PortAddress address, unsigned attribute) {
    std::this_thread::sleep_until(next_);
    // Time lost to a slow answer is not made up in a burst.
    next_ = std::max(next_ + gap_, Clock::now());
    ib_portid_t target{};
    ib_portid_set(&target, address.lid, 0, 0);
    // The request goes out from this buffer too.
    std::ranges::fill(reply_, 0);
    return pma_query_via(reply_, &target, address.port, kCounterTimeoutMs, attribute,
                         local_.get()) != nullptr;
  }

  MadPort local_;
  std::chrono::nanoseconds gap_;
  Clock::time_point next_ = Clock::now();
  std::unordered_map<std::uint16_t, Agent> devices_;
  std::uint8_t reply_[1024] = {};
};

}  // namespace

std::vector<std::optional<PortReading>> read_port_counters(const LocalPort& via,
                                                           std::span<const PortAddress> ports,
                                                           std::uint32_t per_second,
                                                           std::chrono::milliseconds budget) {
  const auto read_all = [&] {
    CounterReader reader(via, per_second);
    const auto end = CounterReader::Clock::now() + budget;
    std::vector<std::optional<PortReading>> readings;
    for (const PortAddress& address : ports) {
      if (reader.next_query() >= end) break;
      readings.push_back(reader.read(address));
    }
    return readings;
  };
  return compute_in_child(read_all, budget + kCounterGrace);
}

}  // namespace railyard
