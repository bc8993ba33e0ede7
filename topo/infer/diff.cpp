#include "topo/infer/diff.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>
#include <set>
#include <tuple>
#include <unordered_map>

#include "topo/base/hostlist.h"
#include "topo/base/strings.h"
#include "topo/infer/algorithms.h"
#include "topo/model/inventory.h"
#include "topo/model/map_queries.h"

namespace railyard {
namespace {

using inference::kNone;

/// What both ways of comparing share.
class Comparison {
 protected:
  void add(const char* kind, bool structural, std::string_view message, std::string node = "") {
    changes_.push_back({kind, printable(message), structural, std::move(node)});
  }

  void compare_trunks(const RailMap& before, const RailMap& after, const auto& counts_switch) {
    // The switches that only the first has are numbered after those of the second.
    const std::size_t known = after.switches.size();
    const auto number = [&](SwitchId id) -> std::size_t {
      return counterparts_[index_of(id)] == kNone ? known + index_of(id)
                                                  : counterparts_[index_of(id)];
    };
    const auto name = [&](std::size_t one) {
      return (one < known ? after.switches[one] : before.switches[one - known]).name;
    };
    std::map<std::pair<std::size_t, std::size_t>, std::array<std::size_t, 2>> cables;
    for (const Trunk& trunk : before.trunks)
      cables[std::minmax(number(trunk.a), number(trunk.b))][0] += trunk.cables;
    for (const Trunk& trunk : after.trunks)
      cables[std::minmax(index_of(trunk.a), index_of(trunk.b))][1] += trunk.cables;
    for (const auto& [ends, counts] : cables) {
      if (counts[0] == counts[1] || !counts_switch(ends.first) || !counts_switch(ends.second))
        continue;
      add("trunk_changed", false,
          fmt::format("cables between {} and {}: {} before, {} now", name(ends.first),
                      name(ends.second), counts[0], counts[1]));
    }
  }

  /// For each switch of the first, the same in the second, or kNone.
  std::vector<std::uint32_t> counterparts_;
  std::vector<Change> changes_;
};

// Two maps of scans

template <typename Item>
std::unordered_map<std::string_view, const Item*> index_by_name(const std::vector<Item>& items) {
  std::unordered_map<std::string_view, const Item*> index;
  for (const Item& item : items) index.emplace(item.name, &item);
  return index;
}

std::string design_of(const RailMap& map) {
  const Fabric all = overall_fabric(map);
  return fmt::format("{}{}, tiers {}, pods {}, islands {}", to_string(all.shape),
                     all.rail_optimized ? " (rail-optimized)" : "", all.tiers, map.pods,
                     map.fabrics.size());
}

std::string rail_names_of(const RailMap& map) {
  return fmt::format("{}", fmt::join(inference::collect(map.rails, &Rail::name), ","));
}

class MapComparison : Comparison {
 public:
  MapComparison(const RailMap& before, const RailMap& after) : before_(before), after_(after) {}

  std::vector<Change> run() && {
    if (design_of(before_) != design_of(after_)) {
      add("shape_changed", true,
          fmt::format("the fabric was {}; it is now {}", design_of(before_), design_of(after_)));
    }
    if (before_.rails != after_.rails) {
      add("rails_changed", true,
          fmt::format("the rails were {}; they are now {}", rail_names_of(before_),
                      rail_names_of(after_)));
    }
    compare_groups();
    compare_nodes();
    compare_switches();
    compare_findings(before_, after_, "finding_cleared");
    compare_findings(after_, before_, "finding_added");
    return std::move(changes_);
  }

 private:
  void compare_groups() {
    const auto old_groups = index_by_name(before_.groups);
    const auto new_groups = index_by_name(after_.groups);
    for (const Group& group : before_.groups) {
      if (!new_groups.contains(group.name)) add("group_removed", true, group.name + " is gone");
    }
    // Pod numbers may shift, so a pod is known by where most of its groups went.
    std::map<std::uint32_t, std::map<std::uint32_t, std::size_t>> went_to;
    for (const Group& group : after_.groups) {
      const auto old = old_groups.find(group.name);
      if (old != old_groups.end()) ++went_to[old->second->pod][group.pod];
    }
    for (const Group& group : after_.groups) {
      const auto old = old_groups.find(group.name);
      if (old == old_groups.end()) {
        add("group_added", true, fmt::format("{} is new, in pod {}", group.name, group.pod));
        continue;
      }
      const auto& pods = went_to[old->second->pod];
      const auto most = std::ranges::max_element(pods, {}, [](auto pod) { return pod.second; });
      if (most->first == group.pod) continue;
      add("group_moved", true,
          fmt::format("{} has left its pod for pod {}", group.name, group.pod));
    }
  }

