#include <algorithm>
#include <map>
#include <set>

#include "topo/infer/compute.h"
#include "topo/infer/description.h"

namespace railyard::inference {
namespace {

/// A host that is narrower than the usual nodes, and that nothing knows, is a node only as one of a
/// series. With few HCAs, that takes more than a handful on the wider nodes' leaves, or two for
/// each leaf of its own.
void drop_servers(std::vector<Host>& hosts, const Wiring& wiring, std::uint32_t usual_width) {
  std::vector<std::uint32_t> widest(wiring.size());
  std::map<std::pair<std::uint32_t, std::string>, Tally<std::uint32_t>> first_leaves;
  for (const Host& host : hosts) {
    if (host.width < usual_width) {
      first_leaves[{host.width, host.stem()}].add(
          std::ranges::min(host.ports, {}, &HostPort::leaf).leaf);
    }
    for (const HostPort& port : host.ports)
      widest[port.leaf] = std::max(widest[port.leaf], host.width);
  }
  const std::size_t many = std::max<std::size_t>(3, hosts.size() / 50);
  std::erase_if(hosts, [&](const Host& host) {
    if (host.width >= usual_width || host.is_known()) return false;
    const Tally<std::uint32_t>& series = first_leaves.at({host.width, host.stem()});
    if (!server_word_in(host.stem()).empty() || series.total() < 2) return true;
    if (host.width >= 4) return false;
    return widest[host.ports.front().leaf] > host.width
               ? series.total() < many
               : series.total() < 2 * series.votes().size();
  });
}

/// The switches that are leaves beyond doubt: they have a fair number of hosts, or a node with GPUs
/// or the commonest kind of name. With `cautious`, a node or two say too little, except in a mesh
/// of leaves.
std::vector<bool> sure_leaves(const std::vector<Host>& hosts, const Wiring& wiring, bool cautious) {
  Tally<std::string> stems;
  std::vector<std::size_t> load(wiring.size());
  for (const Host& host : hosts) {
    stems.add(host.stem());
    for (const HostPort& port : host.ports) ++load[port.leaf];
  }
  const std::string usual_stem = stems.winner();
  const std::size_t fullest = std::ranges::max(load);
  const auto is_loaded = [&](const Bundle& bundle) {
    return load[bundle.peer] > 2 || 2 * load[bundle.peer] > fullest;
  };
  std::vector<bool> is_mesh(wiring.size());
  for (std::uint32_t i = 0; i < wiring.size(); ++i) {
    if (is_loaded({.peer = i}) && std::ranges::any_of(wiring[i].bundles, is_loaded))
      is_mesh[wiring[i].subnet] = true;
  }
  std::vector<bool> sure(wiring.size());
  for (const Host& host : hosts) {
    const bool usual = host.has_gpus() || (!usual_stem.empty() && host.stem() == usual_stem);
    for (const HostPort& port : host.ports) {
      const bool tells = (!cautious && !host.above_leaves) || load[port.leaf] > 2 ||
                         is_mesh[wiring[port.leaf].subnet];
      if ((usual && tells) || 2 * load[port.leaf] > fullest) sure[port.leaf] = true;
    }
  }
  return sure;
}

/// Spines and cores are told by the leaves that they join and by having most of their cables to
/// switches.
void mark_hosts_above_leaves(std::vector<Host>& hosts, const Wiring& wiring, bool cautious) {
  const std::vector<bool> sure = sure_leaves(hosts, wiring, cautious);
  DisjointSets pods(wiring.size());
  std::vector<bool> is_spine(wiring.size());
  for (std::uint32_t leaf = 0; leaf < wiring.size(); ++leaf) {
    if (!sure[leaf]) continue;
    for (const Bundle& bundle : wiring[leaf].bundles) {
      pods.join(leaf, bundle.peer);
      is_spine[bundle.peer] = !sure[bundle.peer];
    }
  }
  const auto is_above = [&](const HostPort& port) {
    if (sure[port.leaf]) return false;
    std::set<std::uint32_t> joined;
    std::size_t cables = 0;
    for (const Bundle& bundle : wiring[port.leaf].bundles) {
      cables += bundle.cables;
      if (sure[bundle.peer]) joined.insert(bundle.peer);
      if (is_spine[bundle.peer] && !is_spine[port.leaf]) joined.insert(pods.find(bundle.peer));
    }
    return joined.size() > 1 && 2 * cables >= wiring[port.leaf].device->ports.size();
  };
  for (Host& host : hosts) host.above_leaves = std::ranges::all_of(host.ports, is_above);
}

}  // namespace

void keep_compute_nodes(std::vector<Host>& hosts, const Wiring& wiring, std::uint32_t usual_width) {
  drop_servers(hosts, wiring, usual_width);
  // The leaves with few nodes that pass the first test help to find the cores in the second.
  for (const bool cautious : {true, false}) mark_hosts_above_leaves(hosts, wiring, cautious);
  std::erase_if(hosts, [](const Host& host) { return host.above_leaves && !host.is_known(); });
}

}  // namespace railyard::inference
