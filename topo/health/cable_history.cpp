#include "topo/health/cable_history.h"

#include <algorithm>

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

}  // namespace railyard
