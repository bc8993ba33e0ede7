// The settings that decide which path a job's NCCL traffic takes, so that the probe takes it too.
#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "topo/hints/environment.h"
#include "topo/model/inventory.h"

namespace railyard {

struct PathSettings {
  /// NCCL_IB_HCA and NCCL_TOPO_FILE.
  std::string hca_filter;
  std::string topology_file;
  /// A position in the port's table of partition keys.
  std::uint16_t pkey_index = 0;
  std::uint8_t service_level = 0;
  std::uint8_t traffic_class = 0;
  bool relaxed_ordering = true;

  /// These choose a RoCE port's GID. The index outranks the others.
  std::optional<std::uint8_t> gid_index;
  /// Empty where the job names neither a family nor a range.
  std::optional<bool> ipv4;
  /// The GID starts with so many bits of `range`.
  unsigned range_bits = 0;
  ibv_gid range{};
  ibv_gid_type gid_type = IBV_GID_TYPE_ROCE_V2;

  /// How far from an HCA a GPU's memory is used. Empty where GPUDirect is off.
  std::optional<PciDistance> gpu_reach = PciDistance::PXB;
  /// The same for a GPU that is joined to its CPU by NVLink, as on Grace.
  std::optional<PciDistance> coherent_gpu_reach = PciDistance::NODE;
  bool dma_buf = true;
};

/// Throws InputError for a number that no port could take, with the file that holds it.
PathSettings path_settings(const LibrarySettings& nccl);

bool holds_ipv4(const ibv_gid& gid);

/// Of those that the settings allow, the first of the best: not link-local, then IPv4, then of the
/// wanted RoCE version.
std::optional<ibv_gid_entry> choose_gid(std::span<const ibv_gid_entry> table,
                                        const PathSettings& settings);

}  // namespace railyard
