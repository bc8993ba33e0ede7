#include "topo/source/ib/counters.h"

#include <infiniband/mad.h>

#include <memory>
#include <thread>
#include <unordered_set>

#include "topo/source/ib/child.h"

namespace railyard {
namespace {

constexpr int kCounterTimeoutMs = 500;
// Beyond the budget, for the last query and for opening the port.
constexpr std::chrono::seconds kCounterGrace{10};

using MadPort = std::unique_ptr<ibmad_port, void (*)(ibmad_port*)>;

MadPort open_performance_port(const LocalPort& via) {
  std::string hca = via.hca;
  int classes[] = {IB_PERFORMANCE_CLASS};
  MadPort port(mad_rpc_open_port(hca.data(), via.number, classes, 1), mad_rpc_close_port);
  if (!port) throw std::runtime_error("libibmad could not open the port");
  // The library counts the first try as one.
  mad_rpc_set_retries(port.get(), 1);
  return port;
}

std::optional<ErrorCounts> query_port_counters(const MadPort& local, PortAddress address) {
  ib_portid_t target{};
  ib_portid_set(&target, address.lid, 0, 0);
  std::uint8_t reply[1024] = {};
  if (pma_query_via(reply, &target, address.port, kCounterTimeoutMs, IB_GSI_PORT_COUNTERS,
                    local.get()) == nullptr) {
    return std::nullopt;
  }
  const auto field = [&reply](MAD_FIELDS name) { return mad_get_field(reply, 0, name); };
  return ErrorCounts{field(IB_PC_ERR_SYM_F), field(IB_PC_LINK_RECOVERS_F),
                     field(IB_PC_LINK_DOWNED_F), field(IB_PC_ERR_RCV_F),
                     field(IB_PC_XMT_DISCARDS_F)};
}

std::string pack_readings(const LocalPort& via, std::span<const PortAddress> ports,
                          std::uint32_t per_second, std::chrono::milliseconds budget) {
  using Clock = std::chrono::steady_clock;
  const MadPort local = open_performance_port(via);
  const auto gap = std::chrono::nanoseconds(std::chrono::seconds(1)) / per_second;
  const auto end = Clock::now() + budget;
  auto next = Clock::now();
  // A silent switch must cost one timeout, not one for each port.
  std::unordered_set<std::uint16_t> silent;
  std::string bytes;
  for (const PortAddress& address : ports) {
    if (std::max(next, Clock::now()) >= end) break;
    std::optional<ErrorCounts> counts;
    if (!silent.contains(address.lid)) {
      std::this_thread::sleep_until(next);
      // Time lost to a slow answer is not made up in a burst.
      next = std::max(next + gap, Clock::now());
      counts = query_port_counters(local, address);
      if (!counts) silent.insert(address.lid);
    }
    pack(bytes, counts);
  }
  return bytes;
}

}  // namespace

std::vector<std::optional<ErrorCounts>> read_error_counters(const LocalPort& via,
                                                            std::span<const PortAddress> ports,
                                                            std::uint32_t per_second,
                                                            std::chrono::milliseconds budget) {
  const std::string answer = run_in_child(
      [&] { return pack_readings(via, ports, per_second, budget); }, budget + kCounterGrace);
  std::vector<std::optional<ErrorCounts>> readings;
  for (std::string_view bytes = answer; !bytes.empty();) unpack(bytes, readings.emplace_back());
  return readings;
}

}  // namespace railyard
