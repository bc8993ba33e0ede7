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

JsonField::JsonField(std::string_view text, const std::string& origin, const char* advice)
    : value_(std::make_shared<Json::Value>(parse_json(text, origin))),
      path_(origin),
      advice_(advice) {}

JsonField::JsonField(const JsonField& parent, const Json::Value& value, std::string path)
    : value_(parent.value_, &value), path_(std::move(path)), advice_(parent.advice_) {}

void JsonField::expect(bool holds, std::string_view what) const {
  if (!holds) throw InputError(fmt::format("{}: expected {}; {}", path_, what, advice_));
}

JsonField JsonField::required() const {
  expect(known(), "a value");
  return *this;
}

JsonField JsonField::operator[](const std::string& key) const {
  expect(!known() || value_->isObject(), "an object");
  return {*this, (*value_)[key], fmt::format("{}: {}", path_, printable(key))};
}

std::vector<JsonField> JsonField::items(std::size_t most) const {
  expect(value_->isArray() && value_->size() <= most,
         most == SIZE_MAX ? "a list" : fmt::format("a list of up to {}", most));
  std::vector<JsonField> fields;
  for (const Json::Value& item : *value_) {
    fields.push_back({*this, item, fmt::format("{}[{}]", path_, fields.size())});
  }
  return fields;
}

std::string JsonField::text() const {
  expect(!known() || value_->isString(), "text");
  return value_->asString();
}

}  // namespace railyard
