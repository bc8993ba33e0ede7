#pragma once

#include <string>
#include <string_view>

namespace railyard {

/// The verbs device that a description's word most likely stands for. OFED's start-up script calls
/// mlx5_N "HCA-(N+1)"; any other word is returned as it is.
std::string device_name(std::string_view described);

}  // namespace railyard
