#include "daemon/railyardd/counter_round.h"

#include <fmt/core.h>

#include <algorithm>
#include <ctime>
#include <unordered_map>

#include "topo/health/cable_history.h"
#include "topo/source/ib/counters.h"

namespace railyard {
namespace {

constexpr std::uint16_t kLastUnicastLid = 0xbfff;

struct WatchedPort {
  const Subnet* subnet = nullptr;
  PortAddress address;
  CounterTrend* trend = nullptr;
};

// Those of one subnet are together, and so are those of one switch.
std::vector<WatchedPort> watched_ports(const Scan& scan, const RailMap& map,
                                       CableHistories& histories) {
  std::unordered_map<Guid, const Subnet*> subnets;
  for (const Subnet& subnet : scan.subnets) {
    for (const Guid guid : subnet.switches) subnets.emplace(guid, &subnet);
  }
  const CableLocator locator(map);
  std::vector<WatchedPort> ports;
  for (const Device& device : scan.fabric.devices) {
    for (const Port& port : device.ports) {
      const bool on_switch = device.kind == DeviceKind::Switch;
      const auto subnet = subnets.find((on_switch ? device : scan.fabric.devices[port.peer]).guid);
      if (subnet == subnets.end() || port.lid == 0 || port.lid > kLastUnicastLid) continue;
      const Cable cable = cable_at(scan.fabric, device, port);
      const auto history = histories.find(cable);
      if (history == histories.end() || !history->second.up || !locator.knows(cable)) continue;
      const bool second_end = cable[1].device == device.guid && cable[1].port == port.number;
      ports.push_back(
          {subnet->second, {port.lid, port.number}, &history->second.trends[second_end]});
    }
  }
  std::ranges::stable_sort(ports, {}, &WatchedPort::subnet);
  return ports;
}

// `ports` are of one subnet. One that cannot be reached counts as done, so that the round goes on.
std::vector<std::optional<CounterReading>> read_subnet(std::span<const WatchedPort> ports,
                                                       std::uint32_t per_second,
                                                       std::chrono::milliseconds budget,
                                                       TroubleLog& log) {
  const LocalPort& via = ports.front().subnet->via;
  std::vector<PortAddress> addresses;
  for (const WatchedPort& port : ports) addresses.push_back(port.address);
  try {
    return read_error_counters(via, addresses, per_second, budget);
  } catch (const std::runtime_error& error) {
    log.report(Severity::Warning, fmt::format("cannot read counters through {} port {}: {}",
                                              via.hca, via.number, error.what()));
    return std::vector<std::optional<CounterReading>>(ports.size());
  }
}

}  // namespace

std::size_t continue_counter_round(const Scan& scan, const RailMap& map, SweepHistory& memory,
                                   const DaemonSettings& settings, std::chrono::milliseconds budget,
                                   TroubleLog& log) {
  std::vector<WatchedPort> ports = watched_ports(scan, map, memory.cables);
  if (ports.empty()) return 0;
  const std::size_t start = memory.next_counter % ports.size();
  std::rotate(ports.begin(), ports.begin() + static_cast<std::ptrdiff_t>(start), ports.end());
  const auto end = std::chrono::steady_clock::now() + budget;
  std::span<const WatchedPort> rest = ports;
  std::size_t answered = 0;
  while (!rest.empty() && budget.count() > 0) {
    const auto other = std::ranges::find_if(
        rest, [&](const WatchedPort& port) { return port.subnet != rest.front().subnet; });
    const auto readings = read_subnet({rest.begin(), other}, settings.counter_rate, budget, log);
    const std::int64_t now = std::time(nullptr);
    for (const std::optional<CounterReading>& counts : readings) {
      if (counts) record_reading(*rest.front().trend, *counts, now, settings.errors);
      answered += counts.has_value();
      rest = rest.subspan(1);
    }
    if (rest.begin() != other) break;
    budget = std::chrono::floor<std::chrono::milliseconds>(end - std::chrono::steady_clock::now());
  }
  memory.next_counter = (start + ports.size() - rest.size()) % ports.size();
  return answered;
}

}  // namespace railyard
