// The subcommands of railyard, and the reading of the options that several have.
#pragma once

#include "daemon/common/command.h"
#include "topo/model/cabling.h"
#include "topo/model/rail_map.h"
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

/// A date in local time, "now", "today", "yesterday", or a time ago such as 7d. Throws InputError
/// that names `option`.
std::int64_t parse_moment(const std::string& option, const std::string& text, std::int64_t now);

/// Adds --node-gpus, which leaves `target` at 0 unless it is given.
void add_node_gpus_option(Command& command, std::uint32_t& target);

/// Adds --routing, whose word routing_named reads. That gives nothing unless the option was given.
void add_routing_option(Command& command, std::string& target);
std::optional<Routing> routing_named(const std::string& word);

}  // namespace railyard
