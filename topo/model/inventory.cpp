#include "topo/model/inventory.h"

#include <algorithm>
#include <array>

namespace railyard {

std::string_view to_string(PciDistance distance) {
  constexpr std::array<std::string_view, 5> kWords = {"PIX", "PXB", "PHB", "NODE", "SYS"};
  return kWords.at(index_of(distance));
}

bool is_device_name(std::string_view name) {
  // IB_DEVICE_NAME_MAX, less the terminator.
  constexpr std::size_t kLongest = 63;
  const auto alphanumeric = [](char c) {
    return (c >= '0' && c <= '9') || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
  };
  return !name.empty() && name.size() <= kLongest && alphanumeric(name.front()) &&
         std::all_of(name.begin(), name.end(),
                     [&](char c) { return alphanumeric(c) || c == '_' || c == '-' || c == '.'; });
}

}  // namespace railyard
