#include "topo/site/evidence.h"

#include <unistd.h>

#include <ctime>
#include <set>
#include <system_error>

#include "topo/base/deadline.h"
#include "topo/base/file.h"
#include "topo/base/strings.h"
#include "topo/slurm/client.h"
#include "topo/slurm/site_records.h"
#include "topo/slurm/trusted_files.h"
#include "topo/source/lldp/table.h"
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
  const SlurmFields config = slurm_config();
  RunningSlurm slurm{config.get("SLURM_VERSION"), config.get("PluginDir"),
                     config.get("TopologyPlugin"), config.time("BOOT_TIME")};
  for (const SlurmNode& node : slurm_nodes()) {
    slurm.nodes.push_back(node.name);
    if (node.gpus > 0) slurm.gpu_nodes.push_back(node.name);
  }
  slurm.shows_rail_rows = slurm_prints({"scontrol", "show", "topology"}, " Health=");
  slurm.offers_rails_option = slurm_prints({"sbatch", "--help"}, "--rails=");
  if (const std::string type = config.get("SchedulerType"); type != "sched/backfill") {
    slurm.no_backfill = "SchedulerType=" + type;
  } else if (config.get("SchedulerParameters").find("bf_interval=-1") != std::string::npos) {
    slurm.no_backfill = "bf_interval=-1";
  }
  return slurm;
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

}  // namespace

Evidence gather_evidence(SiteFiles site) {
  Evidence evidence{std::time(nullptr), std::move(site)};
  // Each look may go on in a thread of its own, so it captures by value. A place that hangs is
  // tried only once.
  std::set<std::string> hanging;
  const auto read = [&hanging](auto& observed, const std::string& place, auto look) {
    observe(observed, [&] {
      try {
        if (hanging.contains(place)) throw Hang(place);
        return unless_it_hangs(place, look);
      } catch (const Hang&) {
        hanging.insert(place);
        throw;
      }
    });
  };
  observe(evidence.slurm, ask_slurm);
  const std::string& path = evidence.site.railyard.path;
  read(evidence.config, path, [path] { return load_config(path); });
  if (const auto& config = evidence.config.value) {
    observe(evidence.prologs, [&] {
      const SlurmFields running = evidence.slurm.value ? slurm_config() : SlurmFields{};
      return doubt_prologs(evidence.site.slurm, *config, running);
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

}  // namespace railyard
