// Which hosts are nodes and which are servers, and how many compute ports and planes each node
// should have: one with fewer ports than others may be of another type, or may have lost links.

#include "topo/base/disjoint_sets.h"
#include "topo/base/error.h"
#include "topo/infer/affinity.h"
#include "topo/infer/survey.h"

namespace railyard::inference {
namespace {

// Widths

/// Servers seldom have so many ports.
constexpr std::uint32_t kWidthOfAGpuNode = 4;
/// So many hosts that are alike are a design, and not a fault that each happens to have.
constexpr std::size_t kLeastAlike = 3;
/// In a large fabric, up to one host in so many may have lost the same link by chance.
constexpr std::size_t kHostsForALostLink = 20;
/// Missing leaves may leave most nodes short. The full width counts while one node in so many has
/// it, and while the others have so many ports for each that they lack.
constexpr std::size_t kNodesForAWholeOne = 8;
constexpr std::size_t kPortsForALostOne = 2;
/// Where being alike by chance is unlikely, two hosts already make a series.
constexpr std::size_t kLeastSeries = 2;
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

/// By switch, the most ports that one of these hosts on it has.
std::vector<std::size_t> most_ports_on(const Candidates& all, const Wiring& wiring) {
  std::vector<std::size_t> most(wiring.size());
  for (const Candidate& one : all) {
    for (const HostPort& port : one.host->ports)
      most[port.leaf] = std::max(most[port.leaf], one.ports);
  }
  return most;
}

Candidates candidates_of(std::vector<Host>& hosts, const Wiring& wiring) {
  Candidates all;
  all.reserve(hosts.size());
  for (Host& host : hosts) all.push_back({&host, std::min(host.ports.size(), kMaxRails)});
  const std::vector<std::size_t> most_ports = most_ports_on(all, wiring);
  const auto count_alike = [&](std::size_t Candidate::*count, const auto& key_of) {
    std::map<decltype(key_of(all.front())), std::vector<Candidate*>> alike;
    for (Candidate& one : all) alike[key_of(one)].push_back(&one);
    for (const auto& entry : alike) {
      for (Candidate* one : entry.second) one->*count = entry.second.size();
    }
  };
  count_alike(&Candidate::twins,
              [](const Candidate& one) { return std::pair(one.host->leaves(), one.ports); });
  count_alike(&Candidate::series, [&](const Candidate& one) {
    // The sum is the same in any order of the ports.
    std::size_t devices = 0;
    for (const HostPort& port : one.host->ports) devices += std::hash<std::string>{}(port.hca) + 1;
    return std::tuple(devices, most_ports[one.host->ports.front().leaf] > one.ports,
                      one.host->stem());
  });
  return all;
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

/// Its inventory, if it has one, lists enough HCAs that are not cabled for another use.
bool has_hcas_for(const Candidate& one, std::size_t width) {
  const Host& host = *one.host;
  if (host.inventory == nullptr) return true;
  const std::size_t taken = std::ranges::count_if(host.rejected, [&](const RejectedPort& other) {
    return is_ethernet(other.port.rate) == host.ethernet &&
           (!host.ethernet || host.has_rdma_device(other.port));
  });
  return count_fabric_cables(host) >= width + taken;
}

/// Where inventories show GPU nodes, only they count, and those of their neighbors that have no
/// inventory yet and at least as many ports.
Tally<std::size_t> count_ports(const Candidates& all, bool gpus_known, const Wiring& wiring) {
  std::vector<std::size_t> gpu_node_ports(wiring.size(), gpus_known ? SIZE_MAX : 0);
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
    if (one.host->has_gpus() || (may_have_gpus && std::ranges::any_of(one.host->ports, is_alike))) {
      hosts_with.add(one.ports);
    }
  }
  return hosts_with;
}

/// The width of the nodes that make up most of the fabric.
std::size_t usual_width(const Candidates& all, const Wiring& wiring) {
  const bool gpus_known = std::ranges::any_of(all, &Host::has_gpus, &Candidate::host);
  const Tally<std::size_t> hosts_with = count_ports(all, gpus_known, wiring);
  // Weighing by the square lets GPU nodes outvote a larger number of nodes with one HCA, but not
  // a few servers with two.
  std::size_t usual = 0;
  std::size_t most = 0;
  for (const auto& [ports, count] : hosts_with.votes()) {
    const std::size_t weight = count == 1 && hosts_with.total() > 2 ? ports : count * ports * ports;
    if (weight <= most) continue;
    most = weight;
    usual = ports;
  }
  // Most nodes may lack a port, when leaves are missing.
  std::size_t width = usual;
  for (const auto& entry : hosts_with.votes()) {
    const std::size_t ports = entry.first;
    const bool common = (entry.second > 1 || gpus_known) &&
                        kNodesForAWholeOne * entry.second >= hosts_with.count(usual);
    const auto could_have = [&](const Candidate& one) {
      return one.ports == usual && has_hcas_for(one, ports);
    };
    if (common && ports > usual && ports <= usual + usual / kPortsForALostOne &&
        std::ranges::any_of(all, could_have))
      width = ports;
  }
  return width;
}

TypeNorm norm_of(const Candidates& all, std::size_t width, const Wiring& wiring) {
  TypeNorm norm{.width = width, .hosts = all.size(), .most_ports = most_ports_on(all, wiring)};
  Tally<std::optional<std::size_t>> gpus;
  for (const Candidate& one : all) {
    norm.full_lead[one.host->stem()] += is_most(one.ports, width) ? 1 : -1;
    if (one.ports >= width && one.host->inventory != nullptr)
      gpus.add(one.host->inventory->gpus.size());
  }
  norm.gpus = gpus.winner();
  return norm;
}

bool has_other_gpus(const Candidate& one, const TypeNorm& norm) {
  if (one.host->inventory == nullptr || !norm.gpus) return false;
  const std::size_t gpus = one.host->inventory->gpus.size();
  // A GPU and its HCA may drop off the bus together.
  const bool lost_one = gpus + 1 == norm.gpus && is_most(one.ports, norm.width) && one.twins == 1;
  return gpus != norm.gpus && !lost_one;
}

/// Whether the ports that it has beyond the norm make another type, and are not just spare ones.
bool is_wider_type(const Candidate& one, const TypeNorm& norm) {
  if (one.ports <= norm.width) return false;
  if (one.host->inventory != nullptr && count_fabric_cables(*one.host) <= norm.width) return false;
  if (has_other_gpus(one, norm)) return true;
  const std::size_t spares =
      norm.width == 1 ? 0 : std::max<std::size_t>(1, norm.width / kRailsForASpare);
  if (one.ports <= norm.width + spares) return false;
  const bool known =
      one.host->listed || one.host->inventory != nullptr || one.host->before != nullptr;
  return known || one.series >= (one.ports >= kWidthOfAGpuNode ? kLeastSeries : kLeastAlike);
}

/// What speaks for and against a host with too few ports being a damaged one of the norm's type.
struct Shortage {
  Shortage(const Candidate& one, const TypeNorm& norm)
      : has_most(is_most(one.ports, norm.width)),
        lacks_one(one.ports + one.host->planes >= norm.width),
        named_alike(norm.full_lead.at(one.host->stem()) >= 0) {
    beside_full_hosts = std::ranges::any_of(one.host->ports, [&](const HostPort& port) {
      const std::size_t most = norm.most_ports[port.leaf];
      return has_most ? most >= norm.width : is_most(most, norm.width);
    });
    const std::size_t too_many_for_chance =
        lacks_one ? std::max(kLeastAlike, norm.hosts / kHostsForALostLink) : kLeastSeries;
    in_series = !has_most && one.series >= too_many_for_chance;
    rare = one.twins < kLeastAlike && !in_series;
  }

