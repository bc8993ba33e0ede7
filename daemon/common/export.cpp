#include "daemon/common/export.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <map>
#include <set>
#include <tuple>
#include <unordered_set>

#include "topo/base/error.h"
#include "topo/base/hostlist.h"
#include "topo/base/strings.h"
#include "topo/model/finding_reach.h"
#include "topo/model/map_queries.h"

namespace railyard {

Metric::Metric(std::string& text, std::string name, std::string_view help)
    : text_(text), name_(std::move(name)) {
  text_ += fmt::format("# HELP {0} {1}\n# TYPE {0} {2}\n", name_, help,
                       name_.ends_with("_total") ? "counter" : "gauge");
}

void Metric::set(std::string_view labels, double value) {
  text_ += labels.empty() ? fmt::format("{} {}\n", name_, value)
                          : fmt::format("{}{{{}}} {}\n", name_, labels, value);
}

std::string prometheus_label(std::string_view text) {
  std::string quoted = "\"";
  for (const char c : printable(text)) {
    if (c == '"' || c == '\\') quoted += '\\';
    quoted += c;
  }
  return quoted + '"';
}

namespace {

constexpr std::string_view kFaultStyle = R"(, color="#c62828", fillcolor="#ffe3e0", penwidth=2)";

// Graphviz reads escapes such as \N, and entities such as &lt;, inside quoted labels.
std::string dot_text(std::string_view text) {
  constexpr std::size_t kLongest = 60;
  std::string safe;
  for (const char c : printable(text.substr(0, kLongest))) {
    if (c == '"' || c == '\\') safe += '\\';
    safe += c;
    if (c == '&') safe += "amp;";
  }
  return text.size() > kLongest ? safe + "..." : safe;
}

// Switches that are drawn as one box. A real fat tree has thousands of trunks, which no layout
// engine finishes and no one could read, and its spines and cores are interchangeable.
struct SwitchBoxes {
  /// For each switch, the first switch of its box.
  std::vector<std::size_t> first;
  std::vector<std::size_t> sizes;
};

// Above the leaves, switches of one tier share a box when they lead down to the same pods and
// rails. Other shapes are drawn switch by switch.
SwitchBoxes box_switches(const RailMap& map) {
  using Reach = std::set<std::pair<std::uint32_t, std::size_t>>;
  const std::size_t count = map.switches.size();
  SwitchBoxes boxes{std::vector<std::size_t>(count), std::vector<std::size_t>(count)};
  std::vector<Reach> reach(count);
  for (const Group& group : map.groups) {
    for (std::size_t rail = 0; rail < group.leaves.size(); ++rail) {
      if (const auto leaf = group.leaves[rail]) reach[index_of(*leaf)].emplace(group.pod, rail);
    }
  }
  const bool is_tree = std::ranges::all_of(map.fabrics, [](const Fabric& fabric) {
    return fabric.shape == Shape::FatTree || fabric.shape == Shape::RailOnly;
  });
  const std::uint32_t tiers = overall_fabric(map).tiers;
  for (std::uint32_t tier = 2; is_tree && tier <= tiers; ++tier) {
    for (const Trunk& trunk : map.trunks) {
      for (const auto& [up, down] : {std::pair(trunk.a, trunk.b), std::pair(trunk.b, trunk.a)}) {
        if (map.at(up).tier != tier || map.at(down).tier != tier - 1) continue;
        reach[index_of(up)].insert(reach[index_of(down)].begin(), reach[index_of(down)].end());
      }
    }
  }
  std::map<std::pair<std::uint8_t, Reach>, std::size_t> firsts;
  for (std::size_t i = 0; i < count; ++i) {
    const std::uint8_t tier = map.switches[i].tier;
    const bool alone = !is_tree || tier < 2;
    boxes.first[i] = alone ? i : firsts.try_emplace({tier, std::move(reach[i])}, i).first->second;
    ++boxes.sizes[boxes.first[i]];
  }
  return boxes;
}

void write_switches(std::string& text, const RailMap& map, const SwitchBoxes& boxes) {
  std::unordered_set<std::string_view> named;
  for (const Finding& finding : map.findings) named.insert(finding.switch_name);
  std::vector<bool> faulty(map.switches.size());
  for (std::size_t i = 0; i < faulty.size(); ++i) {
    if (named.contains(map.switches[i].name)) faulty[boxes.first[i]] = true;
  }
  for (std::size_t i = 0; i < faulty.size(); ++i) {
    if (boxes.sizes[i] == 0) continue;
    const std::string more =
        boxes.sizes[i] > 1 ? fmt::format("\\nand {} more", boxes.sizes[i] - 1) : "";
    text += fmt::format("  s{} [label=\"{}{}\"{}];\n", i, dot_text(map.switches[i].name), more,
                        faulty[i] ? kFaultStyle : "");
  }
}

void write_trunks(std::string& text, const RailMap& map, const SwitchBoxes& boxes) {
  std::map<std::pair<std::size_t, std::size_t>, std::size_t> cables;
  for (const Trunk& trunk : map.trunks) {
    std::size_t low = boxes.first[index_of(trunk.a)];
    std::size_t high = boxes.first[index_of(trunk.b)];
    if (std::tie(map.switches[low].tier, low) > std::tie(map.switches[high].tier, high)) {
      std::swap(low, high);
    }
    cables[{low, high}] += trunk.cables;
  }
  for (const auto& [ends, count] : cables) {
    text += fmt::format("  s{} -- s{} [tooltip=\"cables: {}\"];\n", ends.first, ends.second, count);
  }
}

void write_groups(std::string& text, const RailMap& map) {
  std::unordered_set<std::string_view> named;
  for (const Finding& finding : map.findings) named.insert(finding.node);
  for (std::size_t i = 0; i < map.groups.size(); ++i) {
    const Group& group = map.groups[i];
    const std::vector<std::string> names = names_of(map, group.nodes);
    const bool faulty = std::any_of(names.begin(), names.end(),
                                    [&](const std::string& name) { return named.contains(name); });
    text += fmt::format("  g{} [label=\"{} (pod {})\\n{}\", fillcolor=\"#e3f0ff\"{}];\n", i,
                        dot_text(group.name), group.pod, dot_text(compress_hostlist(names)),
                        faulty ? kFaultStyle : "");
    std::set<SwitchId> leaves;
    for (const auto& leaf : group.leaves) {
      if (leaf && leaves.insert(*leaf).second)
        text += fmt::format("  g{} -- s{};\n", i, index_of(*leaf));
    }
  }
}

}  // namespace

std::string to_dot(const RailMap& map) {
  std::string text =
      "graph fabric {\n"
      "  graph [rankdir=LR, ranksep=2, nodesep=0.1, splines=line, overlap=false];\n"
      "  node [shape=box, style=\"rounded,filled\", fillcolor=\"#f2f2f2\", fontname=Helvetica];\n"
      "  edge [color=\"#78909c\"];\n";
  const SwitchBoxes boxes = box_switches(map);
  write_groups(text, map);
  write_switches(text, map, boxes);
  write_trunks(text, map, boxes);
  return text + "}\n";
}

namespace {

void write_map_gauges(std::string& text, const RailMap& map) {
  const Fabric all = overall_fabric(map);
  Metric(text, "railyard_map_info", "The shape of the fabric.")
      .set(fmt::format(R"(shape="{}",rail_optimized="{}",sharp="{}")", to_string(all.shape),
                       all.rail_optimized, all.sharp),
           1);
  Metric(text, "railyard_map_timestamp_seconds", "When the fabric was scanned.")
      .set(map.scanned_at);
  Metric(text, "railyard_nodes", "Nodes in the map.").set(map.nodes.size());
  Metric(text, "railyard_rails", "Rails in the map.").set(map.rails.size());
  Metric(text, "railyard_groups", "Groups of nodes that share their leaves.")
      .set(map.groups.size());
  Metric(text, "railyard_pods", "Sets of groups that share their spines.").set(map.pods);
  Metric(text, "railyard_tiers", "Tiers of switches.").set(all.tiers);
  Metric(text, "railyard_switches", "Switches in the map.").set(map.switches.size());
  Metric(text, "railyard_oversubscription_ratio",
         "The leaves' node bandwidth over their uplink bandwidth.")
      .set(all.oversubscription);
  Metric sizes(text, "railyard_group_nodes", "Nodes in each group.");
  for (const Group& group : map.groups) {
    sizes.set(fmt::format(R"(group={},pod="{}")", prometheus_label(group.name), group.pod),
              group.nodes.size());
  }
}

// Sound ports are only counted, so that the series do not grow with the cluster.
void write_port_gauges(std::string& text, const RailMap& map) {
  std::vector<std::array<std::size_t, kHealthWords.size()>> counts(map.rails.size());
  std::size_t unhealthy_nodes = 0;
  std::size_t stale = 0;
  Metric faulty(text, "railyard_port_unhealthy", "1 for each node's rail port that is not sound.");
  for (const Node& node : map.nodes) {
    bool sound = true;
    for (const RailPort& port : node.ports) {
      if (port.plane > 0) continue;
      const std::size_t rail = index_of(port.rail);
      const Health health = health_of(node, port.rail);
      ++counts[rail][index_of(health)];
      stale += port.stale ? 1 : 0;
      if (health == Health::Ok) continue;
      sound = false;
      faulty.set(fmt::format(R"(node={},rail={},hca={},health="{}")", prometheus_label(node.name),
                             prometheus_label(map.rails[rail].name), prometheus_label(port.hca),
                             to_string(health)),
                 1);
    }
    unhealthy_nodes += sound ? 0 : 1;
  }
  Metric(text, "railyard_nodes_unhealthy", "Nodes with a rail port that is not sound.")
      .set(unhealthy_nodes);
  Metric(text, "railyard_ports_stale", "Ports whose subnet the last scan could not see.")
      .set(stale);
  Metric ports(text, "railyard_rail_ports", "Node ports on each rail, by health.");
  for (std::size_t rail = 0; rail < counts.size(); ++rail) {
    for (std::size_t health = 0; health < kHealthWords.size(); ++health) {
      ports.set(fmt::format(R"(rail={},health="{}")", prometheus_label(map.rails[rail].name),
                            kHealthWords[health]),
                counts[rail][health]);
    }
  }
}

void write_domain_gauges(std::string& text, const RailMap& map) {
  Metric(text, "railyard_nvlink_domains", "NVLink domains in the map.").set(map.domains.size());
  const std::vector<std::vector<NodeId>> members = nodes_by_domain(map);
  Metric sizes(text, "railyard_nvlink_domain_nodes", "Nodes in each NVLink domain.");
  for (std::size_t i = 0; i < members.size(); ++i) {
    sizes.set("domain=" + prometheus_label(map.domains[i].name), members[i].size());
  }
  Metric sick(text, "railyard_nvlink_unhealthy", "1 for each node whose NVLink is not sound.");
  for (const Node& node : map.nodes) {
    if (node.nvlink == Health::Ok) continue;
    sick.set(fmt::format(R"(node={},domain={},health="{}")", prometheus_label(node.name),
                         prometheus_label(node.domain ? map.at(*node.domain).name : ""),
                         to_string(node.nvlink)),
             1);
  }
}

void write_finding_gauges(std::string& text, const RailMap& map) {
  std::map<std::string_view, std::size_t> counts;
  for (const Finding& finding : map.findings) ++counts[facts_of(finding.kind).name];
  Metric(text, "railyard_findings", "Faults that 'railyard check' lists.").set(map.findings.size());
  Metric kinds(text, "railyard_findings_by_kind", "The same faults, by kind.");
  for (const auto& [kind, count] : counts) kinds.set("kind=" + prometheus_label(kind), count);
  // A series must not come twice, and two findings can agree in all of this.
  std::set<std::string> series;
  for (const Finding& finding : map.findings) {
    const FindingFacts& facts = facts_of(finding.kind);
    if (facts.severity == FindingSeverity::Note) continue;
    series.insert(
        fmt::format(R"(id="{}",kind="{}",severity="{}",node={},hca={},switch={},group={})",
                    id_of(finding), facts.name, to_string(facts.severity),
                    prometheus_label(finding.node), prometheus_label(finding.hca),
                    prometheus_label(finding.switch_name), prometheus_label(finding.group)));
  }
  Metric each(text, "railyard_finding", "1 for each finding that is more than a note.");
  for (const std::string& labels : series) each.set(labels, 1);
}

}  // namespace

std::string to_prometheus(const RailMap& map) {
  std::string text;
  write_map_gauges(text, map);
  write_port_gauges(text, map);
  write_domain_gauges(text, map);
  write_finding_gauges(text, map);
  return text;
}

namespace {

struct SlurmGroup {
  std::string name;
  std::vector<std::string> nodes;
  std::uint32_t island = 0;
  std::uint32_t pod = 0;
};

struct SlurmLayout {
  /// None is empty.
  std::vector<SlurmGroup> groups;
  /// The NVLink domains, or the groups where there are none. None is empty.
  std::vector<SlurmGroup> racks;
  /// What the domains leave of each group, such as login nodes.
  std::vector<SlurmGroup> rest;
  std::vector<std::string> unmapped;
  /// The comment lines that open the file.
  std::string preamble = "# Written by 'railyard export'.\n";
};

// One line of topology/tree: a switch with either nodes or switches below it.
struct TreeSwitch {
  std::string name;
  std::vector<std::string> children;
  bool is_leaf = false;
};

// Slurm's name for each node of the map, or "" where Slurm lacks it.
std::vector<std::string> spell_nodes(const RailMap& map, std::span<const std::string> slurm_nodes,
                                     std::vector<std::string>& unmapped) {
  std::vector<std::string> names(map.nodes.size());
  if (slurm_nodes.empty()) {
    for (std::size_t i = 0; i < names.size(); ++i) names[i] = map.nodes[i].name;
    return names;
  }
  const NodeIndex index(map);
  std::unordered_set<std::string_view> seen;
  for (const std::string& name : slurm_nodes) {
    if (!is_plain_name(name)) throw InputError("'" + printable(name) + "' is not a node name");
    if (!seen.insert(name).second) continue;
    const std::optional<NodeId> id = index.find(name);
    if (id && names[index_of(*id)].empty()) {
      names[index_of(*id)] = name;
    } else {
      unmapped.push_back(name);
    }
  }
  return names;
}

void lay_out_blocks(const RailMap& map, std::span<const std::string> names, SlurmLayout& layout) {
  std::map<std::string_view, std::size_t> positions;
  for (std::size_t i = 0; i < names.size(); ++i) {
    if (!is_plain_name(names[i])) continue;
    const std::optional<DomainId> domain = map.nodes[i].domain;
    const Group& group = map.at(map.nodes[i].group);
    const std::string& name = domain ? map.at(*domain).name : group.name;
    std::vector<SlurmGroup>& blocks = domain ? layout.racks : layout.rest;
    const auto [entry, is_new] = positions.emplace(name, blocks.size());
    if (is_new) blocks.push_back({name, {}, group.island, group.pod});
    blocks[entry->second].nodes.push_back(names[i]);
  }
  if (layout.racks.empty()) layout.racks.swap(layout.rest);
}

SlurmLayout lay_out(const RailMap& map, std::span<const std::string> slurm_nodes) {
  SlurmLayout layout;
  const std::vector<std::string> names = spell_nodes(map, slurm_nodes, layout.unmapped);
  std::size_t unsafe = 0;
  for (const Group& group : map.groups) {
    SlurmGroup kept{group.name, {}, group.island, group.pod};
    for (const NodeId id : group.nodes) {
      const std::string& name = names[index_of(id)];
      if (is_plain_name(name)) {
        kept.nodes.push_back(name);
      } else if (!name.empty()) {
        ++unsafe;
      }
    }
    if (!kept.nodes.empty()) layout.groups.push_back(std::move(kept));
  }
  if (layout.groups.empty()) {
    throw InputError(
        "no node of the map has a name that Slurm knows; check --nodes, or make the "
        "map again with --names or --inventory");
  }
  lay_out_blocks(map, names, layout);
  if (unsafe > 0) {
    layout.preamble +=
        fmt::format("# Nodes left out, since Slurm would misread their names: {}\n", unsafe);
  }
  return layout;
}

std::string name_unlike_groups(std::string name, const SlurmLayout& layout) {
  const auto taken = [&name](const SlurmGroup& group) { return group.name == name; };
  while (std::any_of(layout.groups.begin(), layout.groups.end(), taken)) name += '_';
  return name;
}

std::vector<TreeSwitch> tree_of(const SlurmLayout& layout, bool one_root = false) {
  std::vector<TreeSwitch> tree;
  std::map<std::uint32_t, std::map<std::uint32_t, std::vector<std::string>>> islands;
  for (const SlurmGroup& group : layout.groups) {
    tree.push_back({group.name, group.nodes, true});
    islands[group.island][group.pod].push_back(group.name);
  }
  const auto add = [&](const std::string& name, std::vector<std::string> children, bool is_leaf) {
    tree.push_back({name_unlike_groups(name, layout), std::move(children), is_leaf});
    return tree.back().name;
  };
  // A root over several islands lets a job span them.
  const bool joined = one_root || islands.size() == 1;
  // All leaves under a root must be equally deep, or the search of some Slurm versions never ends.
  const bool deep = joined && std::ranges::any_of(islands, [](const auto& island) {
                      return island.second.size() > 1;
                    });
  std::vector<std::string> branches;
  for (const auto& [island, pods] : islands) {
    std::vector<std::string> tops;
    for (const auto& [pod, groups] : pods) {
      tops.push_back(add(fmt::format("pod{}", pod), groups, false));
    }
    const bool has_core = deep || tops.size() > 1;
    branches.push_back(has_core ? add(fmt::format("core{}", island), tops, false) : tops[0]);
  }
  if (!layout.unmapped.empty()) {
    std::string branch = add("unmapped", layout.unmapped, true);
    if (joined) branch = add("unmapped-pod", {branch}, false);
    branches.push_back(deep ? add("unmapped-core", {branch}, false) : branch);
  }
  if (joined && branches.size() > 1) add("root", branches, false);
  return tree;
}

struct Blocks {
  std::vector<SlurmGroup> blocks;
  std::vector<std::size_t> sizes;
  /// Comment lines.
  std::string warnings;
};

// That of the rack which the median node is in, so that a few odd ones do not count.
std::size_t usual_size(std::span<const SlurmGroup> racks) {
  std::vector<std::size_t> sizes;
  for (const SlurmGroup& rack : racks) {
    sizes.insert(sizes.end(), rack.nodes.size(), rack.nodes.size());
  }
  std::ranges::sort(sizes);
  return sizes[sizes.size() / 2];
}

// Slurm joins blocks only in runs of a power of two, so pods can be a level only where all of them
// have such a length.
std::vector<std::size_t> block_sizes(std::span<const SlurmGroup> racks, std::size_t base) {
  std::map<std::uint32_t, std::size_t> pod_lengths;
  for (const SlurmGroup& rack : racks) ++pod_lengths[rack.pod];
  constexpr std::size_t kLongestRun = 1 << 15;
  const std::size_t run = pod_lengths.begin()->second;
  const bool regular = std::all_of(pod_lengths.begin(), pod_lengths.end(),
                                   [run](const auto& pod) { return pod.second == run; });
  if (!regular || run < 2 || run > kLongestRun || !std::has_single_bit(run)) return {base};
  return {base, base * run};
}

// A job of more nodes than the base size may span blocks, so that size stays a rack's. But Slurm
// 24.11 does not start with a smaller block. Unless `short_blocks` are allowed, a rack that lacks
// some trays therefore lowers the size, and whatever is smaller still is left out.
Blocks blocks_of(const SlurmLayout& layout, bool short_blocks) {
  const std::size_t usual = usual_size(layout.racks);
  std::size_t base = usual;
  for (const SlurmGroup& rack : layout.racks) {
    const std::size_t size = rack.nodes.size();
    if (!short_blocks && size > 1 && 2 * size >= usual) base = std::min(base, size);
  }
  Blocks out;
  std::vector<std::string> left_out;
  const auto add = [&](SlurmGroup block) {
    std::ranges::sort(block.nodes, natural_less);
    if (short_blocks || block.nodes.size() >= base) return out.blocks.push_back(std::move(block));
    left_out.insert(left_out.end(), block.nodes.begin(), block.nodes.end());
  };
  std::ranges::for_each(layout.racks, add);
  out.sizes = block_sizes(out.blocks, base);
  std::ranges::for_each(layout.rest, add);
  if (!layout.unmapped.empty()) add({name_unlike_groups("unmapped", layout), layout.unmapped});

  if (layout.groups.front().island != layout.groups.back().island) {
    out.warnings =
        "# Blocks cannot say that this fabric has islands; give each island its own partition.\n";
  }
  if (base < usual) {
    out.warnings += fmt::format(
        "# Slurm 24.11 refuses a block below the base size, so that is {} and not {}. From 25.05, "
        "use --format yaml.\n",
        base, usual);
  }
  if (!left_out.empty()) {
    std::ranges::sort(left_out, natural_less);
    out.warnings += fmt::format("# Too few for a block, so give them their own partition: {}\n",
                                compress_hostlist(left_out));
  }
  return out;
}

}  // namespace

std::string to_tree_conf(const RailMap& map, std::span<const std::string> slurm_nodes,
                         bool one_root) {
  const SlurmLayout layout = lay_out(map, slurm_nodes);
  std::string text = layout.preamble;
  for (const TreeSwitch& entry : tree_of(layout, one_root)) {
    text += fmt::format("SwitchName={} {}={}\n", entry.name, entry.is_leaf ? "Nodes" : "Switches",
                        compress_hostlist(entry.children));
  }
  return text;
}

std::string to_block_conf(const RailMap& map, std::span<const std::string> slurm_nodes) {
  const SlurmLayout layout = lay_out(map, slurm_nodes);
  const auto [blocks, sizes, warnings] = blocks_of(layout, false);
  std::string text = layout.preamble + warnings;
  for (const SlurmGroup& block : blocks) {
    text += fmt::format("BlockName={} Nodes={}\n", block.name, compress_hostlist(block.nodes));
  }
  return text + fmt::format("BlockSizes={}\n", fmt::join(sizes, ","));
}

std::string to_topology_yaml(const RailMap& map, std::span<const std::string> slurm_nodes) {
  const SlurmLayout layout = lay_out(map, slurm_nodes);
  std::string text = layout.preamble +
                     "---\n- topology: railyard-tree\n  cluster_default: true\n"
                     "  tree:\n    switches:\n";
  for (const TreeSwitch& entry : tree_of(layout)) {
    text += fmt::format("      - switch: \"{}\"\n        {}: \"{}\"\n", entry.name,
                        entry.is_leaf ? "nodes" : "children", compress_hostlist(entry.children));
  }
  const auto [blocks, sizes, warnings] = blocks_of(layout, true);
  text += warnings +
          "- topology: railyard-block\n  cluster_default: false\n  block:\n    block_sizes:\n";
  for (const std::size_t size : sizes) text += fmt::format("      - {}\n", size);
  text += "    blocks:\n";
  for (const SlurmGroup& block : blocks) {
    text += fmt::format("      - block: \"{}\"\n        nodes: \"{}\"\n", block.name,
                        compress_hostlist(block.nodes));
  }
  return text;
}

}  // namespace railyard
