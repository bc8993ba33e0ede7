#include "topo/infer/affinity.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <iterator>
#include <set>
#include <tuple>

#include "topo/base/strings.h"
#include "topo/infer/algorithms.h"

namespace railyard {
namespace {

using inference::collect;
using inference::is_most;

// What the node's ports are for

/// A node's compute ports may be a generation apart, and so differ by this factor.
constexpr double kMostRateSpread = 2;
/// What a card of unknown rate is taken to carry.
constexpr double kAssumedCardGbps = 200;

Reach nearest_reach(const Inventory& inventory, const Gpu& gpu, std::span<const PortRef> ports) {
  Reach nearest = Reach::OtherSocket;
  for (const PortRef port : ports) nearest = std::min(nearest, reach(inventory, gpu, port.hca));
  return nearest;
}

std::size_t ports_on_card(const Inventory& inventory, std::span<const PortRef> ports, PortRef one) {
  return std::ranges::count_if(ports, [&](PortRef other) {
    return same_card(inventory.hcas[one.hca], inventory.hcas[other.hca]);
  });
}

// Faults in how GPUs and HCAs are attached

/// A saved description of a machine has no name.
std::string node_in_message(const Inventory& inventory) {
  return inventory.node.empty() ? "the node" : inventory.node;
}

/// An uncabled HCA counts too: the missing cable is a finding of its own, and the only cause.
std::size_t nearest_hca(const Inventory& inventory, const Gpu& gpu, PortRef compute) {
  const LinkLayer layer = port_at(inventory, compute).link_layer;
  std::size_t nearest = compute.hca;
  for (std::size_t i = 0; i < inventory.hcas.size(); ++i) {
    if (!has_link_layer(inventory.hcas[i], layer)) continue;
    if (reach(inventory, gpu, i) < reach(inventory, gpu, nearest)) nearest = i;
  }
  return nearest;
}

/// Across sockets is always far. Through the CPU is far where most GPUs have a PCIe switch.
void find_far_gpus(const Inventory& inventory, PortRef compute, std::vector<Finding>& findings) {
  const std::vector<std::size_t> gpus = whole_gpus(inventory);
  std::vector<std::size_t> nearest(inventory.gpus.size());
  for (const std::size_t gpu : gpus)
    nearest[gpu] = nearest_hca(inventory, inventory.gpus[gpu], compute);
  const auto within = [&](std::size_t gpu, Reach limit) {
    return reach(inventory, inventory.gpus[gpu], nearest[gpu]) <= limit;
  };
  const std::size_t switched =
      std::ranges::count_if(gpus, [&](std::size_t gpu) { return within(gpu, Reach::Switches); });
  const Reach limit = is_most(switched, gpus.size()) ? Reach::Switches : Reach::Socket;
  std::vector<std::string> distant;
  for (const std::size_t i : gpus) {
    if (within(i, limit)) continue;
    const Gpu& gpu = inventory.gpus[i];
    distant.push_back(
        fmt::format("GPU {} ({}, {})", i, gpu.bus_id, to_string(gpu.distances[nearest[i]])));
  }
  if (distant.empty()) return;
  findings.push_back({.kind = FindingKind::GpuFarFromHca,
                      .message = fmt::format(
                          "{} has no HCA near {}; check that every HCA is seated in a slot beside "
                          "its GPUs, or on a VM set NcclTopologyFile",
                          node_in_message(inventory), fmt::join(distant, ", ")),
                      .node = inventory.node});
}

bool is_narrow(const Attachment& device) {
  return device.link.lanes > 0 && device.link.lanes < device.capability.lanes;
}

Finding degraded_link(const Inventory& inventory, const std::string& name,
                      const Attachment& device) {
  return {.kind = FindingKind::PcieLinkDegraded,
          .message = fmt::format(
              "on {}, {} has a PCIe link of {} GT/s x{} but it and its slot support {} GT/s x{}; "
              "reseat the card, and check its slot and the BIOS settings",
              node_in_message(inventory), name, device.link.gigatransfers, device.link.lanes,
              device.capability.gigatransfers, device.capability.lanes),
          .node = inventory.node};
}

void find_degraded_links(const Inventory& inventory, std::span<const PortRef> compute,
                         std::vector<Finding>& findings) {
  for (const std::size_t i : whole_gpus(inventory)) {
    const Gpu& gpu = inventory.gpus[i];
    // An idle GPU lowers its link speed to save power, so only the width tells of a fault.
    if (!is_narrow(gpu.attachment)) continue;
    findings.push_back(
        degraded_link(inventory, fmt::format("GPU {} ({})", i, gpu.bus_id), gpu.attachment));
  }
  std::vector<const Hca*> reported;
  for (const PortRef port : compute) {
    const Hca& hca = inventory.hcas[port.hca];
    const double clock = hca.attachment.link.gigatransfers;
    const bool underclocked = clock > 0 && clock < hca.attachment.capability.gigatransfers;
    if (!is_narrow(hca.attachment) && !underclocked) continue;
    if (std::ranges::any_of(reported, [&](const Hca* seen) { return same_card(*seen, hca); })) {
      continue;
    }
    reported.push_back(&hca);
    findings.push_back(degraded_link(inventory, hca.name, hca.attachment));
    findings.back().hca = hca.name;
  }
}

/// A port above both devices is not on the path between them.
void find_acs_redirects(const Inventory& inventory, std::span<const PortRef> compute,
                        std::vector<Finding>& findings) {
  std::set<std::string> bridges;
  const auto add_unshared = [&](const Attachment& device, const Attachment& peer) {
    for (const std::string& bridge : device.acs_redirects) {
      if (std::ranges::count(peer.acs_redirects, bridge) == 0) bridges.insert(bridge);
    }
  };
  for (const Gpu& gpu : inventory.gpus) {
    for (const PortRef port : compute) {
      if (gpu.distances[port.hca] > PciDistance::PXB) continue;
      // Data Direct needs some redirection; rdma_topo checks that.
      if (!inventory.hcas[port.hca].data_direct.empty()) continue;
      add_unshared(gpu.attachment, inventory.hcas[port.hca].attachment);
      add_unshared(inventory.hcas[port.hca].attachment, gpu.attachment);
    }
  }
  if (bridges.empty()) return;
  findings.push_back({.kind = FindingKind::AcsRedirect,
                      .message = fmt::format(
                          "on {}, ACS sends the traffic between GPUs and their HCAs through the "
                          "CPU, at the PCIe switch ports {}; turn ACS off there, in the BIOS or "
                          "with setpci -s PORT ECAP_ACS+0x6.w=0000",
                          node_in_message(inventory), fmt::join(bridges, ", ")),
                      .node = inventory.node});
}

void find_missing_gpu_direct(const Inventory& inventory, std::vector<Finding>& findings) {
  const GpuDirect& support = inventory.gpu_direct;
  if (support.peer_memory.value_or(true) || support.dma_buf.value_or(true)) return;
  findings.push_back({.kind = FindingKind::NoGpuDirect,
                      .message = fmt::format(
                          "{} has neither peer memory nor dma-buf support, so GPUDirect RDMA is "
                          "off; run modprobe nvidia-peermem, or use NVIDIA's open kernel module "
                          "on Linux 5.12 or later",
                          node_in_message(inventory)),
                      .node = inventory.node});
}

/// GPUs with no near HCA, what disables GPUDirect RDMA, and PCIe links of GPUs and compute HCAs
/// that are below their capability.
std::vector<Finding> attachment_findings(const Inventory& inventory,
                                         std::span<const PortRef> compute) {
  std::vector<Finding> findings;
  if (!compute.empty()) {
    // The trays of an NVLink rack have no slots to choose from, and are far by design.
    const bool is_tray = !inventory.nvlink.domain.empty() || !inventory.nvlink.chassis.empty();
    if (!is_tray) find_far_gpus(inventory, compute.front(), findings);
    find_acs_redirects(inventory, compute, findings);
    find_missing_gpu_direct(inventory, findings);
  }
  find_degraded_links(inventory, compute, findings);
  return findings;
}

// Pairing GPUs with ports

void apply_override(const Inventory& inventory, std::span<const PortRef> compute,
                    const PairingOverride& line, Pairing& pairing) {
  const std::vector<std::string> entries = entries_by_index(line, bus_positions(inventory));
  std::vector<std::string> faults;
  if (entries.size() != inventory.gpus.size()) {
    faults.push_back(fmt::format("{} HCAs for {} GPUs", entries.size(), inventory.gpus.size()));
  }
  for (std::size_t gpu = 0; gpu < std::min(entries.size(), inventory.gpus.size()); ++gpu) {
    if (entries[gpu] == kAutomaticHca) continue;
    const auto named = std::ranges::find_if(compute, [&](PortRef ref) {
      return names_port(entries[gpu], inventory.hcas[ref.hca], port_at(inventory, ref));
    });
    if (named == compute.end()) {
      faults.push_back(fmt::format("{}, which is not a compute port there", entries[gpu]));
    } else {
      pairing.ports[gpu] = named - compute.begin();
    }
  }
  if (faults.empty()) return;
  pairing.findings.push_back(
      {.kind = FindingKind::BadPairingOverride,
       .message = fmt::format("GpuHcas for {} lists {}; correct the line in railyard.conf",
                              inventory.node, fmt::join(faults, "; ")),
       .node = inventory.node});
}

/// Steps of PciDistance count double, so that a path within the socket fits between two of them.
std::int64_t path_cost(Reach path) {
  constexpr std::array<std::int64_t, 6> kCosts = {0, 2, 4, 6, 7, 8};
  return kCosts.at(index_of(path));
}

bool is_guess(const Inventory& inventory, std::span<const PortRef> compute, const Gpu& gpu,
              std::size_t own) {
  const Hca& hca = inventory.hcas[own];
  if (!hca.data_direct.empty()) return !hca.data_direct_confirmed;
  const Reach path = reach(inventory, gpu, own);
  return path > Reach::Switches && std::ranges::any_of(compute, [&](PortRef other) {
           return !same_card(hca, inventory.hcas[other.hca]) &&
                  reach(inventory, gpu, other.hca) <= path;
         });
}

/// A port's second GPU costs more than its first, so the cheapest matching spreads the GPUs.
/// `compute` is in bus order.
void pair_remaining(const Inventory& inventory, std::span<const PortRef> compute,
                    Pairing& pairing) {
  const std::vector<std::size_t> gpus = whole_gpus(inventory);
  const std::vector<std::uint8_t> positions = bus_positions(inventory);
  const bool sharing = gpus.size() > compute.size();
  const std::int64_t slots = sharing ? std::ssize(gpus) : 1;
  std::vector<std::size_t> unpaired;
  std::vector<std::vector<inference::MatchCost>> costs;
  for (const std::size_t gpu : gpus) {
    if (pairing.ports[gpu]) continue;
    unpaired.push_back(gpu);
    auto& row = costs.emplace_back();
    for (std::size_t port = 0; port < compute.size(); ++port) {
      const Reach path = reach(inventory, inventory.gpus[gpu], compute[port].hca);
      const std::int64_t crossing = sharing && path == Reach::OtherSocket ? 1 : 0;
      const std::int64_t pinned = std::ranges::count_if(
          gpus, [&](std::size_t other) { return pairing.ports[other] == port; });
      const std::int64_t skew =
          positions[gpu] * std::ssize(compute) - static_cast<std::int64_t>(port * gpus.size());
      for (std::int64_t slot = 0; slot < slots; ++slot) {
        row.push_back({crossing, pinned + slot, path_cost(path), skew * skew});
      }
    }
  }
  const std::vector<std::uint32_t> columns = inference::cheapest_matching(costs);
  for (std::size_t row = 0; row < unpaired.size(); ++row) {
    const std::size_t port = columns[row] / slots;
    pairing.ports[unpaired[row]] = port;
    if (is_guess(inventory, compute, inventory.gpus[unpaired[row]], compute[port].hca)) {
      pairing.guessed |= GpuMask{1} << unpaired[row];
    }
  }
  // What is left are further MIG instances, which follow the first of their GPU.
  for (std::size_t gpu = 0; gpu < positions.size(); ++gpu) {
    const std::size_t first = std::ranges::find(positions, positions[gpu]) - positions.begin();
    if (!pairing.ports[gpu]) pairing.ports[gpu] = pairing.ports[first];
  }
}

// The rails of a node that no map has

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
  for (const std::string& entry : by_hand->hcas) {
    const auto is_named = [&](const Hca& hca) {
      return std::ranges::any_of(hca.ports,
                                 [&](const HcaPort& port) { return names_port(entry, hca, port); });
    };
    if (entry != kAutomaticHca && std::ranges::none_of(inventory.hcas, is_named))
      line.hcas.push_back(entry);
  }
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

void drop_virtual_functions(const Inventory& inventory, std::vector<PortRef>& ports) {
  std::erase_if(ports, [&](PortRef port) {
    return shares_parents_port(inventory.hcas, inventory.hcas[port.hca]);
  });
}

void drop_slow(const Inventory& inventory, std::vector<PortRef>& ports) {
  const auto rate_of = [&](PortRef ref) {
    return is_working(port_at(inventory, ref)) ? port_at(inventory, ref).gbps : 0;
  };
  const double best = ports.empty() ? 0 : std::ranges::max(collect(ports, rate_of));
  std::erase_if(ports, [&](PortRef ref) {
    return rate_of(ref) > 0 && kMostRateSpread * rate_of(ref) < best;
  });
}

// Ports that divide the GPUs evenly all stay, because a hypervisor's made-up bridges can hide which
// GPU is beside which.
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

// A saved description has no rates. Where each GPU has a card with one port, a card with several
// that is no nearer is for storage, or manages the NVSwitches.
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

void sort_by_bus(const Inventory& inventory, std::vector<PortRef>& ports) {
  std::ranges::sort(ports, [&](PortRef a, PortRef b) {
    const Hca& first = inventory.hcas[a.hca];
    const Hca& second = inventory.hcas[b.hca];
    if (first.bus_id != second.bus_id) return first.bus_id < second.bus_id;
    if (first.name != second.name) return natural_less(first.name, second.name);
    return port_at(inventory, a).number < port_at(inventory, b).number;
  });
}

Pairing pair_gpus(const Inventory& inventory, std::span<const PortRef> compute,
                  std::span<const PairingOverride> overrides) {
  std::vector<PortRef> ordered(compute.begin(), compute.end());
  sort_by_bus(inventory, ordered);
  Pairing pairing{.findings = attachment_findings(inventory, ordered)};
  pairing.ports.resize(inventory.gpus.size());
  if (ordered.empty() || inventory.gpus.empty()) return pairing;
  if (const PairingOverride* line = override_for(overrides, inventory.node)) {
    apply_override(inventory, ordered, *line, pairing);
  }
  pair_remaining(inventory, ordered, pairing);
  for (std::optional<std::size_t>& port : pairing.ports) {
    port = std::ranges::find(compute, ordered[port.value_or(0)]) - compute.begin();
  }
  return pairing;
}

std::vector<ExtraPort> extra_ports(const Inventory& inventory, std::span<const PortRef> compute,
                                   const Pairing& pairing) {
  std::vector<ExtraPort> extras;
  const std::vector<std::size_t> gpus = whole_gpus(inventory);
  for (std::size_t port = 0; port < compute.size() && !gpus.empty(); ++port) {
    if (std::ranges::count(pairing.ports, port) > 0) continue;
    const auto path = [&](std::size_t gpu, std::size_t to) {
      return reach(inventory, inventory.gpus[gpu], compute[to].hca);
    };
    const std::size_t best = std::ranges::min(gpus, {}, [&](std::size_t gpu) {
      return std::tuple(path(gpu, port), std::ranges::count(extras, gpu, &ExtraPort::gpu),
                        port - pairing.ports[gpu].value_or(0));
    });
    const Reach own = path(best, pairing.ports[best].value_or(0));
    if (path(best, port) <= std::max(own, Reach::Switches)) extras.push_back({port, best});
  }
  return extras;
}

PairingOverride likely_rails(const Inventory& inventory, const InferSettings& settings) {
  const std::vector<PortRef> compute = likely_compute_ports(inventory, settings);
  const auto name = [&](PortRef ref) {
    return port_name(inventory.hcas[ref.hca], port_at(inventory, ref));
  };
  if (inventory.gpus.empty()) return {.hcas = collect(compute, name)};
  PairingOverride line;
  for (const std::vector<PortRef>& own : ports_by_gpu(inventory, compute, settings)) {
    if (!own.empty()) line.hcas.push_back(fmt::format("{}", fmt::join(collect(own, name), "+")));
  }
  keep_missing_hcas(inventory, settings, line);
  return line;
}

}  // namespace railyard
