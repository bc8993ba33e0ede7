#include "topo/hints/hints.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <limits>
#include <map>
#include <numeric>
#include <set>

#include "topo/base/bits.h"
#include "topo/base/error.h"
#include "topo/base/hostlist.h"
#include "topo/base/strings.h"
#include "topo/hints/node_ports.h"
#include "topo/hints/plan.h"

namespace railyard {
namespace {

using Words = std::vector<std::string>;

/// Without the empty ones.
std::string joined(Words items, std::string_view separator) {
  std::erase(items, "");
  return fmt::format("{}", fmt::join(items, separator));
}

std::string comma_list(const Words& items) { return joined(items, ","); }

// When NCCL, UCX, NVSHMEM and DeepEP need a list of ports, and what it holds.

/// The task's GPUs among those that have ports, or none where that cannot be told. Where as many
/// tasks as GPUs all see every GPU, each takes the one at its own position, as launchers and
/// frameworks do.
std::vector<std::size_t> gpus_of_task(GpuMask of_job, const HintRequest& request) {
  const Task& task = request.task;
  const bool sees_all = task.gpus == 0 || has_all(task.gpus, of_job);
  if (!sees_all && !task.gpus_certain) return {};
  std::vector<std::size_t> gpus =
      in_runtime_order(sees_all ? of_job : of_job & task.gpus, request.gpus);
  if (sees_all && task.local_count == gpus.size() && task.local_id < gpus.size()) {
    return {gpus[task.local_id]};
  }
  return gpus;
}

/// Where rails may not be joined, a task needs them all to reach the tasks beside other GPUs.
Ports ports_of_task(const StepPorts& ports, RailWiring wiring, const HintRequest& request) {
  Ports own;
  const auto add = [&](const NodePort& port) {
    if (port.works() && !has_port(own, port.name)) own.push_back(port);
  };
  for (const std::size_t gpu : gpus_of_task(ports.gpus(), request)) {
    std::ranges::for_each(ports.of_gpu[gpu], add);
  }
  if (own.empty() || wiring != RailWiring::Joined) std::ranges::for_each(ports.own, add);
  return own;
}

/// The user's values, and else the site's. `file` says in words where each is set.
LibrarySettings choices_of(const HintRequest& request, const HintSettings& settings) {
  LibrarySettings choices;
  for (const auto& [name, value] : settings.variables) choices[name] = {value, "railyard.conf"};
  for (const auto& [name, own] : request.chosen) {
    choices[name] = {own.value, own.file.empty() ? "the environment" : printable(own.file)};
  }
  return choices;
}

/// Whether a value of UCX_TLS leaves UCX any transport that uses an HCA.
bool allows_verbs(std::string_view transports) {
  const std::string lower = to_lower(transports);
  const std::vector<std::string_view> names = split(lower, "^\\, ");
  if (transports.starts_with('^')) return std::ranges::count(names, "ib") == 0;
  constexpr std::array kFamilies = {"all", "ib", "rc", "ud", "dc", "srd", "gga"};
  return names.empty() || std::ranges::any_of(names, [&](std::string_view name) {
           return std::ranges::count(kFamilies, name.substr(0, name.find_first_of("_:"))) > 0;
         });
}

/// What a PCIe 5 link carries. GPUs before Hopper have less.
constexpr double kHopperGbps = 384;

/// What NCCL and NVSHMEM would make of the node's working ports. Both take those nearest to a GPU,
/// and NCCL also any that is faster.
struct NearestPorts {
  /// The switches of the job's ports, with an empty one for a port beside no GPU.
  std::set<std::string_view> switches;
  /// The slowest of the job's ports.
  double rail_gbps = std::numeric_limits<double>::max();
  /// See far_port_for_trees.
  std::string far_port;
  /// The job's ports, and those of other rails that do no harm.
  Words rails;
  /// Ports that they may use, and that are on no working rail.
  Words stray;
  /// Ports that they would take from a GPU of another job, for no gain.
  Words neighbors;

