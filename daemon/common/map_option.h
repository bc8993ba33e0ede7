// The --map option of the commands that read a map.
#pragma once

#include <optional>
#include <string>

#include "daemon/common/command.h"
#include "topo/model/rail_map.h"

namespace railyard {

/// Keep it in the options that the command's action captures.
class MapOption {
 public:
  void add_to(Command& command);
  bool is_given() const { return given_.has_value(); }
  /// The option's value, or else map.json in the StateDir of the site's railyard.conf.
  std::string path() const;
  /// Throws InputError, which says how to make a map if the site has none.
  RailMap load() const;

 private:
  std::optional<std::string> given_;
};

}  // namespace railyard
