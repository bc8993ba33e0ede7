// Both ends may tell of a cable, and need not call its ports alike: SONiC sends its ports' aliases,
// and Juniper their numbers.

#include <fmt/core.h>

#include <algorithm>
#include <functional>
#include <map>
#include <set>
#include <unordered_map>
#include <utility>

#include "topo/base/hostlist.h"
#include "topo/base/strings.h"
#include "topo/infer/affinity.h"
#include "topo/source/lldp/network.h"

namespace railyard::lldp {
namespace {

/// The port GUID that RoCE makes of a MAC address, or zero.
Guid guid_of_mac(const std::string& mac) {
  if (mac.empty()) return {};
  const Guid guid = parse_guid(mac.substr(0, 9) + "ff:fe:" + mac.substr(9)).value_or(Guid{});
  return Guid{static_cast<std::uint64_t>(guid) ^ std::uint64_t{2} << 56};
}

bool has_infiniband(const Inventory& inventory) {
  return std::ranges::any_of(inventory.hcas, [](const Hca& hca) {
    return std::ranges::count(hca.ports, LinkLayer::InfiniBand, &HcaPort::link_layer) > 0;
  });
}

/// For each box, whether its Ethernet ports may be compute ports. An outage does not change that.
/// Nodes without GPUs follow those with.
std::vector<bool> hosts_on_roce(const Network& network, const InferSettings& settings) {
  std::vector<bool> on_roce(network.boxes.size(), true);
  bool gpus_on_roce = false;
  bool gpus_on_infiniband = false;
  const auto was_on_roce = [](const Box& box) {
    return box.before != nullptr &&
           std::ranges::any_of(box.before->ports, is_ethernet, &RailPort::rate);
  };
  for (std::size_t i = 0; i < on_roce.size(); ++i) {
    const Box& box = network.boxes[i];
    if (box.inventory == nullptr || box.inventory->gpus.empty()) continue;
    on_roce[i] = !has_infiniband(*box.inventory) || was_on_roce(box) ||
                 computes_on_ethernet(*box.inventory, settings);
    gpus_on_roce = gpus_on_roce || (on_roce[i] && !box.inventory->hcas.empty());
    gpus_on_infiniband = gpus_on_infiniband || !on_roce[i];
  }
  for (std::size_t i = 0; i < on_roce.size() && settings.compute_hcas.empty(); ++i) {
    const Inventory* inventory = network.boxes[i].inventory;
    if (inventory == nullptr || !inventory->gpus.empty()) continue;
    on_roce[i] = has_infiniband(*inventory) ? gpus_on_roce && !gpus_on_infiniband
                                            : gpus_on_roce || !gpus_on_infiniband;
  }
  return on_roce;
}

std::optional<RoceCable> rdma_port_of(const Box& host, const std::string& netdev,
                                      const std::string& mac) {
  for (const RoceCable& cable : host.roce) {
    if (cable.link->netdev == netdev) return cable;
  }
  for (const Hca& hca : host.inventory->hcas) {
    for (const HcaPort& port : hca.ports) {
      const bool by_mac = port.guid != Guid{} && port.guid == guid_of_mac(mac);
      if (port.link_layer != LinkLayer::Ethernet || port.links.size() > 1) continue;
      if (!by_mac && (hca.name != netdev || !port.links.empty())) continue;
      return RoceCable{&hca, &port, port.links.empty() ? nullptr : port.links.data(), port.number};
    }
  }
  return std::nullopt;
}

class Joiner {
 public:
  explicit Joiner(Network& network) : network_(network), of_box_(network.boxes.size()) {}

  /// A host's word comes first, since it is likely to be the newer.
  void run() {
    for (const Sighting& one : network_.sightings) {
      if (network_.is_host(one.from) && !network_.is_host(one.to)) add_from_host(one);
    }
    std::vector<const Sighting*> unmatched;
    for (std::size_t i = 0; i < network_.sightings.size(); ++i) {
      const Sighting& one = network_.sightings[i];
      if (!network_.is_host(one.from) && !confirm(one, true)) unmatched.push_back(&one);
      if (i + 1 < network_.sightings.size() && network_.sightings[i + 1].from == one.from) continue;
      for (const Sighting* rest : std::exchange(unmatched, {})) {
        if (!confirm(*rest, false)) add_from_switch(*rest);
      }
    }
  }

