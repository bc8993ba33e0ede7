// The conclusions of `railyard doctor`. Pure.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "topo/site/evidence.h"

namespace railyard {

enum class Outcome : std::uint8_t {
  Ok,
  /// Railyard works, but less well than it could.
  Warning,
  Failed,
  /// It cannot be told from here, or before another failure is mended.
  Unknown,
};

struct Diagnosis {
  /// A stable name.
  std::string check;
  Outcome outcome = Outcome::Ok;
  std::string message;
  std::string fix;
};

/// The same checks in the same order, whatever the evidence.
std::vector<Diagnosis> diagnose(const Evidence& evidence);

}  // namespace railyard
