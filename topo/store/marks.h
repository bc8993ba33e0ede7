// What admins have said by hand: ports that are out of use, findings that are silenced, and what
// they have repaired.
//
// Marks are never written into map.json. Each reader lays them over the map, so that they take
// effect with no sweep. Root can write StateDir and SlurmUser can write StateSaveLocation, so each
// folder may have a copy, and the newest copy counts.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "topo/model/rail_map.h"

namespace railyard {

/// Who said so, when and why. Times are seconds since the epoch.
struct Remark {
  std::string reason;
  std::string by;
  std::int64_t at = 0;
  bool operator==(const Remark&) const = default;
};

struct PortMark {
  std::string node;
  /// As port_word gives it.
  std::string port;
  Remark remark;
  bool operator==(const PortMark&) const = default;

  /// For a port of its node.
  bool names(const RailMap& map, const RailPort& own) const;
};

struct Silence {
  /// The finding's; see id_of.
  std::string id;
  std::string kind;
  std::int64_t until = 0;
  Remark remark;
  bool operator==(const Silence&) const = default;
};

/// It starts the record of a cable or node afresh. The location fields are as in Finding.
struct Repair {
  std::string node;
  std::string hca;
  std::string switch_name;
  std::optional<std::uint16_t> port;
  /// That of the Marks which first had it.
  std::int64_t revision = 0;
  Remark remark;
  bool operator==(const Repair&) const = default;

  /// Whether `place` has each location field that this has.
  bool covers(const Finding& place) const;
};

/// A fault counts against its cable or node for so long, and so a repair is kept for as long. A
/// part that fails once a fortnight is then caught, and one that was mended unannounced is soon
/// forgiven.
inline constexpr std::int64_t kRecordSeconds = 30 * 86400;

struct Marks {
  /// Rises with each change.
  std::int64_t revision = 0;
  std::vector<PortMark> ports;
  std::vector<Silence> silences;
  std::vector<Repair> repairs;
  bool operator==(const Marks&) const = default;

  /// Null unless the finding with that id is silenced at `now`.
  const Silence* silence_of(std::string_view id, std::int64_t now) const;
};

std::string marks_path(const std::string& folder);

/// The newest of the copies. The first folder is StateDir, which is open to all; any other may be
/// closed to this user. Throws InputError for a copy that is unreadable, damaged or newer.
Marks load_marks(std::span<const std::string> folders);

/// Throws std::system_error.
void save_marks(const std::string& folder, const Marks& marks);

/// Loads, changes and saves them in each folder that this user may write, one caller at a time.
/// `change` sees the new revision.
/// Throws std::exception if no copy could be saved.
void change_marks(std::span<const std::string> folders, const std::function<void(Marks&)>& change);

/// Such as "mlx5_0" or "mlx5_0:2". A port whose HCA has no name goes by its rail's.
std::string port_word(const RailMap& map, const RailPort& port);

/// Sets each marked port to Down, and adds a finding for it, which takes over its record.
void apply_marks(const Marks& marks, RailMap& map);

/// Removes the findings that are silenced at `now`. Their ports keep their health.
void drop_silenced(const Marks& marks, std::int64_t now, RailMap& map);

}  // namespace railyard
