// What one node's inventory shows: which of its ports are for compute, and which serves which GPU.
#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "topo/infer/settings.h"
#include "topo/model/finding.h"
#include "topo/model/inventory.h"

namespace railyard {

/// The port inventory.hcas[hca].ports[port].
struct PortRef {
  std::size_t hca = 0;
  std::size_t port = 0;
  bool operator==(const PortRef&) const = default;
};

inline const HcaPort& port_at(const Inventory& inventory, PortRef ref) {
  return inventory.hcas[ref.hca].ports[ref.port];
}

void sort_by_bus(const Inventory& inventory, std::vector<PortRef>& ports);

struct Pairing {
  /// For each GPU, a position in the given compute ports. Empty only when there are none.
  std::vector<std::optional<std::size_t>> ports;
  /// Faults in how GPUs and HCAs are attached, and bad_pairing_override.
  std::vector<Finding> findings;
  /// The GPUs whose port is a guess: no PCIe switch joins the two and another card is as near, or
  /// the driver has not confirmed the Data Direct function that does.
  GpuMask guessed = 0;
};

/// The pairing of least total distance among those that load the compute ports evenly. Where GPUs
/// must share ports anyway, evenness sends none to another socket. Ties follow bus order, so
/// equal machines pair alike whatever their device names and the order of `compute`. A port's state
/// plays no part: a GPU keeps its rail while the link is down. MIG instances count as one GPU.
Pairing pair_gpus(const Inventory& inventory, std::span<const PortRef> compute,
                  std::span<const PairingOverride> overrides = {});

struct ExtraPort {
  /// A position in the compute ports.
  std::size_t port = 0;
  std::size_t gpu = 0;
};

/// Gives each port that is no GPU's own to the nearest GPU, if it is about as near as that GPU's.
/// Ties go to the GPU with the fewest ports, and then to that whose own port comes just before.
std::vector<ExtraPort> extra_ports(const Inventory& inventory, std::span<const PortRef> compute,
                                   const Pairing& pairing);

/// The LocalRails line that an admin would write for the likely_compute_ports.
PairingOverride likely_rails(const Inventory& inventory, const InferSettings& settings);

// Evidence for the table in classify.cpp

/// Whether ComputeHcas and IgnoreHcas allow that port of the HCA to be a compute port.
bool may_compute(const Hca& hca, std::uint16_t port, const InferSettings& settings);

/// Whether the node's GpuHcas line, if it has one, names that port.
bool is_paired_by_hand(const PairingOverride* line, const Hca& hca, std::uint16_t port);

/// Every GPU is beyond `near` from inventory.hcas[hca], and has a rival HCA that is nearer.
bool serves_no_gpu(const Inventory& inventory, std::size_t hca, Reach near,
                   const std::function<bool(std::size_t)>& is_rival);

/// How its rules read a node alone, on the ports of one link layer.
void drop_virtual_functions(const Inventory& inventory, std::vector<PortRef>& ports);
void drop_slow(const Inventory& inventory, std::vector<PortRef>& ports);
void drop_unused(const Inventory& inventory, std::vector<PortRef>& ports);
void drop_unrated_shared_cards(const Inventory& inventory, std::vector<PortRef>& ports);
void drop_spares(const Inventory& inventory, std::vector<PortRef>& ports);

/// InfiniBand is for computing unless the RoCE ports clearly serve the GPUs better: they are nearer
/// to most GPUs and carry more, or they are no farther, one for each GPU, and carry twice as much.
bool prefers_ethernet(const Inventory& inventory, std::span<const PortRef> ethernet,
                      std::span<const PortRef> infiniband);

// The table's verdict on a node alone

/// The compute ports where the fabric is not known, in bus order. What the site's settings say
/// comes first; otherwise they are of one link layer.
std::vector<PortRef> likely_compute_ports(const Inventory& inventory,
                                          const InferSettings& settings = {});

/// Whether those are RoCE ports, so that any InfiniBand port of the node is for storage.
bool computes_on_ethernet(const Inventory& inventory, const InferSettings& settings);

namespace inference {

/// The fault that a node's own report of its NVLink shows, if any.
std::optional<Finding> nvlink_finding(const std::string& node, const NvlinkReport& report);

}  // namespace inference
}  // namespace railyard
