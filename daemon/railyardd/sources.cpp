#include "daemon/railyardd/sources.h"

#include <fmt/core.h>

#include <ctime>
#include <filesystem>
#include <unordered_map>

#include "topo/base/hostlist.h"
#include "topo/infer/affinity.h"
#include "topo/model/map_queries.h"
#include "topo/source/ib/scan.h"
#include "topo/source/listing/listing.h"
#include "topo/store/inventory_json.h"

namespace railyard {
namespace {

constexpr std::size_t kNodesPerStep = 256;
constexpr std::chrono::seconds kStepDeadline{120};
// No further step starts after this, so that sweeps go on while a large site is first collected.
constexpr std::chrono::seconds kCollectionBudget{30};
// Each attempt runs the site's prolog, so even a success is not repeated sooner, but on RoCE.
constexpr std::int64_t kLeastRetrySeconds = 300;

constexpr std::uint16_t kLastUnicastLid = 0xbfff;

std::string inventory_path(const Config& config, const std::string& node) {
  return fmt::format("{}/{}.json", config.inventory_dir(), node);
}

// A node whose driver is not loaded yet reports no HCA at all, which says nothing of its cabling.
bool would_lose_hcas(const Config& config, const Inventory& fresh) try {
  return fresh.hcas.empty() && !load_inventory(inventory_path(config, fresh.node)).hcas.empty();
} catch (const InputError&) {
  return false;
}

// Returns the nodes that failed.
std::unordered_set<std::string> collect_batch(const Config& config,
                                              std::span<const std::string> nodes) {
  std::vector<std::string> srun = srun_without_job(nodes);
  srun.emplace_back("--mpi=none");
  const StepResult step = run_step(
      std::move(srun), {config.daemon.inventory_program, "inventory", "--json"}, kStepDeadline);
  const std::map<std::string, Inventory> answers = parse_task_inventories(step.outputs, nodes);
  std::unordered_set<std::string> failed;
  std::map<std::string, std::vector<std::string>> by_cause;
  for (const std::string& node : nodes) {
    try {
      const auto answer = answers.find(node);
      if (answer == answers.end()) {
        throw std::runtime_error(step.trouble.value_or("the output is not an inventory"));
      }
      if (would_lose_hcas(config, answer->second)) throw std::runtime_error("no HCA is reported");
      save_inventory(config.inventory_dir(), answer->second);
    } catch (const std::exception& error) {
      failed.insert(node);
      by_cause[error.what()].push_back(node);
    }
  }
  for (const auto& [cause, names] : by_cause) {
    log_line(Severity::Warning,
             fmt::format("cannot collect the inventory of {}, so any old one stays: {:.300}",
                         compress_hostlist(names), cause));
  }
  if (failed.size() < nodes.size()) {
    log_line(Severity::Info, fmt::format("collected {} inventories", nodes.size() - failed.size()));
  }
  return failed;
}

}  // namespace

std::size_t InventoryCollector::collect(const Config& config, std::span<const SlurmNode> nodes,
                                        std::span<const Inventory> stored,
                                        const std::unordered_set<std::string>& on_roce,
                                        std::int64_t now) {
  const std::int64_t longest = config.daemon.inventory_interval_seconds;
  const std::int64_t for_roce = std::exchange(refresh_roce_, false)
                                    ? 0
                                    : std::min(longest, config.daemon.lldp_interval_seconds);
  std::unordered_set<std::string_view> sick;
  for (const Inventory& each : stored) {
    if (each.nvlink.state > NvlinkState::Sound) sick.insert(each.node);
  }
  std::multimap<std::int64_t, std::string> by_age;
  for (const SlurmNode& node : nodes) {
    const Attempt& last = attempts_[node.name];
    const bool roce = on_roce.contains(node.name);
    if (!node.responding || (last.not_before > now && (last.failures > 0 || !roce))) continue;
    std::int64_t interval = roce ? for_roce : longest;
    if (sick.contains(node.name)) interval = std::min(interval, kLeastRetrySeconds);
    const FileStamp file = stamp_of(inventory_path(config, node.name));
    const std::int64_t stale_at = std::max(now - interval, node.fields.time("SlurmdStartTime") - 1);
    if (!file.exists() || file.modified_at <= stale_at) by_age.emplace(file.modified_at, node.name);
  }
  const auto end = std::chrono::steady_clock::now() + kCollectionBudget;
  std::size_t failures = 0;
  for (auto due = by_age.begin(); due != by_age.end() && std::chrono::steady_clock::now() < end;) {
    std::vector<std::string> batch;
    for (; due != by_age.end() && batch.size() < kNodesPerStep; ++due) batch.push_back(due->second);
    const std::unordered_set<std::string> failed = collect_batch(config, batch);
    failures += failed.size();
    for (const std::string& node : batch) {
      Attempt& attempt = attempts_[node];
      if (!failed.contains(node)) attempt.failures = 0;
      attempt.not_before = now + std::min(kLeastRetrySeconds << attempt.failures, longest);
      if (failed.contains(node)) attempt.failures = std::min(attempt.failures + 1, 16U);
    }
  }
  return failures;
}

std::map<std::string, Inventory> parse_task_inventories(const TaskOutputs& outputs,
                                                        std::span<const std::string> asked) {
  std::map<std::string, Inventory> inventories;
  std::vector<std::string> claimed_twice;
  for (const auto& [task, text] : outputs) {
    try {
      const Inventory inventory = parse_inventory(text, "srun");
      if (std::ranges::find(asked, inventory.node) == asked.end()) continue;
      if (!inventories.emplace(inventory.node, inventory).second) {
        claimed_twice.push_back(inventory.node);
      }
    } catch (const InputError&) {
      // The caller reports each node that is left without an inventory.
      continue;
    }
  }
  for (const std::string& node : claimed_twice) inventories.erase(node);
  return inventories;
}

Listing run_fabric_program(const std::string& program, std::chrono::seconds deadline) {
  ProcessResult result = run_site_program(program, "", deadline);
  if (result.timed_out) {
    throw std::runtime_error(fmt::format("{} has not finished within the ScanTimeout of {} s",
                                         program, deadline.count()));
  }
  if (result.status != 0) {
    const std::vector<std::string_view> said = split(result.errors, "\n");
    throw std::runtime_error(fmt::format("{} has failed with status {}{}{:.300}", program,
                                         result.status, said.empty() ? "" : ": ",
                                         printable(said.empty() ? "" : said.back())));
  }
  const std::string origin = "the output of " + program;
  std::string text;
  try {
    text = plain_lines(decode_text(std::move(result.output)));
  } catch (const InputError& error) {
    throw InputError(origin + ": " + error.what());
  }
  Listing listing = parse_listing(text, origin);
  // Half a row may still read as a whole one. JSON shows its own end.
  if (!text.ends_with('\n') && !text.starts_with('[')) {
    throw InputError(origin + " stops in the middle of a line; end each line with a newline");
  }
  return listing;
}

std::unordered_set<std::string> nodes_on_roce(std::span<const Inventory> inventories,
                                              const RailMap* map, const InferSettings& settings) {
  std::unordered_set<std::string> nodes;
  if (map != nullptr) {
    for (const Node& node : map->nodes) {
      const Fabric& fabric = fabric_of(*map, node);
      if (fabric.ethernet || fabric.source != Source::Scan) nodes.insert(node.name);
    }
  }
  const bool expects_lldpd = map == nullptr || !nodes.empty();
  for (const Inventory& inventory : inventories) {
    if (nodes.contains(inventory.node) || !has_ethernet_links(inventory)) continue;
    if (map == nullptr || ((expects_lldpd || inventory.lldp_problem.empty()) &&
                           computes_on_ethernet(inventory, settings))) {
      nodes.insert(inventory.node);
    }
  }
  return nodes;
}

void record_inventory_counters(std::span<const WatchedPort> ports,
                               std::span<const Inventory> inventories, std::int64_t now,
                               const ErrorSettings& settings, MeteredPorts& metered) {
  std::map<PortKey, ErrorCounts> counts;
  std::map<PortKey, TrafficCount> traffic;
  for (const Inventory& inventory : inventories) {
    for (const RoceCable& cable : roce_cables(inventory)) {
      ErrorCounts& own = counts[{cable.guid(), cable.number}];
      own[index_of(ErrorCounter::ReceiveErrors)] = cable.link->crc_errors.value_or(0);
      own[index_of(ErrorCounter::LinkDowns)] = cable.link->link_downs.value_or(0);
    }
    for (const Hca& hca : inventory.hcas) {
      for (const HcaPort& port : hca.ports) {
        if (port.traffic) {
          traffic[{guid_of(hca, port), port.number}] = *port.traffic;
        }
        // An inventory without counts is no reading of zero.
        if (!port.symbol_errors && !port.receive_errors && !port.link_downs) continue;
        ErrorCounts& own = counts[{port.guid, port.number}];
        own[index_of(ErrorCounter::SymbolErrors)] = port.symbol_errors.value_or(0);
        own[index_of(ErrorCounter::ReceiveErrors)] = port.receive_errors.value_or(0);
        own[index_of(ErrorCounter::LinkDowns)] = port.link_downs.value_or(0);
      }
    }
  }
  for (const auto& [device, port, trend] : ports) {
    const bool scanned = !device->ethernet && device->source == Source::Scan;
    if (scanned || device->kind != DeviceKind::Adapter) continue;
    const PortKey key{port->guid, port->number};
    if (traffic.contains(key)) record_count(metered[key], traffic[key]);
    if (counts.contains(key)) record_reading(*trend, {counts[key], true}, now, settings);
  }
}

namespace {

struct CountedPort {
  const Subnet* subnet = nullptr;
  PortAddress address;
  CounterTrend* trend = nullptr;
  /// Only at a cable's lower end, whose counters cover both directions.
  std::optional<PortKey> key;
  /// As MeteredPort::gbps.
  double uplink_gbps = 0;
};

// Those of one subnet are together, and so are those of one switch.
std::vector<CountedPort> ports_in_subnets(const Scan& scan, const RailMap& map,
                                          std::span<const WatchedPort> watched) {
  std::unordered_map<Guid, std::uint8_t> tiers;
  for (const Switch& each : map.switches) tiers.emplace(each.guid, each.tier);
  std::unordered_map<Guid, const Subnet*> subnets;
  for (const Subnet& subnet : scan.subnets) {
    for (const Guid guid : subnet.switches) subnets.emplace(guid, &subnet);
  }
  std::vector<CountedPort> ports;
  for (const auto& [device, port, trend] : watched) {
    const bool on_switch = device->kind == DeviceKind::Switch;
    const Device& peer = scan.fabric.devices[port->peer];
    const auto subnet = subnets.find(on_switch ? device->guid : peer.guid);
    if (subnet == subnets.end() || port->lid == 0 || port->lid > kLastUnicastLid) continue;
    CountedPort counted{subnet->second, {port->lid, port->number}, trend};
    if (!on_switch) {
      counted.key = {port->guid, port->number};
    } else if (peer.kind == DeviceKind::Switch && tiers[device->guid] <= tiers[peer.guid]) {
      counted.key = {device->guid, port->number};
      counted.uplink_gbps = gbps(port->rate);
    }
    ports.push_back(counted);
  }
  std::ranges::stable_sort(ports, {}, &CountedPort::subnet);
  return ports;
}

// A subnet that cannot be reached counts as done, so that the round goes on.
std::vector<std::optional<PortReading>> read_subnet(const LocalPort& via,
                                                    std::span<const PortAddress> ports,
                                                    std::uint32_t per_second,
                                                    std::chrono::milliseconds budget) try {
  return read_port_counters(via, ports, per_second, budget);
} catch (const std::runtime_error& error) {
  log_trouble(Severity::Warning, fmt::format("cannot read counters through {} port {}: {}", via.hca,
                                             via.number, error.what()));
  return std::vector<std::optional<PortReading>>(ports.size());
}

}  // namespace

std::size_t continue_counter_round(const Scan& scan, const RailMap& map,
                                   std::span<const WatchedPort> ports, std::size_t& next,
                                   const DaemonSettings& settings, std::chrono::milliseconds budget,
                                   MeteredPorts& metered) {
  std::vector<CountedPort> round = ports_in_subnets(scan, map, ports);
  if (round.empty()) return 0;
  // A second query for every cable would add up to a half to a long round, so the cables take
  // turns. `next` therefore counts through two rounds.
  const std::size_t cycle = 2 * round.size();
  const bool take_turns = round.size() > settings.counter_rate;
  next %= cycle;
  std::size_t cables = 0;
  for (std::size_t i = 0; i < round.size(); ++i) {
    if (!round[i].key) continue;
    const std::size_t turn = next / round.size() + (i < next % round.size() ? 1 : 0);
    round[i].address.traffic_is_due = !take_turns || (turn + cables++) % 2 == 0;
  }
  std::rotate(round.begin(), round.begin() + static_cast<std::ptrdiff_t>(next % round.size()),
              round.end());
  const auto end = std::chrono::steady_clock::now() + budget;
  std::size_t done = 0;
  std::size_t answered = 0;
  while (done < round.size() && budget.count() > 0) {
    const Subnet* subnet = round[done].subnet;
    std::vector<PortAddress> addresses;
    for (std::size_t i = done; i < round.size() && round[i].subnet == subnet; ++i) {
      addresses.push_back(round[i].address);
    }
    const auto readings = read_subnet(subnet->via, addresses, settings.counter_rate, budget);
    const std::int64_t now = std::time(nullptr);
    for (const std::optional<PortReading>& reading : readings) {
      const CountedPort& port = round[done++];
      if (!reading) continue;
      ++answered;
      record_reading(*port.trend, reading->errors, now, settings.errors);
      if (!port.key || !reading->traffic) continue;
      metered[*port.key].gbps = port.uplink_gbps;
      record_count(metered[*port.key], *reading->traffic);
    }
    if (readings.size() < addresses.size()) break;
    budget = std::chrono::floor<std::chrono::milliseconds>(end - std::chrono::steady_clock::now());
  }
  next = (next + done) % cycle;
  return answered;
}

}  // namespace railyard
