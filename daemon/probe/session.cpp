#include "daemon/probe/session.h"

#include <fmt/core.h>
#include <json/value.h>
#include <json/writer.h>
#include <slurm/pmi2.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <set>
#include <stdexcept>
#include <string>

#include "daemon/common/this_node.h"
#include "daemon/probe/endpoint.h"
#include "daemon/probe/roster.h"
#include "topo/base/error.h"
#include "topo/base/file.h"
#include "topo/base/strings.h"
#include "topo/health/probe_evidence.h"
#include "topo/json/json.h"
#include "topo/source/node/sysfs.h"

namespace railyard {
namespace {

std::chrono::steady_clock::time_point seconds_from_now(double seconds) {
  return std::chrono::steady_clock::now() + std::chrono::milliseconds(std::lround(seconds * 1000));
}

}  // namespace

Watchdog::Watchdog(double deadline_seconds, LastWords last_words)
    : deadline_(seconds_from_now(deadline_seconds)),
      deadline_problem_(fmt::format(
          "the deadline of {:g} s passed before the probe had finished; raise --deadline or "
          "ProbeDeadline",
          deadline_seconds)),
      last_words_(std::move(last_words)),
      alarm_(deadline_),
      problem_(deadline_problem_),
      thread_([this] { watch(); }) {}

Watchdog::~Watchdog() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_one();
  thread_.join();
}

void Watchdog::remember(ProbeReport report) {
  const std::scoped_lock lock(mutex_);
  latest_ = std::move(report);
}

ProbeReport Watchdog::latest() {
  const std::scoped_lock lock(mutex_);
  return latest_;
}

void Watchdog::await_peers(double seconds, const std::function<void()>& wait) {
  const Clock::time_point alarm = seconds_from_now(seconds);
  if (alarm < deadline_) {
    set_alarm(alarm, fmt::format("a peer is missing: not every task answered within {:.0f} s; "
                                 "check that railyard-probe starts on every node",
                                 seconds));
  }
  wait();
  set_alarm(deadline_, deadline_problem_);
}

void Watchdog::set_alarm(Clock::time_point alarm, std::string problem) {
  const std::scoped_lock lock(mutex_);
  alarm_ = alarm;
  problem_ = std::move(problem);
  changed_.notify_one();
}

void Watchdog::watch() {
  std::unique_lock lock(mutex_);
  while (!stopping_ && Clock::now() < alarm_) changed_.wait_until(lock, Clock::time_point(alarm_));
  if (stopping_) return;
  latest_.problem = problem_;
  last_words_(latest_);
  std::fflush(nullptr);
  std::_Exit(EXIT_FAILURE);
}

namespace {

// How the probe's tasks tell each other their addresses and results.

/// Slurm's PMI-2, or with `alone` a job of one task that needs no Slurm. Methods throw
/// std::runtime_error, and block for as long as a task is missing.
class Exchange {
 public:
  explicit Exchange(bool alone);
  Exchange(const Exchange&) = delete;
  Exchange& operator=(const Exchange&) = delete;
  ~Exchange();

  int rank() const { return rank_; }
  int size() const { return size_; }

  /// Returns once every task has shared its value. A topic may be used again after a barrier.
  void share(const std::string& topic, const Json::Value& value);
  /// What `rank` gave to the latest `share`.
  Json::Value read(int rank) const;
  void barrier() const;

