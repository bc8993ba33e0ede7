#include "topo/history/recurrence.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "topo/model/map_queries.h"
#include "topo/store/job_note.h"

namespace railyard {
namespace {

constexpr std::size_t kMostDatesInWords = 5;

/// What a finding may be the fault of. An Absence is a whole node's, and may be a mere reboot.
enum class Blame : std::uint8_t { Nothing, Cable, Node, Absence, Surroundings };

Blame blame_of(const Finding& finding) {
  const bool located = finding.port || !finding.hca.empty();
  switch (finding.kind) {
    case FindingKind::MissingRail:
    case FindingKind::InactiveRail:
    case FindingKind::AbsentNode:
    case FindingKind::SlowLink:
    case FindingKind::LostUplinks:
    case FindingKind::LinkErrors:
    case FindingKind::FlappingLink:
    case FindingKind::ProbeSlow:
    case FindingKind::ProbeDead:
    case FindingKind::ProbeDown:
      if (located) return Blame::Cable;
      return finding.node.empty() ? Blame::Surroundings : Blame::Absence;
    case FindingKind::NvlinkDegraded:
    case FindingKind::NvlinkUnhealthy:
    case FindingKind::PcieLinkDegraded:
      return Blame::Node;
    // Every tray is unregistered as it boots.
    case FindingKind::NvlinkUnregistered:
    case FindingKind::MissingLeaf:
    case FindingKind::MissingSwitch:
    case FindingKind::MissingSubnet:
    case FindingKind::InactiveSubnet:
    case FindingKind::MarkedPort:
      return Blame::Surroundings;
    default:
      return Blame::Nothing;
  }
}

/// A cable, or a whole node. A node's cable is known by its HCA if that has a name, since a missing
/// one may not say where it led.
struct Part {
  std::string node;
  std::string hca;
  std::string switch_name;
  std::optional<std::uint16_t> port;
  auto operator<=>(const Part&) const = default;  // NOLINT(modernize-use-nullptr)

  bool is_node() const { return *this == Part{node}; }
};

Part part_of(const Finding& place) {
  if (blame_of(place) == Blame::Node) return {place.node};
  if (!place.node.empty() && !place.hca.empty()) return {place.node, place.hca};
  return {place.node, "", place.switch_name, place.port};
}

struct Episode {
  /// As locations_of gives it.
  Finding place;
  std::int64_t begin = 0;
  std::int64_t end = 0;
  bool sudden = false;
  Circumstance circumstance = Circumstance::Unknown;

  bool begins_before_end_of(const Episode& other) const {
    return begin < other.end || (begin == other.end && !sudden);
  }
  bool overlaps(const Episode& other) const {
    return begin == other.begin ||
           (begins_before_end_of(other) && other.begins_before_end_of(*this));
  }
};

using Episodes = std::vector<Episode>;

/// Makes one of each unbroken run.
void join_runs(Episodes& episodes) {
  std::ranges::stable_sort(episodes, {}, &Episode::begin);
  Episodes runs;
  for (Episode& each : episodes) {
    if (!runs.empty() && each.begins_before_end_of(runs.back())) {
      runs.back().end = std::max(runs.back().end, each.end);
    } else {
      runs.push_back(std::move(each));
    }
  }
  episodes = std::move(runs);
}

/// The episodes of a log, and which of them have a cause beyond their own part.
class Evidence {
 public:
  Evidence(const RailMap& map, const NodeIndex& nodes, const FaultLog& log)
      : map_(map), nodes_(nodes) {
    for (const FaultRecord& fault : log) add(fault);
    for (auto& [part, episodes] : parts_) {
      join_runs(episodes);
      for (const Episode& each : episodes) {
        for (const std::string& name : neighbors_of(each.place))
          peers_[name].emplace(each.begin, &each);
      }
    }
  }

  /// For each part, the episodes that count against it.
  std::map<Part, Episodes> records(std::span<const Repair> repairs, std::int64_t now) const {
    std::map<Part, Episodes> records;
    for (const auto& [part, episodes] : parts_) {
      Episodes own;
      for (const Episode& each : episodes) {
        const auto ends_it = [&](const Repair& repair) {
          return each.begin <= repair.remark.at && repair.covers(each.place);
        };
        if (each.circumstance == Circumstance::Maintenance || each.begin <= now - kRecordSeconds ||
            std::ranges::any_of(repairs, ends_it) || has_shared_cause(each))
          continue;
        const bool alone = part.node.empty() || failing_together(each, part.node) <= 1;
        (alone ? own : records[{part.node}]).push_back(each);
      }
      if (own.empty()) continue;
      const bool stands = part.node.empty() || own.size() >= kEpisodesToConvict;
      std::ranges::move(own, std::back_inserter(records[stands ? part : Part{part.node}]));
    }
    for (auto& [part, episodes] : records) join_runs(episodes);
    return records;
  }

