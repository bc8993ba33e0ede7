#include "topo/model/pairing_override.h"

#include <algorithm>

#include "topo/base/error.h"
#include "topo/base/hostlist.h"
#include "topo/base/strings.h"

namespace railyard {
namespace {

bool is_hca_entry(std::string_view entry) {
  const std::size_t colon = entry.find(':');
  if (colon == entry.npos) return is_device_name(entry);
  return is_bus_id(to_lower(entry)) ||
         (is_device_name(entry.substr(0, colon)) &&
          parse_number<std::uint8_t>(entry.substr(colon + 1)).value_or(0) > 0);
}

bool are_hca_entries(std::string_view text) {
  const std::vector<std::string_view> entries = split(text, "+");
  return std::ssize(entries) == std::ranges::count(text, '+') + 1 &&
         std::ranges::all_of(entries, is_hca_entry);
}

}  // namespace

PairingOverride parse_pairing_override(std::string_view text, bool several_each) {
  PairingOverride result;
  if (const std::size_t slash = text.find('/'); slash != text.npos) {
    result.nodes = expand_hostlist(to_lower(text.substr(0, slash)));
    if (result.nodes.empty()) throw InputError("expected a host list before the '/'");
    std::sort(result.nodes.begin(), result.nodes.end());
    text.remove_prefix(slash + 1);
  }
  // Positions matter, so an empty entry is refused and not skipped.
  for (std::size_t start = 0; start <= text.size();) {
    const std::size_t end = std::min(text.find(',', start), text.size());
    const std::string_view entry = trim(text.substr(start, end - start));
    const bool sound = several_each ? are_hca_entries(entry) : is_hca_entry(entry);
    if (!sound || result.hcas.size() == kMaxGpusPerNode) {
      throw InputError("expected one HCA for each GPU, such as gpu[1-8]/mlx5_0,mlx5_1:2, not '" +
                       printable(entry) + "'");
    }
    result.hcas.emplace_back(entry);
    start = end + 1;
  }
  return result;
}

std::vector<std::string> entries_by_index(const PairingOverride& line,
                                          const std::vector<std::uint8_t>& positions) {
  const bool by_whole_gpu =
      line.hcas.size() < positions.size() && line.hcas.size() == std::ranges::max(positions) + 1U;
  if (!by_whole_gpu) return line.hcas;
  std::vector<std::string> entries;
  entries.reserve(positions.size());
  for (const std::uint8_t position : positions) entries.push_back(line.hcas[position]);
  return entries;
}

const PairingOverride* override_for(std::span<const PairingOverride> overrides,
                                    std::string_view node) {
  const std::string name = to_lower(node);
  const auto last = std::find_if(overrides.rbegin(), overrides.rend(), [&](const auto& line) {
    return line.nodes.empty() || std::binary_search(line.nodes.begin(), line.nodes.end(), name);
  });
  return last == overrides.rend() ? nullptr : &*last;
}

bool names_port(std::string_view entry, const Hca& hca, const HcaPort& port) {
  return entry == hca.name || entry == port_name(hca, port) || to_lower(entry) == hca.bus_id;
}

}  // namespace railyard
