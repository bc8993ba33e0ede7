// Which ports are for compute, as far as one node shows it. The table in classify.cpp shares the
// settings, the distance from the GPUs and the choice of link layer. It cannot share the rest: with
// no peers, a slow or idle port must be taken for one of another use, but on a fabric it is a rail
// with a fault.

#include "topo/infer/affinity.h"
#include "topo/infer/algorithms.h"

namespace railyard {
namespace {

using inference::collect;
using inference::is_most;

/// A node's compute ports may be a generation apart, and so differ by this factor.
constexpr double kMostRateSpread = 2;
/// What a card of unknown rate is taken to carry.
constexpr double kAssumedCardGbps = 200;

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
  const auto is_rival = [&](std::size_t hca) {
    return std::ranges::count(rivals, hca, &PortRef::hca) > 0;
  };
  std::erase_if(ports, [&](PortRef port) {
    return serves_no_gpu(inventory, port.hca, Reach::Switch, is_rival);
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

std::size_t ports_on_card(const Inventory& inventory, std::span<const PortRef> ports, PortRef one) {
  return std::ranges::count_if(ports, [&](PortRef other) {
    return same_card(inventory.hcas[one.hca], inventory.hcas[other.hca]);
  });
}

/// A saved description has no rates. Where each GPU has a card with one port, a card with several
/// that is no nearer is for storage, or manages the NVSwitches.
void drop_unrated_shared_cards(const Inventory& inventory, std::vector<PortRef>& ports) {
  if (std::ranges::any_of(ports, [&](PortRef port) { return port_at(inventory, port).gbps > 0; })) {
    return;
  }
  std::vector<PortRef> single = ports;
  std::erase_if(single, [&](PortRef port) { return ports_on_card(inventory, ports, port) > 1; });
  const bool serve_all = std::ranges::all_of(inventory.gpus, [&](const Gpu& gpu) {
    return nearest_reach(inventory, gpu, single) <=
           std::max(nearest_reach(inventory, gpu, ports), Reach::Switches);
  });
  if (serve_all && !single.empty() && single.size() == whole_gpus(inventory).size())
    ports = std::move(single);
}

/// Of the node's ports with one link layer, those that could serve its GPUs.
std::vector<PortRef> plausible_ports(const Inventory& inventory, std::vector<PortRef> ports,
                                     bool ethernet) {
  std::erase_if(ports, [&](PortRef port) {
    const LinkLayer layer = port_at(inventory, port).link_layer;
    return layer == (ethernet ? LinkLayer::InfiniBand : LinkLayer::Ethernet) ||
           shares_parents_port(inventory.hcas, inventory.hcas[port.hca]);
  });
  const auto rate_of = [&](PortRef ref) {
    return is_working(port_at(inventory, ref)) ? port_at(inventory, ref).gbps : 0;
  };
  const double best = ports.empty() ? 0 : std::ranges::max(collect(ports, rate_of));
  std::erase_if(ports, [&](PortRef ref) {
    return rate_of(ref) > 0 && kMostRateSpread * rate_of(ref) < best;
  });
  drop_unused(inventory, ports);
  drop_unrated_shared_cards(inventory, ports);
  drop_spares(inventory, ports);
  return ports;
}

/// InfiniBand is for computing unless the RoCE ports clearly serve the GPUs better: they are nearer
/// to most GPUs and carry more, or they are no farther, one for each GPU, and carry twice as much.
bool prefers_ethernet(const Inventory& inventory, std::span<const PortRef> ethernet,
                      std::span<const PortRef> infiniband) {
  const auto gbps_of = [&](PortRef ref, std::span<const PortRef> all, double card_gbps) {
    const double stated = port_at(inventory, ref).gbps;
    return stated > 0 ? stated
                      : card_gbps / static_cast<double>(ports_on_card(inventory, all, ref));
  };
  double assumed = kAssumedCardGbps;
  double ethernet_gbps = 0;
  for (const PortRef ref : ethernet) {
    if (!is_working(port_at(inventory, ref))) continue;
    ethernet_gbps += gbps_of(ref, ethernet, kAssumedCardGbps);
    assumed = std::max(assumed, port_at(inventory, ref).gbps);
  }
  double infiniband_gbps = 0;
  for (const PortRef ref : infiniband) {
    // A link that is down reports the lowest rate, and an outage must not change the answer.
    infiniband_gbps +=
        is_working(port_at(inventory, ref)) ? gbps_of(ref, infiniband, assumed) : assumed;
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
  if (is_most(nearer, gpus.size())) return ethernet_gbps > infiniband_gbps;
  return !gpus.empty() && farther == 0 && ethernet.size() >= gpus.size() &&
         ethernet_gbps > kMostRateSpread * infiniband_gbps;
}

/// The ports that ComputeHcas and IgnoreHcas leave, in bus order.
std::vector<PortRef> permitted_ports(const Inventory& inventory, const InferSettings& settings) {
  std::vector<PortRef> ports;
  for (std::size_t hca = 0; hca < inventory.hcas.size(); ++hca) {
    for (std::size_t port = 0; port < inventory.hcas[hca].ports.size(); ++port) {
      const Hca& own = inventory.hcas[hca];
      if (may_compute(own, own.ports[port].number, settings)) ports.push_back({hca, port});
    }
  }
  sort_by_bus(inventory, ports);
  return ports;
}

}  // namespace

bool may_compute(const Hca& hca, std::uint16_t port, const InferSettings& settings) {
  const auto is_it = [&](std::string_view entry) {
    const std::string_view name = entry.substr(0, entry.find(':'));
    const bool same_port = name == entry || entry.substr(name.size() + 1) == std::to_string(port);
    return (same_port && device_name(name) == device_name(hca.name)) ||
           names_port(entry, hca, {.number = port});
  };
  return std::ranges::none_of(settings.ignore_hcas, is_it) &&
         (settings.compute_hcas.empty() || std::ranges::any_of(settings.compute_hcas, is_it));
}

bool is_paired_by_hand(const PairingOverride* line, const Hca& hca, std::uint16_t port) {
  return line != nullptr && std::ranges::any_of(line->hcas, [&](const std::string& entry) {
           return names_port(entry, hca, {.number = port});
         });
}

bool serves_no_gpu(const Inventory& inventory, std::size_t hca, Reach near,
                   const std::function<bool(std::size_t)>& is_rival) {
  return std::ranges::all_of(inventory.gpus, [&](const Gpu& gpu) {
    const Reach own = reach(inventory, gpu, hca);
    for (std::size_t other = 0; own > near && other < inventory.hcas.size(); ++other) {
      if (reach(inventory, gpu, other) < own && is_rival(other)) return true;
    }
    return false;
  });
}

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
           !is_paired_by_hand(line, inventory.hcas[port.hca], port_at(inventory, port).number);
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

}  // namespace railyard
