#include "daemon/common/map_option.h"

#include <unistd.h>

#include <cerrno>

#include "topo/base/error.h"
#include "topo/config/config.h"
#include "topo/store/map_json.h"

namespace railyard {

void MapOption::add_to(Command& command) {
  command.option("--map", given_, "The map to read (default: map.json in StateDir)")
      .value_name("MAP");
}

std::string MapOption::path() const {
  return given_ ? *given_ : load_config(config_path_beside(default_slurm_conf())).map_path();
}

RailMap MapOption::load() const {
  const std::string file = path();
  if (!given_ && access(file.c_str(), F_OK) != 0 && errno == ENOENT) {
    throw InputError(file +
                     ": no map yet; start railyardd, or make one with 'railyard discover -o MAP' "
                     "and give --map MAP");
  }
  return load_map(file);
}

}  // namespace railyard
