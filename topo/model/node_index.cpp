#include "topo/model/node_index.h"

#include "topo/base/strings.h"

namespace railyard {
namespace {

using SharedKeys = std::unordered_map<std::string, std::optional<NodeId>>;

void add_shared_key(SharedKeys& keys, std::string key, NodeId id) {
  const auto [entry, added] = keys.try_emplace(std::move(key), id);
  if (!added) entry->second.reset();
}

}  // namespace

std::string short_host_name(std::string_view name) {
  const bool address = name.find_first_not_of("0123456789.") == std::string_view::npos;
  return to_lower(address ? name : name.substr(0, name.find('.')));
}

NodeIndex::NodeIndex(const RailMap& map) {
  for (std::uint32_t i = 0; i < map.nodes.size(); ++i) add(map.nodes[i].name, NodeId{i});
}

NodeIndex::NodeIndex(std::span<const std::string> names) {
  for (std::uint32_t i = 0; i < names.size(); ++i) add(names[i], NodeId{i});
}

void NodeIndex::add(const std::string& name, NodeId id) {
  if (!exact_.try_emplace(name, id).second) return;
  add_shared_key(by_lower_case_, to_lower(name), id);
  std::string host = short_host_name(name);
  if (host.size() != name.size()) add_shared_key(without_domain_, std::move(host), id);
}

std::optional<NodeId> NodeIndex::find(std::string_view name) const {
  if (const auto it = exact_.find(std::string(name)); it != exact_.end()) return it->second;
  if (const auto it = by_lower_case_.find(to_lower(name)); it != by_lower_case_.end()) {
    return it->second;
  }
  const std::string host = short_host_name(name);
  const SharedKeys& keys = host.size() == name.size() ? without_domain_ : by_lower_case_;
  const auto it = keys.find(host);
  return it == keys.end() ? std::nullopt : it->second;
}

}  // namespace railyard
