// Slurm's topology files. Both forms are read into entries, which then make the listing.

#include <fmt/core.h>
#include <yaml.h>

#include <bit>
#include <map>
#include <memory>
#include <set>
#include <unordered_set>

#include "topo/base/file.h"
#include "topo/base/strings.h"
#include "topo/infer/algorithms.h"
#include "topo/infer/infer.h"
#include "topo/model/map_queries.h"
#include "topo/slurm/slurm_conf.h"
#include "topo/source/listing/listing.h"

namespace railyard {
namespace {

/// A switch or a block. `nodes` and `children` are host lists.
struct Entry {
  SlurmConfLine line;
  std::string name;
  std::string nodes;
  std::string children;
  bool is_block = false;
};

/// One tree, or one set of blocks. Flat topologies, rings and toruses have no entries.
struct Topology {
  std::string name;
  bool is_default = false;
  bool is_flat = false;
  std::vector<Entry> entries;
  /// The first of the block sizes, or 0.
  std::uint32_t base_size = 0;
  /// For each larger size, how many consecutive blocks it joins.
  std::set<std::uint32_t> runs;
};

[[noreturn]] void refuse_at(const SlurmConfLine& line, const std::string& why) {
  throw InputError(line.place() + ": " + printable(why));
}

void add_block_size(Topology& topology, const SlurmConfLine& line, std::string_view text) {
  const std::uint32_t size = parse_number<std::uint32_t>(trim(text)).value_or(0);
  if (topology.base_size == 0) topology.base_size = size;
  if (size == 0 || size % topology.base_size != 0 ||
      !std::has_single_bit(size / topology.base_size)) {
    refuse_at(line, fmt::format("'{:.40}' is no block size that Slurm takes; expected a number of "
                                "nodes, and then that number times powers of two",
                                text));
  }
  if (size > topology.base_size) topology.runs.insert(size / topology.base_size);
}

Topology conf_topology(std::string_view text, const std::string& origin) {
  Topology topology;
  bool is_printed = false;
  for (const SlurmConfLine& line : parse_slurm_conf(text, origin).lines) {
    if (const std::optional<std::string> size = line.value("BlockSize")) {
      is_printed = true;
      add_block_size(topology, line, *size);
    }
    // scontrol also prints Railyard's own rail rows, and the unions of blocks.
    if (line.value("Health") || line.value("AggregatedBlock")) continue;
    const auto value = [&](std::string_view key) {
      const std::string given = line.value(key).value_or("");
      return given == "(null)" ? "" : given;
    };
    const bool is_block = line.value("BlockName").has_value();
    const std::string name = value(is_block ? "BlockName" : "SwitchName");
    const std::string sizes = value("BlockSizes");
    for (const std::string_view size : split(sizes, ",")) add_block_size(topology, line, size);
    if (name.empty() && line.value("BlockSizes")) continue;
    if (name.empty()) {
      refuse_at(line, fmt::format("'{:.80}': expected SwitchName= or BlockName=", line.text));
    }
    topology.entries.push_back({line, name, value("Nodes"), value("Switches"), is_block});
  }
  // Where a site gives no sizes, scontrol prints Slurm's own, which just double.
  if (is_printed && topology.runs.contains(2) && topology.runs.contains(4)) topology.runs.clear();
  return topology;
}

/// A node of a YAML document. One that is absent or null reads as empty.
class YamlNode {
 public:
  YamlNode(yaml_document_t& document, yaml_node_t* node, const std::string& origin)
      : document_(document), node_(node), origin_(origin) {}

  SlurmConfLine line() const {
    return {origin_, node_ == nullptr ? 1 : node_->start_mark.line + 1};
  }

  std::string text() const {
    if (node_ == nullptr) return "";
    if (node_->type != YAML_SCALAR_NODE) refuse_at(line(), "expected a name or a host list");
    std::string given(node_->data.scalar.value,
                      node_->data.scalar.value + node_->data.scalar.length);
    return given == "null" || given == "~" ? "" : given;
  }

  bool exists() const { return node_ != nullptr; }
  bool is_true() const { return to_lower(text()) == "true" || to_lower(text()) == "yes"; }

  /// As in Slurm, a single value may stand for a list of one.
  std::vector<YamlNode> values() const {
    const bool is_single = node_ != nullptr && node_->type == YAML_SCALAR_NODE && !text().empty();
    return is_single ? std::vector{*this} : items();
  }

  std::vector<YamlNode> items() const {
    std::vector<YamlNode> all;
    if (!holds(YAML_SEQUENCE_NODE, "expected a list, each of whose entries starts with '-'"))
      return all;
    const auto& list = node_->data.sequence.items;
    for (const yaml_node_item_t* item = list.start; item != list.top; ++item)
      all.push_back(numbered(*item));
    return all;
  }

