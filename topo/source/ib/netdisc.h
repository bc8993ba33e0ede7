// The calls into libibumad and libibnetdisc. Use them through scan.h, which adds the child process.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "topo/model/cabling.h"
#include "topo/source/ib/scan.h"

namespace railyard {

/// The 64 bytes of a PortInfo attribute, or of Mellanox's extension to it.
using PortInfo = std::span<const std::uint8_t, 64>;

/// `capabilities` is the PortInfo of a switch's port 0, or of an adapter's port itself.
LinkRate active_link_rate(PortInfo port, PortInfo capabilities, PortInfo mellanox);

/// This host's InfiniBand ports, by name in natural order.
std::vector<LocalPort> local_ports();

/// Devices are in the order of their GUIDs. Throws std::runtime_error.
Cabling discover_subnet(const LocalPort& via, const ScanOptions& options);

}  // namespace railyard