  void compare_nodes() {
    const auto old_nodes = index_by_name(before_.nodes);
    const auto new_nodes = index_by_name(after_.nodes);
    for (const Node& node : before_.nodes) {
      if (new_nodes.contains(node.name)) continue;
      add("node_removed", true,
          fmt::format("{} is gone from {}", node.name, before_.at(node.group).name), node.name);
    }
    for (const Node& node : after_.nodes) {
      const auto old = old_nodes.find(node.name);
      if (old != old_nodes.end()) {
        compare_node(*old->second, node);
      } else {
        add("node_added", true,
            fmt::format("{} is new, in {}", node.name, after_.at(node.group).name), node.name);
      }
    }
  }

  void compare_node(const Node& old, const Node& now) {
    const std::string& from = before_.at(old.group).name;
    const std::string& to = after_.at(now.group).name;
    if (from != to) {
      add("node_moved", true, fmt::format("{} has moved from {} to {}", now.name, from, to),
          now.name);
    }
    const std::string left = old.domain ? before_.at(*old.domain).name : "none";
    const std::string joined = now.domain ? after_.at(*now.domain).name : "none";
    if (left != joined) {
      add("domain_changed", true,
          fmt::format("{} has NVLink domain {} in place of {}", now.name, joined, left), now.name);
    }
    if (before_.rails != after_.rails) return;
    if (rails_of(old) != rails_of(now) || old.ports.size() != now.ports.size()) {
      return add("type_changed", false,
                 fmt::format("{} has other rails: it had {}, and now has {}", now.name,
                             count_of(old.ports.size(), "port"), now.ports.size()),
                 now.name);
    }
    for (std::size_t i = 0; i < now.ports.size(); ++i) {
      const RailPort& port = now.ports[i];
      if (old.ports[i] == port && same_leaf(old.ports[i], port)) continue;
      compare_port(old.ports[i], port, now.name, after_.at(port.rail).name, from != to);
    }
    if (old.gpu_ports != now.gpu_ports) {
      add("pairing_changed", false, now.name + " pairs its GPUs with other HCAs", now.name);
    }
  }

  bool same_leaf(const RailPort& old, const RailPort& now) const {
    if (!old.leaf || !now.leaf) return true;
    return before_.at(*old.leaf).guid == after_.at(*now.leaf).guid;
  }

  void compare_port(const RailPort& old, const RailPort& now, const std::string& node,
                    const std::string& rail, bool node_moved) {
    const std::string& hca = now.hca.empty() ? old.hca : now.hca;
    const std::string who = fmt::format("{} {}{}({})", node, hca, hca.empty() ? "" : " ", rail);
    if (old.health != now.health) {
      add("health_changed", false,
          fmt::format("{} was {} and is now {}", who, to_string(old.health), to_string(now.health)),
          node);
    }
    if (!old.leaf || !now.leaf) return;
    if (old.health == now.health && old.rate != now.rate) {
      add("rate_changed", false,
          fmt::format("{} ran at {} and now runs at {}", who, to_string(old.rate),
                      to_string(now.rate)),
          node);
    }
    if (!node_moved && (!same_leaf(old, now) || old.leaf_port != now.leaf_port)) {
      add("cable_moved", false,
          fmt::format("{} has moved from {} to {}", who, leaf_port_of(before_, old),
                      leaf_port_of(after_, now)),
          node);
    }
    if (old.guid != now.guid) {
      add("hca_replaced", false,
          fmt::format("{} had GUID {} and now has {}", who, to_string(old.guid),
                      to_string(now.guid)),
          node);
    }
  }

