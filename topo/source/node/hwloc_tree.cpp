#include "topo/source/node/hwloc_tree.h"

#include <fmt/core.h>
#include <hwloc.h>

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <string>

#include "topo/base/error.h"
#include "topo/base/strings.h"
#include "topo/source/node/sysfs.h"

namespace railyard {
namespace {

constexpr int kNewestHwlocXml = 3;

/// hwloc 3 made the type a set of bits. Only the verbs devices matter here.
std::string_view osdev_type_of_version_2(const XmlElement& object) {
  constexpr unsigned kOpenFabricsBit = 1U << 5;
  const bool verbs =
      (parse_number<unsigned>(object.attribute("osdev_type")).value_or(0) & kOpenFabricsBit) != 0 ||
      std::ranges::any_of(object.children, [](const XmlElement& info) {
        return info.attribute("name") == "NodeGUID";
      });
  return verbs ? "3" : "1";
}

bool is_hwloc_bitmap(std::string_view text) {
  const auto words = split(text, ",");
  return text.starts_with("0x") && !text.ends_with(',') &&
         std::ranges::all_of(words, [](std::string_view word) {
           return word == "0xf...f" || (word.starts_with("0x") && word.size() > 2 &&
                                        word.find_first_not_of("0123456789abcdef", 2) == word.npos);
         });
}

/// hwloc trusts its own files, and meets these faults with an assertion or a null pointer.
void check_hwloc_object(const XmlElement& object) {
  const auto fail = [&](std::string_view attribute) {
    throw InputError(
        fmt::format("{}: the object has no valid {}; save it again with lstopo --of xml",
                    object.place, printable(attribute)));
  };
  const std::string_view type = object.attribute("type");
  if (type.empty()) fail("type");
  const bool has_cpus = type != "Bridge" && type != "PCIDev" && type != "OSDev" && type != "Misc";
  if (has_cpus && object.attribute("cpuset").empty()) fail("cpuset");
  for (const auto& [key, value] : object.attributes) {
    if (!key.ends_with("cpuset") && !key.ends_with("nodeset")) continue;
    if (!is_hwloc_bitmap(value)) fail(key);
    const std::string complete = "complete_" + key;
    if ((key == "cpuset" || key == "nodeset") && object.attribute(complete).empty()) fail(complete);
  }
}

void append_hwloc_attribute(std::string& text, std::string_view key, std::string_view value) {
  std::string plain = printable(value);
  std::ranges::replace_if(
      plain, [](char c) { return c == '"' || c == '&' || c == '<' || c == '>'; }, '?');
  text += fmt::format(" {}=\"{}\"", key, plain);
}

void append_hwloc_object(std::string& text, const XmlElement& object, int version) {
  check_hwloc_object(object);
  // hwloc reads the other attributes according to the type.
  text += "<object";
  append_hwloc_attribute(text, "type", object.attribute("type"));
  for (const auto& [key, value] : object.attributes) {
    if (key == "type" || key == "id") continue;
    const bool converted = version >= 3 && key == "osdev_type";
    append_hwloc_attribute(text, key, converted ? osdev_type_of_version_2(object) : value);
  }
  text += ">\n";
  for (const XmlElement& child : object.children) {
    if (child.name != "info") continue;
    text += "<info";
    for (const char* key : {"name", "value"})
      append_hwloc_attribute(text, key, child.attribute(key));
    text += "/>\n";
  }
  for (const XmlElement& child : object.children) {
    if (child.name == "object") append_hwloc_object(text, child, version);
  }
  text += "</object>\n";
}

/// The objects of a <topology> element as text that hwloc 2 loads, also from hwloc 3, whose files
/// it refuses. Throws InputError for a newer version, and for an object that would crash hwloc.
std::string loadable_hwloc_xml(const XmlElement& topology) {
  const std::string_view spelled = topology.attribute("version");
  const int version =
      spelled.empty() ? 1 : parse_number<int>(spelled.substr(0, spelled.find('.'))).value_or(0);
  if (version < 1 || version > kNewestHwlocXml) {
    throw InputError(
        fmt::format("{}: hwloc XML version {} is unknown; save it with lstopo "
                    "--export-xml-flags v2",
                    topology.place, printable(spelled)));
  }
  const auto machine = std::ranges::find(topology.children, "object", &XmlElement::name);
  if (machine == topology.children.end())
    throw InputError(topology.place + ": the topology is empty");
  std::string text = "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n";
  text += version == 1 ? "<!DOCTYPE topology SYSTEM \"hwloc.dtd\">\n<topology>\n"
                       : "<!DOCTYPE topology SYSTEM \"hwloc2.dtd\">\n<topology version=\"2.0\">\n";
  append_hwloc_object(text, *machine, version);
  return text + "</topology>\n";
}

using Topology = std::unique_ptr<hwloc_topology, void (*)(hwloc_topology_t)>;
using Bitmap = std::unique_ptr<hwloc_bitmap_s, void (*)(hwloc_bitmap_t)>;

Topology new_topology() {
  hwloc_topology_t handle = nullptr;
  if (hwloc_topology_init(&handle) != 0) throw std::bad_alloc();
  Topology topology(handle, hwloc_topology_destroy);
  hwloc_topology_set_io_types_filter(handle, HWLOC_TYPE_FILTER_KEEP_IMPORTANT);
  // To hwloc, a Data Direct function is not important.
  hwloc_topology_set_type_filter(handle, HWLOC_OBJ_PCI_DEVICE, HWLOC_TYPE_FILTER_KEEP_ALL);
  // Inside a job's cgroup, the cores must still have the numbers that slurmd gives them.
  hwloc_topology_set_flags(handle, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED);
  return topology;
}

/// The objects of one type that have a CPU in `cpus`.
std::vector<hwloc_obj_t> objects_at(hwloc_topology_t topology, hwloc_obj_type_t type,
                                    hwloc_const_cpuset_t cpus) {
  std::vector<hwloc_obj_t> found;
  for (hwloc_obj_t at = nullptr; (at = hwloc_get_next_obj_by_type(topology, type, at));) {
    if (hwloc_bitmap_intersects(at->cpuset, cpus)) found.push_back(at);
  }
  return found;
}

/// Slurm numbers cores in hwloc's logical order.
std::string core_list(hwloc_topology_t topology, const std::vector<hwloc_obj_t>& places) {
  const Bitmap cores(hwloc_bitmap_alloc(), hwloc_bitmap_free);
  for (hwloc_obj_t place : places) {
    for (hwloc_obj_t core : objects_at(topology, HWLOC_OBJ_CORE, place->cpuset)) {
      hwloc_bitmap_set(cores.get(), core->logical_index);
    }
  }
  std::string text(hwloc_bitmap_list_snprintf(nullptr, 0, cores.get()), '\0');
  hwloc_bitmap_list_snprintf(text.data(), text.size() + 1, cores.get());
  return text;
}

std::string socket_cores(hwloc_topology_t topology, hwloc_const_cpuset_t cpus) {
  return core_list(topology, objects_at(topology, HWLOC_OBJ_PACKAGE, cpus));
}

/// A GPU's own memory, as on POWER9 and Grace, is a NUMA node that no device is attached to.
std::vector<hwloc_obj_t> numa_nodes_at(hwloc_topology_t topology, hwloc_const_nodeset_t nodes) {
  std::vector<hwloc_obj_t> found;
  for (hwloc_obj_t at = nullptr;
       (at = hwloc_get_next_obj_by_type(topology, HWLOC_OBJ_NUMANODE, at));) {
    const bool of_gpu = at->subtype != nullptr && std::string_view(at->subtype) == "GPUMemory";
    if (!of_gpu && hwloc_bitmap_intersects(at->nodeset, nodes)) found.push_back(at);
  }
  return found;
}

std::string_view info_of(hwloc_obj_t object, const std::string& name) {
  const char* value = hwloc_obj_get_info_by_name(object, name.c_str());
  return value == nullptr ? "" : value;
}

/// hwloc does not record the link layer, but only InfiniBand has LIDs, and RoCE makes its first GID
/// from the MAC address.
LinkLayer guess_link_layer(std::uint16_t class_id, std::string_view lid, Guid guid) {
  if (!lid.empty() && lid != "0x0") return LinkLayer::InfiniBand;
  const bool from_mac = ((static_cast<std::uint64_t>(guid) >> 24) & 0xffff) == 0xfffe;
  return from_mac || class_id == kEthernetClass ? LinkLayer::Ethernet : LinkLayer::InfiniBand;
}

Hca verbs_device(hwloc_obj_t object, const PciDevice& device) {
  Hca hca{.name = object->name,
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

/// hwloc_get_common_ancestor_obj crashes on devices at different depths, so keep the whole path.
void locate_device(hwloc_topology_t topology, hwloc_obj_t object, PciDevice& device) {
  PciPosition& position = device.position;
  hwloc_obj_t above = object->parent;
  for (; hwloc_obj_type_is_io(above->type); above = above->parent) {
    std::string name = std::to_string(above->depth) + "." + std::to_string(above->logical_index);
    if (above->type == HWLOC_OBJ_BRIDGE &&
        above->attr->bridge.upstream_type == HWLOC_OBJ_BRIDGE_HOST) {
      position.host_bridge = std::move(name);
    } else {
      position.bridges.insert(position.bridges.begin(), std::move(name));
    }
  }
  const std::vector<hwloc_obj_t> local = numa_nodes_at(topology, above->nodeset);
  for (hwloc_obj_t numa : local) position.numa_nodes.push_back(numa->os_index);
  std::ranges::sort(position.numa_nodes);
  // High-bandwidth memory is a second NUMA node in the same place.
  if (!local.empty() && local.front()->parent == local.back()->parent) {
    device.attachment.numa_node = position.numa_nodes.front();
  }
  device.attachment.cores = socket_cores(topology, above->cpuset);
}

PciTree tree_of(hwloc_topology_t topology) {
  PciTree tree;
  for (hwloc_obj_t object = nullptr; (object = hwloc_get_next_pcidev(topology, object));) {
    const auto& pci = object->attr->pcidev;
    PciDevice device{
        .bus_id = fmt::format("{:04x}:{:02x}:{:02x}.{:x}", pci.domain, pci.bus, pci.dev, pci.func),
        .vendor_id = pci.vendor_id,
        .device_id = pci.device_id,
        .class_id = pci.class_id};
    locate_device(topology, object, device);
    for (hwloc_obj_t child = object->io_first_child; child; child = child->next_sibling) {
      if (child->type == HWLOC_OBJ_OS_DEVICE && child->name != nullptr &&
          child->attr->osdev.type == HWLOC_OBJ_OSDEV_OPENFABRICS) {
        device.hcas.push_back(verbs_device(child, device));
      }
    }
    tree.devices.push_back(std::move(device));
  }
  for (hwloc_obj_t numa : numa_nodes_at(topology, hwloc_get_root_obj(topology)->nodeset)) {
    tree.numa_nodes.push_back({numa->os_index, core_list(topology, {numa})});
    tree.socket_cores[numa->os_index] = socket_cores(topology, numa->cpuset);
  }
  std::ranges::sort(tree.numa_nodes, {}, &NumaNode::number);
  return tree;
}

}  // namespace

PciTree read_hwloc_machine(const std::string& root) {
  // A launcher may point these at a topology that has no devices in it.
  unsetenv("HWLOC_XMLFILE");
  unsetenv("HWLOC_SYNTHETIC");
  if (root == "/") {
    unsetenv("HWLOC_FSROOT");
  } else {
    setenv("HWLOC_FSROOT", root.c_str(), 1);
  }
  const Topology topology = new_topology();
  // The GPU libraries' backends would wake the GPUs, and add nothing that is used here.
  for (const char* backend : {"nvml", "cuda", "opencl", "rsmi", "levelzero", "gl"}) {
    hwloc_topology_set_components(topology.get(), HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST,
                                  backend);
  }
  if (hwloc_topology_load(topology.get()) != 0) {
    throw InputError("hwloc cannot read the machine under " + root);
  }
  return tree_of(topology.get());
}

PciTree read_hwloc_xml(const XmlElement& topology_element) {
  const std::string text = loadable_hwloc_xml(topology_element);
  const Topology topology = new_topology();
  const int size = static_cast<int>(text.size() + 1);
  if (hwloc_topology_set_xmlbuffer(topology.get(), text.c_str(), size) != 0 ||
      hwloc_topology_load(topology.get()) != 0) {
    throw InputError(topology_element.place +
                     ": hwloc cannot load this topology; save it again with lstopo --of xml");
  }
  return tree_of(topology.get());
}

}  // namespace railyard
