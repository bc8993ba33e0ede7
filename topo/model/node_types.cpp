#include "topo/model/node_types.h"

#include <functional>
#include <map>

#include "topo/base/bits.h"
#include "topo/model/map_queries.h"

namespace railyard {

std::vector<NodeType> node_types_of(const RailMap& map) {
  using Key = std::pair<std::uint32_t, std::optional<std::uint32_t>>;
  std::vector<Key> keys;
  keys.reserve(map.nodes.size());
  std::map<Key, std::size_t> sizes;
  std::map<std::uint32_t, Key> commonest;
  for (const Node& node : map.nodes) {
    const Key& key = keys.emplace_back(count_bits(rails_of(node)), gpu_count_of(node));
    if (!key.second) continue;
    Key& leader = commonest.try_emplace(key.first, key).first->second;
    if (++sizes[key] > sizes[leader]) leader = key;
  }
  std::map<Key, std::vector<NodeId>, std::greater<>> members;
  for (std::uint32_t node = 0; node < keys.size(); ++node) {
    const auto guess = commonest.find(keys[node].first);
    members[keys[node].second || guess == commonest.end() ? keys[node] : guess->second].push_back(
        NodeId{node});
  }
  std::vector<NodeType> types;
  for (auto& [key, nodes] : members) {
    const auto [rails, gpus] = key;
    std::string name = gpus ? std::to_string(*gpus) + "gpu-" : "";
    types.push_back(
        {name.append(std::to_string(rails)).append("rail"), gpus, rails, std::move(nodes)});
  }
  return types;
}

}  // namespace railyard
