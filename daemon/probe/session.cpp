// One task's part in a run of the probe.
#include <fmt/core.h>
#include <slurm/pmi2.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <condition_variable>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <mutex>
#include <set>
#include <thread>

#include "daemon/common/this_node.h"
#include "daemon/probe/endpoint.h"
#include "daemon/probe/probe.h"
#include "topo/base/file.h"
#include "topo/source/node/sysfs.h"
#include "topo/store/probe_records.h"

namespace railyard {

/// A task's end of one pair of ports.
struct PairEnd {
  std::uint32_t port = 0;
  std::uint32_t partner = 0;
  Measurement result;
  /// A fault on this side, which leaves it untested.
  std::string error;
  std::optional<EndpointAddress> address;
  bool no_floating_lid = false;
  /// These two stay with the task.
  std::shared_ptr<Endpoint> endpoint;
  bool connected = false;
};

/// What a task tells the others: first its ports, then in each round its ends.
struct TaskMessage {
  std::vector<ProbePort> ports;
  std::vector<PairEnd> ends;
};

void visit_fields(RecordOf<ProbePort> auto& port, auto& visitor) {
  visit_fields(port.report, visitor);
  visitor.field("network", port.network);
  visitor.sparse("unbound", port.unbound, false);
  visitor.sparse("guessed", port.guessed, false);
}

void visit_fields(RecordOf<PairEnd> auto& end, auto& visitor) {
  visitor.field("port", end.port);
  visitor.field("delivery", end.result.delivery);
  visitor.sparse("gbps", end.result.gbps, 0.0);
  visitor.sparse("latency_us", end.result.latency_us, 0.0);
  visitor.sparse("uneven", end.result.uneven, false);
  visitor.sparse("error", end.error, "");
  visitor.sparse("no_flid", end.no_floating_lid, false);
  visitor.sparse("address", end.address, std::nullopt);
}

void visit_fields(RecordOf<TaskMessage> auto& message, auto& visitor) {
  visitor.field("ports", message.ports);
  visitor.field("ends", message.ends);
}

namespace {

// The probe's hard deadline. It has a thread of its own, since PMI-2 and a sick driver can both
// block forever.
class Watchdog {
 public:
  Watchdog(double seconds, std::function<void(const ProbeReport&)> last_words)
      : deadline_{from_now(seconds),
                  fmt::format("the deadline of {:g} s passed before the probe had finished; raise "
                              "--deadline or ProbeDeadline",
                              seconds)},
        last_words_(std::move(last_words)) {}

  /// Keeps what is known so far.
  void remember(ProbeReport report) {
    const std::scoped_lock lock(mutex_);
    latest_ = std::move(report);
  }

  ProbeReport latest() {
    const std::scoped_lock lock(mutex_);
    return latest_;
  }

  /// Runs `wait`, and gives up on the other tasks if it takes longer than `seconds`.
  void await_peers(double seconds, const std::function<void()>& wait) {
    const Alarm alarm{from_now(seconds),
                      fmt::format("a peer is missing: not every task answered within {:.0f} s; "
                                  "check that railyard-probe starts on every node",
                                  seconds)};
    if (alarm.time < deadline_.time) set(alarm);
    wait();
    set(deadline_);
  }

 private:
  using Clock = std::chrono::steady_clock;
  struct Alarm {
    Clock::time_point time;
    std::string problem;
  };

  static Clock::time_point from_now(double seconds) {
    return Clock::now() + std::chrono::milliseconds(std::lround(seconds * 1000));
  }

  void set(const Alarm& alarm) {
    const std::scoped_lock lock(mutex_);
    alarm_ = alarm;
    changed_.notify_one();
  }

  void watch(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    while (Clock::now() < alarm_.time) {
      const Clock::time_point time = alarm_.time;
      changed_.wait_until(lock, stop, time, [&] { return alarm_.time != time; });
      if (stop.stop_requested()) return;
    }
    latest_.problem = alarm_.problem;
    last_words_(latest_);
    std::fflush(nullptr);
    std::_Exit(EXIT_FAILURE);
  }