 private:
  /// Neighbors that no node or switch is named after.
  static constexpr const char* kSubnets = "\nsubnets";
  static constexpr const char* kPower = "\npower";

  void add(const FaultRecord& fault) {
    const Blame blame = blame_of(fault.finding);
    if (blame == Blame::Nothing) return;
    for (const Finding& place : locations_of(fault.finding)) {
      const Episode episode{place, fault.first_seen, fault.end(), fault.sudden, fault.circumstance};
      // Admins empty a node before they reboot it.
      const bool crashed = blame == Blame::Absence && fault.circumstance == Circumstance::Jobs;
      if (blame == Blame::Cable || blame == Blame::Node || crashed)
        parts_[part_of(place)].push_back(episode);
      if (place.kind == FindingKind::MissingSubnet || place.kind == FindingKind::InactiveSubnet) {
        causes_[kSubnets].push_back(episode);
      } else if (blame == Blame::Absence || blame == Blame::Surroundings) {
        causes_[place.node.empty() ? place.switch_name : place.node].push_back(episode);
      }
    }
  }

  /// The names of what else could be at fault.
  std::vector<std::string> neighbors_of(const Finding& place) const {
    if (blame_of(place) == Blame::Absence) return {kPower};
    std::vector<std::string> names{place.node, place.switch_name};
    for (const LostCable& cable : place.cables) names.push_back(cable.peer);
    if (place.kind == FindingKind::InactiveRail) names.emplace_back(kSubnets);
    if (const auto node = nodes_.find(place.node); node && blame_of(place) == Blame::Node) {
      if (const auto domain = map_.at(*node).domain) names.push_back(map_.at(*domain).name);
    }
    std::erase(names, "");
    return names;
  }

  /// The parts at that neighbor, the episode's own included, up to kLeastFailingTogether.
  std::size_t failing_together(const Episode& episode, const std::string& name) const {
    const auto peers = peers_.find(name);
    if (peers == peers_.end()) return 0;
    std::set<Part> parts;
    const auto end = peers->second.upper_bound(episode.begin + kTogetherSeconds);
    for (auto peer = peers->second.lower_bound(episode.begin - kTogetherSeconds);
         peer != end && parts.size() < kLeastFailingTogether; ++peer) {
      if (episode.overlaps(*peer->second)) parts.insert(part_of(peer->second->place));
    }
    return parts.size();
  }

  bool has_shared_cause(const Episode& episode) const {
    const auto fails_with_many = [&](const std::string& name) {
      // Both ports of a node that has only two are as many as can be.
      const std::optional<NodeId> node = nodes_.find(name);
      const std::size_t ports = node ? map_.at(*node).ports.size() : kLeastFailingTogether;
      return failing_together(episode, name) >=
             std::clamp<std::size_t>(ports, 2, kLeastFailingTogether);
    };
    const auto brings_it_about = [&](const Episode& cause) {
      if (!episode.overlaps(cause)) return false;
      if (cause.place.kind == FindingKind::MarkedPort) {
        return part_of(cause.place) == part_of(episode.place) && episode.begin > cause.begin;
      }
      // One that lasts for weeks does not explain all that fails meanwhile.
      return std::abs(episode.begin - cause.begin) <= kTogetherSeconds ||
             std::abs(cause.end - episode.begin) <= kTogetherSeconds;
    };
    const auto has_cause = [&](const std::string& name) {
      const auto causes = causes_.find(name);
      return causes != causes_.end() && std::ranges::any_of(causes->second, brings_it_about);
    };
    const std::vector<std::string> names = neighbors_of(episode.place);
    return std::ranges::any_of(names, fails_with_many) || std::ranges::any_of(names, has_cause) ||
           has_cause(kSubnets);
  }

