#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "topo/infer/findings.h"

namespace railyard::inference {
namespace {

constexpr const char* kNamingRepair =
    "collect the node's inventory, or start rdma-ndd on it after its host name is set";

bool is_astray(const HostGroup& group, const HostPort& port) {
  return port.on_fabric() && port.leaf != group.leaves[port.position];
}

bool is_crossed(const HostGroup& group, const HostPort& port) {
  return is_astray(group, port) && std::ranges::count(group.leaves, port.leaf) > 0;
}

/// The place where the node has its cable on the right leaf, if it has one.
std::string proper_seat(const Survey& survey, const HostGroup& group, const Host& host,
                        const HostPort& port) {
  const std::uint32_t leaf = group.leaves[port.position];
  if (leaf == kNone)
    return fmt::format("{}'s leaf for rail {}", group.name, port.position / group.planes);
  for (const HostPort& other : host.ports) {
    if (other.leaf == leaf && is_astray(group, other)) return seat_label(survey.wiring, other);
  }
  return survey.wiring[leaf].name;
}

std::string move_of(const Survey& survey, const HostGroup& group, const Host& host,
                    const HostPort& port) {
  return fmt::format("{} from {} to {}", device_label(port), seat_label(survey.wiring, port),
                     proper_seat(survey, group, host, port));
}

std::optional<Finding> crossing_of(const Survey& survey, const HostGroup& group, const Host& host) {
  std::vector<std::string> moves;
  const HostPort* first = nullptr;
  for (const HostPort& port : host.ports) {
    if (!is_crossed(group, port)) continue;
    if (first == nullptr) first = &port;
    moves.push_back(move_of(survey, group, host, port));
  }
  if (first == nullptr) return std::nullopt;
  return finding_at(survey.wiring, host, *first, FindingKind::CrossedRails,
                    fmt::format("{} has crossed rails; move {}", host.name, brief_list(moves)));
}

/// Every node of the group is crossed in the same way, so the fault lies with the leaves.
std::optional<Finding> crossing_of_all(const Survey& survey, const HostGroup& group) {
  std::vector<std::string> leaves;
  Finding finding{.kind = FindingKind::CrossedRails};
  std::vector<const Host*> widest;
  for (const std::uint32_t host : group.hosts) {
    if (survey.hosts[host].width == group.width) widest.push_back(&survey.hosts[host]);
  }
  for (const HostPort& port : widest.front()->ports) {
    const auto is_alike = [&](const Host* host) {
      const HostPort* other = host->port_at(port.position);
      return other == nullptr || !other->on_fabric() || other->leaf == port.leaf;
    };
    if (!is_crossed(group, port)) continue;
    if (widest.size() < 2 || !std::ranges::all_of(widest, is_alike)) return std::nullopt;
    leaves.push_back(survey.wiring[port.leaf].name);
    if (leaves.size() > 1) continue;
    finding.hca = port.hca;
    finding.switch_name = leaves.front();
  }
  if (leaves.empty()) return std::nullopt;
  finding.message = fmt::format(
      "all nodes of {} have crossed rails: {} lead to other rails' spines; exchange those leaves' "
      "uplinks",
      group.name, brief_list(leaves));
  return finding;
}

void report_strays(const Survey& survey, const HostGroup& group, const Host& host,
                   const std::vector<std::uint32_t>& homes, Findings& findings) {
  std::map<std::uint32_t, std::vector<const HostPort*>> by_owner;
  for (const HostPort& port : host.ports) {
    if (!is_astray(group, port) || is_crossed(group, port)) continue;
    by_owner[homes[port.leaf]].push_back(&port);
  }
  for (const auto& [owner, ports] : by_owner) {
    std::vector<std::string> moves;
    for (const HostPort* port : ports) {
      moves.push_back(move_of(survey, group, host, *port));
    }
    const HostGroup& other = survey.groups[owner];
    const std::string where = &other == &group ? "a switch outside it" : other.name;
    findings.push_back(finding_at(survey.wiring, host, *ports.front(), FindingKind::SplitNode,
                                  fmt::format("{} is in {} but is also cabled into {}; move {}",
                                              host.name, group.name, where, brief_list(moves))));
  }
}

void report_adopted(const Survey& survey, const Host& host, Findings& findings) {
  std::vector<std::string> seats;
  for (const HostPort& port : host.ports) {
    if (port.adopted) seats.push_back(seat_label(survey.wiring, port));
  }
  if (seats.empty()) return;
  const HostPort& first = *std::ranges::find_if(host.ports, &HostPort::adopted);
  findings.push_back(
      finding_at(survey.wiring, host, first, FindingKind::UnnamedAdapter,
                 fmt::format("no host is named at {}, which is probably {}; {}", brief_list(seats),
                             port_label(host, first), kNamingRepair)));
}

/// Adapters on the same port number of a group's leaves are taken for one host's. Elsewhere, each
/// switch gets one finding.
void report_unnamed(const Survey& survey, const std::vector<std::uint32_t>& homes,
                    Findings& findings) {
  std::set<std::uint32_t> subnets;
  for (std::uint32_t i = 0; i < survey.wiring.size(); ++i) {
    if (survey.tiers.of[i] == 1) subnets.insert(survey.wiring[i].subnet);
  }
  std::map<std::pair<std::uint32_t, std::uint32_t>, std::vector<const HostPort*>> hosts;
  for (const HostPort& port : survey.unnamed) {
    if (!subnets.contains(survey.wiring[port.leaf].subnet) || survey.tiers.of[port.leaf] > 1) {
      continue;
    }
    const std::uint32_t home = homes[port.leaf];
    const bool by_number =
        home != kNone && std::ranges::count(survey.groups[home].leaves, port.leaf) == 1;
    hosts[{by_number ? home : kNone, by_number ? port.leaf_port : port.leaf}].push_back(&port);
  }
  for (const auto& entry : hosts) {
    std::vector<std::string> seats;
    const HostPort& first = *entry.second.front();
    for (const HostPort* port : entry.second) {
      const bool same_switch = port != &first && port->leaf == first.leaf;
      seats.push_back(same_switch ? std::to_string(port->leaf_port)
                                  : seat_label(survey.wiring, *port));
    }
    findings.push_back(
        {.kind = FindingKind::UnnamedAdapter,
         .message = fmt::format("no host is named at {} ({} says \"{}\"); {}", brief_list(seats),
                                to_string(first.guid), first.adapter->description, kNamingRepair),
         .hca = first.hca,
         .switch_name = survey.wiring[first.leaf].name,
         .port = first.leaf_port});
  }
}

}  // namespace

void report_miscabling(const Survey& survey, Findings& findings) {
  const std::vector<std::uint32_t> homes = home_groups(survey);
  for (const HostGroup& group : survey.groups) {
    const std::optional<Finding> of_all = crossing_of_all(survey, group);
    if (of_all) findings.push_back(*of_all);
    for (const std::uint32_t position : group.hosts) {
      const Host& host = survey.hosts[position];
      const std::optional<Finding> own =
          of_all && host.width == group.width ? std::nullopt : crossing_of(survey, group, host);
      if (own) findings.push_back(*own);
      report_strays(survey, group, host, homes, findings);
      report_adopted(survey, host, findings);
    }
  }
  report_unnamed(survey, homes, findings);
  const auto by_guid = std::ranges::count(survey.hosts, Identity::Guid, &Host::identity);
  if (by_guid == 0) return;
  findings.push_back(
      {.kind = FindingKind::UnnamedAdapter,
       .message = fmt::format("{} adapters do not name their hosts and are mapped by "
                              "GUID; give node inventories or a list of names",
                              by_guid)});
}

}  // namespace railyard::inference
