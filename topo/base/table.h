// Aligned columns for a terminal or a pipe.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace railyard {

enum class Tone : std::uint8_t { Plain, Good, Warning, Bad };

struct TableCell {
  /// Untrusted text is made printable. So that columns can be split at blanks, an empty cell
  /// prints as "-" and a blank as "_".
  std::string text;
  Tone tone = Tone::Plain;
};

struct TableStyle {
  /// Also the summary above a table and the notes below it.
  bool header = true;
  bool color = false;
};

/// `when` is always, never or auto. Auto needs a terminal, and obeys NO_COLOR and TERM=dumb.
bool wants_color(const std::string& when);

/// Every row has a cell for each heading.
std::string render_table(const std::vector<std::string>& headings,
                         std::vector<std::vector<TableCell>> rows, TableStyle style);

using TextRows = std::vector<std::vector<std::string>>;

/// For a table that only people read: the first row is the header, and cells keep their blanks.
std::string render_table(const TextRows& rows, bool header = true);

}  // namespace railyard
