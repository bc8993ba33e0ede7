#include "topo/infer/positions.h"

#include <algorithm>

#include "topo/base/strings.h"
#include "topo/infer/compute.h"
#include "topo/infer/ethernet.h"
#include "topo/model/inventory_queries.h"

namespace railyard::inference {
namespace {

bool has_bus_id(const HostPort& port) {
  return port.inventoried != nullptr && !port.inventoried->bus_id.empty();
}

bool precedes_by_name(const HostPort& a, const HostPort& b) {
  if (a.hca != b.hca) return natural_less(device_name(a.hca), device_name(b.hca));
  return std::pair(a.hca_port, a.guid) < std::pair(b.hca_port, b.guid);
}

bool precedes_on_bus(const HostPort& a, const HostPort& b) {
  const int order = a.inventoried->bus_id.compare(b.inventoried->bus_id);
  return order == 0 ? precedes_by_name(a, b) : order < 0;
}

/// The rail of the port's leaf, if that serves just one.
std::uint32_t sole_rail(const std::vector<std::uint32_t>& leaves, const HostPort& port) {
  if (std::ranges::count(leaves, port.leaf) != 1) return kNone;
  return static_cast<std::uint32_t>(std::ranges::find(leaves, port.leaf) - leaves.begin());
}

bool is_taken(const Host& host, std::uint32_t position) {
  return host.port_at(position) != nullptr;
}

/// Gives each port that has no position the one that `suggest` names, if that is free.
template <typename Suggest>
void take_suggestions(Host& host, const Suggest& suggest) {
  for (HostPort& port : host.ports) {
    if (port.position != kNone) continue;
    const std::uint32_t position = suggest(port);
    if (position != kNone && !is_taken(host, position)) port.position = position;
  }
}

/// Gives each port that has no position a free one: that of its leaf if it can.
void take_free_positions(Host& host, const std::vector<std::uint32_t>& leaves) {
  for (const bool any_leaf : {false, true}) {
    take_suggestions(host, [&](const HostPort& port) {
      for (std::uint32_t rail = 0; rail < leaves.size(); ++rail) {
        if ((any_leaf || leaves[rail] == port.leaf) && !is_taken(host, rail)) return rail;
      }
      return kNone;
    });
  }
}

std::size_t count_astray(const Host& host, const std::vector<std::uint32_t>& leaves) {
  return std::ranges::count_if(
      host.ports, [&](const HostPort& port) { return leaves[port.position] != port.leaf; });
}

bool follows_leaves(const std::vector<HostPort>& ports, const std::vector<std::uint32_t>& leaves) {
  std::uint32_t least = 0;
  for (const HostPort& port : ports) {
    const std::uint32_t rail = sole_rail(leaves, port);
    if (rail == kNone || rail < least) return false;
    least = rail + 1;
  }
  return true;
}

/// One that is up is stale if its neighbor is silent, and cannot be a rail if it has another.
HostPort spare_roce_port(const RoceCable& cable) {
  const bool silent = cable.link->up && !cable.link->neighbor;
  return {.hca = cable.hca->name,
          .guid = cable.guid(),
          .inventoried = cable.hca,
          .hca_port = cable.number,
          .rate = ethernet_rate(cable.link->gbps),
          .state = silent ? PortState::Active : PortState::Down,
          .stale = silent};
}

/// The inventory's ports of the host's link layer that it does not use yet.
std::vector<HostPort> spare_ports(const Host& host, const InferSettings& settings) {
  std::vector<HostPort> spares;
  if (host.inventory == nullptr) return spares;
  if (host.ethernet) {
    for (const RoceCable& cable : roce_cables(*host.inventory))
      spares.push_back(spare_roce_port(cable));
  }
  for (const Hca& hca : host.inventory->hcas) {
    for (const HcaPort& port : hca.ports) {
      if (host.ethernet || port.link_layer == LinkLayer::Ethernet) continue;
      spares.push_back(
          {.hca = hca.name, .guid = port.guid, .inventoried = &hca, .hca_port = port.number});
    }
  }
  std::erase_if(spares, [&](const HostPort& spare) {
    return !may_compute(spare.hca, spare.hca_port, settings) ||
           std::ranges::any_of(host.ports, [&](const HostPort& own) {
             return own.hca == spare.hca && own.hca_port == spare.hca_port;
           });
  });
  return spares;
}

HostPort port_for_gap(const Host& host, std::uint32_t position, const PositionGuide& guide,
                      const InferSettings& settings) {
  const std::vector<HostPort> spares = spare_ports(host, settings);
  for (const auto judge : {&PositionGuide::by_bus_id, &PositionGuide::by_name}) {
    for (const HostPort& spare : spares) {
      if ((guide.*judge)(spare) == position) return spare;
    }
  }
  for (const HostPort& spare : spares) {
    const bool is_new = guide.by_name(spare) == kNone;
    if (spare.stale && is_new && is_missed_by_a_gpu(host, *spare.inventoried)) return spare;
  }
  if (host.inventory != nullptr) {
    const bool only_choice = spares.size() == 1 && host.ports.size() + 1 == guide.rails();
    return only_choice ? spares.front() : HostPort{};
  }
  const auto [name, number] = guide.usual_device(position);
  for (const HostPort& own : host.ports) {
    if (device_name(own.hca) == device_name(name) && own.hca_port == number) return {};
  }
  return {.hca = name, .hca_port = number};
}

}  // namespace

bool has_device_order(const Host& host) {
  return std::ranges::none_of(host.ports, [](const HostPort& port) { return port.hca.empty(); });
}

bool has_mixed_names(const Host& host) {
  if (std::ranges::all_of(host.ports, has_bus_id)) return false;
  const std::string first = name_stem(device_name(host.ports.front().hca));
  return std::ranges::any_of(
      host.ports, [&](const HostPort& port) { return name_stem(device_name(port.hca)) != first; });
}

void sort_ports(Host& host) {
  const auto precedes =
      std::ranges::all_of(host.ports, has_bus_id) ? precedes_on_bus : precedes_by_name;
  std::sort(host.ports.begin(), host.ports.end(), precedes);
  if (host.ethernet && host.planes > 1) gather_planes(host);
}

void PositionGuide::learn(const Host& host) {
  for (const HostPort& port : host.ports) {
    if (port.position == kNone || port.hca.empty()) continue;
    by_name_[{device_name(port.hca), port.hca_port}].add(port.position);
    names_[port.position].add({port.hca, port.hca_port});
    if (has_bus_id(port)) by_bus_id_[{port.inventoried->bus_id, port.hca_port}].add(port.position);
  }
}

std::uint32_t PositionGuide::by_bus_id(const HostPort& port) const {
  if (!has_bus_id(port)) return kNone;
  const auto votes = by_bus_id_.find({port.inventoried->bus_id, port.hca_port});
  return votes == by_bus_id_.end() ? kNone : votes->second.winner();
}

std::uint32_t PositionGuide::by_name(const HostPort& port) const {
  const auto votes = by_name_.find({device_name(port.hca), port.hca_port});
  return votes == by_name_.end() ? kNone : votes->second.winner();
}

std::size_t PositionGuide::namesakes(const HostPort& port) const {
  const auto votes = by_name_.find({device_name(port.hca), port.hca_port});
  return votes == by_name_.end() ? 0 : votes->second.total();
}

std::pair<std::string, std::uint16_t> PositionGuide::usual_device(std::uint32_t position) const {
  return names_[position].winner({"", 1});
}

void place_ports(Host& host, const std::vector<std::uint32_t>& leaves, const PositionGuide& group,
                 const PositionGuide& everyone) {
  const auto by_leaf = [&](const HostPort& port) { return sole_rail(leaves, port); };
  take_suggestions(host, [&](const HostPort& port) { return group.by_bus_id(port); });
  // When an HCA drops off the bus, the names of the later ones shift.
  if (!has_device_order(host) || follows_leaves(host.ports, leaves)) {
    take_suggestions(host, by_leaf);
  }
  take_suggestions(host, [&](const HostPort& port) { return group.by_name(port); });
  take_suggestions(host, [&](const HostPort& port) { return everyone.by_bus_id(port); });
  take_suggestions(host, [&](const HostPort& port) { return everyone.by_name(port); });
  take_free_positions(host, leaves);
}

bool is_on_its_leaves(const Host& host, const std::vector<std::uint32_t>& leaves) {
  return count_astray(host, leaves) == 0;
}

bool number_by_leaves(Host& host, const std::vector<std::uint32_t>& leaves) {
  std::vector<std::uint32_t> rails;
  rails.reserve(host.ports.size());
  for (const HostPort& port : host.ports) rails.push_back(sole_rail(leaves, port));
  const IdSet distinct = to_id_set(rails);
  if (distinct.size() != rails.size() || contains(distinct, kNone)) return false;
  for (std::size_t i = 0; i < rails.size(); ++i) host.ports[i].position = rails[i];
  return true;
}

void excuse_odd_names(Host& host, const std::vector<std::uint32_t>& leaves,
                      const PositionGuide& group, std::size_t hosts) {
  if (std::ranges::all_of(host.ports, has_bus_id)) return;
  const auto is_odd = [&](const HostPort& port) { return 2 * group.namesakes(port) <= hosts; };
  const std::size_t odd = std::ranges::count_if(host.ports, is_odd);
  if (odd == 0 || 2 * odd > host.ports.size()) return;
  Host trial = host;
  for (HostPort& port : trial.ports) port.position = kNone;
  take_suggestions(
      trial, [&](const HostPort& port) { return is_odd(port) ? kNone : group.by_name(port); });
  take_free_positions(trial, leaves);
  if (count_astray(trial, leaves) < count_astray(host, leaves)) host = std::move(trial);
}

void excuse_bus_order(Host& host, const std::vector<std::uint32_t>& leaves) {
  if (host.inventory == nullptr || is_on_its_leaves(host, leaves)) return;
  std::vector<HostPort> by_name = host.ports;
  std::sort(by_name.begin(), by_name.end(), precedes_by_name);
  if (follows_leaves(by_name, leaves)) number_by_leaves(host, leaves);
}

void fill_gaps(Host& host, std::uint32_t rails, const PositionGuide& group,
               const PositionGuide& everyone, const InferSettings& settings) {
  for (std::uint32_t rail = 0; rail < rails && host.ports.size() < rails; ++rail) {
    if (is_taken(host, rail)) continue;
    HostPort port = port_for_gap(host, rail, group, settings);
    if (port.hca.empty()) port = port_for_gap(host, rail, everyone, settings);
    port.position = rail;
    host.ports.push_back(std::move(port));
  }
}

}  // namespace railyard::inference
