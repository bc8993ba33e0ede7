#include "topo/health/cable_history.h"

#include <fmt/core.h>
#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "topo/model/map_queries.h"

namespace railyard {
namespace {

const Port* far_port(const Cabling& fabric, const Port& port) {
  const std::vector<Port>& ports = fabric.devices[port.peer].ports;
  const auto far = std::ranges::lower_bound(ports, port.peer_port, {}, &Port::number);
  return far != ports.end() && far->number == port.peer_port ? &*far : nullptr;
}

}  // namespace

Cable cable_at(const Cabling& fabric, const Device& device, const Port& port) {
  const Port* far = far_port(fabric, port);
  const CableEnd here{device.guid, port.number, port.guid};
  const CableEnd there{fabric.devices[port.peer].guid, port.peer_port,
                       far != nullptr ? far->guid : Guid{}};
  return {std::min(here, there), std::max(here, there)};
}

bool carries_traffic(const Cabling& fabric, const Port& port) {
  const auto works = [](const Port* end) {
    return end != nullptr && (end->state == PortState::Active || end->state == PortState::Unknown);
  };
  return works(&port) && works(far_port(fabric, port));
}

void forget_quiet_cables(CableHistories& histories, std::int64_t now) {
  std::erase_if(histories, [now](const auto& entry) {
    const CableHistory& history = entry.second;
    const auto quiet = [now](const CounterTrend& trend) {
      return trend.rises.empty() && std::ranges::max(trend.rising_until) <= now &&
             !std::ranges::max(trend.stuck);
    };
    return !history.up && history.losses.empty() && history.damped_until <= now &&
           std::ranges::all_of(history.trends, quiet);
  });
}

CableLocator::CableLocator(const RailMap& map) : map_(&map) {
  for (const Switch& each : map.switches) switches_.emplace(each.guid, &each);
  for (std::size_t node = 0; node < map.nodes.size(); ++node) {
    const std::vector<RailPort>& ports = map.nodes[node].ports;
    for (std::size_t i = 0; i < ports.size(); ++i) {
      if (ports[i].guid != Guid{})
        rail_ports_.try_emplace(ports[i].guid, static_cast<NodeId>(node), i);
    }
  }
}

bool CableLocator::knows(const Cable& cable) const {
  return rail_ports_.contains(cable[0].port_guid) || rail_ports_.contains(cable[1].port_guid) ||
         (switches_.contains(cable[0].device) && switches_.contains(cable[1].device));
}

std::string CableLocator::switch_name(Guid guid) const {
  const auto found = switches_.find(guid);
  return found == switches_.end() ? to_string(guid) : found->second->name;
}

std::string CableLocator::seat(const CableEnd& end) const {
  const auto found = switches_.find(end.device);
  const std::string port = found == switches_.end()
                               ? std::to_string(end.port)
                               : port_word(found->second->port_names, end.port);
  return fmt::format("switch {} port {}", switch_name(end.device), port);
}

std::optional<CablePlace> CableLocator::find(const Cable& cable) const {
  if (!knows(cable)) return std::nullopt;
  const auto tier = [this](const CableEnd& end) {
    if (rail_ports_.contains(end.port_guid)) return 0;
    return switches_.contains(end.device) ? int{switches_.at(end.device)->tier} : 1;
  };
  const bool swapped = tier(cable[1]) < tier(cable[0]);
  const CableEnd& lower = cable[swapped];
  const CableEnd& upper = cable[!swapped];
  const std::string upper_name = switch_name(upper.device);

  CablePlace place;
  std::string lower_text;
  if (const auto found = rail_ports_.find(lower.port_guid); found != rail_ports_.end()) {
    auto [node, position] = found->second;
    const std::vector<RailPort>& ports = map_->at(node).ports;
    for (std::size_t i = position; i < ports.size(); ++i) {
      if (ports[i].guid == lower.port_guid && ports[i].hca_port == lower.port) position = i;
    }
    place.rail_port = {node, position};
    place.where = {.node = map_->at(node).name,
                   .hca = ports[position].hca,
                   .switch_name = upper_name,
                   .port = upper.port};
    lower_text = fmt::format(
        "{} {}", place.where.node,
        place.where.hca.empty() ? map_->at(ports[position].rail).name : place.where.hca);
  } else {
    place.where = {.switch_name = switch_name(lower.device), .port = lower.port};
    place.far_switch = upper_name;
    lower_text = seat(lower);
  }
  place.text = fmt::format("between {} and {}", lower_text, seat(upper));
  return place;
}

namespace {

constexpr std::array<std::string_view, kErrorCounters> kCounterWords{
    "symbol errors",     "link recoveries",       "link downs",     "receive errors",
    "transmit discards", "link integrity errors", "buffer overruns"};
constexpr std::size_t kDiscards = index_of(ErrorCounter::TransmitDiscards);

bool is_saturated(const CounterReading& reading, std::size_t i) {
  return !reading.wide && reading.counts[i] == kSaturatedCounts[i];
}

void expire_trend(CounterTrend& trend, std::int64_t now, const ErrorSettings& settings) {
  std::erase_if(trend.rises,
                [&](const CounterRise& rise) { return rise.at <= now - settings.window_seconds; });
  for (std::int64_t& until : trend.rising_until) {
    // The window may have been shortened since, or the clock set back.
    until = until <= now ? 0 : std::min(until, now + settings.window_seconds);
  }
}

// The watched counters for which `holds` is true at either end.
template <typename Predicate>
std::vector<std::string_view> counters_where(const CableHistory& history,
                                             const ErrorSettings& settings, Predicate holds) {
  std::vector<std::string_view> words;
  for (std::size_t i = 0; i < kErrorCounters; ++i) {
    if (settings.limits[i] != 0 && (holds(history.trends[0], i) || holds(history.trends[1], i))) {
      words.push_back(kCounterWords[i]);
    }
  }
  return words;
}

// The names of one cable's counters, by what they do.
struct CounterNews {
  CounterNews(const CableHistory& history, std::int64_t now, const ErrorSettings& settings) {
    const auto where = [&](auto holds) { return counters_where(history, settings, holds); };
    errors = where([now](const CounterTrend& trend, std::size_t i) {
      return i != kDiscards && (trend.rising_until[i] > now || trend.stuck[i]);
    });
    discards = where([now](const CounterTrend& trend, std::size_t i) {
      return i == kDiscards && trend.rising_until[i] > now;
    });
    stuck = where([](const CounterTrend& trend, std::size_t i) { return trend.stuck[i]; });
    saturated = where([](const CounterTrend& trend, std::size_t i) {
      return trend.last && is_saturated(*trend.last, i);
    });
  }

