// `railyard capture`: all that inference reads, as a folder for a bug report, with or without the
// site's names.
#include <fmt/format.h>

#include <algorithm>
#include <filesystem>
#include <map>

#include "daemon/railyard/commands.h"
#include "topo/base/error.h"
#include "topo/base/file.h"
#include "topo/base/hostlist.h"
#include "topo/base/strings.h"
#include "topo/config/config.h"
#include "topo/infer/infer.h"
#include "topo/infer/lldp.h"
#include "topo/infer/wiring.h"
#include "topo/model/map_queries.h"
#include "topo/source/ib/dump.h"
#include "topo/source/ib/names.h"
#include "topo/store/codec.h"
#include "topo/store/inventory_json.h"

namespace railyard {
namespace {

struct Capture {
  Cabling fabric;
  std::vector<Inventory> inventories;
  GuidNames names;
  /// Slurm's nodes.
  std::vector<std::string> nodes;
  InferSettings settings;
  std::vector<LldpTable> tables;
};

// Anonymizing.

struct NaturalOrder {
  bool operator()(const std::string& a, const std::string& b) const { return natural_less(a, b); }
};

// Inference tells a compute node from a server partly by whether their names differ only in digits,
// so such names share their letters: node1a, node2a, node3b.
std::string family_letters(std::size_t position) {
  constexpr std::size_t kLetters = 26;
  const char last = static_cast<char>('a' + position % kLetters);
  return (position < kLetters ? "" : family_letters(position / kLetters - 1)) + last;
}

// Names can be numbered in order only once all are known. So a first pass collects them, and the
// answers before number() mean nothing.
class NameTable {
 public:
  explicit NameTable(std::string_view stem) : stem_(stem) {}
  std::string stand_in(std::string_view name) { return stand_ins_[std::string(name)]; }
  void number() {
    std::map<std::string, std::size_t> families;
    std::size_t next = 0;
    for (auto& [name, stand_in] : stand_ins_) {
      std::string family = name;
      std::erase_if(family, [](char c) { return c >= '0' && c <= '9'; });
      const std::size_t position = families.try_emplace(family, families.size()).first->second;
      stand_in = stem_ + std::to_string(++next) + family_letters(position);
    }
  }

 private:
  std::string stem_;
  std::map<std::string, std::string, NaturalOrder> stand_ins_;
};

// As NameTable. Neighbors keep their distance, since a card's GUIDs are numbered in a row.
class GuidTable {
 public:
  Guid stand_in(Guid guid) { return guid == Guid{} ? guid : stand_ins_[guid]; }
  void number() {
    constexpr std::uint64_t kWidestGap = 256;
    // The 2 marks an address that no vendor owns.
    std::uint64_t next = 0x0200000000000000;
    std::uint64_t last = 0;
    for (auto& [guid, stand_in] : stand_ins_) {
      next += std::min<std::uint64_t>(index_of(guid) - last, kWidestGap);
      last = index_of(guid);
      stand_in = Guid{next};
    }
  }

 private:
  std::map<Guid, Guid> stand_ins_;
};

class Anonymizer {
 public:
  explicit Anonymizer(const Capture& capture)
      : lldp_switches_(lldp_switch_names(
            capture.tables, {.inventories = capture.inventories, .nodes = capture.nodes})) {}

  Capture apply(Capture capture) {
    for (LldpTable& table : capture.tables) replace_in(table);
    capture.names = given_names(capture);
    for (Device& device : capture.fabric.devices) replace_in(device);
    for (Inventory& inventory : capture.inventories) replace_in(inventory);
    for (std::string& node : capture.nodes) node = host(node);
    replace_in(capture.settings);
    return capture;
  }

  void number() {
    for (NameTable* table : {&hosts_, &domains_, &switches_, &hcas_, &racks_, &ports_})
      table->number();
    guids_.number();
  }

 private:
  /// `ending` is what follows the short name.
  std::string domain(std::string_view ending) {
    return ending.empty() ? "" : "." + domains_.stand_in(to_lower(ending));
  }

  std::string host(std::string_view name) {
    if (name.empty()) return "";
    const std::string short_name = short_host_name(name);
    // A word such as "login" stays: inference reads it, and it says nothing about the site.
    const std::string role(inference::server_word_in(inference::name_stem(short_name)));
    return hosts_.stand_in(short_name) + (role.empty() ? "" : "-" + role) +
           domain(name.substr(short_name.size()));
  }

