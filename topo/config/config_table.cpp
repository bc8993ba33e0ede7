// The keys of railyard.conf. Those that a partition or a QOS may also set are in config_place.cpp.
#include <algorithm>
#include <memory>

#include "topo/base/error.h"
#include "topo/base/hostlist.h"
#include "topo/base/size_limits.h"
#include "topo/base/strings.h"
#include "topo/config/config_keys.h"
#include "topo/hints/environment.h"

namespace railyard {
namespace {

ConfigKey hca_list_key(std::string_view name, std::vector<std::string>& target,
                       const std::shared_ptr<NameBudget>& budget) {
  const auto set = [&target, budget](std::string_view value) {
    const std::vector<std::string> entries = expand_hostlist(value);
    budget->spend(entries.size());
    for (const std::string& entry : entries) {
      const std::size_t colon = entry.find(':');
      if (colon == 0 || (colon != std::string::npos &&
                         parse_number<std::uint8_t>(entry.substr(colon + 1)).value_or(0) == 0)) {
        throw InputError("expected HCA names such as mlx5_[0-3] or mlx5_4:2, not " +
                         printable(entry));
      }
      target.push_back(entry);
    }
    for (const std::string& entry : entries) {
      if (is_device_name(entry.substr(0, entry.find(':')))) continue;
      throw UnmatchableValue(
          "no HCA can be called " + printable(entry) +
          "; give names such as mlx5_[0-3] or mlx5_4:2, which hold on all nodes");
    }
  };
  return {name, set, true};
}

Variable parse_site_variable(std::string_view text) {
  const std::size_t equals = text.find('=');
  if (equals == text.npos || !is_variable_name(trim(text.substr(0, equals)))) {
    throw InputError("expected NAME=value, such as NCCL_IB_TIMEOUT=22");
  }
  Variable variable{std::string(trim(text.substr(0, equals))),
                    std::string(trim(text.substr(equals + 1)))};
  if (variable.name.starts_with("SLURM") || variable.name.starts_with("RAILYARD_")) {
    throw InputError("expected a name that does not start with SLURM or RAILYARD_");
  }
  return variable;
}

PairingOverride parse_local_rails(std::string_view text) {
  PairingOverride line = parse_pairing_override(text, true);
  if (std::ranges::count(line.hcas, kAutomaticHca) > 0) {
    throw InputError("expected an HCA for each GPU; auto is only for GpuHcas");
  }
  return line;
}

}  // namespace

std::vector<ConfigKey> config_keys(Config& config) {
  auto& infer = config.infer;
  const auto budget = std::make_shared<NameBudget>();
  const auto ignore_nodes = [&infer, budget](std::string_view value) {
    const std::vector<std::string> nodes = expand_hostlist(value);
    budget->spend(nodes.size());
    infer.ignore_nodes.insert(infer.ignore_nodes.end(), nodes.begin(), nodes.end());
    check_node_names(nodes);
  };
  const auto ignore_switches = [&infer](std::string_view value) {
    const std::vector<std::string> names = expand_hostlist(value);
    infer.ignore_switches.insert(infer.ignore_switches.end(), names.begin(), names.end());
  };
  const auto pair_by_hand = [&infer, budget](std::string_view value) {
    infer.pairing_overrides.push_back(parse_pairing_override(value));
    budget->spend(infer.pairing_overrides.back().nodes.size());
    check_node_names(infer.pairing_overrides.back().nodes);
  };
  auto& daemon = config.daemon;
  const auto limit_key = [&daemon](std::string_view name, ErrorCounter counter) {
    return count_key(name, daemon.errors.limits[index_of(counter)], 0, 1'000'000);
  };
  auto& hints = config.hints;
  auto& probe = config.probe;
  std::vector<ConfigKey> keys{
      path_key("StateDir", config.state_dir),
      mode_key(config.mode),
      // Discovery
      hca_list_key("ComputeHcas", infer.compute_hcas, budget),
      hca_list_key("IgnoreHcas", infer.ignore_hcas, budget),
      {"IgnoreNodes", ignore_nodes, true},
      {"IgnoreSwitches", ignore_switches, true},
      {"GpuHcas", pair_by_hand, true},
      // railyardd
      seconds_key("ScanInterval", daemon.scan_interval_seconds, 1),
      seconds_key("ScanTimeout", daemon.scan_timeout_seconds, 1),
      count_key("ScanPackets", daemon.scan_packets, 1, 64),
      path_key("MKeyFile", daemon.m_key_file),
      path_key("NamesFile", daemon.names_file),
      number_key("HoldBackPercent", daemon.hold_back.percent, 0, 100),
      count_key("ConfirmScans", daemon.hold_back.confirm_scans, 1, 1000),
      count_key("FlapLimit", daemon.flaps.limit, 0, 1000),
      seconds_key("FlapWindow", daemon.flaps.window_seconds, 1),
      count_key("CounterRate", daemon.counter_rate, 0, 100'000),
      seconds_key("ErrorWindow", daemon.errors.window_seconds, 1),
      limit_key("SymbolErrorLimit", ErrorCounter::SymbolErrors),
      limit_key("LinkRecoveryLimit", ErrorCounter::LinkRecoveries),
      limit_key("LinkDownLimit", ErrorCounter::LinkDowns),
      limit_key("ReceiveErrorLimit", ErrorCounter::ReceiveErrors),
      limit_key("TransmitDiscardLimit", ErrorCounter::TransmitDiscards),
      limit_key("LinkIntegrityLimit", ErrorCounter::LinkIntegrityErrors),
      limit_key("BufferOverrunLimit", ErrorCounter::BufferOverruns),
      flag_key("CollectInventories", daemon.collect_inventories),
      seconds_key("InventoryInterval", daemon.inventory_interval_seconds, 60),
      seconds_key("LldpInterval", daemon.lldp_interval_seconds),
      path_key("LldpDir", daemon.lldp_dir),
      text_key("InventoryProgram", daemon.inventory_program),
      flag_key("PrologIsSafe", daemon.prolog_is_safe),
      path_key("MetricsFile", daemon.metrics_file),
      // History
      path_key("HistoryDir", config.history.folder),
      count_key("HistoryMegabytes", config.history.megabytes, 0, 65'536),
      // Hints
      flag_key("Hints", hints.enabled),
      {"HintVariable",
       [&hints](std::string_view text) { hints.variables.push_back(parse_site_variable(text)); },
       true},
      {"LocalRails",
       [&hints, budget](std::string_view text) {
         hints.local_rails.push_back(parse_local_rails(text));
         budget->spend(hints.local_rails.back().nodes.size());
         check_node_names(hints.local_rails.back().nodes);
       },
       true},
      path_key("NodeRoot", hints.node_root),
      path_key("NcclTopologyFile", hints.nccl_topology_file),
      path_key("LldpSocket", hints.lldp_socket),
      // The probe
      count_key("ProbeMinNodes", probe.min_nodes, 0, kMaxNodes),
      choice_key("ProbeAction", probe.action, {"warn", "requeue"}),
      count_key("ProbeMaxRequeues", probe.max_requeues, 0, 100),
      seconds_key("ProbeDeadline", probe.deadline_seconds, 1),
      number_key("ProbePeerShare", probe.slow.peer_share, 0, 1),
      number_key("ProbeLinkShare", probe.slow.link_share, 0, 1),
      text_key("ProbeProgram", probe.program),
      flag_key("Retest", probe.retest),
      seconds_key("RetestInterval", probe.retest_seconds),
      count_key("RetestMaxDrained", probe.max_drained, 0, kMaxNodes),
  };
  for (const auto& part : {config_keys(config.place), config_keys(config.policy_lines)}) {
    keys.insert(keys.end(), part.begin(), part.end());
  }
  return keys;
}

}  // namespace railyard
