// What nvidia-smi says of a node's NVLink fabric.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "topo/infer/infer.h"
#include "topo/model/inventory.h"

namespace railyard {

/// From the output of `nvidia-smi -q -x`. Throws InputError that names `origin`.
NvlinkReport parse_nvidia_smi(std::string_view text, const std::string& origin);

/// The same from a saved file. What cannot be read gives the state Unknown, and the cause.
NvlinkReport load_nvidia_smi(const std::string& path);

/// Runs nvidia-smi under a deadline, or reads the nvidia-smi.xml of a stand-in under `root`. It
/// fails as load_nvidia_smi does, but a saved node, or one without NVIDIA GPUs, need not have the
/// program.
NvlinkReport ask_nvidia_smi(const std::string& root, const Inventory& inventory);

/// Lines of NODE CLUSTER_UUID CLIQUE_ID, or a table with such headings. NODE may be a host list,
/// and a node may have a line for each GPU. One that printed an error in place of its domain has
/// the state Unknown, with the error as its detail. Throws InputError that names `origin` and the
/// line.
std::vector<NamedNvlinkReport> parse_domain_list(std::string_view text, const std::string& origin);

}  // namespace railyard
