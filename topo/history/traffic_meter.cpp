#include "topo/history/traffic_meter.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <unordered_map>

#include "topo/store/inventory_json.h"
#include "topo/store/map_fields.h"

namespace railyard {
namespace {

constexpr JsonFormat kLoadFormat{.noun = "record of load",
                                 .advice = "railyardd makes it again in its next sweep",
                                 .layout = JsonLayout::Rows};
constexpr JsonFormat kCountsFormat{
    .noun = "record of counters", .advice = "they are read afresh", .layout = JsonLayout::Rows};
constexpr std::size_t kMostSuspects = 8;
/// A round of the largest fabric's counters, or of its inventories, takes less.
constexpr std::int64_t kLongestRoundSeconds = 3600;

double share_of_rate(const Flow& flow, double gbps) {
  return std::max(flow.sent, flow.received) * 8 / 1e9 / flow.seconds() / gbps;
}

/// The planes of one RDMA port have one counter, and so one entry.
template <typename Visit>
void for_each_counted_port(const Node& node, MeteredPorts& ports, Visit visit) {
  for (const RailPort& port : node.ports) {
    if (!has_own_rdma_port(node, port)) continue;
    const auto metered = ports.find({port.guid, port.hca_port});
    visit(port, metered == ports.end() ? nullptr : &metered->second);
  }
}

template <typename Visit>
void for_each_uplink_flow(const MeteredPorts& ports, const Switch& device, Visit visit) {
  for (auto at = ports.lower_bound({device.guid, 0});
       at != ports.end() && at->first.first == device.guid; ++at) {
    if (at->second.flow && at->second.gbps > 0) visit(at->second, *at->second.flow);
  }
}

/// One job on one node.
struct Tenant {
  const NodeHolder* holder = nullptr;
  GpuMask gpus = 0;

  /// A job without GPUs may send on any port, if it has another node to send to.
  bool uses(GpuMask port_gpus) const {
    return gpus == 0 ? holder->run.nodes > 1 : (gpus & port_gpus) != 0;
  }
};

bool is_shared(const Tenant& own, std::span<const Tenant> all, GpuMask port_gpus,
               const Flow& flow) {
  return std::ranges::any_of(all, [&](const Tenant& other) {
    const JobRecord& run = other.holder->run;
    if (other.holder == own.holder || run.start > flow.to_ms / 1000) return false;
    if (run.end == 0) return other.uses(port_gpus);
    // Slurm has forgotten its GPUs.
    return run.end >= flow.from_ms / 1000 && !has_all(own.gpus, port_gpus);
  });
}

/// What one run sent in one sweep.
struct Sending {
  const NodeHolder* holder = nullptr;
  RunTraffic* traffic = nullptr;
  Waiting waiting;
  /// Its bytes from below each switch whose uplinks it may cross.
  std::map<SwitchId, double> below_leaves;
  std::map<SwitchId, double> below_spines;
};

RailTraffic& on_rail(RunTraffic& traffic, std::uint32_t rail) {
  const auto at = std::ranges::lower_bound(traffic.rails, rail, {}, &RailTraffic::rail);
  return at != traffic.rails.end() && at->rail == rail ? *at : *traffic.rails.insert(at, {rail});
}

/// Charges the new flows of one sweep.
class Sweep {
 public:
  Sweep(MeteredPorts& ports, const RailMap& map, std::span<const NodeHolder> holders)
      : ports_(ports), map_(map), tenants_(map.nodes.size()), spines_(map.switches.size()) {
    for (const NodeHolder& holder : holders) {
      const Placement& held = holder.placement;
      for (std::size_t i = 0; i < held.nodes.size(); ++i) {
        tenants_[index_of(held.nodes[i])].push_back({&holder, held.gpus[i]});
      }
    }
    for (const Trunk& trunk : map.trunks) {
      for (const auto& [low, high] : {std::pair(trunk.a, trunk.b), std::pair(trunk.b, trunk.a)}) {
        if (map.at(low).tier < map.at(high).tier) spines_[index_of(low)].push_back(high);
      }
    }
  }

