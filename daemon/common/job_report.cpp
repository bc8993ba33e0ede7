#include "daemon/common/job_report.h"

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#include "daemon/common/export.h"
#include "topo/base/process.h"
#include "topo/base/strings.h"
#include "topo/json/view.h"
#include "topo/model/map_queries.h"
#include "topo/place/objective.h"

namespace railyard {
namespace {

/// A plot has a bar for each.
constexpr std::int64_t kMostSteps = 100;

/// Each band of slowdowns, and where the next one begins.
constexpr std::array<std::pair<const char*, double>, 5> kSlowdownBands{
    {{"none", 1.001}, {"0.1-1%", 1.01}, {"1-5%", 1.05}, {"5-20%", 1.2}, {"20%+", 0}}};

// Each step is a multiple of the one before, so that the sums so far can be merged.
std::int64_t step_after(std::int64_t step) {
  for (const std::int64_t next : {600, 3600, 6 * 3600, 86400, 7 * 86400}) {
    if (next > step) return next;
  }
  return 2 * step;
}

ShadowSums compare_choices(const JobRecord& job, const JobNote& note, const Cost& stock,
                           const Cost& ours, double weight) {
  const std::uint32_t gpu_nodes = job.gpus > 0 ? job.nodes : 0;
  const auto order = objective_of(ours, gpu_nodes) <=> objective_of(stock, gpu_nodes);
  ShadowSums sums{.runs = 1,
                  .better = std::is_lt(order) ? 1U : 0U,
                  .worse = std::is_gt(order) ? 1U : 0U,
                  .would_wait = note.waited > 0 ? 1U : 0U,
                  .would_wait_seconds = static_cast<double>(note.waited)};
  sums.stock.add(stock, weight);
  sums.railyard.add(ours, weight);
  return sums;
}

/// For a job with these GPU-hours in shadow mode. It would have idled as many GPUs as it had.
Gain gain_on(const JobRecord& job, const JobNote& note, const Cost& stock, double gpu_hours) {
  LostTime ours = lost_instead(stock, gpu_hours, note.other ? note.other->cost : stock);
  ours.waiting = std::max(0.0, static_cast<double>(note.waited)) * job.gpus / kSecondsInHour;
  Gain gain;
  gain.add_job(lost_running(stock, gpu_hours), ours, gpu_hours);
  return gain;
}

JobSums sums_of(const JobRecord& job, const JobNote& note, double seconds) {
  const auto held = static_cast<double>(note.held_gpu_seconds);
  if (job.is_canceled_wait()) {
    return {
        .held_gpu_seconds = held, .canceled_waits = 1, .lost = {.waiting = held / kSecondsInHour}};
  }
  JobSums sums{.runs = 1,
               .running = job.end == 0 ? 1U : 0U,
               .multi_node = job.nodes > 1 ? 1U : 0U,
               .gpu_seconds = seconds * job.gpus};
  if (job.eligible != 0 && job.eligible < job.start) {
    sums.queue_seconds = static_cast<double>(job.start - job.eligible);
  }
  // A node stands in for a GPU where a job has none, and the shortest job still has some weight.
  const double weight = std::max(seconds, 1.0) * std::max(job.gpus, job.nodes);
  if (job.nodes > 1 && note.placement) {
    sums.placed.add(note.placement->cost, weight);
    if (note.kind == NoteKind::Shadow && note.other) {
      sums.shadow = compare_choices(job, note, note.placement->cost, note.other->cost, weight);
    }
  }
  const Cost cost = note.placement ? note.placement->cost : Cost{};
  sums.lost = lost_running(cost, sums.gpu_seconds / kSecondsInHour);
  sums.unpriced = job.nodes > 1 && cost.slowdown == 0 && cost.loss.total() == 0 ? 1 : 0;
  if (note.kind == NoteKind::Shadow) {
    sums.shadow_runs = 1;
    if (sums.unpriced == 0) sums.gain = gain_on(job, note, cost, sums.gpu_seconds / kSecondsInHour);
    return sums;
  }
  sums.avoiding = note.avoided_count > 0 ? 1 : 0;
  sums.avoided_nodes = note.avoided_count;
  sums.waited = note.waited > 0 ? 1 : 0;
  sums.wait_seconds = sums.longest_wait = static_cast<double>(note.waited);
  sums.held_gpu_seconds = held;
  sums.lost.waiting = held / kSecondsInHour;
  return sums;
}

}  // namespace

void JobSums::add(const JobSums& other) {
  jobs += other.jobs;
  runs += other.runs;
  running += other.running;
  multi_node += other.multi_node;
  gpu_seconds += other.gpu_seconds;
  placed.add(other.placed);
  avoiding += other.avoiding;
  avoided_nodes += other.avoided_nodes;
  queue_seconds += other.queue_seconds;
  waited += other.waited;
  wait_seconds += other.wait_seconds;
  longest_wait = std::max(longest_wait, other.longest_wait);
  held_gpu_seconds += other.held_gpu_seconds;
  canceled_waits += other.canceled_waits;
  lost.add(other.lost);
  unpriced += other.unpriced;
  shadow_runs += other.shadow_runs;
  gain.add(other.gain);
  shadow.runs += other.shadow.runs;
  shadow.stock.add(other.shadow.stock);
  shadow.railyard.add(other.shadow.railyard);
  shadow.better += other.shadow.better;
  shadow.worse += other.shadow.worse;
  shadow.would_wait += other.shadow.would_wait;
  shadow.would_wait_seconds += other.shadow.would_wait_seconds;
}

bool SeenJobs::add(const JobRecord& run) {
  // A run that fails, or even completes, may be requeued too, but only until Slurm forgets its job.
  constexpr std::int64_t kForgottenAfterSeconds = 3600;
  Job& known = pages_[run.id / kJobsOnPage % kPages][run.id % kJobsOnPage];
  const bool is_first =
      known.id != run.id || known.uid != run.uid || run.eligible > known.remembered_until;
  const std::int64_t until = run.state == "REQUEUED" ? kNoEnd : run.end + kForgottenAfterSeconds;
  known = {run.id, run.uid, static_cast<std::uint32_t>(std::min<std::int64_t>(until, UINT32_MAX))};
  return is_first;
}

void Summary::add_measured(const JobRecord& run) {
  if (!run.traffic || run.start >= until || (run.end != 0 && run.end < since)) return;
  const Waiting waiting = run.traffic->waiting();
  const double slowdown = run.traffic->slowdown();
  if (!waiting.per_kilobyte() || slowdown == 0) return;
  std::size_t band = 0;
  while (band + 1 < kSlowdownBands.size() && slowdown >= kSlowdownBands[band].second) ++band;
  MeasuredSums& sums = by_slowdown[band];
  ++sums.runs;
  sums.waiting.add(waiting);
  sums.slowdown += slowdown * waiting.bytes;
}

void Summary::add(const JobRecord& job, std::int64_t now) {
  const std::int64_t from = std::max(job.start, since);
  const std::int64_t to = std::min(job.end == 0 ? std::max(now, job.start) : job.end, until);
  if (to < from || job.start >= until) return;
  const std::optional<JobNote> note = readable_note(job.verdict.c_str());
  if (!note) {
    ++unreadable;
    return;
  }
  span.cover(from, to);
  if (note->kind == NoteKind::Shadow) shadow_span.cover(from, to);
  while ((span.last - span.first) / step >= kMostSteps) {
    step = step_after(step);
    for (const auto& [time, sums] : std::exchange(by_time, {}))
      by_time[time / step * step].add(sums);
  }
  JobSums sums = sums_of(job, *note, static_cast<double>(to - from));
  sums.jobs = sums.runs > 0 && seen.add(job) ? 1 : 0;
  const char* chooser = note->why.empty() ? "railyard" : "stock";
  for (JobSums* total : {&all, &by_partition[job.partition], &by_uid[job.uid],
                         &by_size[std::bit_ceil<std::uint64_t>(job.nodes)],
                         &by_chooser[note->kind == NoteKind::Shadow ? "shadow" : chooser],
                         &by_time[from / step * step]}) {
    total->add(sums);
  }
}

static void visit_fields(const PlacementSums& sums, View& row) {
  const auto mean = [](double sum, double weight) { return only_if(weight > 0, sum / weight); };
  row.column("HOPS", "pair_hops", Figure::fixed(mean(sums.pair_hops, sums.weight), 3));
  row.column("EXCESS", "excess_pair_hops", Figure::fixed(mean(sums.excess, sums.weight), 3));
  row.column("IDEAL", "ideal_share", Figure::percent(mean(sums.ideal, sums.weight), 0));
  row.column("ALIGNED", "aligned_share", Figure::percent(mean(sums.aligned, sums.weight), 0));
  row.column("SICK", "sick_share", Figure::percent(mean(sums.sick, sums.weight), 0));
  row.column("SLOWDOWN", "slowdown", Figure::fixed(mean(sums.slowdown, sums.slowdown_weight), 3));
}

static void visit_fields(const ShadowSums& shadow, View& view) {
  view.field("jobs", shadow.runs);
  view.field("stock", shadow.stock);
  view.field("railyard", shadow.railyard);
  view.field("better", shadow.better);
  view.field("worse", shadow.worse);
  view.field("jobs_that_would_wait", shadow.would_wait);
  view.field("would_wait_s", shadow.would_wait_seconds);
}

namespace {

Figure mean_time(double seconds, std::uint64_t count) {
  return Figure::span(count == 0 ? 0 : seconds / static_cast<double>(count));
}

void add_sums(View& row, const JobSums& sums) {
  const auto hours = [](double seconds) { return Figure::fixed(seconds / kSecondsInHour, 1); };
  row.column("JOBS", "distinct_jobs", sums.jobs);
  // Release 0.2 promises that its members count each run as a job.
  row.column("RUNS", "jobs", sums.runs);
  row.field("running_jobs", sums.running);
  row.field("multi_node_jobs", sums.multi_node);
  row.column("GPU_H", "gpu_hours", hours(sums.gpu_seconds));
  row.column("LOST_GPU_H", "lost_gpu_hours", Figure::fixed(sums.lost.total(), 1));
  row.field("lost_gpu_hours_by_cause", sums.lost);
  row.field("unpriced_jobs", sums.unpriced);
  visit_fields(sums.placed, row);
  row.column("AVOIDED", "jobs_that_avoided", sums.avoiding);
  row.field("avoided_nodes", sums.avoided_nodes);
  row.column("QUEUE", "mean_queue_s", mean_time(sums.queue_seconds, sums.runs));
  row.column("WAITED", "jobs_that_waited", sums.waited);
  row.column("WAIT", "mean_wait_s", mean_time(sums.wait_seconds, sums.waited));
  row.field("waited_s", sums.wait_seconds);
  row.column("LONGEST", "longest_wait_s", Figure::span(sums.longest_wait));
  row.column("HELD_GPU_H", "held_gpu_hours", hours(sums.held_gpu_seconds));
  row.field("canceled_waits", sums.canceled_waits);
  row.field("shadow_jobs", sums.shadow_runs);
  row.field("shadow", only_if(sums.shadow.runs > 0, sums.shadow));
}

using NamedSums = std::vector<std::pair<std::string, JobSums>>;

NamedSums named_sums(const auto& groups, const auto& name_of) {
  NamedSums rows;
  for (const auto& [key, sums] : groups) rows.emplace_back(name_of(key), sums);
  return rows;
}

NamedSums largest_first(NamedSums rows) {
  std::ranges::stable_sort(rows, std::greater(), [](const auto& row) {
    return std::pair(row.second.gpu_seconds, row.second.runs);
  });
  return rows;
}

void add_breakdown(View& view, const char* heading, const char* member, NamedSums rows) {
  constexpr std::size_t kMostRowsOfATable = 20;
  if (!view.style().json && rows.size() > kMostRowsOfATable) {
    JobSums others;
    for (const auto& row : std::span(rows).subspan(kMostRowsOfATable)) others.add(row.second);
    rows.resize(kMostRowsOfATable);
    rows.emplace_back("(others)", others);
  }
  view.say("");
  view.list(member, rows, [heading](View& row, const auto& named) {
    row.column(heading, "name", named.first);
    add_sums(row, named.second);
  });
}

void add_breakdowns(View& view, const Summary& summary) {
  NamedSums choosers = named_sums(summary.by_chooser, std::identity());
  if (!view.style().json && choosers.size() > 1) choosers.emplace_back("(all)", summary.all);
  add_breakdown(view, "CHOSEN_BY", "by_chooser", std::move(choosers));
  add_breakdown(view, "PARTITION", "by_partition",
                largest_first(named_sums(summary.by_partition, std::identity())));
  add_breakdown(view, "NODES", "by_size", named_sums(summary.by_size, sizes_text));
  add_breakdown(view, "USER", "by_user", largest_first(named_sums(summary.by_uid, user_name)));
}

void add_measured_waiting(View& view, const Summary& summary) {
  if (!summary.by_slowdown.empty()) {
    view.say("");
    view.say(
        "Measured waiting, by the slowdown that the model predicted. It should rise with that:");
    view.say("");
  }
  view.list("measured", summary.by_slowdown, [&](View& row, const auto& band) {
    const MeasuredSums& sums = band.second;
    const Waiting& least = summary.by_slowdown.begin()->second.waiting;
    row.column("PREDICTED", "name", std::string(kSlowdownBands[band.first].first));
    row.column("RUNS", "jobs", sums.runs);
    row.column("SENT_TB", "sent_tb", Figure::fixed(sums.waiting.bytes / 1e12, 3));
    row.column("SLOWDOWN", "slowdown", Figure::fixed(sums.slowdown / sums.waiting.bytes, 3));
    row.column("WAITS_PER_KB", "waits_per_kb", Figure::fixed(sums.waiting.per_kilobyte(), 2));
    row.column("OVER_FIRST_ROW", "times_first_row", Figure::fixed(sums.waiting.times(least), 2));
  });
}

void say_shadow(View& view, const ShadowSums& shadow) {
  view.say("");
  view.say("In shadow mode, for {}:", count_of(shadow.runs, "multi-node run"));
  view.say("");
  const std::array choices{std::pair("stock", shadow.stock),
                           std::pair("railyard", shadow.railyard)};
  view.table(choices, [](View& row, const auto& choice) {
    row.cell("CHOICE", choice.first);
    visit_fields(choice.second, row);
  });
  view.say("");
  const std::string wait = mean_time(shadow.would_wait_seconds, shadow.would_wait).text();
  view.say(
      "Railyard's choice was better for {} and worse for {}, and {} would have waited for it{}.",
      shadow.better, shadow.worse, shadow.would_wait,
      shadow.would_wait == 0 ? "" : ", on average for " + wait);
}

/// Such as "lost 4.0 of 80.0 GPU-hours, or 5.0%: rails 3.0, waiting 1.0".
std::string loss_clause(const LostTime& lost, double gpu_hours) {
  const std::string causes = lost.text();
  if (causes.empty()) return fmt::format("lost none of {} GPU-hours", gpu_hours_text(gpu_hours));
  const std::string share =
      gpu_hours > 0 ? fmt::format(", or {} of the {} that they ran",
                                  share_text(lost.total(), gpu_hours), gpu_hours_text(gpu_hours))
                    : "";
  return fmt::format("lost {} GPU-hours{}: {}", gpu_hours_text(lost.total()), share, causes);
}

/// What the jobs outside shadow mode lost. Stock Slurm's side of these is not known.
std::string real_conclusion(const Summary& summary) {
  const JobSums& all = summary.all;
  JobSums real;
  for (const auto& [chooser, sums] : summary.by_chooser) {
    if (chooser != "shadow") real.add(sums);
  }
  const double gpu_hours = real.gpu_seconds / kSecondsInHour;
  std::string text = fmt::format(
      "With Railyard on, jobs {}. Slowdowns are a model's estimate, from each job's start.",
      loss_clause(real.lost, gpu_hours));
  if (all.canceled_waits > 0) {
    text += fmt::format(" Waiting includes {}.", count_of(all.canceled_waits, "canceled wait"));
  }
  if (const Gain& baseline = summary.baseline; baseline.gpu_hours > 0 && gpu_hours > 0) {
    const double expected = baseline.stock.total() / baseline.gpu_hours * gpu_hours;
    text += fmt::format(
        " In shadow mode, stock Slurm's placements lost {}. At that rate these jobs would have "
        "lost {} GPU-hours, but they are other jobs.",
        share_text(baseline.stock.total(), baseline.gpu_hours), gpu_hours_text(expected));
  }
  return text;
}

/// Paragraphs, with what happened before what might have.
std::vector<std::string> conclusion_of(const Summary& summary) {
  const JobSums& all = summary.all;
  std::vector<std::string> paragraphs;
  if (all.runs > all.shadow_runs || all.canceled_waits > 0) {
    paragraphs.push_back(real_conclusion(summary));
  }
  if (all.gain.jobs > 0) {
    paragraphs.push_back(
        fmt::format("{}{} As stock Slurm placed them, those jobs {}.",
                    paragraphs.empty() ? "" : "For the jobs that ran in shadow mode: ",
                    gain_conclusion(all.gain, summary.shadow_span.seconds(), "run"),
                    loss_clause(all.gain.stock, all.gain.gpu_hours)));
  }
  if (all.unpriced > 0) {
    paragraphs.push_back(fmt::format("No slowdown is on record for {}, so none is counted.",
                                     count_of(all.unpriced, "multi-node run")));
  }
  return paragraphs;
}

}  // namespace

std::string report_table(const Summary& summary, std::size_t width) {
  View view({});
  for (const std::string& paragraph : conclusion_of(summary)) {
    const std::string lines = wrap_line(paragraph, width);
    for (const std::string_view line : split(lines, "\n")) view.say("{}", line);
    view.say("");
  }
  if (summary.span.empty()) {
    view.say("No job with a verdict matches.");
  } else {
    view.say("{} of {} from {} to {}; {} on several nodes, {} still running",
             count_of(summary.all.runs, "run"), count_of(summary.all.jobs, "job"),
             to_utc_text(summary.span.first), to_utc_text(summary.span.last),
             summary.all.multi_node, summary.all.running);
  }
  if (!summary.filter.empty()) view.say("Only {}.", summary.filter);
  if (summary.unreadable > 0) {
    view.say("Left out: {}, damaged or from a newer Railyard.",
             count_of(summary.unreadable, "record"));
  }
  if (summary.span.empty()) return view.output();
  add_breakdowns(view, summary);
  if (summary.all.shadow.runs > 0) say_shadow(view, summary.all.shadow);
  add_measured_waiting(view, summary);
  return view.output() + R"(
JOBS counts a requeued job once, at its first run. The other columns go by RUNS.
LOST_GPU_H has the GPU-hours lost to slowdown, and to standing idle for a waiting job.
HOPS to SLOWDOWN are weighted by the GPU time of multi-node jobs; SLOWDOWN is a model.
AVOIDED counts the runs that were kept off a sick rail. QUEUE is the mean time in the queue.
WAITED counts the runs that chose to wait, WAIT is their mean wait, and HELD_GPU_H has the
GPU-hours that they kept idle meanwhile.
)";
}

