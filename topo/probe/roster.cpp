#include "topo/probe/roster.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>

#include "topo/base/strings.h"

namespace railyard {
namespace {

RosterEntry read_entry(const Json::Value& node, int rank, std::uint32_t position) {
  const Json::Value& port = node["ports"][position];
  const bool down = port["down"].asBool();
  return {.rank = rank,
          .position = position,
          .report = {.node = node["node"].asString(),
                     .hca = port["hca"].asString(),
                     .hca_port = static_cast<std::uint16_t>(port["port"].asUInt()),
                     .rail = port["rail"].asString(),
                     .group = node["group"].asString(),
                     .verdict = down ? Verdict::Down : Verdict::Inconclusive,
                     .doubt = down ? Doubt::None : Doubt::NotTested,
                     .link_gbps = port["gbps"].asDouble(),
                     .note = port["note"].asString(),
                     .pcie_gbps = port["pcie"].asDouble(),
                     .memory = static_cast<Memory>(port["memory"].asInt()),
                     .gpu = port["gpu"].asString(),
                     .why_no_gpu = port["no_gpu"].asString()},
          .network = port["network"].asString(),
          .guessed = port["guessed"].asBool(),
          .unbound = port["unbound"].asBool()};
}

RosterEntry node_without_ports(const Json::Value& node, int rank) {
  return {.rank = rank,
          .report = {.node = node["node"].asString(),
                     .doubt = Doubt::NotTested,
                     .note = "no verbs device to test; check the driver, /dev/infiniband, "
                             "ibv_devinfo and NCCL_IB_HCA"}};
}

void name_local_rails(std::vector<RosterEntry>& entries) {
  std::map<std::string, int> ports_on;
  for (const RosterEntry& entry : entries) ++ports_on[entry.network];
  for (RosterEntry& entry : entries) {
    if (entry.report.hca.empty()) continue;
    entry.may_be_apart = ports_on[entry.network] == 1 || entry.network.empty();
    entry.report.rail = entry.may_be_apart ? "routed" : entry.network;
  }
}

// A guess at a port's rail could pair it with a port that it is not meant to reach.
void set_aside_unnamed(std::vector<RosterEntry>& entries) {
  for (RosterEntry& entry : entries) {
    PortReport& port = entry.report;
    if (port.hca.empty() || !port.rail.empty()) continue;
    port.verdict = Verdict::Inconclusive;
    port.doubt = Doubt::NotTested;
    port.memory = Memory::Unknown;
    port.note =
        "not tested, because its node does not know which rail it is on; "
        "`railyard hints` there says why";
  }
}

// A network names the rails only where each node has at most one port on it, and where it is not
// one node's private link to a router.
void name_job_rails(std::vector<RosterEntry>& entries) {
  std::map<std::string, std::set<int>> ranks_on;
  std::set<std::string> crowded = {""};
  for (const RosterEntry& entry : entries) {
    if (!ranks_on[entry.network].insert(entry.rank).second) crowded.insert(entry.network);
  }
  for (RosterEntry& entry : entries) {
    if (entry.report.hca.empty()) continue;
    const bool by_network = !crowded.contains(entry.network) && ranks_on[entry.network].size() > 1;
    entry.report.rail = by_network ? entry.network : fmt::format("port{}", entry.position);
  }
}

// Such as the second port of every card, which nobody has cabled.
void drop_unused_rails(std::vector<RosterEntry>& entries) {
  std::set<std::string> used;
  for (const RosterEntry& entry : entries) {
    if (!entry.guessed || entry.report.verdict != Verdict::Down) used.insert(entry.report.rail);
  }
  if (used.empty()) return;
  std::erase_if(entries, [&](const auto& entry) { return !used.contains(entry.report.rail); });
}

std::vector<std::string> distinct(std::span<const RosterEntry> entries,
                                  std::string PortReport::*field) {
  std::set<std::string> unique;
  for (const RosterEntry& entry : entries) unique.insert(entry.report.*field);
  std::vector<std::string> names(unique.begin(), unique.end());
  std::ranges::stable_sort(names, natural_less);
  return names;
}

std::string_view symptom_text(TrialGrade symptom) {
  if (symptom == TrialGrade::Slow) return "slow";
  return symptom == TrialGrade::Corrupt ? "the bytes that arrive are wrong" : "nothing arrives";
}

std::string note_for(const PortVerdict& verdict) {
  const std::string_view seen = symptom_text(verdict.symptom);
  switch (verdict.doubt) {
    case Doubt::None:
      if (verdict.verdict == Verdict::Ok) return "";
      return fmt::format(
          "{}, also in retests with sound partners",
          verdict.symptom == TrialGrade::Slow ? "far below its peers or its link rate" : seen);
    case Doubt::NoPartner:
      return "no other working port on its rail to test it with";
    case Doubt::NotTested:
      return "not tested";
    case Doubt::EitherEnd:
      return fmt::format("{}; with only two ports, cannot tell which is at fault", seen);
    case Doubt::WholeRail:
      return fmt::format("{} for every pair on its rail; suspect a switch or a setting", seen);
    case Doubt::PortOrUplink:
      return fmt::format("{}; cannot tell the port from its group's uplinks", seen);
    case Doubt::Unconfirmed:
      return fmt::format("{}, but retests did not confirm it", seen);
  }
  return "";
}

PortReport judged(const RosterEntry& entry, const PortVerdict& verdict) {
  PortReport report = entry.report;
  if (entry.may_be_apart && verdict.symptom == TrialGrade::Dead) {
    report.doubt = Doubt::NoPartner;
    report.note = "alone on its network, and it reaches no other port here; probe it in a job";
    return report;
  }
  report.verdict = verdict.verdict;
  report.doubt = verdict.doubt;
  report.gbps = verdict.gbps;
  report.latency_us = verdict.latency_us;
  report.note = note_for(verdict);
  return report;
}

// For a port that failed while GPU memory was in use, at its own end or at its partners'.
PortReport judged_again(const RosterEntry& entry, const PortVerdict& first,
                        const PortVerdict& with_host) {
  const bool gpu_path = !entry.report.gpu.empty() && with_host.verdict == Verdict::Ok;
  PortReport report = judged(entry, gpu_path ? first : with_host);
  if (gpu_path) {
    report.gpu_path = true;
    report.note = fmt::format(
        "{} with GPU memory only, so the cable is sound; check ACS, the IOMMU and the PCIe links "
        "between it and GPU {}{}",
        symptom_text(first.symptom), report.gpu,
        first.doubt == Doubt::None ? "" : ", and the same at its partners");
  } else if (!report.gpu.empty()) {
    report.memory = Memory::Host;
    report.gpu.clear();
    report.why_no_gpu = "it failed with GPU memory too";
  }
  return report;
}

void note_uneven_ports(std::span<const Measurement> measurements, ProbeReport& report) {
  std::set<std::uint32_t> uneven;
  for (const Measurement& one : measurements) {
    if (one.uneven) uneven.insert({one.pair.a, one.pair.b});
  }
  for (const std::uint32_t port : uneven) {
    if (!failed_a_test(report.ports[port])) continue;
    report.ports[port].note += "; only some queue pairs fail, as over a bond with a sick member";
  }
}

}  // namespace

Json::Value introduction(const std::string& node, const std::string& group,
                         std::span<const ChosenPort> ports) {
  Json::Value json;
  json["node"] = node;
  json["group"] = group;
  for (const auto& [port, rail, guessed] : ports) {
    Json::Value& entry = json["ports"].append(Json::objectValue);
    entry["hca"] = port.hca;
    entry["port"] = port.number;
    entry["rail"] = rail;
    entry["network"] = port.network;
    entry["gbps"] = port.link_gbps;
    if (port.host.pcie_gbps > 0) entry["pcie"] = port.host.pcie_gbps;
    if (NumaBinding(port.host).refused()) entry["unbound"] = true;
    entry["memory"] = static_cast<int>(port.memory);
    if (port.memory == Memory::Host) entry["no_gpu"] = port.why_no_gpu;
    if (port.gpu && port.memory != Memory::Unknown) entry["gpu"] = port.gpu->bus_id;
    if (guessed) entry["guessed"] = true;
    if (!port.obstacle.empty()) entry["note"] = port.obstacle;
    if (!port.down()) continue;
    entry["down"] = true;
    entry["note"] = fmt::format("its link is {}", ibv_port_state_str(port.attributes.state));
  }
  return json;
}

ProbeRoster::ProbeRoster(std::span<const Json::Value> introductions, bool local) {
  std::set<std::string> nodes;
  for (int rank = 0; rank < std::ssize(introductions); ++rank) {
    const Json::Value& node = introductions[rank];
    if (!nodes.insert(node["node"].asString()).second) continue;
    if (node["ports"].empty()) entries_.push_back(node_without_ports(node, rank));
    for (std::uint32_t position = 0; position < node["ports"].size(); ++position) {
      entries_.push_back(read_entry(node, rank, position));
    }
  }
  const auto has_rail = [](const RosterEntry& entry) { return !entry.report.rail.empty(); };
  if (local) {
    name_local_rails(entries_);
  } else if (std::ranges::any_of(entries_, has_rail)) {
    set_aside_unnamed(entries_);
  } else {
    name_job_rails(entries_);
    drop_unused_rails(entries_);
  }
  rails_ = distinct(entries_, &PortReport::rail);
  groups_ = distinct(entries_, &PortReport::group);
  const auto number = [](const std::vector<std::string>& names, const std::string& name) {
    return static_cast<std::uint32_t>(std::ranges::find(names, name) - names.begin());
  };
  for (const RosterEntry& entry : entries_) {
    const PortReport& port = entry.report;
    ports_.push_back({number(rails_, port.rail), number(groups_, port.group), port.link_gbps,
                      port.note.empty(), port.pcie_gbps, entry.unbound});
  }
}

ProbeReport ProbeRoster::report(std::span<const Measurement> measurements, const SlowRule& rule,
                                std::span<const Measurement> with_host) const {
  const std::span<const Measurement> cables = with_host.empty() ? measurements : with_host;
  const ProbeEvidence evidence(ports_, cables, rule);
  const std::vector<PortVerdict> last = judge_ports(evidence);
  const std::vector<PortVerdict> first =
      with_host.empty() ? last : judge_ports(ProbeEvidence(ports_, measurements, rule));
  ProbeReport report;
  for (std::size_t i = 0; i < entries_.size(); ++i) {
    PortReport port = ports_[i].testable ? judged(entries_[i], first[i]) : entries_[i].report;
    if (failed_a_test(port) && !with_host.empty())
      port = judged_again(entries_[i], first[i], last[i]);
    report.ports.push_back(std::move(port));
  }
  note_uneven_ports(cables, report);
  for (const UplinkVerdict& found : judge_uplinks(evidence)) {
    UplinkReport uplink{.rail = rails_[found.rail], .verdict = found.verdict};
    for (const std::uint32_t group : found.groups) uplink.groups.push_back(groups_[group]);
    report.uplinks.push_back(std::move(uplink));
  }
  return report;
}

}  // namespace railyard
