// Keeps StateDir/map.json equal to the last good map.
#pragma once

#include <optional>
#include <string>

#include "topo/base/file_stamp.h"
#include "topo/model/rail_map.h"

namespace railyard {

enum class MapChange : std::uint8_t { None, Health, Structure };

class Publisher {
 public:
  /// Starts from the map that is there, or from the spare copy if that one is damaged. With no
  /// map.json it starts afresh.
  explicit Publisher(std::string path);

  /// The last map that reached the disk, or null.
  const RailMap* current() const { return current_ ? &*current_ : nullptr; }

  /// Writes the map and logs how it differs, unless only scanned_at does: each new file makes
  /// slurmctld load it. Throws std::exception and keeps the old map when the write fails.
  MapChange publish(RailMap map);

  /// Writes the current map again if the file was removed, damaged or replaced.
  void repair();

 private:
  std::string spare_path() const { return path_ + ".spare"; }
  void write(const RailMap& map);

  std::string path_;
  std::optional<RailMap> current_;
  std::optional<FileStamp> written_;
};

}  // namespace railyard
