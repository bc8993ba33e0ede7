#include "plugin/engine/job_options.h"

#include <algorithm>
#include <array>
#include <string_view>

#include "topo/base/error.h"
#include "topo/base/strings.h"

namespace railyard {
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
