// What `railyard inventory` and `railyard hints` print.
#pragma once

#include <span>
#include <string>

#include "topo/hints/environment.h"
#include "topo/hints/hints.h"
#include "topo/infer/affinity.h"

namespace railyard {

/// The matrix of distances with each GPU's pairing, then the ports, then the findings.
std::string inventory_table(const Inventory& inventory, std::span<const PortRef> compute,
                            const Pairing& pairing);

// The forms in which `railyard hints` prints.

/// export and unset lines that any POSIX shell can eval, and then the reasons as comments. No value
/// is ever expanded.
std::string hints_as_shell(const Hints& hints, const EnvironmentChanges& changes);

std::string hints_as_json(const std::string& node, const Hints& hints,
                          const EnvironmentChanges& changes);

}  // namespace railyard
