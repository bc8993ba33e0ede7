#pragma once

#include <string>

#include "topo/source/node/xml.h"

namespace railyard {

/// The objects of a <topology> element as text that hwloc 2 loads, also from hwloc 3, whose files
/// it refuses. Throws InputError for a newer version, and for an object that would crash hwloc.
std::string loadable_hwloc_xml(const XmlElement& topology);

}  // namespace railyard