  YamlNode operator[](std::string_view key) const {
    if (!holds(YAML_MAPPING_NODE, "expected lines of the form 'key: value'")) return numbered(0);
    const auto& pairs = node_->data.mapping.pairs;
    for (const yaml_node_pair_t* pair = pairs.start; pair != pairs.top; ++pair) {
      if (to_lower(numbered(pair->key).text()) == key) return numbered(pair->value);
    }
    return numbered(0);
  }

 private:
  YamlNode numbered(int id) const {
    return {document_, yaml_document_get_node(&document_, id), origin_};
  }

  bool holds(yaml_node_type_t type, const char* otherwise) const {
    if (node_ == nullptr || (node_->type == YAML_SCALAR_NODE && text().empty())) return false;
    if (node_->type != type) refuse_at(line(), otherwise);
    return true;
  }

  yaml_document_t& document_;
  yaml_node_t* node_;
  const std::string& origin_;
};

/// The cluster's default comes first.
std::vector<Topology> yaml_topologies(std::string_view text, const std::string& origin) {
  yaml_parser_t parser;
  if (yaml_parser_initialize(&parser) == 0) throw std::bad_alloc();
  const std::unique_ptr<yaml_parser_t, void (*)(yaml_parser_t*)> owner(&parser, yaml_parser_delete);
  yaml_parser_set_input_string(&parser, reinterpret_cast<const unsigned char*>(text.data()),
                               text.size());
  yaml_document_t document;
  if (yaml_parser_load(&parser, &document) == 0) {
    refuse_at({origin, parser.problem_mark.line + 1},
              fmt::format("this is not valid YAML: {}",
                          parser.problem == nullptr ? "it is too large" : parser.problem));
  }
  const std::unique_ptr<yaml_document_t, void (*)(yaml_document_t*)> loaded(&document,
                                                                            yaml_document_delete);
  std::vector<Topology> topologies;
  // An alias repeats a list at no cost in text.
  NameBudget budget;
  for (const YamlNode& topology :
       YamlNode(document, yaml_document_get_root_node(&document), origin).items()) {
    Topology& own = topologies.emplace_back(Topology{topology["topology"].text(),
                                                     topology["cluster_default"].is_true(),
                                                     topology["flat"].exists()});
    std::vector<Entry>& entries = own.entries;
    for (const bool is_block : {false, true}) {
      const char* key = is_block ? "block" : "switch";
      for (const YamlNode& one :
           (is_block ? topology["block"]["blocks"] : topology["tree"]["switches"]).items()) {
        entries.push_back(
            {one.line(), one[key].text(), one["nodes"].text(), one["children"].text(), is_block});
        if (entries.back().name.empty()) refuse_at(one.line(), fmt::format("expected '{}:'", key));
        budget.spend(1);
      }
    }
    for (const YamlNode& size : topology["block"]["block_sizes"].values()) {
      add_block_size(own, size.line(), size.text());
      budget.spend(1);
    }
  }
  std::ranges::stable_sort(topologies, std::greater(), &Topology::is_default);
  return topologies;
}

class TopologyLister {
 public:
  /// It counts only for the nodes that no earlier topology has.
  void add(const Topology& topology) {
    const std::vector<Entry>& entries = topology.entries;
    std::set<std::string_view> defined;
    for (const Entry& entry : entries) {
      if (defined.insert(entry.name).second) continue;
      refuse_at(entry.line, fmt::format("{:.80} is defined twice; remove one", entry.name));
    }
    const std::size_t before = listing_.ports.size();
    const std::size_t first_switch = listing_.switches.size();
    // scontrol gives an upper switch all the nodes below it.
    for (const Entry& entry : entries) {
      if (entry.children.empty()) add_nodes(entry);
    }
    if (listing_.ports.size() == before) return;
    for (const ListedPort& port : std::span(listing_.ports).subspan(before))
      earlier_.insert(port.host);
    if (!topology.runs.empty()) add_pods(entries, *topology.runs.begin(), first_switch);
    for (const Entry& entry : entries) {
      for (const std::string& child : hosts_on_line(entry.line, entry.children, &budget_)) {
        if (!defined.contains(child)) {
          refuse_at(entry.line, fmt::format("the switch {:.80} is not defined; add it, or see "
                                            "whether the file is cut short",
                                            child));
        }
        const ListedTrunk trunk{{switch_called(entry.name)}, {switch_called(child)}};
        // Upper switches may list each other.
        if (trunk.a.at != trunk.b.at && joined_.insert(std::minmax(trunk.a.at, trunk.b.at)).second)
          listing_.trunks.push_back(trunk);
      }
    }
  }

  Listing finish(const std::string& origin) && {
    if (listing_.ports.empty()) {
      throw InputError(origin + " lists no node; expected a tree's leaves, or blocks, with nodes");
    }
    return std::move(listing_);
  }

