// Faults of the nodes' links.

#include <fmt/format.h>

#include <tuple>
#include <utility>

#include "topo/base/hostlist.h"
#include "topo/infer/survey.h"

namespace railyard::inference {
namespace {

// Links, leaves and nodes that are missing

/// The hosts of the group whose type has that position.
std::vector<const Host*> hosts_at(const HostGroup& group, std::uint32_t position) {
  std::vector<const Host*> hosts;
  for (const Host& host : group.hosts) {
    if (host.port_at(position) != nullptr) hosts.push_back(&host);
  }
  return hosts;
}

/// One node cannot tell a missing leaf from a missing cable, unless the leaf is known.
bool lacks_leaf(const Survey& survey, const HostGroup& group, std::uint32_t rail) {
  const std::uint32_t leaf = group.leaves[rail];
  if (leaf != kNone) return !survey.wiring.is_present(leaf);
  const std::vector<const Host*> hosts = hosts_at(group, rail);
  return hosts.size() > 1 && std::ranges::none_of(hosts, [&](const Host* host) {
           return host->port_at(rail)->is_stale();
         });
}

Finding missing_leaf(const Survey& survey, const HostGroup& group, std::uint32_t rail) {
  const std::uint32_t leaf = group.leaves[rail];
  const std::vector<const Host*> hosts = hosts_at(group, rail);
  const std::string& hca = hosts.front()->port_at(rail)->hca;
  const std::string name = leaf == kNone ? "" : survey.wiring[leaf].name;
  const bool shared = leaf != kNone && std::ranges::count(group.leaves, leaf) > 1;
  const std::string which = name.empty() ? fmt::format("for rail {}", rail / group.planes) : name;
  const std::string lost = shared || hca.empty()
                               ? "its links are"
                               : (group.planes > 1 ? "a plane of " : "") + hca + " is";
  return {.kind = FindingKind::MissingLeaf,
          .message =
              fmt::format("{} lacks its leaf {}, so {} down on {}; check that switch's power "
                          "and uplinks",
                          group.name, which, lost, compress_hostlist(collect(hosts, &Host::name))),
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
  if (survey.wiring[leaf].cable_at(number) != nullptr) return std::nullopt;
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
      // The finding for a stale subnet names the scanning host's own cable.
      const bool cuts_off = port.leaf != kNone && survey.wiring[port.leaf].is_unseen() &&
                            idle_port(survey.input, port.guid) != nullptr;
      if (is_explained(port) || port.is_stale() || cuts_off) continue;
      findings.push_back(missing_rail(survey, group, host, port));
    } else if (!port.working && !contains(inactive, survey.wiring[port.leaf].subnet)) {
      findings.push_back(finding_at(
          survey.wiring, host, port, FindingKind::InactiveRail,
          fmt::format("{} is linked to {} but is not Active; look in the subnet manager's log, "
                      "then reset the port",
                      port_label(host, port), leaf_port_label(survey.wiring, port))));
    }
  }
}

/// Returns those subnets, whose single links are then not worth a finding.
IdSet report_inactive_subnets(const Survey& survey, Findings& findings) {
  std::map<std::uint32_t, std::ptrdiff_t> inactive_lead;
  for (std::uint32_t i = 0; i < survey.wiring.size(); ++i) {
    if (survey.tiers.of[i] == 0 || !survey.wiring.is_present(i)) continue;
    std::ptrdiff_t& lead = inactive_lead[survey.wiring[i].subnet];
    for (const Cable& cable : survey.wiring[i].cables) lead += cable.working ? -1 : 1;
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
    for (const Host& host : group.hosts) {
      report_host(survey, group, host, inactive, findings);
    }
  }
  for (const std::string& name : survey.absent) {
    findings.push_back(absent_node(name, !survey.unnamed.empty()));
  }
}

// Links that are up and hear no LLDP neighbor

constexpr const char* kStaysInUse = "the ports stay in use, as last seen";

/// A node that Slurm cannot reach has stale ports too, and that is Slurm's to report.
std::vector<const HostPort*> silent_ports(const Host& host) {
  std::vector<const HostPort*> silent;
  for (const HostPort& port : host.ports) {
    if (!host.ethernet || !port.is_stale()) continue;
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
std::string cause_of_silence(const Host& host, std::size_t silent) {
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
  const std::string place = port.leaf == kNone ? "its leaf" : leaf_port_label(survey.wiring, port);
  return finding_at(survey.wiring, host, port, FindingKind::SilentNeighbor,
                    fmt::format("{} is up but hears no LLDP neighbor, and stays in use; turn LLDP "
                                "on at {}",
                                port_label(host, port), place));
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

void report_silent_neighbors(const Survey& survey, Findings& findings) {
  std::map<std::string, std::vector<std::string>> hosts_by_cause;
  for (const HostGroup& group : survey.groups) {
    std::map<std::pair<std::uint32_t, std::uint32_t>, std::vector<SilentPort>> by_leaf;
    for (const Host& host : group.hosts) {
      const std::vector<const HostPort*> silent = silent_ports(host);
      if (silent.empty()) continue;
      if (const std::string cause = cause_of_silence(host, silent.size()); !cause.empty()) {
        hosts_by_cause[cause].push_back(host.name);
        continue;
      }
      for (const HostPort* port : silent) {
        by_leaf[{port->leaf, port->leaf == kNone ? port->position : 0}].push_back({&host, port});
      }
    }
    for (const auto& [leaf, ports] : by_leaf) {
      if (ports.size() > 1 && is_most(ports.size(), group.hosts.size())) {
        findings.push_back(silent_leaf(survey, group, ports));
        continue;
      }
      for (const SilentPort& one : ports) {
        findings.push_back(silent_port(survey, *one.host, *one.port));
      }
    }
  }
  for (const auto& [cause, names] : hosts_by_cause) {
    findings.push_back({.kind = FindingKind::SilentNeighbor,
                        .message = fmt::format("the LLDP neighbors of {} are unknown, and {}: {}",
                                               compress_hostlist(names), kStaysInUse, cause),
                        .node = names.size() == 1 ? names.front() : ""});
  }
}

// Slow links

/// Fewer slow links than this could all be bad cables.
constexpr std::size_t kLeastSlowAlike = 3;

/// The commonest of some links' rates, and the faster of two that tie. Links are judged against
/// their peers and never against 4x, since XDR runs as planes of 1x and cables may be split.
class UsualRate {
 public:
  void add(LinkRate rate) {
    if (gbps(rate) > 0) votes_.add({gbps(rate), rate});
  }
  bool has_peers() const { return votes_.total() > 1; }
  LinkRate rate() const { return votes_.winner().second; }

 private:
  Tally<std::pair<double, LinkRate>> votes_;
};

/// A working link, from a node to its leaf or from the lower of two switches.
struct RatedLink {
  /// Both are null for an uplink.
  const Host* host = nullptr;
  const HostPort* port = nullptr;
  const Cable* uplink = nullptr;
  LinkRate rate;
  /// That of its peers.
  LinkRate usual;

  bool is_slow() const { return gbps(rate) > 0 && gbps(rate) < gbps(usual); }
};

/// By the switch at the lower end, or at the only end.
using RatedLinks = std::vector<std::vector<RatedLink>>;

/// A link's peers have the same models at both ends, and hosts of the same width: old hardware is
/// slow through no fault, and so may be another type of node. Those in its group count first.
RatedLinks rate_node_links(const Survey& survey) {
  const auto models_of = [&](const RatedLink& link) {
    return std::tuple(link.port->model(), survey.wiring[link.port->leaf].model, link.host->width);
  };
  using RatesByModels = std::map<decltype(models_of({})), UsualRate>;
  RatesByModels everywhere;
  std::map<std::uint16_t, Speed> best_of_model;
  std::vector<std::vector<RatedLink>> by_group;
  for (const HostGroup& group : survey.groups) {
    std::vector<RatedLink>& own = by_group.emplace_back();
    for (const Host& host : group.hosts) {
      for (const HostPort& port : host.ports) {
        if (!port.on_fabric() || !port.working) continue;
        own.push_back({.host = &host, .port = &port, .rate = port.rate});
        everywhere[models_of(own.back())].add(port.rate);
        best_of_model[port.model()] = std::max(best_of_model[port.model()], port.rate.speed);
      }
    }
  }
  RatedLinks links(survey.wiring.size());
  for (std::vector<RatedLink>& group : by_group) {
    RatesByModels alike;
    std::map<std::uint32_t, UsualRate> by_width;
    for (const RatedLink& link : group) {
      alike[models_of(link)].add(link.rate);
      by_width[link.host->width].add(link.rate);
    }
    for (RatedLink& link : group) {
      const UsualRate* peers = &alike[models_of(link)];
      if (!peers->has_peers()) peers = &everywhere[models_of(link)];
      if (!peers->has_peers()) peers = &by_width[link.host->width];
      link.usual = peers->rate();
      link.usual.speed = std::min(link.usual.speed, best_of_model[link.port->model()]);
      links[link.port->leaf].push_back(link);
    }
  }
  return links;
}

RatedLinks rate_uplinks(const Survey& survey) {
  const Wiring& wiring = survey.wiring;
  const Tiers& tiers = survey.tiers;
  const auto class_of = [&](std::uint32_t own, std::uint32_t peer) {
    const auto [older, newer] = std::minmax(wiring[own].model, wiring[peer].model);
    return std::tuple(wiring[own].subnet, tiers.of[own], tiers.of[peer], older, newer,
                      tiers.width[own]);
  };
  std::map<decltype(class_of(0, 0)), UsualRate> classes;
  RatedLinks links(survey.wiring.size());
  for (std::uint32_t own = 0; own < wiring.size(); ++own) {
    for (const Cable& cable : wiring[own].cables) {
      if (tiers.of[own] == 0 || cable.peer == kNone || !cable.working) continue;
      if (std::pair(tiers.of[own], own) >= std::pair(tiers.of[cable.peer], cable.peer)) continue;
      classes[class_of(own, cable.peer)].add(cable.rate);
      links[own].push_back({.uplink = &cable, .rate = cable.rate});
    }
  }
  for (std::uint32_t own = 0; own < wiring.size(); ++own) {
    for (RatedLink& link : links[own])
      link.usual = classes[class_of(own, link.uplink->peer)].rate();
  }
  return links;
}

Finding slow_link(const Wiring& wiring, const WiredSwitch& own, const RatedLink& link) {
  const std::string ends =
      link.uplink == nullptr
          ? port_label(*link.host, *link.port) + " to " + leaf_port_label(wiring, *link.port)
          : leaf_port_label(own, link.uplink->port) + " to " +
                leaf_port_label(wiring[link.uplink->peer], link.uplink->peer_port);
  const std::string message = fmt::format(
      "the link from {} runs at {}, and its peers at {}; reseat or replace the cable, then reset "
      "the port",
      ends, to_string(link.rate), to_string(link.usual));
  if (link.uplink == nullptr)
    return finding_at(wiring, *link.host, *link.port, FindingKind::SlowLink, message);
  return {.kind = FindingKind::SlowLink,
          .message = message,
          .switch_name = own.name,
          .port = link.uplink->port};
}

/// Where all of a switch's links of one sort are slow alike, the cause is the switch. In a stale
/// subnet, that finding comes from the previous map.
void report_slow_links(const Wiring& wiring, RatedLinks all, const char* sort, Faults& faults) {
  for (std::uint32_t position = 0; position < wiring.size(); ++position) {
    std::vector<RatedLink>& links = all[position];
    const std::size_t count = links.size();
    std::erase_if(links, [](const RatedLink& link) { return !link.is_slow(); });
    const bool alike =
        count >= kLeastSlowAlike && links.size() == count &&
        std::cmp_equal(std::ranges::count(links, links[0].rate, &RatedLink::rate), count);
    for (const RatedLink& link : links) {
      if (link.port != nullptr) faults.slow_ports.insert(link.port);
      if (!alike && (link.port != nullptr || !wiring[position].stale))
        faults.findings.push_back(slow_link(wiring, wiring[position], link));
    }
    if (!alike || wiring[position].stale) continue;
    const std::string& name = wiring[position].name;
    faults.findings.push_back(
        {.kind = FindingKind::SlowLink,
         .message =
             fmt::format("all {} {} of {} run at {}, and their peers at {}; "
                         "check that switch's port settings and cables",
                         count, sort, name, to_string(links[0].rate), to_string(links[0].usual)),
         .switch_name = name});
  }
}

/// No link is slow then, which spares most fabrics the comparisons.
bool has_one_rate(const Survey& survey) {
  const LinkRate first = survey.hosts.front().ports.front().rate;
  const auto differs = [&](const auto& link) { return link.working && link.rate != first; };
  return std::ranges::none_of(
             survey.hosts,
             [&](const Host& host) { return std::ranges::any_of(host.ports, differs); }) &&
         std::ranges::none_of(survey.wiring.switches, [&](const WiredSwitch& one) {
           return std::ranges::any_of(one.cables, differs);
         });
}

// Cables on the wrong leaf, and adapters that name no host

constexpr const char* kNamingRepair =
    "collect the node's inventory, or start rdma-ndd on it after its host name is set";

bool is_on_wrong_leaf(const HostGroup& group, const HostPort& port) {
  return port.on_fabric() && port.leaf != group.leaves[port.position];
}

bool is_crossed(const HostGroup& group, const HostPort& port) {
  return is_on_wrong_leaf(group, port) && std::ranges::count(group.leaves, port.leaf) > 0;
}

/// Where the cable should go. A port of that leaf is named if another of the node's cables is in
/// it.
std::string move_of(const Wiring& wiring, const HostGroup& group, const Host& host,
                    const HostPort& port) {
  const std::uint32_t leaf = group.leaves[port.position];
  const auto other = std::ranges::find_if(host.ports, [&](const HostPort& one) {
    return one.leaf == leaf && is_on_wrong_leaf(group, one);
  });
  std::string proper =
      fmt::format("{}'s leaf for rail {}", group.name, port.position / group.planes);
  if (leaf != kNone)
    proper = other == host.ports.end() ? wiring[leaf].name : leaf_port_label(wiring, *other);
  return fmt::format("{} from {} to {}", device_label(port), leaf_port_label(wiring, port), proper);
}

/// One finding for the host's crossed cables, and one for each other group that it is cabled into.
void report_wrong_leaves(const Survey& survey, const HostGroup& group, const Host& host,
                         bool with_crossed, const std::vector<std::uint32_t>& homes,
                         Findings& findings) {
  // The crossed ones have no owner, and so come first.
  std::map<const HostGroup*, std::vector<const HostPort*>> by_owner;
  for (const HostPort& port : host.ports) {
    if (!is_on_wrong_leaf(group, port)) continue;
    by_owner[is_crossed(group, port) ? nullptr : &survey.groups[homes[port.leaf]]].push_back(&port);
  }
  if (!with_crossed) by_owner.erase(nullptr);
  for (const auto& [owner, ports] : by_owner) {
    const std::string moves = brief_list(collect(
        ports, [&](const HostPort* port) { return move_of(survey.wiring, group, host, *port); }));
    std::string fault = "has crossed rails";
    if (owner != nullptr) {
      fault = fmt::format("is in {} but is also cabled into {}", group.name,
                          owner == &group ? "a switch outside it" : owner->name);
    }
    findings.push_back(
        finding_at(survey.wiring, host, *ports.front(),
                   owner == nullptr ? FindingKind::CrossedRails : FindingKind::SplitNode,
                   fmt::format("{} {}; move {}", host.name, fault, moves)));
  }
}

/// Every node of the group is crossed in the same way, so the fault lies with the leaves.
std::optional<Finding> crossing_of_all(const Survey& survey, const HostGroup& group) {
  std::vector<std::string> leaves;
  Finding finding{.kind = FindingKind::CrossedRails};
  std::vector<const Host*> widest;
  for (const Host& host : group.hosts) {
    if (host.width == group.width) widest.push_back(&host);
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

void report_adopted(const Survey& survey, const Host& host, Findings& findings) {
  std::vector<std::string> places;
  for (const HostPort& port : host.ports) {
    if (port.adopted) places.push_back(leaf_port_label(survey.wiring, port));
  }
  if (places.empty()) return;
  const HostPort& first = *std::ranges::find_if(host.ports, &HostPort::adopted);
  findings.push_back(
      finding_at(survey.wiring, host, first, FindingKind::UnnamedAdapter,
                 fmt::format("no host is named at {}, which is probably {}; {}", brief_list(places),
                             port_label(host, first), kNamingRepair)));
}

/// Adapters on the same port number of a group's leaves are taken for one host's. Elsewhere, each
/// switch gets one finding.
void report_unnamed(const Survey& survey, const std::vector<std::uint32_t>& homes,
                    Findings& findings) {
  std::set<std::uint32_t> subnets;
  for (std::uint32_t i = 0; i < survey.wiring.size(); ++i) {
    if (survey.tiers.of[i] == kLeaf) subnets.insert(survey.wiring[i].subnet);
  }
  std::map<std::pair<std::uint32_t, std::uint32_t>, std::vector<const HostPort*>> hosts;
  for (const HostPort& port : survey.unnamed) {
    if (!subnets.contains(survey.wiring[port.leaf].subnet) || survey.tiers.of[port.leaf] > kLeaf) {
      continue;
    }
    const std::uint32_t home = homes[port.leaf];
    const bool by_number =
        home != kNone && std::ranges::count(survey.groups[home].leaves, port.leaf) == 1;
    hosts[{by_number ? home : kNone, by_number ? port.leaf_port : port.leaf}].push_back(&port);
  }
  for (const auto& entry : hosts) {
    std::vector<std::string> places;
    const HostPort& first = *entry.second.front();
    for (const HostPort* port : entry.second) {
      const bool same_switch = port != &first && port->leaf == first.leaf;
      places.push_back(same_switch ? std::to_string(port->leaf_port)
                                   : leaf_port_label(survey.wiring, *port));
    }
    findings.push_back(
        {.kind = FindingKind::UnnamedAdapter,
         .message = fmt::format("no host is named at {} ({} says \"{}\"); {}", brief_list(places),
                                to_string(first.guid), first.adapter->description, kNamingRepair),
         .hca = first.hca,
         .switch_name = survey.wiring[first.leaf].name,
         .port = first.leaf_port});
  }
}

void report_miscabling(const Survey& survey, Findings& findings) {
  const std::vector<std::uint32_t> homes = home_groups(survey);
  for (const HostGroup& group : survey.groups) {
    const std::optional<Finding> of_all = crossing_of_all(survey, group);
    if (of_all) findings.push_back(*of_all);
    for (const Host& host : group.hosts) {
      report_wrong_leaves(survey, group, host, !of_all || host.width != group.width, homes,
                          findings);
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

}  // namespace

std::string device_label(const HostPort& port) {
  if (port.hca.empty()) return fmt::format("rail {}", port.position);
  return port.hca_port == 1 ? port.hca : fmt::format("{}:{}", port.hca, port.hca_port);
}

std::string port_label(const Host& host, const HostPort& port) {
  return host.name + " " + device_label(port);
}

std::string leaf_port_label(const WiredSwitch& one, std::uint16_t port) {
  return fmt::format("{} port {}", one.name, port_word(one.port_names, port));
}

std::string leaf_port_label(const Wiring& wiring, const HostPort& port) {
  return leaf_port_label(wiring[port.leaf], port.leaf_port);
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
  const auto shown = std::span(items).first(std::min(items.size(), kMostShown));
  std::string list = fmt::format("{}", fmt::join(shown, ", "));
  if (items.size() > kMostShown) list += fmt::format(" and {} more", items.size() - kMostShown);
  return list;
}

Faults find_faults(const Survey& survey) {
  Faults faults{survey.findings, {}};
  const IdSet inactive = report_inactive_subnets(survey, faults.findings);
  report_missing_links(survey, inactive, faults.findings);
  if (survey.wiring.source() == Source::Scan) report_silent_neighbors(survey, faults.findings);
  if (!has_one_rate(survey)) {
    report_slow_links(survey.wiring, rate_node_links(survey), "node links", faults);
    report_slow_links(survey.wiring, rate_uplinks(survey), "uplinks", faults);
  }
  report_miscabling(survey, faults.findings);
  report_uplinks(survey, inactive, faults.findings);
  return faults;
}

}  // namespace railyard::inference
