#include "daemon/common/job_report.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "daemon/common/export.h"
#include "topo/base/table.h"
#include "topo/history/users.h"
#include "topo/json/json.h"
#include "topo/model/map_queries.h"

namespace railyard {
namespace {

constexpr double kSecondsInHour = 3600;
constexpr std::size_t kMostRowsOfATable = 20;

struct Breakdown {
  const char* heading;
  const char* member;
  std::vector<std::pair<std::string, const JobSums*>> rows;
};

std::vector<Breakdown> breakdowns_of(const Summary& summary) {
  const auto named = [](const auto& groups, const auto& name_of) {
    decltype(Breakdown::rows) rows;
    for (const auto& [key, sums] : groups) rows.emplace_back(name_of(key), &sums);
    return rows;
  };
  const auto largest_first = [](auto rows) {
    std::ranges::stable_sort(rows, std::greater(), [](const auto& row) {
      return std::pair(row.second->gpu_seconds, row.second->jobs);
    });
    return rows;
  };
  const auto size_name = [](std::uint64_t most) {
    return most <= 2 ? std::to_string(most) : fmt::format("{}-{}", most / 2 + 1, most);
  };
  return {
      {"CHOSEN_BY", "by_chooser", named(summary.by_chooser, std::identity())},
      {"PARTITION", "by_partition", largest_first(named(summary.by_partition, std::identity()))},
      {"NODES", "by_size", named(summary.by_size, size_name)},
      {"USER", "by_user", largest_first(named(summary.by_uid, user_name))}};
}

std::string span_text(double seconds) {
  if (seconds < 120) return fmt::format("{:.0f}s", seconds);
  return seconds < 2 * kSecondsInHour ? fmt::format("{:.0f}m", seconds / 60)
                                      : fmt::format("{:.1f}h", seconds / kSecondsInHour);
}

double mean_of(double sum, std::uint64_t count) {
  return count == 0 ? 0 : sum / static_cast<double>(count);
}

std::vector<std::string> placement_cells(std::vector<std::string> cells,
                                         const PlacementSums& sums) {
  for (const double hops : {sums.pair_hops, sums.excess}) {
    cells.push_back(sums.weight > 0 ? fmt::format("{:.3f}", hops / sums.weight) : "");
  }
  for (const double part : {sums.ideal, sums.aligned, sums.sick}) {
    cells.push_back(sums.weight > 0 ? fmt::format("{:.0f}%", 100 * part / sums.weight) : "");
  }
  cells.push_back(
      sums.slowdown_weight > 0 ? fmt::format("{:.3f}", sums.slowdown / sums.slowdown_weight) : "");
  return cells;
}

std::vector<std::string> sums_cells(const std::string& name, const JobSums& sums) {
  std::vector<std::string> cells = placement_cells(
      {name, std::to_string(sums.jobs), fmt::format("{:.1f}", sums.gpu_seconds / kSecondsInHour)},
      sums.placed);
  cells.insert(cells.end(),
               {std::to_string(sums.avoiding), span_text(mean_of(sums.queue_seconds, sums.jobs)),
                std::to_string(sums.waited), span_text(mean_of(sums.wait_seconds, sums.waited)),
                span_text(sums.longest_wait),
                fmt::format("{:.1f}", sums.held_gpu_seconds / kSecondsInHour)});
  return cells;
}

std::string breakdown_table(const Breakdown& breakdown) {
  TextRows rows{{breakdown.heading, "JOBS", "GPU_H", "HOPS", "EXCESS", "IDEAL", "ALIGNED", "SICK",
                 "SLOWDOWN", "AVOIDED", "QUEUE", "WAITED", "WAIT", "LONGEST", "HELD_GPU_H"}};
  JobSums others;
  for (const auto& [name, sums] : breakdown.rows) {
    if (rows.size() > kMostRowsOfATable) {
      others.add(*sums);
    } else {
      rows.push_back(sums_cells(name, *sums));
    }
  }
  if (others.jobs > 0) rows.push_back(sums_cells("(others)", others));
  return "\n" + render_table(rows);
}

std::string shadow_table(const ShadowSums& shadow) {
  if (shadow.jobs == 0) return "";
  return fmt::format(
      "\nIn shadow mode, for {}:\n\n{}\nRailyard's choice was better for {} and worse for {}, and "
      "{} would have waited for it{}.\n",
      count_of(shadow.jobs, "multi-node job"),
      render_table({{"CHOICE", "HOPS", "EXCESS", "IDEAL", "ALIGNED", "SICK", "SLOWDOWN"},
                    placement_cells({"stock"}, shadow.stock),
                    placement_cells({"railyard"}, shadow.railyard)}),
      shadow.better, shadow.worse, shadow.would_wait,
      shadow.would_wait == 0
          ? ""
          : ", on average for " + span_text(mean_of(shadow.would_wait_seconds, shadow.would_wait)));
}

Json::Value placement_json(const PlacementSums& sums) {
  const auto mean = [&sums](double sum) {
    return sums.weight > 0 ? Json::Value(sum / sums.weight) : Json::Value();
  };
  Json::Value json;
  json["pair_hops"] = mean(sums.pair_hops);
  json["excess_pair_hops"] = mean(sums.excess);
  json["ideal_share"] = mean(sums.ideal);
  json["aligned_share"] = mean(sums.aligned);
  json["sick_share"] = mean(sums.sick);
  json["slowdown"] =
      sums.slowdown_weight > 0 ? Json::Value(sums.slowdown / sums.slowdown_weight) : Json::Value();
  return json;
}

Json::Value sums_json(const JobSums& sums) {
  Json::Value json = placement_json(sums.placed);
  json["jobs"] = sums.jobs;
  json["running_jobs"] = sums.running;
  json["multi_node_jobs"] = sums.multi_node;
  json["gpu_hours"] = sums.gpu_seconds / kSecondsInHour;
  json["jobs_that_avoided"] = sums.avoiding;
  json["avoided_nodes"] = sums.avoided_nodes;
  json["mean_queue_s"] = mean_of(sums.queue_seconds, sums.jobs);
  json["jobs_that_waited"] = sums.waited;
  json["waited_s"] = sums.wait_seconds;
  json["longest_wait_s"] = sums.longest_wait;
  json["held_gpu_hours"] = sums.held_gpu_seconds / kSecondsInHour;
  Json::Value& shadow = json["shadow"];
  if (sums.shadow.jobs == 0) return json;
  shadow["jobs"] = sums.shadow.jobs;
  shadow["stock"] = placement_json(sums.shadow.stock);
  shadow["railyard"] = placement_json(sums.shadow.railyard);
  shadow["better"] = sums.shadow.better;
  shadow["worse"] = sums.shadow.worse;
  shadow["jobs_that_would_wait"] = sums.shadow.would_wait;
  shadow["would_wait_s"] = sums.shadow.would_wait_seconds;
  return json;
}

}  // namespace

std::string report_table(const Summary& summary) {
  const std::string left_out =
      summary.unreadable == 0 ? ""
                              : fmt::format("Left out: {}, damaged or from a newer Railyard.\n",
                                            count_of(summary.unreadable, "record"));
  if (summary.all.jobs == 0) return "No job with a verdict matches.\n" + left_out;
  std::string text =
      fmt::format("{} from {} to {}; {} on several nodes, {} still running\n",
                  count_of(summary.all.jobs, "job"), to_utc_text(summary.first),
                  to_utc_text(summary.last), summary.all.multi_node, summary.all.running) +
      left_out;
  std::vector<Breakdown> breakdowns = breakdowns_of(summary);
  if (breakdowns[0].rows.size() > 1) breakdowns[0].rows.emplace_back("(all)", &summary.all);
  for (const Breakdown& breakdown : breakdowns) text += breakdown_table(breakdown);
  return text + shadow_table(summary.all.shadow) +
         R"(
HOPS to SLOWDOWN are weighted by the GPU time of multi-node jobs; SLOWDOWN is a model.
AVOIDED counts the jobs that were kept off a sick rail. QUEUE is the mean time in the queue.
WAITED counts the jobs that chose to wait, WAIT is their mean wait, and HELD_GPU_H has the
GPU-hours that they kept idle meanwhile.
)";
}

