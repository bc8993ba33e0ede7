#include "topo/model/hops.h"

#include <algorithm>
#include <numeric>

namespace railyard {

SwitchGraph::SwitchGraph(const RailMap& map)
    : starts_(map.switches.size() + 1), neighbors_(2 * map.trunks.size()) {
  for (const Trunk& trunk : map.trunks) {
    ++starts_[index_of(trunk.a)];
    ++starts_[index_of(trunk.b)];
  }
  std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
  for (const Trunk& trunk : map.trunks) {
    neighbors_[--starts_[index_of(trunk.a)]] = static_cast<std::uint32_t>(trunk.b);
    neighbors_[--starts_[index_of(trunk.b)]] = static_cast<std::uint32_t>(trunk.a);
  }
}

std::vector<std::uint8_t> SwitchGraph::hops_from(SwitchId from) const {
  std::vector<std::uint8_t> links(starts_.size() - 1, kNoPath);
  std::vector<std::uint32_t> queue{static_cast<std::uint32_t>(from)};
  links[index_of(from)] = 0;
  for (std::size_t next = 0; next < queue.size(); ++next) {
    const std::uint32_t here = queue[next];
    for (std::uint32_t i = starts_[here]; i < starts_[here + 1]; ++i) {
      if (links[neighbors_[i]] != kNoPath) continue;
      links[neighbors_[i]] = static_cast<std::uint8_t>(std::min(links[here] + 1, kNoPath - 1));
      queue.push_back(neighbors_[i]);
    }
  }
  for (const std::uint32_t reached : queue) {
    if (links[reached] > 1) --links[reached];
  }
  return links;
}

std::vector<std::uint32_t> SwitchGraph::subnets() const {
  const auto count = static_cast<std::uint32_t>(starts_.size() - 1);
  std::vector<std::uint32_t> labels(count, count);
  std::vector<std::uint32_t> open;
  for (std::uint32_t first = 0; first < count; ++first) {
    for (open.push_back(first); !open.empty();) {
      const std::uint32_t here = open.back();
      open.pop_back();
      if (labels[here] != count) continue;
      labels[here] = first;
      open.insert(open.end(), neighbors_.begin() + starts_[here],
                  neighbors_.begin() + starts_[here + 1]);
    }
  }
  return labels;
}

}  // namespace railyard
