// Finds a trace's headings among whatever else the file holds, and puts each row's cells under
// them.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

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
  std::size_t position = 0;
  /// In lower case.
  std::string name;
  /// In seconds, for a plain number under a heading such as "Duration (min)".
  double unit = 1;
};

struct TraceHeader {
  char delimiter = ',';
  std::size_t width = 0;
  /// By TraceColumn.
  std::array<std::optional<TraceHeading>, static_cast<std::size_t>(TraceColumn::Hosts) + 1> columns;
  /// The rising positions of those in which sacct may print a bar or a line break.
  std::vector<std::size_t> free_text;

  const std::optional<TraceHeading>& operator[](TraceColumn column) const {
    return columns[static_cast<std::size_t>(column)];
  }
};

struct TraceRow {
  const TraceHeader& header;
  /// One for each heading.
  std::vector<std::string> cells;

  bool has(TraceColumn column) const { return header[column].has_value(); }
  /// Empty where there is no such column.
  std::string_view operator[](TraceColumn column) const {
    const std::optional<TraceHeading>& heading = header[column];
    return heading ? std::string_view(cells[heading->position]) : std::string_view();
  }
};

/// Throws InputError that names `origin` and the line, also for one that `visit` throws.
void for_each_trace_row(std::string_view text, const std::string& origin,
                        const std::function<void(const TraceRow&)>& visit);

}  // namespace railyard
