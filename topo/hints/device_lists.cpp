#include "topo/hints/device_lists.h"

#include <algorithm>
#include <array>

#include "topo/base/bits.h"
#include "topo/base/strings.h"

namespace railyard {
namespace {

/// The task's GPUs among those that have ports, or none where that cannot be told. Where as many
/// tasks as GPUs all see every GPU, each takes the one at its own position, as launchers and
/// frameworks do.
std::vector<std::size_t> gpus_of_task(const NodePorts& ports, const HintRequest& request) {
  const Task& task = request.task;
  GpuMask of_job = 0;
  for (std::uint32_t gpu = 0; gpu < ports.gpu_ports.size(); ++gpu) {
    if (!ports.gpu_ports[gpu].empty()) of_job |= bit_at(gpu);
  }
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

/// The user's value, or else the site's. Empty where neither sets it.
std::string_view value_in_task(std::string_view name, const HintRequest& request,
                               const HintSettings& settings) {
  if (const auto own = request.environment.get(name)) return *own;
  const auto site = std::ranges::find(settings.variables.rbegin(), settings.variables.rend(), name,
                                      &Variable::name);
  return site == settings.variables.rend() ? std::string_view() : site->value;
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

}  // namespace

std::string comma_list(const std::vector<std::string>& items) {
  std::string list;
  for (const std::string& item : items) list += (list.empty() ? "" : ",") + item;
  return list;
}

std::vector<Variable> device_lists(const NodePorts& ports, RailWiring wiring,
                                   const HintRequest& request, const HintSettings& settings) {
  const std::string all = comma_list(ports.names);
  std::vector<std::string> own = ports_of_task(ports, wiring, request);
  const std::string nearest_hca = own.front().substr(0, own.front().find(':'));
  std::vector<Variable> lists = {{"NCCL_IB_HCA", "=" + all}};
  if (allows_verbs(value_in_task("UCX_TLS", request, settings))) {
    // The list covers TCP too. Without these, a task that later turns to TCP or enters a container
    // that lacks the HCA would have no transport. Every network namespace has "lo".
    own.insert(own.end(), request.interfaces.begin(), request.interfaces.end());
    if (std::ranges::count(own, "lo") == 0) own.emplace_back("lo");
    lists.push_back({"UCX_NET_DEVICES", comma_list(own)});
  }
  // NVSHMEM would drop the mapping for the list.
  if (value_in_task("NVSHMEM_HCA_PE_MAPPING", request, settings).empty()) {
    lists.push_back({"NVSHMEM_HCA_LIST", all});
  }
  lists.push_back({"EP_NIC_NAME", nearest_hca});
  return lists;
}

}  // namespace railyard