  /// Adds the cables of the previous map that nothing speaks for or against.
  void recall(const RailMap& previous) {
    for (std::uint32_t i = 0; i < network_.boxes.size(); ++i) {
      if (network_.boxes[i].role != Role::Switch) continue;
      switches_.emplace(network_.boxes[i].switch_guid(), i);
    }
    for (std::uint32_t host = 0; host < of_box_.size(); ++host) {
      const Node* before = network_.boxes[host].before;
      if (before == nullptr) continue;
      for (const RailPort& port : before->ports) {
        if (port.leaf && is_ethernet(port.rate)) recall(host, port, previous.at(*port.leaf));
      }
    }
  }

 private:
  void add(Link link) {
    if (link.roce && link.roce->link != nullptr) {
      link.near_port = link.roce->link->netdev;
      if (link.roce->link->gbps > 0) link.gbps = link.roce->link->gbps;
    }
    if (link.roce && link.gbps == 0 && link.roce->port->links.size() < 2) {
      link.gbps = link.roce->port->gbps;
    }
    of_box_[link.near].push_back(network_.links.size());
    network_.links.push_back(std::move(link));
  }

  Link host_link(std::uint32_t host, const std::string& netdev, const std::string& mac) const {
    const Box& box = network_.boxes[host];
    Link link{.near = host, .near_port = netdev, .stale = box.unreachable};
    if (box.inventory != nullptr) link.roce = rdma_port_of(box, netdev, mac);
    return link;
  }

  bool has_link(std::uint32_t host, const std::function<bool(const Link&)>& matches) const {
    return std::ranges::any_of(of_box_[host], [&](auto i) { return matches(network_.links[i]); });
  }

  void add_from_host(const Sighting& one) {
    const LldpEntry& entry = *one.entry;
    // A VLAN's interface hears the same neighbor as the one below it.
    const auto is_below = [&](const Link& link) {
      return link.far == one.to && link.far_port == entry.neighbor.port &&
             entry.local_port.starts_with(link.near_port + ".");
    };
    if (has_link(one.from, is_below)) return;
    Link link = host_link(one.from, entry.local_port, "");
    link.far = one.to;
    link.far_port = entry.neighbor.port;
    link.gbps = entry.gbps;
    taken_.emplace(one.to, link.far_port);
    awaited_[{one.to, one.from}].push_back(network_.links.size());
    add(std::move(link));
  }

  /// Matches a switch's sighting with a link that the other end has told of.
  bool confirm(const Sighting& one, bool by_name) {
    const auto awaited = awaited_.find({one.from, one.to});
    if (awaited == awaited_.end()) return false;
    const LldpEntry& entry = *one.entry;
    const auto match = std::ranges::find_if(awaited->second, [&](std::size_t i) {
      const Link& link = network_.links[i];
      return !by_name || link.far_port == entry.local_port || link.near_port == entry.neighbor.port;
    });
    if (match == awaited->second.end()) return false;
    Link& link = network_.links[*match];
    awaited->second.erase(match);
    if (link.gbps == 0) link.gbps = entry.gbps;
    if (entry.bond != 0) link.bond = std::to_string(entry.bond);
    const Box& near = network_.boxes[link.near];
    if (near.role == Role::Switch) link.far_port = entry.local_port;
    if (near.inventory != nullptr && near.roce.empty() && !link.roce) {
      link.roce = rdma_port_of(near, link.near_port, entry.port_mac);
    }
    return true;
  }

  /// A name that several hosts share, such as localhost, names none of them.
  std::uint32_t host_heard_in(const Sighting& one) {
    const Box& box = network_.boxes[one.to];
    if (box.namesake == kNone || box.table != nullptr || box.inventory != nullptr) return one.to;
    const auto [entry, added] = unnamed_.try_emplace(one.entry->neighbor.chassis, of_box_.size());
    if (added) {
      network_.boxes.push_back({.name = "(" + box.name + ")" + entry->first, .role = Role::Host});
      of_box_.emplace_back();
    }
    return entry->second;
  }

  void add_from_switch(const Sighting& one) {
    const LldpEntry& entry = *one.entry;
    if (taken_.contains({one.from, entry.local_port})) return;
    if (!network_.is_host(one.to)) {
      awaited_[{one.to, one.from}].push_back(network_.links.size());
      return add({one.from, one.to, entry.local_port, entry.neighbor.port, entry.gbps});
    }
    const std::uint32_t host = host_heard_in(one);
    if (of_box_[host].size() >= kMaxLldpNeighbors) return;
    Link link = host_link(host, entry.neighbor.port, entry.port_mac);
    const EthernetLink* own = link.roce ? link.roce->link : nullptr;
    const auto is_same = [&](const Link& other) {
      return other.near_port == (own != nullptr ? own->netdev : link.near_port);
    };
    if ((own != nullptr && !own->up) || has_link(host, is_same)) return;
    link.far = one.from;
    link.far_port = entry.local_port;
    link.gbps = entry.gbps;
    if (entry.bond != 0) link.bond = std::to_string(entry.bond);
    add(std::move(link));
  }

