// `railyard doctor`: it gathers the evidence, and then each check concludes from that alone.
#include <ctime>
#include <system_error>

#include "daemon/railyard/commands.h"
#include "daemon/railyard/site/site.h"
#include "topo/base/strings.h"
#include "topo/json/view.h"
#include "topo/model/map_queries.h"
#include "topo/slurm/site_records.h"
#include "topo/slurm/trusted_files.h"
#include "topo/store/map_json.h"

namespace railyard {
namespace {

template <typename Value, typename Look>
void observe(Observed<Value>& observed, Look look) {
  try {
    observed.value = look();
  } catch (const std::exception& error) {
    observed.problem = error.what();
  }
}

RunningSlurm ask_slurm() {
  if (!slurm_is_up()) throw std::runtime_error("no controller answers `scontrol ping`");
  return {.config = slurm_config(),
          .nodes = slurm_nodes(),
          .shows_rail_rows = slurm_prints({"scontrol", "show", "topology"}, " Health="),
          .offers_rails_option = slurm_prints({"sbatch", "--help"}, "--rails=")};
}

std::optional<ControllerStatus> read_controller_status(const std::string& folder) {
  // Packages create the folder on other hosts too, but only a controller writes this file.
  if (access((folder + "/clustername").c_str(), F_OK) != 0) {
    throw std::system_error(errno, std::generic_category(), "the controller's state in " + folder);
  }
  return load_controller_status(controller_status_path(folder));
}

std::vector<SavedTable> read_saved_tables(const std::string& folder) {
  std::vector<SavedTable> tables;
  for (const std::string& path : files_in(folder, ".json")) {
    Observed<LldpTable> table;
    observe(table, [&] { return load_lldp_table(path); });
    tables.push_back({path, stamp_of(path).modified_at, table.problem});
  }
  return tables;
}

Evidence gather_evidence(SiteFiles site) {
  Evidence evidence{std::time(nullptr), std::move(site)};
  // Each look may go on in a thread of its own, so it captures by value.
  const auto read = [&evidence](auto& observed, const std::string& place, auto look) {
    observe(observed, [&] { return unless_it_hangs(place, evidence.site.hanging, look); });
  };
  observe(evidence.slurm, ask_slurm);
  const std::string& path = evidence.site.railyard.path;
  read(evidence.config, path, [path] { return load_config(path); });
  if (const auto& config = evidence.config.value) {
    observe(evidence.prologs, [&] {
      return doubt_prologs(evidence.site.slurm, *config,
                           evidence.slurm.value ? evidence.slurm.value->config : SlurmFields{});
    });
    const std::string& folder = config->state_dir;
    read(evidence.map_written_at, folder,
         [config] { return stamp_of(config->map_path()).modified_at; });
    read(evidence.trusted, folder, [path] {
      require_trusted_paths(load_trusted_config(path));
      return true;
    });
    read(evidence.marks, folder,
         [config] { return load_marks(site_records(*config).mark_folders()); });
    read(evidence.map, folder,
         [config, marks = evidence.marks.value.value_or(Marks{}), now = evidence.now] {
           RailMap map = load_map(config->map_path());
           apply_marks(marks, map);
           drop_silenced(marks, now, map);
           return map;
         });
    read(evidence.daemon, folder, [folder] { return load_daemon_status(folder); });
    if (const std::string& tables = config->daemon.lldp_dir; !tables.empty()) {
      read(evidence.lldp_tables, tables, [tables] { return read_saved_tables(tables); });
    }
  }
  std::string& state = evidence.state_save_location =
      evidence.site.slurm.value("StateSaveLocation");
  if (state.empty()) state = "/var/spool";
  read(evidence.controller, controller_status_path(state),
       [state] { return read_controller_status(state); });
  if (evidence.controller.problem.empty()) evidence.crash = describe_crash(state);
  return evidence;
}

const Diagnosis kNeedsConfig{Outcome::Unknown, "needs a readable railyard.conf"};
const Diagnosis kNeedsMap{Outcome::Unknown, "needs a map"};
const Diagnosis kNeedsSlurm{Outcome::Unknown, "needs a running controller"};

std::string list_of_hosts(std::vector<std::string> names) {
  std::sort(names.begin(), names.end(), natural_less);
  const std::string list = compress_hostlist(names);
  return list.size() <= 200 ? list : fmt::format("{:.200}... ({} nodes)", list, names.size());
}

std::string age_in_words(std::int64_t seconds) {
  if (seconds < 120) return fmt::format("{} s", std::max<std::int64_t>(seconds, 0));
  if (seconds < 7200) return fmt::format("{} min", seconds / 60);
  const std::int64_t hours = seconds / 3600;
  return hours < 72 ? fmt::format("{} h", hours) : fmt::format("{} days", hours / 24);
}

std::string slurm_version(const Evidence& seen) {
  return seen.slurm.value->config.get("SLURM_VERSION");
}

Diagnosis check_config(const Evidence& seen) {
  if (!seen.config.value) return {Outcome::Failed, seen.config.problem, "Correct that line."};
  if (const std::vector<std::string>& errors = seen.config.value->errors; !errors.empty()) {
    return {Outcome::Failed, errors.front(), "Correct that line. The rest of the file is in use."};
  }
  return {Outcome::Ok, seen.site.has_railyard_conf
                           ? seen.site.railyard.path + " is valid"
                           : "there is no " + seen.site.railyard.path + ", so the defaults hold"};
}

Diagnosis check_slurm_files(const Evidence& seen) {
  const std::vector<Edit> edits = needed_edits(seen.site);
  if (edits.empty()) return {Outcome::Ok, "slurm.conf and plugstack.conf have Railyard's lines"};
  return {Outcome::Failed, fmt::format("{} lacks '{}'", edits[0].file, edits[0].text),
          "Run `railyard setup` for every line to change."};
}

Diagnosis check_controller(const Evidence& seen) {
  if (seen.slurm.value) return {Outcome::Ok, "Slurm " + slurm_version(seen) + " answers"};
  return {Outcome::Failed, seen.slurm.problem, "Start slurmctld, or read its log."};
}

std::string how_to_load_plugins(const Evidence& seen) {
  const std::string folders = seen.slurm.value->config.get("PluginDir");
  if (!same_path(folders.substr(0, folders.find(':')), seen.site.controller_plugin_dir())) {
    return "The running controller's PluginDir does not start with Railyard's folder. Follow "
           "`railyard setup`, then restart slurmctld.";
  }
  return fmt::format(
      "Install railyard-slurmctld built for Slurm {} exactly, then restart slurmctld. Slurm skips "
      "a plugin that was built for another version.",
      slurm_version(seen));
}

Diagnosis check_select_plugin(const Evidence& seen) {
  if (!seen.crash.empty()) {
    return {Outcome::Failed, seen.crash + ", so placement is stock",
            fmt::format("Report it with slurmctld's log and core file. To turn Railyard on again, "
                        "delete {}; that needs no restart.",
                        crash_path(seen.state_save_location))};
  }
  if (!seen.slurm.value) return kNeedsSlurm;
  if (!seen.controller.problem.empty()) {
    return {Outcome::Unknown, "cannot read " + seen.controller.problem,
            "Run this on the controller, as root or SlurmUser."};
  }
  const auto& status = seen.controller.value;
  if (!status || status->loaded_at < seen.slurm.value->config.time("BOOT_TIME")) {
    return {Outcome::Failed, "slurmctld runs without it, so placement is stock",
            how_to_load_plugins(seen)};
  }
  if (!status->config_problem.empty()) {
    return {Outcome::Failed, "loaded, but it refused its settings: " + status->config_problem,
            "Correct the file and let SlurmUser read it; the plugin then reads it again."};
  }
  if (status->mode == Mode::Off) {
    return {Outcome::Warning, "loaded, with Mode=off", "Set Mode=on in railyard.conf."};
  }
  if (!status->map_problem.empty() || !status->map_scanned_at) {
    return {Outcome::Failed,
            fmt::format("loaded, but with {} map: {}", status->map_scanned_at ? "an older" : "no",
                        status->map_problem),
            "Run railyardd on this host, and let SlurmUser read " + status->map_path + "."};
  }
  if (!status->history_problem.empty()) {
    return {Outcome::Failed, "loaded, but it cannot write the history: " + status->history_problem,
            "Let SlurmUser write to HistoryDir, or name another folder. Placement goes on."};
  }
  return {Outcome::Ok, status->mode == Mode::Shadow
                           ? "loaded, in shadow mode: it only records its choices"
                           : "loaded, and placing jobs"};
}

Diagnosis check_waiting(const Evidence& seen) {
  if (!seen.config.value) return kNeedsConfig;
  if (!seen.slurm.value) return kNeedsSlurm;
  if (seen.config.value->place.max_wait == 0) return {Outcome::Ok, "it is off, with MaxWait=0"};
  const SlurmFields& slurm = seen.slurm.value->config;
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

Diagnosis check_topology_plugin(const Evidence& seen) {
  if (!seen.slurm.value) return kNeedsSlurm;
  if (seen.slurm.value->shows_rail_rows) return {Outcome::Ok, "scontrol shows the rails"};
  if (!seen.map.value) return kNeedsMap;
  if (seen.config.value && seen.config.value->mode == Mode::Off) {
    return {Outcome::Unknown, "it shows nothing with Mode=off"};
  }
  if (seen.site.has_topology_yaml) {
    return {Outcome::Unknown, "scontrol shows no rails, which it does only for a tree"};
  }
  if (seen.slurm.value->config.get("TopologyPlugin") != "topology/tree") {
    return {Outcome::Warning, "scontrol shows rails only under topology/tree",
            uses_tree(seen.site) ? "Use `railyard show`, or follow `railyard setup`."
                                 : "Use `railyard show`."};
  }
  return {Outcome::Failed, "`scontrol show topology` has no rail rows", how_to_load_plugins(seen)};
}

Diagnosis check_spank_plugin(const Evidence& seen) {
  if (!seen.slurm.value) return kNeedsSlurm;
  if (seen.slurm.value->offers_rails_option) return {Outcome::Ok, "sbatch here has --rails"};
  return {Outcome::Warning, "sbatch on this host lacks --rails, and tasks here get no hints",
          fmt::format("On compute and login nodes, install railyard-node built for Slurm {} and "
                      "name it in {}.",
                      slurm_version(seen), seen.site.plugstack.path)};
}

Diagnosis check_map(const Evidence& seen) {
  if (!seen.config.value) return kNeedsConfig;
  if (!seen.map.value) {
    return {Outcome::Failed, seen.map.problem,
            "Start railyardd on the controller's host, or copy a map from `railyard discover`."};
  }
  const RailMap& map = *seen.map.value;
  return {Outcome::Ok, fmt::format("{} nodes in {} groups on {} rails", map.nodes.size(),
                                   map.groups.size(), map.rails.size())};
}

Diagnosis check_freshness(const Evidence& seen) {
  if (!seen.map.value) return kNeedsMap;
  const std::string fix = "See `systemctl status railyardd` and its log.";
  if (!seen.daemon.problem.empty()) return {Outcome::Failed, seen.daemon.problem, fix};
  const bool stale =
      seen.now > fresh_until(seen.daemon.value, seen.map_written_at.value.value_or(seen.now));
  const std::string effect = stale ? "; its faults no longer count" : "";
  if (!seen.daemon.value) {
    return {Outcome::Warning,
            fmt::format("railyardd has never run here, and the map is {} old{}",
                        age_in_words(seen.now - seen.map.value->scanned_at), effect),
            "Run `systemctl enable --now railyardd`, so that placement follows link health."};
  }
  const DaemonStatus& daemon = *seen.daemon.value;
  const std::string confirmed =
      daemon.confirmed_at == 0
          ? "no scan has confirmed the map"
          : "a scan confirmed the map " + age_in_words(seen.now - daemon.confirmed_at) + " ago";
  const std::string since = daemon.problem.empty() ? "" : "; the last sweep: " + daemon.problem;
  if (stale) return {Outcome::Failed, "stale: " + confirmed + effect + since, fix};
  if (!since.empty()) return {Outcome::Warning, confirmed + since, fix};
  return {Outcome::Ok, confirmed};
}

// Nodes of the map that share a leaf with another group's, or whose group has several leaves.
std::vector<std::string> misfiled_nodes(const RailMap& map,
                                        const std::vector<std::vector<std::string>>& leaves) {
  const NodeIndex index(map);
  std::vector<std::set<GroupId>> groups_of_leaf(leaves.size());
  std::vector<std::set<std::size_t>> leaves_of_group(map.groups.size());
  for (std::size_t leaf = 0; leaf < leaves.size(); ++leaf) {
    for (const std::string& name : leaves[leaf]) {
      const auto node = index.find(name);
      if (!node) continue;
      groups_of_leaf[leaf].insert(map.at(*node).group);
      leaves_of_group[index_of(map.at(*node).group)].insert(leaf);
    }
  }
  std::vector<std::string> misfiled;
  for (const Node& node : map.nodes) {
    const std::set<std::size_t>& held_by = leaves_of_group[index_of(node.group)];
    if (held_by.size() > 1 || (!held_by.empty() && groups_of_leaf[*held_by.begin()].size() > 1)) {
      misfiled.push_back(node.name);
    }
  }
  return misfiled;
}

Diagnosis check_topology_conf(const Evidence& seen) {
  if (!seen.map.value || !seen.config.value) return kNeedsMap;
  if (seen.site.has_topology_yaml) {
    return {Outcome::Unknown, "Slurm obeys topology.yaml, which is not compared with the map"};
  }
  // Blocks and the like stand for NVLink domains, which need not follow the fabric's groups.
  if (!uses_tree(seen.site)) {
    return {Outcome::Unknown,
            fmt::format("Slurm's topology is {}, and only a tree is compared with the map",
                        topology_type(seen.site))};
  }
  const std::string fix = fmt::format("Run `{}`, copy the file out and restart slurmctld.",
                                      topology_command(seen.site, seen.config.value->map_path()));
  const auto leaves = topology_leaves(seen.site.topology);
  if (leaves.empty()) return {Outcome::Failed, seen.site.topology.path + " lists no node", fix};

  std::set<std::string> unlisted(seen.site.nodes.begin(), seen.site.nodes.end());
  for (const auto& leaf : leaves) {
    for (const std::string& name : leaf) unlisted.erase(name);
  }
  if (!unlisted.empty()) {
    return {Outcome::Failed, "it lacks " + list_of_hosts({unlisted.begin(), unlisted.end()}), fix};
  }
  if (const auto misfiled = misfiled_nodes(*seen.map.value, leaves); !misfiled.empty()) {
    return {Outcome::Failed, "its leaves differ from the groups of " + list_of_hosts(misfiled),
            fix};
  }
  return {Outcome::Ok, "its leaves are the map's groups"};
}

/// The parts of Slurm's tree that no switch joins, as lists of nodes. Without a tree there is one.
std::vector<std::vector<std::string>> slurm_islands(const SiteFiles& site) {
  if (topology_type(site) != "tree") return {site.nodes};
  return topology_trees(site.topology);
}

Diagnosis check_islands(const Evidence& seen) {
  if (!seen.map.value || !seen.config.value) return kNeedsMap;
  const RailMap& map = *seen.map.value;
  if (map.fabrics.size() == 1) return {Outcome::Ok, "the map has one fabric"};
  if (seen.site.has_topology_yaml) return {Outcome::Unknown, "topology.yaml is not compared"};
  const NodeIndex index(map);
  for (const std::vector<std::string>& joined : slurm_islands(seen.site)) {
    const Node* first = nullptr;
    for (const std::string& name : joined) {
      const std::optional<NodeId> id = index.find(name);
      if (!id) continue;
      if (first == nullptr) first = &map.at(*id);
      if (map.at(map.at(*id).group).island == map.at(first->group).island) continue;
      return {Outcome::Warning,
              fmt::format("Slurm's topology lets {} and {} share a job, but no path joins them in "
                          "the map. A job that fits in no one fabric spans them.",
                          first->name, name),
              fmt::format("If the map is right, run `{}`, copy the file out and restart slurmctld.",
                          topology_command(seen.site, seen.config.value->map_path()))};
    }
  }
  return {Outcome::Ok, "Slurm's topology keeps the map's fabrics apart"};
}

Diagnosis check_nodes(const Evidence& seen) {
  if (!seen.map.value) return kNeedsMap;
  if (!seen.slurm.value) return kNeedsSlurm;
  const NodeIndex mapped(*seen.map.value);
  std::vector<std::string> names;
  std::vector<std::string> unmapped;
  for (const SlurmNode& node : seen.slurm.value->nodes) {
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
  for (const Node& node : seen.map.value->nodes) {
    if (!known.find(node.name)) foreign.push_back(node.name);
  }
  if (foreign.empty()) return {Outcome::Ok, "the map has all of Slurm's GPU nodes, and no others"};
  return {Outcome::Warning, "Slurm does not know the map's nodes " + list_of_hosts(foreign),
          "Add them to slurm.conf, or let railyardd scan while Slurm is up."};
}

Diagnosis check_inventories(const Evidence& seen) {
  if (!seen.map.value) return kNeedsMap;
  std::vector<std::string> lacking;
  for (const Node& node : seen.map.value->nodes) {
    if (node.identity != Identity::Inventory) lacking.push_back(node.name);
  }
  if (lacking.empty()) return {Outcome::Ok, "every node has reported its GPUs and HCAs"};
  return {Outcome::Warning, "GPU affinity is assumed on " + list_of_hosts(lacking),
          "Install railyard on those nodes; railyardd then collects their inventories."};
}

Diagnosis check_lldp_tables(const Evidence& seen) {
  // Cables between switches fail seldom, but a table this old is no longer being saved.
  constexpr std::int64_t kOldTableSeconds = 7L * 24 * 3600;
  if (!seen.config.value) return kNeedsConfig;
  if (seen.config.value->daemon.lldp_dir.empty()) return {Outcome::Ok, "LldpDir is not set"};
  if (!seen.lldp_tables.value) {
    return {Outcome::Warning, seen.lldp_tables.problem, "Create that folder, or correct LldpDir."};
  }
  const std::vector<SavedTable>& tables = *seen.lldp_tables.value;
  if (tables.empty()) return {Outcome::Ok, "LldpDir has no table, so the spines are unknown"};
  const auto age = [&](const SavedTable& table) { return age_in_words(seen.now - table.saved_at); };
  const SavedTable& oldest = *std::ranges::min_element(tables, {}, &SavedTable::saved_at);
  const std::string of_oldest =
      fmt::format("the oldest table, {}, is {} old", printable(oldest.path), age(oldest));
  for (const SavedTable& table : tables) {
    if (table.problem.empty()) continue;
    return {Outcome::Warning,
            fmt::format("railyardd passes over a table that is {} old: {}{}", age(table),
                        table.problem, &table == &oldest ? "" : "; " + of_oldest),
            "Save it again. Until then, the links between switches are as last seen."};
  }
  if (seen.now - oldest.saved_at <= kOldTableSeconds) return {Outcome::Ok, of_oldest};
  return {Outcome::Warning, of_oldest + ", and so is what the map says of that switch's uplinks",
          "Save the switches' tables again, for example from a daily timer."};
}

Diagnosis check_fabric(const Evidence& seen) {
  if (!seen.map.value) return kNeedsMap;
  const std::size_t count = seen.map.value->findings.size();
  if (count == 0) return {Outcome::Ok, "no findings"};
  return {Outcome::Warning, count_of(count, "finding"), "`railyard check` gives each repair."};
}

Diagnosis check_prolog(const Evidence& seen) {
  if (!seen.config.value) return kNeedsConfig;
  if (!seen.prologs.value) return {Outcome::Unknown, seen.prologs.problem};
  const PrologDoubts& doubts = *seen.prologs.value;
  if (doubts.empty()) return {Outcome::Ok, "no Prolog is in the way of railyardd's steps"};
  const bool certain = seen.config.value->mode == Mode::On && !doubts.unguarded.empty();
  return {certain ? Outcome::Failed : Outcome::Warning,
          doubts.describe() + ", so railyardd collects no inventory and runs no retest",
          fmt::format("Begin each script with `{}`. If a prolog needs no such guard, or has one "
                      "that cannot be seen from here, set PrologIsSafe=yes.",
                      kPrologGuard)};
}

Diagnosis check_permissions(const Evidence& seen) {
  if (!seen.config.value) return kNeedsConfig;
  if (seen.trusted.value) {
    return {Outcome::Ok, "no other user can write railyard.conf, its programs or StateDir"};
  }
  return {Outcome::Failed, seen.trusted.problem, "Do that, then restart railyardd."};
}

Diagnosis check_marks(const Evidence& seen) {
  if (!seen.config.value) return kNeedsConfig;
  if (seen.marks.value) return {Outcome::Ok, "every copy in sight can be read"};
  return {Outcome::Failed, seen.marks.problem,
          "Mend the file, and let every user read it. Until then the daemons keep the last marks "
          "that they read."};
}

struct DoctorOptions : SiteOptions {
  ViewStyle style;
};

ExitStatus run_doctor(const DoctorOptions& options) {
  const std::vector<Diagnosis> diagnoses = diagnose(gather_evidence(read_site_files(options)));
  View view(options.style);
  view.list("checks", diagnoses, [](View& row, const Diagnosis& found) {
    constexpr const char* kOutcomeWords[] = {"ok", "warning", "failed", "unknown"};
    const char* outcome = kOutcomeWords[index_of(found.outcome)];
    row.say("{:8} {:16} {}", outcome, found.check, found.message);
    if (!found.fix.empty()) row.say("{:25} {}", "", found.fix);
    row.field("outcome", outcome);
    row.field("check", found.check);
    row.field("message", found.message);
    row.sparse("fix", found.fix, "");
  });
  view.print();
  const bool failed = std::ranges::count(diagnoses, Outcome::Failed, &Diagnosis::outcome) > 0;
  return failed ? ExitStatus::Findings : ExitStatus::Fine;
}

}  // namespace

std::vector<Diagnosis> diagnose(const Evidence& evidence) {
  const std::pair<const char*, Diagnosis (*)(const Evidence&)> checks[] = {
      {"config", check_config},
      {"slurm_files", check_slurm_files},
      {"controller", check_controller},
      {"select_plugin", check_select_plugin},
      {"waiting", check_waiting},
      {"topology_plugin", check_topology_plugin},
      {"spank_plugin", check_spank_plugin},
      {"map", check_map},
      {"freshness", check_freshness},
      {"topology_conf", check_topology_conf},
      {"islands", check_islands},
      {"nodes", check_nodes},
      {"inventories", check_inventories},
      {"lldp_tables", check_lldp_tables},
      {"fabric", check_fabric},
      {"prolog", check_prolog},
      {"permissions", check_permissions},
      {"marks", check_marks},
  };
  std::vector<Diagnosis> diagnoses;
  for (const auto& [name, check] : checks) diagnoses.emplace_back(check(evidence)).check = name;
  return diagnoses;
}

void add_doctor_command(Command& program) {
  Command command = program.subcommand("doctor", "Check the installation and say what fixes it");
  DoctorOptions& options = command.runs(run_doctor);
  options.add_to(command);
  command.flag("--json", options.style.json, "Print JSON");
}

}  // namespace railyard
