#include "topo/config/config.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <type_traits>
#include <utility>

#include "topo/base/file.h"
#include "topo/base/hostlist.h"
#include "topo/base/process.h"
#include "topo/base/strings.h"
#include "topo/hints/environment.h"

namespace railyard {
namespace {

using Names = std::vector<std::string>;

/// Thrown once a value has been stored, if it can never match. It goes into Config::errors.
class UnmatchableValue : public InputError {
 public:
  using InputError::InputError;
};

template <typename Number>
Number number_in(std::string_view value, Number least, Number most) {
  const std::optional<Number> number = parse_number<Number>(value);
  if (number && *number >= least && *number <= most) return *number;
  throw InputError(fmt::format("expected a {}number from {} to {}",
                               std::is_integral_v<Number> ? "whole " : "", least, most));
}

template <typename Number>
ConfigKey number_key(std::string_view name, Number& target, std::type_identity_t<Number> least,
                     std::type_identity_t<Number> most) {
  return {name, [=, &target](std::string_view value) { target = number_in(value, least, most); }};
}

/// `words` are in the order of Enum's values.
template <typename Enum>
ConfigKey choice_key(std::string_view name, Enum& target, std::vector<std::string_view> words) {
  return {name, [&target, words = std::move(words)](std::string_view value) {
            target = static_cast<Enum>(match_word(value, words));
          }};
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

/// A relative path would depend on the folder that a program runs in.
ConfigKey path_key(std::string_view name, std::string& target) {
  return {name, [&target](std::string_view value) {
            if (!value.starts_with('/')) throw InputError("expected an absolute path");
            target = value;
          }};
}

ConfigKey seconds_key(std::string_view name, std::int64_t& target, std::int64_t least = 0) {
  return {name, [&target, least](std::string_view value) {
            const std::int64_t seconds = parse_seconds(value);
            if (seconds < least) throw InputError(fmt::format("expected at least {}s", least));
            target = seconds;
          }};
}

auto find_key(std::vector<ConfigKey>& keys, std::string_view name) {
  return std::ranges::find(keys, to_lower(name),
                           [](const ConfigKey& key) { return to_lower(key.name); });
}

/// The keys that a partition or a QOS may have too.
std::vector<ConfigKey> policy_keys(Mode& mode, PlaceSettings& place) {
  std::vector<ConfigKey> keys = config_keys(place);
  keys.push_back(choice_key("Mode", mode, {kModeWords.begin(), kModeWords.end()}));
  return keys;
}

void apply_policy_line(const PolicyLine& line, JobPolicy& policy) {
  std::vector<ConfigKey> keys = policy_keys(policy.mode, policy.place);
  for (const std::string_view word : line.settings) {
    const std::size_t equals = word.find('=');
    const auto key = find_key(keys, word.substr(0, equals));
    if (equals == word.npos || key == keys.end()) {
      throw InputError(
          fmt::format("{}: expected Mode, DefaultRails, MaxWait, WaitFactor, MaxIdlePercent, "
                      "InteractiveWait, RankOrder or CommunicationShare, each at most once and as "
                      "Key=Value with no spaces",
                      printable(word)));
    }
    with_subject(key->name, [&] { key->set(word.substr(equals + 1)); });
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

void check_node_names(const Names& names) {
  for (const std::string& name : names) {
    if (name == printable(name) && name.find_first_of("/*?^=;:!|'\"") == name.npos) continue;
    throw UnmatchableValue("no node can be called " + printable(name) +
                           "; give a host list such as n[1-4],login1");
  }
}

void check_hca_names(const Names& entries) {
  for (const std::string& entry : entries) {
    const std::size_t colon = entry.find(':');
    if (colon == entry.npos) continue;
    if (colon > 0 && parse_number<std::uint8_t>(entry.substr(colon + 1)) > 0) continue;
    throw InputError("expected HCA names such as mlx5_[0-3] or mlx5_4:2, not " + printable(entry));
  }
  for (const std::string& entry : entries) {
    if (is_device_name(entry.substr(0, entry.find(':')))) continue;
    throw UnmatchableValue("no HCA can be called " + printable(entry) +
                           "; give names such as mlx5_[0-3] or mlx5_4:2, which hold on all nodes");
  }
}

/// The keys that may stand on several lines, each of which adds to a list.
std::vector<ConfigKey> list_keys(Config& config, NameBudget& budget) {
  const auto names = [&budget](Names& list, void (*check)(const Names&)) {
    return [&budget, &list, check](std::string_view value) {
      const Names more = expand_hostlist(value);
      budget.spend(more.size());
      list.insert(list.end(), more.begin(), more.end());
      check(more);
    };
  };
  const auto pairings = [&budget](std::vector<PairingOverride>& list, bool is_local_rails) {
    return [&budget, &list, is_local_rails](std::string_view value) {
      const PairingOverride& line =
          list.emplace_back(parse_pairing_override(value, is_local_rails));
      if (is_local_rails && std::ranges::count(line.hcas, kAutomaticHca) > 0) {
        throw InputError("expected an HCA for each GPU; auto is only for GpuHcas");
      }
      budget.spend(line.nodes.size());
      check_node_names(line.nodes);
    };
  };
  const auto policies = [&config](bool for_qos) {
    return [&config, for_qos](std::string_view value) {
      config.policy_lines.push_back(parse_policy_line(for_qos, value));
    };
  };
  const auto variables = [&config](std::string_view value) {
    config.hints.variables.push_back(parse_site_variable(value));
  };
  return {
      {"ComputeHcas", names(config.infer.compute_hcas, check_hca_names), true},
      {"IgnoreHcas", names(config.infer.ignore_hcas, check_hca_names), true},
      {"IgnoreNodes", names(config.infer.ignore_nodes, check_node_names), true},
      {"IgnoreSwitches", names(config.infer.ignore_switches, [](const Names&) {}), true},
      {"GpuHcas", pairings(config.infer.pairing_overrides, false), true},
      {"LocalRails", pairings(config.hints.local_rails, true), true},
      {"HintVariable", variables, true},
      {"PartitionName", policies(false), true},
      {"QOS", policies(true), true},
  };
}

std::vector<ConfigKey> site_keys(Config& config, NameBudget& budget) {
  auto& daemon = config.daemon;
  auto& hints = config.hints;
  auto& probe = config.probe;
  const auto limit_key = [&daemon](std::string_view name, ErrorCounter counter) {
    return number_key(name, daemon.errors.limits[index_of(counter)], 0, 1'000'000);
  };
  std::vector<ConfigKey> keys{
      path_key("StateDir", config.state_dir),
      // railyardd
      seconds_key("ScanInterval", daemon.scan_interval_seconds, 1),
      seconds_key("ScanTimeout", daemon.scan_timeout_seconds, 1),
      number_key("ScanPackets", daemon.scan_packets, 1, 64),
      path_key("MKeyFile", daemon.m_key_file),
      path_key("NamesFile", daemon.names_file),
      path_key("FabricProgram", daemon.fabric_program),
      path_key("FindingProgram", daemon.finding_program),
      seconds_key("FindingTimeout", daemon.finding_timeout_seconds, 1),
      number_key("HoldBackPercent", daemon.hold_back.percent, 0, 100),
      number_key("ConfirmScans", daemon.hold_back.confirm_scans, 1, 1000),
      number_key("FlapLimit", daemon.flaps.limit, 0, 1000),
      seconds_key("FlapWindow", daemon.flaps.window_seconds, 1),
      number_key("CounterRate", daemon.counter_rate, 0, 100'000),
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
      {"Routing", [&config](std::string_view value) { config.routing = parse_routing(value); }},
      // History
      path_key("HistoryDir", config.history.folder),
      number_key("HistoryMegabytes", config.history.megabytes, 0, 65'536),
      // Hints
      flag_key("Hints", hints.enabled),
      path_key("NodeRoot", hints.node_root),
      path_key("NcclTopologyFile", hints.nccl_topology_file),
      path_key("LldpSocket", hints.lldp_socket),
      // The probe
      number_key("ProbeMinNodes", probe.min_nodes, 0, kMaxNodes),
      choice_key("ProbeAction", probe.action, {"warn", "requeue"}),
      number_key("ProbeMaxRequeues", probe.max_requeues, 0, 100),
      seconds_key("ProbeDeadline", probe.deadline_seconds, 1),
      number_key("ProbePeerShare", probe.slow.peer_share, 0, 1),
      number_key("ProbeLinkShare", probe.slow.link_share, 0, 1),
      text_key("ProbeProgram", probe.program),
      flag_key("Retest", probe.retest),
      seconds_key("RetestInterval", probe.retest_seconds),
      number_key("RetestMaxDrained", probe.max_drained, 0, kMaxNodes),
  };
  for (const auto& more : {policy_keys(config.mode, config.place), list_keys(config, budget)}) {
    keys.insert(keys.end(), more.begin(), more.end());
  }
  return keys;
}

// What follows the '=': quoted text, or text up to a comment.
std::string_view value_of(std::string_view text) {
  text = trim(text);
  if (!text.starts_with('"') && !text.starts_with('\''))
    return trim(text.substr(0, text.find('#')));
  const std::size_t close = text.find(text[0], 1);
  if (close == std::string_view::npos) throw InputError("the quote is not closed");
  const std::string_view rest = trim(text.substr(close + 1));
  if (!rest.empty() && rest[0] != '#') throw InputError("text follows the closing quote");
  return text.substr(1, close - 1);
}

void apply_line(std::string_view line, std::vector<ConfigKey>& keys) {
  const std::size_t equals = line.find('=');
  if (equals == line.npos) throw InputError("expected Key=Value");
  const auto key = find_key(keys, trim(line.substr(0, equals)));
  if (key == keys.end()) throw InputError("unknown key; railyard.conf(5) lists them");
  if (!key->set) throw InputError("the key is set twice");
  key->set(value_of(line.substr(equals + 1)));
  if (!key->repeatable) key->set = nullptr;
}

// slurmd keeps the files that it fetches in SlurmdSpoolDir/conf-cache, and links /run/slurm/conf to
// that. sackd keeps them in /run/slurm/conf or /run/slurm-CLUSTER/conf.
bool is_configless_cache(std::string_view folder) {
  return folder.ends_with("/conf-cache/") || folder == "/run/slurm/conf/" ||
         (folder.starts_with("/run/slurm-") && folder.ends_with("/conf/"));
}

// The signals that Slurm knows by name.
constexpr std::pair<std::string_view, int> kSignalNames[] = {
    {"HUP", SIGHUP},   {"INT", SIGINT},   {"QUIT", SIGQUIT}, {"ABRT", SIGABRT}, {"KILL", SIGKILL},
    {"ALRM", SIGALRM}, {"TERM", SIGTERM}, {"CHLD", SIGCHLD}, {"USR1", SIGUSR1}, {"USR2", SIGUSR2},
    {"PIPE", SIGPIPE}, {"URG", SIGURG},   {"CONT", SIGCONT}, {"STOP", SIGSTOP}, {"TSTP", SIGTSTP},
    {"TTIN", SIGTTIN}, {"TTOU", SIGTTOU}, {"XCPU", SIGXCPU}};

}  // namespace

std::int64_t parse_seconds(std::string_view value) {
  constexpr std::int64_t kUnitSeconds[] = {1, 60, 3600, 86400, 604800};
  const std::size_t unit = value.empty() ? value.npos : kTimeUnits.find(value.back());
  if (unit != value.npos) value.remove_suffix(1);
  const auto count = parse_number<std::uint32_t>(trim(value));
  if (!count) throw InputError("expected a time such as 90, 90s, 10m, 2h, 1d or 1w");
  return *count * (unit == value.npos ? 1 : kUnitSeconds[unit]);
}

std::size_t match_word(std::string_view value, const std::vector<std::string_view>& words) {
  const auto word = std::find(words.begin(), words.end(), to_lower(value));
  if (word == words.end()) {
    throw InputError(fmt::format("expected one of {}", fmt::join(words, ", ")));
  }
  return word - words.begin();
}

Routing parse_routing(std::string_view value) {
  return match_word(value, {"adaptive", "static"}) == 0 ? Routing::Adaptive : Routing::Static;
}

std::vector<ConfigKey> config_keys(PlaceSettings& settings) {
  return {
      choice_key("DefaultRails", settings.default_rails, {"auto", "now", "strict", "off"}),
      seconds_key("MaxWait", settings.max_wait),
      {"WaitFactor",
       [&settings](std::string_view value) {
         settings.wait_factor = number_in<double>(value, 0, 100);
       }},
      {"MaxIdlePercent",
       [&settings](std::string_view value) {
         settings.max_idle_percent = number_in<double>(value, 0, 100);
       }},
      flag_key("InteractiveWait", settings.interactive_wait),
      flag_key("RankOrder", settings.rank_order),
      number_key("CommunicationShare", settings.communication_share, 0, 1),
  };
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

std::string default_slurm_conf() {
  if (std::string path = variable("SLURM_CONF"); !path.empty()) return path;
  // As Slurm's own commands do, where slurmd or sackd has fetched the files.
  constexpr const char* kUsual = "/etc/slurm/slurm.conf";
  constexpr const char* kFetched = "/run/slurm/conf/slurm.conf";
  return access(kUsual, F_OK) != 0 && access(kFetched, F_OK) == 0 ? kFetched : kUsual;
}

std::string config_path_beside(const std::string& slurm_conf) {
  const std::string folder = slurm_conf.substr(0, slurm_conf.rfind('/') + 1);
  const std::string beside = folder + "railyard.conf";
  const bool elsewhere = is_configless_cache(folder) && access(beside.c_str(), F_OK) != 0;
  return elsewhere ? "/etc/slurm/railyard.conf" : beside;
}

Config parse_config(std::string_view text, const std::string& origin) {
  Config config;
  NameBudget budget;
  std::vector<ConfigKey> keys = site_keys(config, budget);
  for (std::size_t number = 1; !text.empty(); ++number) {
    const std::string_view line = trim(take_line(text));
    if (line.empty() || line[0] == '#') continue;
    const auto located = [&](const InputError& error) {
      return fmt::format("{}:{}: '{}': {}", origin, number, printable(line.substr(0, 80)),
                         error.what());
    };
    try {
      apply_line(line, keys);
    } catch (const UnmatchableValue& error) {
      config.errors.push_back(located(error));
    } catch (const InputError& error) {
      throw InputError(located(error));
    }
  }
  return config;
}

Config load_config(const std::string& path) {
  if (access(path.c_str(), F_OK) != 0 && errno == ENOENT) return {};
  constexpr std::size_t kMaxConfigBytes = std::size_t{1} << 24;
  return parse_config(read_typed_file(path, kMaxConfigBytes), path);
}

Config load_site_config() { return load_config(config_path_beside(default_slurm_conf())); }

std::optional<JobSignal> parse_job_signal(std::string_view text) {
  std::string word = to_lower(text);
  JobSignal signal{.to_batch_shell = word.starts_with("b:")};
  if (signal.to_batch_shell) word.erase(0, 2);
  signal.number = parse_number<int>(word).value_or(0);
  if (word.starts_with("sig")) word.erase(0, 3);
  for (const auto& [name, number] : kSignalNames) {
    if (word == to_lower(name)) signal.number = number;
  }
  if (signal.number < 1 || signal.number >= NSIG) return std::nullopt;
  return signal;
}

std::string to_string(const JobSignal& signal) {
  std::string word = std::to_string(signal.number);
  for (const auto& [name, number] : kSignalNames) {
    if (number == signal.number) word = name;
  }
  return signal.to_batch_shell ? "B:" + word : word;
}

}  // namespace railyard
