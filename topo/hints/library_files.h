// The settings that NCCL and UCX will find, in a task's environment and in their own files.
//
// The environment names some of these files, so read them only with the privileges of its owner.
// They are taken byte for byte, as the libraries take them, and one that cannot be read is empty.
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "topo/hints/environment.h"

namespace railyard {

struct LibrarySetting {
  std::string value;
  /// Empty for a value from the environment.
  std::string file;
  bool operator==(const LibrarySetting&) const = default;
};

/// By the variable's name.
using LibrarySettings = std::map<std::string, LibrarySetting, std::less<>>;

/// The first value of each NCCL_* variable in the environment, in $NCCL_CONF_FILE or else
/// ~/.nccl.conf, and in /etc/nccl.conf. A stand-in node may have an etc/ of its own under `root`.
LibrarySettings read_nccl_settings(const Environment& environment, const std::string& root = "/");

/// The value of each UCX_* variable in the environment, or else its last in the ucx.conf files of
/// /etc/ucx, $HOME, $UCX_CONFIG_DIR and the working folder. Sections for some hardware count too.
LibrarySettings read_ucx_settings(const Environment& environment, const std::string& root = "/");

/// Whether a value of NCCL_IB_HCA, or of UCX_NET_DEVICES, lets through a port such as "mlx5_0:1".
bool nccl_admits(std::string_view list, std::string_view port);
bool ucx_admits(std::string_view list, std::string_view port);

}  // namespace railyard
