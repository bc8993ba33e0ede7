// Finds nodes by host name.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>

#include "topo/model/rail_map.h"

namespace railyard {

/// Lower case, without the domain: "GPU1.example.org" gives "gpu1". An IPv4 address stays whole.
std::string short_host_name(std::string_view name);

/// It owns its copies of the names.
class NodeIndex {
 public:
  explicit NodeIndex(const RailMap& map);
  /// The NodeId of a name is its position in `names`.
  explicit NodeIndex(std::span<const std::string> names);

  /// The node of exactly this name; else the only one that differs from it just in case, or in
  /// that one of the two names has a domain.
  std::optional<NodeId> find(std::string_view name) const;

 private:
  void add(const std::string& name, NodeId id);

  std::unordered_map<std::string, NodeId> exact_;
  /// In these two, a key that several nodes share has no value.
  std::unordered_map<std::string, std::optional<NodeId>> by_lower_case_;
  std::unordered_map<std::string, std::optional<NodeId>> without_domain_;
};

}  // namespace railyard
