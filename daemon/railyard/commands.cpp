#include "daemon/railyard/commands.h"

#include <fmt/core.h>
#include <unistd.h>

#include <cerrno>
#include <ctime>
#include <filesystem>

#include "topo/base/error.h"
#include "topo/base/file.h"
#include "topo/base/hostlist.h"
#include "topo/base/strings.h"
#include "topo/config/config.h"
#include "topo/model/map_queries.h"
#include "topo/store/map_json.h"
#include "topo/store/status.h"
#include "topo/table/values.h"

namespace railyard {
namespace {

std::int64_t from_local(std::tm parts) {
  parts.tm_isdst = -1;
  return std::mktime(&parts);
}

}  // namespace

void MapOption::add_to(Command& command) {
  command.option("--map MAP", given_, "The map to read (default: map.json in StateDir)");
}

std::string MapOption::path() const { return given_ ? *given_ : load_site_config().map_path(); }

SiteRecords MapOption::records() const {
  if (!given_) return site_records(load_site_config());
  const std::string folder = std::filesystem::absolute(*given_).parent_path();
  Config config;
  try {
    config = load_site_config();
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

std::int64_t parse_moment(const std::string& text) {
  const std::int64_t now = std::time(nullptr);
  const std::string word = to_lower(trim(text));
  if (word == "now") return now;
  std::tm parts{};
  if (word == "today" || word == "yesterday") {
    localtime_r(&now, &parts);
    parts.tm_hour = parts.tm_min = parts.tm_sec = 0;
    parts.tm_mday -= word == "today" ? 0 : 1;
    return from_local(parts);
  }
  if (word.size() > 1 && word.find_first_not_of("0123456789") == word.size() - 1 &&
      kTimeUnits.find(word.back()) != std::string_view::npos) {
    return std::max<std::int64_t>(now - parse_seconds(word), 0);
  }
  const std::optional<Date> day_first = parse_date(word, DateOrder::DayFirst);
  const std::optional<Date> month_first = parse_date(word, DateOrder::MonthFirst);
  const std::optional<Date> date = day_first ? day_first : month_first;
  if (!date || (month_first && month_first != date)) {
    throw InputError(fmt::format(
        "'{}' {}; give such as 2026-03-01, 2026-03-01T08:00, yesterday, or 12h for 12 hours ago",
        printable(text), date ? "could have the day or the month first" : "is not a time"));
  }
  const auto seconds = static_cast<std::time_t>(date->seconds);
  return date->has_zone ? seconds : from_local(*gmtime_r(&seconds, &parts));
}

std::vector<NodeId> nodes_named(const RailMap& map, const NodeIndex& index,
                                std::string_view hostlist) {
  std::vector<NodeId> nodes;
  std::vector<bool> taken(map.nodes.size());
  std::vector<std::string> unknown;
  for (std::string& name : expand_hostlist(hostlist)) {
    const std::optional<NodeId> id = index.find(name);
    if (!id) {
      unknown.push_back(std::move(name));
    } else if (!taken[index_of(*id)]) {
      taken[index_of(*id)] = true;
      nodes.push_back(*id);
    }
  }
  if (!unknown.empty()) {
    throw InputError("not in the map: " + printable(compress_hostlist(unknown).substr(0, 200)) +
                     why_left_out(map, unknown.front()) + "; 'railyard show' lists its nodes");
  }
  return nodes;
}

std::vector<NodeId> require_nodes(const RailMap& map, std::string_view hostlist) {
  std::vector<NodeId> nodes = nodes_named(map, NodeIndex(map), hostlist);
  if (nodes.empty()) throw InputError("the host list names no node");
  return nodes;
}

void add_node_gpus_option(Command& command, std::uint32_t& target) {
  command.option("--node-gpus", target, "GPUs in each node (default: as the inventories say, or 8)")
      .range(1, kMaxGpusPerNode);
}

void add_routing_option(Command& command, std::optional<Routing>& target) {
  command
      .parsed("--routing", target, parse_routing, "In place of what railyard.conf or the map says")
      .one_of({"adaptive", "static"});
}

}  // namespace railyard
