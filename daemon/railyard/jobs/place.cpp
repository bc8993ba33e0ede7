// `railyard place`: where a job would go now, and with Slurm, which jobs are in the way of better
// nodes.
#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "daemon/common/running_jobs.h"
#include "daemon/railyard/commands.h"
#include "daemon/railyard/views/activity.h"
#include "topo/base/bits.h"
#include "topo/base/error.h"
#include "topo/base/file.h"
#include "topo/base/hostlist.h"
#include "topo/base/strings.h"
#include "topo/config/config.h"
#include "topo/json/view.h"
#include "topo/model/map_queries.h"
#include "topo/place/objective.h"
#include "topo/place/placer.h"
#include "topo/place/waiting.h"
#include "topo/sim/workload.h"
#include "topo/store/printed_json.h"

namespace railyard {
namespace {

struct PlaceOptions {
  MapOption map;
  /// COUNT or MIN-MAX.
  std::string count;
  /// Only its plain numbers are set.
  Request request;
  /// Host lists, or paths of files that hold them.
  std::optional<std::string> free;
  std::string required;
  std::string excluded;
  /// Each is HOSTLIST:GPUS.
  std::vector<std::string> used_gpus;
  /// Each is HOSTLIST or HOSTLIST:LAYOUT, in the order of the job's tasks.
  std::vector<std::string> running;
  std::uint32_t node_gpus = 0;
  bool contiguous = false;
  std::optional<std::string> layout;
  bool live = false;
  std::optional<std::string> partition;
  std::optional<Routing> routing;
  bool json = false;
};

// The question.

Request sized_request(const PlaceOptions& options) {
  Request request = options.request;
  const auto bounds = parse_range(options.count);
  if (!bounds || bounds->first == 0 || bounds->last > UINT32_MAX) {
    throw InputError(
        fmt::format("-N: expected a count from 1, or MIN-MAX, not '{}'", printable(options.count)));
  }
  request.min_nodes = bounds->first;
  request.max_nodes = bounds->last;
  if (options.contiguous && request.segment > 1) {
    throw InputError("--contiguous and --segment do not go together");
  }
  if (request.spares >= request.min_nodes) throw InputError("--spares must be less than -N");
  if ((bounds->last - request.spares) % request.segment > bounds->last - bounds->first) {
    throw InputError(fmt::format("-N {}{} is not a multiple of --segment", options.count,
                                 request.spares == 0 ? "" : " less --spares"));
  }
  return request;
}

ParallelLayout fitting_layout(std::string_view option, std::string_view text, JobSize size) {
  return with_subject(option, [&] {
    ParallelLayout layout = parse_layout(text);
    require_fit(layout, size);
    return sized_for(std::move(layout), size);
  });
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

/// The job of the command line, on the cluster as it is or as it will be.
class Forecast {
 public:
  /// Throws InputError that names the option at fault.
  Forecast(const RailMap& map, const PlaceOptions& options, const Config& site)
      : request(sized_request(options)),
        placer(map, options.routing.value_or(site.routing)),
        index_(map),
        states_(idle_nodes(map, options.node_gpus)) {
    if (options.live || options.partition) ask_slurm(options);
    describe_nodes(options);
    for (const std::string& value : options.used_gpus) add_used_gpus(value);
    for (const std::string& value : options.running) add_running_job(value);
    complete_request(options);
    request.communication_share =
        site.policy_for(options.partition.value_or(""), "").place.communication_share;
  }

  /// Once the jobs that end by `time` are gone.
  std::vector<NodeState> states_at(Seconds time) const {
    std::vector<NodeState> states = states_;
    for (std::size_t i = 0; i < activity.size(); ++i) {
      bool is_full = activity[i].is_full();
      for (const Occupant& each : activity[i].occupants) {
        if (each.until > time) take_gpus(states[i], each.gpus);
        is_full &= each.until > time;
      }
      if (is_full || !activity[i].schedulable) states[i].usable = false;
    }
    return states;
  }

  /// `size` is the number of nodes, or 0 for as many as the job can have.
  std::optional<Placement> place_at(Seconds time, std::uint32_t size = 0) const {
    RunningTraffic beside = traffic_;
    for (const NodeActivity& node : activity) {
      for (const Occupant& each : node.occupants) {
        if (each.job && each.until <= time) beside.erase(each.job->id);
      }
    }
    const std::vector<NodeState> states = states_at(time);
    Problem problem{request, states};
    problem.request.others = beside.by_link();
    if (size != 0) problem.request.min_nodes = problem.request.max_nodes = size;
    std::optional<Placement> placement = placer.place(problem);
    if (!placement) return std::nullopt;
    placement->cost =
        placer.cost_among(problem, permitted_nodes(states, request.gpus_per_node), *placement);
    return placement;
  }

  Request request;
  const Placer placer;
  /// Empty without --live.
  Activity activity;

 private:
  /// As for sbatch, a list with a slash in it is the path of a file.
  std::vector<NodeId> listed(std::string_view option, const std::string& list) const {
    const bool is_file = list == "-" || list.find('/') != std::string::npos;
    return with_subject(option, [&] {
      return nodes_named(placer.map(), index_, is_file ? read_typed_file(list) : list);
    });
  }

  void take_gpus(NodeState& state, GpuMask gpus) const {
    state.free_gpus &= ~gpus;
    if (gpus != 0 && request.gpus_per_node == kAllGpus) state.usable = false;
  }

  void ask_slurm(const PlaceOptions& options) {
    if (options.free || !options.used_gpus.empty()) {
      throw InputError("--live and --partition go with neither --free nor --used-gpus");
    }
    activity = ask_activity(placer.map()).value_or(Activity());
    if (activity.empty()) throw InputError("--live needs a controller that has the map's nodes");
    RunningJobs running(placer);
    std::set<std::uint32_t> entered;
    for (std::size_t i = 0; i < activity.size(); ++i) {
      const NodeActivity& node = activity[i];
      states_[i].eligible =
          !node.state.empty() && (!options.partition || node.is_in(*options.partition));
      for (const Occupant& each : node.occupants) {
        if (each.job && entered.insert(each.job->id).second) running.enter(*each.job);
      }
    }
    traffic_ = running.traffic();
    if (std::ranges::none_of(states_, &NodeState::eligible)) {
      throw InputError("--partition: it has none of the map's nodes; `sinfo` lists the partitions");
    }
  }

  void describe_nodes(const PlaceOptions& options) {
    for (NodeState& state : states_) {
      state.usable = state.eligible && !options.free;
      // A job that asks for all GPUs wants nodes that have some.
      if (request.gpus_per_node == kAllGpus && state.gpu_count == 0) state.weight = 1;
    }
    for (const NodeId node : listed("--free", options.free.value_or("")))
      states_[index_of(node)].usable = true;
    for (const NodeId node : listed("--exclude", options.excluded))
      states_[index_of(node)].usable = states_[index_of(node)].eligible = false;
  }

  void add_used_gpus(const std::string& value) {
    const auto refuse = [&] {
      return InputError(
          fmt::format("--used-gpus: expected HOSTLIST:GPUS, such as n[1-4]:0-3,6, "
                      "with GPUs that those nodes have, not '{}'",
                      printable(value)));
    };
    const std::size_t colon = value.rfind(':');
    const GpuMask used = colon == value.npos ? 0 : parse_bit_ranges(value.substr(colon + 1));
    if (used == 0) throw refuse();
    for (const NodeId node : listed("--used-gpus", value.substr(0, colon))) {
      if (!has_all(first_bits(states_[index_of(node)].gpu_count), used)) throw refuse();
      take_gpus(states_[index_of(node)], used);
    }
  }

  /// It has whole nodes.
  void add_running_job(const std::string& value) {
    const std::size_t colon = value.find(':');
    const Placement tasks{.nodes = listed("--running", value.substr(0, colon))};
    const std::uint64_t nodes = tasks.nodes.size();
    if (nodes == 0) throw InputError("--running: expected HOSTLIST or HOSTLIST:LAYOUT");
    std::optional<ParallelLayout> layout;
    if (colon != value.npos)
      layout = fitting_layout("--running", value.substr(colon + 1), {nodes, nodes});
    if (layout && layout->is_open()) throw InputError("--running: give every size of the layout");
    for (const NodeId node : tasks.nodes) states_[index_of(node)].usable = false;
    traffic_.set(++last_job_id_, placer.traffic_of(tasks, layout));
  }

  void complete_request(const PlaceOptions& options) {
    required_ = listed("--nodelist", options.required);
    std::ranges::sort(required_);
    request.required = required_;
    if (required_.size() > request.max_nodes) {
      throw InputError(
          fmt::format("--nodelist has {} nodes, more than -N allows", required_.size()));
    }
    for (std::uint32_t node = 0; options.contiguous && node < states_.size(); ++node)
      by_name_.push_back(NodeId{node});
    std::ranges::sort(by_name_, natural_less,
                      [&](NodeId id) -> const std::string& { return placer.map().at(id).name; });
    request.consecutive = by_name_;
    if (!options.layout) return;
    const bool whole = request.gpus_per_node == kAllGpus;
    layout_ = fitting_layout(
        "--layout", *options.layout,
        {.min_nodes = request.min_nodes,
         .max_nodes = request.max_nodes,
         .gpus_per_node = whole ? gpus_on_every_node(states_) : request.gpus_per_node,
         .spares = request.spares});
    if (layout_.is_open()) throw InputError("--layout: a size of auto needs --gpus-per-node here");
    request.layout = &layout_;
  }

  const NodeIndex index_;
  /// As the options have them, without Slurm's jobs.
  std::vector<NodeState> states_;
  RunningTraffic traffic_;
  /// Those of --running lie beyond Slurm's.
  std::uint64_t last_job_id_ = UINT32_MAX;
  /// `request` refers to these.
  std::vector<NodeId> required_;
  std::vector<NodeId> by_name_;
  ParallelLayout layout_;
};

/// For when the engine finds no placement now.
std::string obstacle(const Forecast& forecast) {
  const RailMap& map = forecast.placer.map();
  const Request& request = forecast.request;
  const std::vector<NodeState> states = forecast.states_at(0);
  const bool whole = request.gpus_per_node == kAllGpus;
  const auto suits = [&](std::size_t node) {
    return states[node].usable &&
           (whole || count_bits(states[node].free_gpus) >= request.gpus_per_node);
  };
  const std::string free = whole ? "free" : fmt::format("free with {} GPUs", request.gpus_per_node);
  for (const NodeId node : request.required) {
    if (!suits(index_of(node))) {
      return fmt::format("the required node {} is not {}", printable(map.at(node).name), free);
    }
  }
  std::map<std::uint32_t, std::size_t> on_island;
  std::size_t in_all = 0;
  std::size_t most = 0;
  for (std::size_t node = 0; node < states.size(); ++node) {
    if (!suits(node)) continue;
    ++in_all;
    most = std::max(most, ++on_island[map.at(map.nodes[node].group).island]);
  }
  if (in_all < request.min_nodes) {
    return fmt::format("{} of the {} nodes needed are {}", in_all, request.min_nodes, free);
  }
  if (most < request.min_nodes) {
    return fmt::format("no job may span islands, and the best has {} of the {} nodes needed", most,
                       request.min_nodes);
  }
  return "no free nodes on one island meet --nodelist, --segment and --contiguous";
}

// The placement that the job gets now.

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

// Better ones, and the jobs in their way.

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
      const bool is_full = forecast.activity[index_of(then->nodes[rank])].is_full();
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

ExitStatus run_place(const PlaceOptions& options) {
  const bool live = options.live || options.partition;
  const RailMap map = live ? options.map.load_for_placement() : options.map.load();
  // A map that is named may be another site's.
  const Forecast forecast(map, options, options.map.is_given() ? Config{} : load_site_config());
  const std::optional<Placement> placement = forecast.place_at(0);
  View view({.json = options.json});
  if (placement) {
    show_placement(view, map, forecast.request, *placement);
  } else {
    const std::string reason = obstacle(forecast);
    view.field("nodes", Hosts{});
    view.json()["pair_hops"] = view.json()["ring_hops"] = Json::nullValue;
    view.field("reason", reason);
    print_warning("no placement: " + reason);
  }
  if (live) show_better(view, forecast, placement);
  view.print();
  return placement ? ExitStatus::Fine : ExitStatus::Findings;
}

}  // namespace

void add_place_command(Command& program) {
  Command place = program.subcommand("place", "Show where a job would be placed");
  PlaceOptions& options = place.runs(run_place);
  options.map.add_to(place);
  place.option("-N,--nodes COUNT", options.count, "Nodes that the job needs, or a range MIN-MAX")
      .required();
  place.option("--free HOSTLIST", options.free,
               "Nodes that are free (default: all); a path reads a file");
  place.flag("--live", options.live,
             "Ask Slurm what is free, and name the jobs in the way of better nodes");
  place.option("-p,--partition NAME", options.partition, "Keep to this partition; implies --live");
  place.option("-w,--nodelist HOSTLIST", options.required, "Nodes that the job must get");
  place.option("-x,--exclude HOSTLIST", options.excluded, "Nodes that it must not get");
  place.option("--gpus-per-node", options.request.gpus_per_node, "GPUs on each node (default: all)")
      .range(0, kMaxGpusPerNode);
  place.option("--used-gpus HOSTLIST:GPUS", options.used_gpus,
               "GPUs that other jobs hold, such as n[1-4]:0-3");
  add_node_gpus_option(place, options.node_gpus);
  place
      .option("--switches", options.request.max_groups,
              "Keep to so many groups if that is possible")
      .range(1, kMaxNodes);
  place
      .option("--segment", options.request.segment,
              "Take a multiple of so many nodes from each NVLink domain or group")
      .range(1, kMaxNodes);
  place.option("--spares", options.request.spares, "So many of the nodes stand by")
      .range(0, kMaxNodes);
  place.flag("--contiguous", options.contiguous, "Take nodes that are consecutive by name");
  place.option("--layout SPEC", options.layout,
               "The job's parallel layout, such as tp=8,dp=16,pp=4");
  place.option("--running HOSTLIST[:SPEC]", options.running,
               "A running job's nodes, in the order of its tasks");
  add_routing_option(place, options.routing);
  place.flag("--json", options.json, "Print JSON");
}

}  // namespace railyard
