// Saved output of ibnetdiscover: the full form, with or without -g, the -p form, and the dialect
// that ibdiagnet writes. docs/formats.md describes them.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "topo/model/cabling.h"

namespace railyard {

struct Dump {
  Cabling fabric;
  /// What casts doubt on the fabric without making it unusable. Each is one printable line that
  /// names its file; show them to the user.
  std::vector<std::string> warnings;
};

/// `text` is as read_typed_file gives it, and may hold several dumps one after another. Throws
/// InputError that names `origin` and the line if it is empty, foreign, incomplete, contradicts
/// itself or has more than kMaxDevices devices.
Dump parse_dump(std::string_view text, const std::string& origin);

/// Reads each file ("-" is standard input) and merges the fabrics as merge_cablings does.
Dump load_dumps(std::span<const std::string> paths);

/// The full form, which ibsim loads and parse_dump reads back. Active ports come back Unknown.
std::string to_dump_text(const Cabling& fabric);

}  // namespace railyard
