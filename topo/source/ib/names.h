// Names for GUIDs: infiniband-diags' node-name-map files, and plain lists of GUIDs and names.
#pragma once

#include <string>
#include <string_view>
#include <unordered_map>

#include "topo/model/ids.h"

namespace railyard {

/// A key is a node or port GUID, of a switch or an adapter. A value is untrusted text, trimmed and
/// never empty: a host ("gpu01"), a host and its device ("gpu01 mlx5_0"), or a switch's name.
using GuidNames = std::unordered_map<Guid, std::string>;

/// Throws InputError that names `origin` and the line, also when there is no name at all.
GuidNames parse_names(std::string_view text, const std::string& origin);

GuidNames load_names(const std::string& path);

/// A name that the kernel, udev or a boot script gives an HCA, such as mlx5_0, ibp11s0f0 or HCA-1.
bool is_usual_hca_name(std::string_view name);

}  // namespace railyard
