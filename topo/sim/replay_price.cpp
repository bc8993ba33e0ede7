#include "topo/sim/replay_price.h"

#include <algorithm>
#include <bit>
#include <functional>
#include <map>

namespace railyard {
namespace {

constexpr std::size_t kLateJobsListed = 5;

double percentile(std::vector<double>& values, std::size_t percent) {
  if (values.empty()) return 0;
  const auto at = values.begin() + ((values.size() * percent + 99) / 100 - 1);
  std::nth_element(values.begin(), at, values.end());
  return *at;
}

}  // namespace

ReplayPrice price_of(std::span<const ReplayJob> jobs, std::span<const JobOutcome> outcomes,
                     std::span<const JobOutcome> baseline) {
  ReplayPrice price;
  std::map<std::uint32_t, std::vector<double>> waits;
  std::vector<double> ratios;
  double deferred = 0;
  double run = 0;
  for (std::size_t i = 0; i < jobs.size(); ++i) {
    const ReplayJob& job = jobs[i];
    const JobOutcome& outcome = outcomes[i];
    if (!outcome.start) continue;
    waits[std::bit_ceil(job.nodes)].push_back(*outcome.start - job.submit);
    const double delay = *outcome.start - baseline[i].start.value_or(*outcome.start);
    if (delay > 0)
      price.latest.push_back({job.id, job.nodes, job.duration, delay, outcome.deferred});
    if (outcome.deferred > 0) ratios.push_back(outcome.deferred / std::max(job.duration, 1.0));
    if (job.nodes == 1) continue;
    deferred += job.nodes * outcome.deferred;
    run += job.nodes * job.duration;
  }
  for (auto& [nodes, times] : waits) {
    price.waits.push_back({nodes, times.size(), percentile(times, 50), percentile(times, 95),
                           percentile(times, 100)});
  }
  price.deferred_jobs = ratios.size();
  price.deferred_share = run > 0 ? deferred / run : 0;
  price.deferral_ratio_p95 = percentile(ratios, 95);
  std::ranges::stable_sort(price.latest, std::greater(), &LateJob::delay);
  price.latest.resize(std::min(price.latest.size(), kLateJobsListed));
  return price;
}

}  // namespace railyard
