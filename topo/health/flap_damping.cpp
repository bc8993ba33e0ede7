#include "topo/health/flap_damping.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "topo/health/cable_locator.h"

namespace railyard {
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
