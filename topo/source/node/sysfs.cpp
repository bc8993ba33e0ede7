#include "topo/source/node/sysfs.h"

#include <dirent.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/in.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdlib>
#include <iterator>
#include <map>
#include <memory>
#include <set>

#include "topo/base/file.h"
#include "topo/base/strings.h"

namespace railyard {
namespace {

constexpr std::size_t kSysfsPageBytes = 4096;

std::string link_target(const std::string& link) {
  std::array<char, kSysfsPageBytes> buffer;
  const ssize_t length = readlink(link.c_str(), buffer.data(), buffer.size());
  return length <= 0 ? "" : std::string(buffer.data(), length);
}

/// Finds the physical interfaces below a RoCE port's.
class NetdevWalk {
 public:
  explicit NetdevWalk(std::string root) : root_(std::move(root)) {}

  /// Goes down from an interface of any kind.
  void descend(const std::string& netdev) {
    if (!is_netdev_name(netdev) || !visited_.insert(netdev).second) return;
    const std::vector<std::string> lower = lower_netdevs(netdev);
    for (const std::string& one : lower) descend(one);
    if (!lower.empty()) return;
    // A virtual function hears no LLDP. In a VM its parent is out of sight, and it is all there is.
    const std::vector<std::string> parents = uplinks_in(folder(netdev) + "/device/physfn");
    if (parents.empty()) physical_.push_back(netdev);
    for (const std::string& parent : parents) take_parent(parent);
  }

  /// The parent may be bonded, or be one plane of a card whose other functions have no RDMA device.
  void take_parent(const std::string& parent) {
    const std::string members = read_attribute(folder(parent) + "/master/bonding/slaves");
    for (const std::string_view member : split(members, " ")) descend(std::string(member));
    descend(parent);
    const std::string card = read_attribute(folder(parent) + "/phys_switch_id");
    if (card.empty() || !members.empty()) return;
    for (const std::string& other : folder_entries(folder(""))) {
      const std::string device = folder(other) + "/device";
      if (read_attribute(folder(other) + "/phys_switch_id") == card && is_uplink(other) &&
          folder_entries(device + "/infiniband").empty()) {
        descend(other);
      }
    }
  }

  /// The interfaces of a PCI function that have cables.
  std::vector<std::string> uplinks_in(const std::string& function) const {
    std::vector<std::string> netdevs = folder_entries(function + "/net");
    std::erase_if(netdevs, [&](const std::string& netdev) { return !is_uplink(netdev); });
    return netdevs;
  }

  std::string folder(const std::string& netdev) const { return root_ + "/sys/class/net/" + netdev; }

  std::vector<EthernetLink> links() && {
    std::ranges::sort(physical_, natural_less);
    std::vector<EthernetLink> links;
    for (const std::string& netdev : physical_) {
      const std::string at = folder(netdev);
      // It is in another network namespace.
      if (folder_entries(at).empty()) continue;
      const auto number = [&](const char* file) {
        return parse_number<std::uint32_t>(read_attribute(at + file));
      };
      // The carrier cannot be read while the interface is turned off.
      const bool up = number("/carrier") == 1U;
      links.push_back({.netdev = netdev,
                       .up = up,
                       .gbps = up ? number("/speed").value_or(0) / 1000.0 : 0,
                       .crc_errors = parse_number<std::uint64_t>(
                           read_attribute(at + "/statistics/rx_crc_errors")),
                       .link_downs = number("/carrier_down_count")});
    }
    return links;
  }

 private:
  static bool is_netdev_name(std::string_view name) {
    return !name.empty() && name.front() != '.' && name.find('/') == name.npos;
  }

  /// Not the representor of a function, whose port is called such as pf0vf3 or c1pf0.
  bool is_uplink(const std::string& netdev) const {
    return read_attribute(folder(netdev) + "/phys_port_name").find("pf") == std::string::npos;
  }

