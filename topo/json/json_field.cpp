#include "topo/json/json_field.h"

#include <fmt/core.h>

#include "topo/base/strings.h"
#include "topo/json/json.h"

namespace railyard {

JsonField::JsonField(std::string_view text, const std::string& origin, const char* advice)
    : value_(std::make_shared<Json::Value>(parse_json(text, origin))),
      path_(origin),
      advice_(advice) {}

JsonField::JsonField(const JsonField& parent, const Json::Value& value, std::string path)
    : value_(parent.value_, &value), path_(std::move(path)), advice_(parent.advice_) {}

void JsonField::check_version(std::uint32_t newest) const {
  const JsonField field = (*this)["version"];
  const auto version = field.number<std::uint32_t>();
  field.expect(version > 0, "a format version");
  if (version > newest) {
    throw NewerFormat(
        fmt::format("{}: version {} is newer than this program reads ({}); upgrade Railyard", path_,
                    version, newest));
  }
}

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

std::vector<std::string> JsonField::keys() const {
  expect(value_->isObject(), "an object");
  return value_->getMemberNames();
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

bool JsonField::flag() const {
  expect(!known() || value_->isBool(), "true or false");
  return value_->asBool();
}

}  // namespace railyard
