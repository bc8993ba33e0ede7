// From a fabric to its rail map. docs/discovery.md describes the steps.
#pragma once

#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "topo/infer/settings.h"
#include "topo/model/cabling.h"
#include "topo/model/inventory.h"
#include "topo/model/rail_map.h"

namespace railyard {

/// What is known besides the fabric. All of it is optional.
struct InferInput {
  std::span<const Inventory> inventories;
  /// Names that replace descriptions, by the GUID of a switch, an adapter or an adapter's port.
  std::unordered_map<Guid, std::string> names;
  /// Slurm's node names. When given, only these hosts are nodes and they get these spellings.
  /// Those that the fabric lacks become findings.
  std::vector<std::string> nodes;
  /// From host name to node name, for those of Slurm's nodes whose NodeHostname differs.
  std::unordered_map<std::string, std::string> hostnames;
  /// The last map. Its group and rail names are kept, and its nodes that are now down keep their
  /// places, with every port Down. Its health marks and findings are not carried over.
  const RailMap* previous = nullptr;
  InferSettings settings;
};

/// Takes time and memory about linear in the fabric's size. Leaves scanned_at at zero. Throws
/// InputError when the fabric has no usable node, so that a map is never empty.
RailMap infer_map(const Cabling& fabric, const InferInput& input = {});

}  // namespace railyard
