#include "topo/sweep/publisher.h"

#include <fmt/core.h>

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "topo/base/file.h"
#include "topo/infer/diff.h"
#include "topo/store/map_json.h"
#include "topo/sweep/log.h"

namespace railyard {
namespace {

// A hall that loses power must not flood the log.
void log_some(Severity severity, const std::vector<std::string>& lines) {
  constexpr std::size_t kMostLines = 20;
  for (std::size_t i = 0; i < std::min(lines.size(), kMostLines); ++i) log_line(severity, lines[i]);
  if (lines.size() > kMostLines) {
    log_line(severity, fmt::format("and {} more", lines.size() - kMostLines));
  }
}

// Those of `map` that `other` lacks.
std::vector<std::string> findings_only_in(const RailMap& map, const RailMap& other,
                                          std::string_view prefix) {
  std::unordered_set<std::string_view> known;
  for (const Finding& finding : other.findings) known.insert(finding.message);
  std::vector<std::string> lines;
  for (const Finding& finding : map.findings) {
    if (known.contains(finding.message)) continue;
    lines.push_back(fmt::format("{}{}: {}", prefix, to_string(finding.kind), finding.message));
  }
  return lines;
}

bool log_structural_changes(const RailMap& before, const RailMap& after) {
  std::vector<std::string> lines;
  for (const Change& change : diff_maps(before, after)) {
    if (change.structural) lines.push_back(fmt::format("{}: {}", change.kind, change.message));
  }
  if (lines.empty()) return false;
  log_line(Severity::Warning,
           "the structure has changed, and Slurm's topology.conf is left as it is; "
           "'railyard doctor' says whether it needs a new one");
  log_some(Severity::Warning, lines);
  return true;
}

}  // namespace

Publisher::Publisher(std::string path) : path_(std::move(path)) {
  const FileStamp found = stamp_of(path_);
  if (!found.exists()) return;
  try {
    current_ = load_map(path_);
    written_ = found;
    return;
  } catch (const std::exception& error) {
    log_line(Severity::Warning, error.what());
  }
  try {
    current_ = load_map(spare_path());
    log_line(Severity::Info, fmt::format("starting from {}", spare_path()));
  } catch (const std::exception&) {
    log_line(Severity::Warning, "there is no usable earlier map, so groups may get new names");
  }
}

void Publisher::write(const RailMap& map) {
  save_map(path_, map);
  written_ = stamp_of(path_);
  try {
    write_file_atomically(spare_path(), read_text_file(path_));
  } catch (const std::exception& error) {
    log_line(Severity::Warning, fmt::format("cannot keep a spare map: {}", error.what()));
  }
}

MapChange Publisher::publish(RailMap map) {
  if (current_) {
    const std::int64_t scanned_at = std::exchange(map.scanned_at, current_->scanned_at);
    if (map == *current_) {
      repair();
      return MapChange::None;
    }
    map.scanned_at = scanned_at;
  }
  write(map);
  log_line(Severity::Info,
           fmt::format("published {}: {} nodes, {} rails, {} groups, {} findings", path_,
                       map.nodes.size(), map.rails.size(), map.groups.size(), map.findings.size()));
  const RailMap none;
  const RailMap& before = current_ ? *current_ : none;
  log_some(Severity::Warning, findings_only_in(map, before, ""));
  log_some(Severity::Info, findings_only_in(before, map, "cleared "));
  const bool structural = current_ && log_structural_changes(before, map);
  current_ = std::move(map);
  return structural ? MapChange::Structure : MapChange::Health;
}

void Publisher::repair() {
  if (!current_ || (written_ && stamp_of(path_) == written_)) return;
  write(*current_);
  log_line(Severity::Warning, fmt::format("{} was removed or altered, and is now restored", path_));
}

}  // namespace railyard
