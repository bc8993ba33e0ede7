// This node's InfiniBand and RoCE ports, as libibverbs shows them.
#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "topo/model/ids.h"
#include "topo/probe/host_path.h"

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

  bool infiniband() const { return attributes.link_layer != IBV_LINK_LAYER_ETHERNET; }
  bool down() const { return context && attributes.state != IBV_PORT_ACTIVE; }
};

/// In the natural order of their names; empty without a device or a driver. A RoCE port takes
/// `roce_gid_index`, or else its best GID: version 2, IPv4, and not link-local.
std::vector<VerbsPort> verbs_ports(std::optional<std::uint8_t> roce_gid_index);

}  // namespace railyard
