#include "topo/base/folder.h"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>

#include "topo/base/error.h"
#include "topo/base/strings.h"

namespace railyard {

std::vector<std::string> files_in(const std::string& folder, std::string_view extension) {
  std::error_code failure;
  std::vector<std::string> paths;
  for (const auto& entry : std::filesystem::directory_iterator(folder, failure)) {
    const bool hidden = entry.path().filename().string().starts_with('.');
    if (!hidden && to_lower(entry.path().extension().string()) == extension) {
      paths.push_back(entry.path());
    }
  }
  if (failure) throw InputError(fmt::format("{}: {}", folder, failure.message()));
  std::ranges::sort(paths);
  return paths;
}

}  // namespace railyard