  /// Of the norm's ports.
  bool has_most;
  bool lacks_one;
  /// Hosts with its kind of name mostly have the ports.
  bool named_alike;
  bool beside_full_hosts = false;
  /// Too many hosts lack the same half of the ports for that to be a fault of each.
  bool in_series = false;
  /// Hardly any other host is cabled like it.
  bool rare = false;
};

/// Its inventory lacks the HCAs too. They have dropped off the bus only if the host stands out.
bool has_lost_hcas(const Candidate& one, const Shortage& shortage) {
  if (!shortage.beside_full_hosts || !shortage.rare) return false;
  if (shortage.lacks_one) return shortage.has_most || shortage.named_alike;
  return shortage.has_most && one.twins == 1;
}

/// It has half of the ports or fewer, and is not known to have GPUs.
bool has_lost_half(const Candidate& one, const Shortage& shortage) {
  if (!shortage.named_alike) return false;
  if (shortage.beside_full_hosts) return !shortage.in_series;
  // With two rails, a missing leaf leaves one whole group with half of its ports.
  return shortage.lacks_one && (!shortage.in_series || one.series == one.twins);
}

/// Whether a host with too few ports is a damaged one of the norm's type, and not of another. The
/// surest evidence comes first: its inventory, the previous map, and then its peers.
bool has_lost_links(const Candidate& one, const TypeNorm& norm) {
  const Host& host = *one.host;
  if (has_other_gpus(one, norm)) return false;
  const Shortage shortage(one, norm);
  if (!has_hcas_for(one, norm.width)) return has_lost_hcas(one, shortage);
  if (host.before != nullptr && host.before->ports.size() == norm.width) return true;
  if (shortage.has_most) {
    return host.inventory != nullptr || shortage.lacks_one || shortage.beside_full_hosts ||
           shortage.named_alike;
  }
  return host.has_gpus() ? shortage.lacks_one || shortage.rare : has_lost_half(one, shortage);
}

/// Gives the widest type among `rest` its width, and removes its hosts.
void settle_widest(Candidates& rest, const Wiring& wiring) {
  const std::size_t usual = usual_width(rest, wiring);
  TypeNorm norm = norm_of(rest, usual, wiring);
  for (;;) {
    Candidates wider = rest;
    std::erase_if(wider, [&](const Candidate& one) { return !is_wider_type(one, norm); });
    if (wider.empty()) break;
    norm = norm_of(rest, usual_width(wider, wiring), wiring);
  }
  std::erase_if(rest, [&](const Candidate& one) {
    // The usual hosts are not the damaged form of a rarer type, unless their inventories say so.
    const bool is_usual = usual < norm.width && one.ports <= usual && !one.host->has_gpus();
    const bool belongs = one.ports >= norm.width || (!is_usual && has_lost_links(one, norm));
    if (belongs) one.host->width = norm.width;
    return belongs;
  });
}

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

std::uint32_t planes_of_host(const Host& host, const Wiring& wiring) {
  if (!host.ethernet) return count_planes(host);
  if (host.before != nullptr && !std::ranges::all_of(host.ports, &HostPort::on_fabric)) {
    return std::ranges::max(host.before->ports, {}, &RailPort::plane).plane + 1;
  }
  const std::uint32_t planes = planes_by_cards(host);
  return planes > 1 || host.inventory != nullptr ? planes : planes_by_turns(host, wiring);
}

std::size_t count_silent_rails(const Host& host, const InferSettings& settings) {
  return std::ranges::count_if(roce_cables(*host.inventory), [&](const RoceCable& cable) {
    const auto is_it = [&](const HostPort& port) {
      return port.hca == cable.hca->name && port.hca_port == cable.number;
    };
    return cable.link->up && !cable.link->neighbor && std::ranges::none_of(host.ports, is_it) &&
           may_compute(*cable.hca, cable.port->number, settings) &&
           is_missed_by_a_gpu(host, *cable.hca);
  });
}

/// Makes room for the rails whose neighbors are silent, and gives the hosts that lack cables the
/// planes of their peers.
void settle_ethernet_widths(std::vector<Host>& hosts, const InferSettings& settings) {
  std::map<std::pair<std::uint32_t, std::string>, Tally<std::uint32_t>> planes;
  for (Host& host : hosts) {
    if (!host.ethernet) continue;
    if (const std::size_t silent = host.has_gpus() ? count_silent_rails(host, settings) : 0) {
      host.width =
          std::max<std::size_t>(host.width, std::min(host.ports.size() + silent, kMaxRails));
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

// Servers

/// Small hosts on the nodes' leaves are a handful of servers until there are so many of a kind, and
/// one for every kHostsForAServer hosts.
constexpr std::size_t kLeastSmallNodes = 3;
constexpr std::size_t kHostsForAServer = 50;
/// The port of a usual node speaks for a leaf so much more than that of any other host.
constexpr std::size_t kUsualPortWeight = 2;
/// A spine may have so many cables to management hosts.
constexpr std::size_t kMostPortsOnASpine = 2;

/// For each host, whether it is as wide as the usual nodes, or is one of a series of narrower ones.
/// With few HCAs that takes more than a handful on the wider nodes' leaves, or two for each leaf of
/// their own.
std::vector<bool> cabled_as_nodes(const std::vector<Host>& hosts, const Wiring& wiring,
                                  std::uint32_t usual_width) {
  std::vector<std::uint32_t> widest(wiring.size());
  std::map<std::pair<std::uint32_t, std::string>, Tally<std::uint32_t>> first_leaves;
  for (const Host& host : hosts) {
    if (host.width < usual_width) {
      first_leaves[{host.width, host.stem()}].add(host.leaves().front());
    }
    for (const HostPort& port : host.ports) {
      widest[port.leaf] = std::max(widest[port.leaf], host.width);
    }
  }
  const std::size_t many = std::max(kLeastSmallNodes, hosts.size() / kHostsForAServer);
  const auto is_in_series = [&](const Host& host) {
    const Tally<std::uint32_t>& series = first_leaves.at({host.width, host.stem()});
    if (!server_word_in(host.stem()).empty() || series.total() < kLeastSeries) return false;
    if (host.width >= kWidthOfAGpuNode) return true;
    const bool among_wider = widest[host.ports.front().leaf] > host.width;
    return series.total() >= (among_wider ? many : kLeastSeries * series.votes().size());
  };
  return collect(hosts,
                 [&](const Host& host) { return host.width >= usual_width || is_in_series(host); });
}

/// The hosts' ports on one switch.
struct SwitchLoad {
  std::size_t ports = 0;
  /// Those of nodes with GPUs or with the commonest kind of name.
  std::size_t usual = 0;
  /// How much they speak for a leaf: usual ports count more, and those of named servers not at
  /// all.
  std::size_t weight = 0;
};

std::vector<SwitchLoad> switch_loads(const std::vector<Host>& hosts, const Wiring& wiring) {
  Tally<std::string> stems;
  for (const Host& host : hosts) stems.add(host.stem());
  const std::string usual_stem = stems.winner();
  const bool are_servers = !server_word_in(usual_stem).empty();
  std::vector<SwitchLoad> loads(wiring.size());
  for (const Host& host : hosts) {
    const std::string stem = host.stem();
    const bool named_alike = !stem.empty() && stem == usual_stem;
    const bool usual = host.has_gpus() || named_alike;
    const bool server =
        !host.has_gpus() && (named_alike ? are_servers : !server_word_in(stem).empty());
    for (const HostPort& port : host.ports) {
      SwitchLoad& load = loads[port.leaf];
      ++load.ports;
      load.usual += usual ? 1 : 0;
      load.weight += server ? 0 : usual ? kUsualPortWeight : 1;
    }
  }
  return loads;
}

/// The other switches that have most of this one's neighbors, and few besides. In a tree they are
/// in its tier.
IdSet switches_cabled_alike(const Wiring& wiring, std::uint32_t own) {
  Tally<std::uint32_t> shared;
  for (const Bundle& bundle : wiring[own].bundles) {
    for (const Bundle& back : wiring[bundle.peer].bundles) shared.add(back.peer);
  }
  IdSet alike;
  for (const auto& [other, count] : shared.votes()) {
    const std::size_t either = wiring[own].bundles.size() + wiring[other].bundles.size() - count;
    if (other != own && is_most(count, either)) alike.push_back(other);
  }
  return alike;
}

/// In a young fabric a spine may have as many hosts as a leaf. Then the tiers are weighed against
/// each other: the leaves are the one whose hosts look more like nodes.
bool is_in_lighter_tier(const Wiring& wiring, const std::vector<SwitchLoad>& loads,
                        std::uint32_t own) {
  const SwitchLoad& load = loads[own];
  if (load.ports == 0 || (load.ports > kMostPortsOnASpine && load.usual > 0)) return false;
  std::size_t neighbors = 0;
  for (const Bundle& bundle : wiring[own].bundles) neighbors += loads[bundle.peer].weight;
  if (neighbors <= load.weight || wiring[own].bundles.size() < 2) return false;
  const IdSet alike = switches_cabled_alike(wiring, own);
  std::size_t tier = load.weight;
  bool any_empty = false;
  for (const std::uint32_t other : alike) {
    tier += loads[other].weight;
    any_empty = any_empty || loads[other].ports == 0;
  }
  const bool has_nodes = load.usual > 0 && load.weight > 0;
  return !alike.empty() && neighbors > tier && (any_empty || !has_nodes);
}

/// The switches that are leaves beyond doubt: they have a fair number of hosts, or a usual node.
/// With `cautious`, a node or two say too little, except in a mesh of leaves.
std::vector<bool> sure_leaves(const std::vector<Host>& hosts, const Wiring& wiring,
                              const std::vector<SwitchLoad>& loads, bool cautious) {
  const std::size_t fullest = std::ranges::max(loads, {}, &SwitchLoad::ports).ports;
  const auto is_loaded = [&](std::uint32_t i) {
    return loads[i].ports > kMostPortsOnASpine || is_most(loads[i].ports, fullest);
  };
  std::vector<bool> is_mesh(wiring.size());
  for (std::uint32_t i = 0; i < wiring.size(); ++i) {
    if (is_loaded(i) && std::ranges::any_of(wiring[i].bundles, is_loaded, &Bundle::peer)) {
      is_mesh[wiring[i].subnet] = true;
    }
  }
  std::vector<bool> sure(wiring.size());
  for (const Host& host : hosts) {
    for (const HostPort& port : host.ports) {
      const SwitchLoad& load = loads[port.leaf];
      const bool tells = (!cautious && !host.above_leaves) || load.ports > kMostPortsOnASpine ||
                         is_mesh[wiring[port.leaf].subnet];
      if ((load.usual > 0 && tells) || is_most(load.ports, fullest)) sure[port.leaf] = true;
    }
  }
  return sure;
}

/// Spines and cores are told by the leaves that they join and by having most of their cables to
/// switches.
std::vector<bool> switches_above(const Wiring& wiring, const std::vector<bool>& leaves) {
  DisjointSets pods(wiring.size());
  std::vector<bool> is_spine(wiring.size());
  for (std::uint32_t leaf = 0; leaf < wiring.size(); ++leaf) {
    if (!leaves[leaf]) continue;
    for (const Bundle& bundle : wiring[leaf].bundles) {
      pods.join(leaf, bundle.peer);
      is_spine[bundle.peer] = !leaves[bundle.peer];
    }
  }
  std::vector<bool> above(wiring.size());
  for (std::uint32_t own = 0; own < wiring.size(); ++own) {
    if (leaves[own] || !wiring.is_present(own)) continue;
    std::vector<std::uint32_t> joined;
    std::size_t cables = 0;
    for (const Bundle& bundle : wiring[own].bundles) {
      cables += bundle.cables;
      if (leaves[bundle.peer]) joined.push_back(bundle.peer);
      if (is_spine[bundle.peer] && !is_spine[own]) joined.push_back(pods.find(bundle.peer));
    }
    const std::size_t ports = wiring[own].cables.size();
    above[own] = to_id_set(std::move(joined)).size() > 1 && !is_most(ports - cables, ports);
  }
  return above;
}

void mark_hosts_above_leaves(std::vector<Host>& hosts, const Wiring& wiring) {
  std::vector<SwitchLoad> loads = switch_loads(hosts, wiring);
  std::vector<bool> outweighed(wiring.size());
  for (std::uint32_t i = 0; i < wiring.size(); ++i)
    outweighed[i] = is_in_lighter_tier(wiring, loads, i);
  for (std::uint32_t i = 0; i < wiring.size(); ++i) {
    if (outweighed[i]) loads[i] = {};
  }
  // The leaves with few nodes that pass the first test help to find the cores in the second.
  for (const bool cautious : {true, false}) {
    const std::vector<bool> above =
        switches_above(wiring, sure_leaves(hosts, wiring, loads, cautious));
    for (Host& host : hosts) {
      host.above_leaves = std::ranges::all_of(host.ports, [&](const HostPort& port) {
        return above[port.leaf] || outweighed[port.leaf];
      });
    }
  }
}

/// Why the host is a node, or nothing for a server.
std::string_view reason_for_node(const Host& host, bool cabled_as_node) {
  if (host.listed) return "Slurm lists it";
  if (host.inventory != nullptr) return "it has an inventory";
  if (cabled_as_node) return "it is cabled like other nodes";
  return host.before != nullptr ? "the previous map has it" : "";
}

}  // namespace

HostSurvey find_nodes(HostSurvey survey) {
  std::vector<Host>& hosts = survey.hosts;
  const Wiring& wiring = survey.wiring;
  for (Host& host : hosts) host.planes = planes_of_host(host, wiring);
  Candidates rest = candidates_of(hosts, wiring);
  const std::size_t usual = usual_width(rest, wiring);
  while (!rest.empty()) settle_widest(rest, wiring);

  std::vector<std::string> servers;
  const auto is_server = [](const Host& host) { return host.reason.empty(); };
  const std::vector<bool> cabled = cabled_as_nodes(hosts, wiring, usual);
  for (std::size_t i = 0; i < hosts.size(); ++i)
    hosts[i].reason = reason_for_node(hosts[i], cabled[i]);
  survey.remove_hosts(is_server, servers);
  // The leaves show more clearly once those servers are gone.
  mark_hosts_above_leaves(hosts, wiring);
  for (Host& host : hosts) {
    if (host.above_leaves) host.reason = reason_for_node(host, false);
  }
  survey.remove_hosts(is_server, servers);
  survey.leave_out(
      "they look like servers, and neither Slurm nor an inventory says that they are nodes",
      std::move(servers));
  settle_ethernet_widths(hosts, survey.input.settings);
  return survey;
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
