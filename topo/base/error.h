#pragma once

#include <stdexcept>

namespace railyard {

/// Bad usage or input. The message names the file and line, or the value, and what to do next.
/// Programs print it and exit with status 2.
class InputError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace railyard
