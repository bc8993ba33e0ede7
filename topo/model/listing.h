// What a topology file or a table of links says of a fabric. All of its names are untrusted text.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "topo/model/ids.h"

namespace railyard {

struct ListedSwitch {
  std::string name;
  Guid guid{};
  /// If no trunk leads to it, its uplinks are unknown and not absent.
  bool may_have_uplinks = false;
};

/// A switch's end of a cable.
struct ListedEnd {
  /// A position in Listing::switches.
  std::uint32_t at = 0;
  /// Empty where it is not given.
  std::string port;
};

/// A port on a leaf, known by its host and HCA or else by its GUID. In a NodeTopology it stands for
/// all of the host's ports.
struct ListedPort {
  std::string host;
  std::string hca;
  /// 0 where it is not given.
  std::uint16_t hca_port = 0;
  Guid guid{};
  ListedEnd leaf;
};

struct ListedTrunk {
  ListedEnd a;
  ListedEnd b;
};

/// No two cables have the same port of a switch.
struct Listing {
  Source source = Source::Links;
  std::vector<ListedSwitch> switches;
  std::vector<ListedPort> ports;
  std::vector<ListedTrunk> trunks;
};

}  // namespace railyard
