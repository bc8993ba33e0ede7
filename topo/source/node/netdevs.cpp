#include "topo/source/node/netdevs.h"

#include <algorithm>
#include <set>

#include "topo/base/strings.h"
#include "topo/source/node/kernel_files.h"

namespace railyard {
namespace {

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

}  // namespace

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

}  // namespace railyard
