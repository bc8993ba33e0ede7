// Strict JSON text, over jsoncpp.
#pragma once

#include <json/value.h>

#include <string>
#include <string_view>

namespace railyard {

/// Throws InputError that names `origin` and the place of the fault.
Json::Value parse_json(std::string_view text, const std::string& origin);

/// Indented, and ended by a newline.
std::string to_json_text(const Json::Value& value);

}  // namespace railyard
