#include "topo/hints/device_lists.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <limits>
#include <set>

#include "topo/base/bits.h"
#include "topo/base/strings.h"

namespace railyard {
namespace {

/// The task's GPUs among those that have ports, or none where that cannot be told. Where as many
/// tasks as GPUs all see every GPU, each takes the one at its own position, as launchers and
/// frameworks do.
std::vector<std::size_t> gpus_of_task(const NodePorts& ports, const HintRequest& request) {
  const Task& task = request.task;
  const GpuMask of_job = gpus_with_ports(ports);
  const bool sees_all = task.gpus == 0 || has_all(task.gpus, of_job);
  if (!sees_all && !task.gpus_certain) return {};
  std::vector<std::size_t> gpus =
      in_runtime_order(sees_all ? of_job : of_job & task.gpus, request.gpu_positions);
  if (sees_all && task.local_count == gpus.size() && task.local_id < gpus.size()) {
    return {gpus[task.local_id]};
  }
  return gpus;
}

/// Where rails may not be joined, a task needs them all to reach the tasks beside other GPUs.
std::vector<std::string> ports_of_task(const NodePorts& ports, RailWiring wiring,
                                       const HintRequest& request) {
  std::vector<std::string> names;
  const auto add = [&](const std::string& name) {
    if (std::ranges::count(names, name) + std::ranges::count(ports.inactive, name) == 0) {
      names.push_back(name);
    }
  };
  for (const std::size_t gpu : gpus_of_task(ports, request)) {
    for (const std::size_t port : ports.gpu_ports[gpu]) add(ports.names[port]);
  }
  if (names.empty() || wiring == RailWiring::Separate || wiring == RailWiring::Unknown)
    std::ranges::for_each(ports.names, add);
  return names;
}

/// The user's value, or else the site's. `file` then says in words where it is set.
std::optional<LibrarySetting> choice_of(std::string_view name, const StepPorts& step) {
  if (const auto own = step.request.chosen.find(name); own != step.request.chosen.end()) {
    const auto& [value, file] = own->second;
    return LibrarySetting{value, file.empty() ? "the environment" : printable(file)};
  }
  const std::vector<Variable>& added = step.settings.variables;
  const auto site = std::ranges::find(added.rbegin(), added.rend(), name, &Variable::name);
  if (site == added.rend()) return std::nullopt;
  return LibrarySetting{site->value, "railyard.conf"};
}

bool has_value(std::string_view name, const StepPorts& step) {
  return !choice_of(name, step).value_or(LibrarySetting{}).value.empty();
}

/// Whether a value of UCX_TLS leaves UCX any transport that uses an HCA.
bool allows_verbs(std::string_view transports) {
  const bool excluding = transports.starts_with('^');
  const std::string lower = to_lower(transports);
  const std::vector<std::string_view> names = split(lower, "^\\, ");
  if (excluding) return std::ranges::count(names, "ib") == 0;
  constexpr std::array<std::string_view, 7> kFamilies = {"all", "ib",  "rc", "ud",
                                                         "dc",  "srd", "gga"};
  return names.empty() || std::ranges::any_of(names, [&](std::string_view name) {
           return std::ranges::count(kFamilies, name.substr(0, name.find_first_of("_:"))) > 0;
         });
}

struct ActivePort {
  std::string name;
  double gbps = 0;
  /// See PcieLayout::switches.
  std::string_view gpu_switch;
};

std::vector<ActivePort> active_ports(const HintRequest& request) {
  std::vector<ActivePort> active;
  for (const Hca& hca : request.hcas) {
    const auto at = request.pcie.switches.find(hca.name);
    for (const HcaPort& port : hca.ports) {
      if (!is_working(port) || !is_device_name(hca.name)) continue;
      active.push_back({port_name(hca, port), port.gbps});
      if (at != request.pcie.switches.end()) active.back().gpu_switch = at->second;
    }
  }
  return active;
}

bool is_among(const std::vector<std::string>& names, const std::string& name) {
  return std::ranges::find(names, name) != names.end();
}

/// What NCCL and NVSHMEM would make of the node's ports. Both take those nearest to a GPU, and NCCL
/// also any that is faster.
struct NearestPorts {
  /// The job's ports, and those of other rails that do no harm.
  std::vector<std::string> rails;
  /// Ports that they may use, and that are on no working rail.
  std::vector<std::string> stray;
  /// Ports that they would take from a GPU of another job, for no gain.
  std::vector<std::string> neighbors;
  /// See far_port_for_trees.
  std::string far_port;
};

/// NCCL does not slow its channels to less than half for the sake of one more port.
bool is_fast_enough(const ActivePort& port, double rail_gbps) { return 2 * port.gbps >= rail_gbps; }

/// What a PCIe 5 link carries. GPUs before Hopper have less.
constexpr double kHopperGbps = 384;

/// On GPUs before Hopper, NCCL 2.26 to 2.28 find no tree, and fall back to one channel, if every
/// port is the best one on the switch of one of the job's GPUs, unless those sit in pairs. Any
/// other port prevents that just by being there. This gives the one that NCCL is least likely to
/// use, or nothing if none is needed.
std::string far_port_for_trees(const StepPorts& step, const std::vector<ActivePort>& active,
                               const std::set<std::string_view>& own_switches, double rail_gbps) {
  const PcieLayout& pcie = step.request.pcie;
  const std::size_t gpus = count_bits(gpus_with_ports(step.ports));
  if (own_switches.contains("") || gpus < 2) return {};
  if ((pcie.gpu_gbps > 0 ? pcie.gpu_gbps : rail_gbps) >= kHopperGbps) return {};
  if (pcie.gpus_in_pairs && gpus >= 2 * own_switches.size()) return {};
  std::vector<ActivePort> far;
  for (const ActivePort& port : active) {
    if (is_among(step.ports.others, port.name) && !own_switches.contains(port.gpu_switch))
      return {};
    const bool on_a_rail = is_among(step.ports.names, port.name) ||
                           is_among(step.ports.others, port.name) ||
                           std::ranges::count(step.dead.rails, port.name, &DeadRail::port) > 0;
    if (!on_a_rail && (port.gpu_switch.empty() || port.gbps < rail_gbps)) far.push_back(port);
  }
  const auto appeal = [&](const ActivePort& port) {
    return std::pair(!port.gpu_switch.empty() && is_fast_enough(port, rail_gbps), port.gbps);
  };
  return far.empty() ? "" : std::ranges::min(far, {}, appeal).name;
}

NearestPorts nearest_ports(const StepPorts& step, const std::vector<ActivePort>& active) {
  const NodePorts& ports = step.ports;
  const PcieLayout& pcie = step.request.pcie;
  std::set<std::string_view> own_switches;
  double rail_gbps = std::numeric_limits<double>::max();
  for (const ActivePort& port : active) {
    if (!is_among(ports.names, port.name)) continue;
    own_switches.insert(port.gpu_switch);
    rail_gbps = std::min(rail_gbps, port.gbps);
  }
  // Otherwise some GPU has no port of its own beside it, and may look as far as any.
  const bool all_served = pcie.every_gpu_has_hca && !own_switches.contains("") &&
                          ports.inactive.empty() && step.dead.rails.empty();
  const bool one_port_is_enough = all_served &&
                                  count_bits(gpus_with_ports(ports)) <= ports.names.size() &&
                                  rail_gbps >= (pcie.gpu_gbps > 0 ? pcie.gpu_gbps : kHopperGbps);
  NearestPorts found{.rails = ports.names,
                     .far_port = far_port_for_trees(step, active, own_switches, rail_gbps)};
  for (const ActivePort& port : active) {
    const auto is_dropped = [&](const DeadRail& rail) {
      return rail.dropped && rail.port == port.name;
    };
    if (is_among(ports.names, port.name) || port.name == found.far_port ||
        std::ranges::any_of(step.dead.rails, is_dropped)) {
      continue;
    }
    if (is_among(ports.others, port.name)) {
      const bool useless = one_port_is_enough && own_switches.contains(port.gpu_switch);
      (useless ? found.neighbors : found.rails).push_back(port.name);
    } else if (!all_served || !port.gpu_switch.empty() || is_fast_enough(port, rail_gbps)) {
      // Without GPUDirect all paths go through the CPU, and a far port is as near as any.
      found.stray.push_back(port.name);
    }
  }
  return found;
}

std::string joined(const std::vector<std::string>& items, std::string_view separator) {
  return fmt::format("{}", fmt::join(items, separator));
}

/// Such as "rail2 (not working on n4)".
std::string dead_rails_in_words(const DeadRails& dead, bool dropped) {
  std::vector<std::string> words;
  for (const DeadRail& rail : dead.rails) {
    if (rail.dropped == dropped) words.push_back(rail.name + " (not working on " + rail.node + ")");
  }
  return joined(words, ", ");
}

/// Empty if NCCL and NVSHMEM choose as well by themselves.
std::string left_out_in_words(const DeadRails& dead, const NearestPorts& nearest) {
  std::vector<std::string> words;
  if (std::string rails = dead_rails_in_words(dead, true); !rails.empty()) words.push_back(rails);
  if (!nearest.stray.empty()) words.push_back(comma_list(nearest.stray) + " (on no working rail)");
  if (!nearest.neighbors.empty()) {
    words.push_back(comma_list(nearest.neighbors) + " (for GPUs that the job does not have)");
  }
  return joined(words, ", ");
}

/// Says which bad ports the user's or the site's value of a variable lets through, if any.
std::string kept_in_words(const std::string& name, decltype(nccl_admits) admits,
                          const StepPorts& step, std::vector<std::string> stray) {
  const std::optional<LibrarySetting> choice = choice_of(name, step);
  if (!choice) return {};
  std::vector<std::string> words;
  for (const DeadRail& rail : step.dead.rails) {
    std::erase(stray, rail.port);
    if (rail.port.empty() || !admits(choice->value, rail.port)) continue;
    words.push_back(fmt::format("{} ({} is not working on {})", rail.port, rail.name, rail.node));
  }
  std::erase_if(stray, [&](const std::string& port) { return !admits(choice->value, port); });
  if (!stray.empty()) words.push_back(comma_list(stray) + " (on no working rail)");
  if (words.empty()) return {};
  return fmt::format("{}, as set in {}, keeps {}", name, choice->file, joined(words, ", "));
}

std::string notice_of(const StepPorts& step, const NearestPorts& nearest) {
  std::vector<std::string> kept = {
      kept_in_words("NCCL_IB_HCA", nccl_admits, step, nearest.stray),
      kept_in_words("UCX_NET_DEVICES", ucx_admits, step, nearest.stray)};
  std::erase(kept, "");
  if (!kept.empty()) return joined(kept, "; ");
  if (const std::string rails = dead_rails_in_words(step.dead, true); !rails.empty()) {
    return fmt::format("dropped on all of the {}'s nodes: {}", step.dead.whole_job ? "job" : "step",
                       rails);
  }
  if (step.dead.rails.empty()) return {};
  return "still used on the other nodes, which is likely to be faster: " +
         dead_rails_in_words(step.dead, false);
}

/// A variable, and why it is needed. Without a value, why it is not.
struct DeviceList {
  std::string name;
  std::string value;
  std::string reason;
};

constexpr const char* kChoosesWell = "by itself it takes only ports that the job should use";

DeviceList nccl_list(const StepPorts& step, const NearestPorts& nearest) {
  const std::string left_out = left_out_in_words(step.dead, nearest);
  if (left_out.empty()) {
    return {"NCCL_IB_HCA", "",
            nearest.far_port.empty() ? kChoosesWell
                                     : "without " + nearest.far_port +
                                           ", NCCL 2.26 to 2.28 would fall back to one channel"};
  }
  std::vector<std::string> names = nearest.rails;
  if (!nearest.far_port.empty()) names.push_back(nearest.far_port);
  // A launcher may copy the list to nodes on which such a rail works. Here NCCL skips it.
  names.insert(names.end(), step.dead.down_here.begin(), step.dead.down_here.end());
  return {"NCCL_IB_HCA", "=" + comma_list(names), "it leaves out " + left_out};
}

DeviceList nvshmem_list(const StepPorts& step, const NearestPorts& nearest) {
  const std::string name = "NVSHMEM_HCA_LIST";
  const std::string left_out = left_out_in_words(step.dead, nearest);
  if (left_out.empty()) return {name, "", kChoosesWell};
  if (has_value("NVSHMEM_HCA_PE_MAPPING", step)) {
    return {name, "", "it would override NVSHMEM_HCA_PE_MAPPING"};
  }
  return {name, comma_list(nearest.rails), "it leaves out " + left_out};
}

/// UCX goes by the CPU and not the GPU, so it may take any active port.
DeviceList ucx_list(const StepPorts& step, std::vector<std::string> own, std::size_t active) {
  const std::string name = "UCX_NET_DEVICES";
  if (!allows_verbs(choice_of("UCX_TLS", step).value_or(LibrarySetting{}).value)) {
    return {name, "", "UCX_TLS rules out the HCAs"};
  }
  if (own.size() == active && !is_bound(step.ports, step.request.task) &&
      !std::ranges::any_of(step.dead.rails, &DeadRail::dropped)) {
    return {name, "", "the task may use every active port"};
  }
  const bool narrowed = is_bound(step.ports, step.request.task) ||
                        own.size() < step.ports.names.size() - step.ports.inactive.size();
  // The list covers TCP and listeners too. Every network namespace has "lo".
  own.insert(own.end(), step.request.interfaces.begin(), step.request.interfaces.end());
  if (!is_among(own, "lo")) own.emplace_back("lo");
  return {name, comma_list(own),
          narrowed ? "it keeps the task on the ports of its own GPUs"
                   : "it keeps the task on the job's ports"};
}

/// DeepEP asks one HCA for its bandwidth.
DeviceList deep_ep_list(const NodePorts& ports, const std::string& nearest) {
  const bool default_works = std::ranges::any_of(ports.names, [&](const std::string& name) {
    return name.starts_with("mlx5_0:") && !is_among(ports.inactive, name);
  });
  if (default_works) return {"EP_NIC_NAME", "", "its default, mlx5_0, is one of the job's HCAs"};
  return {"EP_NIC_NAME", nearest.substr(0, nearest.find(':')),
          "its default, mlx5_0, is not one of the job's HCAs"};
}

}  // namespace

std::string comma_list(const std::vector<std::string>& items) { return joined(items, ","); }

bool is_bound(const NodePorts& ports, const Task& task) {
  return task.gpus != 0 && (task.local_count > 1 || !has_all(task.gpus, gpus_with_ports(ports)));
}

void add_device_lists(const StepPorts& step, Hints& hints) {
  const std::vector<ActivePort> active = active_ports(step.request);
  const NearestPorts nearest = nearest_ports(step, active);
  const std::vector<std::string> own = ports_of_task(step.ports, step.wiring, step.request);
  for (const DeviceList& list :
       {nccl_list(step, nearest), ucx_list(step, own, active.size()), nvshmem_list(step, nearest),
        deep_ep_list(step.ports, own.front())}) {
    std::string reason = (list.value.empty() ? "not needed: " : "set: ") + list.reason;
    if (const std::optional<LibrarySetting> choice = choice_of(list.name, step)) {
      reason = "left to the setting in " + choice->file;
    }
    hints.reasons.push_back({list.name, reason});
    if (!list.value.empty()) hints.variables.push_back({list.name, list.value});
  }
  hints.notice = notice_of(step, nearest);
}

}  // namespace railyard