  /// The cables of a switch that comes or goes are no news of their own.
  void compare_switches() {
    std::unordered_map<Guid, std::uint32_t> positions;
    for (const Switch& one : after_.switches)
      positions.emplace(one.guid, &one - after_.switches.data());
    std::vector<bool> lasting(after_.switches.size());
    for (const Switch& one : before_.switches) {
      const auto same = positions.find(one.guid);
      counterparts_.push_back(same == positions.end() ? kNone : same->second);
      if (same != positions.end()) lasting[same->second] = true;
    }
    for (std::size_t i = 0; i < lasting.size(); ++i) {
      const Switch& one = after_.switches[i];
      if (!lasting[i])
        add("switch_added", false, fmt::format("{} is new, in tier {}", one.name, one.tier));
    }
    for (const Switch& one : before_.switches) {
      if (!positions.contains(one.guid)) add("switch_removed", false, one.name + " is gone");
    }
    compare_trunks(before_, after_,
                   [&](std::size_t one) { return one < lasting.size() && lasting[one]; });
  }

  /// Reports the findings of `map` that `other` lacks. Messages may hold counts that keep changing.
  void compare_findings(const RailMap& map, const RailMap& other, const char* kind) {
    const auto place = [](const Finding& finding) {
      return std::tuple(finding.kind, finding.node, finding.hca, finding.switch_name, finding.port,
                        finding.group);
    };
    std::multiset<decltype(place({}))> others;
    for (const Finding& finding : other.findings) others.insert(place(finding));
    for (const Finding& finding : map.findings) {
      if (const auto same = others.find(place(finding)); same != others.end()) {
        others.erase(same);
      } else {
        add(kind, false, to_string(finding.kind) + ": " + finding.message, finding.node);
      }
    }
  }

  const RailMap& before_;
  const RailMap& after_;
};

// Two accounts of one fabric, where only the names of hosts and HCAs are common to both

/// What each side calls the same thing, such as a node's two groups.
using LabelPair = std::pair<std::uint32_t, std::uint32_t>;

/// Pairs each label with at most one of the other side, the commonest pairs first. Labels whose
/// pairs tie get none.
std::set<LabelPair> match_labels(const std::vector<LabelPair>& pairs) {
  inference::Tally<LabelPair> votes;
  for (const LabelPair& pair : pairs) votes.add(pair);
  std::map<std::size_t, std::vector<LabelPair>, std::greater<>> by_count;
  for (const auto& [pair, count] : votes.votes()) by_count[count].push_back(pair);
  std::set<LabelPair> matched;
  std::map<std::uint32_t, std::size_t> firsts;
  std::map<std::uint32_t, std::size_t> seconds;
  for (auto& [count, alike] : by_count) {
    std::erase_if(alike, [&](const LabelPair& pair) {
      return firsts.contains(pair.first) || seconds.contains(pair.second);
    });
    for (const LabelPair& pair : alike) {
      ++firsts[pair.first];
      ++seconds[pair.second];
    }
    for (const LabelPair& pair : alike) {
      if (firsts[pair.first] == 1 && seconds[pair.second] == 1) matched.insert(pair);
    }
  }
  return matched;
}

/// A managed switch describes itself as "MF0;NAME:MODEL/U1", and people call it NAME.
std::string usual_switch_name(std::string_view name) {
  if (name.starts_with("MF0;")) name = name.substr(4, name.find(':') - 4);
  return short_host_name(name);
}

class Account {
 public:
  explicit Account(const RailMap& given) : map(given), fabric(overall_fabric(given)), nodes(given) {
    std::vector<std::string> hosts;
    for (const LeftOut& entry : map.left_out)
      std::ranges::move(expand_hostlist(entry.hosts), std::back_inserter(hosts));
    left_out = NodeIndex(hosts);
    for (const Reason& reason : map.reasons) {
      if (reason.hca.empty()) continue;
      for (const std::string& host : expand_hostlist(reason.hosts))
        other_ports.emplace(host, device_name(reason.hca));
    }
  }

  bool has_blocks() const { return fabric.source == Source::NodeTopology && !fabric.spines_known; }

  std::string group_of(const Node& node) const {
    const Group& group = map.at(node.group);
    const auto leaf = std::ranges::find_if(group.leaves, &std::optional<SwitchId>::has_value);
    if (leaf == group.leaves.end()) return group.name;
    const std::string& name = map.at(leaf->value_or(SwitchId{})).name;
    return fabric.source == Source::NodeTopology ? name : group.name + " (" + name + ")";
  }

