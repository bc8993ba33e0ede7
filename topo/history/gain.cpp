#include "topo/history/gain.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>
#include <vector>

#include "topo/model/map_queries.h"

namespace railyard {
namespace {

constexpr double kSecondsInDay = 24 * kSecondsInHour;
constexpr double kSecondsInMonth = 30 * kSecondsInDay;

std::vector<std::pair<const char*, double>> hours_by_cause(const LostTime& lost) {
  std::vector<std::pair<const char*, double>> hours{{"waiting", lost.waiting},
                                                    {"unknown", lost.unknown}};
  for (const auto& [name, cause] : kLossCauses) hours.emplace_back(name, lost.slowed.*cause);
  return hours;
}

LostTime scaled(const LostTime& lost, double times) {
  LostTime result;
  result.add(lost, times);
  return result;
}

LostTime gained_by_cause(const Gain& gain) {
  LostTime gained = gain.stock;
  gained.add(gain.railyard, -1);
  return gained;
}

}  // namespace

void LostTime::add(const LostTime& other, double times) {
  for (const auto& [name, cause] : kLossCauses) slowed.*cause += times * other.slowed.*cause;
  waiting += times * other.waiting;
  unknown += times * other.unknown;
}

Json::Value LostTime::json() const {
  Json::Value object;
  for (const auto& [name, hours] : hours_by_cause(*this)) object[name] = hours;
  return object;
}

std::string LostTime::text() const {
  auto causes = hours_by_cause(*this);
  std::ranges::stable_sort(causes, std::greater(),
                           [](const auto& cause) { return std::abs(cause.second); });
  std::string list;
  for (const auto& [name, hours] : causes) {
    if (std::abs(hours) < 1e-9) break;
    list += fmt::format("{}{} {}", list.empty() ? "" : ", ", name, gpu_hours_text(hours));
  }
  return list;
}

LostTime shares_lost(const Cost& cost) {
  if (cost.loss.total() > 0) return {.slowed = cost.loss};
  // A verdict can hold any number.
  return {.unknown = cost.slowdown > 1 && cost.slowdown < 1e9 ? cost.slowdown - 1 : 0};
}

LostTime lost_instead(const Cost& ran_at, double gpu_hours, const Cost& other) {
  return scaled(shares_lost(other), gpu_hours / (1 + shares_lost(ran_at).total()));
}

LostTime lost_running(const Cost& ran_at, double gpu_hours) {
  return lost_instead(ran_at, gpu_hours, ran_at);
}

void PlacementSums::add(const Cost& cost, double gpu_time) {
  const auto if_so = [gpu_time](bool holds) { return holds ? gpu_time : 0; };
  add({gpu_time, gpu_time * cost.pair_hops, gpu_time * cost.excess(), if_so(!cost.exceeds_ideal()),
       if_so(cost.aligned), if_so(cost.unhealthy_nodes > 0), gpu_time * cost.slowdown,
       if_so(cost.slowdown > 0)});
}

void PlacementSums::add(const PlacementSums& other) {
  weight += other.weight;
  pair_hops += other.pair_hops;
  excess += other.excess;
  ideal += other.ideal;
  aligned += other.aligned;
  sick += other.sick;
  slowdown += other.slowdown;
  slowdown_weight += other.slowdown_weight;
}

void Gain::add_job(const LostTime& under_stock, const LostTime& under_railyard,
                   double job_gpu_hours) {
  const double own = under_stock.total() - under_railyard.total();
  add({under_stock, under_railyard, job_gpu_hours, 1, own * own});
}

void Gain::add(const Gain& other) {
  stock.add(other.stock);
  railyard.add(other.railyard);
  gpu_hours += other.gpu_hours;
  jobs += other.jobs;
  squares += other.squares;
}

// The number of jobs is chance too, so the sum is compound Poisson, whose variance is `squares`.
double Gain::margin() const { return 1.96 * std::sqrt(squares); }

bool Gain::is_nil() const { return std::abs(net()) <= 1e-4 * gpu_hours; }

std::string gain_conclusion(const Gain& gain, double seconds, std::string_view noun) {
  const std::string basis = fmt::format("This is a model's estimate, from {} in {}",
                                        count_of(gain.jobs, noun), duration_text(seconds));
  if (gain.is_nil() || gain.gpu_hours <= 0 || seconds <= 0) {
    return fmt::format(
        "Railyard would gain nothing here: it is within 0.01% of stock Slurm's GPU time. {}.",
        basis);
  }
  const double months = seconds / kSecondsInMonth;
  const double sign = gain.net() > 0 ? 1 : -1;
  const double size = std::abs(gain.net());
  return fmt::format(
      "Railyard would {} {} GPU-hours a month against stock Slurm, net of waiting, or {} of the "
      "GPU time. By cause: {}. {}. Chance in the mix of jobs allows {} to {}{}.",
      sign > 0 ? "gain" : "lose", gpu_hours_text(size / months), share_text(size, gain.gpu_hours),
      scaled(gained_by_cause(gain), sign / months).text(), basis,
      gpu_hours_text((size - gain.margin()) / months),
      gpu_hours_text((size + gain.margin()) / months),
      size > gain.margin() ? "" : ", so there may be no difference");
}

Json::Value gain_json(const Gain& gain, double seconds) {
  const auto monthly = [seconds](double hours) {
    return seconds > 0 ? Json::Value(hours * kSecondsInMonth / seconds) : Json::Value();
  };
  Json::Value object;
  object["gpu_hours"] = gain.net();
  object["gpu_hours_by_cause"] = gained_by_cause(gain).json();
  object["gpu_hours_per_month"] = monthly(gain.net());
  object["low_per_month"] = monthly(gain.net() - gain.margin());
  object["high_per_month"] = monthly(gain.net() + gain.margin());
  object["nil"] = gain.is_nil();
  return object;
}

std::string gpu_hours_text(double hours) {
  const double size = std::abs(hours);
  if (size < 1e-9) return "0";
  if (size < 0.095) return fmt::format("{:.{}f}", hours, -static_cast<int>(std::log10(size) - 1));
  if (size < 99.95) return fmt::format("{:.1f}", hours);
  std::string text = fmt::format("{:.0f}", size);
  for (std::size_t end = text.size(); end > 3; end -= 3) text.insert(end - 3, ",");
  return hours < 0 ? "-" + text : text;
}

std::string share_text(double part, double whole) {
  const double percent = 100 * part / whole;
  if (percent > 0 && percent < 0.005) return "under 0.01%";
  return fmt::format("{:.{}f}%", percent, percent >= 10 || percent == 0 ? 0 : percent >= 1 ? 1 : 2);
}

std::string duration_text(double seconds) {
  if (seconds < 120) return count_of(std::lround(seconds), "second");
  if (seconds < 2 * kSecondsInHour) return fmt::format("{:.0f} minutes", seconds / 60);
  if (seconds < 2 * kSecondsInDay) return fmt::format("{:.1f} hours", seconds / kSecondsInHour);
  return fmt::format("{:.0f} days", seconds / kSecondsInDay);
}

std::string sizes_text(std::uint64_t most) {
  return most <= 2 ? std::to_string(most) : fmt::format("{}-{}", most / 2 + 1, most);
}

Figure Figure::fixed(std::optional<double> value, int places) {
  return {value, fmt::format("{:.{}f}", value.value_or(0), places)};
}

Figure Figure::percent(std::optional<double> share, int places) {
  return {share, fmt::format("{:.{}f}%", 100 * share.value_or(0), places)};
}

Figure Figure::span(double seconds) {
  if (seconds < 120) return {seconds, fmt::format("{:.0f}s", seconds)};
  if (seconds < 2 * kSecondsInHour) return {seconds, fmt::format("{:.0f}m", seconds / 60)};
  if (seconds < 2 * kSecondsInDay)
    return {seconds, fmt::format("{:.1f}h", seconds / kSecondsInHour)};
  return {seconds, fmt::format("{:.1f}d", seconds / kSecondsInDay)};
}

Figure Figure::bytes(std::optional<double> count) {
  constexpr std::array kUnits{"B", "kB", "MB", "GB", "TB", "PB", "EB"};
  double size = count.value_or(0);
  std::size_t unit = 0;
  for (; size >= 999.5 && unit + 1 < kUnits.size(); ++unit) size /= 1000;
  return {count, fmt::format("{:.3g}{}", size, kUnits[unit])};
}

}  // namespace railyard
