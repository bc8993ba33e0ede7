// From what the boxes have heard to their cables.

#include <fmt/core.h>

#include <utility>

#include "topo/base/error.h"
#include "topo/base/hostlist.h"
#include "topo/base/strings.h"
#include "topo/infer/lldp.h"
#include "topo/infer/survey.h"

namespace railyard {
namespace inference {
namespace {

// Links. Both ends may tell of a cable, and need not call its ports alike: SONiC sends its ports'
// aliases, and Juniper their numbers.

/// A cable from a host or a switch to a switch.
struct Link {
  std::uint32_t near = 0;
  std::uint32_t far = 0;
  std::string near_port;
  std::string far_port;
  double gbps = 0;
  /// The rest is for a host's cable. This is its RDMA port, where the inventory tells.
  std::optional<RoceCable> roce;
  /// The same for cables that are known to be bonded, and otherwise empty.
  std::string bond;

  const std::string& device() const { return roce ? roce->hca->name : near_port; }
};

/// The port GUID that RoCE makes of a MAC address, or zero.
Guid guid_of_mac(const std::string& mac) {
  if (mac.empty()) return {};
  const Guid guid = parse_guid(mac.substr(0, 9) + "ff:fe:" + mac.substr(9)).value_or(Guid{});
  return Guid{static_cast<std::uint64_t>(guid) ^ std::uint64_t{2} << 56};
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
  explicit Joiner(Network& network)
      : network_(network),
        of_box_(network.boxes.size()),
        awaited_(of_box_.size()),
        taken_(of_box_.size()) {}

  /// A host's word comes first, since it is likely to be the newer.
  std::vector<Link> run() && {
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
    return std::move(links_);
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
    of_box_[link.near].push_back(links_.size());
    links_.push_back(std::move(link));
  }

  Link host_link(std::uint32_t host, const std::string& netdev, const std::string& mac) const {
    const Box& box = network_.boxes[host];
    Link link{.near = host, .near_port = netdev};
    if (box.inventory != nullptr) link.roce = rdma_port_of(box, netdev, mac);
    return link;
  }

  bool has_link(std::uint32_t host, const std::function<bool(const Link&)>& matches) const {
    return std::ranges::any_of(of_box_[host], [&](auto i) { return matches(links_[i]); });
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
    taken_[one.to].insert(entry.neighbor.port);
    awaited_[one.to][one.from].push_back(links_.size());
    add(std::move(link));
  }

  /// Matches a switch's sighting with a link that the other end has told of.
  bool confirm(const Sighting& one, bool by_name) {
    const auto awaited = awaited_[one.from].find(one.to);
    if (awaited == awaited_[one.from].end()) return false;
    const LldpEntry& entry = *one.entry;
    const auto match = std::ranges::find_if(awaited->second, [&](std::size_t i) {
      const Link& link = links_[i];
      return !by_name || link.far_port == entry.local_port || link.near_port == entry.neighbor.port;
    });
    if (match == awaited->second.end()) return false;
    Link& link = links_[*match];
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

  void add_from_switch(const Sighting& one) {
    const LldpEntry& entry = *one.entry;
    if (taken_[one.from].contains(entry.local_port)) return;
    if (!network_.is_host(one.to)) {
      awaited_[one.to][one.from].push_back(links_.size());
      return add({one.from, one.to, entry.local_port, entry.neighbor.port, entry.gbps});
    }
    const std::uint32_t host = one.to;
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

  Network& network_;
  std::vector<Link> links_;
  /// Positions in links_, by their near ends.
  std::vector<std::vector<std::size_t>> of_box_;
  /// By far and near box, the links of which the far one has not told yet.
  std::vector<std::map<std::uint32_t, std::vector<std::size_t>>> awaited_;
  /// By switch, its ports that hosts claim.
  std::vector<std::set<std::string_view>> taken_;
};

/// The rate in a name such as 400GE1/0/1, HundredGigE0/0/1 or Te1/1, or 0. A breakout such as
/// 400GE1/0/1:2 has an unknown share of it.
double gbps_in_port_name(std::string_view name) {
  static const std::map<std::string, double> rates{{"eighthundred", 800},
                                                   {"eh", 800},
                                                   {"fourhundred", 400},
                                                   {"fou", 400},
                                                   {"fh", 400},
                                                   {"fhge", 400},
                                                   {"twohundred", 200},
                                                   {"th", 200},
                                                   {"hundred", 100},
                                                   {"hu", 100},
                                                   {"hge", 100},
                                                   {"fifty", 50},
                                                   {"forty", 40},
                                                   {"fo", 40},
                                                   {"fge", 40},
                                                   {"twentyfive", 25},
                                                   {"twe", 25},
                                                   {"wge", 25},
                                                   {"ten", 10},
                                                   {"te", 10},
                                                   {"xe", 10},
                                                   {"x", 10},
                                                   {"gi", 1},
                                                   {"", 1}};
  const std::size_t letters = name.find_first_not_of("0123456789");
  if (name.find('/') == name.npos || name.find(':') != name.npos) return 0;
  std::string word =
      to_lower(name.substr(letters, name.find_first_of("0123456789", letters) - letters));
  std::erase(word, '-');
  const std::size_t unit = word == "ge" || word == "xge" ? word.size() - 2 : word.find("gig");
  if (letters > 0) {
    return unit == 0 || word == "g" ? parse_number<double>(name.substr(0, letters)).value_or(0) : 0;
  }
  return word.empty() ? 0 : value_or_empty(rates, word.substr(0, unit));
}

/// A port's name gives its best rate, so where other such ports state theirs, the usual one counts.
void take_rates_from_port_names(std::vector<Link>& links) {
  if (std::ranges::count(links, 0, &Link::gbps) == 0) return;
  std::map<double, Tally<double>> stated;
  std::vector<std::pair<Link*, double>> unrated;
  for (Link& link : links) {
    const double named = gbps_in_port_name(link.far_port);
    if (named == 0) continue;
    if (link.gbps == 0) unrated.emplace_back(&link, named);
    if (link.gbps > 0) stated[named].add(link.gbps);
  }
  for (const auto& [link, named] : unrated) {
    // One stated rate may be that of a slow link.
    link->gbps = stated[named].total() > 1 ? stated[named].winner() : named;
  }
}

/// No finding tells of a node that is not in the map, or whose leaves' tables speak for it.
void warn_of_inventories(Network& network, const std::vector<Link>& links,
                         const InferInput& input) {
  std::vector<bool> cabled(network.boxes.size());
  std::vector<bool> tied(network.boxes.size());
  for (const Link& link : links) {
    cabled[link.near] = true;
    if (link.roce) tied[link.near] = true;
  }
  // Most sites have nothing to warn of, and are spared the question.
  std::vector<bool> allowed;
  const auto is_on_roce = [&](const Box& box) -> bool {
    if (allowed.empty()) allowed = may_compute_on_ethernet(input);
    return allowed[box.inventory - input.inventories.data()];
  };
  std::map<std::string, std::vector<std::string>> unheard;
  std::vector<std::string> untied;
  for (std::size_t i = 0; i < network.boxes.size(); ++i) {
    const Box& box = network.boxes[i];
    if (box.inventory == nullptr) continue;
    const std::string& problem = box.inventory->lldp_problem;
    if (box.roce.empty()) {
      if (cabled[i] && !tied[i] && is_on_roce(box)) untied.push_back(box.name);
    } else if ((!problem.empty() || (!cabled[i] && !box.was_scanned)) && is_on_roce(box)) {
      unheard[problem.empty()
                  ? "the table is empty; see that the links are up and that the switches run LLDP"
                  : problem]
          .push_back(box.name);
    }
  }
  for (const auto& [cause, names] : unheard) {
    network.warnings.push_back(printable(fmt::format(
        "the RoCE ports of {} have no LLDP neighbor: {}", compress_hostlist(names), cause)));
  }
  if (untied.empty()) return;
  std::ranges::sort(untied, natural_less);
  network.warnings.push_back(printable(
      fmt::format("the inventories of {} name no network interface, so their GPUs are not paired "
                  "with rails; save them again",
                  compress_hostlist(untied))));
}

// Devices and port numbers

Guid card_of(const Link& link) {
  if (link.roce) return card_guid(*link.roce->hca);
  return link.bond.empty() ? card_guid(link.near_port) : guid_for_name("bond " + link.bond);
}

class CablingWriter {
 public:
  explicit CablingWriter(const Network& network)
      : network_(network), devices_(network.boxes.size(), kNone) {}

  Cabling write(const std::vector<Link>& links) && {
    fabric_.devices.reserve(std::min(links.size() + 1, kMaxDevices));
    for (const Link& link : links) {
      const std::uint32_t far = switch_for(link.far);
      Port near{.rate = ethernet_rate(link.gbps), .state = PortState::Active};
      near.peer = far;
      near.peer_port = name_port(fabric_.devices[far], link.far_port);
      const bool of_host = network_.is_host(link.near);
      const std::uint32_t own = of_host ? adapter_for(link, near) : switch_for(link.near);
      if (!of_host) near.number = name_port(fabric_.devices[own], link.near_port);
      add_cable(fabric_, own, near);
    }
    return std::move(fabric_);
  }

 private:
  std::uint32_t switch_for(std::uint32_t position) {
    if (devices_[position] != kNone) return devices_[position];
    const Box& box = network_.boxes[position];
    return devices_[position] = add_device(fabric_, {.guid = box.switch_guid(),
                                                     .description = box.switch_name(),
                                                     .ethernet = true,
                                                     .partly_known = box.table == nullptr});
  }

  /// Gives `port` its number and GUID. The cables of a bond are planes of one port.
  std::uint32_t adapter_for(const Link& link, Port& port) {
    const std::string& host = network_.boxes[link.near].name;
    port.number = 1;
    port.guid = interface_guid(host, link.near_port);
    if (link.roce) {
      port.number = link.roce->number;
      if (link.roce->guid() != Guid{}) port.guid = link.roce->guid();
    }
    return add_device(fabric_, {.kind = DeviceKind::Adapter,
                                .guid = adapter_guid(host, link.device(), port.number),
                                .system_guid = card_of(link),
                                .description = host + " " + link.device(),
                                .ethernet = true,
                                .partly_known = network_.boxes[link.near].table == nullptr,
                                .port_names = {{port.number, link.near_port}}});
  }

  const Network& network_;
  Cabling fabric_;
  /// By box, a position in the fabric's devices.
  std::vector<std::uint32_t> devices_;
};

}  // namespace

std::uint16_t number_of_port(std::string_view name) {
  // This leaves room for clashes.
  constexpr std::uint32_t kPortNumbers = 50'000;
  std::string digits(name);
  std::ranges::replace_if(
      digits, [](char c) { return c < '0' || c > '9'; }, ' ');
  const std::vector<std::string_view> runs = split(digits, " ");
  if (runs.empty() || runs.size() > 3) return index_of(guid_for_name(name)) % kPortNumbers;
  std::uint64_t number = 0;
  for (const std::string_view run : runs) {
    number = number * 100 + parse_number<std::uint32_t>(run).value_or(0);
  }
  return number % kPortNumbers;
}

std::uint16_t name_port(Device& device, const std::string& name) {
  if (device.ports.size() >= kMaxLldpNeighbors) {
    throw InputError(printable(fmt::format("the switch {} has more than {} cables",
                                           device.description, kMaxLldpNeighbors)));
  }
  std::uint16_t number = number_of_port(name);
  while (find_port(device, number) != nullptr) ++number;
  std::vector<PortName>& names = device.port_names;
  names.insert(std::ranges::lower_bound(names, number, {}, &PortName::number), {number, name});
  return number;
}

Guid adapter_guid(const std::string& host, const std::string& device, std::uint16_t port) {
  return guid_for_name(fmt::format("{} {}:{}", host, device, port));
}

Guid card_guid(const Hca& hca) {
  const std::string& bus_id = hca.physical_function.empty() ? hca.bus_id : hca.physical_function;
  return guid_for_name(bus_id.empty() ? hca.name : bus_id.substr(0, bus_id.rfind('.')));
}

// Such as ens1f0np0 and ens1f1np1, eth_r0_p0 and eth_r0_p1, or rail0a and rail0b.
Guid card_guid(std::string netdev) {
  const auto is_digit = [](char c) { return c >= '0' && c <= '9'; };
  for (const std::string_view mark : {"np", "d", "f", "plane", "p", ""}) {
    const std::size_t length = mark.size() + 1;
    if (netdev.size() <= length || netdev.compare(netdev.size() - length, mark.size(), mark) != 0) {
      continue;
    }
    if (mark.empty() ? netdev.back() < 'a' || netdev.back() > 'd' : !is_digit(netdev.back()))
      continue;
    const std::size_t last = netdev.find_last_not_of("_-", netdev.size() - length - 1);
    if (last != std::string::npos && is_digit(netdev[last])) netdev.resize(last + 1);
  }
  return guid_for_name(netdev);
}

}  // namespace inference

EthernetScan scan_ethernet(std::span<const LldpTable> tables, const InferInput& input) {
  if (tables.empty() && std::ranges::none_of(input.inventories, has_ethernet_links)) return {};
  inference::Network network = inference::gather_sightings(tables, input);
  std::vector<inference::Link> links = inference::Joiner(network).run();
  inference::take_rates_from_port_names(links);
  inference::warn_of_inventories(network, links, input);
  return {inference::CablingWriter(network).write(links), std::move(network.warnings)};
}

bool is_usual_port_name(std::string_view name) {
  static const std::set<std::string> usual{
      "a",     "b",        "bond", "d",    "em",   "en", "eno",        "enp",  "ens", "et",
      "eth",   "ethernet", "etp",  "f",    "ge",   "ma", "management", "mgmt", "np",  "p",
      "plane", "r",        "rail", "rdma", "roce", "s",  "swp",        "v",    "xe"};
  if (inference::gbps_in_port_name(name) > 0) {
    return name.find_first_not_of("0123456789/", name.find('/')) == name.npos &&
           name.find_last_not_of("0123456789/") <
               name.find_first_of("0123456789", name.find_first_not_of("0123456789"));
  }
  return name.find(':') == name.npos && std::ranges::count(name, '.') < 2 &&
         std::ranges::all_of(inference::words_in(name),
                             [](const std::string& word) { return usual.contains(word); });
}

std::unordered_set<std::string> lldp_switch_names(std::span<const LldpTable> tables,
                                                  const InferInput& input) {
  const inference::Network network = inference::gather_sightings(tables, input);
  std::unordered_set<std::string> names;
  for (const inference::Sighting& one : network.sightings) {
    if (!network.is_host(one.to)) names.insert(one.entry->neighbor.name);
    if (!network.is_host(one.from)) names.insert(network.boxes[one.from].name);
  }
  return names;
}

}  // namespace railyard