  /// NCCL does not slow its channels to less than half for the sake of one more port.
  bool is_fast_enough(const NodePort& port) const { return 2 * port.port->gbps >= rail_gbps; }
};

/// On GPUs before Hopper, NCCL 2.26 to 2.28 find no tree, and fall back to one channel, if every
/// port is the best one on the switch of one of the job's GPUs, unless those sit in pairs. Any
/// other port prevents that just by being there. This gives the one that NCCL is least likely to
/// use, or nothing if none is needed.
std::string far_port_for_trees(const StepPorts& ports, const Ports& active, const PcieLayout& pcie,
                               const NearestPorts& nearest) {
  const std::size_t gpus = count_bits(ports.gpus());
  if (nearest.switches.contains("") || gpus < 2) return {};
  if ((pcie.gpu_gbps > 0 ? pcie.gpu_gbps : nearest.rail_gbps) >= kHopperGbps) return {};
  std::map<std::string_view, int> gpus_on;
  for (const auto& [gpu, above] : pcie.gpu_switches) ++gpus_on[above];
  const bool in_pairs = std::ranges::all_of(gpus_on, [](const auto& on) { return on.second > 1; });
  if (in_pairs && gpus >= 2 * nearest.switches.size()) return {};
  Ports far;
  for (const NodePort& port : active) {
    const bool on_other_rail = has_port(ports.others, port.name);
    if (on_other_rail && !nearest.switches.contains(port.gpu_switch)) return {};
    const bool on_a_rail = on_other_rail || has_port(ports.own, port.name) ||
                           std::ranges::count(ports.dead, port.name, &DeadRail::port) > 0;
    const bool worse = port.gpu_switch.empty() || port.port->gbps < nearest.rail_gbps;
    if (!on_a_rail && worse) far.push_back(port);
  }
  const auto appeal = [&](const NodePort& port) {
    return std::pair(!port.gpu_switch.empty() && nearest.is_fast_enough(port), port.port->gbps);
  };
  return far.empty() ? "" : std::ranges::min(far, {}, appeal).name;
}

NearestPorts nearest_ports(const StepPorts& ports, const Ports& active, const PcieLayout& pcie) {
  NearestPorts nearest{.rails = names_of(ports.own)};
  for (const NodePort& port : ports.own) {
    if (!port.works()) continue;
    nearest.switches.insert(port.gpu_switch);
    nearest.rail_gbps = std::min(nearest.rail_gbps, port.port->gbps);
  }
  nearest.far_port = far_port_for_trees(ports, active, pcie, nearest);
  const auto has_hca = [&](const auto& gpu) {
    return std::ranges::any_of(pcie.hca_switches,
                               [&](auto& hca) { return hca.second == gpu.second; });
  };
  // Otherwise some GPU has no port of its own beside it, and may look as far as any.
  const bool all_served = std::ranges::all_of(pcie.gpu_switches, has_hca) &&
                          !nearest.switches.contains("") && ports.inactive().empty() &&
                          ports.dead.empty();
  const bool one_port_is_enough =
      all_served && count_bits(ports.gpus()) <= ports.own.size() &&
      nearest.rail_gbps >= (pcie.gpu_gbps > 0 ? pcie.gpu_gbps : kHopperGbps);
  for (const NodePort& port : active) {
    const auto drops_it = [&](const DeadRail& rail) {
      return rail.dropped && rail.port == port.name;
    };
    if (has_port(ports.own, port.name) || port.name == nearest.far_port ||
        std::ranges::any_of(ports.dead, drops_it)) {
      continue;
    }
    if (has_port(ports.others, port.name)) {
      const bool useless = one_port_is_enough && nearest.switches.contains(port.gpu_switch);
      (useless ? nearest.neighbors : nearest.rails).push_back(port.name);
    } else if (!all_served || !port.gpu_switch.empty() || nearest.is_fast_enough(port)) {
      // Without GPUDirect all paths go through the CPU, and a far port is as near as any.
      nearest.stray.push_back(port.name);
    }
  }
  return nearest;
}

/// Such as "mlx5_4:1 (on no working rail)". Empty without ports.
std::string ports_in_words(const Words& ports, const char* remark) {
  return ports.empty() ? "" : fmt::format("{} ({})", comma_list(ports), remark);
}

/// Such as "rail2 (not working on n4)".
std::string dead_rails_in_words(const StepPorts& ports, bool dropped) {
  Words words;
  for (const DeadRail& rail : ports.dead) {
    if (rail.dropped == dropped) words.push_back(rail.name + " (not working on " + rail.node + ")");
  }
  return joined(words, ", ");
}

/// Says which bad ports the user's or the site's value of a variable lets through, if any.
std::string kept_in_words(const std::string& name, decltype(nccl_admits) admits,
                          const LibrarySettings& choices, const StepPorts& ports, Words stray) {
  if (!choices.contains(name)) return {};
  const LibrarySetting& choice = choices.at(name);
  Words words;
  for (const DeadRail& rail : ports.dead) {
    std::erase(stray, rail.port);
    if (rail.port.empty() || !admits(choice.value, rail.port)) continue;
    words.push_back(fmt::format("{} ({} is not working on {})", rail.port, rail.name, rail.node));
  }
  std::erase_if(stray, [&](const std::string& port) { return !admits(choice.value, port); });
  words.push_back(ports_in_words(stray, "on no working rail"));
  const std::string kept = joined(words, ", ");
  return kept.empty() ? "" : fmt::format("{}, as set in {}, keeps {}", name, choice.file, kept);
}

std::string notice_of(const StepPorts& ports, const Words& stray, const LibrarySettings& choices) {
  std::string kept = joined({kept_in_words("NCCL_IB_HCA", nccl_admits, choices, ports, stray),
                             kept_in_words("UCX_NET_DEVICES", ucx_admits, choices, ports, stray)},
                            "; ");
  if (!kept.empty() || ports.dead.empty()) return kept;
  if (const std::string rails = dead_rails_in_words(ports, true); !rails.empty()) {
    return fmt::format("dropped on all of the {}'s nodes: {}", ports.whole_job ? "job" : "step",
                       rails);
  }
  return "still used on the other nodes, which is likely to be faster: " +
         dead_rails_in_words(ports, false);
}

/// A variable's value, and why it is needed. Without a value, why it is not.
struct DeviceList {
  std::string value;
  std::string reason;
};

/// NVSHMEM's list, from which NCCL's differs little.
DeviceList rails_list(const StepPorts& ports, const NearestPorts& nearest) {
  const std::string left_out =
      joined({dead_rails_in_words(ports, true), ports_in_words(nearest.stray, "on no working rail"),
              ports_in_words(nearest.neighbors, "for GPUs that the job does not have")},
             ", ");
  if (left_out.empty()) return {"", "by itself it takes only ports that the job should use"};
  return {comma_list(nearest.rails), "it leaves out " + left_out};
}

DeviceList nccl_list(DeviceList rails, const StepPorts& ports, const std::string& far_port,
                     const Ports& all) {
  if (rails.value.empty()) {
    if (far_port.empty()) return rails;
    return {"", "without " + far_port + ", NCCL 2.26 to 2.28 would fall back to one channel"};
  }
  Words names = {rails.value, far_port};
  // A launcher may copy the list to nodes on which a rail works that is down here. NCCL skips it.
  for (const DeadRail& rail : ports.dead) {
    const auto port = std::ranges::find(all, rail.port, &NodePort::name);
    if (!rail.dropped && port != all.end() && !port->works() && !has_port(ports.own, rail.port)) {
      names.push_back(rail.port);
    }
  }
  return {"=" + comma_list(names), rails.reason};
}

/// UCX goes by the CPU and not the GPU, so it may take any of the `active` ports.
DeviceList ucx_list(const StepPorts& ports, const Ports& of_task, std::size_t active,
                    const HintRequest& request, std::string_view transports) {
  if (!allows_verbs(transports)) return {"", "UCX_TLS rules out the HCAs"};
  const bool bound = ports.binds(request.task);
  if (of_task.size() == active && !bound && std::ranges::none_of(ports.dead, &DeadRail::dropped)) {
    return {"", "the task may use every active port"};
  }
  const bool narrowed = bound || of_task.size() < ports.own.size() - ports.inactive().size();
  // The list covers TCP and listeners too. Every network namespace has "lo".
  return {comma_list({comma_list(names_of(of_task)), comma_list(request.interfaces), "lo"}),
          narrowed ? "it keeps the task on the ports of its own GPUs"
                   : "it keeps the task on the job's ports"};
}

/// DeepEP asks one HCA for its bandwidth.
DeviceList deep_ep_list(const StepPorts& ports, const NodePort& nearest) {
  const auto is_default = [](const NodePort& port) {
    return port.hca->name == "mlx5_0" && port.works();
  };
  if (std::ranges::any_of(ports.own, is_default)) {
    return {"", "its default, mlx5_0, is one of the job's HCAs"};
  }
  return {nearest.hca->name, "its default, mlx5_0, is not one of the job's HCAs"};
}

/// Where a node's lists may be used.
enum class ListScope : std::uint8_t {
  /// On every node of the job.
  Job,
  ThisNode,
  /// Likewise, but this task may hand its variables to other nodes, so it gets none.
  Withheld,
};

/// Adds the variables that tell NCCL, UCX, NVSHMEM and DeepEP which ports to use, their reasons and
/// the notice. Each is set only where its library would choose worse without it. NCCL's and
/// NVSHMEM's lists are the same for all of a node's tasks. UCX and DeepEP get ports near the task's
/// GPUs. `ports` has no fault.
void add_device_lists(const StepPorts& ports, RailWiring wiring, ListScope scope,
                      const HintRequest& request, const HintSettings& settings, Hints& hints) {
  const LibrarySettings choices = choices_of(request, settings);
  const auto add = [&](const std::string& name, const DeviceList& list) {
    const bool needed = !list.value.empty();
    std::string reason = (needed ? "set: " : "not needed: ") + list.reason;
    if (choices.contains(name)) reason = "left to the setting in " + choices.at(name).file;
    if (needed && scope != ListScope::Job) {
      reason += "; the batch script lacks it, since other nodes may have other names";
    }
    hints.reasons.push_back({name, reason});
    if (needed && scope != ListScope::Withheld) hints.variables.push_back({name, list.value});
  };
  const Ports all = ports_of_node(request);
  Ports active = all;
  std::erase_if(active, [](const NodePort& port) { return !port.works(); });
  const NearestPorts nearest = nearest_ports(ports, active, request.pcie);
  const DeviceList rails = rails_list(ports, nearest);
  const Ports of_task = ports_of_task(ports, wiring, request);
  const bool pe_mapped =
      !rails.value.empty() && !setting_in(choices, "NVSHMEM_HCA_PE_MAPPING").empty();
  add("NCCL_IB_HCA", nccl_list(rails, ports, nearest.far_port, all));
  add("UCX_NET_DEVICES",
      ucx_list(ports, of_task, active.size(), request, setting_in(choices, "UCX_TLS")));
  add("NVSHMEM_HCA_LIST",
      pe_mapped ? DeviceList{"", "it would override NVSHMEM_HCA_PE_MAPPING"} : rails);
  add("EP_NIC_NAME", deep_ep_list(ports, of_task.front()));
  if (scope != ListScope::Withheld) hints.notice = notice_of(ports, nearest.stray, choices);
}

// The job's own variables, and where its lists hold.

/// Empty where Slurm's list has been overwritten, which is no reason to withhold the device lists.
std::vector<std::string> nodes_in(const HintRequest& request, std::string_view variable) try {
  return expand_hostlist(request.environment.text(variable));
} catch (const InputError&) {
  return {};
}

/// Empty outside a step.
std::vector<std::string> step_nodes(const HintRequest& request) {
  std::vector<std::string> nodes = nodes_in(request, "SLURM_STEP_NODELIST");
  if (!request.in_step || std::ranges::count(nodes, request.node) == 0) nodes.clear();
  return nodes;
}

/// The RAILYARD_* variables. Those that would be empty are left out.
std::vector<Variable> describe_job(const JobPlan& plan, const std::vector<std::string>& step,
                                   const StepPorts& ports, const HintRequest& request) {
  std::vector<Variable> variables;
  const auto add = [&](const char* name, std::string value) {
    if (!value.empty()) variables.push_back({name, std::move(value)});
  };
  add("RAILYARD_NODELIST", hostlist_of(plan.nodes));
  if (!plan.nodes.empty()) add("RAILYARD_FIRST_NODE", plan.nodes.front().name);
  add("RAILYARD_SPARE_NODES", hostlist_of(std::span(plan.nodes).last(plan.spares)));
  std::vector<std::string> domains;
  std::set<std::string_view> seen;
  for (const PlannedNode& node : plan.nodes) {
    if (seen.insert(node.domain).second) domains.push_back(node.domain);
  }
  add("RAILYARD_NVLINK_DOMAINS", comma_list(domains));
  if (const PlannedNode* node = plan.find(request.node)) {
    add("RAILYARD_NODE_RANK", std::to_string(node - plan.nodes.data()));
    if (!step.empty()) {
      std::vector<std::uint32_t> order =
          step_order(plan, step, request.environment.get(kOrderedStepVariable).has_value());
      // A step that reaches beyond the plan, as a heterogeneous one does, keeps Slurm's order,
      // which is the only one that all of its nodes know.
      if (order.empty()) {
        order.resize(step.size());
        std::iota(order.begin(), order.end(), 0);
      }
      const auto here =
          std::ranges::find_if(order, [&](auto at) { return step[at] == node->name; });
      add("RAILYARD_STEP_RANK", std::to_string(here - order.begin()));
      add("RAILYARD_STEP_FIRST_NODE", step[order.front()]);
    }
    add("RAILYARD_NVLINK_DOMAIN", node->domain);
    add("RAILYARD_GROUP", node->group);
  }
  std::vector<std::string> rails;
  for_each_bit(ports.rails, [&](std::uint32_t rail) { rails.push_back(plan.rails[rail]); });
  add("RAILYARD_RAILS", comma_list(rails));
  std::vector<std::string> dropped;
  for (const DeadRail& rail : ports.dead) {
    if (rail.dropped) dropped.push_back(rail.name);
  }
  add("RAILYARD_DROPPED_RAILS", comma_list(dropped));
  add("RAILYARD_HCAS", comma_list(names_of(ports.own)));
  std::vector<std::string> pairs;
  for_each_bit(ports.gpus(), [&](std::uint32_t gpu) {
    pairs.push_back(std::to_string(gpu) + "=" + ports.working_port_of(gpu).name);
  });
  add("RAILYARD_GPU_HCAS", comma_list(pairs));
  return variables;
}

bool is_mapped(const PlannedNode* node) { return node != nullptr && !node->group.empty(); }

/// The job's first node that has no LocalRails line, or null.
const PlannedNode* first_unlisted(const JobPlan& plan, const HintSettings& settings) {
  for (const PlannedNode& node : plan.nodes) {
    if (override_for(settings.local_rails, node.name) == nullptr) return &node;
  }
  return nullptr;
}

/// A node whose ports cannot be matched with the other nodes', or null. Lists on the others could
/// leave UCX without a transport that reaches it.
const PlannedNode* first_outsider(const JobPlan& plan, const HintSettings& settings) {
  const auto unmapped = [](const PlannedNode& node) { return node.group.empty(); };
  if (std::ranges::all_of(plan.nodes, unmapped)) return first_unlisted(plan, settings);
  const auto outsider = std::ranges::find_if(plan.nodes, unmapped);
  return outsider == plan.nodes.end() ? nullptr : &*outsider;
}

/// Gives a node that the map lacks the ports of its LocalRails line. Where a site lists RoCE ports
/// for nodes that the map has on InfiniBand, that fabric is their storage network, and the job goes
/// without the map.
void follow_local_rails(const HintRequest& request, const HintSettings& settings, JobPlan& plan,
                        StepPorts& ports) {
  const PairingOverride* line = override_for(settings.local_rails, request.node);
  if (line == nullptr) return;
  StepPorts listed = find_listed_ports(*line, request);
  const PlannedNode* here = plan.find(request.node);
  if (here != nullptr && listed.ethernet && !ports.ethernet && !first_unlisted(plan, settings)) {
    plan.wiring = RailWiring::Joined;
    for (PlannedNode& node : plan.nodes) node.group.clear();
    ports.dead.clear();
  }
  if (is_mapped(here)) return;
  listed.dead = std::move(ports.dead);
  ports = std::move(listed);
  plan.has_gpus = plan.has_gpus || request.task.gpus != 0;
}

/// The plan is fixed when the job starts, so the job's other nodes cannot be made to follow.
std::string loss_warning(const StepPorts& ports, const std::string& node) {
  if (ports.changed) {
    return node + " gets no device lists, although the job's other nodes may: " + ports.fault;
  }
  if (ports.inactive().empty()) return {};
  return node + " has lost " + comma_list(names_of(ports.inactive())) +
         " (not active), which the job's other nodes still use; traffic may cross rails";
}

/// Whether both call their ports alike, apart from those that are dead on one.
bool have_same_names(const PlannedNode& a, const PlannedNode& b, std::size_t rails) {
  if (a.ports == b.ports && a.others == b.others) return true;
  if ((a.lacking & ~a.dead) != (b.lacking & ~b.dead)) return false;
  for (std::uint32_t rail = 0; rail < rails; ++rail) {
    if (has_all(a.lacking | b.lacking, bit_at(rail))) continue;
    const PlannedPort* there = port_on_rail(b, rail);
    if (there == nullptr || *there != *port_on_rail(a, rail)) return false;
  }
  const auto has_all_of = [](const PlannedNode& more, const PlannedNode& fewer) {
    return std::ranges::all_of(fewer.others, [&](const PlannedPort& port) {
      return std::ranges::count(more.others, port) > 0;
    });
  };
  return has_all_of(a, b) || has_all_of(b, a);
}

/// Whether this node's lists would also be right on every other node of the job.
bool lists_hold_everywhere(const JobPlan& plan, const StepPorts& ports, const HintRequest& request,
                           const HintSettings& settings) {
  // The other parts of a heterogeneous job have plans of their own, which a step need not carry.
  if (request.environment.get("SLURM_HET_SIZE")) return false;
  if (plan.nodes.size() == 1 || request.environment.get("SLURM_JOB_NUM_NODES") == "1") return true;
  if (!ports.by_name) return false;
  if (const PlannedNode* here = plan.find(request.node); is_mapped(here)) {
    return std::ranges::all_of(plan.nodes, [&](const PlannedNode& node) {
      return have_same_names(*here, node, plan.rails.size());
    });
  }
  const std::vector<PairingOverride>& lines = settings.local_rails;
  const std::vector<std::string>& own = override_for(lines, request.node)->hcas;
  if (plan.nodes.empty()) {
    return std::ranges::count(lines, own, &PairingOverride::hcas) == std::ssize(lines);
  }
  return std::ranges::all_of(plan.nodes, [&](const PlannedNode& node) {
    const PairingOverride* line = override_for(lines, node.name);
    return line != nullptr && line->hcas == own;
  });
}

/// Whether the task works with processes that its step did not start. Its lists may then be copied
/// to them, or they may have none. That is so for Ray's driver, which is alone in its step, and for
/// workers that are started beside a head on the job's first node. A task that is bound to GPUs
/// is a rank in any step.
bool reaches_beyond_step(const std::vector<std::string>& step, const StepPorts& ports,
                         const HintRequest& request) {
  if (request.role != TaskRole::Lone) return request.role == TaskRole::Launcher;
  if (ports.binds(request.task)) return false;
  const std::vector<std::string> job = nodes_in(request, "SLURM_JOB_NODELIST");
  return step.size() < 2 || (!job.empty() && std::ranges::count(step, job.front()) == 0);
}

/// The site's variables replace hints, and the libraries' own files win over both.
void apply_choices(const HintRequest& request, const HintSettings& settings, Hints& hints) {
  const auto remove = [&](const std::string& name) {
    return std::erase_if(hints.variables, [&](const Variable& hint) { return hint.name == name; });
  };
  for (const Variable& added : settings.variables) {
    remove(added.name);
    if (!added.value.empty()) hints.variables.push_back(added);
  }
  for (const auto& [name, setting] : request.chosen) {
    if (!setting.file.empty() && remove(name) > 0) hints.kept.push_back(name);
  }
}

bool user_wants_hints(const Environment& environment) {
  const std::string word = to_lower(trim(environment.text("RAILYARD_HINTS")));
  return word != "off" && word != "no" && word != "false" && word != "0";
}

}  // namespace

std::vector<std::uint8_t> runtime_positions(const GpuLayout& layout) {
  // CUDA is told to count in bus order. ROCm has no such setting, and Slurm's order must do.
  const bool by_bus = std::ranges::all_of(layout.devices, [](const GpuDevice& device) {
    return device.vendor == GpuVendor::Nvidia && !device.bus_id.empty();
  });
  const auto identity = [&](const GpuDevice& device) -> std::string_view {
    return device.bus_id.empty() ? device.files.front() : device.bus_id;
  };
  std::vector<std::string_view> gpus;
  for (const GpuDevice& device : layout.devices) {
    if (std::ranges::count(gpus, identity(device)) == 0) gpus.push_back(identity(device));
  }
  if (by_bus) std::ranges::sort(gpus);
  std::vector<std::uint8_t> positions;
  positions.reserve(layout.devices.size());
  for (const GpuDevice& device : layout.devices) {
    positions.push_back(std::ranges::find(gpus, identity(device)) - gpus.begin());
  }
  return positions;
}

std::vector<std::size_t> in_runtime_order(GpuMask gpus, const GpuLayout& layout) {
  const std::vector<std::uint8_t> positions = runtime_positions(layout);
  std::vector<std::size_t> order;
  for_each_bit(gpus, [&](std::uint32_t gpu) { order.push_back(gpu); });
  std::ranges::stable_sort(
      order, {}, [&](std::size_t gpu) { return gpu < positions.size() ? positions[gpu] : gpu; });
  return order;
}

Hints task_hints(const HintRequest& request, const HintSettings& settings) {
  JobPlan plan;
  StepPorts ports{.fault = "the job has no plan from the controller"};
  try {
    if (!request.plan.empty()) plan = decode_plan(request.plan);
  } catch (const InputError& error) {
    ports.fault = error.what();
  }
  const std::vector<std::string> step = step_nodes(request);
  if (!plan.nodes.empty()) {
    const bool whole_job = request.role == TaskRole::Launcher || request.role == TaskRole::MpiRank;
    ports = find_planned_ports(plan, std::span(step).first(whole_job ? 0 : step.size()), request);
  }
  follow_local_rails(request, settings, plan, ports);
  Hints hints{.variables = describe_job(plan, step, ports, request)};
  if (!settings.enabled || !user_wants_hints(request.environment)) return hints;

  hints.fault = ports.fault;
  if (const PlannedNode* outsider = first_outsider(plan, settings); outsider == nullptr) {
    if (plan.nodes.size() != 1) hints.warning = loss_warning(ports, request.node);
  } else if (hints.fault.empty()) {
    hints.fault = "the job's node " + outsider->name + " is not in the map";
  }
  if (hints.fault.empty()) {
    ListScope scope = ListScope::Job;
    if (!lists_hold_everywhere(plan, ports, request, settings)) {
      scope = reaches_beyond_step(step, ports, request) ? ListScope::Withheld : ListScope::ThisNode;
    }
    add_device_lists(ports, plan.wiring, scope, request, settings, hints);
  }
  // All ranks must agree on the rest, so it does not depend on this node's ports.
  if (plan.wiring == RailWiring::Separate) hints.variables.push_back({"NCCL_CROSS_NIC", "0"});
  // By itself CUDA counts a display card last, and in bus order it could take the place of a job's
  // GPU.
  if (plan.has_gpus && !request.gpus.shows_others)
    hints.variables.push_back({"CUDA_DEVICE_ORDER", "PCI_BUS_ID"});
  apply_choices(request, settings, hints);
  return hints;
}

}  // namespace railyard