  std::vector<std::string_view> errors;
  std::vector<std::string_view> discards;
  std::vector<std::string_view> stuck;
  std::vector<std::string_view> saturated;
};

// No count is quoted, so that the map stays the same while the counters run on.
std::vector<Finding> counter_findings(const CablePlace& place, const CounterNews& news) {
  std::vector<Finding> findings;
  const auto add = [&](FindingKind kind, std::string message) {
    Finding& finding = findings.emplace_back(place.where);
    finding.kind = kind;
    finding.message = std::move(message);
  };
  if (!news.errors.empty()) {
    add(FindingKind::LinkErrors,
        fmt::format("{} are rising on the link {}; clean, reseat or replace the cable{}",
                    fmt::join(news.errors, " and "), place.text,
                    news.stuck.empty() ? ""
                                       : ". A counter has reached its maximum, so this stays until "
                                         "you reset both ends with perfquery -R"));
  }
  if (!news.discards.empty()) {
    add(FindingKind::TransmitDiscards,
        fmt::format("transmit discards are rising on the link {}; the cable is not to blame, so "
                    "look for congestion or for traffic to a port that is down",
                    place.text));
  }
  if (findings.empty()) {
    add(FindingKind::SaturatedCounter,
        fmt::format("the count of {} on the link {} is at its maximum and hides new errors; "
                    "reset it at both ends with perfquery -R",
                    fmt::join(news.saturated, " and "), place.text));
  }
  return findings;
}

}  // namespace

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
    const bool saturated = is_saturated(reading, i);
    if (rise.amounts[i] != 0 && settings.limits[i] != 0 &&
        (saturated || total >= settings.limits[i])) {
      trend.rising_until[i] = now + settings.window_seconds;
    }
    trend.stuck[i] = i != kDiscards && saturated && (trend.stuck[i] || trend.rising_until[i] > now);
  }
}

void expire_rises(CableHistories& histories, std::int64_t now, const ErrorSettings& settings) {
  for (auto& [cable, history] : histories) {
    for (CounterTrend& trend : history.trends) expire_trend(trend, now, settings);
  }
}

void report_counters(RailMap& map, const CableHistories& histories, std::int64_t now,
                     const ErrorSettings& settings) {
  std::optional<CableLocator> locator;
  for (const auto& [cable, history] : histories) {
    if (!history.up || history.damped_until > now) continue;
    const CounterNews news(history, now, settings);
    if (news.errors.empty() && news.discards.empty() && news.saturated.empty()) continue;
    if (!locator) locator.emplace(map);
    const std::optional<CablePlace> place = locator->find(cable);
    if (!place) continue;
    for (Finding& finding : counter_findings(*place, news)) {
      if (place->rail_port) {
        const auto [node, port] = *place->rail_port;
        mark_port(map.nodes[index_of(node)].ports[port], finding.kind);
      }
      map.findings.push_back(std::move(finding));
    }
  }
}

