#include "topo/sim/replay_report.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <functional>
#include <map>

#include "topo/base/error.h"
#include "topo/base/hostlist.h"
#include "topo/model/map_queries.h"
#include "topo/place/placer.h"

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

Delays delays_of(std::span<const ReplayJob> jobs, std::span<const JobOutcome> outcomes,
                 std::span<const JobOutcome> baseline) {
  Delays delays;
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
      delays.latest.push_back({job.id, job.nodes, job.duration, delay, outcome.deferred});
    if (outcome.deferred > 0) ratios.push_back(outcome.deferred / std::max(job.duration, 1.0));
    if (job.nodes == 1) continue;
    deferred += job.nodes * outcome.deferred;
    run += job.nodes * job.duration;
  }
  for (auto& [nodes, times] : waits) {
    delays.waits.push_back({nodes, times.size(), percentile(times, 50), percentile(times, 95),
                            percentile(times, 100)});
  }
  delays.deferred_jobs = ratios.size();
  delays.deferred_share = run > 0 ? deferred / run : 0;
  delays.deferral_ratio_p95 = percentile(ratios, 95);
  std::ranges::stable_sort(delays.latest, std::greater(), &LateJob::delay);
  delays.latest.resize(std::min(delays.latest.size(), kLateJobsListed));
  return delays;
}

void ReplayReport::add(Policy policy, const std::vector<JobOutcome>& outcomes) {
  if (results.empty()) baseline = outcomes;
  Gain gain;
  for (std::size_t i = 0; i < jobs.size(); ++i) {
    if (!outcomes[i].start || !baseline[i].start) continue;
    gain.add_job(lost_by(jobs[i], baseline[i]), lost_by(jobs[i], outcomes[i]),
                 jobs[i].gpus() * baseline[i].duration / kSecondsInHour);
  }
  results.push_back({policy, summarize(map, jobs, outcomes, node_gpus),
                     delays_of(jobs, outcomes, baseline), gain});
}

