// A node's PCIe tree, from hwloc or from its saved XML.
#pragma once

#include <string>

#include "topo/source/node/pci_tree.h"
#include "topo/source/node/xml.h"

namespace railyard {

/// The machine under `root`, the folder that holds its sys/ and proc/. It sets hwloc's environment
/// variables, so call it before any thread starts. Throws InputError.
PciTree read_hwloc_machine(const std::string& root);

/// The machine in a <topology> element of hwloc 1, 2 or 3. Throws InputError.
PciTree read_hwloc_xml(const XmlElement& topology);

}  // namespace railyard
