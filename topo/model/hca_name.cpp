#include "topo/model/hca_name.h"

#include "topo/base/strings.h"

namespace railyard {

std::string device_name(std::string_view described) {
  constexpr std::string_view kPrefix = "HCA-";
  if (described.starts_with(kPrefix)) {
    const auto number = parse_number<unsigned>(described.substr(kPrefix.size()));
    if (number && *number > 0) return "mlx5_" + std::to_string(*number - 1);
  }
  return std::string(described);
}

}  // namespace railyard