  /// False if none of the run's ports has a new flow.
  bool charge_ports(const NodeHolder& holder, RunTraffic& traffic) {
    Sending sending{&holder, &traffic};
    std::map<std::uint32_t, std::uint32_t> ports_on_rail;
    bool any = false;
    for (std::size_t i = 0; i < holder.placement.nodes.size(); ++i) {
      const NodeId id = holder.placement.nodes[i];
      const Tenant own{&holder, holder.placement.gpus[i]};
      for_each_counted_port(map_.at(id), ports_, [&](const RailPort& port, MeteredPort* metered) {
        // Without an inventory, any GPU may have the port.
        const GpuMask paired = gpus_of(map_.at(id), port);
        const GpuMask gpus = paired == 0 ? ~GpuMask{0} : paired;
        if (!own.uses(gpus)) return;
        ++ports_on_rail[index_of(port.rail)];
        if (metered == nullptr || !metered->is_new || !metered->flow) return;
        const Flow& flow = *metered->flow;
        if (flow.from_ms / 1000 <= holder.run.start) return;
        any = true;
        if (is_shared(own, tenants_[index_of(id)], gpus, flow)) {
          on_rail(traffic, index_of(port.rail)).shared_seconds += flow.seconds();
        } else {
          charge_port(sending, map_.at(id), port, *metered, flow);
        }
      });
    }
    if (!any) return false;
    for (const auto& [rail, count] : ports_on_rail) {
      std::uint32_t& most = on_rail(traffic, rail).ports;
      most = std::max(most, count);
    }
    ++traffic.sweeps;
    traffic.slowdown_sum += holder.placement.cost.slowdown;
    traffic.worst_slowdown = std::max(traffic.worst_slowdown, holder.placement.cost.slowdown);
    sendings_.push_back(std::move(sending));
    return true;
  }

  /// Adds what each run had around it: its peers, its uplinks and the jobs that shared them.
  void compare_runs() {
    Waiting all_runs;
    std::map<SwitchId, std::vector<const Sending*>> senders;
    for (const Sending& sending : sendings_) {
      all_runs.add(sending.waiting);
      for (const auto* below : {&sending.below_leaves, &sending.below_spines}) {
        for (const auto& entry : *below) senders[entry.first].push_back(&sending);
      }
    }
    Waiting all_uplinks;
    for (const auto& [key, port] : ports_) {
      if (port.is_new && port.flow && port.gbps > 0) all_uplinks.add(port.flow->waiting);
    }
    for (const Sending& sending : sendings_) {
      sending.traffic->peers.add(all_runs);
      sending.traffic->peers.add(sending.waiting, -1);
      add_uplinks(sending, all_uplinks);
      add_suspects(sending, senders);
    }
  }

 private:
  void charge_port(Sending& sending, const Node& node, const RailPort& port, MeteredPort& metered,
                   const Flow& flow) const {
    const std::uint32_t number = index_of(port.rail);
    RailTraffic& rail = on_rail(*sending.traffic, number);
    rail.seconds += flow.seconds();
    rail.sent += flow.sent;
    rail.received += flow.received;
    rail.waiting.add(flow.waiting);
    sending.waiting.add(flow.waiting);

    const std::uint64_t run = sending.holder->run.key();
    if (std::exchange(metered.run, run) != run) metered.waiting = {};
    metered.waiting.add(flow.waiting);
    std::optional<PortWaiting>& worst = sending.traffic->worst_port;
    if (metered.waiting.ticks > 0 && (!worst || metered.waiting.ticks >= worst->waiting.ticks)) {
      worst = {node.name, number, metered.waiting};
    }

    const Cost& cost = sending.holder->placement.cost;
    if (!port.leaf || (cost.pair_hops == 0 && cost.aligned)) return;
    sending.below_leaves[*port.leaf] += flow.sent;
    if (cost.pods < 2) return;
    const std::vector<SwitchId>& spines = spines_[index_of(*port.leaf)];
    for (const SwitchId spine : spines) {
      sending.below_spines[spine] += flow.sent / static_cast<double>(spines.size());
    }
  }

