// What `railyard capture` saves, how it is made anonymous, and the folder that it is written to.
#pragma once

#include <string>
#include <vector>

#include "topo/infer/settings.h"
#include "topo/model/cabling.h"
#include "topo/model/inventory.h"
#include "topo/source/ib/names.h"
#include "topo/source/lldp/table.h"

namespace railyard {

/// Everything that inference reads.
struct Capture {
  Cabling fabric;
  std::vector<Inventory> inventories;
  GuidNames names;
  /// Slurm's nodes.
  std::vector<std::string> nodes;
  InferSettings settings;
  std::vector<LldpTable> tables;
};

/// Replaces every host name, domain, switch name, description, MAC address and GUID, the same one
/// in the same way everywhere. Names and GUIDs keep their order, so that inference gives the same
/// structure. The usual HCA names, bus ids, models and rates stay.
Capture anonymized(Capture capture);

/// The folder must be new or empty. Returns the command that makes the map again inside it. Throws
/// std::system_error.
std::string save_capture(const Capture& capture, const std::string& folder, bool anonymous);

}  // namespace railyard
