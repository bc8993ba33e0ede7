#include "topo/health/probe_rounds.h"

#include <fmt/core.h>

#include <algorithm>
#include <limits>
#include <map>
#include <optional>
#include <set>

#include "topo/base/strings.h"

namespace railyard {
namespace {

constexpr std::uint32_t kCoverageRounds = 3;
constexpr std::uint32_t kRetestRounds = 6;
// So many retests must fail before a port or an uplink is blamed.
constexpr std::uint32_t kConfirmations = 2;

bool is_failure(Delivery delivery) {
  return delivery != Delivery::Carried && delivery != Delivery::Untested;
}

// Most peers may be slow, and one lucky run does not set the bar.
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
std::vector<Measurement> with_slow_ones_marked(std::span<const ProbePort> ports,
                                               std::span<const Measurement> measurements,
                                               const SlowRule& rule) {
  std::vector<double> best(ports.size());
  for (const Measurement& one : measurements) {
    if (one.delivery != Delivery::Carried) continue;
    for (const std::uint32_t end : {one.port, one.partner})
      best[end] = std::max(best[end], one.gbps);
  }
  std::map<std::string_view, std::vector<double>> on_rail;
  std::map<double, std::vector<double>> at_rate;
  for (std::size_t port = 0; port < ports.size(); ++port) {
    if (best[port] == 0) continue;
    on_rail[ports[port].report.rail].push_back(best[port]);
    at_rate[ports[port].report.link_gbps].push_back(best[port]);
  }
  auto rail_gbps = upper_quartiles(std::move(on_rail));
  auto rate_gbps = upper_quartiles(std::move(at_rate));
  // A virtual machine's PCIe links have made-up speeds, which show when the port outruns them.
  const auto pcie_limit = [&](std::uint32_t port) {
    const double stated = ports[port].report.pcie_gbps;
    return stated > best[port] ? stated : std::numeric_limits<double>::infinity();
  };
  std::vector<Measurement> marked(measurements.begin(), measurements.end());
  for (Measurement& one : marked) {
    const ProbePort& a = ports[one.port];
    const ProbePort& b = ports[one.partner];
    const auto [lower, higher] = std::minmax(a.report.link_gbps, b.report.link_gbps);
    const double pcie = std::min(pcie_limit(one.port), pcie_limit(one.partner));
    const double peers = std::min(std::max(rail_gbps[a.report.rail], rate_gbps[higher]), pcie);
    double least = std::max(rule.peer_share * peers, rule.link_share * std::min(lower, pcie));
    // A software device's speed follows the load on the CPU.
    if (lower == 0 || a.unbound || b.unbound) least /= 2;
    if (one.delivery == Delivery::Carried && one.gbps < least) one.delivery = Delivery::Slow;
  }
  return marked;
}

using PortList = std::vector<std::uint32_t>;

// The ports that can be tested, for each value of `field` in natural order.
std::vector<PortList> ports_by(std::span<const ProbePort> ports, std::string PortReport::*field) {
  std::map<std::string_view, PortList> by_name;
  for (std::uint32_t port = 0; port < ports.size(); ++port) {
    if (ports[port].report.note.empty()) by_name[ports[port].report.*field].push_back(port);
  }
  std::vector<PortList> lists;
  lists.reserve(by_name.size());
  for (auto& [name, list] : by_name) lists.push_back(std::move(list));
  std::ranges::stable_sort(lists, natural_less, [&](const PortList& list) -> std::string_view {
    return ports[list.front()].report.*field;
  });
  return lists;
}

// Two groups' numbers, the lower first.
using Boundary = std::pair<std::uint32_t, std::uint32_t>;

// What passed between sound ports of two groups on one rail.
struct Crossing {
  bool good = false;
  std::uint32_t failed_retests = 0;
  Delivery mildest_failure = Delivery::Untested;
};

// The measurements so far, by port. A sound port has passed with some partner, and so can be a
// witness for others.
struct Evidence {
  Evidence(std::span<const ProbePort> all, std::span<const Measurement> measurements,
           const SlowRule& rule)
      : ports(all), rails(ports_by(all, &PortReport::rail)), group(all.size()), trials(all.size()) {
    for (const PortList& members : ports_by(ports, &PortReport::group)) {
      for (const std::uint32_t port : members) group[port] = group_names.size();
      group_names.push_back(ports[members.front()].report.group);
    }
    for (PortList& rail : rails) {
      std::ranges::stable_sort(rail, {}, [this](std::uint32_t port) { return group[port]; });
    }
    weigh(measurements, rule);
  }

