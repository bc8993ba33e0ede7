// JSON as a document tree, over jsoncpp, for what commands print. Files are read and stored through
// topo/store/codec.h.
#pragma once

#include <json/value.h>

#include <cstdint>
#include <string>
#include <string_view>

#include "topo/base/error.h"

namespace railyard {

/// Throws InputError that names `origin` and the place of the fault.
Json::Value parse_json(std::string_view text, const std::string& origin);

/// Indented, and ended by a newline.
std::string to_json_text(const Json::Value& value);

/// An array, even an empty one.
template <typename Values>
Json::Value json_list(const Values& values) {
  Json::Value list = Json::arrayValue;
  for (const auto& value : values) list.append(value);
  return list;
}

/// The positions of the set bits, lowest first.
Json::Value json_bits(std::uint64_t bits);

}  // namespace railyard
