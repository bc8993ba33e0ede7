// Which of a node's ports look like compute ports, from its inventory alone.
#include <algorithm>
#include <iterator>

#include "topo/infer/affinity.h"
#include "topo/model/inventory_queries.h"

namespace railyard {
namespace {

/// Removes each port that some other port makes unlikely.
template <typename Beats>
void drop_beaten(std::vector<PortRef>& ports, Beats beats) {
  const std::vector<PortRef> rivals = ports;
  std::erase_if(ports, [&](PortRef port) {
    return std::ranges::any_of(rivals, [&](PortRef rival) { return beats(rival, port); });
  });
}

Reach nearest_reach(const Inventory& inventory, const Gpu& gpu, std::span<const PortRef> ports) {
  Reach nearest = Reach::OtherSocket;
  for (const PortRef port : ports) nearest = std::min(nearest, reach(inventory, gpu, port.hca));
  return nearest;
}

/// Drops the ports that are no GPU's nearest. Ports that divide the GPUs evenly all stay, because
/// a hypervisor's made-up bridges can hide which GPU is beside which.
void drop_spares(const Inventory& inventory, std::vector<PortRef>& ports) {
  if (ports.empty() || whole_gpus(inventory).size() % ports.size() == 0) return;
  const std::vector<PortRef> rivals = ports;
  std::erase_if(ports, [&](PortRef port) {
    return std::ranges::all_of(inventory.gpus, [&](const Gpu& gpu) {
      return nearest_reach(inventory, gpu, rivals) < reach(inventory, gpu, port.hca);
    });
  });
}

/// Drops the ports that are down on a card that has others in use.
void drop_unused(const Inventory& inventory, std::vector<PortRef>& ports) {
  std::vector<PortRef> in_use = ports;
  std::erase_if(in_use, [&](PortRef ref) {
    const HcaPort& port = port_at(inventory, ref);
    return !is_working(port) && !is_lost_port(inventory.hcas, inventory.hcas[ref.hca], port);
  });
  std::erase_if(ports, [&](PortRef port) {
    return std::ranges::count(in_use, port) == 0 && std::ranges::any_of(in_use, [&](PortRef used) {
             return same_card(inventory.hcas[used.hca], inventory.hcas[port.hca]);
           });
  });
}

/// Of the node's ports with one link layer, those that could serve its GPUs.
std::vector<PortRef> plausible_ports(const Inventory& inventory, std::vector<PortRef> ports,
                                     bool ethernet) {
  std::erase_if(ports, [&](PortRef port) {
    const LinkLayer layer = port_at(inventory, port).link_layer;
    return layer == (ethernet ? LinkLayer::InfiniBand : LinkLayer::Ethernet) ||
           shares_parents_port(inventory.hcas, inventory.hcas[port.hca]);
  });
  drop_beaten(ports, [&](PortRef rival, PortRef port) {
    const HcaPort& fast = port_at(inventory, rival);
    const HcaPort& slow = port_at(inventory, port);
    return is_working(fast) && is_working(slow) && slow.gbps > 0 && 2 * slow.gbps < fast.gbps;
  });
  drop_unused(inventory, ports);
  drop_spares(inventory, ports);
  return ports;
}

/// InfiniBand is for computing unless the RoCE ports clearly serve the GPUs better: they are nearer
/// to most GPUs and carry more, or they are no farther, one for each GPU, and carry twice as much.
bool prefers_ethernet(const Inventory& inventory, std::span<const PortRef> ethernet,
                      std::span<const PortRef> infiniband) {
  double fastest = 0;
  double ethernet_gbps = 0;
  for (const PortRef ref : ethernet) {
    const HcaPort& port = port_at(inventory, ref);
    if (!is_working(port)) continue;
    ethernet_gbps += port.gbps;
    fastest = std::max(fastest, port.gbps);
  }
  double infiniband_gbps = 0;
  for (const PortRef ref : infiniband) {
    // A link that is down reports the lowest rate, and an outage must not change the answer.
    const HcaPort& port = port_at(inventory, ref);
    infiniband_gbps += is_working(port) && port.gbps > 0 ? port.gbps : std::max(fastest, 200.0);
  }
  const std::vector<std::size_t> gpus = whole_gpus(inventory);
  std::size_t nearer = 0;
  std::size_t farther = 0;
  for (const std::size_t gpu : gpus) {
    const Reach by_ethernet = nearest_reach(inventory, inventory.gpus[gpu], ethernet);
    const Reach by_infiniband = nearest_reach(inventory, inventory.gpus[gpu], infiniband);
    nearer += by_ethernet < by_infiniband ? 1 : 0;
    farther += by_ethernet > by_infiniband ? 1 : 0;
  }
  if (2 * nearer > gpus.size()) return ethernet_gbps > infiniband_gbps;
  return !gpus.empty() && farther == 0 && ethernet.size() >= gpus.size() &&
         ethernet_gbps > 2 * infiniband_gbps;
}

bool lists_ref(const std::vector<std::string>& entries, const Inventory& inventory, PortRef port) {
  return std::ranges::any_of(entries, [&](const std::string& entry) {
    return names_port(entry, inventory.hcas[port.hca], port_at(inventory, port));
  });
}

/// The ports that ComputeHcas and IgnoreHcas leave, in bus order.
std::vector<PortRef> permitted_ports(const Inventory& inventory, const InferSettings& settings) {
  std::vector<PortRef> ports;
  for (std::size_t hca = 0; hca < inventory.hcas.size(); ++hca) {
    for (std::size_t port = 0; port < inventory.hcas[hca].ports.size(); ++port) {
      const PortRef ref{hca, port};
      if (lists_ref(settings.ignore_hcas, inventory, ref)) continue;
      if (settings.compute_hcas.empty() || lists_ref(settings.compute_hcas, inventory, ref)) {
        ports.push_back(ref);
      }
    }
  }
  sort_by_bus(inventory, ports);
  return ports;
}

/// A GPU has all the compute ports of its HCA, such as one for each plane. It has other HCAs too
/// only where there are as many for each GPU: an odd one out is more likely for storage.
std::vector<std::vector<PortRef>> ports_by_gpu(const Inventory& inventory,
                                               const std::vector<PortRef>& compute,
                                               const InferSettings& settings) {
  const Pairing pairing = pair_gpus(inventory, compute, settings.pairing_overrides);
  std::vector<std::vector<PortRef>> ports(inventory.gpus.size());
  const auto give = [&](std::size_t gpu, std::size_t port) {
    std::ranges::copy_if(compute, std::back_inserter(ports[gpu]), [&](PortRef other) {
      return other.hca == compute[port].hca && std::ranges::count(ports[gpu], other) == 0;
    });
  };
  for (std::size_t gpu = 0; gpu < ports.size(); ++gpu) {
    if (const auto own = pairing.ports[gpu]) give(gpu, *own);
  }
  if (compute.size() % whole_gpus(inventory).size() == 0 &&
      override_for(settings.pairing_overrides, inventory.node) == nullptr) {
    for (const auto& [port, gpu] : extra_ports(inventory, compute, pairing)) give(gpu, port);
  }
  return ports;
}

/// An HCA that GpuHcas names and the node lacks must not just make the node's list shorter.
void keep_missing_hcas(const Inventory& inventory, const InferSettings& settings,
                       PairingOverride& line) {
  const PairingOverride* by_hand = override_for(settings.pairing_overrides, inventory.node);
  if (by_hand == nullptr) return;
  const std::vector<PortRef> all = permitted_ports(inventory, {});
  for (const std::string& entry : by_hand->hcas) {
    const auto named = [&](PortRef port) { return lists_ref({entry}, inventory, port); };
    if (entry != kAutomaticHca && std::ranges::none_of(all, named)) line.hcas.push_back(entry);
  }
}

}  // namespace

std::vector<PortRef> likely_compute_ports(const Inventory& inventory,
                                          const InferSettings& settings) {
  std::vector<PortRef> all = permitted_ports(inventory, settings);
  if (!settings.compute_hcas.empty()) return all;
  std::vector<PortRef> likely = plausible_ports(inventory, all, false);
  const std::vector<PortRef> ethernet = plausible_ports(inventory, all, true);
  const bool has_infiniband = std::ranges::any_of(likely, [&](PortRef port) {
    return port_at(inventory, port).link_layer == LinkLayer::InfiniBand;
  });
  if (!has_infiniband || prefers_ethernet(inventory, ethernet, likely)) likely = ethernet;
  const PairingOverride* line = override_for(settings.pairing_overrides, inventory.node);
  std::erase_if(all, [&](PortRef port) {
    return std::ranges::count(likely, port) == 0 &&
           (line == nullptr || !lists_ref(line->hcas, inventory, port));
  });
  return all;
}

bool computes_on_ethernet(const Inventory& inventory, const InferSettings& settings) {
  const auto is_ethernet = [](const HcaPort& port) {
    return port.link_layer == LinkLayer::Ethernet;
  };
  const auto has_ethernet = [&](const Hca& hca) {
    return std::ranges::any_of(hca.ports, is_ethernet);
  };
  if (inventory.gpus.empty() || std::ranges::none_of(inventory.hcas, has_ethernet)) return false;
  const std::vector<PortRef> likely = likely_compute_ports(inventory, settings);
  return !likely.empty() && std::ranges::all_of(likely, [&](PortRef port) {
    return is_ethernet(port_at(inventory, port));
  });
}

PairingOverride likely_rails(const Inventory& inventory, const InferSettings& settings) {
  const std::vector<PortRef> compute = likely_compute_ports(inventory, settings);
  const auto name = [&](PortRef ref) {
    return port_name(inventory.hcas[ref.hca], port_at(inventory, ref));
  };
  PairingOverride line;
  if (inventory.gpus.empty()) {
    for (const PortRef port : compute) line.hcas.push_back(name(port));
    return line;
  }
  const std::vector<std::vector<PortRef>> ports = ports_by_gpu(inventory, compute, settings);
  for (const std::vector<PortRef>& own : ports) {
    if (own.empty()) continue;
    std::string& entry = line.hcas.emplace_back();
    for (const PortRef port : own) entry += (entry.empty() ? "" : "+") + name(port);
  }
  keep_missing_hcas(inventory, settings, line);
  return line;
}

}  // namespace railyard
