#include "topo/model/inventory.h"

#include <algorithm>
#include <array>
#include <cctype>

#include "topo/base/error.h"
#include "topo/base/strings.h"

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
  const auto alphanumeric = [](char c) {
    return (c >= '0' && c <= '9') || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
  };
  return !name.empty() && name.size() <= kLongest && alphanumeric(name.front()) &&
         std::all_of(name.begin(), name.end(),
                     [&](char c) { return alphanumeric(c) || c == '_' || c == '-' || c == '.'; });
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

bool is_working(const HcaPort& port) {
  return port.state == PortState::Active || port.state == PortState::Unknown;
}

}  // namespace railyard