 private:
  std::uint32_t switch_called(const std::string& name, bool is_block = false) {
    const auto [entry, is_new] = positions_.emplace(name, listing_.switches.size());
    if (is_new) listing_.switches.push_back({name, guid_for_name(name), is_block});
    return entry->second;
  }

  /// Each `run` of blocks gets a switch above it, whose own uplinks are unknown. A block with no
  /// node still has its place in a run.
  void add_pods(const std::vector<Entry>& blocks, std::size_t run, std::size_t first_switch) {
    std::map<std::size_t, std::vector<std::uint32_t>> pods;
    for (std::size_t i = 0; i < blocks.size(); ++i) {
      const auto leaf = positions_.find(blocks[i].name);
      if (blocks[i].is_block && leaf != positions_.end() && leaf->second >= first_switch)
        pods[i / run].push_back(leaf->second);
    }
    if (pods.size() < 2) return;
    for (const auto& [number, leaves] : pods) {
      const std::uint32_t spine = switch_called("blocks from " + blocks[number * run].name, true);
      for (const std::uint32_t leaf : leaves) listing_.trunks.push_back({{spine}, {leaf}});
    }
  }

  void add_nodes(const Entry& entry) {
    for (const std::string& name : hosts_on_line(entry.line, entry.nodes, &budget_)) {
      if (!is_plain_name(name)) {
        refuse_at(entry.line, fmt::format("no node can be called '{:.80}'; expected a host list "
                                          "such as n[1-4]",
                                          name));
      }
      if (earlier_.contains(name)) continue;
      const std::optional<Guid> guid = name.starts_with("0x") ? parse_guid(name) : std::nullopt;
      const Source source = guid ? Source::PortTopology : Source::NodeTopology;
      if (!listing_.ports.empty() && source != listing_.source) {
        refuse_at(entry.line, name + ": the file mixes node names and port GUIDs; give one kind");
      }
      listing_.source = source;
      listing_.ports.push_back({.host = guid ? "" : name,
                                .guid = guid.value_or(Guid{}),
                                .leaf = {switch_called(entry.name, entry.is_block)}});
    }
  }

  Listing listing_;
  NameBudget budget_;
  std::map<std::string, std::uint32_t> positions_;
  std::set<std::pair<std::uint32_t, std::uint32_t>> joined_;
  std::unordered_set<std::string> earlier_;
};

/// The first line that is not a comment, in lower case.
std::string first_statement(std::string_view text) {
  while (!text.empty()) {
    const std::string_view line = trim(take_line(text));
    if (!line.empty() && line[0] != '#') return to_lower(line.substr(0, kMaxNameLength));
  }
  return "";
}

bool starts_as_yaml(const std::string& line) {
  return line == "---" || line == "-" || line.starts_with("--- #") || line.starts_with("%yaml") ||
         (line.starts_with("- ") && line.find(':') != line.npos);
}

}  // namespace

bool looks_like_topology(std::string_view text) {
  const SlurmConfLine first{.text = first_statement(text)};
  return starts_as_yaml(first.text) || first.text.starts_with("include ") ||
         first.value("SwitchName") || first.value("BlockName") || first.value("BlockSizes");
}

Listing parse_topology(std::string_view text, const std::string& origin) {
  const std::string typed = plain_punctuation(std::string(text));
  TopologyLister lister;
  if (starts_as_yaml(first_statement(typed))) {
    for (const Topology& topology : yaml_topologies(typed, origin)) lister.add(topology);
  } else {
    lister.add(conf_topology(typed, origin));
  }
  return std::move(lister).finish(origin);
}

Listing parse_listing(std::string_view text, const std::string& origin) {
  return looks_like_topology(text) ? parse_topology(text, origin) : parse_links(text, origin);
}

std::vector<TopologySpan> load_yaml_spans(const std::string& path) {
  return inference::collect(yaml_topologies(read_typed_file(path), path), [](const Topology& one) {
    SlurmConf conf;
    for (const Entry& entry : one.entries) {
      conf.lines.emplace_back(entry.line).text = fmt::format(
          R"(SwitchName="{}" Nodes="{}" Switches="{}")", entry.name, entry.nodes, entry.children);
    }
    const bool has_blocks = std::ranges::any_of(one.entries, &Entry::is_block);
    return TopologySpan{one.name, has_blocks || (one.is_flat && one.entries.empty()),
                        topology_trees(conf)};
  });
}

std::vector<TopologyLeaf> load_topology_leaves(const std::string& path) {
  const RailMap map = infer_listed_map(parse_topology(read_text_file(path), file_label(path)));
  std::vector<TopologyLeaf> leaves;
  leaves.reserve(map.groups.size());
  for (const Group& group : map.groups) leaves.push_back({names_of(map, group.nodes), group.pod});
  return leaves;
}

}  // namespace railyard