std::string report_json(const Summary& summary) {
  View view({.json = true});
  add_sums(view, summary.all);
  view.nullable("since", summary.since);
  view.field("until", only_if(summary.until != kNoEnd, summary.until));
  view.nullable("filter", summary.filter);
  view.field("first", only_if(!summary.span.empty(), summary.span.first));
  view.field("last", only_if(!summary.span.empty(), summary.span.last));
  view.field("conclusion", conclusion_of(summary));
  const Gain& gain = summary.all.gain;
  view.field("shadow_gain", only_if(gain.jobs > 0, gain_json(gain, summary.shadow_span.seconds())));
  const Gain& baseline = summary.baseline;
  view.field("shadow_lost_share",
             baseline.gpu_hours > 0 ? baseline.stock.total() / baseline.gpu_hours : Json::Value());
  view.field("unreadable_records", summary.unreadable);
  add_breakdowns(view, summary);
  add_measured_waiting(view, summary);
  view.field("step_s", summary.step);
  view.list("by_time", summary.by_time, [](View& row, const auto& step) {
    row.field("start", step.first);
    add_sums(row, step.second);
  });
  return view.output();
}

std::string report_metrics(const Summary& summary) {
  constexpr const char* kGauges[][3] = {
      {"jobs", "", "Runs of jobs in the period."},
      {"multi_node_jobs", "_multi_node", "Those with several nodes."},
      {"gpu_hours", "_gpu_hours", "Their GPU time within the period."},
      {"pair_hops", "_pair_hops", "Mean hops between a job's nodes, by GPU time."},
      {"excess_pair_hops", "_excess_pair_hops", "The same above each job's ideal."},
      {"aligned_share", "_aligned_ratio", "The share of multi-node GPU time on matching rails."},
      {"sick_share", "_sick_ratio", "The share of multi-node GPU time with a sick rail."},
      {"slowdown", "_slowdown", "Predicted run time over that of an ideal placement, by a model."},
      {"jobs_that_avoided", "_avoided_sick_rail", "Runs that were kept off a sick rail."},
      {"jobs_that_waited", "_waited", "Runs that chose to wait for a better placement."},
      {"waited_s", "_wait_seconds", "The time that they waited, in all."},
      {"held_gpu_hours", "_held_gpu_hours", "The GPU time that they kept idle meanwhile."}};
  std::vector<std::pair<std::string, Json::Value>> partitions;
  partitions.reserve(summary.by_partition.size());
  for (const auto& [name, sums] : summary.by_partition) {
    View row({.json = true});
    add_sums(row, sums);
    partitions.emplace_back("partition=" + prometheus_label(name), row.json());
  }
  std::string text;
  for (const auto& [member, suffix, help] : kGauges) {
    Metric gauge(text, std::string("railyard_jobs") + suffix, help);
    for (const auto& [label, sums] : partitions) {
      if (!sums[member].isNull()) gauge.set(label, sums[member].asDouble());
    }
  }
  Metric lost(text, "railyard_jobs_lost_gpu_hours",
              "The GPU time lost to slowdown, by a model, and to standing idle for a waiting job.");
  for (const auto& [label, sums] : partitions) {
    const Json::Value& causes = sums["lost_gpu_hours_by_cause"];
    for (const std::string& cause : causes.getMemberNames()) {
      lost.set(fmt::format(R"({},cause="{}")", label, cause), causes[cause].asDouble());
    }
  }
  Metric shadow(text, "railyard_jobs_shadow_excess_pair_hops",
                "In shadow mode, the excess of stock Slurm's choices and of Railyard's.");
  for (const auto& [label, sums] : partitions) {
    if (sums["shadow"].isNull()) continue;
    for (const char* choice : {"stock", "railyard"}) {
      shadow.set(fmt::format(R"({},choice="{}")", label, choice),
                 sums["shadow"][choice]["excess_pair_hops"].asDouble());
    }
  }
  return text;
}

}  // namespace railyard