  void recall(std::uint32_t host, const RailPort& port, const Switch& leaf) {
    const auto is_same = [&](const Link& link) {
      return link.device() == port.hca && (!link.roce || link.roce->number == port.hca_port);
    };
    if (has_link(host, is_same)) return;
    const Box& box = network_.boxes[host];
    const auto cable = std::ranges::find_if(box.roce, [&](const RoceCable& one) {
      return one.hca->name == port.hca && one.number == port.hca_port;
    });
    const auto known = switches_.find(leaf.guid);
    Link link{.near = host, .near_port = port.hca, .gbps = gbps(port.rate), .stale = true};
    if (cable != box.roce.end()) {
      if (!cable->link->up) return;
      link.roce = *cable;
    } else if (!box.roce.empty() || box.table != nullptr || port.health == Health::Down ||
               (known != switches_.end() && network_.boxes[known->second].table != nullptr)) {
      return;
    } else {
      link.recalled = &port;
    }
    if (known == switches_.end()) {
      switches_.emplace(leaf.guid, network_.boxes.size());
      network_.boxes.push_back({.name = leaf.name, .role = Role::Switch, .guid = leaf.guid});
    }
    link.far = switches_.at(leaf.guid);
    link.far_port = port_word(leaf.port_names, port.leaf_port);
    add(std::move(link));
  }

  Network& network_;
  /// Positions in Network::links, by their near ends.
  std::vector<std::vector<std::size_t>> of_box_;
  /// By far and near box, the links of which the far one has not told yet.
  std::map<std::pair<std::uint32_t, std::uint32_t>, std::vector<std::size_t>> awaited_;
  /// The switches' ports that hosts claim.
  std::set<std::pair<std::uint32_t, std::string>> taken_;
  std::unordered_map<Guid, std::uint32_t> switches_;
  /// By chassis id.
  std::unordered_map<std::string, std::uint32_t> unnamed_;
};

/// No finding tells of a node that is not in the map, or whose leaves' tables speak for it.
void warn_of_unheard_nodes(Network& network, const std::vector<bool>& on_roce) {
  const std::vector<bool> cabled = cabled_boxes(network);
  std::map<std::string, std::vector<std::string>> by_cause;
  for (std::size_t i = 0; i < cabled.size(); ++i) {
    const Box& box = network.boxes[i];
    if (box.roce.empty() || !on_roce[i]) continue;
    const std::string& problem = box.inventory->lldp_problem;
    if (problem.empty() && (cabled[i] || box.before != nullptr)) continue;
    by_cause[problem.empty()
                 ? "the table is empty; see that the links are up and that the switches run LLDP"
                 : problem]
        .push_back(box.name);
  }
  for (const auto& [cause, names] : by_cause) {
    network.warnings.push_back(printable(fmt::format(
        "the RoCE ports of {} have no LLDP neighbor: {}", compress_hostlist(names), cause)));
  }
}

/// A node's inventory tells which of its interfaces can do RDMA, unless it names no interface.
void judge_by_inventories(Network& network, const InferSettings& settings) {
  const std::vector<bool> on_roce = hosts_on_roce(network, settings);
  warn_of_unheard_nodes(network, on_roce);
  std::vector<bool> tied(network.boxes.size());
  for (const Link& link : network.links) tied[link.near] = tied[link.near] || link.roce;
  std::set<std::string> untied;
  for (Link& link : network.links) {
    const Box& box = network.boxes[link.near];
    if (box.inventory == nullptr || link.recalled != nullptr) continue;
    link.compute = on_roce[link.near] && (link.roce || (box.roce.empty() && !tied[link.near]));
    if (link.compute && !link.roce) untied.insert(box.name);
  }
  if (untied.empty()) return;
  std::vector<std::string> names(untied.begin(), untied.end());
  std::ranges::sort(names, natural_less);
  network.warnings.push_back(printable(
      fmt::format("the inventories of {} name no network interface, so their GPUs are not paired "
                  "with rails; save them again",
                  compress_hostlist(names))));
}

}  // namespace

void join_sightings(Network& network, const InferInput& input) {
  Joiner joiner(network);
  joiner.run();
  if (input.previous != nullptr) joiner.recall(*input.previous);
  judge_by_inventories(network, input.settings);
}

}  // namespace railyard::lldp