Json::Value report_json(const Summary& summary) {
  const auto when = [](bool known, std::int64_t time) {
    return known ? Json::Value(time) : Json::Value();
  };
  Json::Value json = sums_json(summary.all);
  json["since"] = when(summary.since != 0, summary.since);
  json["until"] = when(summary.until != kNoEnd, summary.until);
  json["first"] = when(summary.all.jobs > 0, summary.first);
  json["last"] = when(summary.all.jobs > 0, summary.last);
  json["unreadable_records"] = summary.unreadable;
  for (const Breakdown& breakdown : breakdowns_of(summary)) {
    Json::Value& list = json[breakdown.member] = Json::arrayValue;
    for (const auto& [name, sums] : breakdown.rows) list.append(sums_json(*sums))["name"] = name;
  }
  json["step_s"] = summary.step;
  Json::Value& steps = json["by_time"] = Json::arrayValue;
  for (const auto& [time, sums] : summary.by_time) steps.append(sums_json(sums))["start"] = time;
  return json;
}

std::string report_metrics(const Summary& summary) {
  constexpr const char* kGauges[][3] = {
      {"jobs", "", "Jobs that ran in the period."},
      {"multi_node_jobs", "_multi_node", "Those with several nodes."},
      {"gpu_hours", "_gpu_hours", "Their GPU time within the period."},
      {"pair_hops", "_pair_hops", "Mean hops between a job's nodes, by GPU time."},
      {"excess_pair_hops", "_excess_pair_hops", "The same above each job's ideal."},
      {"aligned_share", "_aligned_ratio", "The share of multi-node GPU time on matching rails."},
      {"sick_share", "_sick_ratio", "The share of multi-node GPU time with a sick rail."},
      {"slowdown", "_slowdown", "Predicted run time over that of an ideal placement, by a model."},
      {"jobs_that_avoided", "_avoided_sick_rail", "Jobs that were kept off a sick rail."},
      {"jobs_that_waited", "_waited", "Jobs that chose to wait for a better placement."},
      {"waited_s", "_wait_seconds", "The time that they waited, in all."},
      {"held_gpu_hours", "_held_gpu_hours", "The GPU time that they kept idle meanwhile."}};
  std::vector<std::pair<std::string, Json::Value>> partitions;
  partitions.reserve(summary.by_partition.size());
  for (const auto& [name, sums] : summary.by_partition) {
    partitions.emplace_back("partition=" + prometheus_label(name), sums_json(sums));
  }
  std::string text;
  for (const auto& [member, suffix, help] : kGauges) {
    Metric gauge(text, std::string("railyard_jobs") + suffix, help);
    for (const auto& [label, sums] : partitions) {
      if (!sums[member].isNull()) gauge.set(label, sums[member].asDouble());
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