namespace {

std::string name_of(Policy policy) { return std::string(kPolicyNames.at(index_of(policy))); }

Figure share(double value) { return Figure::percent(value, 1); }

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

/// Railyard's default policy, or else its first, against a model of stock Slurm that comes first.
void show_conclusion(View& view, const ReplayReport& report) {
  const std::vector<PolicyResult>& results = report.results;
  auto ours = std::ranges::find(results, Policy::Auto, &PolicyResult::policy);
  if (ours == results.end())
    ours = std::ranges::find_if_not(results, is_model, &PolicyResult::policy);
  if (ours == results.end() || !is_model(results.front().policy)) return;
  // A few long jobs may run on for weeks after the last submission, which would thin out the
  // monthly gain. A burst of jobs takes as long as the cluster needs for them.
  const double gpus = total_gpus(idle_nodes(report.map, report.node_gpus));
  const double span =
      std::max(report.jobs.back().submit, results.front().gain.gpu_hours * kSecondsInHour / gpus);
  view.say("{}", gain_conclusion(ours->gain, span));
  view.say("That is {} against {}.", name_of(ours->policy), name_of(results.front().policy));
  view.say("");
  view.field("gain", gain_json(ours->gain, span));
}

void show_waits(View& row, const WaitsOfSize& size) {
  row.field("min_nodes", size.most_nodes / 2 + 1);
  row.field("max_nodes", size.most_nodes);
  row.column("JOBS", "jobs", size.jobs);
  row.column("MEDIAN", "median_s", Figure::span(size.median));
  row.column("P95", "p95_s", Figure::span(size.p95));
  row.column("LONGEST", "longest_s", Figure::span(size.longest));
}

void show_late_job(View& row, const LateJob& job) {
  row.column("JOB", "id", job.id);
  row.column("NODES", "nodes", job.nodes);
  row.column("RUN_TIME", "duration_s", Figure::span(job.duration));
  row.column("LATER_BY", "delay_s", Figure::span(job.delay));
  row.column("CHOSEN", "deferred_s", Figure::span(job.deferred));
}

void show_policy(View& row, const PolicyResult& result, const ReplaySummary& base) {
  const ReplaySummary& summary = result.summary;
  row.column("POLICY", "policy", name_of(result.policy));
  row.column("LOST_GPU_H", "lost_gpu_hours", Figure::fixed(summary.lost.total(), 1));
  row.column("EXCESS", "excess_pair_hops", Figure::fixed(summary.excess_pair_hops, 3));
  row.cell("RATIO", times(summary.excess_pair_hops, base.excess_pair_hops));
  row.column("IDEAL", "ideal_share", share(summary.ideal_share));
  row.column("ALIGNED", "aligned_share", share(summary.aligned_share));
  row.column("UNHEALTHY", "unhealthy_share", share(summary.unhealthy_share));
  row.column("MEAN_WAIT", "mean_wait_s", Figure::span(summary.mean_wait));
  row.column("GPU_WAIT", "gpu_weighted_wait_s", Figure::span(summary.gpu_weighted_wait));
  row.cell("RATIO", times(summary.gpu_weighted_wait, base.gpu_weighted_wait));
  row.column("UTIL", "utilization", share(summary.utilization));
  row.column("SLOWDOWN", "slowdown", Figure::fixed(summary.slowdown, 4));
  if (!row.style().json) return;
  row.field("lost_gpu_hours_by_cause", summary.lost);
  row.field("model", is_model(result.policy));
  row.field("started", summary.started);
  row.field("never_started", summary.never_started);
  row.field("pair_hops", summary.pair_hops);
  row.field("fewest_domains_share", summary.fewest_domains_share);
  row.field("longest_deferral_s", summary.longest_deferral);
  row.field("worst_slowdown", summary.worst_slowdown);
  row.field("deferred_jobs", result.delays.deferred_jobs);
  row.field("deferred_share", result.delays.deferred_share);
  row.field("deferral_ratio_p95", result.delays.deferral_ratio_p95);
  row.list("waits_by_size", result.delays.waits, show_waits);
  row.list("latest_jobs", result.delays.latest, show_late_job);
}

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

/// Of the multi-node jobs that have a NodeList, weighted by GPU time as in ReplaySummary. A trace
/// does not say which GPUs a job had, so this takes each to have used all rails.
void show_real_placements(View& view, const ReplayReport& report) {
  if (std::ranges::all_of(report.jobs, &std::string::empty, &ReplayJob::hosts)) return;
  const NodeIndex index(report.map);
  const std::vector<NodeState> idle = idle_nodes(report.map, report.node_gpus);
  const Placer placer(report.map);
  std::size_t scored = 0;
  std::size_t unscored = 0;
  PlacementSums sums;
  for (const ReplayJob& job : report.jobs) {
    if (job.hosts.empty()) continue;
    Placement placement{.nodes = nodes_in_map(index, job.hosts)};
    unscored += job.nodes > 1 && placement.nodes.empty() ? 1 : 0;
    if (placement.nodes.size() < 2) continue;
    placement = placer.score({{}, idle}, placement);
    if (placement.cost.excess() > 0) {
      placement.cost =
          placer.cost_among({{}, idle}, permitted_nodes(idle, job.gpus_per_node), placement);
    }
    ++scored;
    // A replay's ideal is that of the hops alone.
    sums.add(
        {.pair_hops = placement.cost.pair_hops, .ideal_pair_hops = placement.cost.ideal_pair_hops},
        job.gpus() * job.duration);
  }
  if (scored + unscored == 0) return;
  const auto mean = [&](double sum) { return sums.weight > 0 ? sum / sums.weight : 0; };
  if (scored > 0) {
    view.say("Where {} really ran, by NodeList: excess {:.3f}, ideal {}.",
             count_of(scored, "multi-node job"), mean(sums.excess), share(mean(sums.ideal)).text());
  }
  if (unscored > 0) {
    view.say("The NodeList of {} is cut short, or has a node that the map lacks.",
             count_of(unscored, "multi-node job"));
  }
  View own(view.style());
  own.field("jobs", scored);
  own.field("unscored_jobs", unscored);
  own.field("pair_hops", only_if(scored > 0, mean(sums.pair_hops)));
  own.field("excess_pair_hops", only_if(scored > 0, mean(sums.excess)));
  own.field("ideal_share", only_if(scored > 0, mean(sums.ideal)));
  view.field("real_placements", own.json());
}

/// The tables that set the policies side by side. JSON has their figures under each policy.
void show_who_pays(View& view, const ReplayReport& report) {
  const auto table = [&](const std::string& title, const auto& items, const auto& fill) {
    if (items.empty()) return;
    for (const std::string& line : {std::string(), title, std::string()}) view.say("{}", line);
    view.table(items, fill);
  };
  std::vector<std::pair<Policy, WaitsOfSize>> waits;
  std::vector<PolicyResult> deferring;
  std::vector<std::pair<Policy, LateJob>> latest;
  for (const PolicyResult& result : report.results) {
    for (const WaitsOfSize& size : result.delays.waits) waits.emplace_back(result.policy, size);
    if (result.delays.deferred_jobs > 0) deferring.push_back(result);
    if (is_model(result.policy)) continue;
    for (const LateJob& job : result.delays.latest) latest.emplace_back(result.policy, job);
  }
  std::ranges::stable_sort(waits, {}, [](const auto& each) { return each.second.most_nodes; });
  table("The wait from submission, by job size:", waits, [](View& row, const auto& each) {
    row.cell("NODES", sizes_text(each.second.most_nodes));
    row.cell("POLICY", name_of(each.first));
    show_waits(row, each.second);
  });
  table("Waiting that jobs chose:", deferring, [](View& row, const PolicyResult& result) {
    row.cell("POLICY", name_of(result.policy));
    row.cell("JOBS", result.delays.deferred_jobs);
    row.cell("SHARE_OF_RUN_TIME", Figure::percent(result.delays.deferred_share, 2));
    row.cell("P95_OF_OWN_RUN", fmt::format("{:.2f}x", result.delays.deferral_ratio_p95));
    row.cell("LONGEST", Figure::span(result.summary.longest_deferral));
  });
  table(fmt::format("The jobs that lose most against {}:", name_of(report.results.front().policy)),
        latest, [](View& row, const auto& each) {
          row.cell("POLICY", name_of(each.first));
          show_late_job(row, each.second);
        });
}

}  // namespace

