// Which adapter ports belong to which host.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "topo/infer/wiring.h"

namespace railyard::inference {

struct HostPort {
  /// Empty when nothing names the device.
  std::string hca;
  Guid guid{};
  /// The same for the Ethernet ports of one card or bond.
  Guid card{};
  /// Null for a port that is not on the fabric now.
  const Device* adapter = nullptr;
  /// The device in the host's inventory, if it has one.
  const Hca* inventoried = nullptr;
  /// A position in Wiring::switches.
  std::uint32_t leaf = kNone;
  /// The rail that the port is meant for, once that is known.
  std::uint32_t position = kNone;
  std::uint16_t hca_port = 1;
  std::uint16_t leaf_port = 0;
  LinkRate rate;
  PortState state = PortState::Down;
  /// It names no host, and is taken for this one's because it sits in the gap on its leaf.
  bool adopted = false;
  bool slow = false;
  /// Its link is not known to be down, but nothing says now where it leads.
  bool stale = false;

  bool on_fabric() const { return adapter != nullptr; }
};

/// A port that is not a compute port.
struct RejectedPort {
  HostPort port;
  std::string_view reason;
};

struct Host {
  std::string name;
  Identity identity = Identity::Description;
  const Inventory* inventory = nullptr;
  /// The same node in the previous map.
  const Node* before = nullptr;
  std::vector<HostPort> ports;
  std::vector<RejectedPort> rejected;
  /// Why it is a node, once that is known.
  std::string_view reason;
  /// Slurm has it as a node.
  bool listed = false;
  /// All of its cables go to spines or cores.
  bool above_leaves = false;
  /// Its compute ports are RoCE ones, once that is known.
  bool ethernet = false;
  /// How many compute ports it should have, once that is known. Each plane's cable counts.
  std::uint32_t width = 0;
  /// The cables that one of its ports has.
  std::uint32_t planes = 1;
  /// Its ports on fabrics that may be for computing, whether they turn out to be or not.
  std::uint32_t ports_seen = 0;

  /// Something besides its cables says that it is a node.
  bool is_known() const { return listed || inventory != nullptr || before != nullptr; }
  std::string stem() const { return identity == Identity::Guid ? "" : name_stem(name); }
  /// The port that is meant for that position, or null.
  const HostPort* port_at(std::uint32_t position) const;
  bool has_gpus() const { return inventory != nullptr && !inventory->gpus.empty(); }

  /// Moves the ports for which `unwanted` is true to `rejected`.
  template <typename Predicate>
  void reject(std::string_view why, const Predicate& unwanted) {
    std::erase_if(ports, [&](const HostPort& port) {
      if (!unwanted(port)) return false;
      rejected.push_back({port, why});
      return true;
    });
  }
};

struct FoundHosts {
  /// By name in natural order, also those with no port. Without those that Slurm lacks or the
  /// settings ignore.
  std::vector<Host> hosts;
  /// Ports whose host is not known.
  std::vector<HostPort> unnamed;
};

/// Ports of the previous map that have left the fabric stay with their hosts, as Down.
FoundHosts identify_hosts(const Cabling& fabric, const Wiring& wiring, const InferInput& input);

bool has_bus_id(const HostPort& port);
bool precedes_by_name(const HostPort& a, const HostPort& b);
/// By bus id where the inventory gives one for every port, otherwise by device name.
void sort_ports(Host& host);

/// The cables that a host's inventory has room for, of the host's link layer.
std::size_t count_fabric_cables(const Host& host);

}  // namespace railyard::inference
