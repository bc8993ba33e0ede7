// What placements cost in GPU-hours, and what Railyard gains over stock Slurm. `report`, `check`
// and `replay` all count and word it here. Every figure but the waiting comes from the slowdown
// model.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "topo/json/json.h"
#include "topo/place/cost.h"

namespace railyard {

inline constexpr double kSecondsInHour = 3600;

/// GPU-hours lost, by cause.
struct LostTime {
  Loss slowed;
  /// Standing idle for a waiting job.
  double waiting = 0;
  /// To a slowdown whose causes were not recorded.
  double unknown = 0;

  double total() const { return slowed.total() + waiting + unknown; }
  void add(const LostTime& other, double times = 1);
  /// An object with kLossCauses' names, "waiting" and "unknown".
  Json::Value json() const;
  /// Such as "congestion 12.0, waiting 3.5", the largest first. Empty if all are 0.
  std::string text() const;
};

/// The shares of its ideal run time that a job loses at `cost`.
LostTime shares_lost(const Cost& cost);

/// What a job lost that ran for `gpu_hours` at the cost `ran_at`: T x (1 - 1/S).
LostTime lost_running(const Cost& ran_at, double gpu_hours);

/// What the same job would have lost at the cost `other`.
LostTime lost_instead(const Cost& ran_at, double gpu_hours, const Cost& other);

/// Placements of multi-node jobs. Each sum is weighted by the job's GPU time.
struct PlacementSums {
  double weight = 0;
  double pair_hops = 0;
  double excess = 0;
  double ideal = 0;
  double aligned = 0;
  /// With an unhealthy rail in use.
  double sick = 0;
  /// Only some verdicts predict one, so it has a weight of its own.
  double slowdown = 0;
  double slowdown_weight = 0;

  void add(const Cost& cost, double gpu_time);
  void add(const PlacementSums& other);
};

/// The same jobs under stock Slurm and under Railyard.
struct Gain {
  LostTime stock;
  LostTime railyard;
  /// What the jobs took under stock Slurm.
  double gpu_hours = 0;
  std::uint64_t jobs = 0;
  /// The sum of the squares of the jobs' own gains.
  double squares = 0;

  void add_job(const LostTime& under_stock, const LostTime& under_railyard, double job_gpu_hours);
  void add(const Gain& other);
  /// Net of waiting; negative for a loss.
  double net() const { return stock.total() - railyard.total(); }
  /// Another draw of such jobs, arriving independently, is within this of net() 19 times in 20.
  /// It says nothing of the model's own error.
  double margin() const;
  /// Less than a ten-thousandth of the GPU time, either way.
  bool is_nil() const;
};

/// A few sentences on one line, for jobs that ran over `seconds`: the gain in a month of 30 days,
/// its causes and its range, or that there is none. `noun` is the word for what Gain::jobs counts.
std::string gain_conclusion(const Gain& gain, double seconds, std::string_view noun = "job");

/// The same as an object: gpu_hours, gpu_hours_by_cause, gpu_hours_per_month, low_per_month,
/// high_per_month and nil. The monthly figures are null if `seconds` is 0.
Json::Value gain_json(const Gain& gain, double seconds);

/// Such as 0.04, 3.5 or 1,200.
std::string gpu_hours_text(double hours);

/// Such as 0.02%, 1.5% or 40%. `whole` must not be 0.
std::string share_text(double part, double whole);

/// Such as "45 seconds", "12 minutes", "3.5 hours" or "14 days".
std::string duration_text(double seconds);

/// Such as "5-8", for the jobs of more than half so many nodes. `most` is a power of two.
std::string sizes_text(std::uint64_t most);

/// A number for a View, which a table rounds. It may be unknown.
struct Figure {
  std::optional<double> value;
  std::string rounded;

  static Figure fixed(std::optional<double> value, int places);
  static Figure percent(std::optional<double> share, int places);
  /// Such as 45s, 12m, 3.5h or 2.0d.
  static Figure span(double seconds);
  /// Such as 20TB.
  static Figure bytes(std::optional<double> count);

  std::string text() const { return value ? rounded : ""; }
  Json::Value json() const { return value ? Json::Value(*value) : Json::Value(); }
};

}  // namespace railyard
