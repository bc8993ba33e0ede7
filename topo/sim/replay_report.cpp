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

Gain gain_of(std::span<const ReplayJob> jobs, std::span<const JobOutcome> outcomes,
             std::span<const JobOutcome> baseline) {
  Gain gain;
  for (std::size_t i = 0; i < jobs.size(); ++i) {
    if (!outcomes[i].start || !baseline[i].start) continue;
    gain.add_job(lost_by(jobs[i], baseline[i]), lost_by(jobs[i], outcomes[i]),
                 jobs[i].gpus() * baseline[i].duration / kSecondsInHour);
  }
  return gain;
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

std::string name_of(Policy policy) { return std::string(kPolicyNames.at(index_of(policy))); }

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

/// A value for a View, which a table shows in its own way.
struct Shown {
  double value = 0;
  std::string words;
  std::string text() const { return words; }
  Json::Value json() const { return value; }
};

Shown fixed(double value) { return {value, fmt::format("{:.3f}", value)}; }
Shown share(double value) { return {value, percent(value)}; }

Shown time_span(double seconds) { return {seconds, span_text(seconds)}; }

/// Railyard's default policy, or else its first, against a model of stock Slurm that comes first.
void show_conclusion(View& view, const ReplayReport& report) {
  const std::vector<PolicyResult>& results = report.results;
  auto ours = std::ranges::find(results, Policy::Auto, &PolicyResult::policy);
  if (ours == results.end())
    ours = std::ranges::find_if_not(results, is_model, &PolicyResult::policy);
  if (ours == results.end() || !is_model(results.front().policy)) return;
  view.say("{}", gain_conclusion(ours->gain, report.span));
  view.say("That is {} against {}.", name_of(ours->policy), name_of(results.front().policy));
  view.say("");
  view.field("gain", gain_json(ours->gain, report.span));
}

void show_waits(View& row, const WaitsOfSize& size) {
  row.field("min_nodes", size.most_nodes / 2 + 1);
  row.field("max_nodes", size.most_nodes);
  row.column("JOBS", "jobs", size.jobs);
  row.column("MEDIAN", "median_s", time_span(size.median));
  row.column("P95", "p95_s", time_span(size.p95));
  row.column("LONGEST", "longest_s", time_span(size.longest));
}

void show_late_job(View& row, const LateJob& job) {
  row.column("JOB", "id", job.id);
  row.column("NODES", "nodes", job.nodes);
  row.column("RUN_TIME", "duration_s", time_span(job.duration));
  row.column("LATER_BY", "delay_s", time_span(job.delay));
  row.column("CHOSEN", "deferred_s", time_span(job.deferred));
}

void show_policy(View& row, const PolicyResult& result, const ReplaySummary& base) {
  const ReplaySummary& summary = result.summary;
  const double lost = summary.lost.total();
  row.column("POLICY", "policy", name_of(result.policy));
  row.column("LOST_GPU_H", "lost_gpu_hours", Shown{lost, fmt::format("{:.1f}", lost)});
  row.column("EXCESS", "excess_pair_hops", fixed(summary.excess_pair_hops));
  row.cell("RATIO", times(summary.excess_pair_hops, base.excess_pair_hops));
  row.column("IDEAL", "ideal_share", share(summary.ideal_share));
  row.column("ALIGNED", "aligned_share", share(summary.aligned_share));
  row.column("UNHEALTHY", "unhealthy_share", share(summary.unhealthy_share));
  row.column("MEAN_WAIT", "mean_wait_s", time_span(summary.mean_wait));
  row.column("GPU_WAIT", "gpu_weighted_wait_s", time_span(summary.gpu_weighted_wait));
  row.cell("RATIO", times(summary.gpu_weighted_wait, base.gpu_weighted_wait));
  row.column("UTIL", "utilization", share(summary.utilization));
  row.column("SLOWDOWN", "slowdown",
             Shown{summary.slowdown, fmt::format("{:.4f}", summary.slowdown)});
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

void show_real_placements(View& view, const RealPlacements& real) {
  if (!real.any()) return;
  if (real.scored > 0) {
    view.say("Where {} really ran, by NodeList: excess {:.3f}, ideal {}.",
             count_of(real.scored, "multi-node job"), real.excess_pair_hops,
             percent(real.ideal_share));
  }
  if (real.unscored > 0) {
    view.say("The NodeList of {} is cut short, or has a node that the map lacks.",
             count_of(real.unscored, "multi-node job"));
  }
  View own(view.style());
  own.field("jobs", real.scored);
  own.field("unscored_jobs", real.unscored);
  own.field("pair_hops", only_if(real.scored > 0, real.pair_hops));
  own.field("excess_pair_hops", only_if(real.scored > 0, real.excess_pair_hops));
  own.field("ideal_share", only_if(real.scored > 0, real.ideal_share));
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
    const std::uint32_t most = each.second.most_nodes;
    row.cell("NODES", most <= 2 ? fmt::to_string(most) : fmt::format("{}-{}", most / 2 + 1, most));
    row.cell("POLICY", name_of(each.first));
    show_waits(row, each.second);
  });
  table("Waiting that jobs chose:", deferring, [](View& row, const PolicyResult& result) {
    row.cell("POLICY", name_of(result.policy));
    row.cell("JOBS", result.delays.deferred_jobs);
    row.cell("SHARE_OF_RUN_TIME", fmt::format("{:.2f}%", 100 * result.delays.deferred_share));
    row.cell("P95_OF_OWN_RUN", fmt::format("{:.2f}x", result.delays.deferral_ratio_p95));
    row.cell("LONGEST", time_span(result.summary.longest_deferral));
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
  view.field("jobs", report.jobs);
  view.field("jobs_without_gpus", report.without_gpus);
  view.field("jobs_that_never_ran", report.never_ran);
  view.field("nodes", report.nodes);
  view.field("node_gpus", report.node_gpus);
  const std::string left_out = fmt::format("; left out {} without GPUs and {} that never ran",
                                           report.without_gpus, report.never_ran);
  view.say("{} jobs on {} nodes with {} GPUs each{}", report.jobs, report.nodes, report.node_gpus,
           report.without_gpus + report.never_ran > 0 ? left_out : "");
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
  show_real_placements(view, report.real);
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
