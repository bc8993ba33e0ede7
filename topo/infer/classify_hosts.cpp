// Which hosts are nodes, and which are servers for storage or management.

#include <algorithm>
#include <map>
#include <utility>

#include "topo/infer/classify.h"

namespace railyard::inference {
namespace {

/// Small hosts on the nodes' leaves are a handful of servers until there are so many of a kind, and
/// one for every kHostsForAServer hosts.
constexpr std::size_t kLeastSmallNodes = 3;
constexpr std::size_t kHostsForAServer = 50;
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
      first_leaves[{host.width, host.stem()}].add(
          std::ranges::min(host.ports, {}, &HostPort::leaf).leaf);
    }
    for (const HostPort& port : host.ports) {
      widest[port.leaf] = std::max(widest[port.leaf], host.width);
    }
  }
  const std::size_t many = std::max(kLeastSmallNodes, hosts.size() / kHostsForAServer);
  const auto is_in_series = [&](const Host& host) {
    const Tally<std::uint32_t>& series = first_leaves.at({host.width, host.stem()});
    if (!server_word_in(host.stem()).empty() || series.total() < 2) return false;
    if (host.width >= kWidthOfAGpuNode) return true;
    const bool among_wider = widest[host.ports.front().leaf] > host.width;
    return series.total() >= (among_wider ? many : 2 * series.votes().size());
  };
  std::vector<bool> cabled;
  cabled.reserve(hosts.size());
  for (const Host& host : hosts) cabled.push_back(host.width >= usual_width || is_in_series(host));
  return cabled;
}

/// The hosts' ports on one switch.
struct SwitchLoad {
  std::size_t ports = 0;
  /// Those of nodes with GPUs or with the commonest kind of name.
  std::size_t usual = 0;
  /// How much they speak for a leaf: usual ports count double, and those of named servers not at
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
      load.weight += server ? 0 : usual ? 2 : 1;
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
    const std::size_t ports = wiring[own].device->ports.size();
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

void classify_hosts(Survey& survey, std::uint32_t usual_width) {
  std::vector<Host>& hosts = survey.hosts;
  std::vector<std::string> servers;
  const auto has_no_reason = [](const Host& host) { return host.reason.empty(); };
  const std::vector<bool> cabled = cabled_as_nodes(hosts, survey.wiring, usual_width);
  for (std::size_t i = 0; i < hosts.size(); ++i)
    hosts[i].reason = reason_for_node(hosts[i], cabled[i]);
  remove_hosts(hosts, servers, has_no_reason);
  // The leaves show more clearly once those servers are gone.
  mark_hosts_above_leaves(hosts, survey.wiring);
  for (Host& host : hosts) {
    if (host.above_leaves) host.reason = reason_for_node(host, false);
  }
  remove_hosts(hosts, servers, has_no_reason);
  note_left_out(
      survey, "they look like servers, and neither Slurm nor an inventory says that they are nodes",
      std::move(servers));
}

}  // namespace railyard::inference
