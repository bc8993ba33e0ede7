#include "topo/health/cable_history.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "topo/model/map_queries.h"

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

// The histories' cables in the map, and their findings

struct CablePlace {
  /// The location fields of a finding: the node's leaf, or the lower switch of a trunk.
  Finding where;
  /// Such as "between n1 mlx5_0 and switch leaf1 port 3".
  std::string text;
  /// For a node's cable, the node and a position in its ports.
  std::optional<std::pair<NodeId, std::size_t>> rail_port;
  /// For a trunk's cable, the upper switch.
  std::string far_switch;

  Finding finding(FindingKind kind, std::string message) const {
    Finding found = where;
    found.kind = kind;
    found.message = std::move(message);
    return found;
  }
};

class CableLocator {
 public:
  explicit CableLocator(const RailMap& map) : map_(map) {
    for (const Switch& each : map.switches) switches_.emplace(each.guid, &each);
    for (std::size_t node = 0; node < map.nodes.size(); ++node) {
      const std::vector<RailPort>& ports = map.nodes[node].ports;
      for (std::size_t i = 0; i < ports.size(); ++i) {
        if (ports[i].guid != Guid{})
          rail_ports_.try_emplace(ports[i].guid, static_cast<NodeId>(node), i);
      }
    }
  }

  bool knows(const Cable& cable) const {
    return rail_ports_.contains(cable[0].port_guid) || rail_ports_.contains(cable[1].port_guid) ||
           (switches_.contains(cable[0].device) && switches_.contains(cable[1].device));
  }

  /// For a cable that it knows.
  CablePlace find(const Cable& cable) const {
    const bool swapped = tier(cable[1]) < tier(cable[0]);
    const CableEnd& lower = cable[swapped];
    const CableEnd& upper = cable[!swapped];
    const auto found = rail_ports_.find(lower.port_guid);
    if (found == rail_ports_.end()) {
      return {.where = {.switch_name = switch_name(lower), .port = lower.port},
              .text = fmt::format("between {} and {}", switch_port(lower), switch_port(upper)),
              .far_switch = switch_name(upper)};
    }
    auto [id, position] = found->second;
    const Node& node = map_.at(id);
    for (std::size_t i = position; i < node.ports.size(); ++i) {
      if (node.ports[i].guid == lower.port_guid && node.ports[i].hca_port == lower.port)
        position = i;
    }
    const RailPort& port = node.ports[position];
    return {.where = {.node = node.name,
                      .hca = port.hca,
                      .switch_name = switch_name(upper),
                      .port = upper.port},
            .text = fmt::format("between {} {} and {}", node.name,
                                port.hca.empty() ? map_.at(port.rail).name : port.hca,
                                switch_port(upper)),
            .rail_port = std::pair(id, position)};
  }

 private:
  int tier(const CableEnd& end) const {
    if (rail_ports_.contains(end.port_guid)) return 0;
    return switches_.contains(end.device) ? int{switches_.at(end.device)->tier} : 1;
  }

  std::string switch_name(const CableEnd& end) const {
    return switches_.contains(end.device) ? switches_.at(end.device)->name : to_string(end.device);
  }

  std::string switch_port(const CableEnd& end) const {
    return fmt::format("switch {} port {}", switch_name(end),
                       switches_.contains(end.device)
                           ? port_word(switches_.at(end.device)->port_names, end.port)
                           : std::to_string(end.port));
  }

  const RailMap& map_;
  std::unordered_map<Guid, const Switch*> switches_;
  /// The planes of a rail may share a GUID; this has the first.
  std::unordered_map<Guid, std::pair<NodeId, std::size_t>> rail_ports_;
};

// The names of one cable's watched counters, by what they do at either end.
struct CounterNews {
  std::vector<std::string_view> rising;
  std::vector<std::string_view> saturated;
  bool stuck = false;
  bool discards = false;
};

CounterNews counter_news(const CableHistory& history, std::int64_t now,
                         const ErrorSettings& settings) {
  static constexpr std::array<std::string_view, kErrorCounters> kWords{
      "symbol errors",     "link recoveries",       "link downs",     "receive errors",
      "transmit discards", "link integrity errors", "buffer overruns"};
  const auto& [a, b] = history.trends;
  CounterNews news;
  for (std::size_t i = 0; i < kErrorCounters; ++i) {
    if (settings.limits[i] == 0) continue;
    const bool stuck = a.stuck[i] || b.stuck[i];
    const bool rising = std::max(a.rising_until[i], b.rising_until[i]) > now;
    news.stuck |= stuck;
    if (i == index_of(ErrorCounter::TransmitDiscards)) {
      news.discards = rising;
    } else if (rising || stuck) {
      news.rising.push_back(kWords[i]);
    }
    if ((a.last && a.last->is_saturated(i)) || (b.last && b.last->is_saturated(i))) {
      news.saturated.push_back(kWords[i]);
    }
  }
  return news;
}

// No count is quoted, so that the map stays the same while the counters run on.
void report_counters(RailMap& map, const CablePlace& place, const CounterNews& news) {
  const auto add = [&](FindingKind kind, std::string message) {
    map.findings.push_back(place.finding(kind, std::move(message)));
    if (!place.rail_port) return;
    mark_port(map.nodes[index_of(place.rail_port->first)].ports[place.rail_port->second], kind);
  };
  if (!news.rising.empty()) {
    add(FindingKind::LinkErrors,
        fmt::format("{} are rising on the link {}; clean, reseat or replace the cable{}",
                    fmt::join(news.rising, " and "), place.text,
                    news.stuck ? ". A counter has reached its maximum, so this stays until "
                                 "you reset both ends with perfquery -R"
                               : ""));
  }
  if (news.discards) {
    add(FindingKind::TransmitDiscards,
        fmt::format("transmit discards are rising on the link {}; the cable is not to blame, so "
                    "look for congestion or for traffic to a port that is down",
                    place.text));
  }
  if (news.rising.empty() && !news.discards) {
    add(FindingKind::SaturatedCounter,
        fmt::format("the count of {} on the link {} is at its maximum and hides new errors; "
                    "reset it at both ends with perfquery -R",
                    fmt::join(news.saturated, " and "), place.text));
  }
}

