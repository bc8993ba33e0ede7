#include "topo/health/probe_evidence.h"

#include <algorithm>
#include <limits>

namespace railyard {
namespace {

// The upper quartile: most peers may be slow, and one lucky run does not set the bar.
template <typename Key>
std::map<Key, double> upper_quartiles(std::map<Key, std::vector<double>> samples) {
  std::map<Key, double> quartiles;
  for (auto& [key, values] : samples) {
    const auto quartile = values.begin() + (values.size() - 1) * 3 / 4;
    std::nth_element(values.begin(), quartile, values.end());
    quartiles[key] = *quartile;
  }
  return quartiles;
}

// A port's peers are those on its rail, and those with its link rate on any rail.
class Grader {
 public:
  Grader(std::span<const ProbePort> ports, std::span<const Measurement> measurements,
         const SlowRule& rule)
      : ports_(ports), rule_(rule), best_(ports.size()) {
    for (const Measurement& measurement : measurements) {
      if (measurement.delivery != Delivery::Carried) continue;
      for (const std::uint32_t port : {measurement.pair.a, measurement.pair.b}) {
        best_[port] = std::max(best_[port], measurement.gbps);
      }
    }
    std::map<std::uint32_t, std::vector<double>> on_rail;
    std::map<double, std::vector<double>> at_rate;
    for (std::size_t port = 0; port < ports.size(); ++port) {
      if (best_[port] == 0) continue;
      on_rail[ports[port].rail].push_back(best_[port]);
      at_rate[ports[port].link_gbps].push_back(best_[port]);
    }
    rail_gbps_ = upper_quartiles(std::move(on_rail));
    rate_gbps_ = upper_quartiles(std::move(at_rate));
  }

  TrialGrade grade(const Measurement& measurement) {
    if (measurement.delivery == Delivery::Untested) return TrialGrade::None;
    if (measurement.delivery == Delivery::Dead) return TrialGrade::Dead;
    if (measurement.delivery == Delivery::Corrupt) return TrialGrade::Corrupt;
    return measurement.gbps < least_gbps(measurement.pair) ? TrialGrade::Slow : TrialGrade::Good;
  }

 private:
  // A virtual machine's PCIe links have made-up speeds, which show when the port outruns them.
  double pcie_limit(std::uint32_t port) const {
    const double stated = ports_[port].pcie_gbps;
    return stated > best_[port] ? stated : std::numeric_limits<double>::infinity();
  }

  double least_gbps(PortPair pair) {
    const ProbePort& a = ports_[pair.a];
    const ProbePort& b = ports_[pair.b];
    const auto [lower, higher] = std::minmax(a.link_gbps, b.link_gbps);
    const double pcie = std::min(pcie_limit(pair.a), pcie_limit(pair.b));
    const double peers = std::min(std::max(rail_gbps_[a.rail], rate_gbps_[higher]), pcie);
    const double least =
        std::max(rule_.peer_share * peers, rule_.link_share * std::min(lower, pcie));
    // A software device's speed follows the load on the CPU.
    return lower == 0 || a.unbound || b.unbound ? least / 2 : least;
  }

  std::span<const ProbePort> ports_;
  SlowRule rule_;
  std::vector<double> best_;
  std::map<std::uint32_t, double> rail_gbps_;
  std::map<double, double> rate_gbps_;
};

void add_to_crossing(Crossing& crossing, const Trial& trial) {
  crossing.good |= trial.grade == TrialGrade::Good;
  if (!trial.retest || !is_failure(trial.grade)) return;
  const bool first = ++crossing.failed_retests == 1;
  crossing.symptom = first ? trial.grade : std::min(crossing.symptom, trial.grade);
}

}  // namespace

std::map<std::uint32_t, std::vector<std::uint32_t>> ports_by_rail(
    std::span<const ProbePort> ports) {
  std::map<std::uint32_t, std::vector<std::uint32_t>> rails;
  for (std::uint32_t port = 0; port < ports.size(); ++port) {
    if (ports[port].testable) rails[ports[port].rail].push_back(port);
  }
  for (auto& [rail, members] : rails) {
    std::ranges::stable_sort(members, {}, [&](std::uint32_t port) { return ports[port].group; });
  }
  return rails;
}

ProbeEvidence::ProbeEvidence(std::span<const ProbePort> ports,
                             std::span<const Measurement> measurements, const SlowRule& rule)
    : ports_(ports), trials_(ports.size()), sound_(ports.size()) {
  Grader grader(ports, measurements, rule);
  for (const Measurement& measurement : measurements) {
    const auto [a, b] = measurement.pair;
    const TrialGrade grade = grader.grade(measurement);
    trials_[a].push_back({b, grade, measurement.retest, measurement.gbps, measurement.latency_us});
    trials_[b].push_back({a, grade, measurement.retest, measurement.gbps, measurement.latency_us});
    if (grade == TrialGrade::Good) sound_[a] = sound_[b] = true;
  }
}

bool ProbeEvidence::accuses(const Trial& trial) const {
  return trial.retest && is_failure(trial.grade) && sound(trial.partner);
}

bool ProbeEvidence::failed_near_witness(std::uint32_t port) const {
  return std::ranges::any_of(trials_[port], [&](const Trial& trial) {
    return accuses(trial) && ports_[trial.partner].group == ports_[port].group;
  });
}

bool ProbeEvidence::convicted(std::uint32_t port) const {
  if (sound(port) || !failed_near_witness(port)) return false;
  const auto accusing = [&](const Trial& trial) { return accuses(trial); };
  return std::ranges::count_if(trials_[port], accusing) >= kConfirmations;
}

std::map<Boundary, Crossing> ProbeEvidence::crossings(std::span<const std::uint32_t> rail) const {
  std::map<Boundary, Crossing> found;
  std::vector<std::uint32_t> ring;
  for (const std::uint32_t port : rail) {
    if (!sound(port)) continue;
    const std::uint32_t group = ports_[port].group;
    if (ring.empty() || ring.back() != group) ring.push_back(group);
    for (const Trial& trial : trials_[port]) {
      const std::uint32_t other = ports_[trial.partner].group;
      if (group < other && sound(trial.partner)) add_to_crossing(found[{group, other}], trial);
    }
  }
  for (std::size_t i = 1; i < ring.size(); ++i) found.try_emplace({ring[i - 1], ring[i]});
  if (ring.size() > 2) found.try_emplace({ring.front(), ring.back()});
  return found;
}

}  // namespace railyard