  // Replaces the trials.
  void weigh(std::span<const Measurement> measurements, const SlowRule& rule) {
    for (std::vector<Measurement>& own : trials) own.clear();
    sound.assign(ports.size(), false);
    for (Measurement& one : with_slow_ones_marked(ports, measurements, rule)) {
      if (one.delivery == Delivery::Carried) sound[one.port] = sound[one.partner] = true;
      trials[one.port].push_back(one);
      std::swap(one.port, one.partner);
      trials[one.port].push_back(one);
    }
  }

  bool accuses(const Measurement& trial) const {
    return trial.retest && is_failure(trial.delivery) && sound[trial.partner];
  }

  // It failed a retest with a sound port of its own group, so no uplink was in the way.
  bool failed_near_witness(std::uint32_t port) const {
    return std::ranges::any_of(trials[port], [&](const Measurement& trial) {
      return accuses(trial) && group[trial.partner] == group[port];
    });
  }

  bool convicted(std::uint32_t port) const {
    const auto accusing = [this](const Measurement& trial) { return accuses(trial); };
    return !sound[port] && failed_near_witness(port) &&
           std::ranges::count_if(trials[port], accusing) >= kConfirmations;
  }

  // A pass excuses a slow or lost run, but not wrong bytes that no bad partner explains.
  bool corrupts(std::uint32_t port) const {
    return std::ranges::any_of(trials[port], [this](const Measurement& trial) {
      return trial.delivery == Delivery::Corrupt && sound[trial.partner];
    });
  }

  // The mildest failure, with a witness if there was one, since a worse one may be the partner's
  // doing. Corruption comes first because it is the one that a job would not notice.
  Delivery symptom(std::uint32_t port) const {
    if (corrupts(port)) return Delivery::Corrupt;
    std::pair mildest(true, Delivery::Untested);
    for (const Measurement& trial : trials[port]) {
      if (is_failure(trial.delivery))
        mildest = std::min(mildest, {!sound[trial.partner], trial.delivery});
    }
    return mildest.second;
  }

  // The boundaries of the ring through those groups that have a sound port, and any other
  // boundary that was measured.
  std::map<Boundary, Crossing> crossings(const PortList& rail) const {
    std::map<Boundary, Crossing> found;
    std::vector<std::uint32_t> ring;
    for (const std::uint32_t port : rail) {
      if (!sound[port]) continue;
      if (ring.empty() || ring.back() != group[port]) ring.push_back(group[port]);
      for (const Measurement& trial : trials[port]) {
        if (group[port] >= group[trial.partner] || !sound[trial.partner]) continue;
        Crossing& crossing = found[{group[port], group[trial.partner]}];
        crossing.good |= trial.delivery == Delivery::Carried;
        if (!accuses(trial)) continue;
        ++crossing.failed_retests;
        crossing.mildest_failure = std::min(crossing.mildest_failure, trial.delivery);
      }
    }
    for (std::size_t i = 1; i < ring.size(); ++i) found.try_emplace({ring[i - 1], ring[i]});
    if (ring.size() > 2) found.try_emplace({ring.front(), ring.back()});
    return found;
  }