 private:
  bool alone_;
  int rank_ = 0;
  int size_ = 1;
  std::string topic_;
  Json::Value own_;
};

// A value travels in pieces, each led by one of these.
constexpr char kMoreFollows = '+';
constexpr char kLastPiece = '.';
constexpr std::size_t kPieceBytes = PMI2_MAX_VALLEN - 24;

void require_pmi(int status, std::string_view call) {
  if (status == PMI2_SUCCESS) return;
  throw std::runtime_error(fmt::format("{} failed; another task of the probe may have died", call));
}

std::string piece_key(const std::string& topic, int rank, std::size_t piece) {
  return fmt::format("railyard-{}-{}-{}", topic, rank, piece);
}

// PMI-2's own separators can only stand inside strings, where JSON lets us spell them otherwise.
std::string wire_text(const Json::Value& value) {
  Json::StreamWriterBuilder style;
  style["indentation"] = "";
  style["precision"] = 6;
  std::string text;
  for (const char c : Json::writeString(style, value)) {
    text += c == ';' || c == '=' ? fmt::format("\\u{:04x}", static_cast<int>(c)) : std::string{c};
  }
  return text;
}

Exchange::Exchange(bool alone) : alone_(alone) {
  int spawned = 0;
  int application = 0;
  if (!alone_) require_pmi(PMI2_Init(&spawned, &size_, &rank_, &application), "PMI2_Init");
}

Exchange::~Exchange() {
  if (!alone_) PMI2_Finalize();
}

void Exchange::share(const std::string& topic, const Json::Value& value) {
  topic_ = topic;
  own_ = value;
  if (alone_) return;
  const std::string text = wire_text(value);
  for (std::size_t start = 0; start < text.size(); start += kPieceBytes) {
    const char mark = start + kPieceBytes < text.size() ? kMoreFollows : kLastPiece;
    const std::string key = piece_key(topic, rank_, start / kPieceBytes);
    require_pmi(PMI2_KVS_Put(key.c_str(), (mark + text.substr(start, kPieceBytes)).c_str()),
                "PMI2_KVS_Put");
  }
  barrier();
}

// A task's own value also takes the round trip, since all must see the same rounded figures.
Json::Value Exchange::read(int rank) const {
  if (alone_) return own_;
  std::string text;
  char piece[PMI2_MAX_VALLEN + 1] = {kMoreFollows};
  for (std::size_t count = 0; piece[0] == kMoreFollows; ++count) {
    int length = 0;
    require_pmi(PMI2_KVS_Get(nullptr, PMI2_ID_NULL, piece_key(topic_, rank, count).c_str(), piece,
                             PMI2_MAX_VALLEN, &length),
                "PMI2_KVS_Get");
    text += piece + 1;
  }
  return parse_json(text, fmt::format("the message of task {}", rank));
}

void Exchange::barrier() const {
  if (!alone_) require_pmi(PMI2_KVS_Fence(), "PMI2_KVS_Fence");
}

PathSettings own_path_settings(const ProbeOptions& options) {
  PathSettings path = path_settings(read_nccl_settings(Environment(environ)));
  if (options.gid_index.empty()) return path;
  path.gid_index = parse_number<std::uint8_t>(options.gid_index);
  if (!path.gid_index) throw InputError("--gid-index: expected a number from 0 to 255");
  return path;
}

void find_gpus(std::vector<ChosenPort>& chosen, const PathSettings& path) try {
  if (!job_has_gpus()) throw std::runtime_error("the job has no GPUs");
  if (!path.gpu_reach) throw std::runtime_error("NCCL_NET_GDR_LEVEL turns GPUDirect off");
  const std::vector<CudaDevice> gpus = cuda_devices();
  std::optional<PciTree> described;
  if (stamp_of(path.topology_file).exists()) described = load_topology_xml(path.topology_file);
  const ThisNode node = this_node({}, {});
  choose_gpus(chosen, gpus, take_inventory(node, described), variable("RAILYARD_GPU_HCAS"));
  for (auto& [port, rail, guessed] : chosen) {
    if (!port.gpu || port.gpu->coherent) continue;
    const double gbps = read_host_path(pci_folder("/", port.gpu->bus_id)).pcie_gbps;
    if (gbps > 0) port.host.pcie_gbps = std::min(port.host.pcie_gbps, gbps);
  }
} catch (const std::runtime_error& error) {
  for (ChosenPort& one : chosen) one.port.why_no_gpu = error.what();
}

// Opens an endpoint on every port at once, as a round will, so that a limit shows before any test.
// A port that cannot use its GPU's memory falls back to the host's.
void try_endpoints(std::vector<ChosenPort>& chosen) {
  std::vector<std::unique_ptr<Endpoint>> trials;
  for (auto& [port, rail, guessed] : chosen) {
    while (port.memory == Memory::Unknown && !port.down() && port.obstacle.empty()) {
      try {
        trials.push_back(std::make_unique<Endpoint>(port));
        port.memory = trials.back()->memory();
      } catch (const std::runtime_error& error) {
        (port.gpu ? port.why_no_gpu : port.obstacle) = error.what();
        port.gpu.reset();
      }
    }
  }
}

std::vector<ChosenPort> own_ports(const ProbeOptions& options, const std::string& node) {
  const std::vector<PortWish> wishes = port_wishes(options, node);
  const PathSettings path = own_path_settings(options);
  std::vector<ChosenPort> chosen = choose_ports(verbs_ports(path), wishes, path.hca_filter);
  if (!chosen.empty()) find_gpus(chosen, path);
  for (ChosenPort& one : chosen) {
    if (options.link_gbps == 0) continue;
    one.port.link_gbps = options.link_gbps;
    one.port.host.pcie_gbps = 0;
  }
  try_endpoints(chosen);
  return chosen;
}

bool gpus_may_be_at_fault(const ProbeReport& report) {
  return std::ranges::any_of(report.ports, failed_a_test) &&
         std::ranges::any_of(report.ports,
                             [](const PortReport& port) { return !port.gpu.empty(); });
}

// This task's end of one pair.
struct Side {
  std::uint32_t port = 0;
  std::uint32_t partner = 0;
  std::unique_ptr<Endpoint> endpoint;
  bool connected = false;
  Direction result;
  std::string error;
};

class Session {
 public:
  Session(const ProbeOptions& options, std::vector<ChosenPort> own, const Json::Value& introduction,
          Watchdog& watchdog)
      : options_(options),
        watchdog_(watchdog),
        own_(std::move(own)),
        exchange_(options.local),
        roster_(meet(introduction), options.local) {}

