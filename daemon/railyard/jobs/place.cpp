#include <fmt/format.h>

#include <algorithm>
#include <memory>
#include <set>

#include "daemon/common/map_option.h"
#include "daemon/common/running_jobs.h"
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
#include "topo/place/objective.h"
#include "topo/place/placer.h"
#include "topo/place/waiting.h"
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

Activity live_activity(const RailMap& map, const PlaceCommand& command) {
  if (command.options.free || !command.options.used_gpus.empty()) {
    throw InputError("--live and --partition go with neither --free nor --used-gpus");
  }
  std::optional<Activity> activity = ask_activity(map);
  if (!activity) throw InputError("--live needs a controller that has the map's nodes");
  return std::move(*activity);
}

/// The options that would describe Slurm's cluster once the jobs that end by `time` are gone.
PlaceOptions live_options(const RailMap& map, const PlaceCommand& command, const Activity& activity,
                          Seconds time) {
  PlaceOptions options = command.options;
  std::vector<std::string> free;
  for (std::uint32_t node = 0; node < map.nodes.size(); ++node) {
    const NodeActivity& now = activity[node];
    const std::string& name = map.nodes[node].name;
    const bool outside = command.partition && !now.is_in(*command.partition);
    if (now.state.empty() || outside) options.foreign.push_back(NodeId{node});
    bool is_full = now.state.starts_with("alloc");
    GpuMask taken = 0;
    for (const Occupant& each : now.occupants) {
      taken |= each.until > time ? each.gpus : 0;
      is_full &= each.until > time;
    }
    if (now.schedulable && !is_full) free.push_back(name);
    if (taken != 0) options.used_gpus.push_back(name + ":" + bit_ranges(taken));
  }
  if (options.foreign.size() == map.nodes.size()) {
    throw InputError("--partition: it has none of the map's nodes; `sinfo` lists the partitions");
  }
  options.free = compress_hostlist(free);
  return options;
}

/// The job of the command line, on the cluster as it is or as it will be.
struct Forecast {
  /// `size` is the number of nodes, or 0 for as many as the job can have.
  std::optional<Placement> place(const PlaceInput& input, RunningTraffic beside,
                                 std::uint32_t size = 0) const {
    // Beyond Slurm's job ids.
    std::uint64_t id = UINT32_MAX;
    for (const RunningJob& job : input.running())
      beside.set(++id, placer.traffic_of(job.tasks, job.layout));
    Problem problem{input.request(), input.states()};
    problem.request.others = beside.by_link();
    problem.request.communication_share = communication_share;
    if (size != 0) problem.request.min_nodes = problem.request.max_nodes = size;
    std::optional<Placement> placement = placer.place(problem);
    if (!placement) return std::nullopt;
    placement->cost = placer.cost_among(
        problem, permitted_nodes(input.states(), command.options.gpus_per_node), *placement);
    return placement;
  }

  std::optional<Placement> place_at(Seconds time, std::uint32_t size) const {
    RunningTraffic left = traffic;
    for (const NodeActivity& node : activity) {
      for (const Occupant& each : node.occupants) {
        if (each.job && each.until <= time) left.erase(each.job->id);
      }
    }
    const RailMap& map = placer.map();
    return place(PlaceInput(map, live_options(map, command, activity, time)), std::move(left),
                 size);
  }

  const PlaceCommand& command;
  const Placer& placer;
  /// These two are empty without --live.
  const Activity& activity;
  RunningTraffic traffic;
  double communication_share = 0;
};

/// A placement that is not free yet.
struct LaterPlacement {
  Placement placement;
  /// Those in its way. There is at least one, and the last ends last.
  std::vector<JobOnNodes> jobs;
};

bool is_improvement(const Placement& placement, const Placement& on) {
  return objective_of(placement.cost, on.working()) < objective_of(on.cost, on.working()) &&
         placement.cost.slowdown <= on.cost.slowdown + kHopTolerance;
}

/// The placement that `serves` and whose jobs end soonest.
std::optional<LaterPlacement> soonest_placement(const Forecast& forecast, std::uint32_t size,
                                                const auto& serves) {
  std::set<Seconds> ends;
  for (const NodeActivity& node : forecast.activity) {
    for (const Occupant& each : node.occupants) ends.insert(each.until);
  }
  std::optional<LaterPlacement> found;
  const auto serves_at = [&](Seconds time) {
    const std::optional<Placement> then = forecast.place_at(time, size);
    if (!then || !serves(*then)) return false;
    const auto is_in_the_way = [&](std::size_t rank, const Occupant& each) {
      const bool is_full =
          forecast.activity[index_of(then->nodes[rank])].state.starts_with("alloc");
      return each.until <= time && (is_full || (each.gpus & then->gpus[rank]) != 0);
    };
    std::vector<JobOnNodes> jobs = jobs_on(forecast.activity, then->nodes, is_in_the_way);
    if (jobs.empty()) return false;
    found = {*then, std::move(jobs)};
    return true;
  };
  if (!ends.empty() && serves_at(*ends.rbegin()))
    first_that_serves(std::vector(ends.begin(), ends.end()), INT32_MAX, serves_at);
  return found;
}

