#include <fmt/core.h>

#include <algorithm>

#include "topo/base/hostlist.h"
#include "topo/infer/findings.h"

namespace railyard::inference {
namespace {

/// The hosts of the group whose type has that position.
std::vector<const Host*> hosts_at(const Survey& survey, const HostGroup& group,
                                  std::uint32_t position) {
  std::vector<const Host*> hosts;
  for (const std::uint32_t host : group.hosts) {
    if (survey.hosts[host].port_at(position) != nullptr) hosts.push_back(&survey.hosts[host]);
  }
  return hosts;
}

/// One node cannot tell a missing leaf from a missing cable, unless the leaf is known.
bool lacks_leaf(const Survey& survey, const HostGroup& group, std::uint32_t rail) {
  const std::uint32_t leaf = group.leaves[rail];
  if (leaf != kNone) return !survey.wiring.is_present(leaf);
  const std::vector<const Host*> hosts = hosts_at(survey, group, rail);
  return hosts.size() > 1 &&
         std::ranges::none_of(hosts, [&](const Host* host) { return host->port_at(rail)->stale; });
}

Finding missing_leaf(const Survey& survey, const HostGroup& group, std::uint32_t rail) {
  const std::uint32_t leaf = group.leaves[rail];
  const std::vector<const Host*> hosts = hosts_at(survey, group, rail);
  std::vector<std::string> names;
  names.reserve(hosts.size());
  for (const Host* host : hosts) names.push_back(host->name);
  const std::string& hca = hosts.front()->port_at(rail)->hca;
  const std::string name = leaf == kNone ? "" : survey.wiring[leaf].name;
  const bool shared = leaf != kNone && std::ranges::count(group.leaves, leaf) > 1;
  const std::string which = name.empty() ? fmt::format("for rail {}", rail / group.planes) : name;
  const std::string lost = shared || hca.empty()
                               ? "its links are"
                               : (group.planes > 1 ? "a plane of " : "") + hca + " is";
  return {
      .kind = FindingKind::MissingLeaf,
      .message = fmt::format("{} lacks its leaf {}, so {} down on {}; check that switch's power "
                             "and uplinks",
                             group.name, which, lost, compress_hostlist(names)),
      .hca = shared ? "" : hca,
      .switch_name = name,
      .group = name.empty() ? group.name : ""};
}

/// Where the cable of a port that has never been seen would go, by the node's other ports.
std::optional<std::uint16_t> likely_leaf_port(const Survey& survey, const Host& host,
                                              std::uint32_t leaf) {
  Tally<std::uint16_t> numbers;
  for (const HostPort& port : host.ports) {
    if (port.on_fabric()) numbers.add(port.leaf_port);
  }
  if (numbers.votes().size() != 1 || !survey.wiring.is_present(leaf)) return std::nullopt;
  const std::uint16_t number = numbers.winner();
  if (find_port(*survey.wiring[leaf].device, number) != nullptr) return std::nullopt;
  return number;
}

Finding missing_rail(const Survey& survey, const HostGroup& group, const Host& host,
                     const HostPort& port) {
  Finding finding = finding_at(survey.wiring, host, port, FindingKind::MissingRail, "");
  const std::uint32_t leaf = group.leaves[port.position];
  if (port.leaf == kNone && leaf != kNone) {
    finding.switch_name = survey.wiring[leaf].name;
    finding.port = likely_leaf_port(survey, host, leaf);
  }
  std::string place = finding.switch_name.empty() ? "its leaf" : finding.switch_name;
  if (finding.port) {
    // A port that has never been seen has the name of its fellows on the other leaves.
    const HostPort& named =
        port.leaf != kNone ? port : *std::ranges::find_if(host.ports, &HostPort::on_fabric);
    place += " port " + port_word(survey.wiring[named.leaf].port_names, *finding.port);
  }
  finding.message = fmt::format("{} has no link to {}; reseat or replace the cable, then the HCA",
                                port_label(host, port), place);
  if (host.ethernet && host.inventory == nullptr) {
    finding.message += ", or if the link is up, see that both ends run LLDP";
  }
  return finding;
}

Finding absent_node(const std::string& name, bool may_be_unnamed) {
  return {.kind = FindingKind::AbsentNode,
          .message = fmt::format("{} is not on the fabric; check its power and cables{}", name,
                                 may_be_unnamed ? ", and whether the unnamed adapters are its own"
                                                : ", or list it in IgnoreNodes"),
          .node = name};
}

void report_host(const Survey& survey, const HostGroup& group, const Host& host,
                 const IdSet& inactive, Findings& findings) {
  const auto is_explained = [&](const HostPort& port) {
    return lacks_leaf(survey, group, port.position);
  };
  if (std::ranges::none_of(host.ports, &HostPort::on_fabric)) {
    if (!std::ranges::all_of(host.ports, is_explained)) {
      findings.push_back(absent_node(host.name, false));
    }
    return;
  }
  for (const HostPort& port : host.ports) {
    if (!port.on_fabric()) {
      if (!is_explained(port) && !port.stale)
        findings.push_back(missing_rail(survey, group, host, port));
    } else if (!is_working(port.state) && !contains(inactive, survey.wiring[port.leaf].subnet)) {
      findings.push_back(finding_at(
          survey.wiring, host, port, FindingKind::InactiveRail,
          fmt::format("{} is linked to {} but is not Active; look in the subnet manager's log, "
                      "then reset the port",
                      port_label(host, port), seat_label(survey.wiring, port))));
    }
  }
}

}  // namespace

IdSet report_inactive_subnets(const Survey& survey, Findings& findings) {
  std::map<std::uint32_t, std::ptrdiff_t> inactive_lead;
  for (std::uint32_t i = 0; i < survey.wiring.size(); ++i) {
    if (survey.tiers.of[i] == 0 || !survey.wiring.is_present(i)) continue;
    std::ptrdiff_t& lead = inactive_lead[survey.wiring[i].subnet];
    for (const Port& port : survey.wiring[i].device->ports) lead += is_working(port.state) ? -1 : 1;
  }
  IdSet inactive;
  for (const auto& [subnet, lead] : inactive_lead) {
    if (lead <= 1) continue;
    inactive.push_back(subnet);
    const std::string& name = survey.wiring[subnet].name;
    findings.push_back({.kind = FindingKind::InactiveSubnet,
                        .message = fmt::format("most links in the subnet of {} are not Active; "
                                               "start its subnet manager",
                                               name),
                        .switch_name = name});
  }
  return inactive;
}

void report_missing_links(const Survey& survey, const IdSet& inactive, Findings& findings) {
  for (std::uint32_t rail = 0; rail < survey.groups.front().leaves.size(); ++rail) {
    for (const HostGroup& group : survey.groups) {
      const std::uint32_t leaf = group.leaves[rail];
      const bool told =
          leaf != kNone && std::ranges::find(group.leaves, leaf) - group.leaves.begin() < rail;
      if (lacks_leaf(survey, group, rail) && !told) {
        findings.push_back(missing_leaf(survey, group, rail));
      }
    }
  }
  for (const HostGroup& group : survey.groups) {
    for (const std::uint32_t host : group.hosts) {
      report_host(survey, group, survey.hosts[host], inactive, findings);
    }
  }
  for (const std::string& name : survey.absent) {
    findings.push_back(absent_node(name, !survey.unnamed.empty()));
  }
}

}  // namespace railyard::inference
