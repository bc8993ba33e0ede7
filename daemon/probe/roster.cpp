// Which ports a run of the probe tests, and with which GPUs' memory.
#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "daemon/probe/probe.h"
#include "topo/base/error.h"
#include "topo/base/strings.h"

namespace railyard {
namespace {

VerbsPort parse_device(std::string_view text) {
  const std::size_t colon = text.find(':');
  if (colon == text.npos) return {.hca = std::string(text), .number = 0};
  const auto number = parse_number<std::uint8_t>(text.substr(colon + 1));
  if (colon == 0 || !number || *number == 0) {
    throw InputError(
        fmt::format("'{}' is not a device such as mlx5_0 or mlx5_0:1", printable(text)));
  }
  return {.hca = std::string(text.substr(0, colon)), .number = *number};
}

std::vector<VerbsPort> wishes_for_node(std::span<const std::string> ports,
                                       const std::string& node) {
  std::vector<VerbsPort> wishes;
  for (const std::string& port : ports) {
    const std::vector<std::string_view> fields = split(port, ",");
    const auto guid = fields.size() == 4 ? parse_guid(fields[3]) : Guid{};
    if (fields.size() < 3 || fields.size() > 4 || !guid) {
      throw InputError(
          fmt::format("--port '{}': expected NODE,RAIL,HCA[:PORT][,GUID]", printable(port)));
    }
    if (fields[0] != node) continue;
    VerbsPort& wish = wishes.emplace_back(parse_device(fields[2]));
    wish.rail = fields[1];
    wish.guid = *guid;
  }
  return wishes;
}

std::vector<VerbsPort> guess_ports(std::span<const VerbsPort> present, std::string_view filter) {
  std::vector<VerbsPort> chosen;
  bool infiniband = false;
  for (const VerbsPort& port : present) {
    if (!nccl_admits(filter, port.name())) continue;
    chosen.emplace_back(port).guessed = true;
    infiniband |= port.infiniband() && port.attributes.state == IBV_PORT_ACTIVE;
  }
  if (infiniband) std::erase_if(chosen, [](const VerbsPort& port) { return !port.infiniband(); });
  return chosen;
}

void grant(const VerbsPort& wish, std::span<const VerbsPort> present,
           std::vector<VerbsPort>& chosen) {
  const bool by_guid =
      wish.guid != Guid{} && std::ranges::count(present, wish.guid, &VerbsPort::guid) > 0;
  bool found = false;
  for (const VerbsPort& port : present) {
    const bool named = port.hca == wish.hca && (wish.number == 0 || wish.number == port.number);
    if (!(by_guid ? port.guid == wish.guid : named)) continue;
    found = true;
    const auto same = [&](const VerbsPort& one) { return one.name() == port.name(); };
    if (std::ranges::none_of(chosen, same)) chosen.emplace_back(port).rail = wish.rail;
  }
  if (found) return;
  VerbsPort& missing = chosen.emplace_back(wish);
  missing.number = std::max<std::uint8_t>(wish.number, 1);
  missing.obstacle = "no such verbs device or port here; see ibv_devinfo";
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

void name_local_rails(std::vector<ProbePort>& entries) {
  std::map<std::string, int> ports_on;
  for (const ProbePort& entry : entries) ++ports_on[entry.network];
  for (ProbePort& entry : entries) {
    if (entry.report.hca.empty()) continue;
    entry.may_be_apart = ports_on[entry.network] == 1 || entry.network.empty();
    entry.report.rail = entry.may_be_apart ? "routed" : entry.network;
  }
}

// A guess at a port's rail could pair it with a port that it is not meant to reach.
void set_aside_unnamed(std::vector<ProbePort>& entries) {
  for (ProbePort& entry : entries) {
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
void name_job_rails(std::vector<ProbePort>& entries) {
  std::map<std::string, std::set<std::uint32_t>> ranks_on;
  std::set<std::string> crowded = {""};
  for (const ProbePort& entry : entries) {
    if (!ranks_on[entry.network].insert(entry.rank).second) crowded.insert(entry.network);
  }
  for (ProbePort& entry : entries) {
    if (entry.report.hca.empty()) continue;
    const bool by_network = !crowded.contains(entry.network) && ranks_on[entry.network].size() > 1;
    entry.report.rail = by_network ? entry.network : fmt::format("port{}", entry.position);
  }
}

// Such as the second port of every card, which nobody has cabled.
void drop_unused_rails(std::vector<ProbePort>& entries) {
  std::set<std::string> used;
  for (const ProbePort& entry : entries) {
    if (!entry.guessed || entry.report.verdict != Verdict::Down) used.insert(entry.report.rail);
  }
  if (used.empty()) return;
  std::erase_if(entries, [&](const auto& entry) { return !used.contains(entry.report.rail); });
}

// Reads "mlx5_0:1,mlx5_1" and, if given, a parallel list of rails.
std::vector<VerbsPort> parse_port_wishes(std::string_view hcas, std::string_view rails) {
  // So that a value of NCCL_IB_HCA can be pasted in.
  if (hcas.starts_with('=')) hcas.remove_prefix(1);
  std::vector<VerbsPort> wishes;
  for (const std::string_view hca : split(hcas, ", \t\r\n")) wishes.push_back(parse_device(hca));
  const std::vector<std::string_view> names = split(rails, ",");
  if (names.size() != wishes.size()) return wishes;
  for (std::size_t i = 0; i < names.size(); ++i) wishes[i].rail = names[i];
  return wishes;
}

}  // namespace

std::vector<VerbsPort> port_wishes(const ProbeOptions& options, const std::string& node) {
  if (!options.ports.empty()) return wishes_for_node(options.ports, node);
  if (!options.hcas.empty()) return parse_port_wishes(options.hcas, "");
  return parse_port_wishes(variable("RAILYARD_HCAS"), variable("RAILYARD_RAILS"));
}

std::vector<VerbsPort> choose_ports(std::span<const VerbsPort> present,
                                    std::span<const VerbsPort> wishes,
                                    std::string_view nccl_filter) {
  if (wishes.empty()) return guess_ports(present, nccl_filter);
  std::vector<VerbsPort> chosen;
  for (const VerbsPort& wish : wishes) grant(wish, present, chosen);
  return chosen;
}

void choose_gpus(std::span<VerbsPort> chosen, std::span<const CudaDevice> gpus,
                 const Inventory& inventory, std::string_view gpu_hcas) {
  const std::vector<std::string_view> pairs = split(gpu_hcas, ",");
  std::vector<int> uses(gpus.size());
  for (VerbsPort& port : chosen) {
    const auto listed = std::ranges::find(inventory.hcas, port.hca, &Hca::name);
    const Hca* hca = listed == inventory.hcas.end() ? nullptr : &*listed;
    std::vector<std::tuple<PciDistance, bool, int, std::size_t>> near;
    for (std::size_t i = 0; i < gpus.size(); ++i) {
      const PciDistance distance = distance_between(inventory, gpus[i], hca);
      if (distance > (gpus[i].coherent ? port.path.coherent_gpu_reach : port.path.gpu_reach))
        continue;
      near.emplace_back(distance, paired_port(pairs, inventory, gpus[i], i) != port.name(), uses[i],
                        i);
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

std::vector<ProbePort> introduction(const std::string& node, const std::string& group,
                                    std::span<const VerbsPort> ports) {
  if (ports.empty()) {
    return {{.report = {.node = node,
                        .doubt = Doubt::NotTested,
                        .note = "no verbs device to test; check the driver, /dev/infiniband, "
                                "ibv_devinfo and NCCL_IB_HCA"}}};
  }
  std::vector<ProbePort> entries;
  for (const VerbsPort& port : ports) {
    PortReport report{.node = node,
                      .hca = port.hca,
                      .hca_port = port.number,
                      .rail = port.rail,
                      .group = group,
                      .doubt = Doubt::NotTested,
                      .link_gbps = port.link_gbps,
                      .note = port.obstacle,
                      .pcie_gbps = port.host.pcie_gbps,
                      .memory = port.memory};
    if (port.memory == Memory::Host) report.why_no_gpu = port.why_no_gpu;
    if (port.gpu && port.memory != Memory::Unknown) report.gpu = port.gpu->bus_id;
    if (port.down()) {
      report.verdict = Verdict::Down;
      report.doubt = Doubt::None;
      report.note = fmt::format("its link is {}", ibv_port_state_str(port.attributes.state));
    }
    entries.push_back({.report = report,
                       .unbound = NumaBinding(port.host).refused(),
                       .guessed = port.guessed,
                       .network = port.network});
  }
  return entries;
}

std::vector<ProbePort> make_roster(std::vector<std::vector<ProbePort>> introductions, bool local) {
  std::vector<ProbePort> roster;
  std::set<std::string> nodes;
  for (std::uint32_t rank = 0; rank < introductions.size(); ++rank) {
    if (!nodes.insert(introductions[rank].at(0).report.node).second) continue;
    for (std::uint32_t position = 0; ProbePort & port : introductions[rank]) {
      port.rank = rank;
      port.position = position++;
      roster.push_back(std::move(port));
    }
  }
  const auto has_rail = [](const ProbePort& entry) { return !entry.report.rail.empty(); };
  if (local) {
    name_local_rails(roster);
  } else if (std::ranges::any_of(roster, has_rail)) {
    set_aside_unnamed(roster);
  } else {
    name_job_rails(roster);
    drop_unused_rails(roster);
  }
  return roster;
}

}  // namespace railyard
