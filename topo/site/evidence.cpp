#include "topo/site/evidence.h"

#include <unistd.h>

#include <ctime>
#include <system_error>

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

std::optional<ControllerStatus> read_controller_status(const SlurmConf& conf) {
  std::string folder = conf.value("StateSaveLocation");
  if (folder.empty()) folder = "/var/spool";
  // Packages create the folder on other hosts too, but only a controller writes this file.
  if (access((folder + "/clustername").c_str(), F_OK) != 0) {
    throw std::system_error(errno, std::generic_category(), "the controller's state in " + folder);
  }
  return load_controller_status(controller_status_path(folder));
}

}  // namespace

Evidence gather_evidence(SiteFiles site) {
  Evidence evidence{std::time(nullptr), std::move(site)};
  observe(evidence.config, [&] { return load_config(evidence.site.railyard.path); });
  if (const auto& config = evidence.config.value) {
    evidence.prologs = doubt_prologs(evidence.site.prologs, evidence.site.slurm.path, *config);
    observe(evidence.map, [&] {
      RailMap map = load_map(config->map_path());
      const Marks marks = load_marks(site_records(*config).mark_folders());
      apply_marks(marks, map);
      drop_silenced(marks, evidence.now, map);
      return map;
    });
    observe(evidence.daemon, [&] { return load_daemon_status(config->state_dir); });
  }
  observe(evidence.slurm, ask_slurm);
  observe(evidence.controller, [&] { return read_controller_status(evidence.site.slurm); });
  return evidence;
}

}  // namespace railyard
