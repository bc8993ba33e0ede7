// The forms in which `railyard hints` prints.
#pragma once

#include <string>

#include "topo/hints/environment.h"
#include "topo/hints/hints.h"

namespace railyard {

/// export and unset lines that any POSIX shell can eval, and then the reasons as comments. No value
/// is ever expanded.
std::string hints_as_shell(const Hints& hints, const EnvironmentChanges& changes);

std::string hints_as_json(const std::string& node, const Hints& hints,
                          const EnvironmentChanges& changes);

}  // namespace railyard
