#include "topo/infer/diff.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <map>
#include <set>
#include <tuple>
#include <unordered_map>

#include "topo/base/strings.h"
#include "topo/model/map_queries.h"

namespace railyard {
namespace {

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
  std::string names;
  for (const Rail& rail : map.rails) names += (names.empty() ? "" : ",") + rail.name;
  return names;
}

class MapComparison {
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
    compare_trunks();
    compare_findings(before_, after_, "finding_cleared");
    compare_findings(after_, before_, "finding_added");
    return std::move(changes_);
  }

 private:
  void add(const char* kind, bool structural, std::string_view message, std::string node = "") {
    changes_.push_back({kind, printable(message), structural, std::move(node)});
  }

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

  void compare_switches() {
    std::set<Guid> old_guids;
    for (const Switch& one : before_.switches) old_guids.insert(one.guid);
    for (const Switch& one : after_.switches) {
      if (old_guids.contains(one.guid)) {
        lasting_.emplace(one.guid, one.name);
      } else {
        add("switch_added", false, fmt::format("{} is new, in tier {}", one.name, one.tier));
      }
    }
    for (const Switch& one : before_.switches) {
      if (!lasting_.contains(one.guid)) add("switch_removed", false, one.name + " is gone");
    }
  }

  void compare_trunks() {
    std::map<std::pair<Guid, Guid>, std::array<std::uint16_t, 2>> cables;
    for (const std::size_t side : {0, 1}) {
      const RailMap& map = side == 0 ? before_ : after_;
      for (const Trunk& trunk : map.trunks) {
        const auto ends = std::minmax(map.at(trunk.a).guid, map.at(trunk.b).guid);
        if (!lasting_.contains(ends.first) || !lasting_.contains(ends.second)) continue;
        cables[ends][side] = trunk.cables;
      }
    }
    for (const auto& [ends, counts] : cables) {
      if (counts[0] == counts[1]) continue;
      add("trunk_changed", false,
          fmt::format("cables between {} and {}: {} before, {} now", lasting_.at(ends.first),
                      lasting_.at(ends.second), counts[0], counts[1]));
    }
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
  /// The names of the switches that both maps have.
  std::unordered_map<Guid, std::string_view> lasting_;
  std::vector<Change> changes_;
};

}  // namespace

std::vector<Change> diff_maps(const RailMap& before, const RailMap& after) {
  return MapComparison(before, after).run();
}

}  // namespace railyard
