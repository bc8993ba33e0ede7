#include <fmt/core.h>

#include <algorithm>
#include <tuple>

#include "topo/infer/findings.h"

namespace railyard::inference {
namespace {

/// The commonest of some links' rates, and the faster of two that tie. Links are judged against
/// their peers and never against 4x, since XDR runs as planes of 1x and cables may be split.
class UsualRate {
 public:
  void add(LinkRate rate) {
    if (gbps(rate) > 0) votes_.add({gbps(rate), rate.lanes, rate.speed, rate.tenths});
  }
  bool has_peers() const { return votes_.total() > 1; }
  LinkRate rate() const {
    const auto [unused, lanes, speed, tenths] = votes_.winner();
    return {lanes, speed, tenths};
  }

 private:
  Tally<std::tuple<double, std::uint8_t, Speed, std::uint16_t>> votes_;
};

bool falls_short(LinkRate rate, LinkRate usual) {
  return gbps(rate) > 0 && gbps(rate) < gbps(usual);
}

/// The device ids at a link's two ends, and the host's width. Old hardware is slow through no
/// fault, and so may be another type of node.
using Models = std::tuple<std::uint16_t, std::uint16_t, std::uint32_t>;

Models models_of(const Survey& survey, const Host& host, const HostPort& port) {
  return {port.adapter->device_id, survey.wiring[port.leaf].model, host.width};
}

struct SlowLink {
  Finding finding;
  LinkRate rate;
  LinkRate usual;
};

/// By the switch at the lower end, or at the only end.
using SlowLinks = std::map<std::uint32_t, std::vector<SlowLink>>;

SlowLink slow_link(Finding finding, const std::string& ends, LinkRate rate, LinkRate usual) {
  finding.kind = FindingKind::SlowLink;
  finding.message = fmt::format(
      "the link from {} runs at {}, and its peers at {}; reseat or replace the cable, then reset "
      "the port",
      ends, to_string(rate), to_string(usual));
  return {std::move(finding), rate, usual};
}

template <typename Visit>
void for_each_linked_port(Survey& survey, const HostGroup& group, const Visit& visit) {
  for (const std::uint32_t host : group.hosts) {
    for (HostPort& port : survey.hosts[host].ports) {
      if (port.on_fabric() && is_working(port.state)) visit(survey.hosts[host], port);
    }
  }
}

SlowLinks find_slow_ports(Survey& survey) {
  std::map<Models, UsualRate> everywhere;
  std::map<std::uint16_t, Speed> best_of_adapter;
  for (const HostGroup& group : survey.groups) {
    for_each_linked_port(survey, group, [&](const Host& host, const HostPort& port) {
      everywhere[models_of(survey, host, port)].add(port.rate);
      Speed& best = best_of_adapter[port.adapter->device_id];
      best = std::max(best, port.rate.speed);
    });
  }
  SlowLinks slow;
  for (const HostGroup& group : survey.groups) {
    std::map<Models, UsualRate> alike;
    std::map<std::uint32_t, UsualRate> neighbors;
    for_each_linked_port(survey, group, [&](const Host& host, const HostPort& port) {
      alike[models_of(survey, host, port)].add(port.rate);
      neighbors[host.width].add(port.rate);
    });
    for_each_linked_port(survey, group, [&](const Host& host, HostPort& port) {
      const UsualRate* peers = &alike[models_of(survey, host, port)];
      if (!peers->has_peers()) peers = &everywhere[models_of(survey, host, port)];
      if (!peers->has_peers()) peers = &neighbors[host.width];
      LinkRate usual = peers->rate();
      usual.speed = std::min(usual.speed, best_of_adapter[port.adapter->device_id]);
      port.slow = falls_short(port.rate, usual);
      if (!port.slow) return;
      slow[port.leaf].push_back(slow_link(
          finding_at(survey.wiring, host, port, FindingKind::SlowLink, ""),
          port_label(host, port) + " to " + seat_label(survey.wiring, port), port.rate, usual));
    });
  }
  return slow;
}

/// Visits each working cable between two mapped switches once, from its lower end.
template <typename Visit>
void for_each_trunk_cable(const Survey& survey, const Visit& visit) {
  for (std::uint32_t own = 0; own < survey.wiring.size(); ++own) {
    if (survey.tiers.of[own] == 0 || !survey.wiring.is_present(own)) continue;
    for (const Port& port : survey.wiring[own].device->ports) {
      const std::uint32_t peer = survey.wiring.of_device[port.peer];
      if (peer == kNone || !is_working(port.state)) continue;
      if (std::pair(survey.tiers.of[own], own) < std::pair(survey.tiers.of[peer], peer)) {
        visit(own, port, peer);
      }
    }
  }
}

SlowLinks find_slow_trunks(const Survey& survey) {
  const auto class_of = [&](std::uint32_t own, std::uint32_t peer) {
    const std::uint16_t a = survey.wiring[own].model;
    const std::uint16_t b = survey.wiring[peer].model;
    return std::tuple(survey.wiring[own].subnet, survey.tiers.of[own], survey.tiers.of[peer],
                      std::min(a, b), std::max(a, b), survey.tiers.width[own]);
  };
  std::map<decltype(class_of(0, 0)), UsualRate> classes;
  for_each_trunk_cable(survey, [&](std::uint32_t own, const Port& port, std::uint32_t peer) {
    classes[class_of(own, peer)].add(port.rate);
  });
  SlowLinks slow;
  for_each_trunk_cable(survey, [&](std::uint32_t own, const Port& port, std::uint32_t peer) {
    const LinkRate usual = classes[class_of(own, peer)].rate();
    if (!falls_short(port.rate, usual)) return;
    const std::string& name = survey.wiring[own].name;
    const std::string ends = seat_label(survey.wiring[own], port.number) + " to " +
                             seat_label(survey.wiring[peer], port.peer_port);
    slow[own].push_back(
        slow_link({.switch_name = name, .port = port.number}, ends, port.rate, usual));
  });
  return slow;
}

/// Where all of a switch's links of one sort are slow alike, the cause is the switch.
void report(const Survey& survey, const SlowLinks& slow, const char* sort,
            const std::vector<std::size_t>& link_counts, Findings& findings) {
  for (const auto& [position, links] : slow) {
    const LinkRate rate = links.front().rate;
    const std::size_t alike = std::ranges::count(links, rate, &SlowLink::rate);
    if (alike < 3 || alike < link_counts[position]) {
      for (const SlowLink& link : links) findings.push_back(link.finding);
      continue;
    }
    const std::string& name = survey.wiring[position].name;
    findings.push_back(
        {.kind = FindingKind::SlowLink,
         .message = fmt::format("all {} {} of {} run at {}, and their peers at {}; "
                                "check that switch's port settings and cables",
                                alike, sort, name, to_string(rate), to_string(links.front().usual)),
         .switch_name = name});
  }
}

}  // namespace

void report_slow_links(Survey& survey, Findings& findings) {
  std::vector<std::size_t> node_links(survey.wiring.size());
  for (const HostGroup& group : survey.groups) {
    for_each_linked_port(survey, group,
                         [&](const Host&, const HostPort& port) { ++node_links[port.leaf]; });
  }
  report(survey, find_slow_ports(survey), "node links", node_links, findings);
  std::vector<std::size_t> uplinks(survey.wiring.size());
  for_each_trunk_cable(survey,
                       [&](std::uint32_t own, const Port&, std::uint32_t) { ++uplinks[own]; });
  report(survey, find_slow_trunks(survey), "uplinks", uplinks, findings);
}

}  // namespace railyard::inference
