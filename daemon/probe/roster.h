// Which ports a run of the probe tests, and with which GPUs' memory.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "daemon/probe/devices.h"
#include "daemon/probe/probe.h"
#include "topo/health/probe_rounds.h"

namespace railyard {

/// The ports that were asked for: by --port, else --hca, else the job's RAILYARD_HCAS and
/// RAILYARD_RAILS. Each has only its name, and perhaps a rail and a GUID, which outranks the name.
/// Port number 0 stands for every port of the device. Throws InputError.
std::vector<VerbsPort> port_wishes(const ProbeOptions& options, const std::string& node);

/// With no wishes: the ports that `nccl_filter`, a value of NCCL_IB_HCA, lets through, less those
/// on Ethernet if one on InfiniBand is active. One that the node lacks has only its name and an
/// obstacle.
std::vector<VerbsPort> choose_ports(std::span<const VerbsPort> present,
                                    std::span<const VerbsPort> wishes,
                                    std::string_view nccl_filter);

/// Gives each port the nearest of `gpus`, if NCCL would use GPUDirect over that distance. Among
/// equals it takes the one that `gpu_hcas`, a value of RAILYARD_GPU_HCAS, pairs it with, or else
/// the least used. What `inventory` cannot place, such as a software device, counts as near.
void choose_gpus(std::span<VerbsPort> chosen, std::span<const CudaDevice> gpus,
                 const Inventory& inventory, std::string_view gpu_hcas);

/// What a task tells the others about its node. A node without ports gets one entry that says so.
std::vector<ProbePort> introduction(const std::string& node, const std::string& group,
                                    std::span<const VerbsPort> ports);

/// Every port of the run, which all tasks number alike. `introductions` are by rank, and of several
/// tasks on a node only the first counts.
///
/// In a job, a port's rail is the named one, and a port without is not tested. Where none is named,
/// it is the port's network, else its position on its node. With `local` the ports of each network
/// form a rail, and those alone on theirs form one more.
std::vector<ProbePort> make_roster(std::vector<std::vector<ProbePort>> introductions, bool local);

}  // namespace railyard
