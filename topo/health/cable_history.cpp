#include "topo/health/cable_history.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <unordered_set>

namespace railyard {
namespace {

// Scans agree despite a few nodes that boot or halt in between.
constexpr double kAgreementPercent = 5;

bool carries_traffic(const Cabling& fabric, const Port& port) {
  const Port* far = far_end(fabric, port);
  return is_usable(port.state) && far != nullptr && is_usable(far->state);
}

std::unordered_set<Guid> unseen_switches(const Cabling& fabric) {
  std::unordered_set<Guid> unseen;
  for (const Device& device : fabric.devices) {
    if (device.kind == DeviceKind::Switch && device.is_unseen()) unseen.insert(device.guid);
  }
  return unseen;
}

std::vector<Cable> working_cables(const Cabling& fabric) {
  std::vector<Cable> cables;
  for (const Device& device : fabric.devices) {
    for (const Port& port : device.ports) {
      const Cable cable = cable_at(fabric, device, port);
      const bool first_end = cable[0].device == device.guid && cable[0].port == port.number;
      if (first_end && carries_traffic(fabric, port)) cables.push_back(cable);
    }
  }
  std::sort(cables.begin(), cables.end());
  return cables;
}

void expire_trend(CounterTrend& trend, std::int64_t now, const ErrorSettings& settings) {
  std::erase_if(trend.rises,
                [&](const CounterRise& rise) { return rise.at <= now - settings.window_seconds; });
  for (std::int64_t& until : trend.rising_until) {
    // The window may have been shortened since, or the clock set back.
    until = until <= now ? 0 : std::min(until, now + settings.window_seconds);
  }
}

void record_loss(CableHistory& history, std::int64_t now, const FlapSettings& settings) {
  history.losses.push_back(now);
  // A node's reboot raises the counters of a sound link, so they start afresh.
  for (CounterTrend& trend : history.trends) trend.last.reset();
  const bool flaps = history.losses.size() >= settings.limit || history.damped_until > now;
  if (settings.limit != 0 && flaps) history.damped_until = now + settings.window_seconds;
}

bool has_nothing_to_remember(const CableHistory& history, std::int64_t now) {
  const auto quiet = [now](const CounterTrend& trend) {
    return trend.rises.empty() && std::ranges::max(trend.rising_until) <= now &&
           !std::ranges::max(trend.stuck);
  };
  return !history.up && history.losses.empty() && history.damped_until <= now &&
         std::ranges::all_of(history.trends, quiet);
}

}  // namespace

Cable cable_at(const Cabling& fabric, const Device& device, const Port& port) {
  const Port* far = far_end(fabric, port);
  const CableEnd here{device.guid, port.number, port.guid};
  const CableEnd there{fabric.devices[port.peer].guid, port.peer_port,
                       far != nullptr ? far->guid : Guid{}};
  return {std::min(here, there), std::max(here, there)};
}

double lost_percent(const RailMap& map, const Cabling& fabric) {
  std::unordered_set<Guid> excused;
  if (std::ranges::count(map.findings, FindingKind::MissingSubnet, &Finding::kind) > 0)
    excused = unseen_switches(fabric);
  std::unordered_set<Guid> working_ports;
  std::map<std::pair<Guid, Guid>, std::size_t> trunk_cables;
  for (const Device& device : fabric.devices) {
    for (const Port& port : device.ports) {
      const Device& peer = fabric.devices[port.peer];
      if (device.is_unseen() || peer.is_unseen()) continue;
      if (device.kind != DeviceKind::Switch) {
        if (carries_traffic(fabric, port)) working_ports.insert(port.guid);
      } else if (peer.kind == DeviceKind::Switch) {
        // Whatever its state, as the map counts them.
        ++trunk_cables[{device.guid, peer.guid}];
      }
    }
  }
  std::size_t total = 0;
  std::size_t kept = 0;
  for (const Node& node : map.nodes) {
    for (const RailPort& port : node.ports) {
      if (port.health == Health::Down || port.guid == Guid{}) continue;
      if (!port.leaf || excused.contains(map.at(*port.leaf).guid)) continue;
      ++total;
      kept += working_ports.count(port.guid);
    }
  }
  for (const Trunk& trunk : map.trunks) {
    if (excused.contains(map.at(trunk.a).guid) || excused.contains(map.at(trunk.b).guid)) continue;
    total += trunk.cables;
    kept += std::min<std::size_t>(trunk.cables,
                                  trunk_cables[{map.at(trunk.a).guid, map.at(trunk.b).guid}]);
  }
  return total == 0 ? 0 : 100.0 * static_cast<double>(total - kept) / static_cast<double>(total);
}

bool accept_scan(HeldScans& held, double lost, const HoldBackSettings& settings) {
  if (lost > settings.percent) {
    const bool agrees = held.count > 0 && std::abs(lost - held.lost) <= kAgreementPercent;
    if (!agrees) held = {.lost = lost};
    if (++held.count < settings.confirm_scans) return false;
  }
  held = {};
  return true;
}

void record_scan(CableHistories& histories, Cabling& fabric, std::int64_t now,
                 const FlapSettings& flaps, const ErrorSettings& errors) {
  const std::unordered_set<Guid> unseen = unseen_switches(fabric);
  const auto is_unseen = [&](const Cable& cable) {
    return unseen.contains(cable[0].device) || unseen.contains(cable[1].device);
  };
  std::vector<Cable> working = working_cables(fabric);
  std::erase_if(working, is_unseen);
  for (const Cable& cable : working) histories.try_emplace(cable);
  std::set<std::pair<Guid, std::uint16_t>> damped_ends;
  for (auto& [cable, history] : histories) {
    std::erase_if(history.losses,
                  [&](std::int64_t at) { return at <= now - flaps.window_seconds; });
    for (CounterTrend& trend : history.trends) expire_trend(trend, now, errors);
    if (!is_unseen(cable)) {
      const bool up = std::binary_search(working.begin(), working.end(), cable);
      if (history.up && !up) record_loss(history, now, flaps);
      history.up = up;
      // The window may have been shortened since, or the clock set back.
      const std::int64_t latest = flaps.limit == 0 ? 0 : now + flaps.window_seconds;
      history.damped_until = std::min(history.damped_until, latest);
    }
    if (history.damped_until <= now) continue;
    for (const CableEnd& end : cable) damped_ends.emplace(end.device, end.port);
  }
  std::erase_if(histories,
                [now](const auto& entry) { return has_nothing_to_remember(entry.second, now); });
  if (damped_ends.empty()) return;
  // Both ends must match: a link that was moved to another port is a new one.
  remove_cables(fabric, [&](const Device& device, const Port& port) {
    return damped_ends.contains({device.guid, port.number}) &&
           damped_ends.contains({fabric.devices[port.peer].guid, port.peer_port});
  });
}

void record_reading(CounterTrend& trend, const CounterReading& reading, std::int64_t now,
                    const ErrorSettings& settings) {
  expire_trend(trend, now, settings);
  // The two widths count apart.
  const ErrorCounts last =
      trend.last && trend.last->wide == reading.wide ? trend.last->counts : reading.counts;
  trend.last = reading;
  CounterRise rise{.at = now};
  for (std::size_t i = 0; i < kErrorCounters; ++i) {
    const std::uint64_t count = reading.counts[i];
    if (last[i] != kUnreadCount) rise.amounts[i] = count >= last[i] ? count - last[i] : count;
  }
  if (rise.amounts != ErrorCounts{}) trend.rises.push_back(rise);
  for (std::size_t i = 0; i < kErrorCounters; ++i) {
    std::uint64_t total = 0;
    for (const CounterRise& each : trend.rises) total += each.amounts[i];
    // Nothing says how far beyond its maximum a counter would have gone.
    const bool saturated = reading.is_saturated(i);
    if (rise.amounts[i] != 0 && settings.limits[i] != 0 &&
        (saturated || total >= settings.limits[i])) {
      trend.rising_until[i] = now + settings.window_seconds;
    }
    trend.stuck[i] = i != index_of(ErrorCounter::TransmitDiscards) && saturated &&
                     (trend.stuck[i] || trend.rising_until[i] > now);
  }
}

}  // namespace railyard
