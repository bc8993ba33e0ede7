#include "topo/health/probe_pairing.h"

#include <algorithm>
#include <optional>

namespace railyard {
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
