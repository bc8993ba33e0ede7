// XML over Expat, and the PCIe trees that are read from it.
#include "topo/source/node/xml.h"

#include <expat.h>
#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <memory>
#include <set>
#include <utility>

#include "topo/base/error.h"
#include "topo/base/file.h"
#include "topo/base/strings.h"
#include "topo/source/node/node_inventory.h"
#include "topo/source/node/sysfs.h"

namespace railyard {
namespace {

constexpr std::size_t kMaxXmlDepth = 128;
constexpr std::size_t kMaxXmlBytes = 64U << 20;

struct XmlReading {
  XML_Parser parser = nullptr;
  const std::string& origin;
  std::size_t skipped_lines = 0;
  /// The elements that are still open, below a holder for the root.
  std::vector<XmlElement> open{1};

  std::string place() const {
    return fmt::format("{}:{}", origin, XML_GetCurrentLineNumber(parser) + skipped_lines);
  }
};

void on_xml_start(void* data, const char* name, const char** attributes) {
  auto& reading = *static_cast<XmlReading*>(data);
  XmlElement element{.name = name, .place = reading.place()};
  for (; *attributes != nullptr; attributes += 2) {
    element.attributes.emplace_back(attributes[0], attributes[1]);
  }
  reading.open.push_back(std::move(element));
  if (reading.open.size() > kMaxXmlDepth) XML_StopParser(reading.parser, XML_FALSE);
}

void on_xml_end(void* data, const char* /*name*/) {
  auto& reading = *static_cast<XmlReading*>(data);
  XmlElement element = std::move(reading.open.back());
  reading.open.pop_back();
  element.text = std::string(trim(element.text));
  reading.open.back().children.push_back(std::move(element));
}

void on_xml_text(void* data, const char* text, int length) {
  static_cast<XmlReading*>(data)->open.back().text.append(text, length);
}

/// Where the first line that starts with a tag has that tag.
std::size_t first_tag(std::string_view text) {
  for (const std::string_view line : split(text, "\n")) {
    if (trim(line).starts_with('<')) return trim(line).data() - text.data();
  }
  return text.npos;
}

// The two kinds of XML that describe a node's PCIe tree: hwloc's and NCCL's

constexpr std::uint16_t kNvidiaVendorId = 0x10de;
constexpr std::uint16_t kAmdVendorId = 0x1002;
constexpr std::uint16_t kInfiniBandClass = 0x0207;
constexpr std::uint16_t kEthernetClass = 0x0200;

/// The hexadecimal number that `text` starts with, less its lowest bits.
std::uint16_t pci_number(std::string_view text, int lowest = 0) {
  if (text.starts_with("0x")) text.remove_prefix(2);
  std::uint32_t value = 0;
  std::from_chars(text.data(), text.data() + text.size(), value, 16);
  return value >> lowest;
}

/// AMD's Instinct cards are of the class "other display" or "accelerator".
bool is_instinct(const PciDevice& device) {
  return device.class_id == 0x0380 || device.class_id == 0x1200;
}

LinkLayer link_layer_of_class(std::uint16_t class_id) {
  if (class_id == kInfiniBandClass) return LinkLayer::InfiniBand;
  return class_id == kEthernetClass ? LinkLayer::Ethernet : LinkLayer::Unknown;
}

/// An adapter whose verbs device is not known goes by its bus id.
void add_nameless_hca(PciDevice& device) {
  device.hcas.push_back({.name = device.bus_id,
                         .bus_id = device.bus_id,
                         .ports = {{.link_layer = link_layer_of_class(device.class_id)}}});
}

// hwloc's XML. The library is not given the file, since hwloc 2 refuses those of hwloc 3, and meets
// a damaged one with an assertion or a null pointer.

std::string_view info_of(const XmlElement& object, std::string_view name) {
  for (const XmlElement& info : object.children) {
    if (info.name == "info" && info.attribute("name") == name) return info.attribute("value");
  }
  return {};
}

/// hwloc does not record the link layer, but only InfiniBand has LIDs, and RoCE makes its first GID
/// from the MAC address.
LinkLayer guess_link_layer(std::uint16_t class_id, std::string_view lid, Guid guid) {
  if (!lid.empty() && lid != "0x0") return LinkLayer::InfiniBand;
  const bool from_mac = ((static_cast<std::uint64_t>(guid) >> 24) & 0xffff) == 0xfffe;
  return from_mac || class_id == kEthernetClass ? LinkLayer::Ethernet : LinkLayer::InfiniBand;
}

Hca verbs_device(const XmlElement& object, const PciDevice& device) {
  Hca hca{.name = printable(object.attribute("name")),
          .bus_id = device.bus_id,
          .guid = parse_guid(info_of(object, "NodeGUID")).value_or(Guid{})};
  for (std::uint16_t number = 1; number <= UINT8_MAX; ++number) {
    const auto info = [&](const char* key) {
      return info_of(object, fmt::format("Port{}{}", number, key));
    };
    if (number > 1 && info("State").empty() && info("GID0").empty()) break;
    const Guid guid = guid_in_gid(info("GID0"));
    hca.ports.push_back({.number = number,
                         .guid = guid,
                         .link_layer = guess_link_layer(device.class_id, info("LID"), guid),
                         .state = parse_sysfs_port_state(info("State"))});
  }
  return hca;
}

class HwlocReader {
 public:
  explicit HwlocReader(int version) : version_(version) {}

