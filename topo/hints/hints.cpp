#include "topo/hints/hints.h"

#include <algorithm>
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
