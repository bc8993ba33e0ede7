#include "topo/probe/port_choice.h"

#include <fmt/core.h>

#include <algorithm>
#include <tuple>

#include "topo/base/error.h"
#include "topo/base/strings.h"
#include "topo/probe/job.h"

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

}  // namespace railyard
