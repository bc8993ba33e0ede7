#include "topo/site/evidence.h"

#include <unistd.h>

#include <ctime>
#include <system_error>

#include "topo/base/deadline.h"
#include "topo/base/file_stamp.h"
#include "topo/base/strings.h"
#include "topo/slurm/client.h"
#include "topo/slurm/site_records.h"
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

}  // namespace

Evidence gather_evidence(SiteFiles site) {
  Evidence evidence{std::time(nullptr), std::move(site)};
  // Each of these may go on in a thread of its own, so it captures by value.
  const auto read = [](auto& observed, const std::string& what, auto look) {
    observe(observed, [&] { return unless_it_hangs(what, look); });
  };
  const std::string& config_path = evidence.site.railyard.path;
  read(evidence.config, config_path, [config_path] { return load_config(config_path); });
  if (const auto& config = evidence.config.value) {
    evidence.prologs = doubt_prologs(evidence.site.prologs, evidence.site.slurm.path, *config);
    read(evidence.map, config->state_dir, [config, now = evidence.now] {
      RailMap map = load_map(config->map_path());
      const Marks marks = load_marks(site_records(*config).mark_folders());
      apply_marks(marks, map);
      drop_silenced(marks, now, map);
      return map;
    });
    if (evidence.map.value) {
      read(evidence.daemon, daemon_status_path(config->state_dir),
           [config] { return load_daemon_status(config->state_dir); });
      read(evidence.map_written_at, config->state_dir,
           [config] { return stamp_of(config->map_path()).modified_at; });
    }
  }
  observe(evidence.slurm, ask_slurm);
  std::string& folder = evidence.state_save_location =
      evidence.site.slurm.value("StateSaveLocation");
  if (folder.empty()) folder = "/var/spool";
  read(evidence.controller, controller_status_path(folder),
       [folder] { return read_controller_status(folder); });
  if (evidence.controller.problem.empty()) evidence.crash = describe_crash(folder);
  return evidence;
}

}  // namespace railyard
