#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace railyard {

/// The sorted paths of the files in `folder` that have that extension, such as ".json", without
/// hidden ones. Throws InputError if the folder cannot be read.
std::vector<std::string> files_in(const std::string& folder, std::string_view extension);

}  // namespace railyard