  // Also with a port, such as mlx5_4:2. The usual names say nothing about a site, and a bug may
  // depend on them.
  std::string hca(std::string_view name) {
    if (name.empty() || name == kAutomaticHca || is_bus_id(name)) return std::string(name);
    const std::string_view device = name.substr(0, name.find(':'));
    if (is_usual_hca_name(device) || is_usual_port_name(device)) return std::string(name);
    return hcas_.stand_in(device).append(name.substr(device.size()));
  }

  // Only what inference reads from a description is written back.
  std::string description(inference::Described described) {
    if (described.host.empty() && described.hca.empty()) return "ConnectX adapter";
    const std::string name = described.host.empty() ? "localhost" : host(described.host);
    return described.hca.empty() ? name : name + " " + hca(described.hca);
  }

  // Inference tells a management switch by its name, so the stand-in says so too.
  std::string lldp_name(const std::string& name, bool is_switch) {
    if (!is_switch || name.empty()) return host(name);
    const std::string short_name = short_host_name(name);
    return (inference::says_management(name) ? "mgmt-" : "") + switches_.stand_in(short_name) +
           domain(name.substr(short_name.size()));
  }

  // The usual names tell hosts from switches and cards apart. Others may hold an address or a name.
  std::string interface(const std::string& name) {
    return name.empty() || is_usual_port_name(name) ? name : ports_.stand_in(name);
  }

  std::string address(const std::string& id) {
    if (id.empty()) return id;
    const std::size_t number = addresses_.try_emplace(id, addresses_.size()).first->second;
    return fmt::format("02:00:00:{:02x}:{:02x}:{:02x}", number >> 16, number >> 8 & 255,
                       number & 255);
  }

  void replace_in(LldpNeighbor& neighbor) {
    neighbor = {address(neighbor.chassis),
                lldp_name(neighbor.name, lldp_switches_.contains(neighbor.name)),
                interface(neighbor.port)};
  }

  void replace_in(LldpTable& table) {
    table.owner = lldp_name(table.owner, lldp_switches_.contains(table.owner));
    for (LldpEntry& entry : table.entries) {
      entry.local_port = interface(entry.local_port);
      entry.port_mac = address(entry.port_mac);
      replace_in(entry.neighbor);
    }
  }

  void replace_in(HcaPort& port) {
    port.guid = guids_.stand_in(port.guid);
    port.netdev = interface(port.netdev);
    for (EthernetLink& link : port.links) {
      link.netdev = interface(link.netdev);
      if (link.neighbor) replace_in(*link.neighbor);
    }
  }

  void replace_in(Device& device) {
    if (device.kind != DeviceKind::Adapter) {
      if (!device.description.empty()) device.description = switches_.stand_in(device.description);
    } else if (inference::is_aggregation_node(device)) {
      device.description = "Mellanox Technologies Aggregation Node";
    } else {
      device.description = description(inference::read_description(device.description));
    }
    device.guid = guids_.stand_in(device.guid);
    device.system_guid = guids_.stand_in(device.system_guid);
    for (Port& port : device.ports) port.guid = guids_.stand_in(port.guid);
  }

  void replace_in(NvlinkReport& report) {
    const std::string uuid = report.domain.substr(0, report.domain.find('.'));
    if (!uuid.empty()) report.domain.replace(0, uuid.size(), racks_.stand_in(uuid));
    if (!report.chassis.empty()) report.chassis = racks_.stand_in(report.chassis);
    report.detail.clear();
  }

  void replace_in(Inventory& inventory) {
    inventory.node = host(inventory.node);
    replace_in(inventory.nvlink);
    for (Hca& card : inventory.hcas) {
      card.name = hca(card.name);
      if (!card.description.empty()) {
        card.description = description(inference::read_description(card.description));
      }
      card.guid = guids_.stand_in(card.guid);
      for (HcaPort& port : card.ports) replace_in(port);
    }
  }

