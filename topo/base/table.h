// Aligned columns for a terminal or a pipe. For a table that also has a JSON form, see
// topo/json/view.h.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace railyard {

enum class Tone : std::uint8_t { Plain, Good, Warning, Bad };

struct TableCell {
  /// Untrusted text is made printable, and an empty cell prints as "-".
  std::string text;
  Tone tone = Tone::Plain;
};

/// The columns of the terminal that standard output is; 0 for a pipe or a file.
std::size_t terminal_width();

/// `line` with its end, broken at blanks to fit `width`, unless that is 0. Further lines are
/// indented. A word that is too long stays whole, so that it can be copied.
std::string wrap_line(std::string_view line, std::size_t width, std::size_t indent = 0);

/// Every row has as many cells as the first. With a `width`, which does not go with `color`, the
/// last column is wrapped: beside the others, or below them where they leave it too little room.
std::string align_cells(std::vector<std::vector<TableCell>> rows, bool color,
                        std::size_t width = 0);

}  // namespace railyard