  PciTree read(const XmlElement& machine) && {
    read_object(machine, 0, {});
    // hwloc 1 has no NUMA node on a machine with just one.
    if (numa_nodes_.empty()) numa_nodes_.emplace(0, 0);
    for (const auto& [number, holder] : numa_nodes_) {
      tree_.numa_nodes.push_back({number, core_list(holder)});
      tree_.socket_cores[number] = socket_cores(holder);
    }
    for (std::size_t i = 0; i < device_holders_.size(); ++i) {
      locate(tree_.devices[i], device_holders_[i]);
    }
    return std::move(tree_);
  }

 private:
  /// The machine, a socket, a core or any other object that has CPUs. Its index is its place in the
  /// file, which is hwloc's logical order, by which Slurm numbers cores.
  struct Holder {
    /// The holders below it are those up to this index.
    std::size_t end = 0;
    std::size_t first_core = 0;
    std::size_t end_core = 0;
    bool is_socket = false;
  };

  /// `holder` and `position` are those of its parent.
  void read_object(const XmlElement& object, std::size_t holder, PciPosition position) {
    const std::string_view type = object.attribute("type");
    // From hwloc 2, memory hangs beside the CPUs that it is local to, and not above them.
    const bool is_memory = version_ > 1 && (type == "NUMANode" || type == "MemCache");
    const bool has_cpus = holders_.empty() || (!is_memory && type != "Bridge" && type != "PCIDev" &&
                                               type != "OSDev" && type != "Misc");
    if (has_cpus) {
      if (object.attribute("cpuset").empty()) {
        throw InputError(object.place +
                         ": the object has no valid cpuset; save it again with lstopo --of xml");
      }
      holder = holders_.size();
      holders_.push_back(
          {.first_core = cores_, .is_socket = type == "Package" || type == "Socket"});
    }
    if (type == "Core") ++cores_;
    // A GPU's own memory, as on POWER9 and Grace, is a NUMA node that no device is attached to.
    if (type == "NUMANode" && object.attribute("subtype") != "GPUMemory" &&
        info_of(object, "Type") != "GPUMemory") {
      numa_nodes_.emplace(parse_number<std::uint32_t>(object.attribute("os_index")).value_or(0),
                          holder);
    }
    if (type == "PCIDev") read_device(object, holder, position);
    if (type == "Bridge") {
      const bool from_host = object.attribute("bridge_type").starts_with('0');
      (from_host ? position.host_bridge : position.bridges.emplace_back()) =
          std::to_string(bridges_++);
    }
    for (const XmlElement& child : object.children) {
      if (child.name == "object") read_object(child, holder, position);
    }
    if (!has_cpus) return;
    holders_[holder].end = holders_.size();
    holders_[holder].end_core = cores_;
  }