  void add_uplinks(const Sending& sending, const Waiting& all) const {
    std::optional<UplinkTraffic>& uplinks = sending.traffic->uplinks;
    std::optional<Waiting> own;
    for (const auto* below : {&sending.below_leaves, &sending.below_spines}) {
      for (const auto& entry : *below) {
        const Switch& device = map_.at(entry.first);
        for_each_uplink_flow(ports_, device, [&](const MeteredPort& port, const Flow& flow) {
          if (!port.is_new || flow.from_ms / 1000 <= sending.holder->run.start) return;
          if (!own) own.emplace();
          own->add(flow.waiting);
          const double load = share_of_rate(flow, port.gbps);
          if (!uplinks) uplinks = {device.name, load};
          if (load > uplinks->load)
            uplinks = {device.name, load, uplinks->waiting, uplinks->others};
        });
      }
    }
    if (!own || !uplinks) return;
    uplinks->waiting.add(*own);
    uplinks->others.add(all);
    uplinks->others.add(*own, -1);
  }

  static void add_suspects(const Sending& sending,
                           const std::map<SwitchId, std::vector<const Sending*>>& senders) {
    // The same bytes are below a leaf and below its spines.
    std::unordered_map<const Sending*, double> most;
    for (const auto tier : {&Sending::below_leaves, &Sending::below_spines}) {
      std::unordered_map<const Sending*, double> bytes;
      for (const auto& entry : sending.*tier) {
        for (const Sending* other : senders.at(entry.first)) {
          const auto found = (other->*tier).find(entry.first);
          if (other != &sending && found != (other->*tier).end()) bytes[other] += found->second;
        }
      }
      for (const auto& [other, sent] : bytes) most[other] = std::max(most[other], sent);
    }
    std::vector<Suspect>& suspects = sending.traffic->suspects;
    for (const auto& [other, sent] : most) {
      if (sent < kLeastTrafficBytes) continue;
      const JobRecord& run = other->holder->run;
      auto known = std::ranges::find(suspects, run.name(), &Suspect::job);
      if (known == suspects.end()) known = suspects.insert(known, {run.name(), run.uid});
      known->sent += sent;
    }
    std::sort(suspects.begin(), suspects.end(), [](const Suspect& a, const Suspect& b) {
      return std::tie(b.sent, a.job) < std::tie(a.sent, b.job);
    });
    suspects.resize(std::min(suspects.size(), kMostSuspects));
  }

