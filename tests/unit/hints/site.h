// The whole way from a generated fabric to one task's variables.
#pragma once

#include <algorithm>
#include <array>
#include <map>

#include "topo/hints/hints.h"
#include "topo/hints/plan.h"
#include "topo/infer/infer.h"
#include "topo/model/map_queries.h"
#include "topo/sim/generate.h"

namespace railyard::testing {

using Job = std::vector<std::pair<std::string, GpuMask>>;
using Variables = std::map<std::string, std::string>;

struct Site {
  explicit Site(const FabricSpec& spec) : generated(generate(spec)) { discover(); }

  void discover() { map = infer_map(generated.fabric, {.inventories = generated.inventories}); }

  std::vector<Hca>& hcas(const std::string& node) {
    return std::ranges::find(generated.inventories, node, &Inventory::node)->hcas;
  }

  void rename(const std::string& node, const std::vector<std::string>& names) {
    for (std::size_t i = 0; i < names.size(); ++i) hcas(node)[i].name = names[i];
  }

  Allocation allocate(const Job& job) const {
    const NodeIndex index(map);
    Allocation allocation{.job_id = 7, .pairing_overrides = by_hand};
    for (const auto& [name, gpus] : job) allocation.nodes.push_back({name, index.find(name), gpus});
    return allocation;
  }

  /// With the fault and the notice, if there are any, under those names.
  Variables variables(const Job& job, const std::string& node, Task task = {}) {
    const std::string plan = encode_plan(plan_job(map, allocate(job)));
    const std::string step_nodes = "SLURM_STEP_NODELIST=" + step;
    const std::array<const char*, 2> environment = {step_nodes.c_str(), nullptr};
    const Hints hints = task_hints({.node = node,
                                    .hcas = hcas(node),
                                    .plan = plan,
                                    .task = task,
                                    .environment = Environment(environment.data()),
                                    .gpus = gpu_layout,
                                    .pcie = pcie,
                                    .chosen = chosen,
                                    .role = role},
                                   settings);
    Variables result;
    for (const Variable& variable : hints.variables) result[variable.name] = variable.value;
    if (!hints.fault.empty()) result["fault"] = hints.fault;
    if (!hints.notice.empty()) result["notice"] = hints.notice;
    return result;
  }

  std::string ports(const Job& job, const std::string& node) {
    Variables all = variables(job, node);
    return all.contains("fault") ? "none: " + all["fault"] : all["RAILYARD_HCAS"];
  }

  std::string nccl(const Job& job, const std::string& node) {
    Variables all = variables(job, node);
    return all.contains("NCCL_IB_HCA") ? all["NCCL_IB_HCA"] : "unset" + all["fault"];
  }

  GeneratedFabric generated;
  RailMap map;
  HintSettings settings;
  /// A host list, or empty for the whole job.
  std::string step;
  PcieLayout pcie;
  GpuLayout gpu_layout;
  std::vector<PairingOverride> by_hand;
  LibrarySettings chosen;
  TaskRole role = TaskRole::Rank;
};

}  // namespace railyard::testing
