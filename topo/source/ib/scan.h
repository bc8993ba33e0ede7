// The live fabric, through libibnetdisc. Needs access to /dev/infiniband/umad*, which is root's.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "topo/health/cable_history.h"
#include "topo/model/cabling.h"
#include "topo/model/traffic_count.h"

namespace railyard {

struct ScanOptions {
  /// For each subnet.
  std::chrono::milliseconds deadline = std::chrono::minutes(5);
  /// Management packets in flight. The default is ibnetdiscover's, and gentle on the switches.
  std::uint32_t packets_in_flight = 2;
  /// The subnets' M_Key, where the subnet manager protects reads with one.
  std::uint64_t m_key = 0;
};

/// An InfiniBand port of this host.
struct LocalPort {
  std::string hca;
  std::uint16_t number = 1;
  Guid guid{};
  /// A planarized HCA shows each port twice under one GUID. Only its `smi` device can scan, and
  /// only its verbs device, which says this of itself, can read counters.
  bool sm_disabled = false;
  bool linked = true;
};

/// What one local port reaches. LIDs mean something only within it.
struct Subnet {
  /// For reading counters.
  LocalPort via;
  std::vector<Guid> switches;
};

struct Scan {
  /// What a dump of the same subnets gives, with each port's state and a few leaves' routing
  /// besides.
  Cabling fabric;
  std::vector<Subnet> subnets;
  /// The local ports that no scan found: they have no link, or lead to a subnet that is not seen.
  std::vector<LocalPort> idle_ports;
  /// One line for each local port whose subnet could not be scanned and is therefore left out.
  std::vector<std::string> warnings;
};

/// Scans each subnet that a linked local InfiniBand port is in, once. The library runs in a child
/// process, since it leaks, and can hang or crash when the subnet changes under it. Throws
/// std::runtime_error with the cause and what to do when no subnet could be scanned in time.
/// A switch that does not answer gives a smaller fabric, not an error.
Scan scan_fabric(const ScanOptions& options = {});

/// The 64 bytes of a PortInfo attribute, or of Mellanox's extension to it.
using PortInfo = std::span<const std::uint8_t, 64>;

/// `capabilities` is the PortInfo of a switch's port 0, or of an adapter's port itself.
LinkRate active_link_rate(PortInfo port, PortInfo capabilities, PortInfo mellanox);

// Ports' counters, through libibmad. It only ever sends Get, so it resets nothing.

struct PortAddress {
  std::uint16_t lid = 0;
  std::uint16_t port = 0;
  /// Read its traffic even if that takes a second query, as it does without 64-bit error counters.
  bool traffic_is_due = false;
};

struct PortReading {
  CounterReading errors;
  std::optional<TrafficCount> traffic;
};

/// Reads the 64-bit counters of a device that has them. Sends one query at a time, at most
/// `per_second` a second, from a child process, and stops when `budget` is spent. Gives an entry
/// for each port that it came to, in order; that of a port which did not answer is empty. Throws
/// std::runtime_error when the subnet cannot be reached at all.
std::vector<std::optional<PortReading>> read_port_counters(const LocalPort& via,
                                                           std::span<const PortAddress> ports,
                                                           std::uint32_t per_second,
                                                           std::chrono::milliseconds budget);

}  // namespace railyard
