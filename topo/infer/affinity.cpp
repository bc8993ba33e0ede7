#include "topo/infer/affinity.h"

#include <fmt/format.h>

#include <algorithm>

#include "topo/base/strings.h"
#include "topo/infer/affinity_findings.h"
#include "topo/infer/affinity_matching.h"

namespace railyard {
namespace {

const HcaPort& port_at(const Inventory& inventory, PortRef ref) {
  return inventory.hcas[ref.hca].ports[ref.port];
}

bool precedes_on_bus(const Inventory& inventory, PortRef a, PortRef b) {
  const Hca& first = inventory.hcas[a.hca];
  const Hca& second = inventory.hcas[b.hca];
  if (first.bus_id != second.bus_id) return first.bus_id < second.bus_id;
  if (first.name != second.name) return natural_less(first.name, second.name);
  return port_at(inventory, a).number < port_at(inventory, b).number;
}

void apply_override(const Inventory& inventory, std::span<const PortRef> compute,
                    const PairingOverride& line, Pairing& pairing) {
  std::vector<std::string> faults;
  if (line.hcas.size() != inventory.gpus.size()) {
    faults.push_back(fmt::format("{} HCAs for {} GPUs", line.hcas.size(), inventory.gpus.size()));
  }
  for (std::size_t gpu = 0; gpu < std::min(line.hcas.size(), inventory.gpus.size()); ++gpu) {
    if (line.hcas[gpu] == kAutomaticHca) continue;
    const auto named = std::ranges::find_if(compute, [&](PortRef ref) {
      return names_port(line.hcas[gpu], inventory.hcas[ref.hca], port_at(inventory, ref));
    });
    if (named == compute.end()) {
      faults.push_back(fmt::format("{}, which is not a compute port there", line.hcas[gpu]));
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

/// Each port offers seats at a rising price, so the cheapest matching spreads the GPUs. `compute`
/// is in bus order.
void pair_remaining(const Inventory& inventory, std::span<const PortRef> compute,
                    Pairing& pairing) {
  const std::vector<Gpu>& gpus = inventory.gpus;
  const bool sharing = gpus.size() > compute.size();
  const std::int64_t seats = sharing ? std::ssize(gpus) : 1;
  std::vector<std::size_t> unpaired;
  std::vector<std::vector<MatchCost>> costs;
  for (std::size_t gpu = 0; gpu < gpus.size(); ++gpu) {
    if (pairing.ports[gpu]) continue;
    unpaired.push_back(gpu);
    const std::int64_t bus_rank =
        std::ranges::count_if(gpus, [&](const Gpu& g) { return g.bus_id < gpus[gpu].bus_id; });
    auto& row = costs.emplace_back();
    for (std::size_t port = 0; port < compute.size(); ++port) {
      const PciDistance distance = gpus[gpu].distances[compute[port].hca];
      const std::int64_t crossing = sharing && distance == PciDistance::SYS ? 1 : 0;
      const std::int64_t pinned = std::count(pairing.ports.begin(), pairing.ports.end(), port);
      const std::int64_t skew =
          bus_rank * std::ssize(compute) - static_cast<std::int64_t>(port * gpus.size());
      for (std::int64_t seat = 0; seat < seats; ++seat) {
        row.push_back({crossing, pinned + seat, static_cast<std::int64_t>(distance), skew * skew});
      }
    }
  }
  const std::vector<std::size_t> columns = cheapest_matching(costs);
  for (std::size_t row = 0; row < unpaired.size(); ++row) {
    pairing.ports[unpaired[row]] = columns[row] / seats;
  }
}

std::vector<PortRef> ports_in_bus_order(const Inventory& inventory) {
  std::vector<PortRef> ports;
  for (std::size_t hca = 0; hca < inventory.hcas.size(); ++hca) {
    for (std::size_t port = 0; port < inventory.hcas[hca].ports.size(); ++port) {
      ports.push_back({hca, port});
    }
  }
  std::sort(ports.begin(), ports.end(),
            [&](PortRef a, PortRef b) { return precedes_on_bus(inventory, a, b); });
  return ports;
}

/// Removes each port that some other port makes unlikely.
template <typename Beats>
void drop_beaten(std::vector<PortRef>& ports, Beats beats) {
  const std::vector<PortRef> rivals = ports;
  std::erase_if(ports, [&](PortRef port) {
    return std::ranges::any_of(rivals, [&](PortRef rival) { return beats(rival, port); });
  });
}

/// Drops the ports that are no GPU's nearest. Ports that divide the GPUs evenly all stay, because
/// a hypervisor's made-up bridges can hide which GPU is beside which.
void drop_spares(const Inventory& inventory, std::vector<PortRef>& ports) {
  if (ports.empty() || inventory.gpus.size() % ports.size() == 0) return;
  const std::vector<PortRef> rivals = ports;
  std::erase_if(ports, [&](PortRef port) {
    return std::ranges::all_of(inventory.gpus, [&](const Gpu& gpu) {
      return std::ranges::any_of(rivals, [&](PortRef rival) {
        return gpu.distances[rival.hca] < gpu.distances[port.hca];
      });
    });
  });
}

}  // namespace

Pairing pair_gpus(const Inventory& inventory, std::span<const PortRef> compute,
                  std::span<const PairingOverride> overrides) {
  std::vector<PortRef> ordered(compute.begin(), compute.end());
  std::sort(ordered.begin(), ordered.end(),
            [&](PortRef a, PortRef b) { return precedes_on_bus(inventory, a, b); });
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

std::vector<PortRef> likely_compute_ports(const Inventory& inventory,
                                          const InferSettings& settings) {
  const auto at = [&](PortRef ref) -> const HcaPort& { return port_at(inventory, ref); };
  const auto listed = [&](const std::vector<std::string>& entries, PortRef port) {
    return std::ranges::any_of(entries, [&](const std::string& entry) {
      return names_port(entry, inventory.hcas[port.hca], at(port));
    });
  };
  std::vector<PortRef> all = ports_in_bus_order(inventory);
  std::erase_if(all, [&](PortRef port) {
    return listed(settings.ignore_hcas, port) ||
           (!settings.compute_hcas.empty() && !listed(settings.compute_hcas, port));
  });
  if (!settings.compute_hcas.empty()) return all;
  std::vector<PortRef> likely = all;
  drop_beaten(likely, [&](PortRef rival, PortRef port) {
    return at(rival).link_layer == LinkLayer::InfiniBand &&
           at(port).link_layer == LinkLayer::Ethernet;
  });
  drop_beaten(likely, [&](PortRef rival, PortRef port) {
    if (!is_working(at(rival))) return false;
    if (is_working(at(port))) return at(port).gbps > 0 && 2 * at(port).gbps < at(rival).gbps;
    return same_card(inventory.hcas[rival.hca], inventory.hcas[port.hca]);
  });
  drop_spares(inventory, likely);
  const PairingOverride* line = override_for(settings.pairing_overrides, inventory.node);
  std::erase_if(all, [&](PortRef port) {
    return std::ranges::find(likely, port) == likely.end() &&
           (line == nullptr || !listed(line->hcas, port));
  });
  return all;
}

}  // namespace railyard