  /// Such as "leaf-1 port 7".
  std::string place_of(const RailPort& port) const {
    return knows_ports() ? leaf_port_of(map, port) : map.at(port.leaf.value_or(SwitchId{})).name;
  }

  bool knows_ports() const { return fabric.source <= Source::Links; }

  const RailMap& map;
  Fabric fabric;
  NodeIndex nodes;
  NodeIndex left_out{std::span<const std::string>{}};
  /// By host and HCA, the ports that are cabled but are not rails.
  std::set<std::pair<std::string, std::string>> other_ports;
};

std::vector<const RailPort*> cabled_ports(const Node& node) {
  std::vector<const RailPort*> ports;
  for (const RailPort& port : node.ports) {
    if (port.leaf && port.health != Health::Down) ports.push_back(&port);
  }
  return ports;
}

std::uint32_t leaf_number(const RailPort& port) { return index_of(port.leaf.value_or(SwitchId{})); }

bool is_same_port(const RailPort& a, const RailPort& b) {
  return a.hca_port == b.hca_port && ((a.guid != Guid{} && a.guid == b.guid) ||
                                      (!a.hca.empty() && device_name(a.hca) == device_name(b.hca)));
}

std::string port_title(const Node& node, const RailPort& port) {
  return fmt::format("{} {}{}", node.name, port.hca.empty() ? to_string(port.guid) : port.hca,
                     port.hca_port == 1 ? "" : fmt::format(":{}", port.hca_port));
}

class NameComparison : Comparison {
 public:
  NameComparison(const RailMap& before, const RailMap& after) : a_(before), b_(after) {}

  std::vector<Change> run() && {
    compare_nodes();
    const bool with_cables = std::max(a_.fabric.source, b_.fabric.source) != Source::NodeTopology;
    if (with_cables) match_switches();
    // A node's cables tell more than its group does.
    std::erase_if(common_, [&](const NodePair& node) {
      return with_cables && compare_cables(*node.first, *node.second);
    });
    compare_groups();
    if (!a_.fabric.spines_known || !b_.fabric.spines_known) return std::move(changes_);
    compare_level("pod_changed", "pod", &Group::pod);
    compare_level("island_changed", "island", &Group::island);
    if (a_.knows_ports() && b_.knows_ports())
      compare_trunks(a_.map, b_.map, [](std::size_t) { return true; });
    return std::move(changes_);
  }

 private:
  using NodePair = std::pair<const Node*, const Node*>;

  void compare_nodes() {
    for (const Node& node : a_.map.nodes) {
      if (const auto same = b_.nodes.find(node.name)) {
        common_.emplace_back(&node, &b_.map.at(*same));
      } else if (!b_.left_out.find(node.name)) {
        add("node_removed", true, node.name + " is gone from " + a_.group_of(node), node.name);
      }
    }
    for (const Node& node : b_.map.nodes) {
      if (a_.nodes.find(node.name) || a_.left_out.find(node.name)) continue;
      add("node_added", true, node.name + " is new, in " + b_.group_of(node), node.name);
    }
  }

  /// By GUID or name, and the leaves that are left by the ports on them.
  void match_switches() {
    std::map<std::string, std::uint32_t> known;
    for (std::uint32_t i = 0; i < b_.map.switches.size(); ++i) {
      const Switch& one = b_.map.switches[i];
      for (const std::string& key : {to_string(one.guid), usual_switch_name(one.name)}) {
        if (!known.emplace(key, i).second) known[key] = kNone;
      }
    }
    std::set<std::uint32_t> taken;
    for (const Switch& one : a_.map.switches) {
      auto same = known.find(to_string(one.guid));
      if (same == known.end()) same = known.find(usual_switch_name(one.name));
      taken.insert(counterparts_.emplace_back(same == known.end() ? kNone : same->second));
    }
    std::vector<LabelPair> leaves;
    for (const auto& [old, now] : common_) {
      for (const RailPort* port : cabled_ports(*old)) {
        if (counterparts_[leaf_number(*port)] != kNone) continue;
        for (const RailPort* other : cabled_ports(*now)) {
          if (is_same_port(*port, *other) && !taken.contains(leaf_number(*other)))
            leaves.emplace_back(leaf_number(*port), leaf_number(*other));
        }
      }
    }
    for (const auto& [old, now] : match_labels(leaves)) counterparts_[old] = now;
  }