namespace {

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

void record_loss(CableHistory& history, std::int64_t now, const FlapSettings& settings) {
  history.losses.push_back(now);
  // A node's reboot raises the counters of a sound link, so they start afresh.
  for (CounterTrend& trend : history.trends) trend.last.reset();
  const bool flaps = history.losses.size() >= settings.limit || history.damped_until > now;
  if (settings.limit != 0 && flaps) history.damped_until = now + settings.window_seconds;
}

// No scan would have found them.
void remove_uncabled_devices(Cabling& fabric) {
  std::vector<std::uint32_t> positions;
  positions.reserve(fabric.devices.size());
  std::uint32_t kept = 0;
  for (const Device& device : fabric.devices)
    positions.push_back(device.ports.empty() ? 0 : kept++);
  std::erase_if(fabric.devices, [](const Device& device) { return device.ports.empty(); });
  for (Device& device : fabric.devices) {
    for (Port& port : device.ports) port.peer = positions[port.peer];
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

std::vector<DampedCable> damped_cables(const RailMap& map, const CableHistories& histories,
                                       std::int64_t now) {
  std::vector<DampedCable> damped;
  std::optional<CableLocator> locator;
  for (const auto& [cable, history] : histories) {
    if (history.damped_until <= now) continue;
    if (!locator) locator.emplace(map);
    const std::optional<CablePlace> place = locator->find(cable);
    if (!place) continue;
    damped.push_back({*place,
                      {Suspect{"", place->where.switch_name, history.damped_until},
                       Suspect{place->where.node, place->far_switch, history.damped_until}}});
  }
  return damped;
}

Finding flapping_cable_finding(const CablePlace& place) {
  Finding finding = place.where;
  finding.kind = FindingKind::FlappingLink;
  finding.message = fmt::format(
      "the link {} keeps going down, and counts as down until it has been steady for FlapWindow; "
      "reseat or replace the cable",
      place.text);
  return finding;
}

Finding flapping_device_finding(const Suspect& suspect, std::size_t links) {
  return {.kind = FindingKind::FlappingLink,
          .message = fmt::format(
              "{} links of {} keep going down together, and count as down until they have been "
              "steady for FlapWindow; find out why it restarts or stops answering",
              links, suspect.node.empty() ? "switch " + suspect.switch_name : suspect.node),
          .node = suspect.node,
          .switch_name = suspect.switch_name};
}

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

}  // namespace

void record_scan(CableHistories& histories, const Cabling& fabric, std::int64_t now,
                 const FlapSettings& settings, const std::unordered_set<Guid>& unseen) {
  const std::vector<Cable> working = working_cables(fabric);
  for (auto& [cable, history] : histories) {
    std::erase_if(history.losses,
                  [&](std::int64_t at) { return at <= now - settings.window_seconds; });
    if (unseen.contains(cable[0].device) || unseen.contains(cable[1].device)) continue;
    if (history.up && !std::binary_search(working.begin(), working.end(), cable)) {
      record_loss(history, now, settings);
    }
    history.up = false;
    // The window may have been shortened since, or the clock set back.
    const std::int64_t latest = settings.limit == 0 ? 0 : now + settings.window_seconds;
    history.damped_until = std::min(history.damped_until, latest);
  }
  for (const Cable& cable : working) histories[cable].up = true;
}

void remove_damped_cables(Cabling& fabric, const CableHistories& histories, std::int64_t now) {
  std::set<std::pair<Guid, std::uint16_t>> ends;
  for (const auto& [cable, history] : histories) {
    if (history.damped_until <= now) continue;
    for (const CableEnd& end : cable) ends.emplace(end.device, end.port);
  }
  for (Device& device : fabric.devices) {
    // Both ends must match: a link that was moved to another port is a new one.
    std::erase_if(device.ports, [&](const Port& port) {
      return ends.contains({device.guid, port.number}) &&
             ends.contains({fabric.devices[port.peer].guid, port.peer_port});
    });
  }
  remove_uncabled_devices(fabric);
}

void report_damped_cables(RailMap& map, const CableHistories& histories, std::int64_t now) {
  const std::vector<DampedCable> damped = damped_cables(map, histories, now);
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
    map.findings.push_back(count == 1 ? flapping_cable_finding(cable.place)
                                      : flapping_device_finding(common, count));
  }
}

}  // namespace railyard
