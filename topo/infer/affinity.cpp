#include "topo/infer/affinity.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <tuple>

#include "topo/base/strings.h"
#include "topo/infer/affinity_findings.h"
#include "topo/infer/affinity_matching.h"
#include "topo/model/inventory_queries.h"

namespace railyard {
namespace {

bool precedes_on_bus(const Inventory& inventory, PortRef a, PortRef b) {
  const Hca& first = inventory.hcas[a.hca];
  const Hca& second = inventory.hcas[b.hca];
  if (first.bus_id != second.bus_id) return first.bus_id < second.bus_id;
  if (first.name != second.name) return natural_less(first.name, second.name);
  return port_at(inventory, a).number < port_at(inventory, b).number;
}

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

/// Each port offers seats at a rising price, so the cheapest matching spreads the GPUs. `compute`
/// is in bus order.
void pair_remaining(const Inventory& inventory, std::span<const PortRef> compute,
                    Pairing& pairing) {
  const std::vector<std::size_t> gpus = whole_gpus(inventory);
  const std::vector<std::uint8_t> positions = bus_positions(inventory);
  const bool sharing = gpus.size() > compute.size();
  const std::int64_t seats = sharing ? std::ssize(gpus) : 1;
  std::vector<std::size_t> unpaired;
  std::vector<std::vector<MatchCost>> costs;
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
      for (std::int64_t seat = 0; seat < seats; ++seat) {
        row.push_back({crossing, pinned + seat, path_cost(path), skew * skew});
      }
    }
  }
  const std::vector<std::size_t> columns = cheapest_matching(costs);
  for (std::size_t row = 0; row < unpaired.size(); ++row) {
    const std::size_t port = columns[row] / seats;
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

}  // namespace

void sort_by_bus(const Inventory& inventory, std::vector<PortRef>& ports) {
  std::ranges::sort(ports, [&](PortRef a, PortRef b) { return precedes_on_bus(inventory, a, b); });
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

}  // namespace railyard
