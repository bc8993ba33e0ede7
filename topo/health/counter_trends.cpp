#include "topo/health/counter_trends.h"

#include <fmt/format.h>

#include <algorithm>

#include "topo/health/cable_locator.h"
#include "topo/model/map_queries.h"

namespace railyard {
namespace {

constexpr std::array<std::string_view, kErrorCounters> kCounterWords{
    "symbol errors", "link recoveries", "link downs", "receive errors", "transmit discards"};

void expire_trend(CounterTrend& trend, std::int64_t now, const ErrorSettings& settings) {
  std::erase_if(trend.rises,
                [&](const CounterRise& rise) { return rise.at <= now - settings.window_seconds; });
  for (std::int64_t& until : trend.rising_until) {
    // The window may have been shortened since, or the clock set back.
    until = until <= now ? 0 : std::min(until, now + settings.window_seconds);
  }
}

// The watched counters for which `holds` is true at either end.
template <typename Predicate>
std::vector<std::string_view> counters_where(const CableHistory& history,
                                             const ErrorSettings& settings, Predicate holds) {
  std::vector<std::string_view> words;
  for (std::size_t i = 0; i < kErrorCounters; ++i) {
    if (settings.limits[i] != 0 && (holds(history.trends[0], i) || holds(history.trends[1], i))) {
      words.push_back(kCounterWords[i]);
    }
  }
  return words;
}

// No count is quoted, so that the map stays the same while the counters run on.
Finding counter_finding(const CablePlace& place, const std::vector<std::string_view>& rising,
                        const std::vector<std::string_view>& saturated) {
  Finding finding = place.where;
  finding.kind = rising.empty() ? FindingKind::SaturatedCounter : FindingKind::LinkErrors;
  finding.message =
      rising.empty()
          ? fmt::format(
                "the count of {} on the link {} is at its maximum and hides new errors; "
                "reset it at both ends with perfquery -R",
                fmt::join(saturated, " and "), place.text)
          : fmt::format("{} are rising on the link {}; clean, reseat or replace the cable",
                        fmt::join(rising, " and "), place.text);
  return finding;
}

}  // namespace

void record_reading(CounterTrend& trend, const ErrorCounts& counts, std::int64_t now,
                    const ErrorSettings& settings) {
  expire_trend(trend, now, settings);
  const ErrorCounts last = trend.last.value_or(counts);
  trend.last = counts;
  CounterRise rise{.at = now};
  for (std::size_t i = 0; i < kErrorCounters; ++i) {
    rise.amounts[i] = counts[i] >= last[i] ? counts[i] - last[i] : counts[i];
  }
  if (rise.amounts == ErrorCounts{}) return;
  trend.rises.push_back(rise);
  for (std::size_t i = 0; i < kErrorCounters; ++i) {
    if (rise.amounts[i] == 0 || settings.limits[i] == 0) continue;
    std::uint64_t total = 0;
    for (const CounterRise& each : trend.rises) total += each.amounts[i];
    if (total >= settings.limits[i]) trend.rising_until[i] = now + settings.window_seconds;
  }
}

void expire_rises(CableHistories& histories, std::int64_t now, const ErrorSettings& settings) {
  for (auto& [cable, history] : histories) {
    for (CounterTrend& trend : history.trends) expire_trend(trend, now, settings);
  }
}

void report_counters(RailMap& map, const CableHistories& histories, std::int64_t now,
                     const ErrorSettings& settings) {
  const auto is_rising = [now](const CounterTrend& trend, std::size_t i) {
    return trend.rising_until[i] > now;
  };
  const auto is_saturated = [](const CounterTrend& trend, std::size_t i) {
    return trend.last && (*trend.last)[i] == kSaturatedCounts[i];
  };
  std::optional<CableLocator> locator;
  for (const auto& [cable, history] : histories) {
    if (!history.up || history.damped_until > now) continue;
    const auto rising = counters_where(history, settings, is_rising);
    const auto saturated = counters_where(history, settings, is_saturated);
    if (rising.empty() && saturated.empty()) continue;
    if (!locator) locator.emplace(map);
    const std::optional<CablePlace> place = locator->find(cable);
    if (!place) continue;
    map.findings.push_back(counter_finding(*place, rising, saturated));
    if (!place->rail_port) continue;
    const auto [node, port] = *place->rail_port;
    mark_port(map.nodes[index_of(node)].ports[port], map.findings.back().kind);
  }
}

}  // namespace railyard
