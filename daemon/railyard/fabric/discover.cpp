// `railyard discover` and `railyard diff`, and the reading of a fabric that other commands share.
#include <fmt/core.h>

#include <algorithm>
#include <ctime>

#include "daemon/railyard/commands.h"
#include "topo/base/error.h"
#include "topo/base/file.h"
#include "topo/base/hostlist.h"
#include "topo/base/strings.h"
#include "topo/config/config.h"
#include "topo/infer/diff.h"
#include "topo/infer/infer.h"
#include "topo/infer/lldp.h"
#include "topo/json/view.h"
#include "topo/model/map_queries.h"
#include "topo/source/ib/dump.h"
#include "topo/source/ib/names.h"
#include "topo/source/ib/scan.h"
#include "topo/source/listing/listing.h"
#include "topo/source/node/nvidia_smi.h"
#include "topo/store/inventory_json.h"
#include "topo/store/map_json.h"

namespace railyard {
namespace {

struct DiscoverOptions {
  std::vector<std::string> dumps;
  std::optional<std::string> nodes;
  std::optional<std::string> names;
  std::optional<std::string> inventory;
  std::optional<std::string> nvlink;
  std::optional<std::string> previous;
  std::optional<std::string> lldp;
  std::optional<std::string> topology;
  std::optional<std::string> links;
  std::string output;
};

void summarize(const RailMap& map, const std::string& path) {
  // Standard output may be taken by the map itself.
  std::FILE* stream = path == "-" ? stderr : stdout;
  fmt::print(stream, "{}\n", summary_of(map));
  if (!map.findings.empty()) {
    fmt::print(stream, "{}: see railyard check --map {}\n",
               count_of(map.findings.size(), "finding"), path);
  }
  if (!overall_fabric(map).spines_known && !is_listed(map)) {
    print_warning(
        "the spines are unknown where switches have no table, so jobs may span all groups; add "
        "the switches' tables with --lldp");
  }
  if (std::ranges::count(map.nodes, Identity::Guid, &Node::identity) > 0) {
    print_warning(
        "the adapters do not name their hosts, so nodes are called H-GUID and Slurm cannot "
        "use this map; give --names or --inventory");
  }
}

void warn_of_listed_trays(const RailMap& map, std::span<const NamedNvlinkReport> trays) {
  if (trays.empty()) return;
  const NodeIndex index(map);
  std::vector<std::string> unmapped;
  for (const NamedNvlinkReport& tray : trays) {
    const bool answered = tray.report.state != NvlinkState::Unknown;
    if (!index.find(tray.node)) {
      // Otherwise it may be a title such as "Date: today".
      if (answered) unmapped.push_back(tray.node);
    } else if (!answered) {
      print_warning(printable(fmt::format("--nvlink gives no domain for {}, which printed '{}'",
                                          tray.node, tray.report.detail)));
    }
  }
  if (unmapped.empty()) return;
  std::ranges::sort(unmapped, natural_less);
  print_warning(
      printable("--nvlink lists nodes that the map lacks: " + compress_hostlist(unmapped)));
}

RailMap map_of_scan(const DiscoverOptions& options, const InferInput& input,
                    std::vector<std::string>* remarks) {
  std::vector<LldpTable> tables;
  if (options.lldp) tables = read_lldp_tables(*options.lldp);
  EthernetScan ethernet = scan_ethernet(tables, input);
  std::ranges::for_each(ethernet.warnings, print_warning);
  std::vector<Cabling> parts;
  std::string failure;
  try {
    parts.push_back(read_infiniband(options.dumps, options.lldp.has_value(), false));
  } catch (const std::runtime_error& error) {
    if (!options.dumps.empty()) throw;
    failure = error.what();
  }
  parts.push_back(std::move(ethernet.fabric));
  Cabling fabric = merge_cablings(std::move(parts));
  recall_cables(fabric, input);
  if (!failure.empty()) {
    if (!has_compute_ports(fabric, input)) throw std::runtime_error(failure);
    print_warning("only RoCE is read, since " + failure);
  }
  const auto is_on_roce = [](const Device& one) {
    return one.kind == DeviceKind::Adapter && one.ethernet;
  };
  if (options.lldp && options.dumps.empty() && std::ranges::none_of(fabric.devices, is_on_roce)) {
    throw InputError(*options.lldp +
                     ": found no compute node, since the tables show no host on a switch; "
                     "add the hosts' tables, or name the hosts with --nodes");
  }
  return infer_map(fabric, input, remarks);
}

RailMap map_of_source(const DiscoverOptions& options, const InferInput& input) {
  if (const auto& path = options.topology ? options.topology : options.links) {
    const auto parse = options.topology ? parse_topology : parse_links;
    return infer_listed_map(parse(read_text_file(*path), file_label(*path)), input);
  }
  std::vector<std::string> remarks;
  RailMap map = map_of_scan(options, input, &remarks);
  std::ranges::for_each(remarks, print_warning);
  return map;
}

ExitStatus discover(const DiscoverOptions& options) {
  const bool scanned = !options.dumps.empty() || options.lldp;
  if ((options.topology && options.links) || (scanned && (options.topology || options.links))) {
    throw InputError("--topology and --links each take the place of --from and --lldp; give one");
  }
  const Config config = load_config(config_path_beside(default_slurm_conf()));
  InferInput input{.settings = config.infer};
  std::ranges::for_each(config.errors, print_warning);
  if (options.nodes) {
    input.nodes = expand_hostlist(*options.nodes);
    if (input.nodes.empty()) throw InputError("--nodes names no node; leave it out to map all");
  }
  if (options.names) input.names = load_names(*options.names);
  std::vector<Inventory> inventories;
  if (options.inventory) {
    inventories = load_inventories(*options.inventory);
    if (inventories.empty()) print_warning(*options.inventory + " holds no NODE.json inventories");
  }
  input.inventories = inventories;
  if (options.nvlink) {
    input.nvlink = parse_domain_list(read_typed_file(*options.nvlink), file_label(*options.nvlink));
  }
  std::optional<RailMap> previous;
  if (options.previous) input.previous = &previous.emplace(load_map(*options.previous));

  RailMap map = map_of_source(options, input);
  map.scanned_at = std::time(nullptr);
  save_map(options.output, map);
  summarize(map, options.output);
  warn_of_listed_trays(map, input.nvlink);
  for (const LeftOut& hosts : map.left_out) {
    // --nodes has asked for that.
    if (hosts.reason == kNotInSlurmYet) continue;
    print_warning(printable(fmt::format("left out, since {}: {}", hosts.reason, hosts.hosts)));
  }
  return config.errors.empty() ? ExitStatus::Fine : ExitStatus::BadInput;
}

struct DiffOptions {
  std::string before;
  std::string after;
  std::optional<std::string> names;
  ViewStyle style;
};

struct DiffSide {
  RailMap map;
  /// The file is the map of a scan, whose names of groups and rails mean something.
  bool is_scanned_map = false;
};

DiffSide load_diff_side(const std::string& path, const InferInput& input) {
  const std::string text = read_text_file(path);
  const std::string origin = file_label(path);
  if (trim(text).starts_with('{')) {
    RailMap map = parse_map_json(text, origin);
    const bool scanned = !is_listed(map);
    return {std::move(map), scanned};
  }
  if (looks_like_topology(text) || looks_like_links(text)) {
    return {infer_listed_map(parse_listing(text, origin), input)};
  }
  try {
    const Dump dump = parse_dump(plain_punctuation(text), origin);
    std::ranges::for_each(dump.warnings, print_warning);
    return {infer_map(dump.fabric, input)};
  } catch (const InputError& error) {
    throw InputError(fmt::format(
        "{} ({} was read as a dump, since it is no map, topology file or table with the headings "
        "host, HCA, switch and port)",
        error.what(), origin));
  }
}

ExitStatus compare_maps(const DiffOptions& options) {
  InferInput input;
  if (options.names) input.names = load_names(*options.names);
  const DiffSide before = load_diff_side(options.before, input);
  const DiffSide after = load_diff_side(options.after, input);
  const auto diff = before.is_scanned_map && after.is_scanned_map ? diff_maps : diff_by_names;
  const std::vector<Change> changes = diff(before.map, after.map);
  View view(options.style);
  view.list("changes", changes, [](View& row, const Change& change) {
    row.column("KIND", "kind", change.kind);
    row.column("STRUCTURAL", "structural", change.structural);
    row.column("CHANGE", "message", Sentence{change.message});
    row.sparse("node", change.node, "");
  });
  if (changes.empty()) view.say("No changes.");
  view.print();
  return changes.empty() ? ExitStatus::Fine : ExitStatus::Findings;
}

}  // namespace

Cabling read_fabric(const std::vector<std::string>& dumps) {
  const auto take = [](auto read) {
    std::ranges::for_each(read.warnings, print_warning);
    return std::move(read.fabric);
  };
  return dumps.empty() ? take(scan_fabric()) : take(load_dumps(dumps));
}

std::vector<LldpTable> read_lldp_tables(const std::string& folder) {
  std::vector<LldpTable> tables = load_lldp_tables(folder);
  if (tables.empty()) throw InputError(folder + " holds no NAME.json with an LLDP table");
  return tables;
}

Cabling read_infiniband(const std::vector<std::string>& dumps, bool has_tables, bool has_roce) {
  if (dumps.empty() && has_tables) return {};
  if (!dumps.empty() || !has_roce) return read_fabric(dumps);
  try {
    return read_fabric(dumps);
  } catch (const std::runtime_error& error) {
    print_warning(fmt::format("only RoCE is read, since {}", error.what()));
    return {};
  }
}

void add_discover_command(Command& program) {
  Command command = program.subcommand(
      "discover", "Make a rail map of the live fabric, or of files that describe it");
  DiscoverOptions& options = command.runs(discover);
  command.option("--from DUMP", options.dumps,
                 "Saved ibnetdiscover output, or - for standard input; repeat it for each subnet");
  command.option("--lldp DIR", options.lldp,
                 "A folder with the LLDP table of each host or switch, as NAME.json");
  command.option("--topology FILE", options.topology,
                 "Slurm's topology.conf or topology.yaml, in place of a scan");
  command.option("--links FILE", options.links,
                 "A table of host, HCA, switch and port, or UFM's links, in place of a scan");
  command.option("--nodes HOSTLIST", options.nodes,
                 "Slurm's nodes: map only these, under these names");
  command.option("--names FILE", options.names,
                 "A node-name-map file, or a list of GUIDs and names");
  command.option("--inventory DIR", options.inventory, "A folder of NODE.json inventories");
  command.option("--nvlink FILE", options.nvlink,
                 "Lines of NODE CLUSTER_UUID CLIQUE_ID, for the NVLink domains");
  command.option("--previous MAP", options.previous,
                 "An earlier map, whose names are kept and whose nodes stay while they are down");
  command.option("-o,--output MAP", options.output, "The map to write, or - for standard output")
      .required();
}

void add_diff_command(Command& program) {
  Command command = program.subcommand(
      "diff", "Compare two maps, dumps, topology files or tables of links; exit 1 if they differ");
  DiffOptions& options = command.runs(compare_maps);
  command.option("before FILE", options.before, "The older one, or the plan").required();
  command.option("after FILE", options.after, "The newer one").required();
  command.option("--names FILE", options.names, "Names for the GUIDs in either, as for discover");
  command.flag("--json", options.style.json, "Print JSON");
  command.flag("--noheader", options.style.no_header, "Print no header line");
}

}  // namespace railyard
