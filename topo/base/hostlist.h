// Slurm's host lists, such as "gpu[001-016,020],login1".
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace railyard {

/// The names in order, repeats included. Commas and white space separate them, and a name may hold
/// several ranges. Throws InputError on bad syntax, and before expanding more than kMaxNodes names.
std::vector<std::string> expand_hostlist(std::string_view text);

/// Holds all the host lists of one file to kMaxNodes names together.
class NameBudget {
 public:
  /// Throws InputError once the limit is passed.
  void spend(std::size_t names);

 private:
  std::size_t spent_ = 0;
};

/// A short list that expands to exactly `names`, in their order.
std::string compress_hostlist(std::span<const std::string> names);

}  // namespace railyard