  void read_device(const XmlElement& object, std::size_t holder, const PciPosition& position) {
    // Such as "0302 [10de:1db8] [10de:131d] a1".
    const std::vector<std::string_view> ids = split(object.attribute("pci_type"), " [:]");
    const std::string bus_id = to_lower(object.attribute("pci_busid"));
    if (ids.size() < 3 || !is_bus_id(bus_id)) return;
    PciDevice device{bus_id, pci_number(ids[1]), pci_number(ids[2]), pci_number(ids[0]), position};
    for (const XmlElement& child : object.children) {
      if (is_verbs_device(child)) device.hcas.push_back(verbs_device(child, device));
    }
    tree_.devices.push_back(std::move(device));
    device_holders_.push_back(holder);
  }

  bool is_verbs_device(const XmlElement& object) const {
    constexpr unsigned kOpenFabrics = 3;
    // hwloc 3 made the type a set of bits.
    constexpr unsigned kOpenFabricsBit = 1U << 5;
    const unsigned type = parse_number<unsigned>(object.attribute("osdev_type")).value_or(0);
    if (object.attribute("name").empty()) return false;
    if (version_ < 3) return type == kOpenFabrics;
    return (type & kOpenFabricsBit) != 0 || !info_of(object, "NodeGUID").empty();
  }

  bool holds(std::size_t upper, std::size_t lower) const {
    return upper <= lower && lower < holders_[upper].end;
  }

  std::string core_list(std::size_t holder) const {
    const std::size_t first = holders_[holder].first_core;
    const std::size_t end = holders_[holder].end_core;
    if (first == end) return {};
    return first + 1 == end ? std::to_string(first) : fmt::format("{}-{}", first, end - 1);
  }

  /// Those of the socket that the holder is in, or of the sockets in it. A holder without
  /// cores was saved inside a cgroup that hid them.
  std::string socket_cores(std::size_t holder) const {
    if (core_list(holder).empty()) return {};
    for (std::size_t socket = 0; socket < holders_.size(); ++socket) {
      if (!holders_[socket].is_socket) continue;
      if (holds(socket, holder) || holds(holder, socket))
        return core_list(std::min(socket, holder));
    }
    return {};
  }

  void locate(PciDevice& device, std::size_t holder) const {
    std::set<std::size_t> places;
    for (const auto& [number, place] : numa_nodes_) {
      if (!holds(place, holder) && !holds(holder, place)) continue;
      device.position.numa_nodes.push_back(number);
      places.insert(place);
    }
    // High-bandwidth memory is a second NUMA node in the same place.
    if (places.size() == 1) device.attachment.numa_node = device.position.numa_nodes.front();
    device.attachment.cores = socket_cores(holder);
  }