  /// The kernel links a VLAN, a bond and a bridge to those below. Of a bridge's members, only a
  /// device or what stands on one leads out of the node.
  std::vector<std::string> lower_netdevs(const std::string& netdev) const {
    constexpr std::string_view kLower = "lower_";
    std::vector<std::string> lower;
    for (const std::string& entry : folder_entries(folder(netdev))) {
      if (entry.starts_with(kLower)) lower.push_back(entry.substr(kLower.size()));
    }
    const std::string members = read_attribute(folder(netdev) + "/bonding/slaves");
    for (const std::string_view member : split(members, " ")) lower.emplace_back(member);
    if (folder_entries(folder(netdev) + "/brif").empty()) return lower;
    std::erase_if(lower, [&](const std::string& member) {
      const std::vector<std::string> entries = folder_entries(folder(member));
      return !is_uplink(member) || std::ranges::none_of(entries, [&](const std::string& entry) {
        return entry == "device" || entry.starts_with(kLower);
      });
    });
    return lower;
  }

  std::string root_;
  std::set<std::string> visited_;
  std::vector<std::string> physical_;
};

/// The physical interfaces that carry the port's traffic, in natural order and without neighbors.
/// It looks through VLANs, bonds and virtual functions. `root` is the folder that holds sys/.
std::vector<EthernetLink> read_ethernet_links(const std::string& root, const Hca& hca,
                                              const HcaPort& port) {
  NetdevWalk walk(root);
  const std::string device = root + "/sys/class/infiniband/" + hca.name;
  // A subfunction's interface does not lead to its parent.
  if (!hca.physical_function.empty() && hca.physical_function == hca.bus_id) {
    for (const std::string& parent : walk.uplinks_in(pci_folder(root, hca.bus_id))) {
      walk.take_parent(parent);
    }
  } else if (!port.netdev.empty()) {
    walk.descend(port.netdev);
  } else {
    // A port loses its GIDs while its interface is turned off. Soft-RoCE names a parent.
    walk.descend(read_attribute(device + "/parent"));
    for (const std::string& netdev : walk.uplinks_in(device + "/device")) {
      const auto number = parse_number<unsigned>(read_attribute(walk.folder(netdev) + "/dev_port"));
      if (number.value_or(0) + 1 == port.number) walk.descend(netdev);
    }
  }
  return std::move(walk).links();
}

/// The last PCI address in the target of a symbolic link, or empty.
std::string linked_bus_id(const std::string& link) {
  const std::vector<std::string> bus_ids = linked_bus_ids(link);
  return bus_ids.empty() ? "" : bus_ids.back();
}

double leading_number(std::string_view text) {
  const auto number = text.substr(0, text.find_first_not_of("0123456789."));
  return parse_number<double>(number).value_or(0);
}

std::string hca_folder(const std::string& root, const std::string& name) {
  return root + "/sys/class/infiniband/" + name;
}

std::string port_folder(const std::string& root, const Hca& hca, const HcaPort& port) {
  return hca_folder(root, hca.name) + "/ports/" + std::to_string(port.number);
}

std::optional<TrafficCount> read_traffic(const std::string& root, const Hca& hca,
                                         const HcaPort& port) {
  const auto count = [](const std::string& path) {
    return parse_number<std::uint64_t>(read_attribute(path));
  };
  const std::string folder = port_folder(root, hca, port);
  const auto sent_words = count(folder + "/counters/port_xmit_data");
  const auto received_words = count(folder + "/counters/port_rcv_data");
  if (sent_words && received_words) {
    // A port that does not count waits shows 0.
    const auto waits = count(folder + "/counters/port_xmit_wait");
    return traffic_count(*sent_words, *received_words, waits == 0U ? std::nullopt : waits);
  }
  // Soft-RoCE sends through the interface that it names. A NIC's RDMA bypasses those statistics.
  const std::string parent = read_attribute(hca_folder(root, hca.name) + "/parent");
  const std::string bytes = is_device_name(parent)
                                ? root + "/sys/class/net/" + parent + "/statistics"
                                : folder + "/hw_counters";
  const auto sent = count(bytes + "/tx_bytes");
  const auto received = count(bytes + "/rx_bytes");
  if (!sent || !received) return std::nullopt;
  return TrafficCount{epoch_milliseconds(), *sent, *received};
}

/// UCX does not use an interface for a link-local address.
bool is_usable_address(const sockaddr* address) {
  constexpr std::uint32_t kLinkLocalNet = 0xa9fe;
  if (address != nullptr && address->sa_family == AF_INET) {
    return ntohl(reinterpret_cast<const sockaddr_in*>(address)->sin_addr.s_addr) >> 16 !=
           kLinkLocalNet;
  }
  return address != nullptr && address->sa_family == AF_INET6 &&
         !IN6_IS_ADDR_LINKLOCAL(&reinterpret_cast<const sockaddr_in6*>(address)->sin6_addr);
}

Hca read_hca(const std::string& root, const std::string& name) {
  const std::string folder = hca_folder(root, name);
  Hca hca{.name = name, .bus_id = linked_bus_id(folder + "/device")};
  // A subfunction's device is not a PCI one, but lies below one.
  if (hca.bus_id.empty()) hca.bus_id = linked_bus_id(folder);
  hca.description = read_attribute(folder + "/node_desc");
  for (const std::string& entry : folder_entries(folder + "/ports")) {
    HcaPort port{.number = parse_number<std::uint16_t>(entry).value_or(0)};
    // Only a switch has port 0.
    if (port.number == 0) continue;
    const std::string at = port_folder(root, hca, port);
    port.guid = guid_in_gid(read_attribute(at + "/gids/0"));
    port.state = parse_sysfs_port_state(read_attribute(at + "/state"));
    const std::string layer = read_attribute(at + "/link_layer");
    if (layer == "InfiniBand") port.link_layer = LinkLayer::InfiniBand;
    if (layer == "Ethernet") {
      port.link_layer = LinkLayer::Ethernet;
      // The first GID is the default one, which the port's own interface always has.
      port.netdev = read_attribute(at + "/gid_attrs/ndevs/0");
    }
    hca.ports.push_back(port);
  }
  return hca;
}

/// An smi device may have any name. As rdma-core does, take it for the one of two with the same
/// port GUID whose twin has subnet management turned off.
bool manages_for_twin(const std::string& root, const std::vector<Hca>& hcas, const Hca& hca) {
  const auto manages = [&](const Hca& device) {
    constexpr unsigned long kSmDisabled = 0x400;
    const std::string mask =
        read_attribute(port_folder(root, device, device.ports[0]) + "/cap_mask");
    return (std::strtoul(mask.c_str(), nullptr, 16) & kSmDisabled) == 0;
  };
  const HcaPort& port = hca.ports[0];
  if (port.link_layer != LinkLayer::InfiniBand || port.guid == Guid{}) return false;
  return std::ranges::any_of(hcas, [&](const Hca& other) {
    return &other != &hca && other.ports[0].guid == port.guid && !manages(other) && manages(hca);
  });
}

// The device files of NVIDIA's and AMD's GPUs

constexpr std::string_view kNvidiaFile = "/dev/nvidia";
constexpr std::string_view kRenderFile = "/dev/dri/renderD";

/// The rest of the line that starts with `label`, trimmed.
std::string_view labeled_value(std::string_view text, std::string_view label) {
  for (const std::string_view line : split(text, "\n")) {
    if (line.starts_with(label)) return trim(line.substr(label.size()));
  }
  return {};
}

std::optional<std::uint32_t> labeled_number(std::string_view text, std::string_view label) {
  return parse_number<std::uint32_t>(labeled_value(text, label));
}

/// `prefix` and the number on the labeled line of `text`, or empty.
std::string numbered_file(std::string_view prefix, std::string_view text, std::string_view label) {
  const auto minor = labeled_number(text, label);
  return minor ? fmt::format("{}{}", prefix, *minor) : "";
}

std::string capability_file(const std::string& folder) {
  return numbered_file("/dev/nvidia-caps/nvidia-cap", read_attribute(folder + "/access"),
                       "DeviceFileMinor:");
}

std::string nvidia_information(const std::string& root, const std::string& bus_id) {
  return read_attribute(root + "/proc/driver/nvidia/gpus/" + bus_id + "/information");
}

/// NVIDIA's driver says "Unknown" until the GPU has been opened.
std::string model_in_slurm(std::string_view name) {
  std::string model = to_lower(name);
  std::ranges::replace(model, ' ', '_');
  return model == "unknown" ? "" : model;
}

/// One for each compute instance of each GPU instance, in the order of their files, as in Slurm.
std::vector<GpuDevice> mig_instances(const std::string& root, const GpuDevice& gpu) {
  const std::string& file = gpu.files.front();
  const std::string mig =
      root + "/proc/driver/nvidia/capabilities/gpu" + file.substr(kNvidiaFile.size()) + "/mig/";
  std::vector<GpuDevice> instances;
  for (const std::string& gpu_instance : folder_entries(mig)) {
    const std::string folder = mig + gpu_instance + "/";
    for (const std::string& entry : folder_entries(folder)) {
      if (!entry.starts_with("ci")) continue;
      instances.push_back(
          {{file, capability_file(folder), capability_file(folder + entry)}, gpu.bus_id});
    }
  }
  std::ranges::stable_sort(instances, natural_less,
                           [](const GpuDevice& instance) { return instance.files.back(); });
  return instances;
}

std::vector<GpuDevice> nvidia_devices(const std::string& root) {
  std::vector<GpuDevice> devices;
  for (const std::string& bus_id : folder_entries(root + "/proc/driver/nvidia/gpus")) {
    const std::string text = is_bus_id(bus_id) ? nvidia_information(root, bus_id) : "";
    const std::string file = numbered_file(kNvidiaFile, text, "Device Minor:");
    if (file.empty() || labeled_value(text, "GPU Excluded:") == "Yes") continue;
    const GpuDevice gpu{
        {file}, bus_id, GpuVendor::Nvidia, model_in_slurm(labeled_value(text, "Model:"))};
    const std::vector<GpuDevice> instances = mig_instances(root, gpu);
    if (instances.empty()) devices.push_back(gpu);
    std::ranges::copy(instances, std::back_inserter(devices));
  }
  return devices;
}

/// What AMD's compute driver, KFD, shows of the GPUs and their partitions.
struct KfdNodes {
  /// By a PCI address without its function, where KFD keeps the partition's number.
  std::multimap<std::string, std::string> files;
  /// A device cgroup hides the nodes of the GPUs that a process may not open.
  std::size_t hidden = 0;
};

KfdNodes read_kfd_nodes(const std::string& root) {
  const std::string folder = root + "/sys/class/kfd/kfd/topology/nodes/";
  KfdNodes nodes;
  for (const std::string& node : folder_entries(folder)) {
    const std::string text = read_attribute(folder + node + "/properties");
    nodes.hidden += text.empty() ? 1 : 0;
    if (labeled_number(text, "drm_render_minor ").value_or(0) == 0) continue;
    const std::uint32_t location = labeled_number(text, "location_id ").value_or(0);
    nodes.files.emplace(
        fmt::format("{:04x}:{:02x}:{:02x}", labeled_number(text, "domain ").value_or(0),
                    location >> 8 & 0xff, location >> 3 & 0x1f),
        numbered_file(kRenderFile, text, "drm_render_minor "));
  }
  return nodes;
}

/// For each card, how many partitions its mode gives it. CPX gives one for each compute die, and
/// models differ in those, so the cards in that mode share the nodes that the others leave.
std::vector<std::size_t> partition_counts(const std::string& root,
                                          const std::vector<GpuDevice>& cards, std::size_t nodes) {
  const std::map<std::string, std::size_t> by_mode{{"DPX", 2}, {"TPX", 3}, {"QPX", 4}, {"CPX", 0}};
  std::vector<std::size_t> counts;
  for (const GpuDevice& card : cards) {
    const auto mode =
        by_mode.find(read_attribute(pci_folder(root, card.bus_id) + "/current_compute_partition"));
    counts.push_back(mode == by_mode.end() ? 1 : mode->second);
    nodes -= std::min(nodes, counts.back());
  }
  const std::size_t in_cpx = std::ranges::count(counts, 0U);
  if (in_cpx > 0) std::ranges::replace(counts, 0U, std::max<std::size_t>(nodes / in_cpx, 1));
  return counts;
}

/// Only a card's first partition has a render node below its PCI device. KFD names the others.
/// Where it hides them, they are the render nodes that follow, as the driver numbers them in a row.
std::vector<GpuDevice> amd_devices(const std::string& root) {
  std::vector<GpuDevice> cards;
  for (const std::string& bus_id : folder_entries(root + "/sys/bus/pci/drivers/amdgpu")) {
    const std::string file = is_bus_id(bus_id) ? gpu_device_file(root, GpuVendor::Amd, bus_id) : "";
    if (file.empty()) continue;
    const std::string name = read_attribute(pci_folder(root, bus_id) + "/product_name");
    cards.push_back({{file}, bus_id, GpuVendor::Amd, model_in_slurm(name)});
  }
  if (cards.empty()) return {};
  const KfdNodes kfd = read_kfd_nodes(root);
  const std::vector<std::size_t> counts =
      partition_counts(root, cards, kfd.files.size() + kfd.hidden);
  std::vector<GpuDevice> devices = cards;
  const auto add = [&](const GpuDevice& card, const std::string& file) {
    if (std::ranges::count(devices, std::vector{file}, &GpuDevice::files) > 0) return;
    devices.emplace_back(card).files = {file};
  };
  for (std::size_t i = 0; i < cards.size(); ++i) {
    const GpuDevice& card = cards[i];
    const auto [first, last] = kfd.files.equal_range(card.bus_id.substr(0, card.bus_id.find('.')));
    for (auto node = first; node != last; ++node) add(card, node->second);
    if (first != last && kfd.hidden == 0) continue;
    const auto minor = labeled_number(card.files.front(), kRenderFile).value_or(0);
    for (std::size_t part = 1; part < counts[i]; ++part) {
      add(card, fmt::format("{}{}", kRenderFile, minor + part));
    }
  }
  std::ranges::sort(devices, natural_less,
                    [](const GpuDevice& each) { return each.files.front(); });
  return devices;
}

}  // namespace

std::string read_attribute(const std::string& path) {
  const OpenFile file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  std::array<char, kSysfsPageBytes> buffer;
  const ssize_t length = file.fd() < 0 ? 0 : read(file.fd(), buffer.data(), buffer.size());
  return length <= 0 ? "" : std::string(trim({buffer.data(), static_cast<std::size_t>(length)}));
}

std::vector<std::string> folder_entries(const std::string& path) {
  std::vector<std::string> names;
  const std::unique_ptr<DIR, int (*)(DIR*)> folder(opendir(path.c_str()), closedir);
  if (!folder) return names;
  while (const dirent* entry = readdir(folder.get())) {
    if (entry->d_name[0] != '.') names.emplace_back(entry->d_name);
  }
  std::sort(names.begin(), names.end(), natural_less);
  return names;
}

std::vector<std::string> bus_ids_in(std::string_view path) {
  std::vector<std::string> bus_ids;
  for (const std::string_view part : split(path, "/")) {
    if (is_bus_id(part)) bus_ids.emplace_back(part);
  }
  return bus_ids;
}

std::vector<std::string> linked_bus_ids(const std::string& link) {
  return bus_ids_in(link_target(link));
}

std::string pci_folder(const std::string& root, const std::string& bus_id) {
  return root + "/sys/bus/pci/devices/" + bus_id;
}

PortState parse_sysfs_port_state(std::string_view text) {
  // The last is ACTIVE_DEFER.
  constexpr std::array kStates = {PortState::Unknown, PortState::Down,   PortState::Init,
                                  PortState::Armed,   PortState::Active, PortState::Active};
  const auto number = parse_number<std::size_t>(text.substr(0, text.find(':'))).value_or(0);
  return number < kStates.size() ? kStates[number] : PortState::Unknown;
}

Guid guid_in_gid(std::string_view gid) {
  constexpr std::size_t kGidLength = 39;
  if (gid.size() != kGidLength) return {};
  return parse_guid(gid.substr(kGidLength / 2 + 1)).value_or(Guid{});
}

PcieLink parse_pcie_link(std::string_view speed, std::string_view width) {
  // A device that does not know its width reports 255.
  constexpr std::uint16_t kWidest = 32;
  const auto lanes = parse_number<std::uint16_t>(width).value_or(0);
  return {leading_number(speed), lanes <= kWidest ? lanes : std::uint16_t{0}};
}

std::vector<Hca> read_hcas(const std::string& root) {
  std::vector<Hca> hcas;
  for (const std::string& name : folder_entries(hca_folder(root, ""))) {
    Hca hca = read_hca(root, name);
    if (!hca.ports.empty()) hcas.push_back(std::move(hca));
  }
  for (std::size_t i = hcas.size(); i-- > 0;) {
    if (manages_for_twin(root, hcas, hcas[i])) hcas.erase(hcas.begin() + i);
  }
  drop_smi_devices(hcas);
  return hcas;
}

std::vector<std::string> read_interfaces(const std::string& root) {
  std::vector<std::string> names;
  const auto add = [&](std::string_view label) {
    const std::string_view name = label.substr(0, label.find(':'));
    if (name != "lo" && is_device_name(name) && std::ranges::count(names, name) == 0) {
      names.emplace_back(name);
    }
  };
  if (ifaddrs* first = nullptr; root == "/" && getifaddrs(&first) == 0) {
    const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, freeifaddrs);
    for (const ifaddrs* each = first; each != nullptr; each = each->ifa_next) {
      if ((each->ifa_flags & IFF_RUNNING) != 0 && is_usable_address(each->ifa_addr))
        add(each->ifa_name);
    }
    return names;
  }
  const std::string routes = read_attribute(root + "/proc/net/route");
  for (const std::string_view line : split(routes, "\n")) {
    if (!line.starts_with("Iface")) add(line.substr(0, line.find_first_of(" \t")));
  }
  const std::string addresses = read_attribute(root + "/proc/net/if_inet6");
  for (const std::string_view line : split(addresses, "\n")) {
    if (!line.starts_with("fe80")) add(line.substr(line.find_last_of(" \t") + 1));
  }
  return names;
}

