#include "topo/health/probe_evidence.h"

#include <algorithm>
#include <limits>
#include <optional>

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

namespace {

void cover_rail(std::span<const std::uint32_t> rail, std::uint32_t round,
                std::vector<PortPair>& pairs) {
  const std::size_t count = rail.size();
  if (round < 2) {
    for (std::size_t i = round; i + 1 < count; i += 2) pairs.push_back({rail[i], rail[i + 1]});
    if (round == 1 && count > 2 && count % 2 == 0) pairs.push_back({rail.back(), rail.front()});
  } else if (count <= 4) {
    // On so short a rail every pair so far may hold a slow port, and none would stand out.
    for (std::size_t i = 0; i + 2 < count; ++i) pairs.push_back({rail[i], rail[i + 2]});
  }
}

// One retest round on one rail.
class RetestPlanner {
 public:
  RetestPlanner(const ProbeEvidence& evidence, std::span<const std::uint32_t> rail,
                std::vector<bool>& busy, std::vector<PortPair>& pairs)
      : evidence_(evidence), rail_(rail), busy_(busy), pairs_(pairs) {
    for (const std::uint32_t port : rail) {
      if (evidence.convicted(port)) continue;
      for (Pools* pools : {&anywhere_, &in_group_[evidence.ports()[port].group]}) {
        (evidence.sound(port) ? pools->witnesses : pools->suspects).push_back(port);
        pools->has_witness |= evidence.sound(port);
      }
    }
  }

  void pair_suspects() {
    Pool suspects = anywhere_.suspects;
    // Where witnesses are scarce, each suspect gets its turn.
    std::ranges::stable_sort(suspects, {}, [&](std::uint32_t port) { return retests(port); });
    for (const std::uint32_t suspect : suspects) {
      if (!busy_[suspect]) add(suspect, partner_for(suspect));
    }
  }

  void pair_boundaries() {
    for (const auto& [boundary, crossing] : evidence_.crossings(rail_)) {
      if (crossing.good || crossing.failed_retests >= kConfirmations) continue;
      const Pool& near = in_group_[boundary.first].witnesses;
      const auto port = std::ranges::find_if(near, [&](std::uint32_t p) { return !busy_[p]; });
      if (port != near.end()) add(*port, best_of({&in_group_[boundary.second].witnesses}, *port));
    }
  }

 private:
  using Pool = std::vector<std::uint32_t>;
  using Partner = std::optional<std::uint32_t>;
  struct Pools {
    Pool witnesses;
    Pool suspects;
    /// Free or not.
    bool has_witness = false;
  };

  Partner partner_for(std::uint32_t suspect) {
    Pools& near = in_group_[evidence_.ports()[suspect].group];
    if (evidence_.failed_near_witness(suspect)) {
      return best_of({&near.witnesses, &anywhere_.witnesses}, suspect);
    }
    if (near.has_witness) return best_of({&near.witnesses}, suspect);
    // Nothing can convict it now, but a pass would clear it and give its group a witness.
    if (retests(suspect) >= kConfirmations) return std::nullopt;
    return best_of({&anywhere_.witnesses, &near.suspects, &anywhere_.suspects}, suspect);
  }

  // A new partner from the first pool that has one, or else an old one.
  Partner best_of(std::initializer_list<Pool*> pools, std::uint32_t port) {
    for (const bool must_be_new : {true, false}) {
      for (Pool* pool : pools) {
        while (!pool->empty() && busy_[pool->back()]) pool->pop_back();
        const auto found = std::find_if(pool->rbegin(), pool->rend(), [&](std::uint32_t other) {
          return other != port && !busy_[other] && !(must_be_new && have_met(port, other));
        });
        if (found != pool->rend()) return *found;
      }
    }
    return std::nullopt;
  }

  bool have_met(std::uint32_t port, std::uint32_t other) const {
    return std::ranges::count(evidence_.trials(port), other, &Trial::partner) > 0;
  }

  std::size_t retests(std::uint32_t port) const {
    return std::ranges::count(evidence_.trials(port), true, &Trial::retest);
  }

  void add(std::uint32_t port, Partner partner) {
    if (!partner) return;
    busy_[port] = busy_[*partner] = true;
    pairs_.push_back({port, *partner});
  }

  const ProbeEvidence& evidence_;
  std::span<const std::uint32_t> rail_;
  std::vector<bool>& busy_;
  std::vector<PortPair>& pairs_;
  Pools anywhere_;
  std::map<std::uint32_t, Pools> in_group_;
};

}  // namespace

std::vector<PortPair> coverage_round(std::span<const ProbePort> ports, std::uint32_t round) {
  std::vector<PortPair> pairs;
  for (const auto& [rail, members] : ports_by_rail(ports)) cover_rail(members, round, pairs);
  return pairs;
}

std::vector<PortPair> retest_round(const ProbeEvidence& evidence) {
  std::vector<PortPair> pairs;
  std::vector<bool> busy(evidence.ports().size());
  for (const auto& [rail, members] : ports_by_rail(evidence.ports())) {
    RetestPlanner planner(evidence, members, busy, pairs);
    planner.pair_suspects();
    planner.pair_boundaries();
  }
  return pairs;
}

std::vector<Measurement> run_rounds(std::span<const ProbePort> ports, const SlowRule& rule,
                                    const std::function<void(std::span<Measurement>)>& run) {
  std::vector<Measurement> measurements;
  for (std::uint32_t round = 0; round < kCoverageRounds + kRetestRounds; ++round) {
    const bool retest = round >= kCoverageRounds;
    const std::vector<PortPair> pairs = retest
                                            ? retest_round(ProbeEvidence(ports, measurements, rule))
                                            : coverage_round(ports, round);
    if (pairs.empty() && retest) break;
    if (pairs.empty()) continue;
    for (const PortPair pair : pairs) measurements.push_back({.pair = pair, .retest = retest});
    run(std::span(measurements).last(pairs.size()));
  }
  return measurements;
}

}  // namespace railyard
