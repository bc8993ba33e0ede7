// How many compute ports and planes each host should have: whether one with fewer ports than others
// is of another type, or has lost links.

#include <algorithm>
#include <map>
#include <set>

#include "topo/base/error.h"
#include "topo/infer/affinity.h"
#include "topo/infer/classify.h"
#include "topo/infer/survey.h"
#include "topo/model/inventory.h"

namespace railyard::inference {
namespace {

// Widths

/// So many hosts that are alike are a design, and not a fault that each happens to have.
constexpr std::size_t kLeastAlike = 3;
/// In a large fabric, up to one host in so many may have lost the same link by chance.
constexpr std::size_t kHostsForALostLink = 20;
/// Missing leaves may leave most nodes short. The full width counts while one node in so many has
/// it, and it is at most half as much again.
constexpr std::size_t kNodesForAWholeOne = 8;
/// A node may have one spare port for so many rails, and still be of the same type.
constexpr std::size_t kRailsForASpare = 4;

struct Candidate {
  Host* host = nullptr;
  std::size_t ports = 0;
  /// The hosts with as many ports on the same leaves, itself included.
  std::size_t twins = 0;
  /// The hosts with the same kind of name and the same devices, itself included. Those on wider
  /// hosts' leaves are another series than those on their own.
  std::size_t series = 0;
};

using Candidates = std::vector<Candidate>;

std::optional<std::size_t> inventoried_gpus(const Host& host) {
  return host.inventory == nullptr ? std::nullopt : std::optional(host.inventory->gpus.size());
}

/// By switch, the most ports that a host on it has.
std::vector<std::size_t> most_ports_on(const std::vector<Host>& hosts, const Wiring& wiring) {
  std::vector<std::size_t> most(wiring.size());
  for (const Host& host : hosts) {
    for (const HostPort& port : host.ports)
      most[port.leaf] = std::max(most[port.leaf], host.ports.size());
  }
  return most;
}

std::string series_key(const Host& host, const std::vector<std::size_t>& most_ports) {
  std::size_t devices = most_ports[host.ports.front().leaf] > host.ports.size() ? 1 : 0;
  for (const HostPort& port : host.ports) devices += std::hash<std::string>{}(port.hca) + 1;
  return host.stem() + " " + std::to_string(devices);
}

/// What the hosts of one width have in common.
struct TypeNorm {
  std::size_t width = 0;
  /// All that are still to be judged.
  std::size_t hosts = 0;
  std::optional<std::size_t> gpus;
  /// By switch: the most ports that a host on it has.
  std::vector<std::size_t> most_ports;
  /// By name stem: the hosts with over half of the width, less those with fewer.
  std::map<std::string, std::ptrdiff_t> full_lead;
};

class WidthFinder {
 public:
  explicit WidthFinder(const Wiring& wiring) : wiring_(wiring) {}

  /// The width of the nodes that make up most of the fabric.
  std::size_t usual_width(const Candidates& all) const {
    const bool gpus_known = std::ranges::any_of(all, &Host::has_gpus, &Candidate::host);
    const Tally<std::size_t> hosts_with = count_ports(all, gpus_known);
    // Weighing by the square lets GPU nodes outvote a larger number of nodes with one HCA, but not
    // a few servers with two.
    std::size_t usual = 0;
    std::size_t most = 0;
    for (const auto& [ports, count] : hosts_with.votes()) {
      const std::size_t weight =
          count == 1 && hosts_with.total() > 2 ? ports : count * ports * ports;
      if (weight <= most) continue;
      most = weight;
      usual = ports;
    }
    // Most nodes may lack a port, when leaves are missing.
    std::size_t width = usual;
    for (const auto& entry : hosts_with.votes()) {
      const std::size_t ports = entry.first;
      const bool common = (entry.second > 1 || gpus_known) &&
                          kNodesForAWholeOne * entry.second >= hosts_with.votes().at(usual);
      const auto could_have = [&](const Candidate& one) {
        return one.ports == usual && has_hcas_for(one, ports);
      };
      if (common && ports > usual && ports <= usual + usual / 2 &&
          std::ranges::any_of(all, could_have))
        width = ports;
    }
    return width;
  }

