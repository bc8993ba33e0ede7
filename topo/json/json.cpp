#include "topo/json/json.h"

#include <fmt/format.h>
#include <json/reader.h>
#include <json/writer.h>

#include <memory>

#include "topo/base/bits.h"
#include "topo/base/error.h"
#include "topo/base/strings.h"

namespace railyard {

Json::Value parse_json(std::string_view text, const std::string& origin) {
  if (trim(text).empty()) throw InputError(origin + ": the file is empty");
  Json::CharReaderBuilder builder;
  Json::CharReaderBuilder::strictMode(&builder.settings_);
  builder["stackLimit"] = 64;
  const std::unique_ptr<Json::CharReader> reader(builder.newCharReader());
  Json::Value value;
  std::string errors;
  try {
    if (reader->parse(text.data(), text.data() + text.size(), &value, &errors)) return value;
  } catch (const Json::Exception& error) {
    errors = error.what();
  }
  const std::string cause = fmt::format("{}", fmt::join(split(errors, " *\n"), " "));
  throw InputError(fmt::format("{}: not valid JSON: {}", origin, printable(cause.substr(0, 120))));
}

std::string to_json_text(const Json::Value& value) {
  Json::StreamWriterBuilder builder;
  builder["indentation"] = "  ";
  builder["enableYAMLCompatibility"] = true;
  builder["precision"] = 15;
  return Json::writeString(builder, value) + "\n";
}

Json::Value json_bits(std::uint64_t bits) {
  Json::Value list = Json::arrayValue;
  for_each_bit(bits, [&list](std::uint32_t bit) { list.append(bit); });
  return list;
}

}  // namespace railyard
