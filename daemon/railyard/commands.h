// The subcommands of railyard, and the reading of the options that several have.
#pragma once

#include "daemon/common/command.h"
#include "topo/model/cabling.h"
#include "topo/model/map_queries.h"
#include "topo/slurm/site_records.h"
#include "topo/source/lldp/table.h"

namespace railyard {

void add_discover_command(Command& program);
void add_check_command(Command& program);
void add_diff_command(Command& program);
void add_generate_command(Command& program);
void add_show_command(Command& program);
void add_export_command(Command& program);
void add_capture_command(Command& program);
void add_place_command(Command& program);
void add_replay_command(Command& program);
/// `waiting` and `start`.
void add_waiting_commands(Command& program);
void add_inventory_command(Command& program);
void add_hints_command(Command& program);
void add_stand_in_command(Command& program);
void add_explain_command(Command& program);
void add_report_command(Command& program);
/// `mark` and `silence`.
void add_mark_commands(Command& program);
void add_impact_command(Command& program);
void add_setup_command(Command& program);
void add_doctor_command(Command& program);

/// The fabric in these dumps, or the live one if there are none. Warnings go to standard error.
Cabling read_fabric(const std::vector<std::string>& dumps);

/// The tables in that folder. Throws InputError if there are none.
std::vector<LldpTable> read_lldp_tables(const std::string& folder);

/// As read_fabric, but a site that has RoCE need not have InfiniBand: with saved tables nothing is
/// scanned, and with `has_roce` a scan may fail.
Cabling read_infiniband(const std::vector<std::string>& dumps, bool has_tables, bool has_roce);

/// A map in which the marked ports are down, with where it came from.
struct MarkedMap {
  RailMap map;
  Marks marks;
  SiteRecords records;
};

/// The --map option. Keep it in the options that the command's action captures.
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

/// A date in local time, "now", "today", "yesterday", or a time ago such as 7d. Throws InputError.
std::int64_t parse_moment(const std::string& text);

/// The nodes of a host list, each once. Throws InputError that names those that the map lacks.
std::vector<NodeId> nodes_named(const RailMap& map, const NodeIndex& index,
                                std::string_view hostlist);

/// The same, and there must be one.
std::vector<NodeId> require_nodes(const RailMap& map, std::string_view hostlist);

/// Adds --node-gpus, which leaves `target` at 0 unless it is given.
void add_node_gpus_option(Command& command, std::uint32_t& target);

void add_routing_option(Command& command, std::optional<Routing>& target);

}  // namespace railyard