void read_port_rates(const std::string& root, Hca& hca) {
  for (HcaPort& port : hca.ports) {
    port.gbps = leading_number(read_attribute(port_folder(root, hca, port) + "/rate"));
  }
}

PcieLink read_pcie_link(const std::string& prefix) {
  return parse_pcie_link(read_attribute(prefix + "_link_speed"),
                         read_attribute(prefix + "_link_width"));
}

PcieLink read_pcie_capability(const std::string& root, const std::string& bus_id) {
  PcieLink best = read_pcie_link(pci_folder(root, bus_id) + "/max");
  // The folder is a link, so its parent is the port that the device is plugged into.
  const PcieLink slot = read_pcie_link(pci_folder(root, bus_id) + "/../max");
  if (slot.gigatransfers > 0) best.gigatransfers = std::min(best.gigatransfers, slot.gigatransfers);
  if (slot.lanes > 0) best.lanes = std::min(best.lanes, slot.lanes);
  return best;
}

void read_hca_details(const std::string& root, Hca& hca) {
  const std::string folder = hca_folder(root, hca.name);
  hca.guid = parse_guid(read_attribute(folder + "/node_guid")).value_or(Guid{});
  const bool subfunction = link_target(folder).find(".sf.") != std::string::npos;
  hca.physical_function = subfunction ? hca.bus_id : linked_bus_id(folder + "/device/physfn");
  read_port_rates(root, hca);
  for (HcaPort& port : hca.ports) {
    port.traffic = read_traffic(root, hca, port);
    if (port.link_layer == LinkLayer::Ethernet) port.links = read_ethernet_links(root, hca, port);
    if (port.link_layer != LinkLayer::InfiniBand) continue;
    const auto count = [&](const char* name) {
      return parse_number<std::uint64_t>(
          read_attribute(port_folder(root, hca, port) + "/counters/" + name));
    };
    port.symbol_errors = count("symbol_error");
    port.receive_errors = count("port_rcv_errors");
    port.link_downs = count("link_downed");
  }
}

std::string gpu_device_file(const std::string& root, GpuVendor vendor, const std::string& bus_id) {
  if (vendor == GpuVendor::Nvidia) {
    return numbered_file(kNvidiaFile, nvidia_information(root, bus_id), "Device Minor:");
  }
  for (const std::string& name : folder_entries(pci_folder(root, bus_id) + "/drm")) {
    if (name.starts_with("renderD")) return "/dev/dri/" + name;
  }
  return {};
}

std::vector<GpuDevice> read_gpu_devices(const std::string& root) {
  std::vector<GpuDevice> devices = nvidia_devices(root);
  std::ranges::move(amd_devices(root), std::back_inserter(devices));
  std::ranges::stable_sort(devices, {}, &GpuDevice::bus_id);
  return devices;
}

}  // namespace railyard