/// The first that is better than `now`, or where there is none, the first that fits. Then the first
/// that is as good as any will be, if that is better still. All have the same number of nodes.
std::vector<LaterPlacement> better_placements(const Forecast& forecast,
                                              const std::optional<Placement>& now) {
  if (now && is_ideal(now->cost)) return {};
  const std::optional<LaterPlacement> next =
      soonest_placement(forecast, now ? now->nodes.size() : 0,
                        [&](const Placement& then) { return !now || is_improvement(then, *now); });
  if (!next) return {};
  const std::uint32_t size = next->placement.nodes.size();
  const std::optional<Placement> last = forecast.place_at(kForever, size);
  if (!last || !is_improvement(*last, next->placement)) return {*next};
  const std::optional<LaterPlacement> best =
      soonest_placement(forecast, size, [&](const Placement& then) {
        return is_improvement(then, next->placement) && !is_improvement(*last, then);
      });
  return best ? std::vector{*next, *best} : std::vector{*next};
}

/// Such as "slowdown 1.000 (now 1.002), pair hops 0.000 (now 0.500)".
std::string gain_text(const Cost& cost, const std::optional<Placement>& now) {
  const Cost& old = now ? now->cost : cost;
  const auto figure = [&](const char* name, double Cost::*member) {
    return fmt::format("{} {:.3f}", name, cost.*member) +
           (now ? fmt::format(" (now {:.3f})", old.*member) : "");
  };
  std::string text =
      figure("slowdown", &Cost::slowdown) + ", " + figure("pair hops", &Cost::pair_hops);
  if (cost.spread < old.spread) text += ", " + figure("spread", &Cost::spread);
  if (cost.domains != old.domains)
    text += fmt::format(", {} (now {})", count_of(cost.domains, "NVLink domain"), old.domains);
  if (cost.unhealthy_nodes < old.unhealthy_nodes) {
    text += fmt::format(", {} (now {})", count_of(cost.unhealthy_nodes, "unhealthy node"),
                        old.unhealthy_nodes);
  }
  return text + (cost.aligned && !old.aligned ? ", aligned" : "");
}

void show_better(View& view, const Forecast& forecast, const std::optional<Placement>& now) {
  const RailMap& map = forecast.placer.map();
  const std::vector<LaterPlacement> all = better_placements(forecast, now);
  view.list("better", all, [&](View& part, const LaterPlacement& later) {
    const bool is_first = &later == all.data();
    const Hosts nodes{names_of(map, later.placement.nodes)};
    const Seconds end = later.jobs.back().until;
    if (now || !is_first) part.say("");
    part.say("{:<10} {} {}",
             !is_first ? "Best"
             : now     ? "Better"
                       : "Fits",
             nodes.text(), end < kForever ? "by " + to_utc_text(end) : "at an unknown time");
    part.say("{:<10} {}", "With", gain_text(later.placement.cost, now));
    part.say("In its way:");
    add_cost(part.json(), later.placement.cost);
    part.field("nodes", nodes);
    for (const GpuMask gpus : later.placement.gpus) part.json()["gpus"].append(json_bits(gpus));
    part.field("free_at", Time{only_if(end < kForever, end)});
    add_jobs_on_nodes(part, map, later.jobs);
  });
  if (!all.empty() || (now && is_ideal(now->cost))) return;
  if (now) view.say("");
  view.say("No job is in the way: the nodes in service have {} placement.",
           now ? "no better" : "no such");
}

ExitStatus run_place(const PlaceCommand& command) {
  const bool live = command.live || command.partition;
  const RailMap map = live ? command.map.load_for_placement() : command.map.load();
  const Activity activity = live ? live_activity(map, command) : Activity();
  const PlaceInput input(map, live ? live_options(map, command, activity, 0) : command.options);
  // A map that is named may be another site's.
  const Config site =
      command.map.is_given() ? Config{} : load_config(config_path_beside(default_slurm_conf()));
  Placer placer(map, routing_named(command.routing).value_or(site.routing));
  const auto jobs =
      live && placer.has_bottlenecks() ? slurm_running_jobs() : std::vector<SlurmJob>();
  const Forecast forecast{
      command, placer, activity, RunningJobs(placer, jobs).traffic(),
      site.policy_for(command.partition.value_or(""), "").place.communication_share};
  const std::optional<Placement> placement = forecast.place(input, forecast.traffic);
  View view({.json = command.json});
  if (placement) {
    show_placement(view, map, input.request(), *placement);
  } else {
    view.field("nodes", Hosts{});
    view.json()["pair_hops"] = view.json()["ring_hops"] = Json::nullValue;
    view.field("reason", input.obstacle());
    print_warning("no placement: " + input.obstacle());
  }
  if (live) show_better(view, forecast, placement);
  view.print();
  return placement ? ExitStatus::Fine : ExitStatus::Findings;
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
  place.flag("--live", given.live,
             "Ask Slurm what is free, and name the jobs in the way of better nodes");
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
