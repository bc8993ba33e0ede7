#include "topo/infer/matching.h"

#include <limits>

namespace railyard {
namespace {

MatchCost add_costs(MatchCost a, const MatchCost& b, std::int64_t sign) {
  for (std::size_t term = 0; term < a.size(); ++term) a[term] += sign * b[term];
  return a;
}

/// The Hungarian method: rows join one by one, each along the cheapest alternating path.
class Matcher {
 public:
  explicit Matcher(const std::vector<std::vector<MatchCost>>& costs)
      : costs_(costs),
        columns_(costs.front().size()),
        row_price_(costs.size()),
        column_price_(columns_ + 1),
        row_at_(columns_ + 1, kFree) {}

  void add_row(std::size_t row) {
    // The path starts at a spare column that holds the new row.
    std::size_t column = columns_;
    row_at_[column] = row;
    slack_.assign(columns_, {std::numeric_limits<std::int64_t>::max()});
    previous_.assign(columns_, columns_);
    reached_.assign(columns_ + 1, false);
    while (row_at_[column] != kFree) {
      column = extend_path(column);
      shift_prices(slack_[column]);
    }
    for (; column != columns_; column = previous_[column]) {
      row_at_[column] = row_at_[previous_[column]];
    }
  }

  std::vector<std::size_t> columns_by_row() const {
    std::vector<std::size_t> result(costs_.size());
    for (std::size_t column = 0; column < columns_; ++column) {
      if (row_at_[column] != kFree) result[row_at_[column]] = column;
    }
    return result;
  }

 private:
  static constexpr std::size_t kFree = std::numeric_limits<std::size_t>::max();

  /// The cheapest column to reach next.
  std::size_t extend_path(std::size_t from) {
    reached_[from] = true;
    const std::size_t row = row_at_[from];
    std::size_t best = kFree;
    for (std::size_t column = 0; column < columns_; ++column) {
      if (reached_[column]) continue;
      const MatchCost reduced =
          add_costs(add_costs(costs_[row][column], row_price_[row], -1), column_price_[column], -1);
      if (reduced < slack_[column]) {
        slack_[column] = reduced;
        previous_[column] = from;
      }
      if (best == kFree || slack_[column] < slack_[best]) best = column;
    }
    return best;
  }

  void shift_prices(MatchCost step) {
    for (std::size_t column = 0; column <= columns_; ++column) {
      if (reached_[column]) {
        row_price_[row_at_[column]] = add_costs(row_price_[row_at_[column]], step, 1);
        column_price_[column] = add_costs(column_price_[column], step, -1);
      } else {
        slack_[column] = add_costs(slack_[column], step, -1);
      }
    }
  }

  const std::vector<std::vector<MatchCost>>& costs_;
  std::size_t columns_;
  std::vector<MatchCost> row_price_;
  std::vector<MatchCost> column_price_;
  std::vector<std::size_t> row_at_;
  std::vector<MatchCost> slack_;
  std::vector<std::size_t> previous_;
  std::vector<bool> reached_;
};

}  // namespace

std::vector<std::size_t> cheapest_matching(const std::vector<std::vector<MatchCost>>& costs) {
  if (costs.empty()) return {};
  Matcher matcher(costs);
  for (std::size_t row = 0; row < costs.size(); ++row) matcher.add_row(row);
  return matcher.columns_by_row();
}

}  // namespace railyard
