#include "topo/sim/generate.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <memory>

#include "daemon/railyard/commands.h"
#include "topo/base/error.h"
#include "topo/base/file.h"
#include "topo/base/strings.h"
#include "topo/config/config.h"
#include "topo/infer/infer.h"
#include "topo/sim/stand_in.h"
#include "topo/source/ib/dump.h"
#include "topo/source/ib/names.h"
#include "topo/store/inventory_json.h"

namespace railyard {
namespace {

/// A port number is one byte, and 255 is reserved.
constexpr std::uint16_t kMostSwitchPorts = 254;

struct FaultFlag {
  FaultKind kind;
  const char* name;
  const char* help;
};

constexpr std::array<FaultFlag, 14> kFaultFlags{{
    {FaultKind::Slow, "--slow", "This link runs at 1x"},
    {FaultKind::Dead, "--dead", "This HCA has no cable"},
    {FaultKind::Inactive, "--inactive", "This link is in state Init, which ibsim ignores"},
    {FaultKind::Swap, "--swap", "This cable and the next rail's have changed places"},
    {FaultKind::Stray, "--stray", "This cable goes to the next group's leaf"},
    {FaultKind::Unnamed, "--unnamed", "This HCA has the vendor's default description"},
    {FaultKind::MissingLeaf, "--missing-leaf", "The leaf of this HCA is gone"},
    {FaultKind::LostUplink, "--lost-uplink", "The leaf of this HCA has lost an uplink"},
    {FaultKind::SlowUplink, "--slow-uplink", "The leaf of this HCA has an uplink at 1x"},
    {FaultKind::ExtraPort, "--extra-port",
     "The leaf of this HCA has a second, slower one of the node"},
    {FaultKind::DeadEnd, "--dead-end",
     "The node has a further port, on a switch that leads nowhere"},
    {FaultKind::Renamed, "--renamed", "This HCA has a name of another kind than all others"},
    {FaultKind::ReversedGpus, "--reversed-gpus", "The node's GPUs are in reverse order"},
    {FaultKind::DegradedNvlink, "--degraded-nvlink", "The node's NVLink bandwidth is degraded"},
}};

constexpr std::uint32_t kNotGiven = UINT32_MAX;

struct GenerateOptions {
  FabricSpec spec;
  EthernetSpec ethernet;
  /// The defaults of these depend on `nvl72`.
  std::uint32_t nodes_per_group = kNotGiven;
  std::uint32_t rails = kNotGiven;
  std::uint32_t gpus = kNotGiven;
  std::uint32_t domain_size = kNotGiven;
  bool nvl72 = false;
  std::string shape = "fat-tree";
  std::string descriptions = "device";
  std::string speed = "HDR";
  std::array<std::vector<std::string>, kFaultFlags.size()> faults;
  std::vector<std::string> types;
  std::vector<std::string> dumps;
  std::optional<std::string> names;
  std::optional<std::string> inventory;
  std::optional<std::string> lldp;
  std::string output = "-";
};

/// `words` are in the order of Enum's values.
template <typename Enum>
Enum chosen_word(const char* flag, const std::string& value,
                 const std::vector<std::string_view>& words) {
  try {
    return static_cast<Enum>(match_word(value, words));
  } catch (const InputError& error) {
    throw InputError(fmt::format("{}: {}", flag, error.what()));
  }
}

Fault parse_fault(const FaultFlag& flag, std::string_view text) {
  const std::size_t colon = text.find(':');
  const auto rail = colon == std::string_view::npos
                        ? std::optional<std::uint32_t>(0)
                        : parse_number<std::uint32_t>(text.substr(colon + 1));
  if (!rail) {
    throw InputError(
        fmt::format("{} {}: expected NODE:RAIL, such as n3:0", flag.name, printable(text)));
  }
  return {flag.kind, std::string(text.substr(0, colon)), *rail};
}

NodeTypeSpec parse_type(std::string_view text) {
  std::vector<std::string_view> parts = split(text, ":");
  NodeTypeSpec type{.share_leaves = parts.size() == 5 && parts.back() == "shared"};
  const auto number = [&](std::size_t i) {
    const auto value = parts.size() == (type.share_leaves ? 5 : 4)
                           ? parse_number<std::uint32_t>(parts[i])
                           : std::nullopt;
    if (!value) {
      throw InputError(fmt::format(
          "--type {}: expected NAME:NODES:RAILS:GPUS[:shared], such as a:8:2:4", printable(text)));
    }
    return *value;
  };
  type.nodes = number(1);
  type.rails = number(2);
  type.gpus = number(3);
  type.name = parts[0];
  return type;
}

FabricSpec sized_spec(const GenerateOptions& options) {
  constexpr std::uint32_t kTraysInRack = 18;
  constexpr std::uint32_t kGpusInTray = 4;
  FabricSpec spec = options.spec;
  if (options.nvl72) {
    spec.nodes_per_group = spec.domain_size = kTraysInRack;
    spec.rails = spec.gpus = kGpusInTray;
  }
  if (options.nodes_per_group != kNotGiven) spec.nodes_per_group = options.nodes_per_group;
  if (options.rails != kNotGiven) spec.rails = options.rails;
  if (options.gpus != kNotGiven) spec.gpus = options.gpus;
  if (options.domain_size != kNotGiven) spec.domain_size = options.domain_size;
  return spec;
}

FabricSpec spec_of(const GenerateOptions& options) {
  FabricSpec spec = sized_spec(options);
  spec.layout = chosen_word<Layout>("--shape", options.shape,
                                    {"fat-tree", "rail-only", "shared-leaf", "director",
                                     "dragonfly+", "torus", "irregular", "directors"});
  spec.descriptions = chosen_word<Descriptions>("--descriptions", options.descriptions,
                                                {"device", "numbered", "vendor"});
  const auto rate = parse_link_rate("4x" + options.speed);
  if (!rate || rate->speed == Speed::Unknown) {
    throw InputError("--speed: expected SDR, DDR, QDR, FDR10, FDR, EDR, HDR, NDR or XDR");
  }
  spec.speed = rate->speed;
  for (const std::string& type : options.types) spec.types.push_back(parse_type(type));
  for (std::size_t i = 0; i < kFaultFlags.size(); ++i) {
    for (const std::string& list : options.faults[i]) {
      for (const std::string_view entry : split(list, ", ")) {
        spec.faults.push_back(parse_fault(kFaultFlags[i], entry));
      }
    }
  }
  return spec;
}

void save_inventories(const std::string& folder, const std::vector<Inventory>& inventories) {
  std::filesystem::create_directories(folder);
  for (const Inventory& inventory : inventories) {
    write_file_unsynced(inventory_path(folder, inventory), inventory_to_json(inventory));
  }
}

void write_stand_ins(const GenerateOptions& options) {
  if (options.lldp) throw InputError("give --from or --lldp, not both");
  if (!options.inventory) throw InputError("--from needs --inventory DIR, the folder to write");
  InferInput input;
  if (options.names) input.names = load_names(*options.names);
  const RailMap map = infer_map(read_fabric(options.dumps), input);
  const FabricSpec spec = sized_spec(options);
  save_inventories(*options.inventory, stand_in_inventories(map, spec.gpus, spec.domain_size));
}

void write_new_fabric(const GenerateOptions& options) {
  GeneratedFabric generated = generate(spec_of(options));
  const bool has_dump = !options.lldp || options.ethernet.infiniband_storage;
  if (!has_dump && options.output != "-") throw InputError("give --lldp or -o, not both");
  if (options.lldp) {
    GeneratedEthernet made = to_ethernet(generated, options.ethernet);
    save_lldp_tables(*options.lldp, made.host_tables);
    save_lldp_tables(*options.lldp, made.switch_tables);
    generated = {std::move(made.storage), std::move(made.inventories)};
  }
  for (const Device& device : generated.fabric.devices) {
    if (device.port_count <= kMostSwitchPorts) continue;
    throw InputError(fmt::format(
        "{} would need {} ports, and a switch has at most {}; share the nodes out differently "
        "among --pods, --groups and --nodes-per-group",
        device.description, device.port_count, kMostSwitchPorts));
  }
  if (options.inventory) save_inventories(*options.inventory, generated.inventories);
  if (!has_dump) return;
  const std::string text = to_dump_text(generated.fabric);
  if (options.output == "-") {
    std::fwrite(text.data(), 1, text.size(), stdout);
  } else {
    write_file_atomically(options.output, text);
  }
}

void add_size_options(Command& command, GenerateOptions& options) {
  FabricSpec& spec = options.spec;
  command.option("--islands", spec.islands, "Copies with no cable between them (1)");
  command.option("--pods", spec.pods, "Pods in an island (1)");
  command.option("--groups", spec.groups, "Groups in a pod (4); a torus is GROUPS x GROUPS x PODS");
  command.option("--nodes-per-group", options.nodes_per_group, "Nodes in a group (8)");
  command.option("--rails", options.rails, "Compute HCAs in a node (8)");
  command.option("--gpus", options.gpus, "GPUs in a node's inventory (8)")
      .range(0, kMaxGpusPerNode);
  command.option("--storage-hcas", spec.storage_hcas, "HCAs in a node for a storage subnet (0)");
  command.option("--management-hosts", spec.management_hosts, "Hosts on the top tier (0)");
  command.option("--planes", spec.planes,
                 "Copies of the switches, with a cable to each from each HCA (1)");
  command.flag("--chip-links", spec.chip_links,
               "With --planes: management links join the copies of a switch, as on XDR");
  command.option("--spare-leaves", spec.spare_leaves, "Leaves with no node (0)");
  command.option("--domain-size", options.domain_size, "Nodes in an NVLink domain (0, for none)");
  command.flag("--nvl72", options.nvl72,
               "Racks: 18 nodes in a group and in a domain, with 4 GPUs and 4 rails");
}

}  // namespace

void add_generate_command(Command& program) {
  auto options = std::make_shared<GenerateOptions>();
  Command command =
      program.subcommand("generate", "Print a synthetic fabric as an ibnetdiscover dump");
  command.option(
      "--shape SHAPE", options->shape,
      "fat-tree (default), rail-only, shared-leaf, director, directors, dragonfly+, torus "
      "or irregular");
  add_size_options(command, *options);
  command.option("--type NAME:NODES:RAILS:GPUS[:shared]", options->types,
                 "Further nodes with fewer rails, on leaves of their own or shared");
  command.option("--speed SPEED", options->speed, "Of every link, from SDR to XDR (HDR)");
  command.option("--descriptions STYLE", options->descriptions,
                 "device (n1 mlx5_0, default), numbered (n1 HCA-1) or vendor (no host name)");
  command.flag("--sharp", options->spec.sharp, "Put an Aggregation Node on every switch");
  command.flag("--shuffle-names", options->spec.shuffle_names,
               "Host names do not follow the cabling");
  command.option("--seed", options->spec.seed, "For --shuffle-names and irregular fabrics (1)");
  for (std::size_t i = 0; i < kFaultFlags.size(); ++i) {
    command.option(std::string(kFaultFlags[i].name) + " NODE:RAIL", options->faults[i],
                   kFaultFlags[i].help);
  }
  command.option("--inventory DIR", options->inventory,
                 "Write NODE.json inventories to this folder");
  command.option("--lldp DIR", options->lldp,
                 "Make it a RoCE fabric, and write its LLDP tables to this folder");
  command.flag("--chassis-per-port", options->ethernet.chassis_per_port,
               "With --lldp: switches send another chassis id on each port, as NX-OS does");
  command.flag("--infiniband-storage", options->ethernet.infiniband_storage,
               "With --lldp: the --storage-hcas stay on InfiniBand, and the dump has their fabric");
  command.option("--from DUMP", options->dumps,
                 "Only write stand-in inventories for this dump's nodes");
  command.option("--names FILE", options->names, "With --from: a list of GUIDs and host names");
  command.option("-o,--output DUMP", options->output, "The dump to write (standard output)");
  command.action([options] {
    options->dumps.empty() ? write_new_fabric(*options) : write_stand_ins(*options);
    return ExitStatus::Fine;
  });
}

}  // namespace railyard