  const Alarm deadline_;
  const std::function<void(const ProbeReport&)> last_words_;
  std::mutex mutex_;
  std::condition_variable_any changed_;
  Alarm alarm_ = deadline_;
  ProbeReport latest_;
  std::jthread thread_{[this](const std::stop_token& stop) { watch(stop); }};
};

// How the tasks reach each other: by Slurm's PMI-2, or not at all for a task that is `alone`.
// Methods throw std::runtime_error, and block for as long as a task is missing.
class Exchange {
 public:
  explicit Exchange(bool alone) : alone_(alone) {
    int spawned = 0;
    int application = 0;
    if (!alone_) require_pmi(PMI2_Init(&spawned, &size_, &rank_, &application), "PMI2_Init");
  }

  Exchange(const Exchange&) = delete;
  Exchange& operator=(const Exchange&) = delete;
  ~Exchange() {
    if (!alone_) PMI2_Finalize();
  }

  std::uint32_t rank() const { return rank_; }
  std::uint32_t size() const { return size_; }

  /// Returns once every task has shared its message. A topic may be used again after a barrier.
  void share(const std::string& topic, const TaskMessage& message) {
    topic_ = topic;
    own_.clear();
    const std::string json = to_stored_json(kFormat, message);
    // PMI-2's separators can only stand inside strings, where JSON lets us spell them otherwise.
    for (const char c : trim(json)) {
      own_ += c == ';' || c == '=' ? fmt::format("\\u{:04x}", static_cast<int>(c)) : std::string{c};
    }
    for (std::size_t start = 0; !alone_ && start < own_.size(); start += kPieceBytes) {
      const char mark = start + kPieceBytes < own_.size() ? kMoreFollows : kLastPiece;
      const std::string piece = mark + own_.substr(start, kPieceBytes);
      require_pmi(PMI2_KVS_Put(key(rank(), start / kPieceBytes).c_str(), piece.c_str()),
                  "PMI2_KVS_Put");
    }
    barrier();
  }

  /// What task `from` gave to the latest `share`.
  TaskMessage read(std::uint32_t from) const {
    TaskMessage message;
    read_stored_json(kFormat, from == rank() ? own_ : fetch(from),
                     fmt::format("the message of task {}", from), message);
    return message;
  }

  void barrier() const {
    if (!alone_) require_pmi(PMI2_KVS_Fence(), "PMI2_KVS_Fence");
  }

 private:
  static constexpr JsonFormat kFormat{.noun = "probe message",
                                      .advice = "install the same Railyard on every host",
                                      .layout = JsonLayout::OneLine};
  // A message travels in pieces, each led by one of these.
  static constexpr char kMoreFollows = '+';
  static constexpr char kLastPiece = '.';
  static constexpr std::size_t kPieceBytes = PMI2_MAX_VALLEN - 24;

  static void require_pmi(int status, std::string_view call) {
    if (status == PMI2_SUCCESS) return;
    throw std::runtime_error(
        fmt::format("{} failed; another task of the probe may have died", call));
  }

  std::string key(std::uint32_t rank, std::size_t piece) const {
    return fmt::format("railyard-{}-{}-{}", topic_, rank, piece);
  }

  std::string fetch(std::uint32_t rank) const {
    std::string text;
    char piece[PMI2_MAX_VALLEN + 1] = {kMoreFollows};
    for (std::size_t count = 0; piece[0] == kMoreFollows; ++count) {
      int length = 0;
      require_pmi(PMI2_KVS_Get(nullptr, PMI2_ID_NULL, key(rank, count).c_str(), piece,
                               PMI2_MAX_VALLEN, &length),
                  "PMI2_KVS_Get");
      text += piece + 1;
    }
    return text;
  }

