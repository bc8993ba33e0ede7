#include "topo/table/reader.h"

#include <gmock/gmock.h>

#include <iomanip>
#include <random>
#include <sstream>

#include "tests/support/text.h"

namespace railyard {
namespace {

using ::testing::ElementsAre;

/// The rows below headings that have the columns a and b.
std::vector<Cells> rows_in(std::string_view text) {
  TableReader table(text);
  std::vector<Cells> rows;
  table.for_each_line("f", [&] {
    if (table.headings()) return rows.push_back(table.take_row());
    table.take_headings([](const Headings& each) { return each.find("a") && each.find("b"); });
  });
  return rows;
}

TEST(TableReader, QuotedCellsReadBackWithEveryDelimiter) {
  std::mt19937 random(1);
  const std::string_view letters = "xy ,;|\t\n\"#";
  for (int round = 0; round < 500; ++round) {
    const char delimiter = ",;\t| "[round % 5];
    std::string text = std::string("A title\n\nA") + delimiter + "B\n";
    std::vector<Cells> rows(3, Cells(2));
    for (Cells& row : rows) {
      for (std::string& cell : row) {
        for (auto size = random() % 6; size > 0; --size) cell += letters[random() % letters.size()];
        // Between blanks, a tab is a space.
        if (delimiter == ' ') std::erase(cell, '\t');
        cell.insert(0, "<") += ">";
        text += (std::ostringstream() << std::quoted(cell, '"', '"')).str();
        text += &cell == &row.back() ? '\n' : delimiter;
      }
    }
    ASSERT_EQ(rows_in(text), rows) << text;
  }
}

TEST(TableReader, ColumnsThatAreFarApartMayHoldSpaces) {
  EXPECT_THAT(rows_in("a    Rack name  b\n---  ---  ---\n1    rack 7     2\n"),
              ElementsAre(Cells{"1", "rack 7", "2"}));
  EXPECT_THAT(rows_in("a  b  c d\n1 2 3 4\n"), ElementsAre(Cells{"1", "2", "3", "4"}));
}

TEST(TableReader, AnErrorHasTheLineOnWhichItsRowStarts) {
  EXPECT_THAT([] { rows_in("a,b\n\"1\n\n\",2\n3,\"4\n5\n"); },
              testing::is_refused("f:5: a quote is not closed"));
}

}  // namespace
}  // namespace railyard
