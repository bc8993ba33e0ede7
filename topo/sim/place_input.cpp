#include "topo/sim/place_input.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <map>

#include "topo/base/bits.h"
#include "topo/base/error.h"
#include "topo/base/file.h"
#include "topo/base/hostlist.h"
#include "topo/base/strings.h"
#include "topo/model/map_queries.h"

namespace railyard {
namespace {

/// As for sbatch, a list with a slash in it is the path of a file.
std::vector<NodeId> listed_nodes(const NodeIndex& index, const std::string& list,
                                 std::string_view option) try {
  const bool is_file = list == "-" || list.find('/') != std::string::npos;
  std::vector<NodeId> nodes;
  for (const std::string& name : expand_hostlist(is_file ? read_typed_file(list) : list)) {
    const std::optional<NodeId> node = index.find(name);
    if (!node) {
      throw InputError(
          fmt::format("{} is not in the map; `railyard show` lists its nodes", printable(name)));
    }
    nodes.push_back(*node);
  }
  return nodes;
} catch (const InputError& error) {
  throw InputError(fmt::format("{}: {}", option, error.what()));
}

std::vector<NodeId> find_nodes(const NodeIndex& index, const std::string& list,
                               std::string_view option) {
  std::vector<NodeId> nodes = listed_nodes(index, list, option);
  std::sort(nodes.begin(), nodes.end());
  nodes.erase(std::unique(nodes.begin(), nodes.end()), nodes.end());
  return nodes;
}

ParallelLayout fitting_layout(std::string_view text, JobSize size, std::string_view option) try {
  ParallelLayout layout = parse_layout(text);
  require_fit(layout, size);
  return sized_for(std::move(layout), size);
} catch (const InputError& error) {
  throw InputError(fmt::format("{}: {}", option, error.what()));
}

/// Takes the job's nodes out of `states`.
RunningJob running_job(const NodeIndex& index, const std::string& value,
                       std::span<NodeState> states) {
  const std::size_t colon = value.find(':');
  RunningJob job{.tasks = {.nodes = listed_nodes(index, value.substr(0, colon), "--running")}};
  const std::uint64_t nodes = job.tasks.nodes.size();
  if (nodes == 0) throw InputError("--running: expected HOSTLIST or HOSTLIST:LAYOUT");
  if (colon != value.npos) {
    job.layout = fitting_layout(value.substr(colon + 1), {nodes, nodes}, "--running");
    if (job.layout->is_open()) throw InputError("--running: give every size of the layout");
  }
  for (const NodeId node : job.tasks.nodes) states[index_of(node)].usable = false;
  return job;
}

/// Where the nodes that the job may use differ in their GPUs, any number of ranks may be right.
std::uint32_t gpus_on_every_node(std::span<const NodeState> states) {
  std::uint32_t gpus = 0;
  for (const NodeState& state : states) {
    if (!state.eligible || state.gpu_count == 0) continue;
    if (gpus != 0 && gpus != state.gpu_count) return 0;
    gpus = state.gpu_count;
  }
  return gpus;
}

void mark_used(const NodeIndex& index, const std::string& value, std::span<NodeState> states) {
  const auto refuse = [&] {
    return InputError(
        fmt::format("--used-gpus: expected HOSTLIST:GPUS, such as n[1-4]:0-3,6, "
                    "with GPUs that those nodes have, not '{}'",
                    printable(value)));
  };
  const std::size_t colon = value.rfind(':');
  if (colon == std::string::npos) throw refuse();
  const GpuMask used = parse_bit_ranges(std::string_view(value).substr(colon + 1));
  if (used == 0) throw refuse();
  for (const NodeId node : find_nodes(index, value.substr(0, colon), "--used-gpus")) {
    NodeState& state = states[index_of(node)];
    if (!has_all(first_bits(state.gpu_count), used)) throw refuse();
    state.free_gpus &= ~used;
  }
}

std::vector<NodeState> states_for(const RailMap& map, const NodeIndex& index,
                                  const PlaceOptions& options) {
  std::vector<NodeState> states = idle_nodes(map, options.node_gpus);
  for (NodeState& state : states) {
    state.usable = !options.free;
    // A job that asks for all GPUs wants nodes that have some.
    if (options.gpus_per_node == kAllGpus && state.gpu_count == 0) state.weight = 1;
  }
  for (const NodeId node : find_nodes(index, options.free.value_or(""), "--free")) {
    states[index_of(node)].usable = true;
  }
  std::vector<NodeId> excluded = find_nodes(index, options.excluded, "--exclude");
  excluded.insert(excluded.end(), options.foreign.begin(), options.foreign.end());
  for (const NodeId node : excluded) {
    states[index_of(node)].usable = states[index_of(node)].eligible = false;
  }
  for (const std::string& value : options.used_gpus) mark_used(index, value, states);
  for (NodeState& state : states) {
    const bool in_use = state.free_gpus != first_bits(state.gpu_count);
    if (in_use && options.gpus_per_node == kAllGpus) state.usable = false;
  }
  return states;
}

}  // namespace

std::uint32_t usual_node_gpus(const RailMap& map, std::uint32_t given) {
  if (given != 0) return given;
  std::array<std::size_t, kMaxGpusPerNode + 1> nodes{};
  for (const Node& node : map.nodes) ++nodes[std::min(node.gpu_ports.size(), kMaxGpusPerNode)];
  const auto commonest = std::max_element(nodes.begin() + 1, nodes.end());
  return *commonest > 0 ? commonest - nodes.begin() : 8;
}

std::vector<NodeState> idle_nodes(const RailMap& map, std::uint32_t given) {
  const std::uint32_t usual = usual_node_gpus(map, given);
  // Where no inventory has a GPU, they say nothing of the nodes' GPUs.
  const bool known =
      std::ranges::any_of(map.nodes, [](const Node& node) { return !node.gpu_ports.empty(); });
  std::vector<NodeState> states;
  states.reserve(map.nodes.size());
  for (const Node& node : map.nodes) {
    const std::uint8_t gpus = given != 0 || !known ? usual : gpu_count_of(node).value_or(usual);
    states.push_back(
        {.free_gpus = first_bits(gpus), .gpu_count = gpus, .usable = true, .eligible = true});
  }
  return states;
}

std::uint32_t total_gpus(std::span<const NodeState> states) {
  std::uint32_t gpus = 0;
  for (const NodeState& state : states) gpus += state.gpu_count;
  return gpus;
}

std::vector<NodeId> permitted_nodes(std::span<const NodeState> states, std::uint32_t gpus) {
  std::vector<NodeId> nodes;
  for (std::uint32_t node = 0; node < states.size(); ++node) {
    const bool fits = gpus == kAllGpus || gpus <= states[node].gpu_count;
    if (fits && states[node].eligible) nodes.push_back(NodeId{node});
  }
  return nodes;
}

PlaceInput::PlaceInput(const RailMap& map, const PlaceOptions& options) : map_(map) {
  const auto bounds = parse_range(options.count);
  if (!bounds || bounds->first == 0 || bounds->last > UINT32_MAX) {
    throw InputError(
        fmt::format("-N: expected a count from 1, or MIN-MAX, not '{}'", printable(options.count)));
  }
  if (options.contiguous && options.segment > 1) {
    throw InputError("--contiguous and --segment do not go together");
  }
  if (options.spares >= bounds->first) throw InputError("--spares must be less than -N");
  if ((bounds->last - options.spares) % options.segment > bounds->last - bounds->first) {
    throw InputError(fmt::format("-N {}{} is not a multiple of --segment", options.count,
                                 options.spares == 0 ? "" : " less --spares"));
  }
  const NodeIndex index(map);
  states_ = states_for(map, index, options);
  required_ = find_nodes(index, options.required, "--nodelist");
  if (required_.size() > bounds->last) {
    throw InputError(fmt::format("--nodelist has {} nodes, more than -N allows", required_.size()));
  }
  if (options.contiguous) {
    for (std::uint32_t node = 0; node < map.nodes.size(); ++node) {
      consecutive_.push_back(NodeId{node});
    }
    std::sort(consecutive_.begin(), consecutive_.end(),
              [&](NodeId a, NodeId b) { return natural_less(map.at(a).name, map.at(b).name); });
  }
  request_ = {.min_nodes = static_cast<std::uint32_t>(bounds->first),
              .max_nodes = static_cast<std::uint32_t>(bounds->last),
              .gpus_per_node = options.gpus_per_node,
              .required = required_,
              .max_groups = options.switches,
              .segment = options.segment,
              .spares = options.spares,
              .consecutive = consecutive_};
  for (const std::string& value : options.running)
    running_.push_back(running_job(index, value, states_));
  if (!options.layout) return;
  const std::uint32_t gpus =
      options.gpus_per_node == kAllGpus ? gpus_on_every_node(states_) : options.gpus_per_node;
  layout_ = fitting_layout(*options.layout,
                           {.min_nodes = bounds->first,
                            .max_nodes = bounds->last,
                            .gpus_per_node = gpus,
                            .spares = options.spares},
                           "--layout");
  if (layout_.is_open()) throw InputError("--layout: a size of auto needs --gpus-per-node here");
  request_.layout = &layout_;
}

std::string PlaceInput::obstacle() const {
  const bool whole = request_.gpus_per_node == kAllGpus;
  const auto suits = [&](std::size_t node) {
    return states_[node].usable &&
           (whole || count_bits(states_[node].free_gpus) >= request_.gpus_per_node);
  };
  const std::string free =
      whole ? "free" : fmt::format("free with {} GPUs", request_.gpus_per_node);
  for (const NodeId node : required_) {
    if (!suits(index_of(node))) {
      return fmt::format("the required node {} is not {}", printable(map_.at(node).name), free);
    }
  }
  std::map<std::uint32_t, std::size_t> on_island;
  std::size_t in_all = 0;
  std::size_t most = 0;
  for (std::size_t node = 0; node < states_.size(); ++node) {
    if (!suits(node)) continue;
    ++in_all;
    most = std::max(most, ++on_island[map_.at(map_.nodes[node].group).island]);
  }
  if (in_all < request_.min_nodes) {
    return fmt::format("{} of the {} nodes needed are {}", in_all, request_.min_nodes, free);
  }
  if (most < request_.min_nodes) {
    return fmt::format("no job may span islands, and the best has {} of the {} nodes needed", most,
                       request_.min_nodes);
  }
  return "no free nodes on one island meet --nodelist, --segment and --contiguous";
}

}  // namespace railyard
