#include <fmt/format.h>

#include <algorithm>
#include <memory>

#include "daemon/common/map_option.h"
#include "daemon/railyard/commands.h"
#include "daemon/railyard/views/activity.h"
#include "topo/base/bits.h"
#include "topo/base/error.h"
#include "topo/base/hostlist.h"
#include "topo/base/strings.h"
#include "topo/base/table.h"
#include "topo/config/config.h"
#include "topo/json/view.h"
#include "topo/model/map_queries.h"
#include "topo/place/placer.h"
#include "topo/sim/place_input.h"
#include "topo/store/printed_json.h"

namespace railyard {
namespace {

struct PlaceCommand {
  MapOption map;
  PlaceOptions options;
  bool live = false;
  std::optional<std::string> partition;
  std::string routing;
  bool json = false;
};

std::vector<std::string> rail_names(const RailMap& map, RailMask rails) {
  std::vector<std::string> names;
  for_each_bit(rails & first_bits(map.rails.size()),
               [&](std::uint32_t rail) { names.push_back(map.rails[rail].name); });
  return names;
}

/// One row for each run of ranks that share their group and GPUs.
void show_ranks(View& view, const RailMap& map, const Placement& placement) {
  const auto group = [&](std::size_t rank) { return map.at(placement.nodes[rank]).group; };
  std::vector<std::pair<std::size_t, std::size_t>> runs;
  for (std::size_t rank = 0; rank < placement.working(); ++rank) {
    if (rank == 0 || group(rank) != group(rank - 1) ||
        placement.gpus[rank] != placement.gpus[rank - 1]) {
      runs.emplace_back(rank, rank);
    }
    runs.back().second = rank;
  }
  view.say("");
  view.table(runs, [&](View& row, const auto& run) {
    const auto [first, last] = run;
    row.cell("RANKS", first == last ? fmt::to_string(first) : fmt::format("{}-{}", first, last));
    row.cell("GROUP", map.at(group(first)).name);
    row.cell("GPUS", placement.gpus[first] == 0 ? "none" : bit_ranges(placement.gpus[first]));
    row.cell("NODES",
             Hosts{names_of(map, std::span(placement.nodes).subspan(first, last + 1 - first))});
  });
}

void show_placement(View& view, const RailMap& map, const Request& request,
                    const Placement& placement) {
  const auto line = [&](std::string_view label, const std::string& text) {
    view.say("{:<10} {}", label, text);
  };
  const auto names = [&](std::string_view label, const char* member, const Hosts& list,
                         const std::string& remark) {
    line(label, list.text() + remark);
    view.field(member, list);
  };
  const Cost& cost = placement.cost;
  add_cost(view.json(), cost);
  names("Nodes", "nodes", {names_of(map, placement.nodes)}, "");
  if (placement.spares > 0) {
    names("Spares", "spares", {names_of(map, std::span(placement.nodes).last(placement.spares))},
          "");
  }
  line("Groups", fmt::format("{} in {}", cost.groups, count_of(cost.pods, "pod")));
  if (cost.domains > 0) {
    const std::vector<std::string> domains = domain_names(map, placement.nodes);
    line("NVLink", fmt::format("{} (ideal {})", fmt::join(domains, ","),
                               count_of(cost.ideal_domains, "domain")));
    view.field("nvlink_domains", domains);
  }
  line("Pair hops", fmt::format("{:.3f} (ideal {:.3f})", cost.pair_hops, cost.ideal_pair_hops));
  line("Ring hops", fmt::format("{:.3f}", cost.ring_hops));
  if (request.layout != nullptr) {
    line("Spread", fmt::format("{:.3f} (ideal {:.3f}) for {}", cost.spread, cost.ideal_spread,
                               to_string(*request.layout)));
  }
  line("Slowdown", fmt::format("{:.3f} (a model)", cost.slowdown));
  names("Rails", "rails", {rail_names(map, placement.rails)},
        cost.aligned ? " (aligned)" : " (not aligned)");
  if (cost.unhealthy_nodes > 0) {
    line("Unhealthy", fmt::format("{} of the nodes; see `railyard check`", cost.unhealthy_nodes));
  }
  view.list("avoided", placement.avoided, [&](View& row, const Avoided& avoided) {
    const std::string& node = map.at(avoided.node).name;
    const std::string rail = avoided.nvlink ? "NVLink" : map.at(avoided.rail).name;
    line("Avoided", fmt::format("{} ({}: {})", node, rail,
                                avoided.nvlink ? to_string(avoided.health) : fault_word(avoided)));
    row.field("node", node);
    row.field("rail", only_if(!avoided.nvlink, rail));
    row.field("reason", fault_word(avoided));
  });
  view.field("avoided_count", placement.avoided_count);
  if (placement.avoided_count > placement.avoided.size()) {
    line("Avoided", fmt::format("{} more", placement.avoided_count - placement.avoided.size()));
  }
  for (const GpuMask gpus : placement.gpus) view.json()["gpus"].append(json_bits(gpus));
  show_ranks(view, map, placement);
}

/// The options that would describe the cluster as Slurm has it now.
PlaceOptions live_options(const RailMap& map, const PlaceCommand& command) {
  PlaceOptions options = command.options;
  if (options.free || !options.used_gpus.empty()) {
    throw InputError("--live and --partition go with neither --free nor --used-gpus");
  }
  const std::optional<Activity> activity = ask_activity(map);
  if (!activity) throw InputError("--live needs a controller that has the map's nodes");
  std::vector<std::string> free;
  for (std::uint32_t node = 0; node < map.nodes.size(); ++node) {
    const NodeActivity& now = (*activity)[node];
    const std::string& name = map.nodes[node].name;
    const bool outside = command.partition &&
                         std::ranges::count(split(now.partitions, ","), *command.partition) == 0;
    if (now.state.empty() || outside) options.foreign.push_back(NodeId{node});
    if (now.schedulable && !now.state.starts_with("alloc")) free.push_back(name);
    if (const GpuMask taken = now.used_gpus | now.kept_gpus) {
      options.used_gpus.push_back(name + ":" + bit_ranges(taken));
    }
  }
  if (options.foreign.size() == map.nodes.size()) {
    throw InputError("--partition: it has none of the map's nodes; `sinfo` lists the partitions");
  }
  options.free = compress_hostlist(free);
  return options;
}

RunningTraffic traffic_beside(const PlaceCommand& command, const PlaceInput& input,
                              Placer& placer) {
  RunningTraffic traffic =
      command.live || command.partition ? ask_traffic(placer) : RunningTraffic();
  // Beyond Slurm's job ids.
  std::uint64_t id = UINT32_MAX;
  for (const RunningJob& job : input.running())
    traffic.set(++id, placer.traffic_of(job.tasks, job.layout));
  return traffic;
}

ExitStatus run_place(const PlaceCommand& command) {
  const bool live = command.live || command.partition;
  const RailMap map = live ? command.map.load_for_placement() : command.map.load();
  const PlaceInput input(map, live ? live_options(map, command) : command.options);
  // A map that is named may be another site's.
  const Config site =
      command.map.is_given() ? Config{} : load_config(config_path_beside(default_slurm_conf()));
  Placer placer(map, routing_named(command.routing).value_or(site.routing));
  const RunningTraffic traffic = traffic_beside(command, input, placer);
  Request request = input.request();
  request.others = traffic.by_link();
  request.communication_share =
      site.policy_for(command.partition.value_or(""), "").place.communication_share;
  const Problem problem{request, input.states()};
  std::optional<Placement> placement = placer.place(problem);
  if (!placement) {
    Json::Value json;
    json["nodes"] = Json::arrayValue;
    json["pair_hops"] = json["ring_hops"] = Json::nullValue;
    json["reason"] = input.obstacle();
    if (command.json) fmt::print("{}", to_json_text(json));
    fmt::print(stderr, "railyard: no placement: {}\n", json["reason"].asString());
    return ExitStatus::Findings;
  }
  placement->cost = placer.cost_among(
      problem, permitted_nodes(input.states(), command.options.gpus_per_node), *placement);
  View view({.json = command.json});
  show_placement(view, map, request, *placement);
  view.print();
  return ExitStatus::Fine;
}

}  // namespace

void add_node_gpus_option(Command& command, std::uint32_t& target) {
  command.option("--node-gpus", target, "GPUs in each node (default: as the inventories say, or 8)")
      .range(1, kMaxGpusPerNode);
}

void add_routing_option(Command& command, std::string& target) {
  command.option("--routing", target, "In place of what railyard.conf or the map says")
      .one_of({"adaptive", "static"});
}

std::optional<Routing> routing_named(const std::string& word) {
  return only_if(!word.empty(), word == "static" ? Routing::Static : Routing::Adaptive);
}

void add_place_command(Command& program) {
  Command place = program.subcommand("place", "Show where a job would be placed");
  PlaceCommand& given = place.runs(run_place);
  PlaceOptions& options = given.options;
  given.map.add_to(place);
  place.option("-N,--nodes COUNT", options.count, "Nodes that the job needs, or a range MIN-MAX")
      .required();
  place.option("--free HOSTLIST", options.free,
               "Nodes that are free (default: all); a path reads a file");
  place.flag("--live", given.live, "Ask Slurm which nodes and GPUs are free");
  place.option("-p,--partition NAME", given.partition, "Keep to this partition; implies --live");
  place.option("-w,--nodelist HOSTLIST", options.required, "Nodes that the job must get");
  place.option("-x,--exclude HOSTLIST", options.excluded, "Nodes that it must not get");
  place.option("--gpus-per-node", options.gpus_per_node, "GPUs on each node (default: all)")
      .range(0, kMaxGpusPerNode);
  place.option("--used-gpus HOSTLIST:GPUS", options.used_gpus,
               "GPUs that other jobs hold, such as n[1-4]:0-3");
  add_node_gpus_option(place, options.node_gpus);
  place.option("--switches", options.switches, "Keep to so many groups if that is possible")
      .range(1, kMaxNodes);
  place
      .option("--segment", options.segment,
              "Take a multiple of so many nodes from each NVLink domain or group")
      .range(1, kMaxNodes);
  place.option("--spares", options.spares, "So many of the nodes stand by").range(0, kMaxNodes);
  place.flag("--contiguous", options.contiguous, "Take nodes that are consecutive by name");
  place.option("--layout SPEC", options.layout,
               "The job's parallel layout, such as tp=8,dp=16,pp=4");
  place.option("--running HOSTLIST[:SPEC]", options.running,
               "A running job's nodes, in the order of its tasks");
  add_routing_option(place, given.routing);
  place.flag("--json", given.json, "Print JSON");
}

}  // namespace railyard
