#include "topo/slurm/topology_export.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <map>
#include <unordered_set>

#include "topo/base/error.h"
#include "topo/base/hostlist.h"
#include "topo/base/strings.h"
#include "topo/model/map_queries.h"

namespace railyard {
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
