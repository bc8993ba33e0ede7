// Which rail each port of a host is meant for, judged by the host's own order of devices.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "topo/infer/hosts.h"

namespace railyard::inference {

/// Every port has a device name, so that their order means something.
bool has_device_order(const Host& host);

/// Only names order its ports, and they are not all of one kind, as when one HCA was not renamed.
bool has_mixed_names(const Host& host);

/// By bus id where the inventory gives one for every port, otherwise by device name.
void sort_ports(Host& host);

/// Where the ports of some hosts are, by their bus ids and names.
class PositionGuide {
 public:
  explicit PositionGuide(std::uint32_t rails) : names_(rails) {}
  std::size_t rails() const { return names_.size(); }
  /// Takes in the ports that have a position.
  void learn(const Host& host);
  /// These two give kNone for a port unlike any that was learned.
  std::uint32_t by_bus_id(const HostPort& port) const;
  std::uint32_t by_name(const HostPort& port) const;
  /// How many of the ports that were learned have this one's name.
  std::size_t namesakes(const HostPort& port) const;

  /// The commonest device name and port number at a position.
  std::pair<std::string, std::uint16_t> usual_device(std::uint32_t position) const;

 private:
  using Key = std::pair<std::string, std::uint16_t>;
  std::map<Key, Tally<std::uint32_t>> by_bus_id_;
  std::map<Key, Tally<std::uint32_t>> by_name_;
  std::vector<Tally<Key>> names_;
};

/// Gives positions to the sorted ports of a host that has too few, too many, or no device order.
/// `leaves` are its group's so far, by rail. Ports that are left over get none.
void place_ports(Host& host, const std::vector<std::uint32_t>& leaves, const PositionGuide& group,
                 const PositionGuide& everyone);

/// Each port is on the leaf of its position.
bool is_on_its_leaves(const Host& host, const std::vector<std::uint32_t>& leaves);

/// Gives each port the position of its leaf, if each has one of its own; else returns false.
bool number_by_leaves(Host& host, const std::vector<std::uint32_t>& leaves);

/// Where a few ports have names that few of the group's `hosts` have, places those by their leaves
/// and the others by their names, if that leaves fewer cables to move.
void excuse_odd_names(Host& host, const std::vector<std::uint32_t>& leaves,
                      const PositionGuide& group, std::size_t hosts);

/// Numbers the ports by their leaves instead if that is the order of their names. A node of
/// another model may have its devices in another order on the bus.
void excuse_bus_order(Host& host, const std::vector<std::uint32_t>& leaves);

/// Adds a port for each rail that the host lacks. It is taken from the inventory, or else named as
/// on the other nodes.
void fill_gaps(Host& host, std::uint32_t rails, const PositionGuide& group,
               const PositionGuide& everyone, const InferSettings& settings);

}  // namespace railyard::inference
