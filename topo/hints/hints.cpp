#include "topo/hints/hints.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "topo/base/bits.h"
#include "topo/base/error.h"
#include "topo/base/hostlist.h"
#include "topo/hints/device_lists.h"
#include "topo/hints/node_ports.h"
#include "topo/hints/step_order.h"

namespace railyard {
namespace {

void describe_ports(const NodePorts& ports, std::vector<Variable>& variables) {
  if (ports.names.empty()) return;
  variables.push_back({"RAILYARD_HCAS", comma_list(ports.names)});
  std::vector<std::string> pairs;
  for (std::size_t gpu = 0; gpu < ports.gpu_ports.size(); ++gpu) {
    if (ports.gpu_ports[gpu].empty()) continue;
    pairs.push_back(std::to_string(gpu) + "=" + ports.names[ports.gpu_ports[gpu].front()]);
  }
  if (!pairs.empty()) variables.push_back({"RAILYARD_GPU_HCAS", comma_list(pairs)});
}

/// `lacking` is that of this node.
void describe_job(const JobPlan& plan, RailMask lacking, std::vector<Variable>& variables) {
  std::vector<std::string> names;
  names.reserve(plan.nodes.size());
  for (const PlannedNode& node : plan.nodes) names.push_back(node.name);
  variables.push_back({"RAILYARD_NODELIST", compress_hostlist(names)});
  variables.push_back({"RAILYARD_FIRST_NODE", names.front()});
  std::vector<std::string> domains;
  std::set<std::string_view> seen{""};
  for (const PlannedNode& node : plan.nodes) {
    if (seen.insert(node.domain).second) domains.push_back(node.domain);
  }
  if (!domains.empty()) variables.push_back({"RAILYARD_NVLINK_DOMAINS", comma_list(domains)});
  std::vector<std::string> rails;
  for_each_bit(first_bits(plan.rails.size()) & ~lacking,
               [&](std::uint32_t i) { rails.push_back(plan.rails[i]); });
  if (!rails.empty()) variables.push_back({"RAILYARD_RAILS", comma_list(rails)});
  std::vector<std::string> dropped;
  dropped.reserve(plan.dropped.size());
  for (const DroppedRail& rail : plan.dropped) dropped.push_back(rail.rail);
  if (!dropped.empty()) variables.push_back({"RAILYARD_DROPPED_RAILS", comma_list(dropped)});
}

/// A step that reaches beyond the plan, as a heterogeneous one does, keeps Slurm's order, which is
/// the only one that all of its nodes know.
void describe_step(const JobPlan& plan, const HintRequest& request,
                   std::vector<Variable>& variables) try {
  const Environment& environment = request.environment;
  const std::vector<std::string> nodes =
      expand_hostlist(environment.get("SLURM_STEP_NODELIST").value_or(""));
  const std::uint32_t here = std::ranges::find(nodes, request.node) - nodes.begin();
  if (here == nodes.size()) return;
  std::vector<std::uint32_t> order =
      step_order(plan, nodes, environment.get(kOrderedStepVariable).has_value());
  if (order.empty()) {
    order.resize(nodes.size());
    std::iota(order.begin(), order.end(), 0);
  }
  variables.push_back(
      {"RAILYARD_STEP_RANK", std::to_string(std::ranges::find(order, here) - order.begin())});
  variables.push_back({"RAILYARD_STEP_FIRST_NODE", nodes[order.front()]});
} catch (const InputError&) {
  // Slurm's list has been overwritten, which is no reason to withhold the device lists.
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
  const auto node = std::ranges::find(plan.nodes, request.node, &PlannedNode::name);
  describe_job(plan, node == plan.nodes.end() ? 0 : node->lacking, out);
  if (node == plan.nodes.end()) return {.fault = "the node is not one of the job's"};
  out.push_back({"RAILYARD_NODE_RANK", std::to_string(node - plan.nodes.begin())});
  if (request.in_step) describe_step(plan, request, out);
  if (!node->domain.empty()) out.push_back({"RAILYARD_NVLINK_DOMAIN", node->domain});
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

/// Where a site lists RoCE ports for nodes that the map has on InfiniBand, that fabric is their
/// storage network.
bool map_has_other_network(const JobPlan& plan, const NodePorts& listed, const HintRequest& request,
                           const HintSettings& settings) {
  const auto node = std::ranges::find(plan.nodes, request.node, &PlannedNode::name);
  return listed.ethernet && node != plan.nodes.end() &&
         !find_planned_ports(*node, request.hcas).ethernet &&
         std::ranges::all_of(plan.nodes, [&](const PlannedNode& each) {
           return override_for(settings.local_rails, each.name) != nullptr;
         });
}

JobPlan without_the_map(const JobPlan& plan) {
  JobPlan bare{.job_id = plan.job_id, .has_gpus = plan.has_gpus};
  for (const PlannedNode& node : plan.nodes)
    bare.nodes.push_back({.name = node.name, .domain = node.domain});
  return bare;
}

/// The plan is fixed when the job starts, so the job's other nodes cannot be made to follow.
std::string loss_warning(const NodePorts& ports, const std::string& node) {
  if (ports.changed) {
    return node + " gets no device lists, although the job's other nodes may: " + ports.fault;
  }
  if (ports.inactive.empty()) return {};
  return node + " has lost " + comma_list(ports.inactive) +
         " (not active), which the job's other nodes still use; traffic may cross rails";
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
  const PairingOverride* line = override_for(settings.local_rails, request.node);
  const NodePorts listed =
      line ? find_listed_ports(*line, request.hcas, request.gpu_positions) : NodePorts{};
  try {
    if (!request.plan.empty()) {
      plan = decode_plan(request.plan);
      if (map_has_other_network(plan, listed, request, settings)) plan = without_the_map(plan);
      ports = follow_plan(plan, request, hints.variables);
    }
  } catch (const InputError& error) {
    ports.fault = error.what();
  }
  if (line != nullptr && !is_mapped(plan, request.node)) {
    ports = listed;
    // The plan's rails are those of other nodes.
    std::erase_if(hints.variables,
                  [](const Variable& each) { return each.name == "RAILYARD_RAILS"; });
    plan.has_gpus = plan.has_gpus || request.task.gpus != 0;
  }
  describe_ports(ports, hints.variables);
  if (!settings.enabled || !user_wants_hints(request.environment)) return hints;

  hints.fault = ports.fault;
  if (const PlannedNode* outsider = first_outsider(plan, settings); outsider == nullptr) {
    hints.notice = dropped_notice(plan);
    if (plan.nodes.size() != 1) hints.warning = loss_warning(ports, request.node);
  } else if (hints.fault.empty()) {
    hints.fault = "the job's node " + outsider->name + " is not in the map";
  }
  if (hints.fault.empty()) {
    const std::vector<Variable> lists = device_lists(ports, plan.wiring, request, settings);
    hints.variables.insert(hints.variables.end(), lists.begin(), lists.end());
  }
  // All ranks must agree on the rest, so it does not depend on this node's ports.
  if (plan.wiring == RailWiring::Separate || plan.wiring == RailWiring::SharedLeaf) {
    hints.variables.push_back({"NCCL_CROSS_NIC", plan.wiring == RailWiring::Separate ? "0" : "1"});
  }
  if (plan.has_gpus) hints.variables.push_back({"CUDA_DEVICE_ORDER", "PCI_BUS_ID"});
  add_site_variables(settings, hints.variables);
  return hints;
}

}  // namespace railyard
