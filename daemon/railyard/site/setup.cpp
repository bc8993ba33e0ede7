// `railyard setup`: reading a site's files, and the steps that remain before Railyard runs there.
#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <set>

#include "daemon/railyard/commands.h"
#include "daemon/railyard/site/site.h"
#include "topo/base/error.h"
#include "topo/base/file.h"
#include "topo/base/hostlist.h"
#include "topo/base/strings.h"
#include "topo/slurm/client.h"
#include "topo/slurm/prolog.h"

namespace railyard {
namespace {

// The default is compiled into Slurm, so ask the controller, or else look where packages put it.
std::string default_plugin_dir() {
  if (slurm_is_up()) return slurm_config().get("PluginDir");
  for (const char* folder : {"/usr/lib/x86_64-linux-gnu", "/usr/lib/aarch64-linux-gnu",
                             "/usr/lib64", "/usr/lib", "/usr/local/lib"}) {
    for (const char* name : {"slurm-wlm", "slurm"}) {
      std::string candidate = fmt::format("{}/{}", folder, name);
      if (stamp_of(candidate + "/select_cons_tres.so").exists()) return candidate;
    }
  }
  throw InputError(
      "slurm.conf has no PluginDir, and Slurm's plugins are in none of the usual places; start "
      "slurmctld, or set PluginDir to the folder that holds select_cons_tres.so");
}

}  // namespace

void SiteOptions::add_to(Command& command) {
  command.option("--slurm-conf FILE", slurm_conf, "By default $SLURM_CONF, or /etc/slurm's");
}

SiteFiles read_site_files(const SiteOptions& options) {
  const std::string& slurm_conf = options.slurm_conf;
  setenv("SLURM_CONF", slurm_conf.c_str(), 1);
  SiteFiles site;
  site.slurm = read_slurm_conf(std::filesystem::absolute(slurm_conf));
  if (site.slurm.find("SlurmctldHost") == nullptr && site.slurm.find("ControlMachine") == nullptr) {
    throw InputError(slurm_conf + ": no SlurmctldHost line, so this is not a slurm.conf");
  }
  site.plugstack = site.slurm.plugstack();
  site.topology = site.slurm.read_beside("topology.conf");
  site.has_topology_yaml = stamp_of(site.slurm.resolve("topology.yaml")).exists();
  site.nodes = configured_nodes(site.slurm);

  std::string plugin_dir = site.slurm.value("PluginDir");
  if (plugin_dir.empty()) plugin_dir = default_plugin_dir();
  for (const std::string_view folder : split(plugin_dir, ":"))
    site.plugin_dirs.emplace_back(folder);

  const auto program = std::filesystem::read_symlink("/proc/self/exe");
  site.library_dir = program.parent_path().parent_path() / "lib/railyard";
  return site;
}

bool SiteFiles::is_controller_plugin_dir(const std::string& folder) const {
  std::error_code ignored;
  return folder == controller_plugin_dir() ||
         std::filesystem::equivalent(folder, controller_plugin_dir(), ignored);
}

namespace {

// Several keys may share a line, so each change builds on the last.
class ConfEditor {
 public:
  explicit ConfEditor(const SlurmConf& conf) : conf_(conf) {}

  void set(const std::string& key, const std::string& value, const std::string& reason) {
    if (const SlurmConfLine* line = conf_.find(key)) return set_on(*line, key, value, reason);
    edits_.push_back({conf_.path, std::nullopt, key + "=" + value, reason});
  }

  void set_on(const SlurmConfLine& line, const std::string& key, const std::string& value,
              const std::string& reason) {
    auto edit = std::ranges::find_if(edits_, [&](const Edit& each) {
      return each.replaces && each.replaces->place() == line.place();
    });
    if (edit == edits_.end()) edit = edits_.insert(edit, {line.file, line, line.text, ""});
    edit->text = SlurmConfLine{.text = edit->text}.with_value(key, value);
    if (given_.insert(reason).second) edit->reason += (edit->reason.empty() ? "" : " ") + reason;
  }

  std::vector<Edit> edits() && { return std::move(edits_); }

