#include <algorithm>
#include <bit>
#include <set>

#include "topo/infer/compute.h"
#include "topo/infer/ethernet.h"
#include "topo/model/inventory_queries.h"

namespace railyard::inference {
namespace {

bool lists_port(const std::vector<std::string>& entries, const std::string& hca,
                std::uint16_t port) {
  return std::ranges::any_of(entries, [&](std::string_view entry) {
    const std::size_t colon = entry.find(':');
    return device_name(entry.substr(0, colon)) == device_name(hca) &&
           (colon == std::string_view::npos || entry.substr(colon + 1) == std::to_string(port));
  });
}

/// How a subnet serves its typical host. One subnet for each rail gives several that are alike.
struct SubnetService {
  std::size_t ports = 0;
  double gbps = 0;
  auto operator<=>(const SubnetService&) const = default;  // NOLINT(modernize-use-nullptr)
};

Tally<std::uint32_t> ports_by_subnet(const Host& host, const Wiring& wiring) {
  Tally<std::uint32_t> ports;
  for (const HostPort& port : host.ports) {
    if (wiring.is_present(port.leaf)) ports.add(wiring[port.leaf].subnet);
  }
  return ports;
}

std::map<std::uint32_t, SubnetService> subnet_services(const std::vector<Host>& hosts,
                                                       const Wiring& wiring) {
  std::map<std::uint32_t, std::pair<Tally<std::size_t>, Tally<double>>> votes;
  for (const Host& host : hosts) {
    const Tally<std::uint32_t> ports = ports_by_subnet(host, wiring);
    if (ports.votes().size() < 2) continue;
    for (const auto& [subnet, count] : ports.votes()) votes[subnet].first.add(count);
    for (const HostPort& port : host.ports) {
      if (wiring.is_present(port.leaf)) votes[wiring[port.leaf].subnet].second.add(gbps(port.rate));
    }
  }
  std::map<std::uint32_t, SubnetService> services;
  for (const auto& [subnet, vote] : votes) {
    services[subnet] = {vote.first.winner(), vote.second.winner()};
  }
  return services;
}

/// Of the subnets that share hosts, those that give them the most bandwidth are for computing.
void drop_lesser_subnets(std::vector<Host>& hosts, const Wiring& wiring) {
  const auto services = subnet_services(hosts, wiring);
  if (services.empty()) return;
  std::map<std::uint32_t, int> lesser_votes;
  for (const Host& host : hosts) {
    const Tally<std::uint32_t> ports = ports_by_subnet(host, wiring);
    if (ports.votes().size() < 2) continue;
    Tally<SubnetService> bandwidth;
    for (const auto& [subnet, count] : ports.votes()) {
      const SubnetService& service = services.at(subnet);
      bandwidth.add(service, count * static_cast<std::size_t>(std::max(service.gbps, 1.0)));
    }
    const SubnetService best = bandwidth.winner();
    for (const auto& entry : ports.votes()) {
      lesser_votes[entry.first] += services.at(entry.first) == best ? -1 : 1;
    }
  }
  drop_ports(hosts,
             [&](const HostPort& port) { return lesser_votes[wiring[port.leaf].subnet] > 0; });
}

/// While a node's rails are down, its storage ports must not take their place.
void drop_newcomers_during_outage(std::vector<Host>& hosts) {
  for (Host& host : hosts) {
    if (host.before == nullptr || std::ranges::all_of(host.ports, &HostPort::on_fabric)) continue;
    const auto& before = host.before->ports;
    const auto is_new = [&](const HostPort& port) {
      return std::ranges::find(before, port.guid, &RailPort::guid) == before.end() &&
             std::ranges::find(before, port.hca, &RailPort::hca) == before.end();
    };
    if (host.ports.size() > before.size()) std::erase_if(host.ports, is_new);
  }
}

/// How the ports of one device name are cabled, over all hosts.
struct DeviceHabits {
  std::size_t across_groups = 0;
  Tally<std::pair<Speed, std::uint16_t>> speed_and_model;
};

std::map<std::string, DeviceHabits> device_habits(const std::vector<Host>& hosts,
                                                  const Wiring& wiring) {
  std::vector<std::uint32_t> sizes;
  sizes.reserve(hosts.size());
  for (const Host& host : hosts) sizes.push_back(std::bit_ceil(host.ports.size()));
  const Clusters groups = cluster_by_overlap(leaf_sets(hosts), sizes);
  std::vector<Tally<std::uint32_t>> users(wiring.size());
  // Hosts with fewer ports have no odd one, and would only cloud the view of the others' leaves.
  const auto counts = [&](std::size_t i) { return hosts[i].ports.size() > 2; };
  for (std::size_t i = 0; i < hosts.size(); ++i) {
    if (!counts(i)) continue;
    for (const HostPort& port : hosts[i].ports) users[port.leaf].add(groups.labels[i]);
  }
  std::map<std::string, DeviceHabits> habits;
  for (std::size_t i = 0; i < hosts.size(); ++i) {
    for (const HostPort& port : hosts[i].ports) {
      if (!counts(i) || port.hca.empty() || !port.on_fabric()) continue;
      DeviceHabits& own = habits[device_name(port.hca)];
      own.speed_and_model.add({port.rate.speed, port.adapter->device_id});
      // A stray cable or two do not make a leaf a shared one.
      const std::size_t others =
          users[port.leaf].total() - users[port.leaf].votes().at(groups.labels[i]);
      if (others > 2) ++own.across_groups;
    }
  }
  return habits;
}

/// Storage ports that share the subnet give themselves away: their leaves cut across the groups
/// that most ports form, or they are a slower model on every node.
void drop_odd_devices(std::vector<Host>& hosts, const Wiring& wiring) {
  const auto habits = device_habits(hosts, wiring);
  Tally<std::pair<Speed, std::uint16_t>> all;
  for (const auto& entry : habits) {
    all.add(entry.second.speed_and_model.winner(), entry.second.speed_and_model.total());
  }
  const auto [usual_speed, usual_model] = all.winner();
  std::set<std::string> shared;
  std::set<std::string> slower;
  for (const auto& [name, own] : habits) {
    const auto [speed, model] = own.speed_and_model.winner();
    const std::size_t ports = own.speed_and_model.total();
    if (2 * own.across_groups > ports) shared.insert(name);
    if (speed < usual_speed && model != usual_model) slower.insert(name);
  }
  if (shared.empty() && slower.empty()) return;
  for (Host& host : hosts) {
    // Nodes of another type may use the same names for their compute ports.
    Speed best = Speed::Unknown;
    for (const HostPort& port : host.ports) best = std::max(best, port.rate.speed);
    const auto is_odd = [&](const HostPort& port) {
      const std::string name = device_name(port.hca);
      return shared.contains(name) || (port.rate.speed < best && slower.contains(name));
    };
    const std::size_t count = std::ranges::count_if(host.ports, is_odd);
    if (2 * count < host.ports.size()) std::erase_if(host.ports, is_odd);
  }
}

}  // namespace

bool may_compute(const std::string& hca, std::uint16_t port, const InferSettings& settings) {
  if (hca.empty()) return true;
  return !lists_port(settings.ignore_hcas, hca, port) &&
         (settings.compute_hcas.empty() || lists_port(settings.compute_hcas, hca, port));
}

std::vector<IdSet> leaf_sets(const std::vector<Host>& hosts) {
  std::vector<IdSet> sets;
  sets.reserve(hosts.size());
  for (const Host& host : hosts) {
    std::vector<std::uint32_t> leaves;
    leaves.reserve(host.ports.size());
    for (const HostPort& port : host.ports) leaves.push_back(port.leaf);
    sets.push_back(to_id_set(std::move(leaves)));
  }
  return sets;
}

void keep_compute_ports(std::vector<Host>& hosts, const Wiring& wiring,
                        const InferSettings& settings, std::vector<Finding>& findings) {
  drop_ports(hosts,
             [&](const HostPort& port) { return !may_compute(port.hca, port.hca_port, settings); });
  keep_one_link_layer(hosts, wiring, settings);
  if (!settings.compute_hcas.empty()) return;
  drop_newcomers_during_outage(hosts);
  drop_dead_ends(hosts, wiring, findings);
  drop_far_from_gpus(hosts, wiring, settings);
  drop_lesser_subnets(hosts, wiring);
  drop_odd_devices(hosts, wiring);
  drop_extra_ports(hosts, wiring, findings);
}

}  // namespace railyard::inference
