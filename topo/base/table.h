// Aligned columns for a terminal or a pipe. For a table that also has a JSON form, see
// topo/json/view.h.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace railyard {

enum class Tone : std::uint8_t { Plain, Good, Warning, Bad };

struct TableCell {
  /// Untrusted text is made printable, and an empty cell prints as "-".
  std::string text;
  Tone tone = Tone::Plain;
};

/// Every row has as many cells as the first.
std::string align_cells(std::vector<std::vector<TableCell>> rows, bool color);

using TextRows = std::vector<std::vector<std::string>>;

/// The same for plain text. The first row is the header.
std::string render_table(const TextRows& rows, bool header = true);

}  // namespace railyard