  MeteredPorts& ports_;
  const RailMap& map_;
  /// By NodeId.
  std::vector<std::vector<Tenant>> tenants_;
  /// By SwitchId, those that it has uplinks to.
  std::vector<std::vector<SwitchId>> spines_;
  std::vector<Sending> sendings_;
};

std::string load_path(const std::string& state_dir) { return state_dir + "/load.json"; }

}  // namespace

void record_count(MeteredPort& port, const TrafficCount& count) {
  if (count.at_ms == port.last.at_ms) return;
  const TrafficCount last = std::exchange(port.last, count);
  port.flow.reset();
  port.is_new = true;
  if (last.at_ms == 0 || count.at_ms < last.at_ms) return;
  if (count.sent < last.sent || count.received < last.received) return;
  Flow flow{last.at_ms, count.at_ms, static_cast<double>(count.sent - last.sent),
            static_cast<double>(count.received - last.received)};
  if (count.waits && last.waits && *count.waits >= *last.waits) {
    flow.waiting = {static_cast<double>(*count.waits - *last.waits), flow.sent};
  }
  port.flow = flow;
}

std::vector<JobRecord> charge_runs(MeasuredRuns& runs, MeteredPorts& ports, const RailMap& map,
                                   std::span<const NodeHolder> holders, std::int64_t now) {
  MeasuredRuns earlier = std::exchange(runs, {});
  Sweep sweep(ports, map, holders);
  for (const NodeHolder& holder : holders) {
    const JobRecord& run = holder.run;
    const auto known = earlier.find(run.key());
    if (run.end != 0 && known != earlier.end()) {
      known->second.state = run.state;
      known->second.end = run.end;
    }
    if (run.end != 0 || run.nodes < 2 || run.verdict.empty()) continue;
    JobRecord& measured = runs[run.key()] = run;
    const bool is_new = known == earlier.end();
    RunTraffic& traffic = measured.traffic.emplace(
        is_new ? RunTraffic{} : std::move(known->second.traffic).value_or(RunTraffic{}));
    if (!is_new) earlier.erase(known);
    if (!sweep.charge_ports(holder, traffic) && is_new) runs.erase(run.key());
  }
  sweep.compare_runs();
  for (auto& entry : ports) entry.second.is_new = false;
  std::vector<JobRecord> ended;
  for (auto& [key, run] : earlier) {
    // Slurm tells nothing of a run once its job is back in the queue.
    if (run.end == 0) {
      run.state.clear();
      run.end = std::max(now, run.start);
    }
    ended.push_back(std::move(run));
  }
  return ended;
}

FabricLoad load_of(MeteredPorts& ports, const RailMap& map, std::int64_t now) {
  std::erase_if(ports, [now](const auto& entry) {
    return entry.second.last.at_ms / 1000 < now - kLongestRoundSeconds;
  });
  const auto percent = [](const Flow& flow, double gbps) {
    return static_cast<std::uint32_t>(std::lround(100 * std::min(share_of_rate(flow, gbps), 1.0)));
  };
  FabricLoad load{now};
  for (const Node& node : map.nodes) {
    for_each_counted_port(node, ports, [&](const RailPort& port, const MeteredPort* metered) {
      double rate = 0;
      for (const RailPort& plane : ports_on(node, port.rail)) {
        if (plane.guid == port.guid && plane.health != Health::Down) rate += gbps(plane.rate);
      }
      if (metered == nullptr || !metered->flow || rate == 0) return;
      auto& rails = load.nodes.try_emplace(node.name, map.rails.size()).first->second;
      auto& most = rails[index_of(port.rail)];
      most = std::max(most.value_or(0), percent(*metered->flow, rate));
    });
  }
  for (const Switch& device : map.switches) {
    for_each_uplink_flow(ports, device, [&](const MeteredPort& port, const Flow& flow) {
      std::uint32_t& most = load.switches[device.name];
      most = std::max(most, percent(flow, port.gbps));
    });
  }
  return load;
}

// Storing.

void visit_fields(RecordOf<FabricLoad> auto& load, auto& visitor) {
  visitor.field("measured_at", load.measured_at);
  visitor.field("nodes", load.nodes);
  visitor.field("switches", load.switches);
}

struct StoredPort {
  PortKey key;
  MeteredPort port;
};

void visit_fields(RecordOf<StoredPort> auto& stored, auto& visitor) {
  visitor.field("guid", stored.key.first);
  visitor.field("port", stored.key.second);
  visit_fields(stored.port.last, visitor);
  visitor.sparse("run", stored.port.run, 0U);
  visitor.sparse("run_waits", stored.port.waiting.ticks, 0.0);
  visitor.sparse("run_sent", stored.port.waiting.bytes, 0.0);
}

void visit_fields(RecordOf<std::vector<StoredPort>> auto& ports, auto& visitor) {
  visitor.field("ports", ports);
}

void save_load(const std::string& state_dir, const FabricLoad& load) {
  write_file_atomically(load_path(state_dir), to_stored_json(kLoadFormat, load));
}

FabricLoad read_load(const std::string& state_dir) {
  const std::string path = load_path(state_dir);
  if (state_dir.empty() || !stamp_of(path).exists()) return {};
  FabricLoad load;
  read_stored_json(kLoadFormat, read_text_file(path), path, load);
  return load;
}

void save_metered_ports(const std::string& path, const MeteredPorts& ports) {
  std::vector<StoredPort> stored;
  stored.reserve(ports.size());
  for (const auto& [key, port] : ports) stored.push_back({key, port});
  write_file_atomically(path, to_stored_json(kCountsFormat, stored));
}

MeteredPorts read_metered_ports(const std::string& path) {
  if (!stamp_of(path).exists()) return {};
  std::vector<StoredPort> stored;
  read_stored_json(kCountsFormat, read_text_file(path), path, stored);
  MeteredPorts ports;
  for (const auto& [key, port] : stored) ports.emplace(key, port);
  return ports;
}

}  // namespace railyard