void show_report(View& view, const ReplayReport& report) {
  show_conclusion(view, report);
  const Trace& trace = report.trace;
  const std::uint32_t gpus = usual_node_gpus(report.map, report.node_gpus);
  view.field("jobs", report.jobs.size());
  view.field("jobs_without_gpus", trace.without_gpus);
  view.field("jobs_that_never_ran", trace.never_ran);
  view.field("nodes", report.map.nodes.size());
  view.field("node_gpus", gpus);
  const std::string left_out = fmt::format("; left out {} without GPUs and {} that never ran",
                                           trace.without_gpus, trace.never_ran);
  view.say("{} jobs on {} nodes with {} GPUs each{}", report.jobs.size(), report.map.nodes.size(),
           gpus, trace.without_gpus + trace.never_ran > 0 ? left_out : "");
  view.say("");
  const PolicyResult& first = report.results.front();
  view.list("policies", report.results, [&](View& row, const PolicyResult& result) {
    show_policy(row, result, first.summary);
  });
  view.say("");
  view.say(
      "Ratios are to {}. Hops, shares and slowdown are weighted by the GPU time of multi-node "
      "jobs.",
      name_of(first.policy));
  view.say(
      "GPU-hours are lost to slowdown, and to standing idle for a job that has room but waits.");
  if (std::ranges::any_of(report.results, is_model, &PolicyResult::policy)) {
    view.say(
        "A policy named -model is a model of stock Slurm's topology plugin, not Slurm itself.");
  }
  for (const PolicyResult& result : report.results) {
    if (result.summary.never_started == 0) continue;
    view.say("{} leaves out {} of the jobs, which it cannot start on an empty cluster.",
             name_of(result.policy), result.summary.never_started);
  }
  show_real_placements(view, report);
  show_who_pays(view, report);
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
                        *outcome.start, *outcome.start + outcome.duration, limit, outcome.deferred,
                        csv_cell(fmt::to_string(fmt::join(names_of(map, outcome.nodes), " "))),
                        csv_cell(fmt::to_string(fmt::join(gpus, " "))), outcome.cost.pair_hops,
                        outcome.cost.excess(), outcome.cost.ring_hops, outcome.cost.aligned ? 1 : 0,
                        outcome.cost.slowdown);
  }
  return text;
}

}  // namespace railyard