 private:
  const SlurmConf& conf_;
  std::vector<Edit> edits_;
  std::set<std::string> given_;
};

// Newer versions also take a plugin's name without its kind.
std::string plugin_named(const SlurmConf& conf, std::string_view key) {
  const std::string name = to_lower(conf.value(key));
  return name.substr(name.find('/') + 1);
}

bool names_a_consumable_unit(const std::string& parameters) {
  return std::ranges::any_of(split(parameters, ","), [](std::string_view word) {
    const bool unit =
        word.starts_with("cr_cpu") || word.starts_with("cr_core") || word.starts_with("cr_socket");
    return unit && word != "cr_core_default_dist_block";
  });
}

/// Such as "linear" or "cons_tres". Empty where slurm.conf names none and Slurm's default cannot be
/// told.
std::string select_type(const SiteFiles& site) {
  if (std::string named = plugin_named(site.slurm, "SelectType"); !named.empty()) return named;
  const std::string parameters = to_lower(site.slurm.value("SelectTypeParameters"));
  if (names_a_consumable_unit(parameters)) return "cons_tres";
  // Slurm 23.11 dropped cons_res, and made cons_tres the default in the place of linear.
  const auto has = [&site](const char* plugin) {
    return std::ranges::any_of(site.plugin_dirs, [&](const std::string& folder) {
      return stamp_of(fmt::format("{}/select_{}.so", folder, plugin)).exists();
    });
  };
  if (has("cons_res") || parameters == "cr_memory") return "linear";
  return has("linear") ? "cons_tres" : "";
}

bool has_our_plugin_dir(const SiteFiles& site) {
  return !site.plugin_dirs.empty() && site.is_controller_plugin_dir(site.plugin_dirs[0]);
}

void edit_plugin_dir(const SiteFiles& site, ConfEditor& editor) {
  if (has_our_plugin_dir(site)) return;
  std::vector<std::string> folders = site.plugin_dirs;
  std::erase_if(folders,
                [&](const std::string& folder) { return site.is_controller_plugin_dir(folder); });
  folders.insert(folders.begin(), site.controller_plugin_dir());
  std::string reason = "Slurm then finds Railyard's plugins before its own.";
  if (site.slurm.find("PluginDir") == nullptr) {
    reason += fmt::format(
        " If some hosts keep Slurm's plugins elsewhere, as on another architecture, first make {} "
        "a link to them there.",
        folders.back());
  }
  editor.set("PluginDir", fmt::format("{}", fmt::join(folders, ":")), reason);
}

void edit_select_parameters(const SiteFiles& site, ConfEditor& editor) {
  const std::string old = site.slurm.value("SelectTypeParameters");
  std::vector<std::string_view> words = split(old, ",");
  const auto take = [&words](std::string_view flag) {
    return std::erase_if(words, [&](auto word) { return to_lower(word) == flag; }) > 0;
  };
  const bool counts_memory = take("cr_memory");
  std::string reason =
      fmt::format("select/cons_tres needs a unit to hand out. Memory is {}, as it is now.",
                  counts_memory ? "counted" : "not counted");
  if (take("cr_one_task_per_core")) {
    reason +=
        " With CR_ONE_TASK_PER_CORE it would refuse jobs that run a task on every thread; jobs "
        "that relied on that flag need --ntasks-per-core=1.";
  }
  words.insert(words.begin(), counts_memory ? "CR_Core_Memory" : "CR_Core");
  editor.set("SelectTypeParameters", fmt::format("{}", fmt::join(words, ",")), reason);
}

void keep_whole_nodes(const SiteFiles& site, ConfEditor& editor) {
  for (const SlurmRecord& partition : slurm_records(site.slurm, "PartitionName")) {
    const std::string key =
        partition.value("OverSubscribe").empty() && !partition.value("Shared").empty()
            ? "Shared"
            : "OverSubscribe";
    const std::string sharing = to_lower(partition.value(key));
    if (!sharing.empty() && sharing != "no") continue;
    editor.set_on(*partition.line, key, "EXCLUSIVE",
                  "Jobs then still get whole nodes. Without it they would get only the cores, "
                  "memory and GPUs that they ask for.");
  }
}

// select/linear takes a node that counts each socket as one CPU, but cons_tres stops slurmctld.
void count_cores_as_cpus(const SiteFiles& site, ConfEditor& editor) {
  for (const SlurmRecord& node : slurm_records(site.slurm, "NodeName")) {
    const auto number = [&](std::string_view key, unsigned otherwise) {
      return parse_number<unsigned>(node.value(key)).value_or(otherwise);
    };
    const unsigned cpus = number("CPUs", number("Procs", 0));
    const unsigned sockets = number("Boards", 1) * number("SocketsPerBoard", number("Sockets", 0));
    const unsigned cores = number("CoresPerSocket", 1);
    if (cpus == 0 || cpus != sockets || cores == 1) continue;
    editor.set_on(*node.line, "CPUs", std::to_string(sockets * cores),
                  "select/cons_tres does not start unless CPUs counts cores or threads.");
  }
}

void edit_select_type(const SiteFiles& site, ConfEditor& editor) {
  const std::string type = select_type(site);
  if (plugin_named(site.slurm, "SelectType") == "cons_tres") return;
  std::string reason = "Railyard works inside select/cons_tres.";
  if (type == "linear") {
    reason +=
        " It hands out cores where select/linear hands out nodes, so in a partition with "
        "OverSubscribe=YES or FORCE, jobs will get only the cores that they ask for.";
  } else if (type.empty()) {
    reason +=
        " Before Slurm 23.11 the default is select/linear: if yours is that old, add "
        "SelectType=select/linear in place of this line and run `railyard setup` again.";
  }
  editor.set("SelectType", "select/cons_tres", reason);
  if (type != "linear") return;
  edit_select_parameters(site, editor);
  keep_whole_nodes(site, editor);
  count_cores_as_cpus(site, editor);
}

void edit_topology_plugin(const SiteFiles& site, ConfEditor& editor) {
  if (!uses_tree(site) || topology_type(site) == "tree") return;
  editor.set("TopologyPlugin", "topology/tree",
             "This shows the rails in scontrol. It also makes stock Slurm place by the tree, in "
             "shadow mode too, and from now on a new node needs a place in topology.conf. From "
             "Slurm 26.05 it numbers tasks by leaf, unless you set "
             "CR_NO_DIST_TOPO_BLOCK.");
}

const SlurmConfLine* our_plugstack_line(const SiteFiles& site) {
  for (const SlurmConfLine& line : site.plugstack.lines) {
    const auto words = split(line.text, " \t");
    if (words.size() >= 2 && words[1].ends_with("spank_railyard.so")) return &line;
  }
  return nullptr;
}

std::optional<Edit> plugstack_edit(const SiteFiles& site) {
  const std::string reason =
      "On every compute and login node. Under 'required', a missing plugin would stop slurmd.";
  const SlurmConfLine* line = our_plugstack_line(site);
  if (line == nullptr) {
    return Edit{site.plugstack.path, std::nullopt,
                "optional " + site.library_dir + "/spank_railyard.so", reason};
  }
  if (line->text.starts_with("optional")) return std::nullopt;
  return Edit{line->file, *line, "optional" + line->text.substr(line->text.find_first_of(" \t")),
              reason};
}

/// It keeps an installation from starting in any mode but shadow.
std::optional<Edit> shadow_mode_edit(const SiteFiles& site) {
  const SlurmConf conf = read_if_present(site.railyard_conf());
  const SlurmConfLine* line = conf.find("Mode");
  const bool is_installed = has_our_plugin_dir(site) && select_type(site) == "cons_tres" &&
                            our_plugstack_line(site) != nullptr;
  if (is_installed && (line != nullptr || needed_edits(site).empty())) return std::nullopt;
  if (to_lower(conf.value("Mode")).find("shadow") != std::string::npos) {
    return std::nullopt;
  }
  return Edit{conf.path, line != nullptr ? std::optional(*line) : std::nullopt, "Mode=shadow",
              "Railyard then records its choices and leaves placement to Slurm. Set Mode=on once "
              "you like them; that needs no restart."};
}

}  // namespace

std::vector<Edit> needed_edits(const SiteFiles& site) {
  ConfEditor editor(site.slurm);
  edit_plugin_dir(site, editor);
  edit_select_type(site, editor);
  edit_topology_plugin(site, editor);
  std::vector<Edit> edits = std::move(editor).edits();
  if (const std::optional<Edit> edit = plugstack_edit(site)) edits.push_back(*edit);
  for (Edit& edit : edits) edit.text = as_slurm_conf_text(edit.text);
  return edits;
}

std::string topology_type(const SiteFiles& site) {
  const std::string type = plugin_named(site.slurm, "TopologyPlugin");
  return type.empty() || type == "none" || type == "default" ? "flat" : type;
}

bool uses_tree(const SiteFiles& site) {
  if (site.has_topology_yaml) return false;
  if (topology_type(site) != "flat") return topology_type(site) == "tree";
  // A tree would leave out the nodes that join later, or take the place of the site's blocks.
  const auto is_switch = [](const auto& line) { return line.value("SwitchName").has_value(); };
  return site.slurm.find("MaxNodeCount") == nullptr &&
         std::ranges::all_of(site.topology.lines, is_switch);
}

std::string topology_command(const SiteFiles& site, const std::string& map_path) {
  const bool is_split = topology_type(site) == "tree" && topology_trees(site.topology).size() > 1;
  const std::string nodes =
      site.nodes.empty() ? "" : " --nodes " + single_quoted(compress_hostlist(site.nodes));
  const std::string file = site.topology.path;
  // Through a second file, so that the old one is kept.
  return fmt::format("railyard export --format tree{0}{1} --map {2} -o {3} && mv -b {3} {4}", nodes,
                     is_split ? "" : " --one-root", single_quoted(map_path),
                     single_quoted(file + ".new"), single_quoted(file));
}

namespace {

// Unlike printable(), it keeps the other letters that a path may have.
std::string without_control_characters(std::string text) {
  for (char& c : text) {
    if (static_cast<unsigned char>(c) < ' ' || c == '\x7f') c = ' ';
  }
  return text;
}

std::string setup_step(const std::string& what, const std::string& text, const std::string& why) {
  return fmt::format("{}:\n    {}{}{}", what, without_control_characters(text),
                     why.empty() ? "" : "\n   ", why);
}

void add_edit_steps(const Edit& edit, std::vector<std::string>& steps) {
  if (!edit.replaces)
    return steps.push_back(setup_step("Add to " + edit.file, edit.text, edit.reason));
  const SlurmConfLine& line = *edit.replaces;
  steps.push_back(setup_step("Replace " + line.place() + " with", edit.text, edit.reason));
  // The numbers of the lines below stay as they are.
  for (std::size_t number = line.number + 1; number <= line.number + line.continuations; ++number) {
    steps.push_back(setup_step(fmt::format("Replace {}:{} with", line.file, number),
                               "# now part of the line above", ""));
  }
}

void add_prolog_step(const SiteFiles& site, const Config& config, std::vector<std::string>& steps) {
  const PrologDoubts doubts = doubt_prologs(site.slurm, config);
  if (doubts.scripts().empty()) return;
  steps.push_back(setup_step(
      fmt::format("On every node, begin the Prolog {} with", doubts.scripts()),
      std::string(kPrologGuard),
      "railyardd starts steps on busy nodes too, and Slurm runs the Prolog for them but never the "
      "Epilog. railyardd starts none until it sees this line on its own host, or "
      "railyard.conf has PrologIsSafe=yes."));
}

void require_supported_select_type(const SiteFiles& site) {
  const std::string type = select_type(site);
  if (type.empty() || type == "cons_tres" || type == "cons_res" || type == "linear") return;
  throw InputError(fmt::format(
      "{}: Railyard works inside select/cons_tres, and cannot tell how to get there from select/{}",
      site.slurm.find("SelectType")->place(), printable(type)));
}

std::vector<std::string> setup_steps(const SiteFiles& site) {
  require_supported_select_type(site);
  const Config config = load_config(site.railyard_conf());
  const std::vector<Edit> edits = needed_edits(site);
  std::vector<std::string> steps;
  if (const std::optional<Edit> edit = shadow_mode_edit(site)) add_edit_steps(*edit, steps);
  add_prolog_step(site, config, steps);
  const bool needs_tree =
      uses_tree(site) && (topology_type(site) != "tree" || site.topology.lines.empty());
  if (edits.empty() && !needs_tree) return steps;
  if (needs_tree) {
    steps.push_back(setup_step(
        "Start railyardd. Once it has published a map, run",
        topology_command(site, config.map_path()),
        "Go on only when this has succeeded. topology/tree does not start without the file, and "
        "refuses jobs under one that is out of date."));
  }
  if (!has_our_plugin_dir(site)) {
    steps.push_back(setup_step(
        "On every host that reads slurm.conf and lacks the railyard package, run",
        fmt::format("(umask 022 && mkdir -p {})", single_quoted(site.controller_plugin_dir())),
        "Slurm's daemons and commands stop on a PluginDir folder that does not exist."));
  }
  const bool loses_jobs = select_type(site) == "linear";
  if (loses_jobs) {
    steps.emplace_back(
        "Stop jobs from starting, as with a maintenance reservation, and let the running ones end. "
        "Slurm may lose them on the way from select/linear to select/cons_tres.");
  }
  for (const Edit& edit : edits) add_edit_steps(edit, steps);
  const bool configless =
      to_lower(site.slurm.value("SlurmctldParameters")).find("enable_configless") !=
      std::string::npos;
  steps.push_back(
      fmt::format("Copy the changed files to wherever slurm.conf goes, readable by all.{}",
                  configless ? " Configless Slurm does that for its own files, but not for "
                               "railyard.conf: put that in /etc/slurm on the other hosts."
                             : ""));
  steps.push_back(fmt::format("Restart slurmctld, then each slurmd{}. Then run `railyard doctor`.",
                              loses_jobs ? "" : "; running jobs go on"));
  return steps;
}

ExitStatus run_setup(const SiteOptions& options) {
  const std::vector<std::string> steps = setup_steps(read_site_files(options));
  if (steps.empty())
    fmt::print("Slurm's files need no change. `railyard doctor` checks the rest.\n");
  for (std::size_t step = 0; step < steps.size(); ++step) {
    fmt::print("{}{}. {}\n", step > 0 ? "\n" : "", step + 1, steps[step]);
  }
  return ExitStatus::Fine;
}

}  // namespace

void add_setup_command(Command& program) {
  Command command = program.subcommand("setup", "Print the lines that Slurm's files still need");
  command.runs(run_setup).add_to(command);
}

}  // namespace railyard