  ProbeReport run() {
    watchdog_.remember(report());
    run_rounds(roster_.ports(), options_.slow, [&](std::span<Measurement> round) {
      run_round(round);
      done_.insert(done_.end(), round.begin(), round.end());
      watchdog_.remember(report());
    });
    if (gpus_may_be_at_fault(watchdog_.latest())) {
      for (ChosenPort& one : own_) one.port.gpu.reset();
      with_host_ = run_rounds(roster_.ports(), options_.slow,
                              [&](std::span<Measurement> round) { run_round(round); });
      watchdog_.remember(report());
    }
    return watchdog_.latest();
  }

 private:
  // A peer may lag by a dead rail's wait on each of its ports.
  void with_peers(const std::function<void()>& wait) {
    const double slowest_port = 3.0 * Endpoint::kStallLimit.count() + 2 * options_.stream_seconds;
    const double lag = met_ ? slowest_port * own_.size() : 0;
    watchdog_.await_peers(options_.deadline_seconds / 4 + lag, wait);
  }

  std::vector<Json::Value> meet(const Json::Value& introduction) {
    with_peers([&] { exchange_.share("ports", introduction); });
    met_ = true;
    std::vector<Json::Value> all(exchange_.size());
    for (int rank = 0; rank < exchange_.size(); ++rank) all[rank] = exchange_.read(rank);
    return all;
  }

  // Each task takes its rails in turn, since all at once would measure its memory instead.
  void run_round(std::span<Measurement> round) {
    std::vector<Side> sides = open_sides(round);
    connect(sides);
    with_peers([&] { exchange_.barrier(); });
    std::set<std::uint32_t> silent;
    for (Side& side : sides) {
      if (!side.connected || silent.contains(side.partner)) continue;
      const NumaBinding binding(own_[roster_.entries()[side.port].position].port.host);
      attempt(side, [&] { side.result = send_traffic(*side.endpoint, options_.stream_seconds); });
      if (side.result.delivery == Delivery::Dead) silent.insert(side.port);
    }
    // The endpoints live until every task has shared, so no partner's traffic meets a closed one.
    with_peers([&] { exchange_.share("results", results_of(sides)); });
    collect(round);
    ++rounds_;
  }

  static void attempt(Side& side, const std::function<void()>& step) {
    try {
      step();
    } catch (const std::runtime_error& error) {
      side.result = {Delivery::Untested};
      side.error = error.what();
    }
  }

