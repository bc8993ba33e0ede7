// Random specs, hand-made changes to fabrics, and what the tests ask of a map.
#pragma once

#include <gmock/gmock.h>

#include <random>
#include <set>
#include <string>
#include <vector>

#include "tests/support/maps.h"

namespace railyard::testing {

using NodeSets = std::set<std::set<std::string>>;

std::uint32_t between(std::mt19937& random, std::uint32_t least, std::uint32_t most);

/// Small, sound, and large enough for its layout to show.
FabricSpec random_spec(Layout layout, std::mt19937& random);
std::string describe(const FabricSpec& spec);

/// The map of a scan, as the programs make it. Also checks that it is one that can be stored.
RailMap checked_map(Cabling fabric, const InferInput& input = {});

/// The map without the reasons for its other ports, so that only what jobs use is compared.
RailMap without_reasons(RailMap map);

/// Why that port of the node is not a rail or, without `hca`, why it is a node.
std::string reason_for(const RailMap& map, const std::string& node, const std::string& hca = "");

/// Each finding as "kind node hca", without the parts that it lacks.
std::vector<std::string> brief_findings(const RailMap& map);

enum class Level : std::uint8_t { Group, Pod, Island };
NodeSets node_sets(const RailMap& map, Level level);
NodeSets node_sets(const GeneratedFabric& generated, Level level);

const Node& node_named(const RailMap& map, const std::string& name);
Device& device_called(Cabling& fabric, const std::string& description);
/// Pulls all of its cables.
void power_off(Cabling& fabric, const std::string& description);
void power_off_node(Cabling& fabric, const std::string& node);
/// On the next free ports.
void connect(Cabling& fabric, const std::string& a, const std::string& b);
void disconnect(Cabling& fabric, const std::string& description, std::uint16_t port);
void add_switch(Cabling& fabric, const std::string& description);
void add_adapter(Cabling& fabric, const std::string& description, const std::string& leaf);

}  // namespace railyard::testing
