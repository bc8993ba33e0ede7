#pragma once

#include <slurm/spank.h>

#include <exception>

namespace railyard {

/// Runs `body`, and turns an exception into a line in the log.
template <typename Body>
void without_exceptions(Body body) noexcept {
  try {
    body();
  } catch (const std::exception& error) {
    slurm_error("railyard: %s", error.what());
  }
}

}  // namespace railyard