// A node or a switch, and the time that tells one cause from another.
struct Suspect {
  std::string node;
  std::string switch_name;
  std::int64_t damped_until = 0;
  auto operator<=>(const Suspect&) const = default;  // NOLINT(modernize-use-nullptr)
};

struct DampedCable {
  CablePlace place;
  /// What is at either end.
  std::array<Suspect, 2> suspects;
};

// Whether the finding says no more than that this cable is absent.
bool calls_it_missing(const Finding& finding, const CablePlace& place) {
  const Finding& where = place.where;
  if (!where.node.empty()) {
    return finding.node == where.node && finding.hca == where.hca &&
           finding.kind == FindingKind::MissingRail;
  }
  return finding.kind == FindingKind::LostUplinks &&
         (finding.switch_name == where.switch_name || finding.switch_name == place.far_switch);
}

// Likewise for a node or switch that has lost so many links.
bool calls_it_missing(const Finding& finding, const Suspect& suspect, std::size_t links,
                      std::size_t ports) {
  if (!suspect.node.empty()) {
    return finding.kind == FindingKind::AbsentNode && finding.node == suspect.node &&
           links == ports;
  }
  return (finding.kind == FindingKind::MissingLeaf || finding.kind == FindingKind::MissingSwitch) &&
         finding.switch_name == suspect.switch_name && links > 1;
}

Finding flapping_finding(const CablePlace& place, const Suspect& suspect, std::size_t links) {
  if (links == 1) {
    return place.finding(
        FindingKind::FlappingLink,
        fmt::format("the link {} keeps going down, and counts as down until it has been steady "
                    "for FlapWindow; reseat or replace the cable",
                    place.text));
  }
  return {.kind = FindingKind::FlappingLink,
          .message = fmt::format(
              "{} links of {} keep going down together, and count as down until they have been "
              "steady for FlapWindow; find out why it restarts or stops answering",
              links, suspect.node.empty() ? "switch " + suspect.switch_name : suspect.node),
          .node = suspect.node,
          .switch_name = suspect.switch_name};
}

void report_damped_cables(RailMap& map, const std::vector<DampedCable>& damped) {
  std::map<Suspect, std::size_t> links;
  for (const DampedCable& cable : damped) {
    for (const Suspect& suspect : cable.suspects) ++links[suspect];
    std::erase_if(map.findings,
                  [&](const Finding& finding) { return calls_it_missing(finding, cable.place); });
  }
  std::set<Suspect> reported;
  for (const DampedCable& cable : damped) {
    const Suspect& common = cable.suspects[links[cable.suspects[1]] >= links[cable.suspects[0]]];
    const std::size_t count = links[common];
    if (!reported.insert(common).second) continue;
    const auto& rail_port = cable.place.rail_port;
    const std::size_t ports = rail_port ? map.at(rail_port->first).ports.size() : 0;
    std::erase_if(map.findings, [&](const Finding& finding) {
      return calls_it_missing(finding, common, count, ports);
    });
    map.findings.push_back(flapping_finding(cable.place, common, count));
  }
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

std::vector<WatchedPort> watched_ports(const Cabling& fabric, const RailMap& map,
                                       CableHistories& histories) {
  const CableLocator locator(map);
  std::vector<WatchedPort> ports;
  for (const Device& device : fabric.devices) {
    for (const Port& port : device.ports) {
      const Cable cable = cable_at(fabric, device, port);
      const auto history = histories.find(cable);
      if (history == histories.end() || !history->second.up || !locator.knows(cable)) continue;
      const bool second_end = cable[1].device == device.guid && cable[1].port == port.number;
      ports.push_back({&device, &port, &history->second.trends[second_end]});
    }
  }
  return ports;
}

void forget_cables(CableHistories& histories, const RailMap& map,
                   const std::function<bool(const Finding&)>& repaired) {
  const CableLocator locator(map);
  std::erase_if(histories, [&](const auto& entry) {
    if (!locator.knows(entry.first)) return false;
    const CablePlace place = locator.find(entry.first);
    return repaired(place.where) || repaired({.switch_name = place.far_switch});
  });
}

void report_cables(RailMap& map, const CableHistories& histories, std::int64_t now,
                   const ErrorSettings& settings) {
  // Most sweeps have nothing to report, and need not index the map.
  std::optional<CableLocator> locator;
  std::vector<DampedCable> damped;
  std::vector<std::pair<CablePlace, CounterNews>> counted;
  for (const auto& [cable, history] : histories) {
    const std::int64_t until = history.damped_until;
    const CounterNews news = history.up ? counter_news(history, now, settings) : CounterNews{};
    if (until <= now && news.rising.empty() && !news.discards && news.saturated.empty()) continue;
    if (!locator) locator.emplace(map);
    if (!locator->knows(cable)) continue;
    const CablePlace place = locator->find(cable);
    if (until <= now) {
      counted.emplace_back(place, news);
    } else {
      damped.push_back({place,
                        {Suspect{"", place.where.switch_name, until},
                         Suspect{place.where.node, place.far_switch, until}}});
    }
  }
  report_damped_cables(map, damped);
  for (const auto& [place, news] : counted) report_counters(map, place, news);
}

}  // namespace railyard
