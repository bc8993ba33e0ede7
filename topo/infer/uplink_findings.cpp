// Faults of the switches and of the cables between them.

#include <fmt/format.h>

#include <tuple>
#include <utility>

#include "topo/base/disjoint_sets.h"
#include "topo/infer/survey.h"

namespace railyard::inference {
namespace {

// Where the missing uplinks of a switch should lead, by how its peers are cabled

/// More peers would cost time, and seldom change which port most of them point to.
constexpr std::size_t kMostPeersCompared = 16;

/// Where most of the peers' cables on that port lead, among the switches that lack one.
std::uint32_t usual_far_switch(const Wiring& wiring, std::span<const std::uint32_t> peers,
                               std::uint16_t number,
                               const std::map<std::uint32_t, std::size_t>& lacking) {
  Tally<std::uint32_t> ends;
  for (const std::uint32_t peer : peers) {
    const Cable* port = wiring[peer].cable_at(number);
    if (port != nullptr) ends.add(port->peer);
  }
  const std::uint32_t usual = ends.winner(kNone);
  return lacking.contains(usual) && is_most(ends.count(usual), ends.total()) ? usual : kNone;
}

// Cabling plans are regular: if a peer's cable on this port lands so many ports after its cable on
// another, so did ours. The answer counts only if that port of the far switch is empty.
std::optional<std::uint16_t> usual_far_port(const Wiring& wiring, std::uint32_t own,
                                            std::span<const std::uint32_t> peers,
                                            std::uint16_t number, std::uint32_t far) {
  Tally<int> guesses;
  for (const std::uint32_t peer : peers.first(std::min(peers.size(), kMostPeersCompared))) {
    const Cable* theirs = wiring[peer].cable_at(number);
    if (theirs == nullptr || theirs->peer != far) continue;
    for (const Cable& ours : wiring[own].cables) {
      const Cable* other = wiring[peer].cable_at(ours.port);
      if (other == nullptr || other->peer != ours.peer || ours.peer == kNone) continue;
      guesses.add(ours.peer_port + theirs->peer_port - other->peer_port);
    }
  }
  const int guess = guesses.winner(0);
  const bool likely = guess >= 1 && guess <= wiring[far].device->port_count &&
                      is_most(guesses.count(guess), guesses.total()) &&
                      wiring[far].cable_at(guess) == nullptr;
  return likely ? std::optional<std::uint16_t>(guess) : std::nullopt;
}

/// `idle` are the ports of switch `own` that should have an uplink, if they are known, and
/// `lacking` counts its missing cables to each switch above. A port and a switch are paired only
/// where the fabric shows that they belong together; the others get entries of their own.
std::vector<LostCable> pair_lost_cables(const Wiring& wiring, std::uint32_t own,
                                        std::span<const std::uint32_t> peers,
                                        std::span<const std::uint16_t> idle,
                                        std::map<std::uint32_t, std::size_t> lacking) {
  std::vector<LostCable> cables;
  const auto pair_with = [&](LostCable& cable, std::uint32_t far) {
    cable.peer = wiring[far].name;
    cable.peer_port = usual_far_port(wiring, own, peers, cable.port.value_or(0), far);
    if (const auto entry = lacking.find(far); entry != lacking.end() && --entry->second == 0) {
      lacking.erase(entry);
    }
  };
  std::size_t unpaired = 0;
  for (const std::uint16_t number : idle) {
    LostCable& cable = cables.emplace_back(LostCable{.port = number});
    // A link that is not active still shows where it leads.
    const Cable* linked = wiring[own].cable_at(number);
    const std::uint32_t far =
        linked != nullptr ? linked->peer : usual_far_switch(wiring, peers, number, lacking);
    unpaired += far == kNone ? 1 : 0;
    if (far == kNone) continue;
    pair_with(cable, far);
    if (linked != nullptr) cable.peer_port = linked->peer_port;
  }
  if (lacking.size() == 1 && lacking.begin()->second == unpaired) {
    const std::uint32_t only = lacking.begin()->first;
    for (LostCable& cable : cables) {
      if (cable.peer.empty()) pair_with(cable, only);
    }
  }
  if (!idle.empty() && unpaired == 0) return cables;
  for (const auto& [far, count] : lacking) {
    std::fill_n(std::back_inserter(cables), count, LostCable{.peer = wiring[far].name});
  }
  return cables;
}

/// The end of a sentence about them, such as " on port 4 to spine-1, on port 7 to spine-2".
/// `port_words` says what each of their ports is called.
std::string lost_cables_text(std::span<const LostCable> cables,
                             const std::map<std::uint16_t, std::string>& port_words) {
  std::vector<std::string> pairs, ports, switches;
  for (const LostCable& cable : cables) {
    if (cable.port && !cable.peer.empty()) {
      pairs.push_back(fmt::format("on port {} to {}", port_words.at(*cable.port), cable.peer));
    } else if (cable.port) {
      ports.push_back(port_words.at(*cable.port));
    } else if (switches.empty() || switches.back() != cable.peer) {
      switches.push_back(cable.peer);
    }
  }
  if (!ports.empty()) {
    pairs.push_back((ports.size() == 1 ? "on port " : "on ports ") + brief_list(ports));
  } else if (!switches.empty()) {
    pairs.push_back("to " + brief_list(std::exchange(switches, {})));
  }
  std::string text = pairs.empty() ? "" : fmt::format(" {}", fmt::join(pairs, ", "));
  if (switches.empty()) return text;
  return text +
         fmt::format(
             " (the switches that lack a cable are {}, but which port led to which cannot be told)",
             brief_list(switches));
}

// Gaps in a torus

/// The two ends of a lost link, and the neighbors of a lost switch, stay within this many links.
constexpr int kDetour = 3;

std::size_t working_cables(const WiredSwitch& one) {
  std::size_t cables = 0;
  for (const Bundle& bundle : one.bundles) cables += bundle.working;
  return cables;
}

IdSet switches_near(const Wiring& wiring, std::uint32_t from) {
  IdSet near{from};
  for (int step = 0; step < kDetour; ++step) {
    std::vector<std::uint32_t> wider = near;
    for (const std::uint32_t here : near) {
      for (const Bundle& bundle : wiring[here].bundles) wider.push_back(bundle.peer);
    }
    near = to_id_set(std::move(wider));
  }
  return near;
}

/// lost_uplinks, where every cable between switches counts as an uplink.
void report_torus_gaps(const Survey& survey, Findings& findings) {
  const Wiring& wiring = survey.wiring;
  std::map<std::uint32_t, Tally<std::size_t>> usual;
  for (const WiredSwitch& one : wiring.switches) usual[one.subnet].add(working_cables(one));
  const auto is_short = [&](std::uint32_t i) {
    return survey.tiers.of[i] != 0 && survey.tiers.form[i].shape == Shape::Torus &&
           !wiring[i].stale && working_cables(wiring[i]) < usual[wiring[i].subnet].winner();
  };
  DisjointSets gaps(wiring.size());
  for (std::uint32_t i = 0; i < wiring.size(); ++i) {
    if (!is_short(i)) continue;
    for (const std::uint32_t other : switches_near(wiring, i)) {
      if (is_short(other)) gaps.join(i, other);
    }
  }
  std::map<std::uint32_t, std::vector<std::string>> names;
  for (std::uint32_t i = 0; i < wiring.size(); ++i) {
    if (is_short(i)) names[gaps.find(i)].push_back(wiring[i].name);
  }
  for (const auto& [first, around] : names) {
    findings.push_back(
        {.kind = FindingKind::LostUplinks,
         .message = fmt::format("the torus has a gap at {}, which lack some of their {} cables; "
                                "reseat or replace the cables between them",
                                brief_list(around), usual[wiring[first].subnet].winner()),
         .switch_name = around.front()});
  }
}

// Uplinks and switches that are missing

/// One in so many switches or cables is too many to be chance.
constexpr std::size_t kFairShare = 4;

bool is_fair_share(std::size_t part, std::size_t whole) { return kFairShare * part >= whole; }

bool is_above(const Survey& survey, std::uint32_t own, std::uint32_t peer) {
  return peer != kNone && survey.tiers.of[peer] == survey.tiers.of[own] + 1 &&
         !survey.tiers.spare[peer];
}

/// A director's cables to other switches may be spread over its chips in any way, so only the links
/// inside it are a chip's own.
bool leads_up(const Survey& survey, std::uint32_t own, std::uint32_t peer) {
  const std::uint32_t chassis = survey.wiring[own].chassis;
  return is_above(survey, own, peer) &&
         (chassis == kNone || chassis == survey.wiring[peer].chassis);
}

IdSet uppers_of(const Survey& survey, std::uint32_t own) {
  IdSet uppers;
  for (const Bundle& bundle : survey.wiring[own].bundles) {
    if (leads_up(survey, own, bundle.peer)) uppers.push_back(bundle.peer);
  }
  return uppers;
}

struct Uplinks {
  std::size_t working = 0;
  /// All of the switch's other cables.
  std::size_t others = 0;
  /// It has the same number to each switch above.
  bool even = true;
};

Uplinks uplinks_of(const Survey& survey, std::uint32_t own) {
  Uplinks uplinks{.others = survey.wiring[own].cables.size()};
  std::set<std::uint16_t> widths;
  for (const Bundle& bundle : survey.wiring[own].bundles) {
    if (!leads_up(survey, own, bundle.peer)) continue;
    uplinks.working += bundle.working;
    uplinks.others -= bundle.cables;
    widths.insert(bundle.working);
  }
  uplinks.even = widths.size() == 1;
  return uplinks;
}

/// What a set of switches that do the same job would each have.
struct UplinkNorm {
  std::vector<std::uint32_t> peers;
  std::size_t uplinks = 0;
  std::size_t others = 0;
  std::map<std::uint32_t, Tally<std::uint16_t>> cables_to;
  Tally<std::uint16_t> port_numbers;
  std::map<std::uint16_t, std::string> port_words;
};

UplinkNorm norm_of(const Survey& survey, const std::vector<std::uint32_t>& peers) {
  UplinkNorm norm{.peers = peers};
  Tally<std::size_t> counts;
  std::map<std::size_t, Tally<std::size_t>> others;
  for (const std::uint32_t own : peers) {
    const Uplinks uplinks = uplinks_of(survey, own);
    counts.add(uplinks.working);
    others[uplinks.working].add(uplinks.others);
    for (const Cable& cable : survey.wiring[own].cables) {
      if (!leads_up(survey, own, cable.peer)) continue;
      norm.port_numbers.add(cable.port);
      norm.port_words.try_emplace(cable.port, port_word(survey.wiring[own].port_names, cable.port));
    }
    for (const Bundle& bundle : survey.wiring[own].bundles) {
      if (leads_up(survey, own, bundle.peer)) norm.cables_to[bundle.peer].add(bundle.working);
    }
  }
  // Cables get lost far more often than added, so a fair minority with more sets the norm.
  norm.uplinks = counts.winner();
  for (const auto& [count, holders] : counts.votes()) {
    if (holders > 1 && is_fair_share(holders, peers.size()))
      norm.uplinks = std::max(norm.uplinks, count);
  }
  norm.others = others[norm.uplinks].winner();
  return norm;
}

/// A switch with far fewer uplinks, evenly spread, and as much less below it was built that way.
bool is_smaller_by_design(const Uplinks& own, const UplinkNorm& norm) {
  return own.even && norm.uplinks - own.working > 1 &&
         is_fair_share(norm.uplinks - own.working, norm.uplinks) &&
         own.others * norm.uplinks <= norm.others * own.working;
}

/// The switches above to which it has fewer cables than its peers, and how many fewer.
std::map<std::uint32_t, std::size_t> underserved_switches(const Survey& survey, std::uint32_t own,
                                                          const UplinkNorm& norm) {
  std::map<std::uint32_t, std::size_t> lacking;
  const auto& bundles = survey.wiring[own].bundles;
  for (const auto& [upper, cables] : norm.cables_to) {
    const auto bundle = std::ranges::find(bundles, upper, &Bundle::peer);
    const std::size_t working = bundle == bundles.end() ? 0 : bundle->working;
    if (is_half_or_more(cables.total(), norm.peers.size()) && working < cables.winner()) {
      lacking[upper] = cables.winner() - working;
    }
  }
  return lacking;
}

/// The port numbers that its peers use for uplinks, and on which it has no working link.
std::vector<std::uint16_t> idle_uplink_ports(const WiredSwitch& one, const UplinkNorm& norm) {
  std::vector<std::uint16_t> idle;
  for (const auto& [number, users] : norm.port_numbers.votes()) {
    const Cable* cable = one.cable_at(number);
    if (is_half_or_more(users, norm.peers.size()) && (cable == nullptr || !cable->working))
      idle.push_back(number);
  }
  return idle;
}

void judge_uplinks(const Survey& survey, std::uint32_t own, const UplinkNorm& norm, bool alone,
                   Findings& findings) {
  const Uplinks uplinks = uplinks_of(survey, own);
  if (uplinks.working >= norm.uplinks || is_smaller_by_design(uplinks, norm)) return;
  // Switches under other uppers set the norm only for one that has as much below it.
  if (alone && uplinks.even && uplinks.others < norm.others) return;
  Finding finding{.kind = FindingKind::LostUplinks, .switch_name = survey.wiring[own].name};
  finding.message = fmt::format("{} has {} of {} uplinks; reseat or replace the cables",
                                finding.switch_name, uplinks.working, norm.uplinks);
  std::vector<std::uint16_t> idle = idle_uplink_ports(survey.wiring[own], norm);
  if (idle.size() != norm.uplinks - uplinks.working) idle.clear();
  if (!idle.empty()) finding.port = idle.front();
  finding.cables = pair_lost_cables(survey.wiring, own, norm.peers, idle,
                                    underserved_switches(survey, own, norm));
  finding.message += lost_cables_text(finding.cables, norm.port_words);
  findings.push_back(std::move(finding));
}

/// Switches under the same upper switches are peers. If an upper one is gone, they all lack the
/// same cables, and none is blamed.
void report_tier(const Survey& survey, const std::vector<std::uint32_t>& members,
                 Findings& findings) {
  const Clusters clusters = cluster_by_overlap(
      collect(members, [&](std::uint32_t own) { return uppers_of(survey, own); }));
  std::map<std::uint32_t, std::vector<std::uint32_t>> peer_sets;
  for (std::size_t i = 0; i < members.size(); ++i) {
    peer_sets[clusters.labels[i]].push_back(members[i]);
  }
  UplinkNorm of_tier;
  for (const auto& [label, peers] : peer_sets) {
    const bool alone = peers.size() == 1 || label == kNone;
    if (alone && of_tier.peers.empty()) of_tier = norm_of(survey, members);
    const UplinkNorm norm = alone ? of_tier : norm_of(survey, peers);
    for (const std::uint32_t own : peers) judge_uplinks(survey, own, norm, alone, findings);
  }
}

/// Without a previous map, a missing spine shows only where a pod's other rails have more.
void report_short_blocks(const Survey& survey, Findings& findings) {
  Tally<std::uint32_t> spines;
  for (std::uint32_t i = 0; i < survey.wiring.size(); ++i) {
    if (survey.tiers.of[i] == kSpine) spines.add(survey.tiers.block[i]);
  }
  std::map<std::uint32_t, std::size_t> narrow_ports;
  for (const Host& host : survey.hosts) {
    for (const HostPort& port : host.ports) {
      if (port.on_fabric() && host.width < survey.tiers.form[port.leaf].width)
        ++narrow_ports[survey.tiers.block[port.leaf]];
    }
  }
  std::map<std::uint32_t, std::map<std::uint32_t, std::vector<std::string>>> leaves_by_pod;
  for (const HostGroup& group : survey.groups) {
    for (const std::uint32_t leaf : to_id_set(group.leaves)) {
      if (leaf == kNone || group.guest || survey.tiers.is_minor(leaf) ||
          !survey.wiring[leaf].has_known_uplinks() || spines.count(survey.tiers.block[leaf]) == 0)
        continue;
      leaves_by_pod[group.pod][survey.tiers.block[leaf]].push_back(survey.wiring[leaf].name);
    }
  }
  for (const auto& [pod, blocks] : leaves_by_pod) {
    for (const auto& [block, leaves] : blocks) {
      // A rail that nodes of other types use too may have more spines by design.
      Tally<std::size_t> sizes;
      for (const auto& other : blocks) {
        if (narrow_ports[other.first] <= narrow_ports[block]) sizes.add(spines.count(other.first));
      }
      const std::size_t size = spines.count(block);
      if (size >= sizes.winner() || leaves.size() < 2) continue;
      findings.push_back(
          {.kind = FindingKind::MissingSwitch,
           .message = fmt::format("{} have {} spines where the other rails of pod {} have {}; "
                                  "check the power of the switches that their idle uplinks lead to",
                                  brief_list(leaves), size, pod, sizes.winner())});
    }
  }
}

void report_lost_switches(const Survey& survey, Findings& findings) {
  const std::vector<Switch> lost = lost_switches(survey);
  for (const Switch& one : lost) {
    findings.push_back({.kind = FindingKind::MissingSwitch,
                        .message = fmt::format("{} of tier {} has left the fabric; check its power",
                                               one.name, one.tier),
                        .switch_name = one.name});
  }
  if (lost.empty()) report_short_blocks(survey, findings);
}

/// A director with a few cables less to the tier above than its peers. Far fewer are a design.
void report_directors(const Survey& survey, const std::vector<std::uint32_t>& chips,
                      Findings& findings) {
  std::map<std::uint32_t, std::size_t> cables;
  for (const std::uint32_t chip : chips) {
    for (const Bundle& bundle : survey.wiring[chip].bundles) {
      if (!is_above(survey, chip, bundle.peer) || leads_up(survey, chip, bundle.peer)) continue;
      cables[survey.wiring[chip].chassis] += bundle.working;
    }
  }
  Tally<std::size_t> counts;
  for (const auto& entry : cables) counts.add(entry.second);
  for (const auto& [chassis, count] : cables) {
    if (count >= counts.winner() || is_fair_share(counts.winner() - count, counts.winner()))
      continue;
    const std::string& name = survey.wiring[chassis].name;
    findings.push_back(
        {.kind = FindingKind::LostUplinks,
         .message = fmt::format(
             "the director with the chip {} has {} of {} uplinks; reseat or replace the cables",
             name, count, counts.winner()),
         .switch_name = name});
  }
}

Finding miscabled_uplink(const Survey& survey, const StrayUplink& stray) {
  const WiredSwitch& leaf = survey.wiring[stray.leaf];
  const Cable& cable = *std::ranges::find(leaf.cables, stray.spine, &Cable::peer);
  return {.kind = FindingKind::MiscabledUplink,
          .message = fmt::format("{} goes to {}, a spine of another pod or rail; "
                                 "move it to one of this leaf's own spines",
                                 leaf_port_label(leaf, cable.port),
                                 leaf_port_label(survey.wiring[stray.spine], cable.peer_port)),
          .switch_name = leaf.name,
          .port = cable.port};
}

}  // namespace

void report_uplinks(const Survey& survey, const IdSet& inactive, Findings& findings) {
  if (survey.wiring.source() > Source::Links) return;
  report_lost_switches(survey, findings);
  const Tiers& tiers = survey.tiers;
  if (inactive.empty()) report_torus_gaps(survey, findings);
  using Job = std::tuple<std::uint32_t, std::uint8_t, std::uint32_t>;
  std::map<Job, std::vector<std::uint32_t>> peers;
  std::map<Job, std::vector<std::uint32_t>> chips;
  for (std::uint32_t i = 0; i < survey.wiring.size(); ++i) {
    const WiredSwitch& one = survey.wiring[i];
    if (tiers.of[i] == 0 || tiers.of[i] >= tiers.form[i].tiers || !tiers.form[i].layered) continue;
    if (!one.has_known_uplinks() || one.stale || tiers.spare[i] || contains(inactive, one.subnet))
      continue;
    // Where tables are lacking, a core may seem to join nothing.
    const auto is_unmapped = [&](const Bundle& bundle) {
      return tiers.of[bundle.peer] == 0 || tiers.spare[bundle.peer];
    };
    if (one.open && std::ranges::any_of(one.bundles, is_unmapped)) continue;
    const Job job{one.subnet, tiers.of[i], tiers.width[i]};
    if (one.chassis != kNone) chips[job].push_back(i);
    if (one.chassis == kNone || !uppers_of(survey, i).empty()) peers[job].push_back(i);
  }
  for (const auto& entry : peers) report_tier(survey, entry.second, findings);
  for (const auto& entry : chips) report_directors(survey, entry.second, findings);
  for (const StrayUplink& stray : tiers.strays) {
    if (!survey.wiring[stray.leaf].stale) findings.push_back(miscabled_uplink(survey, stray));
  }
}

}  // namespace railyard::inference