  bool alone_;
  int rank_ = 0;
  int size_ = 1;
  std::string topic_;
  std::string own_;
};

PathSettings own_path_settings(const ProbeOptions& options) {
  PathSettings path = path_settings(read_nccl_settings(Environment(environ)));
  if (options.gid_index.empty()) return path;
  path.gid_index = parse_number<std::uint8_t>(options.gid_index);
  if (!path.gid_index) throw InputError("--gid-index: expected a number from 0 to 255");
  return path;
}

void find_gpus(std::vector<VerbsPort>& chosen, const PathSettings& path) try {
  if (!job_has_gpus()) throw std::runtime_error("the job has no GPUs");
  if (!path.gpu_reach) throw std::runtime_error("NCCL_NET_GDR_LEVEL turns GPUDirect off");
  const std::vector<CudaDevice> gpus = cuda_devices();
  std::optional<PciTree> described;
  if (stamp_of(path.topology_file).exists()) described = load_topology_xml(path.topology_file);
  const ThisNode node = this_node({}, {});
  choose_gpus(chosen, gpus, take_inventory(node, described), variable("RAILYARD_GPU_HCAS"));
  for (VerbsPort& port : chosen) {
    if (!port.gpu || port.gpu->coherent) continue;
    const double gbps = read_host_path(pci_folder("/", port.gpu->bus_id)).pcie_gbps;
    if (gbps > 0) port.host.pcie_gbps = std::min(port.host.pcie_gbps, gbps);
  }
} catch (const std::runtime_error& error) {
  for (VerbsPort& port : chosen) port.why_no_gpu = error.what();
}

// Opens an endpoint on every port at once, as a round will, so that a limit shows before any test.
// A port that cannot use its GPU's memory falls back to the host's.
void try_endpoints(std::vector<VerbsPort>& chosen) {
  std::vector<std::unique_ptr<Endpoint>> trials;
  for (VerbsPort& port : chosen) {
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

std::vector<VerbsPort> own_ports(const ProbeOptions& options, const std::string& node) {
  const std::vector<VerbsPort> wishes = port_wishes(options, node);
  const PathSettings path = own_path_settings(options);
  std::vector<VerbsPort> chosen = choose_ports(verbs_ports(path), wishes, path.hca_filter);
  if (!chosen.empty()) find_gpus(chosen, path);
  for (VerbsPort& port : chosen) {
    if (options.link_gbps == 0) continue;
    port.link_gbps = options.link_gbps;
    port.host.pcie_gbps = 0;
  }
  try_endpoints(chosen);
  return chosen;
}

bool gpus_may_be_at_fault(const ProbeReport& report) {
  return std::ranges::any_of(report.ports, failed_a_test) &&
         std::ranges::any_of(report.ports,
                             [](const PortReport& port) { return !port.gpu.empty(); });
}

class Session {
 public:
  Session(const ProbeOptions& options, std::vector<VerbsPort> own, Watchdog& watchdog)
      : options_(options), watchdog_(watchdog), own_(std::move(own)), exchange_(options.local) {}

  /// Leaves the report with the watchdog.
  void run(const std::vector<ProbePort>& introduced) {
    with_peers([&] { exchange_.share("ports", {.ports = introduced}); });
    std::vector<std::vector<ProbePort>> all(exchange_.size());
    for (std::uint32_t rank = 0; rank < all.size(); ++rank) all[rank] = exchange_.read(rank).ports;
    roster_ = make_roster(std::move(all), options_.local);

    std::vector<Measurement> done;
    judge(done);
    run_rounds(roster_, options_.slow, [&](std::span<Measurement> round) {
      run_round(round);
      done.insert(done.end(), round.begin(), round.end());
      judge(done);
    });
    if (!gpus_may_be_at_fault(watchdog_.latest())) return;
    for (VerbsPort& port : own_) port.gpu.reset();
    judge(done, run_rounds(roster_, options_.slow,
                           [&](std::span<Measurement> round) { run_round(round); }));
  }

 private:
  // Once they have met, a peer may lag by a dead rail's wait on each of its ports.
  void with_peers(const std::function<void()>& wait) {
    const double slowest_port = 3.0 * Endpoint::kStallLimit.count() + 2 * options_.stream_seconds;
    const double lag = roster_.empty() ? 0 : slowest_port * own_.size();
    watchdog_.await_peers(options_.deadline_seconds / 4 + lag, wait);
  }

  // Each task takes its rails in turn, since all at once would measure its memory instead.
  void run_round(std::span<Measurement> round) {
    TaskMessage own{.ends = open_ends(round)};
    with_peers([&] { exchange_.share("addresses", own); });
    for (PairEnd& end : own.ends) connect(end);
    with_peers([&] { exchange_.barrier(); });
    std::set<std::uint32_t> silent;
    for (PairEnd& end : own.ends) {
      end.address.reset();
      if (!end.connected || silent.contains(end.partner)) continue;
      const NumaBinding binding(own_[roster_[end.port].position].host);
      attempt(end, [&] { end.result = end.endpoint->measure(options_.stream_seconds); });
      if (end.result.delivery == Delivery::Dead) silent.insert(end.port);
    }
    // The endpoints live until every task has shared, so no partner's traffic meets a closed one.
    with_peers([&] { exchange_.share("results", own); });
    collect(round);
    ++rounds_;
  }

  static void attempt(PairEnd& end, const std::function<void()>& step) try {
    step();
  } catch (const std::runtime_error& error) {
    end.result.delivery = Delivery::Untested;
    end.error = error.what();
  }

  std::vector<PairEnd> open_ends(std::span<const Measurement> round) const {
    std::vector<PairEnd> ends;
    for (const Measurement& pair : round) {
      for (PairEnd end : {PairEnd{pair.port, pair.partner}, PairEnd{pair.partner, pair.port}}) {
        const ProbePort& port = roster_[end.port];
        if (port.rank != exchange_.rank()) continue;
        attempt(end, [&] { end.endpoint = std::make_shared<Endpoint>(own_[port.position]); });
        if (end.endpoint) end.address = end.endpoint->address();
        ends.push_back(std::move(end));
      }
    }
    return ends;
  }

  void connect(PairEnd& end) const {
    for (const PairEnd& theirs : exchange_.read(roster_[end.partner].rank).ends) {
      if (theirs.port != end.partner || !theirs.address || !end.endpoint) continue;
      end.no_floating_lid = lacks_floating_lid(own_[roster_[end.port].position], *theirs.address);
      // Until traffic shows otherwise.
      end.result.delivery = Delivery::Dead;
      attempt(end, [&] { end.connected = end.endpoint->connect(*theirs.address); });
    }
  }

  void collect(std::span<Measurement> round) {
    std::vector<Measurement> from(roster_.size());
    for (std::uint32_t rank = 0; rank < exchange_.size(); ++rank) {
      for (const PairEnd& end : exchange_.read(rank).ends) {
        from.at(end.port) = end.result;
        if (!end.error.empty()) errors_[end.port] = end.error;
        if (end.no_floating_lid) without_floating_lid_.insert(end.port);
      }
    }
    for (Measurement& measurement : round) {
      const Measurement& there = from[measurement.port];
      const Measurement& back = from[measurement.partner];
      measurement.delivery = std::max(there.delivery, back.delivery);
      measurement.gbps = std::min(there.gbps, back.gbps);
      measurement.latency_us = std::max(there.latency_us, back.latency_us);
      measurement.uneven = there.uneven || back.uneven;
    }
  }

  void judge(std::span<const Measurement> done, std::span<const Measurement> with_host = {}) {
    ProbeReport report = judge_ports(roster_, options_.slow, done, with_host);
    report.rounds = rounds_;
    for (const auto& [port, error] : errors_) {
      if (report.ports[port].doubt == Doubt::NotTested) report.ports[port].note = error;
    }
    for (const std::uint32_t port : without_floating_lid_) {
      std::string& note = report.ports[port].note;
      if (!note.empty()) note += "; ";
      note +=
          "it has no floating LID, so NCCL is unlikely to reach it from other subnets; have the "
          "subnet manager assign FLIDs, or check NCCL_IB_ROUTABLE_FLID_GID_INDEX";
    }
    watchdog_.remember(std::move(report));
  }

  const ProbeOptions& options_;
  Watchdog& watchdog_;
  std::vector<VerbsPort> own_;
  Exchange exchange_;
  std::vector<ProbePort> roster_;
  std::uint32_t rounds_ = 0;
  std::set<std::uint32_t> without_floating_lid_;
  std::map<std::uint32_t, std::string> errors_;
};

}  // namespace

ProbeReport take_part(const ProbeOptions& options,
                      std::function<void(const ProbeReport&)> last_words) {
  Watchdog watchdog(options.deadline_seconds, std::move(last_words));
  const std::string node = own_node_name();
  watchdog.remember({.ports = {{.node = node, .doubt = Doubt::NotTested}}});
  std::vector<VerbsPort> own = own_ports(options, node);
  const std::vector<ProbePort> introduced = introduction(node, variable("RAILYARD_GROUP"), own);
  // What can be said of this node before any other has answered.
  ProbeReport alone;
  for (const ProbePort& port : make_roster({introduced}, options.local))
    alone.ports.push_back(port.report);
  watchdog.remember(alone);
  try {
    Session(options, std::move(own), watchdog).run(introduced);
    return watchdog.latest();
  } catch (const std::exception& error) {
    ProbeReport report = watchdog.latest();
    report.problem = error.what();
    return report;
  }
}

}  // namespace railyard