  /// Gives the widest type among `rest` its width, and removes its hosts.
  void settle_widest(Candidates& rest) const {
    const std::size_t usual = usual_width(rest);
    TypeNorm norm = norm_of(rest, usual);
    for (;;) {
      Candidates wider = rest;
      std::erase_if(wider, [&](const Candidate& one) { return !is_wider_type(one, norm); });
      if (wider.empty()) break;
      norm = norm_of(rest, usual_width(wider));
    }
    std::erase_if(rest, [&](const Candidate& one) {
      // The usual hosts are not the damaged form of a rarer type, unless their inventories say so.
      const bool is_usual = usual < norm.width && one.ports <= usual && !one.host->has_gpus();
      const bool belongs = one.ports >= norm.width || (!is_usual && has_lost_links(one, norm));
      if (belongs) one.host->width = norm.width;
      return belongs;
    });
  }

 private:
  /// Where inventories show GPU nodes, only they count, and those of their neighbors that have no
  /// inventory yet and at least as many ports.
  Tally<std::size_t> count_ports(const Candidates& all, bool gpus_known) const {
    std::vector<std::size_t> gpu_node_ports(wiring_.size(), gpus_known ? SIZE_MAX : 0);
    for (const Candidate& one : all) {
      for (const HostPort& port : one.host->ports) {
        if (one.host->has_gpus()) gpu_node_ports[port.leaf] = one.ports;
      }
    }
    Tally<std::size_t> hosts_with;
    for (const Candidate& one : all) {
      const auto is_alike = [&](const HostPort& port) {
        return one.ports >= gpu_node_ports[port.leaf];
      };
      const bool may_have_gpus = !gpus_known || one.host->inventory == nullptr;
      if (one.host->has_gpus() ||
          (may_have_gpus && std::ranges::any_of(one.host->ports, is_alike))) {
        hosts_with.add(one.ports);
      }
    }
    return hosts_with;
  }

  TypeNorm norm_of(const Candidates& all, std::size_t width) const {
    TypeNorm norm{.width = width,
                  .hosts = all.size(),
                  .most_ports = std::vector<std::size_t>(wiring_.size())};
    Tally<std::optional<std::size_t>> gpus;
    for (const Candidate& one : all) {
      const bool full = is_most(one.ports, width);
      norm.full_lead[one.host->stem()] += full ? 1 : -1;
      if (one.ports >= width && one.host->inventory != nullptr)
        gpus.add(inventoried_gpus(*one.host));
      for (const HostPort& port : one.host->ports)
        norm.most_ports[port.leaf] = std::max(norm.most_ports[port.leaf], one.ports);
    }
    norm.gpus = gpus.winner();
    return norm;
  }

  /// Its inventory, if it has one, lists enough HCAs that are not cabled for another use.
  static bool has_hcas_for(const Candidate& one, std::size_t width) {
    const Host& host = *one.host;
    if (host.inventory == nullptr) return true;
    return count_fabric_cables(host) + one.ports >= width + host.ports_seen;
  }

  static bool has_other_gpus(const Candidate& one, const TypeNorm& norm) {
    const std::optional<std::size_t> gpus = inventoried_gpus(*one.host);
    // A GPU and its HCA may drop off the bus together.
    const bool lost_one =
        gpus && *gpus + 1 == norm.gpus && is_most(one.ports, norm.width) && one.twins == 1;
    return gpus && norm.gpus && gpus != norm.gpus && !lost_one;
  }

