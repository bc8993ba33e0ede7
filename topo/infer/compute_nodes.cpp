#include <algorithm>
#include <set>

#include "topo/base/size_limits.h"
#include "topo/base/strings.h"
#include "topo/infer/compute.h"

namespace railyard::inference {
namespace {

/// The same for gpu001 and gpu17.
std::string name_stem(const Host& host) {
  if (host.identity == Identity::Guid) return "";
  std::string stem = to_lower(host.name);
  std::erase_if(stem, [](char c) { return c >= '0' && c <= '9'; });
  return stem;
}

/// How many hosts have each number of ports. Where inventories show GPU nodes, only they count, and
/// those of their neighbors that have no inventory yet and at least as many ports.
Tally<std::size_t> count_ports(const std::vector<Host>& hosts, const Wiring& wiring,
                               bool gpus_known) {
  std::vector<std::size_t> gpu_node_ports(wiring.size(), gpus_known ? SIZE_MAX : 0);
  for (const Host& host : hosts) {
    for (const HostPort& port : host.ports) {
      if (host.has_gpus()) gpu_node_ports[port.leaf] = host.ports.size();
    }
  }
  Tally<std::size_t> hosts_with;
  for (const Host& host : hosts) {
    const auto is_alike = [&](const HostPort& port) {
      return host.ports.size() >= gpu_node_ports[port.leaf];
    };
    const bool may_have_gpus = !gpus_known || host.inventory == nullptr;
    if (host.has_gpus() || (may_have_gpus && std::ranges::any_of(host.ports, is_alike))) {
      hosts_with.add(std::min(host.ports.size(), kMaxRails));
    }
  }
  return hosts_with;
}

std::size_t count_rails(const std::vector<Host>& hosts, const Wiring& wiring) {
  const bool gpus_known = std::ranges::any_of(hosts, &Host::has_gpus);
  const Tally<std::size_t> hosts_with = count_ports(hosts, wiring, gpus_known);
  // Weighing by the square lets GPU nodes outvote a larger number of nodes with one HCA, but not a
  // few servers with two.
  std::size_t rails = 0;
  std::size_t most = 0;
  for (const auto& [ports, count] : hosts_with.votes()) {
    const std::size_t weight = count == 1 && hosts_with.total() > 2 ? ports : count * ports * ports;
    if (weight <= most) continue;
    most = weight;
    rails = ports;
  }
  // Most nodes may lack a port, when leaves are missing.
  const std::size_t usual = rails;
  for (const auto& [ports, count] : hosts_with.votes()) {
    const bool common = (count > 1 || gpus_known) && 8 * count >= hosts_with.votes().at(usual);
    if (common && ports > usual && 2 * ports <= 3 * usual) rails = ports;
  }
  return rails;
}

/// A host with half of the rails or fewer is a server or a node of another kind, unless something
/// shows it to be a compute node with dead links.
void drop_thin_hosts(std::vector<Host>& hosts, std::size_t rails, const Wiring& wiring) {
  const auto is_full = [&](const Host& host) { return 2 * host.ports.size() > rails; };
  std::map<std::string, std::ptrdiff_t> full_lead;
  std::vector<bool> has_full_host(wiring.size());
  for (const Host& host : hosts) {
    full_lead[name_stem(host)] += is_full(host) ? 1 : -1;
    for (const HostPort& port : host.ports) {
      if (is_full(host)) has_full_host[port.leaf] = true;
    }
  }
  std::erase_if(hosts, [&](const Host& host) {
    if (is_full(host)) return false;
    if (host.before != nullptr && host.before->ports.size() == rails) return false;
    if (host.inventory != nullptr && count_fabric_ports(*host.inventory) < rails) return true;
    if (host.has_gpus()) return false;
    // With two rails, a missing leaf leaves a whole group thin.
    const bool among_nodes = rails == 2 || has_full_host[host.ports.front().leaf];
    return !among_nodes || full_lead[name_stem(host)] < 0;
  });
}

/// The switches that are leaves beyond doubt: they have a known node, the commonest kind of name,
/// or a fair number of hosts.
std::vector<bool> sure_leaves(const std::vector<Host>& hosts, const Wiring& wiring) {
  Tally<std::string> stems;
  std::vector<std::size_t> load(wiring.size());
  for (const Host& host : hosts) {
    stems.add(name_stem(host));
    for (const HostPort& port : host.ports) ++load[port.leaf];
  }
  const std::string usual_stem = stems.winner();
  const std::size_t fullest = std::ranges::max(load);
  std::vector<bool> sure(wiring.size());
  for (const Host& host : hosts) {
    const bool known = host.has_gpus() || (!usual_stem.empty() && name_stem(host) == usual_stem);
    for (const HostPort& port : host.ports) {
      if (known || 2 * load[port.leaf] > fullest) sure[port.leaf] = true;
    }
  }
  return sure;
}

/// Management hosts hang off spines and cores, which are told by the leaves that they join and by
/// having most of their cables to switches.
void drop_hosts_above_leaves(std::vector<Host>& hosts, const Wiring& wiring) {
  const std::vector<bool> sure = sure_leaves(hosts, wiring);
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
  std::erase_if(hosts, [&](const Host& host) { return std::ranges::all_of(host.ports, is_above); });
}

}  // namespace

std::uint32_t keep_compute_nodes(std::vector<Host>& hosts, const Wiring& wiring, bool listed) {
  const std::size_t rails = count_rails(hosts, wiring);
  drop_thin_hosts(hosts, rails, wiring);
  if (!listed) drop_hosts_above_leaves(hosts, wiring);
  return static_cast<std::uint32_t>(rails);
}

}  // namespace railyard::inference
