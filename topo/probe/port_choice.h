// Which of a node's ports the probe tests, and with which GPUs' memory.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "topo/probe/devices.h"
#include "topo/probe/options.h"

namespace railyard {

/// A port that someone has asked for.
struct PortWish {
  std::string hca;
  /// Zero for every port of the device.
  std::uint32_t number = 0;
  /// Preferred to the name, where a port has it.
  Guid guid{};
  /// Empty when unknown.
  std::string rail;
};

/// Reads "mlx5_0:1,mlx5_1" and, if given, a parallel list of rails. Throws InputError.
std::vector<PortWish> parse_port_wishes(std::string_view hcas, std::string_view rails = {});

/// From --port, else --hca, else the job's RAILYARD_HCAS and RAILYARD_RAILS. Empty for no wish.
/// Throws InputError.
std::vector<PortWish> port_wishes(const ProbeOptions& options, const std::string& node);

struct ChosenPort {
  /// One that the node lacks has only its name and an obstacle.
  VerbsPort port;
  std::string rail;
  /// Nobody named it, so it may not be meant for use.
  bool guessed = false;
};

/// With no wishes: the ports that `nccl_filter`, a value of NCCL_IB_HCA, lets through, less those
/// on Ethernet if one on InfiniBand is active.
std::vector<ChosenPort> choose_ports(std::span<const VerbsPort> present,
                                     std::span<const PortWish> wishes,
                                     std::string_view nccl_filter);

/// Gives each port the nearest of `gpus`, if NCCL would use GPUDirect over that distance. Among
/// equals it takes the one that `gpu_hcas`, a value of RAILYARD_GPU_HCAS, pairs it with, or else
/// the least used. What `inventory` cannot place, such as a software device, counts as near.
void choose_gpus(std::span<ChosenPort> chosen, std::span<const CudaDevice> gpus,
                 const Inventory& inventory, std::string_view gpu_hcas);

}  // namespace railyard
