// What a port's data and wait counters read at one moment.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>

namespace railyard {

/// PortXmitData and PortRcvData count in words of so many bytes.
inline constexpr std::uint64_t kBytesInDataWord = 4;

struct TrafficCount {
  /// Milliseconds since the epoch.
  std::int64_t at_ms = 0;
  /// In bytes.
  std::uint64_t sent = 0;
  std::uint64_t received = 0;
  /// Ticks in which the port had data and could not send it. A tick's length depends on the chip.
  /// Empty where the port has no such counter, or it has stopped at its maximum.
  std::optional<std::uint64_t> waits;
  bool operator==(const TrafficCount&) const = default;
};

inline std::int64_t epoch_milliseconds() {
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  return std::chrono::floor<std::chrono::milliseconds>(now).count();
}

/// From the counters of the InfiniBand specification, which stop at their maximum.
inline std::optional<TrafficCount> traffic_count(std::uint64_t sent_words,
                                                 std::uint64_t received_words,
                                                 std::optional<std::uint64_t> waits) {
  const auto has_stopped = [](std::uint64_t count) {
    return count == UINT32_MAX || count == UINT64_MAX;
  };
  if (has_stopped(sent_words) || has_stopped(received_words)) return std::nullopt;
  if (waits && has_stopped(*waits)) waits.reset();
  return TrafficCount{epoch_milliseconds(), sent_words * kBytesInDataWord,
                      received_words * kBytesInDataWord, waits};
}

}  // namespace railyard
