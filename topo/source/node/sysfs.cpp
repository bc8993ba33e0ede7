#include "topo/source/node/sysfs.h"

#include <dirent.h>
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <memory>

#include "topo/base/strings.h"

namespace railyard {
namespace {

constexpr std::size_t kSysfsPageBytes = 4096;

std::string read_attribute(const std::string& path) {
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file < 0) return {};
  std::array<char, kSysfsPageBytes> buffer;
  const ssize_t length = read(file, buffer.data(), buffer.size());
  close(file);
  return length <= 0 ? "" : std::string(trim({buffer.data(), static_cast<std::size_t>(length)}));
}

std::vector<std::string> sysfs_entries(const std::string& path) {
  std::vector<std::string> names;
  const std::unique_ptr<DIR, int (*)(DIR*)> folder(opendir(path.c_str()), closedir);
  if (!folder) return names;
  while (const dirent* entry = readdir(folder.get())) {
    if (entry->d_name[0] != '.') names.emplace_back(entry->d_name);
  }
  std::sort(names.begin(), names.end(), natural_less);
  return names;
}

/// The last PCI address in the target of a symbolic link, or empty.
std::string linked_bus_id(const std::string& link) {
  std::array<char, kSysfsPageBytes> buffer;
  const ssize_t length = readlink(link.c_str(), buffer.data(), buffer.size());
  if (length <= 0) return {};
  const auto parts = split({buffer.data(), static_cast<std::size_t>(length)}, "/");
  const auto last = std::find_if(parts.rbegin(), parts.rend(), is_bus_id);
  return last == parts.rend() ? "" : std::string(*last);
}

double leading_number(std::string_view text) {
  const auto number = text.substr(0, text.find_first_not_of("0123456789."));
  return parse_number<double>(number).value_or(0);
}

std::string hca_folder(const std::string& root, const std::string& name) {
  return root + "/sys/class/infiniband/" + name;
}

std::string pci_folder(const std::string& root, const std::string& bus_id) {
  return root + "/sys/bus/pci/devices/" + bus_id;
}

void read_pcie_links(const std::string& folder, Attachment& attachment) {
  const auto link = [&](const std::string& kind) {
    return parse_pcie_link(read_attribute(folder + "/" + kind + "_link_speed"),
                           read_attribute(folder + "/" + kind + "_link_width"));
  };
  if (const PcieLink current = link("current"); current != PcieLink{}) attachment.link = current;
  attachment.capability = link("max");
}

std::string nvidia_device_file(const std::string& root, const std::string& bus_id) {
  const std::string text =
      read_attribute(root + "/proc/driver/nvidia/gpus/" + bus_id + "/information");
  constexpr std::string_view kLabel = "Device Minor:";
  for (const std::string_view line : split(text, "\n")) {
    if (!line.starts_with(kLabel)) continue;
    const auto minor = parse_number<std::uint16_t>(trim(line.substr(kLabel.size())));
    if (minor) return "/dev/nvidia" + std::to_string(*minor);
  }
  return {};
}

std::string render_device_file(const std::string& folder) {
  for (const std::string& name : sysfs_entries(folder + "/drm")) {
    if (name.starts_with("renderD")) return "/dev/dri/" + name;
  }
  return {};
}

}  // namespace

PortState parse_sysfs_port_state(std::string_view text) {
  switch (parse_number<int>(text.substr(0, text.find(':'))).value_or(0)) {
    case 1:
      return PortState::Down;
    case 2:
      return PortState::Init;
    case 3:
      return PortState::Armed;
    case 4:
    case 5:  // ACTIVE_DEFER
      return PortState::Active;
    default:
      return PortState::Unknown;
  }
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
  for (const std::string& name : sysfs_entries(hca_folder(root, ""))) {
    const std::string folder = hca_folder(root, name);
    Hca hca{.name = name, .bus_id = linked_bus_id(folder + "/device")};
    // A subfunction's device is not a PCI one, but lies below one.
    if (hca.bus_id.empty()) hca.bus_id = linked_bus_id(folder);
    hca.description = read_attribute(folder + "/node_desc");
    const std::string ports = folder + "/ports/";
    for (const std::string& entry : sysfs_entries(ports)) {
      const std::uint16_t number = parse_number<std::uint16_t>(entry).value_or(0);
      // Only a switch has port 0.
      if (number == 0) continue;
      const std::string port = ports + entry;
      hca.ports.push_back({.number = number,
                           .guid = guid_in_gid(read_attribute(port + "/gids/0")),
                           .state = parse_sysfs_port_state(read_attribute(port + "/state"))});
    }
    if (!hca.ports.empty()) hcas.push_back(std::move(hca));
  }
  return hcas;
}

void read_hca_details(const std::string& root, Hca& hca) {
  const std::string folder = hca_folder(root, hca.name);
  hca.guid = parse_guid(read_attribute(folder + "/node_guid")).value_or(Guid{});
  for (HcaPort& port : hca.ports) {
    const std::string port_folder = folder + "/ports/" + std::to_string(port.number);
    const std::string layer = read_attribute(port_folder + "/link_layer");
    if (layer == "InfiniBand") port.link_layer = LinkLayer::InfiniBand;
    if (layer == "Ethernet") port.link_layer = LinkLayer::Ethernet;
    port.gbps = leading_number(read_attribute(port_folder + "/rate"));
  }
  if (!hca.bus_id.empty()) read_pcie_links(pci_folder(root, hca.bus_id), hca.attachment);
}

void read_gpu_details(const std::string& root, Gpu& gpu) {
  const std::string folder = pci_folder(root, gpu.bus_id);
  read_pcie_links(folder, gpu.attachment);
  gpu.device_file = gpu.vendor == GpuVendor::Nvidia ? nvidia_device_file(root, gpu.bus_id)
                                                    : render_device_file(folder);
}

}  // namespace railyard
