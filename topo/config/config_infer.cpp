#include "topo/base/error.h"
#include "topo/base/hostlist.h"
#include "topo/base/strings.h"
#include "topo/config/config_keys.h"

namespace railyard {
namespace {

ConfigKey hca_list_key(std::string_view name, std::vector<std::string>& target) {
  const auto set = [&target](std::string_view value) {
    const std::vector<std::string> entries = expand_hostlist(value);
    for (const std::string& entry : entries) {
      const std::size_t colon = entry.find(':');
      if (colon == 0 || (colon != std::string::npos &&
                         parse_number<std::uint8_t>(entry.substr(colon + 1)).value_or(0) == 0)) {
        throw InputError("expected HCA names such as mlx5_[0-3] or mlx5_4:2, not " +
                         printable(entry));
      }
      target.push_back(entry);
    }
    for (const std::string& entry : entries) {
      if (is_device_name(entry.substr(0, entry.find(':')))) continue;
      throw UnmatchableValue(
          "no HCA can be called " + printable(entry) +
          "; give names such as mlx5_[0-3] or mlx5_4:2, which hold on all nodes");
    }
  };
  return {name, set, true};
}

}  // namespace

std::vector<ConfigKey> config_keys(InferSettings& settings) {
  const auto ignore_nodes = [&settings](std::string_view value) {
    const std::vector<std::string> nodes = expand_hostlist(value);
    settings.ignore_nodes.insert(settings.ignore_nodes.end(), nodes.begin(), nodes.end());
    check_node_names(nodes);
  };
  const auto pair_by_hand = [&settings](std::string_view value) {
    settings.pairing_overrides.push_back(parse_pairing_override(value));
    check_node_names(settings.pairing_overrides.back().nodes);
  };
  return {hca_list_key("ComputeHcas", settings.compute_hcas),
          hca_list_key("IgnoreHcas", settings.ignore_hcas),
          {"IgnoreNodes", ignore_nodes, true},
          {"GpuHcas", pair_by_hand, true}};
}

}  // namespace railyard
