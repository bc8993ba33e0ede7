#include "topo/health/hold_back.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <unordered_set>

namespace railyard {
namespace {

// Scans agree despite a few nodes that boot or halt in between.
constexpr double kAgreementPercent = 5;

}  // namespace

double lost_percent(const RailMap& map, const Cabling& fabric,
                    const std::unordered_set<Guid>& excused) {
  std::unordered_set<Guid> working_ports;
  std::map<std::pair<Guid, Guid>, std::size_t> trunk_cables;
  for (const Device& device : fabric.devices) {
    for (const Port& port : device.ports) {
      const Device& peer = fabric.devices[port.peer];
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

}  // namespace railyard
