// The faults that a survey shows. docs/findings.md describes each kind.
#pragma once

#include <string>
#include <vector>

#include "topo/infer/survey.h"

namespace railyard::inference {

using Findings = std::vector<Finding>;

/// inactive_subnet. Returns those subnets, whose single links are then not worth a finding.
IdSet report_inactive_subnets(const Survey& survey, Findings& findings);

/// missing_leaf, missing_rail, inactive_rail and absent_node.
void report_missing_links(const Survey& survey, const IdSet& inactive, Findings& findings);

/// crossed_rails, split_node and unnamed_adapter.
void report_miscabling(const Survey& survey, Findings& findings);

/// silent_neighbor.
void report_silent_neighbors(const Survey& survey, Findings& findings);

/// slow_link. Also marks the nodes' slow ports.
void report_slow_links(Survey& survey, Findings& findings);

/// missing_switch, lost_uplinks and miscabled_uplink.
void report_uplinks(const Survey& survey, const IdSet& inactive, const RailMap* previous,
                    Findings& findings);

/// Such as "mlx5_0", or "rail 0" where the device has no name.
std::string device_label(const HostPort& port);

/// Such as "n1 mlx5_0".
std::string port_label(const Host& host, const HostPort& port);

/// Such as "leaf-1 port 7".
std::string leaf_port_label(const WiredSwitch& one, std::uint16_t port);
std::string leaf_port_label(const Wiring& wiring, const HostPort& port);

/// A finding located at this port, and at its leaf if it has one.
Finding finding_at(const Wiring& wiring, const Host& host, const HostPort& port, FindingKind kind,
                   std::string message);

/// The items with commas between them; beyond the first few, only their number.
std::string brief_list(const std::vector<std::string>& items);

}  // namespace railyard::inference