  std::span<const ProbePort> ports;
  /// Each is ordered by group.
  std::vector<PortList> rails;
  std::vector<std::string> group_names;
  /// These three are by port. A trial's `port` is that port.
  std::vector<std::uint32_t> group;
  std::vector<std::vector<Measurement>> trials;
  std::vector<bool> sound;
};

void cover_rail(const PortList& rail, std::uint32_t round, std::vector<Measurement>& pairs) {
  const std::size_t count = rail.size();
  if (round < 2) {
    for (std::size_t i = round; i + 1 < count; i += 2) pairs.push_back({rail[i], rail[i + 1]});
    if (round == 1 && count > 2 && count % 2 == 0) pairs.push_back({rail.back(), rail.front()});
  } else if (count <= 4) {
    // On so short a rail every pair so far may hold a slow port, and none would stand out.
    for (std::size_t i = 0; i + 2 < count; ++i) pairs.push_back({rail[i], rail[i + 2]});
  }
}

// Pairs each suspect of one rail with a new partner, a sound one of its own group if it can, and
// sound ports across each boundary that has not passed.
class RetestPlanner {
 public:
  RetestPlanner(const Evidence& evidence, std::vector<Measurement>& pairs)
      : evidence_(evidence), busy_(evidence.ports.size()), pairs_(pairs) {}

  void plan(const PortList& rail) {
    for (const std::uint32_t port : rail) {
      if (evidence_.convicted(port)) continue;
      for (Pools* pools : {&anywhere_, &in_group_[evidence_.group[port]]}) {
        (evidence_.sound[port] ? pools->witnesses : pools->suspects).push_back(port);
        pools->has_witness |= evidence_.sound[port];
      }
    }
    PortList suspects = anywhere_.suspects;
    // Where witnesses are scarce, each suspect gets its turn.
    std::ranges::stable_sort(suspects, {}, [&](std::uint32_t port) { return retests(port); });
    for (const std::uint32_t suspect : suspects) {
      if (!busy_[suspect]) add(suspect, partner_for(suspect));
    }
    for (const auto& [boundary, crossing] : evidence_.crossings(rail)) {
      if (crossing.good || crossing.failed_retests >= kConfirmations) continue;
      const PortList& near = in_group_[boundary.first].witnesses;
      const auto port = std::ranges::find_if(near, [&](std::uint32_t p) { return !busy_[p]; });
      if (port != near.end()) add(*port, best_of({&in_group_[boundary.second].witnesses}, *port));
    }
  }

 private:
  using Partner = std::optional<std::uint32_t>;
  struct Pools {
    PortList witnesses;
    PortList suspects;
    /// Free or not.
    bool has_witness = false;
  };

  Partner partner_for(std::uint32_t suspect) {
    Pools& near = in_group_[evidence_.group[suspect]];
    if (evidence_.failed_near_witness(suspect)) {
      return best_of({&near.witnesses, &anywhere_.witnesses}, suspect);
    }
    if (near.has_witness) return best_of({&near.witnesses}, suspect);
    // Nothing can convict it now, but a pass would clear it and give its group a witness.
    if (retests(suspect) >= kConfirmations) return std::nullopt;
    return best_of({&anywhere_.witnesses, &near.suspects, &anywhere_.suspects}, suspect);
  }

