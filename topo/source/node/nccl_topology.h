// NCCL's topology files, in which cloud vendors describe the PCIe tree that their VMs hide.
#pragma once

#include "topo/source/node/pci_tree.h"
#include "topo/source/node/xml.h"

namespace railyard {

/// The machine in a <system> element. Throws InputError with the file and line.
PciTree read_nccl_topology(const XmlElement& system);

/// Moves the devices of `machine` to where `described` has them. A description that has none of
/// the machine's GPUs says nothing of their distances, and changes nothing.
void overlay_positions(PciTree& machine, const PciTree& described);

}  // namespace railyard
