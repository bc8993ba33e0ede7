#pragma once

#include <slurm/spank.h>

#include <exception>

namespace railyard {

/// Runs `body`, and turns an exception into a line in the log. Returns whether there was none.
template <typename Body>
bool without_exceptions(Body body) noexcept try {
  body();
  return true;
} catch (const std::exception& error) {
  slurm_error("railyard: %s", error.what());
  return false;
}

}  // namespace railyard