  void replace_in(InferSettings& settings) {
    for (std::string& name : settings.compute_hcas) name = hca(name);
    for (std::string& name : settings.ignore_hcas) name = hca(name);
    for (std::string& name : settings.ignore_nodes) name = host(name);
    for (std::string& name : settings.ignore_switches) name = lldp_name(name, true);
    for (PairingOverride& entry : settings.pairing_overrides) {
      for (std::string& name : entry.nodes) name = host(name);
      for (std::string& name : entry.hcas) name = hca(name);
      std::ranges::sort(entry.nodes);
    }
  }

  // Entries for devices that are not in the fabric are dropped.
  GuidNames given_names(const Capture& capture) {
    GuidNames names;
    const auto carry = [&](const Device& device, Guid guid) {
      const auto entry = capture.names.find(guid);
      if (entry == capture.names.end()) return;
      const inference::Described given = inference::read_given_name(entry->second);
      if (device.kind != DeviceKind::Adapter) {
        names[guids_.stand_in(guid)] = switches_.stand_in(entry->second);
      } else if (!given.host.empty()) {
        names[guids_.stand_in(guid)] = description(given);
      }
    };
    for (const Device& device : capture.fabric.devices) {
      carry(device, device.guid);
      for (const Port& port : device.ports) carry(device, port.guid);
    }
    return names;
  }

