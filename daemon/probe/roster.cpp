#include "daemon/probe/roster.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "topo/base/error.h"
#include "topo/base/strings.h"

namespace railyard {
namespace {

PortWish parse_device(std::string_view text) {
  const std::size_t colon = text.find(':');
  if (colon == text.npos) return {.hca = std::string(text)};
  const auto number = parse_number<std::uint8_t>(text.substr(colon + 1));
  if (colon == 0 || !number || *number == 0) {
    throw InputError(
        fmt::format("'{}' is not a device such as mlx5_0 or mlx5_0:1", printable(text)));
  }
  return {.hca = std::string(text.substr(0, colon)), .number = *number};
}

std::vector<PortWish> wishes_for_node(std::span<const std::string> ports, const std::string& node) {
  std::vector<PortWish> wishes;
  for (const std::string& port : ports) {
    const std::vector<std::string_view> fields = split(port, ",");
    const auto guid = fields.size() == 4 ? parse_guid(fields[3]) : Guid{};
    if (fields.size() < 3 || fields.size() > 4 || !guid) {
      throw InputError(
          fmt::format("--port '{}': expected NODE,RAIL,HCA[:PORT][,GUID]", printable(port)));
    }
    if (fields[0] != node) continue;
    PortWish& wish = wishes.emplace_back(parse_device(fields[2]));
    wish.rail = fields[1];
    wish.guid = *guid;
  }
  return wishes;
}

// As NCCL reads it: a leading ^ excludes, a leading = makes names exact, and no names match all.
bool nccl_would_use(const VerbsPort& port, std::string_view filter) {
  const bool excluding = filter.starts_with('^');
  filter.remove_prefix(excluding ? 1 : 0);
  const bool exact = filter.starts_with('=');
  const std::vector<std::string_view> entries = split(filter.substr(exact ? 1 : 0), ",");
  const auto matches = [&](std::string_view entry) {
    const std::vector<std::string_view> fields = split(entry, ":");
    if (fields.empty() || !(exact ? port.hca == fields[0] : port.hca.starts_with(fields[0]))) {
      return false;
    }
    return fields.size() == 1 || parse_number<int>(fields[1]) == port.number;
  };
  return (entries.empty() || std::ranges::any_of(entries, matches)) != excluding;
}

std::vector<ChosenPort> guess_ports(std::span<const VerbsPort> present, std::string_view filter) {
  std::vector<ChosenPort> chosen;
  bool infiniband = false;
  for (const VerbsPort& port : present) {
    if (!nccl_would_use(port, filter)) continue;
    chosen.push_back({.port = port, .guessed = true});
    infiniband |= port.infiniband() && port.attributes.state == IBV_PORT_ACTIVE;
  }
  if (infiniband) std::erase_if(chosen, [](const auto& one) { return !one.port.infiniband(); });
  return chosen;
}

void grant(const PortWish& wish, std::span<const VerbsPort> present,
           std::vector<ChosenPort>& chosen) {
  const bool by_guid =
      wish.guid != Guid{} && std::ranges::count(present, wish.guid, &VerbsPort::guid) > 0;
  bool found = false;
  for (const VerbsPort& port : present) {
    const bool named = port.hca == wish.hca && (wish.number == 0 || wish.number == port.number);
    if (!(by_guid ? port.guid == wish.guid : named)) continue;
    found = true;
    const auto same = [&](const ChosenPort& one) {
      return one.port.hca == port.hca && one.port.number == port.number;
    };
    if (std::ranges::none_of(chosen, same)) chosen.push_back({port, wish.rail});
  }
  if (found) return;
  const VerbsPort missing{.hca = wish.hca,
                          .number = static_cast<std::uint8_t>(std::max(wish.number, 1U)),
                          .obstacle = "no such verbs device or port here; see ibv_devinfo"};
  chosen.push_back({missing, wish.rail});
}

// `pairs` number the GPUs as the inventory does. Without it, they are taken to be in CUDA's order.
std::string_view paired_port(std::span<const std::string_view> pairs, const Inventory& inventory,
                             const CudaDevice& gpu, std::size_t ordinal) {
  const auto known = std::ranges::find(inventory.gpus, gpu.bus_id, &Gpu::bus_id);
  const std::string number = fmt::format("{}=", known - inventory.gpus.begin());
  for (std::size_t i = 0; i < pairs.size(); ++i) {
    const bool own = known == inventory.gpus.end() ? i == ordinal : pairs[i].starts_with(number);
    if (own) return pairs[i].substr(pairs[i].find('=') + 1);
  }
  return {};
}

PciDistance distance_between(const Inventory& inventory, const CudaDevice& gpu, const Hca* hca) {
  const auto known = std::ranges::find(inventory.gpus, gpu.bus_id, &Gpu::bus_id);
  if (hca == nullptr || hca->bus_id.empty() || known == inventory.gpus.end())
    return PciDistance::PIX;
  return known->distances.at(hca - inventory.hcas.data());
}

}  // namespace

std::vector<PortWish> parse_port_wishes(std::string_view hcas, std::string_view rails) {
  // So that a value of NCCL_IB_HCA can be pasted in.
  if (hcas.starts_with('=')) hcas.remove_prefix(1);
  std::vector<PortWish> wishes;
  for (const std::string_view hca : split(hcas, ", \t\r\n")) wishes.push_back(parse_device(hca));
  const std::vector<std::string_view> names = split(rails, ",");
  if (names.size() != wishes.size()) return wishes;
  for (std::size_t i = 0; i < names.size(); ++i) wishes[i].rail = names[i];
  return wishes;
}

std::vector<PortWish> port_wishes(const ProbeOptions& options, const std::string& node) {
  if (!options.ports.empty()) return wishes_for_node(options.ports, node);
  if (!options.hcas.empty()) return parse_port_wishes(options.hcas);
  return parse_port_wishes(variable("RAILYARD_HCAS"), variable("RAILYARD_RAILS"));
}

std::vector<ChosenPort> choose_ports(std::span<const VerbsPort> present,
                                     std::span<const PortWish> wishes,
                                     std::string_view nccl_filter) {
  if (wishes.empty()) return guess_ports(present, nccl_filter);
  std::vector<ChosenPort> chosen;
  for (const PortWish& wish : wishes) grant(wish, present, chosen);
  return chosen;
}

void choose_gpus(std::span<ChosenPort> chosen, std::span<const CudaDevice> gpus,
                 const Inventory& inventory, std::string_view gpu_hcas) {
  const std::vector<std::string_view> pairs = split(gpu_hcas, ",");
  std::vector<int> uses(gpus.size());
  for (auto& [port, rail, guessed] : chosen) {
    const auto listed = std::ranges::find(inventory.hcas, port.hca, &Hca::name);
    const Hca* hca = listed == inventory.hcas.end() ? nullptr : &*listed;
    const std::string name = fmt::format("{}:{}", port.hca, port.number);
    std::vector<std::tuple<PciDistance, bool, int, std::size_t>> near;
    for (std::size_t i = 0; i < gpus.size(); ++i) {
      const PciDistance distance = distance_between(inventory, gpus[i], hca);
      if (distance > (gpus[i].coherent ? port.path.coherent_gpu_reach : port.path.gpu_reach))
        continue;
      near.emplace_back(distance, paired_port(pairs, inventory, gpus[i], i) != name, uses[i], i);
    }
    if (near.empty()) {
      port.why_no_gpu = "no GPU of the job is near enough for NCCL to use GPUDirect";
      continue;
    }
    const std::size_t best = std::get<std::size_t>(std::ranges::min(near));
    ++uses[best];
    port.gpu = gpus[best];
    port.data_direct = hca != nullptr && hca->data_direct_confirmed;
  }
}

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
