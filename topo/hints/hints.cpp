#include "topo/hints/hints.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "topo/base/bits.h"
#include "topo/base/error.h"
#include "topo/base/hostlist.h"
#include "topo/hints/device_lists.h"
#include "topo/hints/node_ports.h"
#include "topo/hints/plan.h"

namespace railyard {
namespace {

// The plan tells what the map knew when the job started. Where a node's own hardware says
// otherwise, the node is believed.

std::string_view switch_above(const SwitchesAbove& switches, std::string_view device) {
  const auto found = switches.find(device);
  return found == switches.end() ? std::string_view() : found->second;
}

std::string_view hca_of_port(std::string_view port) { return port.substr(0, port.find(':')); }

/// The GPU's share of the working compute ports on its switch, in bus order. Empty if they are so
/// few that the map may have sent it elsewhere to load the ports evenly.
std::vector<std::string> ports_beside(const std::string& gpu, const HintRequest& request,
                                      const std::vector<std::string>& compute) {
  const PcieLayout& pcie = request.pcie;
  const std::string_view own = switch_above(pcie.gpu_switches, gpu);
  std::vector<std::pair<std::string_view, std::string>> near;
  for (const Hca& hca : request.hcas) {
    if (switch_above(pcie.switches, hca.name) != own) continue;
    for (const HcaPort& port : hca.ports) {
      std::string name = port_name(hca, port);
      if (is_working(port) && std::ranges::count(compute, name) > 0) {
        near.emplace_back(hca.bus_id, std::move(name));
      }
    }
  }
  std::ranges::sort(near);
  std::size_t before = 0;
  std::size_t gpus = 1;
  for (const auto& [other, at] : pcie.gpu_switches) {
    gpus += at == own && other != gpu ? 1 : 0;
    before += at == own && other < gpu ? 1 : 0;
  }
  const std::size_t even_load = (pcie.gpu_switches.size() + compute.size() - 1) / compute.size();
  if (gpus > near.size() * even_load) return {};
  const std::size_t first = before * near.size() / gpus;
  std::vector<std::string> share = {near[first].second};
  for (std::size_t i = first + 1; i < (before + 1) * near.size() / gpus; ++i) {
    share.push_back(near[i].second);
  }
  return share;
}

RailMask ports_of_gpus(const NodePorts& ports) {
  RailMask used = 0;
  for (const std::vector<std::size_t>& own : ports.gpu_ports) {
    for (const std::size_t port : own) used |= bit_at(port);
  }
  return used;
}

/// Puts NodePorts::relinked among the job's ports, and gives their rails. A rail that the step's
/// other nodes drop stays out, since they cannot be told. `alone` says that there are none.
RailMask take_back_ports(bool alone, RailMask lacking, DeadRails& dead, NodePorts& ports) {
  RailMask taken = 0;
  for (const auto& [rail, name] : ports.relinked) {
    const RailMask bit = bit_at(rail);
    if (!alone && has_all(dead.dropped, bit)) continue;
    taken |= bit;
    const std::size_t position = count_bits(first_bits(rail) & (~lacking | taken));
    ports.names.insert(ports.names.begin() + position, name);
    for (std::vector<std::size_t>& own : ports.gpu_ports) {
      for (std::size_t& port : own) port += port >= position ? 1 : 0;
    }
  }
  if (alone) {
    dead.dropped &= ~taken;
    std::erase_if(dead.rails, [&](const DeadRail& rail) { return (rail.bit & taken) != 0; });
  }
  return taken;
}

/// Gives each GPU that is planned on a port elsewhere the ports of its own PCIe switch, if that has
/// enough of them. With `any_rail` they may replace some of the job's ports. Returns whether they
/// did.
bool pair_by_switches(const HintRequest& request, bool any_rail, NodePorts& ports) {
  std::vector<std::string> compute = ports.names;
  if (any_rail && compute.size() + ports.others.size() <= kMaxRails) {
    compute.insert(compute.end(), ports.others.begin(), ports.others.end());
  }
  const std::size_t planned = ports.names.size();
  const RailMask used = ports_of_gpus(ports);
  const std::size_t gpus = std::min(ports.gpu_ports.size(), request.gpu_bus_ids.size());
  for (std::size_t gpu = 0; gpu < gpus; ++gpu) {
    std::vector<std::size_t>& own = ports.gpu_ports[gpu];
    const std::string& bus_id = request.gpu_bus_ids[gpu];
    const std::string_view at = switch_above(request.pcie.gpu_switches, bus_id);
    if (own.empty() || at.empty()) continue;
    if (switch_above(request.pcie.switches, hca_of_port(ports.names[own.front()])) == at) continue;
    const std::vector<std::string> share = ports_beside(bus_id, request, compute);
    if (!share.empty()) own.clear();
    for (const std::string& name : share) {
      if (std::erase(ports.others, name) > 0) ports.names.push_back(name);
      own.push_back(std::ranges::find(ports.names, name) - ports.names.begin());
    }
  }
  if (ports.names.size() == planned) return false;
  const RailMask replaced = used & ~ports_of_gpus(ports);
  for_each_bit(replaced, [&](std::uint32_t port) { ports.others.push_back(ports.names[port]); });
  leave_out(ports, replaced);
  return true;
}

void describe_ports(const NodePorts& ports, std::vector<Variable>& variables) {
  if (ports.names.empty()) return;
  variables.push_back({"RAILYARD_HCAS", comma_list(ports.names)});
  std::vector<std::string> pairs;
  for (std::size_t gpu = 0; gpu < ports.gpu_ports.size(); ++gpu) {
    if (ports.gpu_ports[gpu].empty()) continue;
    pairs.push_back(std::to_string(gpu) + "=" + working_port_of(ports, gpu));
  }
  if (!pairs.empty()) variables.push_back({"RAILYARD_GPU_HCAS", comma_list(pairs)});
}

void describe_job(const JobPlan& plan, std::vector<Variable>& variables) {
  std::vector<std::string> names;
  names.reserve(plan.nodes.size());
  for (const PlannedNode& node : plan.nodes) names.push_back(node.name);
  variables.push_back({"RAILYARD_NODELIST", compress_hostlist(names)});
  variables.push_back({"RAILYARD_FIRST_NODE", names.front()});
  if (plan.spares > 0) {
    variables.push_back(
        {"RAILYARD_SPARE_NODES", compress_hostlist(std::span(names).last(plan.spares))});
  }
  std::vector<std::string> domains;
  std::set<std::string_view> seen{""};
  for (const PlannedNode& node : plan.nodes) {
    if (seen.insert(node.domain).second) domains.push_back(node.domain);
  }
  if (!domains.empty()) variables.push_back({"RAILYARD_NVLINK_DOMAINS", comma_list(domains)});
}

/// `lacking` are the rails that this node has no port for.
void describe_rails(const JobPlan& plan, RailMask lacking, const DeadRails& dead,
                    std::vector<Variable>& variables) {
  std::vector<std::string> rails;
  for_each_bit(first_bits(plan.rails.size()) & ~lacking & ~dead.dropped,
               [&](std::uint32_t i) { rails.push_back(plan.rails[i]); });
  if (!rails.empty()) variables.push_back({"RAILYARD_RAILS", comma_list(rails)});
  std::vector<std::string> dropped;
  for (const DeadRail& rail : dead.rails) {
    if (rail.dropped) dropped.push_back(rail.name);
  }
  if (!dropped.empty()) variables.push_back({"RAILYARD_DROPPED_RAILS", comma_list(dropped)});
}

/// Empty where Slurm's list has been overwritten, which is no reason to withhold the device lists.
std::vector<std::string> nodes_in(const HintRequest& request, std::string_view variable) try {
  return expand_hostlist(request.environment.get(variable).value_or(""));
} catch (const InputError&) {
  return {};
}

/// Empty outside a step.
std::vector<std::string> step_nodes(const HintRequest& request) {
  std::vector<std::string> nodes = nodes_in(request, "SLURM_STEP_NODELIST");
  if (!request.in_step || std::ranges::count(nodes, request.node) == 0) nodes.clear();
  return nodes;
}

/// A step that reaches beyond the plan, as a heterogeneous one does, keeps Slurm's order, which is
/// the only one that all of its nodes know.
void describe_step(const JobPlan& plan, const HintRequest& request,
                   const std::vector<std::string>& nodes, std::vector<Variable>& variables) {
  const Environment& environment = request.environment;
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
}

/// Adds what the plan says of the job and of this node, and finds the step's ports here.
NodePorts follow_plan(const JobPlan& plan, const HintRequest& request, DeadRails& dead,
                      std::vector<Variable>& out) {
  const std::vector<std::string> step = step_nodes(request);
  const bool whole_job = request.role == TaskRole::Launcher || request.role == TaskRole::MpiRank;
  dead = find_dead_rails(plan, whole_job ? std::vector<std::string>{} : step);
  const auto node = std::ranges::find(plan.nodes, request.node, &PlannedNode::name);
  describe_job(plan, out);
  if (node == plan.nodes.end()) {
    describe_rails(plan, 0, dead, out);
    return {.fault = "the node is not one of the job's"};
  }
  out.push_back({"RAILYARD_NODE_RANK", std::to_string(node - plan.nodes.begin())});
  describe_step(plan, request, step, out);
  if (!node->domain.empty()) out.push_back({"RAILYARD_NVLINK_DOMAIN", node->domain});
  if (!node->group.empty()) out.push_back({"RAILYARD_GROUP", node->group});
  NodePorts ports = dead.none_left && !node->group.empty()
                        ? NodePorts{.fault = "no rail works on all of the job's nodes"}
                        : find_planned_ports(*node, request.hcas);
  RailMask lacking = node->lacking;
  if (!ports.names.empty()) {
    const bool alone = (dead.whole_job ? plan.nodes.size() : step.size()) == 1;
    lacking &= ~take_back_ports(alone, lacking, dead, ports);
    drop_rails(lacking, request.hcas, dead, ports);
    const bool any_rail = plan.wiring == RailWiring::Joined && dead.rails.empty();
    // The plan has no names for the rails of the ports that come in.
    if (!node->paired_by_hand && pair_by_switches(request, any_rail, ports)) lacking = ~RailMask{0};
  }
  describe_rails(plan, lacking, dead, out);
  return ports;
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
bool lists_hold_everywhere(const JobPlan& plan, const NodePorts& ports, const HintRequest& request,
                           const HintSettings& settings) {
  // The other parts of a heterogeneous job have plans of their own, which a step need not carry.
  if (request.environment.get("SLURM_HET_SIZE")) return false;
  if (plan.nodes.size() == 1 || request.environment.get("SLURM_JOB_NUM_NODES") == "1") return true;
  if (!ports.by_name) return false;
  if (is_mapped(plan, request.node)) {
    const PlannedNode& here = *std::ranges::find(plan.nodes, request.node, &PlannedNode::name);
    return std::ranges::all_of(plan.nodes, [&](const PlannedNode& node) {
      return have_same_names(here, node, plan.rails.size());
    });
  }
  const auto listed = [&](const std::string& node) {
    return override_for(settings.local_rails, node)->hcas;
  };
  const std::vector<std::string> own = listed(request.node);
  if (plan.nodes.empty()) {
    return std::ranges::count(settings.local_rails, own, &PairingOverride::hcas) ==
           std::ssize(settings.local_rails);
  }
  return std::ranges::all_of(plan.nodes,
                             [&](const PlannedNode& node) { return listed(node.name) == own; });
}

/// Whether the task works with processes that its step did not start. Its lists may then be copied
/// to them, or they may have none. That is so for Ray's driver, which is alone in its step, and for
/// workers that are started beside a head on the job's first node. A task that is bound to GPUs
/// is a rank in any step.
bool reaches_beyond_step(const NodePorts& ports, const HintRequest& request) {
  if (request.role != TaskRole::Lone) return request.role == TaskRole::Launcher;
  if (is_bound(ports, request.task)) return false;
  const std::vector<std::string> step = step_nodes(request);
  const std::vector<std::string> job = nodes_in(request, "SLURM_JOB_NODELIST");
  return step.size() < 2 || (!job.empty() && std::ranges::count(step, job.front()) == 0);
}

/// For lists that would be wrong on another node.
void keep_lists_on_this_node(bool withheld, Hints& hints) {
  for (Variable& reason : hints.reasons) {
    const auto list = std::ranges::find(hints.variables, reason.name, &Variable::name);
    if (list == hints.variables.end()) continue;
    reason.value += "; the batch script lacks it, since other nodes may have other names";
    if (withheld) hints.variables.erase(list);
  }
  if (withheld) hints.notice.clear();
}

/// The site's variables replace hints, and the libraries' own files win over both.
void apply_choices(const HintRequest& request, const HintSettings& settings, Hints& hints) {
  for (const Variable& added : settings.variables) {
    std::erase_if(hints.variables, [&](const Variable& hint) { return hint.name == added.name; });
    if (!added.value.empty()) hints.variables.push_back(added);
  }
  for (const auto& [name, setting] : request.chosen) {
    const auto hint = std::ranges::find(hints.variables, name, &Variable::name);
    if (setting.file.empty() || hint == hints.variables.end()) continue;
    hints.variables.erase(hint);
    hints.kept.push_back(name);
  }
}

}  // namespace

Hints task_hints(const HintRequest& request, const HintSettings& settings) {
  Hints hints;
  JobPlan plan;
  DeadRails dead;
  NodePorts ports{.fault = "the job has no plan from the controller"};
  const PairingOverride* line = override_for(settings.local_rails, request.node);
  const NodePorts listed =
      line ? find_listed_ports(*line, request.hcas, request.gpu_positions) : NodePorts{};
  try {
    if (!request.plan.empty()) {
      plan = decode_plan(request.plan);
      if (map_has_other_network(plan, listed, request, settings)) plan = without_the_map(plan);
      ports = follow_plan(plan, request, dead, hints.variables);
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
    if (plan.nodes.size() != 1) hints.warning = loss_warning(ports, request.node);
  } else if (hints.fault.empty()) {
    hints.fault = "the job's node " + outsider->name + " is not in the map";
  }
  if (hints.fault.empty()) {
    add_device_lists({ports, dead, plan.wiring, request, settings}, hints);
    if (!lists_hold_everywhere(plan, ports, request, settings)) {
      keep_lists_on_this_node(reaches_beyond_step(ports, request), hints);
    }
  }
  // All ranks must agree on the rest, so it does not depend on this node's ports.
  if (plan.wiring == RailWiring::Separate) hints.variables.push_back({"NCCL_CROSS_NIC", "0"});
  if (plan.has_gpus) hints.variables.push_back({"CUDA_DEVICE_ORDER", "PCI_BUS_ID"});
  apply_choices(request, settings, hints);
  return hints;
}

}  // namespace railyard
