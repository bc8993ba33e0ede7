#include "topo/health/cable_locator.h"

#include <fmt/core.h>

#include <algorithm>

namespace railyard {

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

}  // namespace railyard
