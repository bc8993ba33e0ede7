// Which cables and nodes have faults that keep returning, by the log of faults.
//
// The log has only what railyardd saw for itself, so no failed job and no user's probe counts.
#pragma once

#include <cstdint>
#include <span>

#include "topo/history/fault_log.h"
#include "topo/store/marks.h"

namespace railyard {

/// So many episodes within kRecordSeconds convict. One is bad luck, and a second is often the
/// reseating that followed it.
inline constexpr std::size_t kEpisodesToConvict = 3;

/// So many cables or trays that fail together at one node, switch or NVLink domain have a cause in
/// common. Two may be one HCA or one twin cable, or chance.
inline constexpr std::size_t kLeastFailingTogether = 3;

/// Faults begin together if they begin within so long of each other. A node takes minutes to halt
/// or boot, and a round of the counters takes several sweeps.
inline constexpr std::int64_t kTogetherSeconds = 300;

/// Gives each convicted cable or node one finding with its record: that of its present fault, or
/// between episodes a recurring_fault.
///
/// An episode is an unbroken time with any fault of one cable, or of a node's NVLink or PCIe links,
/// or for which a node has dropped off the fabric under its jobs. It does not count if a repair has
/// followed its start, or if it began in maintenance, under a mark on its port, as its node, switch
/// or subnet went or came back, or together with many others. Episodes that do not convict a node's
/// cable count against the node.
void report_recurring(RailMap& map, const FaultLog& log, std::span<const Repair> repairs,
                      std::int64_t now);

/// The location fields of each cable that a finding is about, or else its own.
std::vector<Finding> locations_of(const Finding& finding);

}  // namespace railyard
