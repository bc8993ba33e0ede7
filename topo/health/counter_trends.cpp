#include "topo/health/counter_trends.h"

#include <fmt/format.h>

#include <algorithm>

#include "topo/health/cable_locator.h"
#include "topo/model/map_queries.h"

namespace railyard {
namespace {

constexpr std::array<std::string_view, kErrorCounters> kCounterWords{
    "symbol errors",     "link recoveries",       "link downs",     "receive errors",
    "transmit discards", "link integrity errors", "buffer overruns"};
constexpr std::size_t kDiscards = index_of(ErrorCounter::TransmitDiscards);

bool is_saturated(const CounterReading& reading, std::size_t i) {
  return !reading.wide && reading.counts[i] == kSaturatedCounts[i];
}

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

// The names of one cable's counters, by what they do.
struct CounterNews {
  CounterNews(const CableHistory& history, std::int64_t now, const ErrorSettings& settings) {
    const auto where = [&](auto holds) { return counters_where(history, settings, holds); };
    errors = where([now](const CounterTrend& trend, std::size_t i) {
      return i != kDiscards && (trend.rising_until[i] > now || trend.stuck[i]);
    });
    discards = where([now](const CounterTrend& trend, std::size_t i) {
      return i == kDiscards && trend.rising_until[i] > now;
    });
    stuck = where([](const CounterTrend& trend, std::size_t i) { return trend.stuck[i]; });
    saturated = where([](const CounterTrend& trend, std::size_t i) {
      return trend.last && is_saturated(*trend.last, i);
    });
  }

  std::vector<std::string_view> errors;
  std::vector<std::string_view> discards;
  std::vector<std::string_view> stuck;
  std::vector<std::string_view> saturated;
};

// No count is quoted, so that the map stays the same while the counters run on.
std::vector<Finding> counter_findings(const CablePlace& place, const CounterNews& news) {
  std::vector<Finding> findings;
  const auto add = [&](FindingKind kind, std::string message) {
    Finding& finding = findings.emplace_back(place.where);
    finding.kind = kind;
    finding.message = std::move(message);
  };
  if (!news.errors.empty()) {
    add(FindingKind::LinkErrors,
        fmt::format("{} are rising on the link {}; clean, reseat or replace the cable{}",
                    fmt::join(news.errors, " and "), place.text,
                    news.stuck.empty() ? ""
                                       : ". A counter has reached its maximum, so this stays until "
                                         "you reset both ends with perfquery -R"));
  }
  if (!news.discards.empty()) {
    add(FindingKind::TransmitDiscards,
        fmt::format("transmit discards are rising on the link {}; the cable is not to blame, so "
                    "look for congestion or for traffic to a port that is down",
                    place.text));
  }
  if (findings.empty()) {
    add(FindingKind::SaturatedCounter,
        fmt::format("the count of {} on the link {} is at its maximum and hides new errors; "
                    "reset it at both ends with perfquery -R",
                    fmt::join(news.saturated, " and "), place.text));
  }
  return findings;
}

}  // namespace

void record_reading(CounterTrend& trend, const CounterReading& reading, std::int64_t now,
                    const ErrorSettings& settings) {
  expire_trend(trend, now, settings);
  // The two widths count apart.
  const ErrorCounts last =
      trend.last && trend.last->wide == reading.wide ? trend.last->counts : reading.counts;
  trend.last = reading;
  CounterRise rise{.at = now};
  for (std::size_t i = 0; i < kErrorCounters; ++i) {
    const std::uint64_t count = reading.counts[i];
    if (last[i] != kUnreadCount) rise.amounts[i] = count >= last[i] ? count - last[i] : count;
  }
  if (rise.amounts != ErrorCounts{}) trend.rises.push_back(rise);
  for (std::size_t i = 0; i < kErrorCounters; ++i) {
    std::uint64_t total = 0;
    for (const CounterRise& each : trend.rises) total += each.amounts[i];
    // Nothing says how far beyond its maximum a counter would have gone.
    const bool saturated = is_saturated(reading, i);
    if (rise.amounts[i] != 0 && settings.limits[i] != 0 &&
        (saturated || total >= settings.limits[i])) {
      trend.rising_until[i] = now + settings.window_seconds;
    }
    trend.stuck[i] = i != kDiscards && saturated && (trend.stuck[i] || trend.rising_until[i] > now);
  }
}

void expire_rises(CableHistories& histories, std::int64_t now, const ErrorSettings& settings) {
  for (auto& [cable, history] : histories) {
    for (CounterTrend& trend : history.trends) expire_trend(trend, now, settings);
  }
}

void report_counters(RailMap& map, const CableHistories& histories, std::int64_t now,
                     const ErrorSettings& settings) {
  std::optional<CableLocator> locator;
  for (const auto& [cable, history] : histories) {
    if (!history.up || history.damped_until > now) continue;
    const CounterNews news(history, now, settings);
    if (news.errors.empty() && news.discards.empty() && news.saturated.empty()) continue;
    if (!locator) locator.emplace(map);
    const std::optional<CablePlace> place = locator->find(cable);
    if (!place) continue;
    for (Finding& finding : counter_findings(*place, news)) {
      if (place->rail_port) {
        const auto [node, port] = *place->rail_port;
        mark_port(map.nodes[index_of(node)].ports[port], finding.kind);
      }
      map.findings.push_back(std::move(finding));
    }
  }
}

}  // namespace railyard
