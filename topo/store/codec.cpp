#include "topo/store/codec.h"

#include <fmt/core.h>

namespace railyard {

void JsonFormat::refuse(const std::string& origin, std::string_view cause) const {
  throw InputError(fmt::format("{}: {}; {}", origin, cause, advice));
}

void JsonHeader::check(const JsonFormat& format, const std::string& origin) const {
  if (name != format.name) format.refuse(origin, fmt::format("not a Railyard {}", format.noun));
  if (version == 0) {
    format.refuse(origin, fmt::format("not a Railyard {}: it has no version", format.noun));
  }
  if (version > format.version) {
    throw NewerFormat(
        fmt::format("{}: version {} is newer than this program reads ({}); upgrade Railyard",
                    origin, version, format.version));
  }
}

// A later version may give any member a new meaning, and the version may come last. So the header
// is read again by itself, and its fault comes first.
void explain_failure(const JsonFormat& format, std::string_view text, const std::string& origin,
                     const InputError& error, const std::string& path) {
  if (trim(text).empty()) format.refuse(origin, "the file is empty");
  if (!trim(text).starts_with('{')) {
    format.refuse(origin, fmt::format("not a Railyard {}: it does not start with {{", format.noun));
  }
  JsonHeader header;
  bool readable = true;
  try {
    RecordReader(format, text, origin).read_document([&](auto& visitor) {
      header.visit(format, visitor);
    });
  } catch (const InputError&) {
    readable = false;
  }
  if (readable || header.version > format.version) header.check(format, origin);
  throw InputError(fmt::format("{}{}{}; {}", error.what(), path.empty() ? "" : ", at ",
                               printable(path.substr(0, 200)), format.advice));
}

void RecordWriter::open(char bracket) {
  text_ += bracket;
  ++depth_;
}

void RecordWriter::close(char bracket) {
  --depth_;
  const bool is_empty = text_.back() == '{' || text_.back() == '[';
  if (layout_ == JsonLayout::Indented ? !is_empty : layout_ == JsonLayout::Rows && depth_ == 0) {
    (text_ += '\n').append(2 * depth_, ' ');
  }
  text_ += bracket;
}

void RecordWriter::begin_item() {
  if (text_.back() != '{' && text_.back() != '[') text_ += ',';
  if (layout_ == JsonLayout::Indented) (text_ += '\n').append(2 * depth_, ' ');
  if (layout_ == JsonLayout::Rows && depth_ <= 2) text_ += '\n';
}

void RecordWriter::begin_member(std::string_view name) {
  begin_item();
  (text_ += '"').append(name) += '"';
  text_ += ':';
  if (layout_ == JsonLayout::Indented) text_ += ' ';
}

void RecordReader::fail_member(std::string_view name, std::string_view fault) const {
  json_.fail(fmt::format("\"{}\" {}", printable(name.substr(0, 80)), fault));
}

void RecordReader::fail_value(std::string_view expected, std::string_view text) const {
  json_.fail(fmt::format("expected {}, not '{}'", expected, printable(text.substr(0, 40))));
}

void RecordReader::prepend_to_path(std::string_view member) {
  path_ = fmt::format(".{}{}", member, path_);
}

void RecordReader::prepend_to_path(std::size_t index) {
  path_ = fmt::format("[{}]{}", index, path_);
}

void RecordReader::read(bool& value) {
  const std::string_view text = json_.literal();
  if (text != "true" && text != "false") fail_value("true or false", text);
  value = text == "true";
}

}  // namespace railyard