  NameTable hosts_{"node"};
  NameTable domains_{"domain"};
  NameTable switches_{"switch"};
  NameTable hcas_{"dev"};
  NameTable racks_{"rack"};
  NameTable ports_{"port"};
  GuidTable guids_;
  std::map<std::string, std::size_t> addresses_;
  std::unordered_set<std::string> lldp_switches_;
};

/// Replaces every host name, domain, switch name, description, MAC address and GUID, the same one
/// in the same way everywhere. Names and GUIDs keep their order, so that inference gives the same
/// structure. The usual HCA names, bus ids, models and rates stay.
Capture anonymized(Capture capture) {
  Anonymizer anonymizer(capture);
  anonymizer.apply(capture);
  anonymizer.number();
  return anonymizer.apply(std::move(capture));
}

// Saving.

struct CaptureManifest {
  bool anonymized = false;
  std::string replay;
};

void visit_fields(RecordOf<CaptureManifest> auto& manifest, auto& visitor) {
  visitor.field("anonymized", manifest.anonymized);
  visitor.field("replay", manifest.replay);
}

// Only the keys that change inference; the others may hold a site's paths and variables.
std::string settings_text(const InferSettings& settings) {
  std::string text = "# The keys that affect discovery.\n";
  const auto add = [&text](std::string_view key, const std::vector<std::string>& names) {
    if (!names.empty()) text += fmt::format("{}={}\n", key, fmt::join(names, ","));
  };
  add("ComputeHcas", settings.compute_hcas);
  add("IgnoreHcas", settings.ignore_hcas);
  add("IgnoreNodes", settings.ignore_nodes);
  add("IgnoreSwitches", settings.ignore_switches);
  for (const PairingOverride& entry : settings.pairing_overrides) {
    text += fmt::format("GpuHcas={}{}{}\n", compress_hostlist(entry.nodes),
                        entry.nodes.empty() ? "" : "/", fmt::join(entry.hcas, ","));
  }
  return text;
}

std::string names_text(const GuidNames& names) {
  std::string text;
  for (const auto& [guid, name] : std::map(names.begin(), names.end())) {
    const char quote = name.find('"') == std::string::npos ? '"' : '\'';
    text += fmt::format("{0} {1}{2}{1}\n", to_string(guid), quote, name);
  }
  return text;
}

/// Gives the command that makes the map again inside the folder.
std::string save_capture(const Capture& capture, const std::string& folder, bool anonymous) {
  const auto save = [&folder](const std::string& name, const std::string& text) {
    write_file_unsynced(folder + "/" + name, text);
  };
  std::filesystem::create_directories(folder);
  save("railyard.conf", settings_text(capture.settings));
  std::string replay = "SLURM_CONF=./slurm.conf railyard discover";
  if (!capture.fabric.devices.empty()) {
    save("fabric.ibnd", to_dump_text(capture.fabric));
    replay += " --from fabric.ibnd";
  }
  if (!capture.tables.empty()) {
    std::filesystem::create_directory(folder + "/lldp");
    for (const LldpTable& table : capture.tables) {
      if (!table.entries.empty()) save("lldp/" + table.owner + ".json", to_lldp_json(table));
    }
    replay += " --lldp lldp";
  }
  if (!capture.inventories.empty()) {
    std::filesystem::create_directory(folder + "/inventory");
    for (const Inventory& inventory : capture.inventories) {
      save("inventory/" + inventory.node + ".json", inventory_to_json(inventory));
    }
    replay += " --inventory inventory";
  }
  if (!capture.names.empty()) {
    save("names.txt", names_text(capture.names));
    replay += " --names names.txt";
  }
  if (!capture.nodes.empty()) {
    save("nodes.txt", compress_hostlist(capture.nodes) + "\n");
    replay += " --nodes \"$(cat nodes.txt)\"";
  }
  replay += " -o map.json";
  save("capture.json",
       to_stored_json({.name = "railyard-capture"}, CaptureManifest{anonymous, replay}));
  return replay;
}

// The command.

struct CaptureOptions {
  std::vector<std::string> dumps;
  std::optional<std::string> inventory;
  std::optional<std::string> names;
  std::optional<std::string> nodes;
  std::optional<std::string> lldp;
  std::string folder;
  bool anonymize = false;
};

Capture gather(const CaptureOptions& options) {
  const Config config = load_config(config_path_beside(default_slurm_conf()));
  Capture capture{.settings = config.infer};
  if (options.nodes) capture.nodes = expand_hostlist(*options.nodes);
  if (options.names) capture.names = load_names(*options.names);
  // The site's inventories describe the live fabric, but perhaps not somebody's dump.
  const bool is_live = options.dumps.empty() && !options.lldp;
  const bool site_has_some = is_live && std::filesystem::exists(config.inventory_dir());
  if (options.inventory || site_has_some) {
    std::vector<std::string> skipped;
    capture.inventories =
        load_inventories(options.inventory.value_or(config.inventory_dir()), &skipped);
    for (const std::string& cause : skipped) print_warning("left out " + cause);
  }
  if (options.lldp) capture.tables = read_lldp_tables(*options.lldp);
  if (is_live && !config.daemon.lldp_dir.empty())
    capture.tables = load_lldp_tables(config.daemon.lldp_dir);
  const bool has_roce =
      !capture.tables.empty() || std::ranges::any_of(capture.inventories, has_ethernet_links);
  capture.fabric = read_infiniband(options.dumps, options.lldp.has_value(), has_roce);
  return capture;
}

ExitStatus run_capture(const CaptureOptions& options) {
  const std::filesystem::path folder = options.folder;
  // Older files would travel with the capture, real names and all.
  if (folder.empty() || (exists(folder) && !(is_directory(folder) && is_empty(folder)))) {
    throw InputError("'" + options.folder + "' is in use; name a new or empty folder");
  }
  const Capture capture = options.anonymize ? anonymized(gather(options)) : gather(options);
  const std::string replay = save_capture(capture, options.folder, options.anonymize);
  fmt::print("Captured {}{} and {}, with {} names. To make the map again, run in {}:\n  {}\n",
             count_of(capture.fabric.devices.size(), "device"),
             capture.tables.empty() ? "" : ", " + count_of(capture.tables.size(), "LLDP table"),
             count_of(capture.inventories.size(), "inventory file"),
             options.anonymize ? "replaced" : "the real", options.folder, replay);
  return ExitStatus::Fine;
}

}  // namespace

void add_capture_command(Command& program) {
  Command command =
      program.subcommand("capture", "Save a fabric and its inventories for a bug report");
  CaptureOptions& options = command.runs(run_capture);
  command.option("--from DUMP", options.dumps,
                 "A dump to take instead of the live fabric; repeatable");
  command.option("--inventory DIR", options.inventory,
                 "A folder of inventories (for the live fabric: those in StateDir)");
  command.option("--lldp DIR", options.lldp,
                 "A folder of LLDP tables (for the live fabric: LldpDir)");
  command.option("--names FILE", options.names, "As for discover");
  command.option("--nodes HOSTLIST", options.nodes, "As for discover");
  command.flag("--anonymize", options.anonymize, "Replace all names and GUIDs");
  command.option("-o,--output DIR", options.folder, "A new or empty folder").required();
}

}  // namespace railyard
