#include "topo/infer/findings.h"

#include <fmt/core.h>

#include <algorithm>

namespace railyard::inference {

std::string device_label(const HostPort& port) {
  if (port.hca.empty()) return fmt::format("rail {}", port.position);
  return port.hca_port == 1 ? port.hca : fmt::format("{}:{}", port.hca, port.hca_port);
}

std::string port_label(const Host& host, const HostPort& port) {
  return host.name + " " + device_label(port);
}

std::string seat_label(const WiredSwitch& one, std::uint16_t port) {
  return fmt::format("{} port {}", one.name, port_word(one.port_names, port));
}

std::string seat_label(const Wiring& wiring, const HostPort& port) {
  return seat_label(wiring[port.leaf], port.leaf_port);
}

Finding finding_at(const Wiring& wiring, const Host& host, const HostPort& port, FindingKind kind,
                   std::string message) {
  Finding finding{.kind = kind, .message = std::move(message), .node = host.name, .hca = port.hca};
  if (port.leaf != kNone) {
    finding.switch_name = wiring[port.leaf].name;
    finding.port = port.leaf_port;
  }
  return finding;
}

std::string brief_list(const std::vector<std::string>& items) {
  constexpr std::size_t kMostShown = 8;
  std::string list;
  for (std::size_t i = 0; i < std::min(items.size(), kMostShown); ++i) {
    list += (i == 0 ? "" : ", ") + items[i];
  }
  if (items.size() > kMostShown) list += fmt::format(" and {} more", items.size() - kMostShown);
  return list;
}

}  // namespace railyard::inference