  bool is_same_place(const RailPort& old, const RailPort& now) const {
    return counterparts_[leaf_number(old)] == leaf_number(now) &&
           (!a_.knows_ports() || !b_.knows_ports() || old.leaf_port == now.leaf_port);
  }

  /// Returns whether any differ. Ports whose names do not correspond are told by their places.
  bool compare_cables(const Node& old, const Node& now) {
    const std::size_t before = changes_.size();
    std::vector<const RailPort*> gone = cabled_ports(old);
    std::vector<const RailPort*> fresh = cabled_ports(now);
    const auto is_unnamed = [](const RailPort* port) { return port->hca.empty(); };
    const bool unnamed =
        std::ranges::any_of(gone, is_unnamed) || std::ranges::any_of(fresh, is_unnamed);
    const std::size_t all = gone.size();
    const auto pair_off = [&](const auto& matches) {
      std::erase_if(gone, [&](const RailPort* port) {
        const auto same = std::ranges::find_if(
            fresh, [&](const RailPort* other) { return matches(*port, *other); });
        if (same == fresh.end()) return false;
        if (!is_same_place(*port, **same)) {
          add("cable_moved", false,
              fmt::format("{} has moved from {} to {}",
                          port_title(now, port->hca.empty() ? **same : *port), a_.place_of(*port),
                          b_.place_of(**same)),
              now.name);
        }
        fresh.erase(same);
        return true;
      });
    };
    pair_off(is_same_port);
    pair_off([&](const RailPort& a, const RailPort& b) { return is_same_place(a, b); });
    // Nothing tells which port is which.
    if (unnamed && gone.size() == all && fresh.size() == all) return false;
    for (const RailPort* port : gone) {
      if (b_.other_ports.contains({now.name, device_name(port->hca)})) continue;
      add("cable_removed", false,
          port_title(old, *port) + " has no cable; it had one to " + a_.place_of(*port), now.name);
    }
    for (const RailPort* port : fresh) {
      if (a_.other_ports.contains({old.name, device_name(port->hca)})) continue;
      add("cable_added", false,
          port_title(now, *port) + " has a new cable, to " + b_.place_of(*port), now.name);
    }
    return changes_.size() > before;
  }

  /// Takes out the nodes whose two labels do not correspond, and returns them.
  std::vector<NodePair> take_strays(const auto& labels_of) {
    const std::set<LabelPair> matched = match_labels(inference::collect(common_, labels_of));
    std::vector<NodePair> strays;
    std::erase_if(common_, [&](const NodePair& node) {
      if (matched.contains(labels_of(node))) return false;
      strays.push_back(node);
      return true;
    });
    return strays;
  }

  /// Blocks stand for NVLink domains, where there are any.
  void compare_groups() {
    const auto label = [](const Account& own, const Account& other, const Node& node) {
      const bool by_domain = other.has_blocks() && !own.has_blocks() && node.domain;
      return static_cast<std::uint32_t>(by_domain ? own.map.groups.size() + index_of(*node.domain)
                                                  : index_of(node.group));
    };
    for (const auto& [old, now] : take_strays([&](const NodePair& node) {
           return LabelPair(label(a_, b_, *node.first), label(b_, a_, *node.second));
         })) {
      add("node_moved", true,
          fmt::format("{} has moved from {} to {}", now->name, a_.group_of(*old),
                      b_.group_of(*now)),
          now->name);
    }
  }

  void compare_level(const char* kind, const char* noun, std::uint32_t Group::*level) {
    for (const auto& [old, now] : take_strays([&](const NodePair& node) {
           return LabelPair(a_.map.at(node.first->group).*level,
                            b_.map.at(node.second->group).*level);
         })) {
      add(kind, true,
          fmt::format("{}, on {}, shares its {} with other nodes than it did", now->name,
                      b_.group_of(*now), noun),
          now->name);
    }
  }

  const Account a_;
  const Account b_;
  /// The nodes that both have, and of which no difference has been told yet.
  std::vector<NodePair> common_;
};

}  // namespace

std::vector<Change> diff_maps(const RailMap& before, const RailMap& after) {
  return MapComparison(before, after).run();
}

std::vector<Change> diff_by_names(const RailMap& before, const RailMap& after) {
  return NameComparison(before, after).run();
}

}  // namespace railyard
