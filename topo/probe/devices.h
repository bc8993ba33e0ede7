// This node's InfiniBand and RoCE ports, as libibverbs shows them.
#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "topo/health/probe_report.h"
#include "topo/model/ids.h"
#include "topo/probe/cuda.h"
#include "topo/probe/host_path.h"
#include "topo/probe/path_settings.h"

namespace railyard {

struct VerbsPort {
  std::string hca;
  std::uint8_t number = 1;
  /// Shared by the ports of one device. Null when `obstacle` says why it could not be opened.
  std::shared_ptr<ibv_context> context;
  ibv_port_attr attributes{};
  /// Known on InfiniBand only.
  Guid guid{};
  ibv_gid gid{};
  std::uint8_t gid_index = 0;
  /// The InfiniBand subnet prefix or the IP network, such as "10.1.0.0/24".
  std::string network;
  /// Zero for a software device.
  double link_gbps = 0;
  HostPath host;
  /// Why it cannot be tested although it may be sound, or empty.
  std::string obstacle;
  PathSettings path;
  /// The GPU whose memory it is tested with, or else why it has none.
  std::optional<CudaDevice> gpu;
  std::string why_no_gpu;
  /// It reaches that GPU through a second PCI function.
  bool data_direct = false;
  Memory memory = Memory::Unknown;

  bool infiniband() const { return attributes.link_layer != IBV_LINK_LAYER_ETHERNET; }
  bool down() const { return context && attributes.state != IBV_PORT_ACTIVE; }
};

/// In the natural order of their names; empty without a device or a driver.
std::vector<VerbsPort> verbs_ports(const PathSettings& path);

}  // namespace railyard
