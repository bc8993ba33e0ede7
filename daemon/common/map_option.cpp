#include "daemon/common/map_option.h"

#include <unistd.h>

#include <cerrno>
#include <ctime>
#include <filesystem>

#include "topo/base/error.h"
#include "topo/base/file.h"
#include "topo/config/config.h"
#include "topo/model/map_queries.h"
#include "topo/store/map_json.h"
#include "topo/store/status.h"

namespace railyard {

void MapOption::add_to(Command& command) {
  command.option("--map MAP", given_, "The map to read (default: map.json in StateDir)");
}

std::string MapOption::path() const {
  return given_ ? *given_ : load_config(config_path_beside(default_slurm_conf())).map_path();
}

SiteRecords MapOption::records() const {
  const std::string config_path = config_path_beside(default_slurm_conf());
  if (!given_) return site_records(load_config(config_path));
  const std::string folder = std::filesystem::absolute(*given_).parent_path();
  Config config;
  try {
    config = load_config(config_path);
  } catch (const InputError&) {
    // A map that is named needs no railyard.conf.
  }
  SiteRecords site = site_records(config);
  std::error_code unknown;
  if (std::filesystem::equivalent(*given_, config.map_path(), unknown)) return site;
  return {.state_dir = *given_ == "-" ? "" : folder, .slurm_uid = site.slurm_uid};
}

RailMap MapOption::load_scanned() const {
  const std::string file = path();
  if (!given_ && access(file.c_str(), F_OK) != 0 && errno == ENOENT) {
    throw InputError(file +
                     ": no map yet; start railyardd, or make one with 'railyard discover -o MAP' "
                     "and give --map MAP");
  }
  return load_map(file);
}

MarkedMap MapOption::with_marks(RailMap map) const {
  MarkedMap site{.map = std::move(map), .records = records()};
  try {
    site.marks = load_marks(site.records.mark_folders());
  } catch (const InputError& error) {
    print_warning(std::string("marks and silences are left out: ") + error.what());
  }
  apply_marks(site.marks, site.map);
  return site;
}

RailMap MapOption::load_for_placement() const {
  RailMap map = load_scanned();
  const std::string folder = records().state_dir;
  if (!folder.empty() &&
      std::time(nullptr) > fresh_until(load_daemon_status(folder), stamp_of(path()).modified_at)) {
    print_warning("the map is stale, so its faults do not count");
    forget_faults(map);
  }
  return with_marks(std::move(map)).map;
}

RailMap MapOption::load() const {
  MarkedMap site = load_marked();
  drop_silenced(site.marks, std::time(nullptr), site.map);
  return std::move(site.map);
}

}  // namespace railyard
