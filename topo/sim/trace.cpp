#include "topo/sim/trace.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <optional>
#include <unordered_map>

#include "topo/base/error.h"
#include "topo/base/size_limits.h"
#include "topo/base/strings.h"
#include "topo/model/map_queries.h"
#include "topo/sim/trace_values.h"

namespace railyard {
namespace {

class TraceBuilder {
  using enum TraceColumn;

 public:
  TraceBuilder(std::string_view text, SpellingOptions options) : spelling_(text, options) {}

  void add(const TraceRow& row) {
    ++rows_;
    has_tres_ = row.has(Tres);
    if (has_tres_ && row[Id].find('.') != std::string_view::npos) return;
    const std::optional<double> seconds = duration(row);
    const std::uint32_t gpu_count = seconds ? gpus(row) : 0;
    if (gpu_count == 0) {
      ++(seconds ? trace_.without_gpus : trace_.never_ran);
      return;
    }
    const TraceColumn submit = is_unset_value(row[Eligible]) && row.has(Submit) ? Submit : Eligible;
    TraceJob job{.id = row[Id].empty() ? std::to_string(rows_)
                                       : printable(row[Id].substr(0, kMaxNameLength)),
                 .submit = spelling_.instant(row, submit),
                 .duration = seconds.value_or(0),
                 .gpus = gpu_count,
                 .nodes = nodes(row),
                 .time_limit = time_limit(row),
                 .hosts = std::string(row[Hosts])};
    if (!row[Id].empty()) {
      const auto [known, is_new] =
          positions_.try_emplace(fmt::format("{} {}", job.submit, row[Id]), trace_.jobs.size());
      if (!is_new) return merge(trace_.jobs[known->second], std::move(job));
    }
    trace_.jobs.push_back(std::move(job));
  }

  Trace finish(const std::string& origin) && {
    if (trace_.jobs.empty()) {
      throw InputError(fmt::format(
          "{}: no job ran on GPUs{}", origin,
          trace_.without_gpus > 0 && has_tres_ ? "; is gres/gpu in AccountingStorageTRES?" : ""));
    }
    std::ranges::stable_sort(trace_.jobs, {}, &TraceJob::submit);
    if (std::string note = spelling_.note(); !note.empty()) trace_.notes.push_back(std::move(note));
    if (repeated_ > 0) {
      trace_.notes.push_back(fmt::format(
          "left out {} with the id and time of submission of another", count_of(repeated_, "row")));
    }
    return std::move(trace_);
  }

 private:
  // The job was still running when the earlier export was made.
  void merge(TraceJob& known, TraceJob again) {
    ++repeated_;
    if (again.duration > known.duration) known = std::move(again);
  }

  /// Empty for a job that never ran, or whose end is not known.
  std::optional<double> duration(const TraceRow& row) {
    if (row.has(Start) && is_unset_value(row[Start])) return std::nullopt;
    if (row.has(Tres) && !row.has(Gpus) && row[Tres].empty()) return std::nullopt;
    if (row.has(Duration)) return spelling_.span(row, Duration);
    if (is_unset_value(row[End])) return std::nullopt;
    // Local times run backward when summer time ends.
    return std::max(0.0, spelling_.instant(row, End) - spelling_.instant(row, Start));
  }

  std::uint32_t gpus(const TraceRow& row) {
    if (row.has(Gpus)) return spelling_.count(row, Gpus);
    if (!row.has(Tres)) {
      const std::uint64_t each = spelling_.count(row, GpusPerNode);
      return std::min<std::uint64_t>(each * spelling_.count(row, Nodes), INT32_MAX);
    }
    if (const std::optional<std::uint32_t> count = gpus_in_tres(row[Tres])) return *count;
    throw InputError(fmt::format("'{}' is not a TRES list such as cpu=8,gres/gpu=2",
                                 printable(row[Tres].substr(0, 60))));
  }

  std::optional<std::uint32_t> nodes(const TraceRow& row) {
    const std::uint32_t count = is_unset_value(row[Nodes]) ? nodes_in_tres(row[Tres]).value_or(0)
                                                           : spelling_.count(row, Nodes);
    return count > 0 ? std::optional(count) : std::nullopt;
  }

  std::optional<Seconds> time_limit(const TraceRow& row) {
    const std::string word = to_lower(row[Limit]);
    if (is_unset_value(word) || word == "partition_limit" || word == "invalid") return std::nullopt;
    if (word == "unlimited" || word == "infinite") return kForever;
    const double seconds = spelling_.span(row, Limit);
    return seconds > 0 ? static_cast<Seconds>(std::ceil(seconds)) : kForever;
  }

  TraceSpelling spelling_;
  Trace trace_;
  /// In the trace's jobs, by time of submission and id.
  std::unordered_map<std::string, std::size_t> positions_;
  std::size_t rows_ = 0;
  std::size_t repeated_ = 0;
  bool has_tres_ = false;
};

}  // namespace

Trace parse_trace(std::string_view text, const std::string& origin, SpellingOptions options) {
  TraceBuilder builder(text, options);
  for_each_trace_row(text, origin, [&builder](const TraceRow& row) { builder.add(row); });
  return std::move(builder).finish(origin);
}

}  // namespace railyard
