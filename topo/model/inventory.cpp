#include "topo/model/inventory.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <set>
#include <utility>

#include "topo/base/error.h"
#include "topo/base/hostlist.h"
#include "topo/base/strings.h"
#include "topo/model/map_queries.h"

namespace railyard {

std::string_view to_string(PciDistance distance) {
  constexpr std::array<std::string_view, 5> kWords = {"PIX", "PXB", "PHB", "NODE", "SYS"};
  return kWords.at(index_of(distance));
}

std::string_view to_string(GpuVendor vendor) { return vendor == GpuVendor::Amd ? "AMD" : "NVIDIA"; }

std::string_view to_string(NvlinkState state) {
  constexpr std::array<std::string_view, 6> kWords = {"",          "sound",        "degraded",
                                                      "unhealthy", "unregistered", "split"};
  return kWords.at(index_of(state));
}

std::string_view to_string(LinkLayer layer) {
  constexpr std::array<std::string_view, 3> kWords = {"", "InfiniBand", "Ethernet"};
  return kWords.at(index_of(layer));
}

std::string_view state_word(PortState state) {
  constexpr std::array<std::string_view, 5> kWords = {"", "Down", "Init", "Armed", "Active"};
  return kWords.at(index_of(state));
}

bool is_device_name(std::string_view name) {
  // IB_DEVICE_NAME_MAX, less the terminator.
  constexpr std::size_t kLongest = 63;
  return is_plain_name(name) && name.size() <= kLongest && name.find_first_of("._-") != 0;
}

bool is_bus_id(std::string_view text) {
  // A domain behind a volume management device has a fifth digit.
  const std::string_view form = text.size() == 13 ? "xxxxx:xx:xx.x" : "xxxx:xx:xx.x";
  return std::equal(text.begin(), text.end(), form.begin(), form.end(), [](char c, char wanted) {
    return wanted == 'x' ? (c >= '0' && c <= '9') || (c >= 'a' && c <= 'f') : c == wanted;
  });
}

std::string nvlink_domain_id(std::string_view cluster_uuid, std::string_view clique) {
  constexpr std::string_view kNoCluster = "00000000-0000-0000-0000-000000000000";
  const auto fits = [](unsigned char c, char form) {
    return form == '-' ? c == '-' : std::isxdigit(c) != 0;
  };
  if (!std::ranges::equal(cluster_uuid, kNoCluster, fits)) {
    throw InputError("'" + printable(cluster_uuid.substr(0, 80)) + "' is not a cluster UUID");
  }
  if (cluster_uuid == kNoCluster) return "";
  const auto number = parse_number<std::uint32_t>(clique);
  if (!number) throw InputError("'" + printable(clique.substr(0, 80)) + "' is not a clique id");
  return to_lower(cluster_uuid) + "." + std::to_string(*number);
}

bool same_card(const Hca& a, const Hca& b) {
  const auto slot = [](std::string_view bus_id) { return bus_id.substr(0, bus_id.rfind('.')); };
  return a.name == b.name || (!a.bus_id.empty() && slot(a.bus_id) == slot(b.bus_id));
}

std::string port_name(const Hca& hca, const HcaPort& port) {
  return hca.name + ":" + std::to_string(port.number);
}

bool has_link_layer(const Hca& hca, LinkLayer layer) {
  return std::ranges::count(hca.ports, layer, &HcaPort::link_layer) > 0;
}

bool has_link_layer(const Inventory& inventory, LinkLayer layer) {
  return std::ranges::any_of(inventory.hcas,
                             [&](const Hca& hca) { return has_link_layer(hca, layer); });
}

namespace {

bool looks_like_smi(const Hca& hca) {
  if (hca.name.starts_with("smi")) return true;
  return hca.ports.size() > 1 && std::ranges::all_of(hca.ports, [&](const HcaPort& port) {
           return port.link_layer == LinkLayer::InfiniBand && port.guid != Guid{} &&
                  port.guid == hca.ports.front().guid;
         });
}

bool share_a_port_guid(const Hca& a, const Hca& b) {
  return std::ranges::any_of(a.ports, [&](const HcaPort& port) {
    return port.guid != Guid{} && std::ranges::count(b.ports, port.guid, &HcaPort::guid) > 0;
  });
}

bool is_smi_device(std::span<const Hca> hcas, const Hca& hca) {
  return looks_like_smi(hca) && std::ranges::any_of(hcas, [&](const Hca& other) {
           const bool same_function = !hca.bus_id.empty() && hca.bus_id == other.bus_id;
           return !looks_like_smi(other) && (same_function || share_a_port_guid(hca, other));
         });
}

/// A PCI function's digit and a port number.
using CardPosition = std::pair<char, std::uint16_t>;

CardPosition position_on_card(const Hca& hca, const HcaPort& port) {
  return {hca.bus_id.empty() ? '0' : hca.bus_id.back(), port.number};
}

struct CardPorts {
  std::size_t count = 0;
  std::set<CardPosition> working;
  LinkLayer link_layer = LinkLayer::Unknown;
  double gbps = 0;
};

CardPorts ports_of_card(std::span<const Hca> hcas, const Hca& member) {
  CardPorts card;
  for (const Hca& hca : hcas) {
    if (!same_card(hca, member) || shares_parents_port(hcas, hca)) continue;
    card.count += hca.ports.size();
    for (const HcaPort& port : hca.ports) {
      if (!is_working(port)) continue;
      card.working.insert(position_on_card(hca, port));
      card.link_layer = port.link_layer;
      card.gbps = std::max(card.gbps, port.gbps);
    }
  }
  return card;
}

}  // namespace

Reach reach(const Inventory& inventory, const Gpu& gpu, std::size_t hca) {
  const PciDistance distance = gpu.distances[hca];
  if (distance != PciDistance::SYS) return static_cast<Reach>(distance);
  const std::string& socket = gpu.attachment.cores;
  const bool same_socket = !socket.empty() && socket == inventory.hcas[hca].attachment.cores;
  return same_socket ? Reach::Socket : Reach::OtherSocket;
}

std::vector<std::size_t> whole_gpus(const Inventory& inventory) {
  const std::vector<Gpu>& gpus = inventory.gpus;
  std::vector<std::size_t> whole;
  for (std::size_t gpu = 0; gpu < gpus.size(); ++gpu) {
    const auto first = std::ranges::find(gpus, gpus[gpu].bus_id, &Gpu::bus_id);
    if (gpus[gpu].bus_id.empty() || &*first == &gpus[gpu]) whole.push_back(gpu);
  }
  return whole;
}

std::vector<std::uint8_t> bus_positions(const Inventory& inventory) {
  const std::vector<std::size_t> whole = whole_gpus(inventory);
  std::vector<std::uint8_t> positions;
  positions.reserve(inventory.gpus.size());
  for (const Gpu& gpu : inventory.gpus) {
    positions.push_back(std::ranges::count_if(
        whole, [&](std::size_t other) { return inventory.gpus[other].bus_id < gpu.bus_id; }));
  }
  return positions;
}

void drop_smi_devices(std::vector<Hca>& hcas, std::span<Gpu> gpus) {
  for (std::size_t i = hcas.size(); i-- > 0;) {
    if (!is_smi_device(hcas, hcas[i])) continue;
    hcas.erase(hcas.begin() + i);
    for (Gpu& gpu : gpus) gpu.distances.erase(gpu.distances.begin() + i);
  }
}

bool shares_parents_port(std::span<const Hca> hcas, const Hca& hca) {
  return !hca.physical_function.empty() && std::ranges::any_of(hcas, [&](const Hca& other) {
    return other.bus_id == hca.physical_function && other.physical_function.empty();
  });
}

bool is_lost_port(std::span<const Hca> hcas, const Hca& hca, const HcaPort& port) {
  if (is_working(port)) return false;
  const CardPorts own = ports_of_card(hcas, hca);
  if (own.count == 1) return false;
  std::size_t alike = 0;
  std::size_t using_it = 0;
  for (const Hca& other : hcas) {
    if (same_card(other, hca) || shares_parents_port(hcas, other)) continue;
    const CardPorts card = ports_of_card(hcas, other);
    if (card.count != own.count || card.working.empty()) continue;
    if (!own.working.empty() && (card.link_layer != own.link_layer || card.gbps != own.gbps)) {
      continue;
    }
    ++alike;
    if (card.working.contains(position_on_card(hca, port)) &&
        std::ranges::includes(card.working, own.working)) {
      ++using_it;
    }
  }
  return using_it > 0 && 2 * using_it >= alike;
}

std::vector<RoceCable> roce_cables(const Inventory& inventory) {
  const auto merit = [](const RoceCable& cable) {
    return std::pair(!cable.port->netdev.empty(), cable.hca->physical_function.empty());
  };
  std::vector<RoceCable> cables;
  for (const Hca& hca : inventory.hcas) {
    for (const HcaPort& port : hca.ports) {
      std::uint16_t number = port.number;
      for (const EthernetLink& link : port.links) {
        const RoceCable cable{&hca, &port, &link, number++};
        const auto rival = std::ranges::find(
            cables, link.netdev, [](const RoceCable& one) -> auto& { return one.link->netdev; });
        if (rival == cables.end()) {
          cables.push_back(cable);
        } else if (merit(*rival) < merit(cable)) {
          *rival = cable;
        }
      }
    }
  }
  return cables;
}

bool has_ethernet_links(const Inventory& inventory) {
  return std::ranges::any_of(inventory.hcas, [](const Hca& hca) {
    return std::ranges::any_of(hca.ports, [](const HcaPort& port) { return !port.links.empty(); });
  });
}

Guid interface_guid(std::string_view host, std::string_view netdev) {
  return guid_for_name(short_host_name(host).append("/").append(netdev));
}

std::string device_name(std::string_view described) {
  constexpr std::string_view kPrefix = "HCA-";
  if (described.starts_with(kPrefix)) {
    const auto number = parse_number<unsigned>(described.substr(kPrefix.size()));
    if (number && *number > 0) return "mlx5_" + std::to_string(*number - 1);
  }
  return std::string(described);
}

namespace {

bool is_hca_entry(std::string_view entry) {
  const std::size_t colon = entry.find(':');
  if (colon == entry.npos) return is_device_name(entry);
  return is_bus_id(to_lower(entry)) ||
         (is_device_name(entry.substr(0, colon)) &&
          parse_number<std::uint8_t>(entry.substr(colon + 1)).value_or(0) > 0);
}

bool are_hca_entries(std::string_view text) {
  const std::vector<std::string_view> entries = split(text, "+");
  return std::ssize(entries) == std::ranges::count(text, '+') + 1 &&
         std::ranges::all_of(entries, is_hca_entry);
}

}  // namespace

PairingOverride parse_pairing_override(std::string_view text, bool several_each) {
  PairingOverride result;
  if (const std::size_t slash = text.find('/'); slash != text.npos) {
    result.nodes = expand_hostlist(to_lower(text.substr(0, slash)));
    if (result.nodes.empty()) throw InputError("expected a host list before the '/'");
    std::sort(result.nodes.begin(), result.nodes.end());
    text.remove_prefix(slash + 1);
  }
  // Positions matter, so an empty entry is refused and not skipped.
  for (std::size_t start = 0; start <= text.size();) {
    const std::size_t end = std::min(text.find(',', start), text.size());
    const std::string_view entry = trim(text.substr(start, end - start));
    const bool sound = several_each ? are_hca_entries(entry) : is_hca_entry(entry);
    if (!sound || result.hcas.size() == kMaxGpusPerNode) {
      throw InputError("expected one HCA for each GPU, such as gpu[1-8]/mlx5_0,mlx5_1:2, not '" +
                       printable(entry) + "'");
    }
    result.hcas.emplace_back(entry);
    start = end + 1;
  }
  return result;
}

std::vector<std::string> entries_by_index(const PairingOverride& line,
                                          const std::vector<std::uint8_t>& positions) {
  const bool by_whole_gpu =
      line.hcas.size() < positions.size() && line.hcas.size() == std::ranges::max(positions) + 1U;
  if (!by_whole_gpu) return line.hcas;
  std::vector<std::string> entries;
  entries.reserve(positions.size());
  for (const std::uint8_t position : positions) entries.push_back(line.hcas[position]);
  return entries;
}

const PairingOverride* override_for(std::span<const PairingOverride> overrides,
                                    std::string_view node) {
  const std::string name = to_lower(node);
  const auto last = std::find_if(overrides.rbegin(), overrides.rend(), [&](const auto& line) {
    return line.nodes.empty() || std::binary_search(line.nodes.begin(), line.nodes.end(), name);
  });
  return last == overrides.rend() ? nullptr : &*last;
}

bool names_port(std::string_view entry, const Hca& hca, const HcaPort& port) {
  return entry == hca.name || entry == port_name(hca, port) || to_lower(entry) == hca.bus_id;
}

}  // namespace railyard