  int version_;
  std::size_t cores_ = 0;
  std::size_t bridges_ = 0;
  std::vector<Holder> holders_;
  /// By number, the holder of each.
  std::map<std::uint32_t, std::size_t> numa_nodes_;
  std::vector<std::size_t> device_holders_;
  PciTree tree_;
};

PciTree read_hwloc_topology(const XmlElement& topology) {
  constexpr int kNewestVersion = 3;
  const std::string_view spelled = topology.attribute("version");
  const int version =
      spelled.empty() ? 1 : parse_number<int>(spelled.substr(0, spelled.find('.'))).value_or(0);
  if (version < 1 || version > kNewestVersion) {
    throw InputError(
        fmt::format("{}: hwloc XML version {} is unknown; save it with lstopo "
                    "--export-xml-flags v2",
                    topology.place, printable(spelled)));
  }
  const XmlElement& machine = topology.child("object");
  if (machine.name.empty()) throw InputError(topology.place + ": the topology is empty");
  return HwlocReader(version).read(machine);
}

// NCCL's topology files, in which cloud vendors describe the PCIe tree that their VMs hide.

/// NCCL adds "_dma" to the name of a device that it reaches by Data Direct.
std::string verbs_name(std::string_view name) {
  constexpr std::string_view kDataDirect = "_dma";
  if (name.ends_with(kDataDirect)) name.remove_suffix(kDataDirect.size());
  return std::string(name);
}

/// Null where an earlier device has that HCA: a dump may list one both with and without "_dma".
Hca* hca_called(const std::string& name, const PciTree& tree, PciDevice& device) {
  const auto has_it = [&](const PciDevice& other) {
    return std::ranges::count(other.hcas, name, &Hca::name) > 0;
  };
  if (!is_device_name(name) || std::ranges::any_of(tree.devices, has_it)) return nullptr;
  if (!has_it(device)) device.hcas.push_back({.name = name, .bus_id = device.bus_id});
  return &*std::ranges::find(device.hcas, name, &Hca::name);
}

/// A file that NCCL itself dumped has <nic><net name= port= speed=> below an adapter. A name such
/// as "mlx5_0+mlx5_1" stands for ports that NCCL has merged, and the speed is their sum. `port` is
/// the port's number plus the count of the card's ports before it.
void read_nccl_nets(const XmlElement& nic, const PciTree& tree, PciDevice& device) {
  int before = 0;
  for (const XmlElement& net : nic.children) {
    const int counted = parse_number<std::uint8_t>(net.attribute("port")).value_or(0);
    // A socket interface has port 0.
    if (net.name != "net" || counted == 0) continue;
    const auto names = split(net.attribute("name"), "+");
    const double mbps = parse_number<std::uint32_t>(net.attribute("speed")).value_or(0);
    for (auto name = names.begin(); name != names.end(); ++name) {
      Hca* hca = hca_called(verbs_name(*name), tree, device);
      // The ports of a merged entry may have entries of their own, which come first.
      const auto nth = static_cast<std::size_t>(std::count(names.begin(), name, *name));
      if (hca == nullptr || (names.size() > 1 && hca->ports.size() > nth)) continue;
      const auto number = static_cast<std::uint16_t>(std::max(counted - before, 1) + nth);
      if (std::ranges::count(hca->ports, number, &HcaPort::number) > 0) continue;
      hca->ports.push_back({.number = number,
                            .link_layer = link_layer_of_class(device.class_id),
                            .gbps = mbps / 1000 / static_cast<double>(names.size())});
    }
    before += static_cast<int>(names.size());
  }
}

void read_nccl_device(const XmlElement& pci, const PciPosition& position, PciTree& tree) {
  PciDevice device{.bus_id = to_lower(pci.attribute("busid")),
                   .vendor_id = pci_number(pci.attribute("vendor")),
                   .device_id = pci_number(pci.attribute("device")),
                   .class_id = pci_number(pci.attribute("class"), 8),
                   .position = position};
  if (!is_bus_id(device.bus_id)) {
    throw InputError(pci.place + ": expected a busid such as 0000:3b:00.0");
  }
  if (tree.find(device.bus_id) != nullptr) {
    throw InputError(fmt::format("{}: {} is listed twice", pci.place, device.bus_id));
  }
  // Vendors leave the vendor out. The classes of AMD's cards are not those of NVIDIA's.
  if (device.vendor_id == 0)
    device.vendor_id = is_instinct(device) ? kAmdVendorId : kNvidiaVendorId;
  device.attachment.numa_node = position.numa_nodes.front();
  device.attachment.link =
      parse_pcie_link(pci.attribute("link_speed"), pci.attribute("link_width"));
  for (const XmlElement& child : pci.children) {
    if (child.name == "nic") read_nccl_nets(child, tree, device);
  }
  // A vendor lists only the adapters that NCCL is to use, and gives them no names.
  if (device.class_id == kEthernetClass && pci.children.empty()) add_nameless_hca(device);
  tree.devices.push_back(std::move(device));
}

/// `names` counts up, to give each bridge one of its own.
void read_nccl_pci(const XmlElement& pci, PciPosition position, PciTree& tree, std::size_t& names) {
  const bool is_switch = std::ranges::count(pci.children, "pci", &XmlElement::name) > 0;
  if (!is_switch) return read_nccl_device(pci, position, tree);
  position.bridges.push_back(fmt::format("nccl{}", names++));
  position.bridges.emplace_back();
  for (const XmlElement& child : pci.children) {
    if (child.name != "pci") continue;
    position.bridges.back() = fmt::format("nccl{}", names++);
    read_nccl_pci(child, position, tree, names);
  }
}

PciTree read_nccl_topology(const XmlElement& system) {
  PciTree tree;
  std::size_t names = 0;
  for (const XmlElement& cpu : system.children) {
    if (cpu.name != "cpu") continue;
    const auto numa = parse_number<std::int32_t>(cpu.attribute("numaid"));
    if (!numa) throw InputError(cpu.place + ": expected a numaid such as 0");
    // A machine without NUMA has -1.
    const std::uint32_t number = std::max(*numa, 0);
    tree.numa_nodes.push_back({number});
    for (const XmlElement& pci : cpu.children) {
      if (pci.name == "pci") read_nccl_pci(pci, {.numa_nodes = {number}}, tree, names);
    }
  }
  if (tree.numa_nodes.empty())
    throw InputError(system.place + ": expected a <cpu> in the <system>");
  return tree;
}

}  // namespace

std::string_view XmlElement::attribute(std::string_view key) const {
  for (const auto& [attribute_name, value] : attributes) {
    if (attribute_name == key) return value;
  }
  return {};
}

const XmlElement& XmlElement::child(std::string_view child_name) const {
  static const XmlElement kAbsent;
  const auto found = std::ranges::find(children, child_name, &XmlElement::name);
  return found == children.end() ? kAbsent : *found;
}

XmlElement parse_xml(std::string_view text, const std::string& origin) {
  if (trim(text).empty()) throw InputError(origin + ": the file is empty");
  if (text.size() > kMaxXmlBytes) throw InputError(origin + ": too large to describe one node");
  const std::size_t start = first_tag(text);
  if (start == text.npos) throw InputError(origin + ": not XML");
  const std::unique_ptr<XML_ParserStruct, void (*)(XML_Parser)> parser(XML_ParserCreate("UTF-8"),
                                                                       XML_ParserFree);
  if (!parser) throw std::bad_alloc();
  XmlReading reading{parser.get(), origin};
  reading.skipped_lines = std::count(text.begin(), text.begin() + start, '\n');
  XML_SetUserData(parser.get(), &reading);
  XML_SetElementHandler(parser.get(), on_xml_start, on_xml_end);
  XML_SetCharacterDataHandler(parser.get(), on_xml_text);
  text.remove_prefix(start);
  XML_Parse(parser.get(), text.data(), static_cast<int>(text.size()), XML_TRUE);
  if (!reading.open.front().children.empty()) {
    return std::move(reading.open.front().children.front());
  }
  const XML_Error error = XML_GetErrorCode(parser.get());
  const bool cut_short = error == XML_ERROR_NO_ELEMENTS || error == XML_ERROR_UNCLOSED_TOKEN;
  throw InputError(fmt::format("{}: {}", reading.place(),
                               cut_short ? "the XML is incomplete; save the file again"
                                         : fmt::format("bad XML: {}", XML_ErrorString(error))));
}

std::optional<GpuVendor> gpu_vendor(const PciDevice& device) {
  const bool display = device.class_id == 0x0300 || device.class_id == 0x0302;
  if (device.vendor_id == kNvidiaVendorId && display) return GpuVendor::Nvidia;
  // The ES1000 and Rage XL are server consoles.
  const bool console = device.device_id == 0x515e || device.device_id == 0x4752;
  if (device.vendor_id != kAmdVendorId || console) return std::nullopt;
  return display || is_instinct(device) ? std::optional(GpuVendor::Amd) : std::nullopt;
}

PciTree parse_topology_xml(std::string_view text, const std::string& origin) {
  const XmlElement root = parse_xml(text, origin);
  if (root.name != "topology" && root.name != "system") {
    throw InputError(fmt::format("{}: <{}> starts neither hwloc XML nor an NCCL topology file",
                                 root.place, printable(root.name)));
  }
  PciTree tree = root.name == "system" ? read_nccl_topology(root) : read_hwloc_topology(root);
  for (PciDevice& device : tree.devices) {
    if (device.hcas.empty() && device.class_id == kInfiniBandClass) add_nameless_hca(device);
  }
  return tree;
}

PciTree load_topology_xml(const std::string& path) {
  return parse_topology_xml(read_typed_file(path), file_label(path));
}

}  // namespace railyard
