#pragma once

#include <string>

#include "topo/site/site_files.h"

namespace railyard {

/// The steps that remain before Railyard runs at this site, for an admin to read. Throws
/// InputError for a bad railyard.conf, and for a SelectType that has no safe way to cons_tres.
std::string setup_instructions(const SiteFiles& site);

}  // namespace railyard