  const RailMap& map_;
  const NodeIndex& nodes_;
  std::map<Part, Episodes> parts_;
  /// Both are by a neighbor's name, and the first then by each episode's begin.
  std::map<std::string, std::multimap<std::int64_t, const Episode*>> peers_;
  std::map<std::string, Episodes> causes_;
};

/// `last` is where it last failed. Empty if the map no longer has the part.
std::optional<Finding> finding_between_episodes(const RailMap& map, const NodeIndex& nodes,
                                                const Part& part, const Finding& last) {
  const auto own = std::ranges::find(map.switches, last.switch_name, &Switch::name);
  if (part.node.empty() ? own == map.switches.end() : !nodes.find(part.node)) return std::nullopt;
  if (part.is_node()) {
    return Finding{FindingKind::RecurringFault,
                   fmt::format("{0} keeps having faults; check its power, HCAs and GPUs, then run "
                               "'railyard repaired {0}'",
                               part.node),
                   part.node};
  }
  Finding finding{
      FindingKind::RecurringFault, "", last.node, last.hca, last.switch_name, last.port};
  std::vector<std::string> ends;
  if (!last.node.empty()) ends.push_back(last.hca.empty() ? last.node : last.node + " " + last.hca);
  if (last.port && own != map.switches.end()) {
    ends.push_back(
        fmt::format("switch {} port {}", own->name, port_word(own->port_names, *last.port)));
  }
  finding.message =
      fmt::format("the cable at {} keeps failing; replace it, then run 'railyard repaired {}'",
                  fmt::join(ends, " and "), part.hca.empty() ? id_of(finding) : ends.front());
  return finding;
}

void add_record(Finding& finding, const Episodes& episodes) {
  if (!finding.episodes.empty()) return;
  std::vector<std::string> dates;
  for (const Episode& each : episodes) finding.episodes.push_back(each.begin);
  for (const Episode& each :
       std::span(episodes).last(std::min(episodes.size(), kMostDatesInWords))) {
    dates.push_back(to_utc_text(each.begin));
  }
  finding.message += fmt::format(
      "{}{} faults in {} days, {}at {}", kRecordLead, episodes.size(), kRecordSeconds / 86400,
      dates.size() < episodes.size() ? "the last " : "", fmt::join(dates, ", "));
}

/// For each part, the position of a finding for a fault that it has now. That of a node may be of
/// any cable without a record of its own.
std::map<Part, std::size_t> present_faults(const RailMap& map,
                                           const std::map<Part, Episodes>& records) {
  std::map<Part, std::size_t> present;
  for (std::size_t i = 0; i < map.findings.size(); ++i) {
    const Blame blame = blame_of(map.findings[i]);
    if (blame == Blame::Nothing || blame == Blame::Surroundings) continue;
    for (const Finding& place : locations_of(map.findings[i])) {
      const Part part = part_of(place);
      present.emplace(records.contains(part) ? part : Part{part.node}, i);
    }
  }
  return present;
}

}  // namespace

std::vector<Finding> locations_of(const Finding& finding) {
  const Finding place{finding.kind,        "",          finding.node, finding.hca,
                      finding.switch_name, finding.port};
  std::vector<Finding> places;
  for (const LostCable& cable : finding.cables) {
    if (!cable.port) continue;
    places.push_back(place);
    places.back().port = cable.port;
    places.back().cables = {cable};
  }
  return places.empty() ? std::vector{place} : places;
}

void report_recurring(RailMap& map, const FaultLog& log, std::span<const Repair> repairs,
                      std::int64_t now) {
  // The findings of a subnet that cannot be seen come from the last map.
  for (Finding& finding : map.findings) {
    finding.message.resize(finding.message_without_record().size());
    finding.episodes.clear();
  }
  if (log.size() < kEpisodesToConvict) return;
  const NodeIndex nodes(map);
  const std::map<Part, Episodes> records = Evidence(map, nodes, log).records(repairs, now);
  const std::map<Part, std::size_t> present = present_faults(map, records);
  for (const auto& [part, episodes] : records) {
    if (episodes.size() < kEpisodesToConvict) continue;
    if (const auto fault = present.find(part); fault != present.end()) {
      add_record(map.findings[fault->second], episodes);
    } else if (auto finding = finding_between_episodes(map, nodes, part, episodes.back().place)) {
      add_record(map.findings.emplace_back(std::move(*finding)), episodes);
    }
  }
}

}  // namespace railyard
