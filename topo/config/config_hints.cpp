#include <algorithm>

#include "topo/base/error.h"
#include "topo/base/strings.h"
#include "topo/config/config_keys.h"
#include "topo/hints/environment.h"

namespace railyard {
namespace {

Variable parse_site_variable(std::string_view text) {
  const std::size_t equals = text.find('=');
  if (equals == text.npos || !is_variable_name(trim(text.substr(0, equals)))) {
    throw InputError("expected NAME=value, such as NCCL_IB_TIMEOUT=22");
  }
  Variable variable{std::string(trim(text.substr(0, equals))),
                    std::string(trim(text.substr(equals + 1)))};
  if (variable.name.starts_with("SLURM") || variable.name.starts_with("RAILYARD_")) {
    throw InputError("expected a name that does not start with SLURM or RAILYARD_");
  }
  return variable;
}

PairingOverride parse_local_rails(std::string_view text) {
  PairingOverride line = parse_pairing_override(text, true);
  if (std::ranges::count(line.hcas, kAutomaticHca) > 0) {
    throw InputError("expected an HCA for each GPU; auto is only for GpuHcas");
  }
  return line;
}

}  // namespace

std::vector<ConfigKey> config_keys(HintSettings& settings) {
  return {
      flag_key("Hints", settings.enabled),
      {"HintVariable",
       [&settings](std::string_view text) {
         settings.variables.push_back(parse_site_variable(text));
       },
       true},
      {"LocalRails",
       [&settings](std::string_view text) {
         settings.local_rails.push_back(parse_local_rails(text));
         check_node_names(settings.local_rails.back().nodes);
       },
       true},
      path_key("NodeRoot", settings.node_root),
      path_key("NcclTopologyFile", settings.nccl_topology_file),
  };
}

}  // namespace railyard