  // A new partner from the first pool that has one, or else an old one.
  Partner best_of(std::initializer_list<PortList*> pools, std::uint32_t port) {
    for (const bool must_be_new : {true, false}) {
      for (PortList* pool : pools) {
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
    return std::ranges::count(evidence_.trials[port], other, &Measurement::partner) > 0;
  }

  std::size_t retests(std::uint32_t port) const {
    return std::ranges::count(evidence_.trials[port], true, &Measurement::retest);
  }

  void add(std::uint32_t port, Partner partner) {
    if (!partner) return;
    busy_[port] = busy_[*partner] = true;
    pairs_.push_back({.port = port, .partner = *partner, .retest = true});
  }

  const Evidence& evidence_;
  std::vector<bool> busy_;
  std::vector<Measurement>& pairs_;
  Pools anywhere_;
  std::map<std::uint32_t, Pools> in_group_;
};

Verdict verdict_for(Delivery symptom) {
  return symptom == Delivery::Slow ? Verdict::Slow : Verdict::Dead;
}

std::string symptom_text(Delivery symptom) {
  if (symptom == Delivery::Slow) return "slow";
  return symptom == Delivery::Corrupt ? "the bytes that arrive are wrong" : "nothing arrives";
}

// Why a port that has not passed is not convicted either. `witnessed` are the groups that have a
// sound port on its rail.
std::pair<Doubt, std::string> doubt_about(Delivery symptom, std::size_t rail_size,
                                          const std::set<std::uint32_t>& witnessed,
                                          std::uint32_t group) {
  using enum Doubt;
  if (rail_size == 1) return {NoPartner, "no other working port on its rail to test it with"};
  if (symptom == Delivery::Untested) return {NotTested, "not tested"};
  const std::string seen = symptom_text(symptom);
  if (witnessed.contains(group)) return {Unconfirmed, seen + ", but retests did not confirm it"};
  if (!witnessed.empty())
    return {PortOrUplink, seen + "; cannot tell the port from its group's uplinks"};
  if (rail_size == 2)
    return {EitherEnd, seen + "; with only two ports, cannot tell which is at fault"};
  return {WholeRail, seen + " for every pair on its rail; suspect a switch or a setting"};
}

void note_best_figures(std::span<const Measurement> trials, PortReport& port) {
  for (const Measurement& trial : trials) {
    if (trial.delivery > Delivery::Slow) continue;
    port.gbps = std::max(port.gbps, trial.gbps);
    if (port.latency_us == 0 || trial.latency_us < port.latency_us)
      port.latency_us = trial.latency_us;
  }
}

void judge_rail(const Evidence& evidence, const PortList& rail, std::vector<PortReport>& reports) {
  std::set<std::uint32_t> witnessed;
  for (const std::uint32_t port : rail) {
    if (evidence.sound[port]) witnessed.insert(evidence.group[port]);
  }
  for (const std::uint32_t port : rail) {
    PortReport& report = reports[port];
    const Delivery symptom = evidence.symptom(port);
    report.doubt = Doubt::None;
    if (evidence.sound[port] && !evidence.corrupts(port)) {
      report.verdict = Verdict::Ok;
    } else if (evidence.ports[port].may_be_apart && symptom == Delivery::Dead) {
      report.doubt = Doubt::NoPartner;
      report.note = "alone on its network, and it reaches no other port here; probe it in a job";
      continue;
    } else if (evidence.convicted(port)) {
      report.verdict = verdict_for(symptom);
      report.note = symptom == Delivery::Slow ? "far below its peers or its link rate"
                                              : symptom_text(symptom);
      report.note += ", also in retests with sound partners";
    } else {
      std::tie(report.doubt, report.note) =
          doubt_about(symptom, rail.size(), witnessed, evidence.group[port]);
    }
    note_best_figures(evidence.trials[port], report);
  }
}

// A group is blamed if it reaches no other, while the one across the boundary does.
void judge_uplinks(const Evidence& evidence, const PortList& rail,
                   std::vector<UplinkReport>& uplinks) {
  const std::string& name = evidence.ports[rail.front()].report.rail;
  const std::vector<std::string>& groups = evidence.group_names;
  std::set<std::uint32_t> reaches_out;
  std::vector<std::pair<Boundary, Verdict>> failed;
  for (const auto& [boundary, crossing] : evidence.crossings(rail)) {
    if (crossing.good) {
      reaches_out.insert({boundary.first, boundary.second});
    } else if (crossing.failed_retests >= kConfirmations) {
      failed.emplace_back(boundary, verdict_for(crossing.mildest_failure));
    }
  }
  std::set<std::uint32_t> blamed;
  for (const auto& [boundary, verdict] : failed) {
    const auto [first, second] = boundary;
    if (reaches_out.contains(first) == reaches_out.contains(second)) continue;
    const std::uint32_t group = reaches_out.contains(first) ? second : first;
    if (blamed.insert(group).second) uplinks.push_back({name, {groups[group]}, verdict});
  }
  for (const auto& [boundary, verdict] : failed) {
    const auto [first, second] = boundary;
    if (blamed.contains(first) || blamed.contains(second)) continue;
    uplinks.push_back({name, {groups[first], groups[second]}, verdict});
  }
}

ProbeReport judge_run(const Evidence& evidence) {
  ProbeReport report;
  for (const ProbePort& port : evidence.ports) report.ports.push_back(port.report);
  for (const PortList& rail : evidence.rails) {
    judge_rail(evidence, rail, report.ports);
    judge_uplinks(evidence, rail, report.uplinks);
  }
  return report;
}

// For a port that failed while GPU memory was in use, at its own end or at its partners'.
void judge_again(PortReport& port, Delivery symptom, const PortReport& with_host) {
  if (!port.gpu.empty() && with_host.verdict == Verdict::Ok) {
    port.gpu_path = true;
    port.note = fmt::format(
        "{} with GPU memory only, so the cable is sound; check ACS, the IOMMU and the PCIe links "
        "between it and GPU {}{}",
        symptom_text(symptom), port.gpu,
        port.doubt == Doubt::None ? "" : ", and the same at its partners");
    return;
  }
  port = with_host;
  if (port.gpu.empty()) return;
  port.memory = Memory::Host;
  port.gpu.clear();
  port.why_no_gpu = "it failed with GPU memory too";
}

}  // namespace

std::vector<Measurement> run_rounds(std::span<const ProbePort> ports, const SlowRule& rule,
                                    const std::function<void(std::span<Measurement>)>& run) {
  std::vector<Measurement> measurements;
  Evidence evidence(ports, measurements, rule);
  for (std::uint32_t round = 0; round < kCoverageRounds + kRetestRounds; ++round) {
    // The rounds of coverage do not depend on what was measured.
    if (round >= kCoverageRounds) evidence.weigh(measurements, rule);
    std::vector<Measurement> pairs;
    for (const PortList& rail : evidence.rails) {
      if (round < kCoverageRounds) {
        cover_rail(rail, round, pairs);
      } else {
        RetestPlanner(evidence, pairs).plan(rail);
      }
    }
    if (pairs.empty() && round >= kCoverageRounds) break;
    if (!pairs.empty()) run(pairs);
    measurements.insert(measurements.end(), pairs.begin(), pairs.end());
  }
  return measurements;
}

ProbeReport judge_ports(std::span<const ProbePort> ports, const SlowRule& rule,
                        std::span<const Measurement> measurements,
                        std::span<const Measurement> with_host) {
  const Evidence first(ports, measurements, rule);
  ProbeReport report = judge_run(first);
  if (!with_host.empty()) {
    const ProbeReport second = judge_run(Evidence(ports, with_host, rule));
    report.uplinks = second.uplinks;
    for (std::uint32_t i = 0; i < ports.size(); ++i) {
      if (failed_a_test(report.ports[i]))
        judge_again(report.ports[i], first.symptom(i), second.ports[i]);
    }
  }
  std::set<std::uint32_t> uneven;
  for (const Measurement& one : with_host.empty() ? measurements : with_host) {
    if (one.uneven) uneven.insert({one.port, one.partner});
  }
  for (const std::uint32_t port : uneven) {
    if (!failed_a_test(report.ports[port])) continue;
    report.ports[port].note += "; only some queue pairs fail, as over a bond with a sick member";
  }
  return report;
}

}  // namespace railyard
