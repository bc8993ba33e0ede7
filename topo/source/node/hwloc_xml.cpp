#include "topo/source/node/hwloc_xml.h"

#include <fmt/core.h>

#include <algorithm>

#include "topo/base/error.h"
#include "topo/base/strings.h"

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

}  // namespace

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

}  // namespace railyard
