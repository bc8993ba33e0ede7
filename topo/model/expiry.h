// What is left of a map that is too old to be believed.
#pragma once

#include "topo/model/rail_map.h"

namespace railyard {

/// Takes every fault that a repair may have mended since to be gone: sick and missing links, sick
/// NVLink, and lost uplinks. The groups, the cabling and the list of findings stay.
void forget_faults(RailMap& map);

}  // namespace railyard
