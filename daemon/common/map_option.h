// The --map option of the commands that read a map.
#pragma once

#include <optional>
#include <string>

#include "daemon/common/command.h"
#include "topo/model/rail_map.h"
#include "topo/slurm/site_records.h"

namespace railyard {

/// A map in which the marked ports are down, with where it came from.
struct MarkedMap {
  RailMap map;
  Marks marks;
  SiteRecords records;
};

/// Keep it in the options that the command's action captures.
class MapOption {
 public:
  MapOption() = default;
  explicit MapOption(std::string path) : given_(std::move(path)) {}
  void add_to(Command& command);
  bool is_given() const { return given_.has_value(); }
  /// The option's value, or else map.json in the StateDir of the site's railyard.conf.
  std::string path() const;
  /// The site's, if the map is in its StateDir. Any other map has only the files beside it.
  SiteRecords records() const;
  /// Throws InputError, which says how to make a map if the site has none. Marks that cannot be
  /// read give a warning.
  MarkedMap load_marked() const { return with_marks(load_scanned()); }
  /// As the controller has it: without its faults, if it is stale.
  RailMap load_for_placement() const;
  /// The same map without its silenced findings.
  RailMap load() const;

 private:
  RailMap load_scanned() const;
  MarkedMap with_marks(RailMap map) const;

  std::optional<std::string> given_;
};

}  // namespace railyard
