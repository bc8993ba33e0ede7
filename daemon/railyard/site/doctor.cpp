// `railyard doctor`: one function for each check. It reads files and asks Slurm, and changes
// nothing.
#include <fmt/format.h>

#include <algorithm>
#include <ctime>
#include <future>
#include <set>
#include <system_error>
#include <thread>

#include "daemon/railyard/commands.h"
#include "daemon/railyard/site/site.h"
#include "topo/base/file.h"
#include "topo/base/hostlist.h"
#include "topo/base/strings.h"
#include "topo/history/gain.h"
#include "topo/infer/diff.h"
#include "topo/infer/infer.h"
#include "topo/json/view.h"
#include "topo/model/map_queries.h"
#include "topo/slurm/prolog.h"
#include "topo/slurm/site_records.h"
#include "topo/slurm/trusted_files.h"
#include "topo/source/listing/listing.h"
#include "topo/store/map_json.h"
#include "topo/store/status.h"

namespace railyard {
namespace {

enum class Outcome : std::uint8_t {
  Ok,
  /// Railyard works, but less well than it could.
  Warning,
  Failed,
  /// It cannot be told from here, or before another failure is mended.
  Unknown,
};

struct Diagnosis {
  Outcome outcome = Outcome::Ok;
  std::string message;
  std::string fix;
};

const Diagnosis kNeedsConfig{Outcome::Unknown, "needs a readable railyard.conf"};
const Diagnosis kNeedsMap{Outcome::Unknown, "needs a map"};
const Diagnosis kNeedsSlurm{Outcome::Unknown, "needs a running controller"};

/// A value, or why it could not be had.
template <typename Value>
struct Observed {
  std::optional<Value> value;
  std::string problem;
};

auto observe(const auto& look) -> Observed<decltype(look())> try {
  return {look()};
} catch (const std::exception& error) {
  return {.problem = error.what()};
}

/// The site's files, with the files and folders that have not answered in time.
struct Site : SiteFiles {
  std::set<std::string> hanging;
};

/// As observe, but it gives up if `place` takes too long or has done so before. `look` then goes on
/// in a thread of its own, and so must own all that it uses.
auto observe_files(Site& site, const std::string& place, auto look) -> decltype(observe(look)) {
  constexpr std::chrono::seconds kLongest{8};
  if (!site.hanging.contains(place)) {
    std::packaged_task<decltype(observe(look))()> task([look] { return observe(look); });
    auto result = task.get_future();
    std::thread(std::move(task)).detach();
    if (result.wait_for(kLongest) == std::future_status::ready) return result.get();
    site.hanging.insert(place);
  }
  return {.problem = place + " does not answer; its file system may hang"};
}

std::string list_of_hosts(std::vector<std::string> names) {
  std::sort(names.begin(), names.end(), natural_less);
  const std::string list = compress_hostlist(names);
  return list.size() <= 200 ? list : fmt::format("{:.200}... ({} nodes)", list, names.size());
}

std::string age_in_words(std::int64_t time) {
  return duration_text(std::max(0.0, std::difftime(std::time(nullptr), time)));
}

Diagnosis check_config(const std::string& path, const Observed<Config>& config) {
  if (!config.value) return {Outcome::Failed, config.problem, "Correct that line."};
  if (const std::vector<std::string>& errors = config.value->errors; !errors.empty()) {
    return {Outcome::Failed, errors.front(), "Correct that line. The rest of the file is in use."};
  }
  return {Outcome::Ok, stamp_of(path).exists() ? path + " is valid"
                                               : "there is no " + path + ", so the defaults hold"};
}

Diagnosis check_slurm_files(const SiteFiles& site) {
  const std::vector<Edit> edits = needed_edits(site);
  if (edits.empty()) return {Outcome::Ok, "slurm.conf and plugstack.conf have Railyard's lines"};
  return {Outcome::Failed, fmt::format("{} lacks '{}'", edits[0].file, edits[0].text),
          "Run `railyard setup` for every line to change."};
}

Diagnosis check_controller(const Observed<SlurmFields>& slurm) {
  if (!slurm.value) return {Outcome::Failed, slurm.problem, "Start slurmctld, or read its log."};
  return {Outcome::Ok, "Slurm " + slurm.value->get("SLURM_VERSION") + " answers"};
}

std::string how_to_load_plugins(const SiteFiles& site, const SlurmFields& slurm) {
  const std::string folders = slurm.get("PluginDir");
  if (!site.is_controller_plugin_dir(folders.substr(0, folders.find(':')))) {
    return "The running controller's PluginDir does not start with Railyard's folder. Follow "
           "`railyard setup`, then restart slurmctld.";
  }
  return fmt::format(
      "Install railyard-slurmctld built for Slurm {} exactly, then restart slurmctld. Slurm skips "
      "a plugin that was built for another version.",
      slurm.get("SLURM_VERSION"));
}

Diagnosis check_loaded_plugin(const ControllerStatus& status) {
  if (!status.config_problem.empty()) {
    return {Outcome::Failed, "loaded, but it refused its settings: " + status.config_problem,
            "Correct the file and let SlurmUser read it; the plugin then reads it again."};
  }
  if (status.mode == Mode::Off) {
    return {Outcome::Warning, "loaded, with Mode=off", "Set Mode=on in railyard.conf."};
  }
  if (!status.map_problem.empty() || !status.map_scanned_at) {
    return {Outcome::Failed,
            fmt::format("loaded, but with {} map: {}", status.map_scanned_at ? "an older" : "no",
                        status.map_problem),
            "Run railyardd on this host, and let SlurmUser read " + status.map_path + "."};
  }
  if (!status.history_problem.empty()) {
    return {Outcome::Failed, "loaded, but it cannot write the history: " + status.history_problem,
            "Let SlurmUser write to HistoryDir, or name another folder. Placement goes on."};
  }
  return {Outcome::Ok, status.mode == Mode::Shadow
                           ? "loaded, in shadow mode: it only records its choices"
                           : "loaded, and placing jobs"};
}

Diagnosis check_select_plugin(Site& site, const std::optional<SlurmFields>& slurm) {
  const std::string folder = site.slurm.state_save_location();
  const auto [status, problem] = observe_files(site, controller_status_path(folder), [folder] {
    // Packages create the folder on other hosts too, but only a controller writes this file.
    if (access((folder + "/clustername").c_str(), F_OK) != 0) {
      throw std::system_error(errno, std::generic_category(),
                              "the controller's state in " + folder);
    }
    return load_controller_status(controller_status_path(folder));
  });
  if (const std::string crash = status ? describe_crash(folder) : ""; !crash.empty()) {
    return {Outcome::Failed, crash + ", so placement is stock",
            fmt::format("Report it with slurmctld's log and core file. To turn Railyard on again, "
                        "delete {}; that needs no restart.",
                        crash_path(folder))};
  }
  if (!slurm) return kNeedsSlurm;
  if (!status) {
    return {Outcome::Unknown, "cannot read " + problem,
            "Run this on the controller, as root or SlurmUser."};
  }
  if (*status && (*status)->loaded_at >= slurm->time("BOOT_TIME"))
    return check_loaded_plugin(**status);
  return {Outcome::Failed, "slurmctld runs without it, so placement is stock",
          how_to_load_plugins(site, *slurm)};
}

Diagnosis check_waiting(const Config& config, const SlurmFields& slurm) {
  if (config.place.max_wait == 0) return {Outcome::Ok, "it is off, with MaxWait=0"};
  const std::string type = slurm.get("SchedulerType");
  const std::string cause = type == "sched/backfill" ? "bf_interval=-1" : "SchedulerType=" + type;
  if (type == "sched/backfill" &&
      slurm.get("SchedulerParameters").find(cause) == std::string::npos) {
    return {Outcome::Ok, "backfill runs, so jobs may wait, except those under a shared quota"};
  }
  return {Outcome::Warning,
          fmt::format("no job waits for a better placement: with {} there is no backfill, whose "
                      "plans say whom a wait would delay",
                      cause),
          "Use sched/backfill, or set MaxWait=0 to say that this is intended."};
}

/// `config` is null where there is no map.
Diagnosis check_topology_plugin(const SiteFiles& site, const SlurmFields& slurm,
                                const Config* config) {
  if (slurm_prints({"scontrol", "show", "topology"}, " Health="))
    return {Outcome::Ok, "scontrol shows the rails"};
  if (config == nullptr) return kNeedsMap;
  if (config->mode == Mode::Off) return {Outcome::Unknown, "it shows nothing with Mode=off"};
  if (site.has_topology_yaml) {
    return {Outcome::Unknown, "scontrol shows no rails, which it does only for a tree"};
  }
  if (slurm.get("TopologyPlugin") != "topology/tree") {
    return {Outcome::Warning, "scontrol shows rails only under topology/tree",
            uses_tree(site) ? "Use `railyard show`, or follow `railyard setup`."
                            : "Use `railyard show`."};
  }
  return {Outcome::Failed, "`scontrol show topology` has no rail rows",
          how_to_load_plugins(site, slurm)};
}

Diagnosis check_spank_plugin(const SiteFiles& site, const SlurmFields& slurm) {
  if (slurm_prints({"sbatch", "--help"}, "--rails="))
    return {Outcome::Ok, "sbatch here has --rails"};
  return {Outcome::Warning, "sbatch on this host lacks --rails, and tasks here get no hints",
          fmt::format("On compute and login nodes, install railyard-node built for Slurm {} and "
                      "name it in {}.",
                      slurm.get("SLURM_VERSION"), site.plugstack.path)};
}

Diagnosis check_map(const Observed<RailMap>& read) {
  if (!read.value) {
    return {Outcome::Failed, read.problem,
            "Start railyardd on the controller's host, or copy a map from `railyard discover`."};
  }
  const RailMap& map = *read.value;
  return {Outcome::Ok, fmt::format("{} nodes in {} groups on {} rails", map.nodes.size(),
                                   map.groups.size(), map.rails.size())};
}

Diagnosis check_freshness(Site& site, const Config& config, const RailMap& map) {
  const std::string fix = "See `systemctl status railyardd` and its log.";
  const auto [read, problem] = observe_files(site, config.state_dir, [config] {
    return std::pair(load_daemon_status(config.state_dir), stamp_of(config.map_path()).modified_at);
  });
  if (!read) return {Outcome::Failed, problem, fix};
  const auto& [daemon, written_at] = *read;
  const bool stale = std::time(nullptr) > fresh_until(daemon, written_at);
  const std::string effect = stale ? "; its faults no longer count" : "";
  if (!daemon) {
    return {Outcome::Warning,
            fmt::format("railyardd has never run here, and the map is {} old{}",
                        age_in_words(map.scanned_at), effect),
            "Run `systemctl enable --now railyardd`, so that placement follows link health."};
  }
  const std::string confirmed =
      daemon->confirmed_at == 0
          ? "no scan has confirmed the map"
          : "a scan confirmed the map " + age_in_words(daemon->confirmed_at) + " ago";
  const std::string since = daemon->problem.empty() ? "" : "; the last sweep: " + daemon->problem;
  if (stale) return {Outcome::Failed, "stale: " + confirmed + effect + since, fix};
  if (!since.empty()) return {Outcome::Warning, confirmed + since, fix};
  return {Outcome::Ok, confirmed};
}

Observed<RailMap> read_listed_map(const std::string& path) {
  return observe([&] { return infer_listed_map(parse_topology(read_text_file(path), path)); });
}

/// Empty where the two agree on the nodes that both have. `moved` begins the clause on groups.
std::string topology_faults(const RailMap& map, const RailMap& listed, const char* moved) {
  std::map<std::string, std::vector<std::string>> nodes;
  for (const Change& change : diff_by_names(map, listed)) nodes[change.kind].push_back(change.node);
  std::vector<std::string> faults;
  if (!nodes["node_moved"].empty()) faults.push_back(moved + list_of_hosts(nodes["node_moved"]));
  if (!nodes["pod_changed"].empty())
    faults.push_back("its pods differ from those of " + list_of_hosts(nodes["pod_changed"]));
  return fmt::to_string(fmt::join(faults, "; "));
}

/// Blocks and topology.yaml may leave nodes out, or differ from the fabric on purpose. So a
/// difference is only a warning, and the advice never overwrites the file.
Diagnosis check_own_topology(const SiteFiles& site, const Config& config, const RailMap& map) {
  if (!site.has_topology_yaml && topology_type(site) != "block") {
    return {
        Outcome::Unknown,
        fmt::format("Slurm's topology is {}, and only trees and blocks are compared with the map",
                    topology_type(site))};
  }
  const std::string path =
      site.has_topology_yaml ? site.slurm.resolve("topology.yaml") : site.topology.path;
  const auto [listed, problem] = read_listed_map(path);
  if (!listed) return {Outcome::Unknown, problem};
  const std::string faults = topology_faults(
      map, *listed, "its leaves or blocks differ from the groups or NVLink domains of ");
  if (faults.empty())
    return {Outcome::Ok, path + " agrees with the map on the nodes that both have"};
  return {Outcome::Warning, path + ": " + faults,
          fmt::format("`railyard diff {} {}` says where each node is. Unless that is intended, "
                      "correct the file and restart slurmctld.",
                      single_quoted(config.map_path()), single_quoted(path))};
}

Diagnosis check_topology_conf(const SiteFiles& site, const Config& config, const RailMap& map) {
  if (!uses_tree(site)) return check_own_topology(site, config, map);
  const std::string fix = fmt::format("Run `{}`, copy the file out and restart slurmctld.",
                                      topology_command(site, config.map_path()));
  const std::string& path = site.topology.path;
  if (site.topology.lines.empty()) return {Outcome::Failed, path + " lists no node", fix};
  const auto [listed, problem] = read_listed_map(path);
  if (!listed) return {Outcome::Failed, problem, fix};

  std::set<std::string> unlisted(site.nodes.begin(), site.nodes.end());
  for (const Node& node : listed->nodes) unlisted.erase(node.name);
  if (!unlisted.empty()) {
    return {Outcome::Failed, "it lacks " + list_of_hosts({unlisted.begin(), unlisted.end()}), fix};
  }
  const std::string faults = topology_faults(map, *listed, "its leaves differ from the groups of ");
  if (faults.empty()) return {Outcome::Ok, "its leaves are the map's groups"};
  return {Outcome::Failed, faults, fix};
}

/// Two of the nodes that are on different islands, as "A and B"; or empty.
std::string nodes_apart(const RailMap& map, const NodeIndex& index,
                        const std::vector<std::string>& names) {
  const Node* first = nullptr;
  for (const std::string& name : names) {
    const std::optional<NodeId> id = index.find(name);
    if (!id) continue;
    if (first == nullptr) first = &map.at(*id);
    if (map.at(map.at(*id).group).island != map.at(first->group).island)
      return first->name + " and " + name;
  }
  return "";
}

/// Empty where it may have any node, as with ALL or a NodeSet.
std::optional<std::set<std::string>> partition_nodes(const SiteFiles& site,
                                                     const SlurmRecord& partition) {
  if (partition.line == nullptr) return std::nullopt;
  const std::set<std::string> all(site.nodes.begin(), site.nodes.end());
  const std::vector<std::string> own = hosts_on_line(*partition.line, partition.value("Nodes"));
  const bool are_nodes =
      std::ranges::all_of(own, [&](const std::string& name) { return all.contains(name); });
  return are_nodes ? std::optional(std::set(own.begin(), own.end())) : std::nullopt;
}

Diagnosis check_islands(const SiteFiles& site, const Config& config, const RailMap& map) try {
  if (map.fabrics.size() == 1) return {Outcome::Ok, "the map has one fabric"};
  const std::vector<TopologySpan> spans =
      site.has_topology_yaml ? load_yaml_spans(site.slurm.resolve("topology.yaml"))
                             : std::vector<TopologySpan>{{"", topology_type(site) != "tree",
                                                          topology_trees(site.topology)}};
  std::vector<SlurmRecord> partitions = slurm_records(site.slurm, "PartitionName");
  // They may be made with scontrol, of any nodes.
  if (partitions.empty()) partitions.emplace_back();
  const NodeIndex index(map);
  Diagnosis found{Outcome::Ok, "Slurm's topology and partitions keep the map's fabrics apart"};
  for (const SlurmRecord& partition : partitions) {
    const std::string name =
        site.has_topology_yaml && partition.line != nullptr ? partition.value("Topology") : "";
    const auto span =
        name.empty() ? spans.begin() : std::ranges::find(spans, name, &TopologySpan::name);
    if (span == spans.end() || (!span->joins_all && span->trees.empty())) {
      found = {Outcome::Unknown, "a partition's topology is not flat, and lists no tree or block"};
      continue;
    }
    const auto own = partition_nodes(site, partition);
    for (std::vector<std::string> joined :
         span->joins_all ? std::vector<std::vector<std::string>>{site.nodes} : span->trees) {
      std::erase_if(joined, [&](const std::string& node) { return own && !own->contains(node); });
      const std::string pair = nodes_apart(map, index, joined);
      if (pair.empty()) continue;
      return {Outcome::Warning,
              fmt::format("Slurm's topology lets {} share a job, but no path joins them in the "
                          "map. A job that fits in no one fabric spans them.",
                          pair),
              uses_tree(site)
                  ? fmt::format(
                        "If the map is right, run `{}`, copy the file out and restart slurmctld.",
                        topology_command(site, config.map_path()))
                  : "If the map is right, give each fabric a partition or a tree of its own."};
    }
  }
  return found;
} catch (const std::exception& error) {
  return {Outcome::Unknown, error.what()};
}

Diagnosis check_nodes(const RailMap& map, const std::vector<SlurmNode>& nodes) {
  const NodeIndex mapped(map);
  std::vector<std::string> names;
  std::vector<std::string> unmapped;
  for (const SlurmNode& node : nodes) {
    names.push_back(node.name);
    if (node.gpus > 0 && !mapped.find(node.name)) unmapped.push_back(node.name);
  }
  if (!unmapped.empty()) {
    return {
        Outcome::Failed, "the map lacks the GPU nodes " + list_of_hosts(unmapped),
        "`railyard check` says whether they are uncabled or unnamed. Until then they are placed "
        "as stock Slurm would."};
  }
  const NodeIndex known(names);
  std::vector<std::string> foreign;
  for (const Node& node : map.nodes) {
    if (!known.find(node.name)) foreign.push_back(node.name);
  }
  if (foreign.empty()) return {Outcome::Ok, "the map has all of Slurm's GPU nodes, and no others"};
  return {Outcome::Warning, "Slurm does not know the map's nodes " + list_of_hosts(foreign),
          "Add them to slurm.conf, or let railyardd scan while Slurm is up."};
}

Diagnosis check_inventories(const RailMap& map) {
  std::vector<std::string> lacking;
  for (const Node& node : map.nodes) {
    if (node.identity != Identity::Inventory) lacking.push_back(node.name);
  }
  if (lacking.empty()) return {Outcome::Ok, "every node has reported its GPUs and HCAs"};
  return {Outcome::Warning, "GPU affinity is assumed on " + list_of_hosts(lacking),
          "Install railyard on those nodes; railyardd then collects their inventories."};
}

Diagnosis diagnose_tables(const std::string& folder) {
  // Cables between switches fail seldom, but a table this old is no longer being saved.
  constexpr std::int64_t kOldTableSeconds = 7L * 24 * 3600;
  std::vector<FileStamp> tables;
  for (const std::string& path : files_in(folder, ".json")) tables.push_back(stamp_of(path));
  if (tables.empty()) return {Outcome::Ok, "LldpDir has no table, so the spines are unknown"};
  const FileStamp& oldest = *std::ranges::min_element(tables, {}, &FileStamp::modified_at);
  const std::string of_oldest = fmt::format(
      "the oldest table, {}, is {} old", printable(oldest.path), age_in_words(oldest.modified_at));
  for (const FileStamp& table : tables) {
    const std::string problem = observe([&] { return load_lldp_table(table.path); }).problem;
    if (problem.empty()) continue;
    return {Outcome::Warning,
            fmt::format("railyardd passes over a table that is {} old: {}{}",
                        age_in_words(table.modified_at), problem,
                        &table == &oldest ? "" : "; " + of_oldest),
            "Save it again. Until then, the links between switches are as last seen."};
  }
  if (std::time(nullptr) - oldest.modified_at <= kOldTableSeconds) return {Outcome::Ok, of_oldest};
  return {Outcome::Warning, of_oldest + ", and so is what the map says of that switch's uplinks",
          "Save the switches' tables again, for example from a daily timer."};
}

Diagnosis check_lldp_tables(Site& site, const std::string& folder) {
  if (folder.empty()) return {Outcome::Ok, "LldpDir is not set"};
  const auto [found, problem] =
      observe_files(site, folder, [folder] { return diagnose_tables(folder); });
  return found.value_or(
      Diagnosis{Outcome::Warning, problem, "Create that folder, or correct LldpDir."});
}

Diagnosis check_fabric(const RailMap& map) {
  if (map.findings.empty()) return {Outcome::Ok, "no findings"};
  return {Outcome::Warning, count_of(map.findings.size(), "finding"),
          "`railyard check` gives each repair."};
}

Diagnosis check_prolog(const SiteFiles& site, const Config& config, const SlurmFields& slurm) {
  const auto [doubts, problem] = observe([&] { return doubt_prologs(site.slurm, config, slurm); });
  if (!doubts) return {Outcome::Unknown, problem};
  if (doubts->empty()) return {Outcome::Ok, "no Prolog is in the way of railyardd's steps"};
  const bool certain = config.mode == Mode::On && !doubts->unguarded.empty();
  return {certain ? Outcome::Failed : Outcome::Warning,
          doubts->describe() + ", so railyardd collects no inventory and runs no retest",
          fmt::format("Begin each script with `{}`. If a prolog needs no such guard, or has one "
                      "that cannot be seen from here, set PrologIsSafe=yes.",
                      kPrologGuard)};
}

Diagnosis check_permissions(Site& site, const Config& config) {
  const auto [found, problem] =
      observe_files(site, config.state_dir, [path = site.railyard_conf()] {
        require_trusted_paths(load_trusted_config(path));
        return Diagnosis{Outcome::Ok,
                         "no other user can write railyard.conf, its programs or StateDir"};
      });
  return found.value_or(Diagnosis{Outcome::Failed, problem, "Do that, then restart railyardd."});
}

Diagnosis check_marks(const Observed<Marks>& marks) {
  if (marks.value) return {Outcome::Ok, "every copy in sight can be read"};
  return {Outcome::Failed, marks.problem,
          "Mend the file, and let every user read it. Until then the daemons keep the last marks "
          "that they read."};
}

/// The same checks in the same order, whatever the site. Their names are stable.
std::vector<std::pair<const char*, Diagnosis>> diagnose(Site site) {
  std::vector<SlurmNode> nodes;
  const Observed<SlurmFields> running = observe([&nodes] {
    if (!slurm_is_up()) throw std::runtime_error("no controller answers `scontrol ping`");
    SlurmFields fields = slurm_config();
    nodes = slurm_nodes();
    return fields;
  });
  const std::string path = site.railyard_conf();
  const Observed<Config> settings = observe_files(site, path, [path] { return load_config(path); });
  const std::optional<SlurmFields>& slurm = running.value;
  const std::optional<Config>& config = settings.value;
  Observed<Marks> marks;
  Observed<RailMap> marked;
  if (config) {
    marks = observe_files(site, config->state_dir,
                          [config] { return load_marks(site_records(*config).mark_folders()); });
    marked =
        observe_files(site, config->state_dir, [config, known = marks.value.value_or(Marks{})] {
          RailMap map = load_map(config->map_path());
          apply_marks(known, map);
          drop_silenced(known, std::time(nullptr), map);
          return map;
        });
  }
  const std::optional<RailMap>& map = marked.value;
  return {
      {"config", check_config(path, settings)},
      {"slurm_files", check_slurm_files(site)},
      {"controller", check_controller(running)},
      {"select_plugin", check_select_plugin(site, slurm)},
      {"waiting", !config ? kNeedsConfig
                  : slurm ? check_waiting(*config, *slurm)
                          : kNeedsSlurm},
      {"topology_plugin",
       slurm ? check_topology_plugin(site, *slurm, map ? &*config : nullptr) : kNeedsSlurm},
      {"spank_plugin", slurm ? check_spank_plugin(site, *slurm) : kNeedsSlurm},
      {"map", config ? check_map(marked) : kNeedsConfig},
      {"freshness", map ? check_freshness(site, *config, *map) : kNeedsMap},
      {"topology_conf", map ? check_topology_conf(site, *config, *map) : kNeedsMap},
      {"islands", map ? check_islands(site, *config, *map) : kNeedsMap},
      {"nodes", !map    ? kNeedsMap
                : slurm ? check_nodes(*map, nodes)
                        : kNeedsSlurm},
      {"inventories", map ? check_inventories(*map) : kNeedsMap},
      {"lldp_tables", config ? check_lldp_tables(site, config->daemon.lldp_dir) : kNeedsConfig},
      {"fabric", map ? check_fabric(*map) : kNeedsMap},
      {"prolog",
       config ? check_prolog(site, *config, slurm.value_or(SlurmFields{})) : kNeedsConfig},
      {"permissions", config ? check_permissions(site, *config) : kNeedsConfig},
      {"marks", config ? check_marks(marks) : kNeedsConfig},
  };
}

struct DoctorOptions : SiteOptions {
  ViewStyle style;
};

ExitStatus run_doctor(const DoctorOptions& options) {
  bool failed = false;
  View view(options.style);
  view.list("checks", diagnose({read_site_files(options)}),
            [&failed](View& row, const auto& named) {
              const auto& [check, found] = named;
              failed |= found.outcome == Outcome::Failed;
              constexpr const char* kOutcomeWords[] = {"ok", "warning", "failed", "unknown"};
              const char* outcome = kOutcomeWords[index_of(found.outcome)];
              row.say("{:8} {:16} {}", outcome, check, found.message);
              if (!found.fix.empty()) row.say("{:25} {}", "", found.fix);
              row.field("outcome", outcome);
              row.field("check", check);
              row.field("message", found.message);
              row.sparse("fix", found.fix, "");
            });
  view.print();
  return failed ? ExitStatus::Findings : ExitStatus::Fine;
}

}  // namespace

void add_doctor_command(Command& program) {
  Command command = program.subcommand("doctor", "Check the installation and say what fixes it");
  DoctorOptions& options = command.runs(run_doctor);
  options.add_to(command);
  command.flag("--json", options.style.json, "Print JSON");
}

}  // namespace railyard
