// What the running jobs send through a fabric's bottlenecks.
#pragma once

#include <cstdint>
#include <span>
#include <unordered_map>
#include <vector>

namespace railyard {

/// Links are numbered by the Placer that gave this: two for each bottleneck, up and down.
struct LinkLoad {
  std::uint32_t link = 0;
  /// Whole megabits a second, so that what is added can be taken away exactly.
  std::int64_t mbps = 0;
};

class RunningTraffic {
 public:
  /// Replaces what was known of the job.
  void set(std::uint64_t job, std::vector<LinkLoad> loads);
  void erase(std::uint64_t job);

  /// For Request::others. It is valid until the next change.
  std::span<const std::int64_t> by_link() const { return by_link_; }

 private:
  std::unordered_map<std::uint64_t, std::vector<LinkLoad>> jobs_;
  std::vector<std::int64_t> by_link_;
};

}  // namespace railyard
