#include "topo/sim/stand_in.h"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <numeric>

#include "topo/base/error.h"
#include "topo/base/file.h"
#include "topo/base/strings.h"

namespace railyard {
namespace {

/// Each rail has a PCI domain of its own, so that bus order is rail order.
std::string stand_in_bus_id(std::size_t rail, std::size_t bus) {
  return fmt::format("{:04x}:{:02x}:00.0", rail, bus);
}

std::string unused_device_name(const std::vector<Hca>& hcas, const Node& node) {
  for (std::size_t number = hcas.size();; ++number) {
    std::string name = fmt::format("mlx5_{}", number);
    const auto has_it = [&](const RailPort& port) { return device_name(port.hca) == name; };
    if (std::ranges::none_of(node.ports, has_it) &&
        std::ranges::find(hcas, name, &Hca::name) == hcas.end()) {
      return name;
    }
  }
}

/// Each rail gets an HCA of its own, also where the node has one HCA with two ports.
std::vector<Hca> stand_in_hcas(const Node& node) {
  std::vector<Hca> hcas;
  for (const RailPort& port : node.ports) {
    if (port.plane > 0) continue;
    std::string name = device_name(port.hca);
    if (name.empty() || std::ranges::find(hcas, name, &Hca::name) != hcas.end()) {
      name = unused_device_name(hcas, node);
    }
    const bool down = port.health == Health::Down;
    hcas.push_back({.name = std::move(name),
                    .guid = port.guid,
                    .ports = {{.number = port.hca_port,
                               .guid = port.guid,
                               .link_layer = LinkLayer::InfiniBand,
                               .state = down ? PortState::Down : PortState::Active,
                               .gbps = down ? 0 : gbps(port.rate)}}});
  }
  return hcas;
}

// The files of a stand-in node.

namespace fs = std::filesystem;

constexpr std::string_view kStandInTopology = "nccl-topology.xml";

void write_line(const fs::path& path, std::string_view text) {
  write_file_unsynced(path, std::string(text) + "\n");
}

std::string sysfs_guid(Guid guid) {
  const std::string hex = to_string(guid);
  return fmt::format("{}:{}:{}:{}", hex.substr(2, 4), hex.substr(6, 4), hex.substr(10, 4),
                     hex.substr(14));
}

/// Several cables make a bond.
void write_stand_in_netdevs(const fs::path& net, const fs::path& at, const HcaPort& port) {
  const auto write = [&](const std::string& netdev, const std::string& file,
                         const std::string& text) {
    if (!is_device_name(netdev))
      throw InputError("'" + printable(netdev) + "' is not an interface");
    fs::create_directories((net / netdev / file).parent_path());
    write_line(net / netdev / file, text);
  };
  const std::string& top = port.netdev.empty() ? port.links.front().netdev : port.netdev;
  fs::create_directories(at / "gid_attrs/ndevs");
  write_line(at / "gid_attrs/ndevs/0", top);
  for (const EthernetLink& link : port.links) {
    write(link.netdev, "carrier", link.up ? "1" : "0");
    write(link.netdev, "speed", fmt::format("{:.0f}", link.gbps * 1000));
    if (link.netdev != top) write(top, "lower_" + link.netdev, "");
  }
}

void write_stand_in_hca(const fs::path& folder, const Hca& hca) {
  for (const HcaPort& port : hca.ports) {
    const fs::path at = folder / "ports" / std::to_string(port.number);
    fs::create_directories(at / "gids");
    const PortState state = is_working(port) ? PortState::Active : port.state;
    write_line(at / "gids/0", "fe80:0000:0000:0000:" + sysfs_guid(port.guid));
    write_line(at / "state", fmt::format("{}: {}", index_of(state), state_word(state)));
    write_line(at / "link_layer", to_string(port.link_layer));
    write_line(at / "rate", fmt::format("{} Gb/sec", port.gbps));
    if (!port.links.empty()) write_stand_in_netdevs(folder / "../../net", at, port);
  }
  write_line(folder / "node_guid", sysfs_guid(hca.guid));
  if (!hca.description.empty()) write_line(folder / "node_desc", hca.description);
  if (is_bus_id(hca.bus_id)) fs::create_symlink("../../../" + hca.bus_id, folder / "device");
}

/// Some of a node's devices. GPUs are numbered first, then HCAs.
using DeviceSet = std::vector<std::size_t>;

const std::string& bus_id_of(const Inventory& inventory, std::size_t device) {
  const std::size_t gpus = inventory.gpus.size();
  return device < gpus ? inventory.gpus[device].bus_id : inventory.hcas[device - gpus].bus_id;
}

/// Splits `devices` into sets that are joined by distances up to `limit`.
std::vector<DeviceSet> nearby_sets(const Inventory& inventory, DeviceSet devices, Reach limit) {
  const std::size_t gpus = inventory.gpus.size();
  const auto near = [&](std::size_t a, std::size_t b) {
    const auto [gpu, hca] = std::minmax(a, b);
    return gpu < gpus && hca >= gpus && reach(inventory, inventory.gpus[gpu], hca - gpus) <= limit;
  };
  std::vector<DeviceSet> sets;
  while (!devices.empty()) {
    auto& set = sets.emplace_back(1, devices.front());
    devices.erase(devices.begin());
    for (std::size_t next = 0; next < set.size(); ++next) {
      const auto joining =
          std::stable_partition(devices.begin(), devices.end(),
                                [&](std::size_t other) { return !near(set[next], other); });
      set.insert(set.end(), joining, devices.end());
      devices.erase(joining, devices.end());
    }
  }
  return sets;
}

std::string device_element(const Inventory& inventory, std::size_t device) {
  const std::string& bus_id = bus_id_of(inventory, device);
  if (!is_bus_id(bus_id)) return {};
  // MIG instances and subfunctions share a PCI device.
  for (std::size_t earlier = 0; earlier < device; ++earlier) {
    if (bus_id_of(inventory, earlier) == bus_id) return {};
  }
  const char* pci_class = "0x020700";
  if (device < inventory.gpus.size()) {
    pci_class = inventory.gpus[device].vendor == GpuVendor::Amd ? "0x038000" : "0x030200";
  }
  return fmt::format("<pci busid=\"{}\" class=\"{}\"/>\n", bus_id, pci_class);
}

std::string switch_element(const std::string& inside) {
  return inside.empty() ? "" : "<pci class=\"0x060400\">\n" + inside + "</pci>\n";
}

/// Two levels of switches give the devices of each socket their distances.
std::string stand_in_topology(const Inventory& inventory, const DeviceSet& devices) {
  std::vector<DeviceSet> sockets = nearby_sets(inventory, devices, Reach::Socket);
  if (sockets.empty()) sockets.emplace_back();
  std::string text = "<system version=\"1\">\n";
  for (std::size_t socket = 0; socket < sockets.size(); ++socket) {
    text += fmt::format("<cpu numaid=\"{}\">\n", socket);
    for (const DeviceSet& upper : nearby_sets(inventory, sockets[socket], Reach::Switches)) {
      std::string switches;
      for (const DeviceSet& lower : nearby_sets(inventory, upper, Reach::Switch)) {
        std::string elements;
        for (const std::size_t device : lower) elements += device_element(inventory, device);
        switches += switch_element(elements);
      }
      text += switch_element(switches);
    }
    text += "</cpu>\n";
  }
  return text + "</system>";
}

/// Hints read no topology file, so sysfs too shows which devices share a switch.
void write_stand_in_pci(const fs::path& sys, const Inventory& inventory, const DeviceSet& devices) {
  const auto link = [&](const fs::path& name, const std::string& target) {
    fs::create_directories((sys / name).parent_path());
    if (!fs::is_symlink(sys / name)) fs::create_symlink(target, sys / name);
  };
  for (const DeviceSet& set : nearby_sets(inventory, devices, Reach::Switches)) {
    for (const std::size_t device : set) {
      const std::string& bus_id = bus_id_of(inventory, device);
      if (!is_bus_id(bus_id)) continue;
      const std::string folder = fmt::format("devices/ffff:{:02x}:00.0/{}", set.front(), bus_id);
      link("bus/pci/devices/" + bus_id, "../../../" + folder);
      if (device >= inventory.gpus.size() || inventory.gpus[device].vendor != GpuVendor::Nvidia)
        continue;
      link("bus/pci/drivers/nvidia/" + bus_id, "../../../../" + folder);
      const PcieLink best = inventory.gpus[device].attachment.capability;
      if (best == PcieLink{}) continue;
      fs::create_directories(sys / folder);
      write_line(sys / folder / "max_link_speed", fmt::format("{} GT/s", best.gigatransfers));
      write_line(sys / folder / "max_link_width", std::to_string(best.lanes));
    }
  }
}

/// As much of the output of nvidia-smi -q -x as the inventory reads.
std::string stand_in_smi_log(const NvlinkReport& report) {
  const std::size_t dot = report.domain.find('.');
  const bool is_serial = report.chassis.find_first_of("<&") == std::string::npos;
  return fmt::format(
      "<nvidia_smi_log><gpu>\n<fabric><state>Completed</state><status>Success</status>\n"
      "<clusterUuid>{}</clusterUuid><cliqueId>{}</cliqueId>\n"
      "<health><summary>{}</summary></health></fabric>\n"
      "<platformInfo><chassis_serial_number>{}</chassis_serial_number></platformInfo>\n"
      "</gpu></nvidia_smi_log>",
      report.domain.substr(0, dot), report.domain.substr(dot + 1),
      report.state == NvlinkState::Sound      ? "Healthy"
      : report.state == NvlinkState::Degraded ? "Limited Capacity"
                                              : "Unhealthy",
      is_serial ? report.chassis : "");
}

void write_stand_in(const fs::path& root, const Inventory& inventory) {
  const fs::path hcas = root / "sys/class/infiniband";
  if (fs::exists(root) && !fs::exists(root / kStandInTopology)) {
    throw InputError(root.string() + " exists and is not a stand-in; choose another folder");
  }
  fs::remove_all(root / "sys");
  fs::create_directories(hcas);
  DeviceSet devices(inventory.gpus.size() + inventory.hcas.size());
  std::iota(devices.begin(), devices.end(), 0);
  write_stand_in_pci(root / "sys", inventory, devices);
  write_line(root / kStandInTopology, stand_in_topology(inventory, devices));
  fs::remove(root / "nvidia-smi.xml");
  if (!inventory.nvlink.domain.empty()) {
    write_line(root / "nvidia-smi.xml", stand_in_smi_log(inventory.nvlink));
  }
  for (const Hca& hca : inventory.hcas) {
    if (!is_device_name(hca.name) || hca.ports.empty()) {
      throw InputError(
          fmt::format("{}: '{}' is not a verbs device", inventory.node, printable(hca.name)));
    }
    write_stand_in_hca(hcas / hca.name, hca);
  }
}

}  // namespace

Inventory stand_in_inventory(std::string node, std::vector<Hca> hcas, std::uint32_t rails,
                             std::uint32_t gpus) {
  Inventory inventory{.node = std::move(node), .hcas = std::move(hcas)};
  for (std::size_t i = 0; i < inventory.hcas.size(); ++i) {
    inventory.hcas[i].bus_id = stand_in_bus_id(i, 0x0c);
  }
  const auto socket = [&](std::size_t rail) { return rail < rails ? 2 * rail / rails : 2; };
  for (std::size_t g = 0; g < gpus; ++g) {
    const std::size_t own = g * rails / gpus;
    Gpu gpu{.bus_id = stand_in_bus_id(own, 0x10 + g)};
    gpu.attachment.capability = {.gigatransfers = 32, .lanes = 16};
    for (std::size_t hca = 0; hca < inventory.hcas.size(); ++hca) {
      // With fewer GPUs than rails, each GPU has several HCAs on its PCIe switch.
      const bool beside = hca > own && hca < (g + 1) * rails / gpus;
      const PciDistance far = socket(hca) == socket(own) ? PciDistance::NODE : PciDistance::SYS;
      gpu.distances.push_back(hca == own ? PciDistance::PIX : beside ? PciDistance::PXB : far);
    }
    inventory.gpus.push_back(std::move(gpu));
  }
  return inventory;
}

NvlinkReport stand_in_nvlink(std::size_t position, std::uint32_t domain_size) {
  if (domain_size == 0) return {};
  const std::size_t rack = position / domain_size + 1;
  return {.domain = fmt::format("00000000-0000-4000-8000-{:012x}.1", rack),
          .state = NvlinkState::Sound,
          .chassis = std::to_string(rack)};
}

std::vector<Inventory> stand_in_inventories(const RailMap& map, std::uint32_t gpus,
                                            std::uint32_t domain_size) {
  std::vector<Inventory> inventories;
  inventories.reserve(map.nodes.size());
  for (const Node& node : map.nodes) {
    std::vector<Hca> hcas = stand_in_hcas(node);
    const auto rails = static_cast<std::uint32_t>(hcas.size());
    inventories.push_back(stand_in_inventory(node.name, std::move(hcas), rails, gpus));
    inventories.back().nvlink = stand_in_nvlink(inventories.size() - 1, domain_size);
  }
  return inventories;
}

std::string write_stand_ins(const std::string& folder, const std::vector<Inventory>& inventories) {
  const fs::path output = fs::absolute(folder);
  for (const Inventory& inventory : inventories) write_stand_in(output / inventory.node, inventory);
  const std::string root = (output / "%n").lexically_normal();
  return fmt::format("NodeRoot=\"{0}\"\nNcclTopologyFile=\"{0}/{1}\"\n", root, kStandInTopology);
}

}  // namespace railyard
