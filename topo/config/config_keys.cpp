#include "topo/config/config_keys.h"

#include <fmt/core.h>
#include <fmt/format.h>

#include <algorithm>
#include <memory>

#include "topo/base/hostlist.h"
#include "topo/base/strings.h"
#include "topo/hints/environment.h"

namespace railyard {
namespace {

template <typename Number>
ConfigKey bounded_key(std::string_view name, Number& target, Number least, Number most,
                      std::string_view kind) {
  return {name, [&target, least, most, kind](std::string_view value) {
            const auto number = parse_number<Number>(value);
            const bool in_range = number && *number >= least && *number <= most;
            if (!in_range)
              throw InputError(fmt::format("expected {} from {} to {}", kind, least, most));
            target = *number;
          }};
}

}  // namespace

std::int64_t parse_seconds(std::string_view value) {
  constexpr std::int64_t kUnitSeconds[] = {1, 60, 3600, 86400, 604800};
  const std::size_t unit = value.empty() ? value.npos : kTimeUnits.find(value.back());
  if (unit != value.npos) value.remove_suffix(1);
  const auto count = parse_number<std::uint32_t>(trim(value));
  if (!count) throw InputError("expected a time such as 90, 90s, 10m, 2h, 1d or 1w");
  return *count * (unit == value.npos ? 1 : kUnitSeconds[unit]);
}

void check_node_names(const std::vector<std::string>& names) {
  for (const std::string& name : names) {
    if (name == printable(name) && name.find_first_of("/*?^=;:!|'\"") == name.npos) continue;
    throw UnmatchableValue("no node can be called " + printable(name) +
                           "; give a host list such as n[1-4],login1");
  }
}

std::size_t match_word(std::string_view value, const std::vector<std::string_view>& words) {
  const auto word = std::find(words.begin(), words.end(), to_lower(value));
  if (word == words.end()) {
    throw InputError(fmt::format("expected one of {}", fmt::join(words, ", ")));
  }
  return word - words.begin();
}

ConfigKey flag_key(std::string_view name, bool& target) {
  return {
      name, [&target](std::string_view value) {
        target = match_word(value, {"yes", "no", "on", "off", "true", "false", "1", "0"}) % 2 == 0;
      }};
}

ConfigKey text_key(std::string_view name, std::string& target) {
  return {name, [&target](std::string_view value) { target = value; }};
}

ConfigKey path_key(std::string_view name, std::string& target) {
  return {name, [&target](std::string_view value) {
            if (!value.starts_with('/')) throw InputError("expected an absolute path");
            target = value;
          }};
}

ConfigKey count_key(std::string_view name, std::uint32_t& target, std::uint32_t least,
                    std::uint32_t most) {
  return bounded_key(name, target, least, most, "a whole number");
}

ConfigKey number_key(std::string_view name, double& target, double least, double most) {
  return bounded_key(name, target, least, most, "a number");
}

ConfigKey seconds_key(std::string_view name, std::int64_t& target, std::int64_t least) {
  return {name, [&target, least](std::string_view value) {
            const std::int64_t seconds = parse_seconds(value);
            if (seconds < least) throw InputError(fmt::format("expected at least {}s", least));
            target = seconds;
          }};
}

namespace {

void apply_policy_line(const PolicyLine& line, JobPolicy& policy) {
  std::vector<ConfigKey> keys = config_keys(policy.place);
  keys.push_back(mode_key(policy.mode));
  for (const std::string_view word : line.settings) {
    const std::size_t equals = word.find('=');
    const auto key = std::ranges::find(keys, to_lower(word.substr(0, equals)),
                                       [](const ConfigKey& each) { return to_lower(each.name); });
    if (equals == word.npos || key == keys.end()) {
      throw InputError(
          fmt::format("{}: expected Mode, DefaultRails, MaxWait, WaitFactor, MaxIdlePercent, "
                      "InteractiveWait, RankOrder or CommunicationShare, each at most once and as "
                      "Key=Value with no spaces",
                      printable(word)));
    }
    try {
      key->set(word.substr(equals + 1));
    } catch (const InputError& error) {
      throw InputError(fmt::format("{}: {}", key->name, error.what()));
    }
    keys.erase(key);
  }
}

PolicyLine parse_policy_line(bool for_qos, std::string_view text) {
  const std::vector<std::string_view> words = split(text, " \t");
  if (words.size() < 2 || words[0].find('=') != text.npos) {
    throw InputError("expected names and then settings, such as debug,short MaxWait=0");
  }
  PolicyLine line{.for_qos = for_qos, .settings = {words.begin() + 1, words.end()}};
  // Slurm keeps the names of QOS in lower case.
  for (const std::string_view name : split(words[0], ",")) {
    line.names.push_back(for_qos ? to_lower(name) : std::string(name));
  }
  JobPolicy checked;
  apply_policy_line(line, checked);
  return line;
}

}  // namespace

ConfigKey mode_key(Mode& target) { return choice_key("Mode", target, {"on", "shadow", "off"}); }

std::vector<ConfigKey> config_keys(std::vector<PolicyLine>& lines) {
  const auto adder = [&lines](bool for_qos) {
    return [&lines, for_qos](std::string_view text) {
      lines.push_back(parse_policy_line(for_qos, text));
    };
  };
  return {{"PartitionName", adder(false), true}, {"QOS", adder(true), true}};
}

JobPolicy Config::policy_for(std::string_view partition, std::string_view qos) const {
  JobPolicy policy{mode, place};
  for (const bool for_qos : {false, true}) {
    for (const PolicyLine& line : policy_lines) {
      if (line.for_qos == for_qos &&
          std::ranges::count(line.names, for_qos ? qos : partition) > 0) {
        apply_policy_line(line, policy);
      }
    }
  }
  return policy;
}

bool Config::off_for_all() const {
  return mode == Mode::Off && std::ranges::all_of(policy_lines, [](const PolicyLine& line) {
           JobPolicy policy{Mode::Off};
           apply_policy_line(line, policy);
           return policy.mode == Mode::Off;
         });
}

std::vector<ConfigKey> config_keys(PlaceSettings& settings) {
  return {
      choice_key("DefaultRails", settings.default_rails, {"auto", "now", "strict", "off"}),
      seconds_key("MaxWait", settings.max_wait),
      number_key("WaitFactor", settings.wait_factor, 0, 100),
      {"MaxIdlePercent",
       [&settings](std::string_view value) {
         double percent = 0;
         number_key("", percent, 0, 100).set(value);
         settings.max_idle_percent = percent;
       }},
      flag_key("InteractiveWait", settings.interactive_wait),
      flag_key("RankOrder", settings.rank_order),
      number_key("CommunicationShare", settings.communication_share, 0, 1),
  };
}

// The keys that only the site may set. Those of a partition or a QOS are above.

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