  /// Whether the ports that it has beyond the norm make another type, and are not just spare ones.
  static bool is_wider_type(const Candidate& one, const TypeNorm& norm) {
    if (one.ports <= norm.width) return false;
    if (one.host->inventory != nullptr && count_fabric_cables(*one.host) <= norm.width)
      return false;
    if (has_other_gpus(one, norm)) return true;
    const std::size_t spares =
        norm.width == 1 ? 0 : std::max<std::size_t>(1, norm.width / kRailsForASpare);
    if (one.ports <= norm.width + spares) return false;
    return one.host->is_known() || one.series >= (one.ports >= kWidthOfAGpuNode ? 2 : kLeastAlike);
  }

  /// Whether a host with too few ports is a damaged one of the norm's type, and not of another.
  static bool has_lost_links(const Candidate& one, const TypeNorm& norm) {
    const Host& host = *one.host;
    if (has_other_gpus(one, norm)) return false;
    const bool half_or_less = !is_most(one.ports, norm.width);
    const bool short_of_one = one.ports + host.planes >= norm.width;
    const bool named_alike = norm.full_lead.at(host.stem()) >= 0;
    const bool on_full_nodes_leaves = std::ranges::any_of(host.ports, [&](const HostPort& port) {
      return norm.most_ports[port.leaf] >= (half_or_less ? norm.width / 2 + 1 : norm.width);
    });
    // Hosts seldom lose the same half of their links, unless that is one link and they are few.
    const bool in_series =
        half_or_less &&
        one.series >= (short_of_one ? std::max(kLeastAlike, norm.hosts / kHostsForALostLink) : 2);
    const bool rare = one.twins < kLeastAlike && !in_series;
    const bool stands_out = on_full_nodes_leaves && rare;
    if (!has_hcas_for(one, norm.width)) {
      return stands_out && (!half_or_less || (short_of_one && named_alike)) &&
             (short_of_one || one.twins == 1);
    }
    if (host.before != nullptr && host.before->ports.size() == norm.width) return true;
    if (!half_or_less)
      return host.inventory != nullptr || short_of_one || on_full_nodes_leaves || named_alike;
    // With two rails, a missing leaf leaves a whole group with half of its ports.
    if (host.has_gpus()) return short_of_one || rare;
    const bool one_group =
        short_of_one && !on_full_nodes_leaves && (one.series == one.twins || !in_series);
    return (one_group || (on_full_nodes_leaves && !in_series)) && named_alike;
  }

