// Which ports a run of the probe tests.
#pragma once

#include <json/value.h>

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "daemon/probe/devices.h"
#include "daemon/probe/job.h"
#include "topo/health/probe_verdict.h"

namespace railyard {

// Which of a node's ports the probe tests, and with which GPUs' memory.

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

// Every port of the run, which all tasks number alike.

/// What a task tells the others about its node.
Json::Value introduction(const std::string& node, const std::string& group,
                         std::span<const ChosenPort> ports);

struct RosterEntry {
  int rank = 0;
  /// Its position among its task's chosen ports.
  std::uint32_t position = 0;
  /// Before any test.
  PortReport report;
  std::string network;
  bool guessed = false;
  /// As in ProbePort.
  bool unbound = false;
  /// Nothing says that a path leads to its partners, so silence proves nothing.
  bool may_be_apart = false;
};

class ProbeRoster {
 public:
  /// `introductions` are by rank, and of several tasks on a node only the first counts. In a job, a
  /// port's rail is the named one, and a port without is not tested. Where none is named, it is the
  /// port's network, else its position on its node. With `local` the ports of each network form a
  /// rail, and those alone on theirs form one more.
  ProbeRoster(std::span<const Json::Value> introductions, bool local);

  /// These two are parallel.
  const std::vector<RosterEntry>& entries() const { return entries_; }
  const std::vector<ProbePort>& ports() const { return ports_; }

  /// `with_host` are those of a second run with no GPU memory, which tells whether the ports that
  /// failed have a bad cable or a bad path to their GPU.
  ProbeReport report(std::span<const Measurement> measurements, const SlowRule& rule,
                     std::span<const Measurement> with_host = {}) const;

 private:
  std::vector<RosterEntry> entries_;
  std::vector<ProbePort> ports_;
  std::vector<std::string> rails_;
  std::vector<std::string> groups_;
};

}  // namespace railyard
