// The rows of a trace: which columns a replay reads, and which lines are rows at all.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "topo/table/reader.h"

namespace railyard {

enum class TraceColumn : std::uint8_t {
  Id,
  Submit,
  Eligible,
  Start,
  End,
  Duration,
  Limit,
  Gpus,
  GpusPerNode,
  Tres,
  Nodes,
  Hosts,
};

struct TraceHeading {
  std::optional<std::size_t> position;
  /// In lower case.
  std::string name;
  /// In seconds, for a plain number under a heading such as "Duration (min)".
  double unit = 1;
};

struct TraceRow {
  std::string delimiter;
  /// By TraceColumn.
  std::array<TraceHeading, static_cast<std::size_t>(TraceColumn::Hosts) + 1> headings;
  Cells cells;

  const TraceHeading& heading(TraceColumn column) const {
    return headings[static_cast<std::size_t>(column)];
  }
  bool has(TraceColumn column) const { return heading(column).position.has_value(); }
  /// Empty where there is no such column.
  std::string_view operator[](TraceColumn column) const {
    const std::optional<std::size_t>& position = heading(column).position;
    return position ? std::string_view(cells[*position]) : std::string_view();
  }
};

/// Throws InputError that names `origin` and the line, also for one that `visit` throws.
void for_each_trace_row(std::string_view text, const std::string& origin,
                        const std::function<void(const TraceRow&)>& visit);

}  // namespace railyard
