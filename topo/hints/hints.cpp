#include "topo/hints/hints.h"

#include <algorithm>

#include "topo/base/error.h"
#include "topo/base/hostlist.h"
#include "topo/base/size_limits.h"
#include "topo/base/strings.h"
#include "topo/hints/node_ports.h"

namespace railyard {
namespace {

std::string comma_list(const std::vector<std::string>& items) {
  std::string list;
  for (const std::string& item : items) list += (list.empty() ? "" : ",") + item;
  return list;
}

/// The task's GPUs, as far as the plan knows them. Where as many tasks as GPUs all see every GPU,
/// each takes the one at its own position, as launchers and frameworks do.
std::vector<std::size_t> gpus_of_task(const NodePorts& ports, const Task& task) {
  std::vector<std::size_t> gpus;
  bool sees_all = true;
  for (std::size_t gpu = 0; gpu < ports.gpu_ports.size(); ++gpu) {
    if (!ports.gpu_ports[gpu]) continue;
    if (task.gpus == 0 || ((task.gpus >> gpu) & 1U) != 0) {
      gpus.push_back(gpu);
    } else {
      sees_all = false;
    }
  }
  if (sees_all && task.local_count == gpus.size() && task.local_id < gpus.size()) {
    return {gpus[task.local_id]};
  }
  return gpus;
}

/// Where rails are not joined, a task needs them all to reach the tasks beside other GPUs.
std::string ucx_devices(const NodePorts& ports, const Task& task, RailWiring wiring) {
  std::vector<std::string> devices;
  const auto add = [&](const std::string& name) {
    if (std::ranges::find(devices, name) == devices.end()) devices.push_back(name);
  };
  for (const std::size_t gpu : gpus_of_task(ports, task)) {
    add(ports.names[ports.gpu_ports[gpu].value_or(0)]);
    for (std::size_t port = 0; port < ports.extra_gpus.size(); ++port) {
      if (ports.extra_gpus[port] == gpu) add(ports.names[port]);
    }
  }
  if (devices.empty() || wiring == RailWiring::Separate) std::ranges::for_each(ports.names, add);
  return comma_list(devices);
}

void describe_ports(const NodePorts& ports, std::vector<Variable>& variables) {
  if (ports.names.empty()) return;
  variables.push_back({"RAILYARD_HCAS", comma_list(ports.names)});
  std::vector<std::string> pairs;
  for (std::size_t gpu = 0; gpu < ports.gpu_ports.size(); ++gpu) {
    if (const auto port = ports.gpu_ports[gpu]) {
      pairs.push_back(std::to_string(gpu) + "=" + ports.names[*port]);
    }
  }
  if (!pairs.empty()) variables.push_back({"RAILYARD_GPU_HCAS", comma_list(pairs)});
}

void describe_job(const JobPlan& plan, std::vector<Variable>& variables) {
  std::vector<std::string> names;
  names.reserve(plan.nodes.size());
  for (const PlannedNode& node : plan.nodes) names.push_back(node.name);
  variables.push_back({"RAILYARD_NODELIST", compress_hostlist(names)});
  variables.push_back({"RAILYARD_FIRST_NODE", names.front()});
  if (!plan.rails.empty()) variables.push_back({"RAILYARD_RAILS", comma_list(plan.rails)});
  std::vector<std::string> dropped;
  dropped.reserve(plan.dropped.size());
  for (const DroppedRail& rail : plan.dropped) dropped.push_back(rail.rail);
  if (!dropped.empty()) variables.push_back({"RAILYARD_DROPPED_RAILS", comma_list(dropped)});
}

std::string dropped_notice(const JobPlan& plan) {
  if (plan.dropped.empty() || plan.rails.empty()) return {};
  std::string causes;
  for (const DroppedRail& rail : plan.dropped) {
    causes += (causes.empty() ? "" : ", ") + rail.rail + " (not working on " + rail.node + ")";
  }
  return "dropped on all of the job's nodes: " + causes;
}

/// Adds what the plan says of the job and of this node, and finds the node's ports.
NodePorts follow_plan(const JobPlan& plan, const HintRequest& request, std::vector<Variable>& out) {
  describe_job(plan, out);
  const auto node = std::ranges::find(plan.nodes, request.node, &PlannedNode::name);
  if (node == plan.nodes.end()) return {.fault = "the node is not one of the job's"};
  out.push_back({"RAILYARD_NODE_RANK", std::to_string(node - plan.nodes.begin())});
  if (!node->group.empty()) {
    out.push_back({"RAILYARD_GROUP", node->group});
    if (plan.rails.empty()) return {.fault = "no rail works on all of the job's nodes"};
  }
  return find_planned_ports(*node, request.hcas);
}

bool is_mapped(const JobPlan& plan, const std::string& name) {
  const auto node = std::ranges::find(plan.nodes, name, &PlannedNode::name);
  return node != plan.nodes.end() && !node->group.empty();
}

/// A node whose ports cannot be matched with the other nodes', or null. Lists on the others could
/// leave UCX without a transport that reaches it.
const PlannedNode* first_outsider(const JobPlan& plan, const HintSettings& settings) {
  const auto unmapped = [](const PlannedNode& node) { return node.group.empty(); };
  const bool none_mapped = std::ranges::all_of(plan.nodes, unmapped);
  const auto outsider = std::ranges::find_if(plan.nodes, [&](const PlannedNode& node) {
    return none_mapped ? override_for(settings.local_rails, node.name) == nullptr : unmapped(node);
  });
  return outsider == plan.nodes.end() ? nullptr : &*outsider;
}

void add_site_variables(const HintSettings& settings, std::vector<Variable>& variables) {
  for (const Variable& added : settings.variables) {
    std::erase_if(variables, [&](const Variable& hint) { return hint.name == added.name; });
    if (!added.value.empty()) variables.push_back(added);
  }
}

}  // namespace

Hints task_hints(const HintRequest& request, const HintSettings& settings) {
  Hints hints;
  JobPlan plan;
  NodePorts ports{.fault = "the job has no plan from the controller"};
  try {
    if (!request.plan.empty()) {
      plan = decode_plan(request.plan);
      ports = follow_plan(plan, request, hints.variables);
    }
  } catch (const InputError& error) {
    ports.fault = error.what();
  }
  const PairingOverride* listed = override_for(settings.local_rails, request.node);
  if (listed != nullptr && !is_mapped(plan, request.node)) {
    ports = find_listed_ports(*listed, request.hcas);
    // The plan's rails are those of other nodes.
    std::erase_if(hints.variables,
                  [](const Variable& each) { return each.name == "RAILYARD_RAILS"; });
    plan.has_gpus = plan.has_gpus || request.task.gpus != 0;
  }
  describe_ports(ports, hints.variables);
  if (!settings.enabled || !request.wanted) return hints;

  hints.fault = ports.fault;
  if (const PlannedNode* outsider = first_outsider(plan, settings); outsider == nullptr) {
    hints.notice = dropped_notice(plan);
  } else if (hints.fault.empty()) {
    hints.fault = "the job's node " + outsider->name + " is not in the map";
  }
  if (hints.fault.empty()) {
    hints.variables.push_back({"NCCL_IB_HCA", "=" + comma_list(ports.names)});
    hints.variables.push_back({"UCX_NET_DEVICES", ucx_devices(ports, request.task, plan.wiring)});
  }
  // All ranks must agree on the rest, so it does not depend on this node's ports.
  if (plan.wiring != RailWiring::Joined) {
    hints.variables.push_back({"NCCL_CROSS_NIC", plan.wiring == RailWiring::Separate ? "0" : "1"});
  }
  if (plan.has_gpus) hints.variables.push_back({"CUDA_DEVICE_ORDER", "PCI_BUS_ID"});
  add_site_variables(settings, hints.variables);
  return hints;
}

GpuMask parse_gpu_indices(std::string_view text) {
  GpuMask mask = 0;
  for (const std::string_view range : split(text, ",")) {
    const std::size_t dash = range.find('-');
    const auto first = parse_number<std::size_t>(range.substr(0, dash));
    const auto last =
        dash == range.npos ? first : parse_number<std::size_t>(range.substr(dash + 1));
    if (!first || !last || *first > *last || *last >= kMaxGpusPerNode) return 0;
    for (std::size_t gpu = *first; gpu <= *last; ++gpu) mask |= GpuMask{1} << gpu;
  }
  return mask;
}

}  // namespace railyard
