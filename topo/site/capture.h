// The folder that `railyard capture` writes.
#pragma once

#include <string>

#include "topo/site/anonymize.h"

namespace railyard {

/// Returns the command that makes the map again inside the folder.
std::string save_capture(const Capture& capture, const std::string& folder, bool anonymous);

}  // namespace railyard