  std::vector<Side> open_sides(std::span<const Measurement> round) const {
    std::vector<Side> sides;
    for (const Measurement& measurement : round) {
      const auto [a, b] = measurement.pair;
      for (const auto [port, partner] : {PortPair{a, b}, PortPair{b, a}}) {
        const RosterEntry& entry = roster_.entries()[port];
        if (entry.rank != exchange_.rank()) continue;
        Side& side = sides.emplace_back(Side{port, partner});
        const VerbsPort& device = own_[entry.position].port;
        attempt(side, [&] { side.endpoint = std::make_unique<Endpoint>(device); });
      }
    }
    return sides;
  }

  void connect(std::vector<Side>& sides) {
    Json::Value addresses = Json::objectValue;
    for (const Side& side : sides) {
      if (side.endpoint) addresses[std::to_string(side.port)] = to_string(side.endpoint->address());
    }
    with_peers([&] { exchange_.share("addresses", addresses); });
    for (Side& side : sides) {
      const Json::Value theirs = exchange_.read(roster_.entries()[side.partner].rank);
      const auto address = parse_endpoint_address(theirs[std::to_string(side.partner)].asString());
      if (!side.endpoint || !address) continue;
      // Until traffic shows otherwise.
      side.result = {Delivery::Dead};
      attempt(side, [&] { side.connected = side.endpoint->connect(*address); });
    }
  }

  static Json::Value results_of(std::span<const Side> sides) {
    Json::Value results = Json::arrayValue;
    for (const Side& side : sides) {
      Json::Value& row = results.append(Json::arrayValue);
      row.append(side.port);
      row.append(static_cast<int>(side.result.delivery));
      row.append(side.result.gbps);
      row.append(side.result.latency_us);
      row.append(side.error);
      row.append(side.result.uneven);
    }
    return results;
  }

  void collect(std::span<Measurement> round) {
    std::vector<Direction> from(roster_.ports().size());
    for (int rank = 0; rank < exchange_.size(); ++rank) {
      for (const Json::Value& row : exchange_.read(rank)) {
        const std::uint32_t port = row[0].asUInt();
        from.at(port) = {static_cast<Delivery>(row[1].asInt()), row[2].asDouble(),
                         row[3].asDouble(), row[5].asBool()};
        if (!row[4].asString().empty()) errors_[port] = row[4].asString();
      }
    }
    for (Measurement& measurement : round) {
      const Direction& there = from[measurement.pair.a];
      const Direction& back = from[measurement.pair.b];
      measurement.delivery = std::max(there.delivery, back.delivery);
      measurement.gbps = std::min(there.gbps, back.gbps);
      measurement.latency_us = std::max(there.latency_us, back.latency_us);
      measurement.uneven = there.uneven || back.uneven;
    }
  }

  ProbeReport report() const {
    ProbeReport report = roster_.report(done_, options_.slow, with_host_);
    report.rounds = rounds_;
    for (const auto& [port, error] : errors_) {
      if (report.ports[port].doubt == Doubt::NotTested) report.ports[port].note = error;
    }
    return report;
  }

  const ProbeOptions& options_;
  Watchdog& watchdog_;
  std::vector<ChosenPort> own_;
  bool met_ = false;
  Exchange exchange_;
  ProbeRoster roster_;
  std::vector<Measurement> done_;
  std::vector<Measurement> with_host_;
  std::uint32_t rounds_ = 0;
  std::map<std::uint32_t, std::string> errors_;
};

// What can be said of this node before any other has answered.
ProbeReport untested_report(const Json::Value& introduction, const ProbeOptions& options) {
  const ProbeRoster alone(std::span(&introduction, 1), options.local);
  ProbeReport report;
  for (const RosterEntry& entry : alone.entries()) report.ports.push_back(entry.report);
  return report;
}

}  // namespace

ProbeReport take_part(const ProbeOptions& options, Watchdog& watchdog) {
  const std::string node = own_node_name();
  watchdog.remember({.ports = {{.node = node, .doubt = Doubt::NotTested}}});
  std::vector<ChosenPort> own = own_ports(options, node);
  const Json::Value self = introduction(node, variable("RAILYARD_GROUP"), own);
  watchdog.remember(untested_report(self, options));
  try {
    return Session(options, std::move(own), self, watchdog).run();
  } catch (const std::exception& error) {
    ProbeReport report = watchdog.latest();
    report.problem = error.what();
    return report;
  }
}

}  // namespace railyard
