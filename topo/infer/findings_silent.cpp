#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "topo/base/hostlist.h"
#include "topo/infer/findings.h"
#include "topo/model/inventory_queries.h"

namespace railyard::inference {
namespace {

constexpr const char* kStaysInUse = "the ports stay in use, as last seen";

/// A node that Slurm cannot reach has stale ports too, and that is Slurm's to report.
std::vector<const HostPort*> silent_ports(const Host& host) {
  std::vector<const HostPort*> silent;
  for (const HostPort& port : host.ports) {
    if (!port.stale) continue;
    const auto hears = [&](const RoceCable& cable) {
      return cable.hca->name == port.hca && cable.number == port.hca_port && cable.link->neighbor;
    };
    if (host.inventory == nullptr || std::ranges::none_of(roce_cables(*host.inventory), hears)) {
      silent.push_back(&port);
    }
  }
  return silent;
}

/// Why none of the host's neighbors can be heard, or empty.
std::string deafness_of(const Host& host, std::size_t silent) {
  if (host.inventory == nullptr) return "there is no table or inventory; save one";
  if (!host.inventory->lldp_problem.empty()) return host.inventory->lldp_problem;
  if (silent < 2 || silent < host.ports.size()) return "";
  return "lldpd's table is empty; see that it listens on the RoCE interfaces, and that the NICs' "
         "firmware passes LLDP on";
}

struct SilentPort {
  const Host* host;
  const HostPort* port;
};

Finding silent_port(const Survey& survey, const Host& host, const HostPort& port) {
  const std::string seat = port.leaf == kNone ? "its leaf" : seat_label(survey.wiring, port);
  return finding_at(survey.wiring, host, port, FindingKind::SilentNeighbor,
                    fmt::format("{} is up but hears no LLDP neighbor, and stays in use; turn LLDP "
                                "on at {}",
                                port_label(host, port), seat));
}

Finding silent_leaf(const Survey& survey, const HostGroup& group,
                    const std::vector<SilentPort>& ports) {
  const HostPort& first = *ports.front().port;
  const std::string name = first.leaf == kNone ? "" : survey.wiring[first.leaf].name;
  const std::string leaf = name.empty() ? fmt::format("the leaf of {} for rail {}", group.name,
                                                      first.position / group.planes)
                                        : name;
  return {.kind = FindingKind::SilentNeighbor,
          .message = fmt::format("{} is silent on {} links that are up, and {}; turn LLDP on at "
                                 "that switch",
                                 leaf, ports.size(), kStaysInUse),
          .hca = first.hca,
          .switch_name = name,
          .group = name.empty() ? group.name : ""};
}

}  // namespace

void report_silent_neighbors(const Survey& survey, Findings& findings) {
  std::map<std::string, std::vector<std::string>> deaf;
  for (const HostGroup& group : survey.groups) {
    std::map<std::pair<std::uint32_t, std::uint32_t>, std::vector<SilentPort>> by_leaf;
    for (const std::uint32_t position : group.hosts) {
      const Host& host = survey.hosts[position];
      const std::vector<const HostPort*> silent = silent_ports(host);
      if (silent.empty()) continue;
      if (const std::string cause = deafness_of(host, silent.size()); !cause.empty()) {
        deaf[cause].push_back(host.name);
        continue;
      }
      for (const HostPort* port : silent) {
        by_leaf[{port->leaf, port->leaf == kNone ? port->position : 0}].push_back({&host, port});
      }
    }
    for (const auto& [leaf, ports] : by_leaf) {
      if (ports.size() > 1 && 2 * ports.size() > group.hosts.size()) {
        findings.push_back(silent_leaf(survey, group, ports));
        continue;
      }
      for (const SilentPort& one : ports) {
        findings.push_back(silent_port(survey, *one.host, *one.port));
      }
    }
  }
  for (const auto& [cause, names] : deaf) {
    findings.push_back({.kind = FindingKind::SilentNeighbor,
                        .message = fmt::format("the LLDP neighbors of {} are unknown, and {}: {}",
                                               compress_hostlist(names), kStaysInUse, cause),
                        .node = names.size() == 1 ? names.front() : ""});
  }
}

}  // namespace railyard::inference