  const Wiring& wiring_;
};

// Planes

/// A planarized port shows one GUID on the cable of each plane.
std::uint32_t count_planes(const Host& host) {
  std::ptrdiff_t planes = 1;
  for (const HostPort& port : host.ports) {
    if (port.guid == Guid{} || port.hca_port == 1) continue;
    planes = std::max(planes, std::ranges::count(host.ports, port.guid, &HostPort::guid));
  }
  return planes;
}

/// Where GPUs need more rails than the node has cards, each port of a card is one.
std::uint32_t planes_by_cards(const Host& host) {
  Tally<Guid> cards;
  Tally<Guid> rdma_ports;
  for (const HostPort& port : host.ports) {
    if (!port.on_fabric()) continue;
    cards.add(port.card);
    rdma_ports.add(port.guid);
  }
  const auto usual_size = [](const Tally<Guid>& sets) {
    Tally<std::size_t> sizes;
    for (const auto& entry : sets.votes()) sizes.add(entry.second);
    return sizes.winner(1);
  };
  const std::size_t gpus = host.has_gpus() ? whole_gpus(*host.inventory).size() : 0;
  const bool several = cards.votes().size() > 1 || cards.total() == 2 || gpus == 1;
  return usual_size(several && cards.total() > gpus ? cards : rdma_ports);
}

/// Interfaces whose names tell nothing may take turns among networks that no cable joins.
std::uint32_t planes_by_turns(Host host, const Wiring& wiring) {
  sort_ports(host);
  std::vector<std::uint32_t> parts;
  for (const HostPort& port : host.ports) {
    if (wiring[port.leaf].bundles.empty()) return 1;
    parts.push_back(wiring[port.leaf].part);
  }
  const std::size_t count = to_id_set(parts).size();
  const bool in_turns = parts.size() > count && parts.size() % count == 0 &&
                        std::equal(parts.begin() + count, parts.end(), parts.begin());
  return in_turns ? count : 1;
}

std::size_t count_silent_rails(const Host& host, const InferSettings& settings) {
  return std::ranges::count_if(roce_cables(*host.inventory), [&](const RoceCable& cable) {
    const auto is_it = [&](const HostPort& port) {
      return port.hca == cable.hca->name && port.hca_port == cable.number;
    };
    return cable.link->up && !cable.link->neighbor && std::ranges::none_of(host.ports, is_it) &&
           may_compute(cable.hca->name, cable.port->number, settings) &&
           is_missed_by_a_gpu(host, *cable.hca);
  });
}

}  // namespace

std::uint32_t measure_widths(std::vector<Host>& hosts, const Wiring& wiring) {
  std::vector<IdSet> kinds = leaf_sets(hosts);
  std::map<IdSet, std::size_t> twins;
  const std::vector<std::size_t> most_ports = most_ports_on(hosts, wiring);
  std::map<std::string, std::size_t> series;
  std::vector<const std::size_t*> series_of;
  series_of.reserve(hosts.size());
  for (std::size_t i = 0; i < hosts.size(); ++i) {
    series_of.push_back(&++series[series_key(hosts[i], most_ports)]);
    kinds[i].push_back(hosts[i].ports.size());
    ++twins[kinds[i]];
  }
  Candidates rest;
  rest.reserve(hosts.size());
  for (std::size_t i = 0; i < hosts.size(); ++i) {
    rest.push_back(
        {&hosts[i], std::min(hosts[i].ports.size(), kMaxRails), twins[kinds[i]], *series_of[i]});
  }
  const WidthFinder judge(wiring);
  const std::size_t usual = judge.usual_width(rest);
  while (!rest.empty()) judge.settle_widest(rest);
  return static_cast<std::uint32_t>(usual);
}

void find_planes(std::vector<Host>& hosts, const Wiring& wiring) {
  for (Host& host : hosts) {
    if (!host.ethernet) {
      host.planes = count_planes(host);
    } else if (host.before != nullptr && !std::ranges::all_of(host.ports, &HostPort::on_fabric)) {
      host.planes = std::ranges::max(host.before->ports, {}, &RailPort::plane).plane + 1;
    } else if (const std::uint32_t planes = planes_by_cards(host); planes > 1) {
      host.planes = planes;
    } else if (host.inventory == nullptr) {
      host.planes = planes_by_turns(host, wiring);
    }
  }
}

void settle_ethernet_widths(std::vector<Host>& hosts, const InferSettings& settings) {
  std::map<std::pair<std::uint32_t, std::string>, Tally<std::uint32_t>> planes;
  for (Host& host : hosts) {
    if (!host.ethernet) continue;
    if (host.has_gpus()) {
      const std::size_t cables = host.ports.size() + count_silent_rails(host, settings);
      if (cables > host.ports.size()) {
        host.width = std::max<std::size_t>(host.width, std::min(cables, kMaxRails));
      }
    }
    if (host.ports.size() == host.width) planes[{host.width, host.stem()}].add(host.planes);
  }
  for (Host& host : hosts) {
    if (!host.ethernet) continue;
    if (host.ports.size() != host.width || host.inventory == nullptr) {
      host.planes = planes[{host.width, host.stem()}].winner(host.planes);
    }
    if (host.width % host.planes != 0) host.planes = 1;
  }
}

bool is_missed_by_a_gpu(const Host& host, const Hca& hca) {
  if (std::ranges::count(host.ports, &hca, &HostPort::inventoried) > 0) return true;
  const Hca* first = host.inventory->hcas.data();
  return std::ranges::any_of(host.inventory->gpus, [&](const Gpu& gpu) {
    return std::ranges::none_of(host.ports, [&](const HostPort& port) {
      return port.inventoried != nullptr &&
             gpu.distances[port.inventoried - first] <= gpu.distances[&hca - first];
    });
  });
}

}  // namespace railyard::inference
