#pragma once

#include <string>

#include "topo/site/site_files.h"

namespace railyard {

/// The steps that remain before Railyard runs at this site, for an admin to read.
std::string setup_instructions(const SiteFiles& site);

}  // namespace railyard
