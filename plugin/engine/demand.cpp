#include "plugin/engine/demand.h"

#include <algorithm>
#include <array>
#include <bit>
#include <string_view>

#include "topo/base/error.h"
#include "topo/base/strings.h"

namespace railyard {
namespace {

/// Each one costs a search, and thinner spreads than these are seldom free when thicker ones are
/// not.
constexpr std::size_t kMaxDemands = 8;

std::uint64_t divide_up(std::uint64_t total, std::uint64_t parts) {
  return (total + parts - 1) / parts;
}

std::uint32_t saturate(std::uint64_t count) { return std::min<std::uint64_t>(count, UINT32_MAX); }

/// The most that any one node has.
struct Capacity {
  std::uint32_t gpus = 0;
  std::uint32_t cpus = 0;
  std::uint64_t memory = 0;
  std::uint32_t required_nodes = 0;

  bool holds(const Demand& demand) const {
    return demand.gpus <= gpus && demand.cpus <= cpus && demand.memory <= memory;
  }
};

Capacity capacity_of(std::span<const railyard_node> nodes) {
  Capacity most;
  std::uint64_t last_mask = 0;
  for (const railyard_node& node : nodes) {
    if (node.fitting_gpus != last_mask) {
      last_mask = node.fitting_gpus;
      most.gpus = std::max<std::uint32_t>(most.gpus, std::popcount(last_mask));
    }
    most.cpus = std::max(most.cpus, node.cpus / (1 + node.idled_threads));
    most.memory = std::max(most.memory, node.memory);
    most.required_nodes += node.required ? 1 : 0;
  }
  return most;
}

std::uint64_t gpus_on_each(const railyard_job& job, std::uint32_t nodes, std::uint64_t tasks) {
  if (job.gpus_per_node != 0) return job.gpus_per_node;
  if (job.gpus_per_socket != 0) {
    return std::uint64_t{job.gpus_per_socket} * std::max(job.sockets_per_node, 1U);
  }
  return std::max(job.gpus_per_task * tasks, divide_up(job.gpus, nodes));
}

Demand spread_over(const railyard_job& job, std::uint32_t nodes) {
  std::uint64_t tasks = job.tasks_per_node;
  if (tasks == 0) tasks = std::max<std::uint64_t>(divide_up(job.tasks, nodes), 1);
  const std::uint64_t gpus = saturate(gpus_on_each(job, nodes, tasks));
  tasks = job.overcommit ? 1 : saturate(std::max(tasks, gpus * job.tasks_per_gpu));
  const std::uint64_t cpus =
      saturate(std::max({std::uint64_t{job.cpus_per_node}, divide_up(job.cpus, nodes),
                         tasks * std::max(job.cpus_per_task, 1U), gpus * job.cpus_per_gpu}));
  return {.min_nodes = nodes,
          .max_nodes = nodes,
          .gpus = saturate(gpus),
          .cpus = saturate(cpus),
          .memory = std::max(
              {job.memory_per_node, cpus * job.memory_per_cpu, gpus * job.memory_per_gpu})};
}

/// The bounds that Slurm itself draws from the other counts.
std::pair<std::uint32_t, std::uint32_t> node_bounds(const railyard_job& job) {
  std::uint64_t least = std::max(job.min_nodes, 1U);
  if (job.tasks_per_node != 0) least = std::max(least, divide_up(job.tasks, job.tasks_per_node));
  if (job.gpus_per_node != 0) least = std::max(least, divide_up(job.gpus, job.gpus_per_node));
  std::uint32_t most = job.max_nodes;
  if (job.tasks != 0) most = std::min(most, std::max(job.tasks, job.min_nodes));
  if (job.gpus != 0) most = std::min(most, job.gpus);
  return {saturate(least), most};
}

bool same_share(const Demand& a, const Demand& b) {
  return a.gpus == b.gpus && a.cpus == b.cpus && a.memory == b.memory;
}

}  // namespace

std::vector<Demand> list_demands(const railyard_job& job, std::span<const railyard_node> nodes) {
  const Capacity capacity = capacity_of(nodes);
  auto [least, most] = node_bounds(job);
  least = std::max(least, capacity.required_nodes);
  // Slurm withholds busy nodes from some questions, so too few of them still make a demand.
  most = std::min<std::uint64_t>(most, std::max<std::uint64_t>(nodes.size(), least));
  if (least > most || !capacity.holds(spread_over(job, most))) return {};
  while (!capacity.holds(spread_over(job, least))) ++least;

  Demand fewest = spread_over(job, least);
  if (job.gpus != 0) {
    std::vector<Demand> out{fewest};
    for (std::uint32_t gpus = fewest.gpus; gpus > 1 && out.size() < kMaxDemands; --gpus) {
      const std::uint32_t count = divide_up(job.gpus, gpus - 1);
      if (count > most) break;
      const Demand thinner = spread_over(job, count);
      if (thinner.gpus < out.back().gpus) out.push_back(thinner);
    }
    return out;
  }
  fewest.max_nodes = std::clamp(job.wanted_nodes, least, most);
  const Demand widest = spread_over(job, fewest.max_nodes);
  return same_share(widest, fewest) ? std::vector{fewest} : std::vector{widest, fewest};
}

namespace {

std::optional<ParallelLayout> layout_option(const railyard_job& job) try {
  return job.layout == nullptr ? std::nullopt : std::optional(parse_layout(job.layout));
} catch (const InputError&) {
  return std::nullopt;
}

std::optional<bool> order_option(const railyard_job& job) {
  if (job.order == nullptr) return std::nullopt;
  // Slurm hands down an option that has no value as "(null)".
  const std::string_view word = job.order;
  if (word.empty() || word == "(null)" || word == "yes") return true;
  return word == "no" ? std::optional(false) : std::nullopt;
}

}  // namespace

std::optional<RailsMode> rails_option(const railyard_job& job) {
  constexpr std::array<std::string_view, 4> kWords = {"auto", "now", "strict", "off"};
  const auto* word = std::ranges::find(kWords, to_lower(job.rails == nullptr ? "" : job.rails));
  if (word == kWords.end()) return std::nullopt;
  return static_cast<RailsMode>(word - kWords.begin());
}

std::uint32_t spares_of(const railyard_job& job, std::uint32_t count) {
  return job.spares < count ? job.spares : 0;
}

std::optional<ParallelLayout> layout_of(const railyard_job& job, std::uint32_t count,
                                        std::span<const railyard_node> nodes) {
  std::optional<ParallelLayout> layout = layout_option(job);
  if (!layout || !layout->is_open()) return layout;
  std::uint8_t node_gpus = 1;
  for (const railyard_node& node : nodes) node_gpus = std::max(node_gpus, node.gpu_count);
  return sized_for(*layout, {.min_nodes = count,
                             .max_nodes = count,
                             .gpus = job.gpus,
                             .gpus_per_node = std::max(job.gpus_per_node,
                                                       job.gpus_per_socket * job.sockets_per_node),
                             .gpus_per_task = job.gpus_per_task,
                             .tasks = job.tasks,
                             .tasks_per_node = job.tasks_per_node,
                             .spares = spares_of(job, count),
                             .ranks_per_launcher = job.exclusive ? node_gpus : 1U});
}

bool orders_tasks(const railyard_job& job, const PlaceSettings& settings) {
  if (job.keeps_order || job.heterogeneous) return false;
  return order_option(job).value_or(layout_option(job) || job.spares > 0 || settings.rank_order);
}

std::string ignored_option(const railyard_job& job, std::uint32_t count) {
  using namespace std::string_literals;
  if (job.bad_option != nullptr) return job.bad_option;
  if (job.rails != nullptr && !rails_option(job)) return "--rails="s + job.rails;
  if (job.order != nullptr && !order_option(job)) return "--rails-order="s + job.order;
  if (job.layout != nullptr && !layout_option(job)) return "--rails-layout="s + job.layout;
  return job.spares == spares_of(job, count) ? "" : "--rails-spares=" + std::to_string(job.spares);
}

}  // namespace railyard
