#include "topo/place/running_traffic.h"

namespace railyard {

void RunningTraffic::set(std::uint64_t job, std::vector<LinkLoad> loads) {
  erase(job);
  for (const auto& [link, mbps] : loads) {
    if (link >= by_link_.size()) by_link_.resize(link + 1);
    by_link_[link] += mbps;
  }
  if (!loads.empty()) jobs_.emplace(job, std::move(loads));
}

void RunningTraffic::erase(std::uint64_t job) {
  const auto known = jobs_.extract(job);
  if (!known) return;
  for (const auto& [link, mbps] : known.mapped()) by_link_[link] -= mbps;
}

}  // namespace railyard
