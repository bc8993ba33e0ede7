#include "topo/model/finding.h"

#include <algorithm>
#include <iterator>

#include "topo/model/ids.h"

namespace railyard {
namespace {

constexpr FindingFacts kFindingFacts[] = {
    {FindingKind::MissingRail, "missing_rail", FindingSeverity::Fault, Health::Down,
     "Reseat or replace the cable, then the HCA."},
    {FindingKind::InactiveRail, "inactive_rail", FindingSeverity::Fault, Health::Down,
     "Look in the subnet manager's log, then reset the port."},
    {FindingKind::AbsentNode, "absent_node", FindingSeverity::Fault, Health::Down,
     "Check the node's power and cables, or list it in IgnoreNodes."},
    {FindingKind::SlowLink, "slow_link", FindingSeverity::Fault, Health::Slow,
     "Reseat or replace the cable, then reset the port."},
    {FindingKind::MissingLeaf, "missing_leaf", FindingSeverity::Critical, Health::Down,
     "Check the switch's power and uplinks."},
    {FindingKind::LostUplinks, "lost_uplinks", FindingSeverity::Fault, Health::Ok,
     "Reseat or replace the cables."},
    {FindingKind::MissingSwitch, "missing_switch", FindingSeverity::Critical, Health::Ok,
     "Check the switch's power."},
    {FindingKind::MissingSubnet, "missing_subnet", FindingSeverity::Critical, Health::Ok,
     "Check the scanning host's link to that subnet."},
    {FindingKind::InactiveSubnet, "inactive_subnet", FindingSeverity::Critical, Health::Down,
     "Start its subnet manager."},
    {FindingKind::CrossedRails, "crossed_rails", FindingSeverity::Fault, Health::Ok,
     "Move the cables as the message says."},
    {FindingKind::SplitNode, "split_node", FindingSeverity::Fault, Health::Ok,
     "Move the cable as the message says."},
    {FindingKind::MiscabledUplink, "miscabled_uplink", FindingSeverity::Fault, Health::Ok,
     "Move the cable to one of the leaf's own spines."},
    {FindingKind::UnnamedAdapter, "unnamed_adapter", FindingSeverity::Note, Health::Ok,
     "Collect the node's inventory, or start rdma-ndd after its host name is set."},
    {FindingKind::ExtraPort, "extra_port", FindingSeverity::Note, Health::Ok,
     "Unplug the port, or list it in IgnoreHcas."},
    {FindingKind::DeadEndSubnet, "dead_end_subnet", FindingSeverity::Note, Health::Ok,
     "Cable the switch to the rest of the fabric, or list the ports in IgnoreHcas."},
    {FindingKind::SilentNeighbor, "silent_neighbor", FindingSeverity::Note, Health::Ok,
     "Start lldpd on the node, and turn LLDP on at the switch's port."},
    {FindingKind::LinkErrors, "link_errors", FindingSeverity::Fault, Health::Errors,
     "Clean, reseat or replace the cable."},
    {FindingKind::SaturatedCounter, "saturated_counter", FindingSeverity::Note, Health::Ok,
     "Reset the counter at both ends with perfquery -R."},
    {FindingKind::TransmitDiscards, "transmit_discards", FindingSeverity::Note, Health::Ok,
     "Look for congestion, or for traffic to a port that is down."},
    {FindingKind::FlappingLink, "flapping_link", FindingSeverity::Fault, Health::Down,
     "Reseat or replace the cable."},
    {FindingKind::GpuFarFromHca, "gpu_far_from_hca", FindingSeverity::Note, Health::Ok,
     "Seat the HCAs beside their GPUs, or on a VM set NcclTopologyFile."},
    {FindingKind::OddPairing, "odd_pairing", FindingSeverity::Fault, Health::Ok,
     "Compare the node's slots and its topology file with its peers'."},
    {FindingKind::PcieLinkDegraded, "pcie_link_degraded", FindingSeverity::Fault, Health::Ok,
     "Reseat the card, and check its slot and the BIOS settings."},
    {FindingKind::AcsRedirect, "acs_redirect", FindingSeverity::Fault, Health::Ok,
     "Turn ACS off on those PCIe switch ports."},
    {FindingKind::NoGpuDirect, "no_gpu_direct", FindingSeverity::Fault, Health::Ok,
     "Load nvidia-peermem, or use NVIDIA's open kernel module on Linux 5.12 or later."},
    {FindingKind::BadPairingOverride, "bad_pairing_override", FindingSeverity::Fault, Health::Ok,
     "Correct the GpuHcas line in railyard.conf."},
    {FindingKind::NvlinkDegraded, "nvlink_degraded", FindingSeverity::Fault, Health::Slow,
     "Look for inactive links with nvidia-smi nvlink -s, then reseat the tray."},
    {FindingKind::NvlinkUnhealthy, "nvlink_unhealthy", FindingSeverity::Fault, Health::Dead,
     "Look in the fabric manager's log, then reset the GPUs."},
    {FindingKind::NvlinkUnregistered, "nvlink_unregistered", FindingSeverity::Fault, Health::Down,
     "Check that the fabric manager runs, then reset the GPUs."},
    {FindingKind::NvlinkGpusDisagree, "nvlink_gpus_disagree", FindingSeverity::Fault, Health::Down,
     "Put all of the node's GPUs in one NVLink partition, then reset them."},
    {FindingKind::NvlinkLeftDomain, "nvlink_left_domain", FindingSeverity::Fault, Health::Errors,
     "Add the tray to its rack's NVLink partition, then reset its GPUs."},
    {FindingKind::ProbeSlow, "probe_slow", FindingSeverity::Fault, Health::Slow,
     "Check the HCA's PCIe link and firmware, then the cable."},
    {FindingKind::ProbeDead, "probe_dead", FindingSeverity::Fault, Health::Dead,
     "Restart the HCA's driver; if that does not help, replace the cable, then the HCA."},
    {FindingKind::ProbeDown, "probe_down", FindingSeverity::Fault, Health::Down,
     "Check the cable, the driver and the subnet manager."},
    {FindingKind::MarkedPort, "marked_port", FindingSeverity::Fault, Health::Down,
     "Repair the port, then put it back with railyard mark --clear."},
    {FindingKind::RecurringFault, "recurring_fault", FindingSeverity::Fault, Health::Ok,
     "Replace the part, then say so with railyard repaired."},
    {FindingKind::Unknown, "unknown", FindingSeverity::Fault, Health::Ok,
     "A newer Railyard made this finding; follow its message."},
};

constexpr bool has_a_row_for_each_kind() {
  for (std::size_t i = 0; i < std::size(kFindingFacts); ++i) {
    if (index_of(kFindingFacts[i].kind) != i) return false;
  }
  return std::size(kFindingFacts) == index_of(FindingKind::Unknown) + 1;
}
static_assert(has_a_row_for_each_kind());

}  // namespace

const FindingFacts& facts_of(FindingKind kind) { return kFindingFacts[index_of(kind)]; }

std::string to_string(FindingKind kind) { return std::string(facts_of(kind).name); }

FindingKind finding_kind_named(std::string_view name) {
  const auto* found = std::ranges::find(kFindingFacts, name, &FindingFacts::name);
  return found == std::end(kFindingFacts) ? FindingKind::Unknown : found->kind;
}

}  // namespace railyard
