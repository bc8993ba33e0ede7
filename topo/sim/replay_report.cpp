#include "topo/sim/replay_report.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <functional>
#include <map>
#include <set>

#include "topo/base/error.h"
#include "topo/base/hostlist.h"
#include "topo/base/table.h"
#include "topo/json/json.h"
#include "topo/model/map_queries.h"
#include "topo/place/placer.h"
#include "topo/sim/place_input.h"

namespace railyard {
namespace {

constexpr std::size_t kLateJobsListed = 5;

double percentile(std::vector<double>& values, std::size_t percent) {
  if (values.empty()) return 0;
  const auto at = values.begin() + ((values.size() * percent + 99) / 100 - 1);
  std::nth_element(values.begin(), at, values.end());
  return *at;
}

}  // namespace

ReplayPrice price_of(std::span<const ReplayJob> jobs, std::span<const JobOutcome> outcomes,
                     std::span<const JobOutcome> baseline) {
  ReplayPrice price;
  std::map<std::uint32_t, std::vector<double>> waits;
  std::vector<double> ratios;
  double deferred = 0;
  double run = 0;
  for (std::size_t i = 0; i < jobs.size(); ++i) {
    const ReplayJob& job = jobs[i];
    const JobOutcome& outcome = outcomes[i];
    if (!outcome.start) continue;
    waits[std::bit_ceil(job.nodes)].push_back(*outcome.start - job.submit);
    const double delay = *outcome.start - baseline[i].start.value_or(*outcome.start);
    if (delay > 0)
      price.latest.push_back({job.id, job.nodes, job.duration, delay, outcome.deferred});
    if (outcome.deferred > 0) ratios.push_back(outcome.deferred / std::max(job.duration, 1.0));
    if (job.nodes == 1) continue;
    deferred += job.nodes * outcome.deferred;
    run += job.nodes * job.duration;
  }
  for (auto& [nodes, times] : waits) {
    price.waits.push_back({nodes, times.size(), percentile(times, 50), percentile(times, 95),
                           percentile(times, 100)});
  }
  price.deferred_jobs = ratios.size();
  price.deferred_share = run > 0 ? deferred / run : 0;
  price.deferral_ratio_p95 = percentile(ratios, 95);
  std::ranges::stable_sort(price.latest, std::greater(), &LateJob::delay);
  price.latest.resize(std::min(price.latest.size(), kLateJobsListed));
  return price;
}

namespace {

/// Empty unless the map has them all.
std::vector<NodeId> nodes_in_map(const NodeIndex& index, const std::string& hosts) try {
  std::vector<NodeId> nodes;
  for (const std::string& name : expand_hostlist(hosts)) {
    const std::optional<NodeId> node = index.find(name);
    if (!node) return {};
    nodes.push_back(*node);
  }
  std::ranges::sort(nodes);
  nodes.erase(std::unique(nodes.begin(), nodes.end()), nodes.end());
  return nodes;
} catch (const InputError&) {
  return {};
}

}  // namespace

RealPlacements score_real_placements(const RailMap& map, std::span<const ReplayJob> jobs,
                                     std::uint32_t node_gpus) {
  RealPlacements real;
  if (std::ranges::all_of(jobs, &std::string::empty, &ReplayJob::hosts)) return real;
  const NodeIndex index(map);
  const std::vector<NodeState> idle = idle_nodes(map, node_gpus);
  Placer placer(map);
  double all_weight = 0;
  for (const ReplayJob& job : jobs) {
    if (job.hosts.empty()) continue;
    Placement placement{.nodes = nodes_in_map(index, job.hosts)};
    if (placement.nodes.size() < 2) {
      real.unscored += job.nodes > 1 && placement.nodes.empty() ? 1 : 0;
      continue;
    }
    placement = placer.score({{}, idle}, placement);
    if (placement.cost.excess() > 0) {
      placement.cost =
          placer.cost_among({{}, idle}, permitted_nodes(idle, job.gpus_per_node), placement);
    }
    const double weight = job.gpus() * job.duration;
    ++real.scored;
    all_weight += weight;
    real.pair_hops += weight * placement.cost.pair_hops;
    real.excess_pair_hops += weight * placement.cost.excess();
    real.ideal_share += placement.cost.excess() == 0 ? weight : 0;
  }
  for (double* sum : {&real.pair_hops, &real.excess_pair_hops, &real.ideal_share}) {
    if (all_weight > 0) *sum /= all_weight;
  }
  return real;
}

std::string to_sentences(const RealPlacements& real) {
  std::string text;
  if (real.scored > 0) {
    text = fmt::format("Where {} really ran, by NodeList: excess {:.3f}, ideal {:.1f}%.\n",
                       count_of(real.scored, "multi-node job"), real.excess_pair_hops,
                       100 * real.ideal_share);
  }
  if (real.unscored == 0) return text;
  return text + fmt::format("The NodeList of {} is cut short, or has a node that the map lacks.\n",
                            count_of(real.unscored, "multi-node job"));
}

Json::Value to_json_value(const RealPlacements& real) {
  const auto known = [&real](double value) {
    return real.scored > 0 ? Json::Value(value) : Json::Value();
  };
  Json::Value json;
  json["jobs"] = Json::UInt64{real.scored};
  json["unscored_jobs"] = Json::UInt64{real.unscored};
  json["pair_hops"] = known(real.pair_hops);
  json["excess_pair_hops"] = known(real.excess_pair_hops);
  json["ideal_share"] = known(real.ideal_share);
  return json;
}

std::string mixed_nodes_warning(const RailMap& map, std::uint32_t node_gpus) {
  std::set<std::uint32_t> counts;
  for (const NodeState& node : idle_nodes(map, node_gpus)) {
    if (node.gpu_count > 0) counts.insert(node.gpu_count);
  }
  if (counts.size() < 2) return "";
  return fmt::format(
      "the map has nodes with {} GPUs, and a replay knows no partitions, so a job may get another "
      "type of node than it had; replay each partition's jobs on a map from 'discover --nodes'",
      fmt::join(counts, " and "));
}

namespace {

std::string_view name_of(Policy policy) { return kPolicyNames.at(index_of(policy)); }

bool is_model(Policy policy) { return policy <= Policy::BlockModel; }

std::string percent(double share) { return fmt::format("{:.1f}%", 100 * share); }

std::string times(double value, double base) {
  return base > 0 ? fmt::format("{:.2f}x", value / base) : "-";
}

std::string csv_cell(std::string_view text) {
  // An apostrophe keeps a spreadsheet from taking the text for a formula.
  const bool like_formula = text.find_first_of("=+-@") == 0;
  if (!like_formula && text.find_first_of(",;\"") == std::string_view::npos)
    return std::string(text);
  std::string cell = like_formula ? "\"'" : "\"";
  for (const char c : text) cell.append(c == '"' ? 2 : 1, c);
  return cell + '"';
}

std::string notes_on(const ReplayReport& report) {
  std::string text = fmt::format(
      "\nRatios are to {}. Hops and shares are weighted by the GPU time of multi-node jobs.\n"
      "So is the slowdown, which is a model, and lengthens no job here.\n",
      name_of(report.results.front().policy));
  if (std::any_of(report.results.begin(), report.results.end(),
                  [](const PolicyResult& result) { return is_model(result.policy); })) {
    text +=
        "A policy named -model is a model of stock Slurm's topology plugin, not Slurm itself.\n";
  }
  for (const auto& [policy, summary, price] : report.results) {
    if (summary.never_started == 0) continue;
    text +=
        fmt::format("{} leaves out {} of the jobs, which it cannot start on an empty cluster.\n",
                    name_of(policy), summary.never_started);
  }
  return text;
}

std::string in_seconds(double time) { return fmt::format("{:.0f} s", time); }

std::uint32_t fewest_nodes(const WaitsOfSize& size) { return size.most_nodes / 2 + 1; }

std::string waits_by_size(const ReplayReport& report) {
  TextRows rows{{"NODES", "POLICY", "JOBS", "MEDIAN", "P95", "LONGEST"}};
  for (std::uint64_t nodes = 1; nodes < 2 * report.nodes; nodes *= 2) {
    for (const PolicyResult& result : report.results) {
      const auto size = std::ranges::find(result.price.waits, nodes, &WaitsOfSize::most_nodes);
      if (size == result.price.waits.end()) continue;
      rows.push_back(
          {nodes <= 2 ? fmt::to_string(nodes) : fmt::format("{}-{}", fewest_nodes(*size), nodes),
           std::string(name_of(result.policy)), fmt::to_string(size->jobs),
           in_seconds(size->median), in_seconds(size->p95), in_seconds(size->longest)});
    }
  }
  return "\nThe wait from submission, by job size:\n\n" + render_table(rows);
}

std::string chosen_waiting(const ReplayReport& report) {
  TextRows rows{{"POLICY", "JOBS", "SHARE_OF_RUN_TIME", "P95_OF_OWN_RUN", "LONGEST"}};
  for (const auto& [policy, summary, price] : report.results) {
    if (price.deferred_jobs == 0) continue;
    rows.push_back({std::string(name_of(policy)), fmt::to_string(price.deferred_jobs),
                    fmt::format("{:.2f}%", 100 * price.deferred_share),
                    fmt::format("{:.2f}x", price.deferral_ratio_p95),
                    in_seconds(summary.longest_deferral)});
  }
  return rows.size() == 1 ? "" : "\nWaiting that jobs chose:\n\n" + render_table(rows);
}

std::string latest_jobs(const ReplayReport& report) {
  TextRows rows{{"POLICY", "JOB", "NODES", "RUN_TIME", "LATER_BY", "CHOSEN"}};
  for (const PolicyResult& result : report.results) {
    if (is_model(result.policy)) continue;
    for (const LateJob& job : result.price.latest) {
      rows.push_back({std::string(name_of(result.policy)), job.id, fmt::to_string(job.nodes),
                      in_seconds(job.duration), in_seconds(job.delay), in_seconds(job.deferred)});
    }
  }
  if (rows.size() == 1) return "";
  return fmt::format("\nThe jobs that lose most against {}:\n\n{}",
                     name_of(report.results.front().policy), render_table(rows));
}

void add_price_json(const ReplayPrice& price, Json::Value& policy) {
  policy["deferred_jobs"] = Json::UInt64{price.deferred_jobs};
  policy["deferred_share"] = price.deferred_share;
  policy["deferral_ratio_p95"] = price.deferral_ratio_p95;
  policy["waits_by_size"] = policy["latest_jobs"] = Json::arrayValue;
  for (const WaitsOfSize& size : price.waits) {
    Json::Value& entry = policy["waits_by_size"].append(Json::objectValue);
    entry["min_nodes"] = fewest_nodes(size);
    entry["max_nodes"] = size.most_nodes;
    entry["jobs"] = Json::UInt64{size.jobs};
    entry["median_s"] = size.median;
    entry["p95_s"] = size.p95;
    entry["longest_s"] = size.longest;
  }
  for (const LateJob& job : price.latest) {
    Json::Value& entry = policy["latest_jobs"].append(Json::objectValue);
    entry["id"] = job.id;
    entry["nodes"] = job.nodes;
    entry["duration_s"] = job.duration;
    entry["delay_s"] = job.delay;
    entry["deferred_s"] = job.deferred;
  }
}

}  // namespace

std::string to_table(const ReplayReport& report) {
  std::string text = fmt::format("{} jobs on {} nodes with {} GPUs each", report.jobs, report.nodes,
                                 report.node_gpus);
  if (report.without_gpus + report.never_ran > 0) {
    text += fmt::format("; left out {} without GPUs and {} that never ran", report.without_gpus,
                        report.never_ran);
  }
  TextRows rows{{"POLICY", "EXCESS", "RATIO", "IDEAL", "ALIGNED", "UNHEALTHY", "MEAN_WAIT",
                 "GPU_WAIT", "RATIO", "UTIL", "SLOWDOWN"}};
  const ReplaySummary& base = report.results.front().summary;
  for (const auto& [policy, summary, price] : report.results) {
    rows.push_back({std::string(name_of(policy)), fmt::format("{:.3f}", summary.excess_pair_hops),
                    times(summary.excess_pair_hops, base.excess_pair_hops),
                    percent(summary.ideal_share), percent(summary.aligned_share),
                    percent(summary.unhealthy_share), fmt::format("{:.0f} s", summary.mean_wait),
                    fmt::format("{:.0f} s", summary.gpu_weighted_wait),
                    times(summary.gpu_weighted_wait, base.gpu_weighted_wait),
                    percent(summary.utilization), fmt::format("{:.3f}", summary.slowdown)});
  }
  return text + "\n\n" + render_table(rows) + notes_on(report) + to_sentences(report.real) +
         waits_by_size(report) + chosen_waiting(report) + latest_jobs(report);
}

std::string to_json(const ReplayReport& report) {
  Json::Value json;
  json["jobs"] = Json::UInt64{report.jobs};
  json["jobs_without_gpus"] = Json::UInt64{report.without_gpus};
  json["jobs_that_never_ran"] = Json::UInt64{report.never_ran};
  json["nodes"] = Json::UInt64{report.nodes};
  json["node_gpus"] = report.node_gpus;
  if (report.real.any()) json["real_placements"] = to_json_value(report.real);
  for (const auto& [policy, summary, price] : report.results) {
    Json::Value& entry = json["policies"].append(Json::objectValue);
    entry["policy"] = std::string(name_of(policy));
    entry["model"] = is_model(policy);
    entry["started"] = Json::UInt64{summary.started};
    entry["never_started"] = Json::UInt64{summary.never_started};
    entry["pair_hops"] = summary.pair_hops;
    entry["excess_pair_hops"] = summary.excess_pair_hops;
    entry["ideal_share"] = summary.ideal_share;
    entry["aligned_share"] = summary.aligned_share;
    entry["unhealthy_share"] = summary.unhealthy_share;
    entry["mean_wait_s"] = summary.mean_wait;
    entry["gpu_weighted_wait_s"] = summary.gpu_weighted_wait;
    entry["longest_deferral_s"] = summary.longest_deferral;
    entry["utilization"] = summary.utilization;
    entry["slowdown"] = summary.slowdown;
    entry["worst_slowdown"] = summary.worst_slowdown;
    add_price_json(price, entry);
  }
  return to_json_text(json);
}

std::string to_job_rows(const RailMap& map, Policy policy, std::span<const ReplayJob> jobs,
                        std::span<const JobOutcome> outcomes) {
  std::string text;
  for (std::size_t i = 0; i < jobs.size(); ++i) {
    const ReplayJob& job = jobs[i];
    const JobOutcome& outcome = outcomes[i];
    const std::string limit = job.time_limit < kForever ? fmt::to_string(job.time_limit) : "";
    text += fmt::format("{},{},{:.3f},", name_of(policy), csv_cell(job.id), job.submit);
    if (!outcome.start) {
      text += fmt::format(",,{},,,,,,,,\n", limit);
      continue;
    }
    std::vector<std::string> gpus(outcome.gpus.size());
    std::transform(outcome.gpus.begin(), outcome.gpus.end(), gpus.begin(), bit_ranges);
    text += fmt::format("{:.3f},{:.3f},{},{:.3f},{},{},{:.6f},{:.6f},{:.6f},{},{:.6f}\n",
                        *outcome.start, *outcome.start + job.duration, limit, outcome.deferred,
                        csv_cell(fmt::to_string(fmt::join(names_of(map, outcome.nodes), " "))),
                        csv_cell(fmt::to_string(fmt::join(gpus, " "))), outcome.cost.pair_hops,
                        outcome.cost.excess(), outcome.cost.ring_hops, outcome.cost.aligned ? 1 : 0,
                        outcome.cost.slowdown);
  }
  return text;
}

}  // namespace railyard
