#include "topo/source/node/xml.h"

#include <expat.h>
#include <fmt/core.h>

#include <algorithm>
#include <memory>

#include "topo/base/error.h"
#include "topo/base/strings.h"

namespace railyard {
namespace {

constexpr std::size_t kMaxXmlDepth = 128;
constexpr std::size_t kMaxXmlBytes = 64U << 20;

struct XmlReading {
  XML_Parser parser = nullptr;
  const std::string& origin;
  std::size_t skipped_lines = 0;
  /// The elements that are still open, below a holder for the root.
  std::vector<XmlElement> open{1};

  std::string place() const {
    return fmt::format("{}:{}", origin, XML_GetCurrentLineNumber(parser) + skipped_lines);
  }
};

void on_xml_start(void* data, const char* name, const char** attributes) {
  auto& reading = *static_cast<XmlReading*>(data);
  XmlElement element{.name = name, .place = reading.place()};
  for (; *attributes != nullptr; attributes += 2) {
    element.attributes.emplace_back(attributes[0], attributes[1]);
  }
  reading.open.push_back(std::move(element));
  if (reading.open.size() > kMaxXmlDepth) XML_StopParser(reading.parser, XML_FALSE);
}

void on_xml_end(void* data, const char* /*name*/) {
  auto& reading = *static_cast<XmlReading*>(data);
  XmlElement element = std::move(reading.open.back());
  reading.open.pop_back();
  element.text = std::string(trim(element.text));
  reading.open.back().children.push_back(std::move(element));
}

void on_xml_text(void* data, const char* text, int length) {
  static_cast<XmlReading*>(data)->open.back().text.append(text, length);
}

/// Where the first line that starts with a tag has that tag.
std::size_t first_tag(std::string_view text) {
  for (const std::string_view line : split(text, "\n")) {
    if (trim(line).starts_with('<')) return trim(line).data() - text.data();
  }
  return text.npos;
}

}  // namespace

std::string_view XmlElement::attribute(std::string_view key) const {
  for (const auto& [attribute_name, value] : attributes) {
    if (attribute_name == key) return value;
  }
  return {};
}

const XmlElement& XmlElement::child(std::string_view child_name) const {
  static const XmlElement kAbsent;
  const auto found = std::ranges::find(children, child_name, &XmlElement::name);
  return found == children.end() ? kAbsent : *found;
}

XmlElement parse_xml(std::string_view text, const std::string& origin) {
  if (trim(text).empty()) throw InputError(origin + ": the file is empty");
  if (text.size() > kMaxXmlBytes) throw InputError(origin + ": too large to describe one node");
  const std::size_t start = first_tag(text);
  if (start == text.npos) throw InputError(origin + ": not XML");
  const std::unique_ptr<XML_ParserStruct, void (*)(XML_Parser)> parser(XML_ParserCreate("UTF-8"),
                                                                       XML_ParserFree);
  if (!parser) throw std::bad_alloc();
  XmlReading reading{parser.get(), origin};
  reading.skipped_lines = std::count(text.begin(), text.begin() + start, '\n');
  XML_SetUserData(parser.get(), &reading);
  XML_SetElementHandler(parser.get(), on_xml_start, on_xml_end);
  XML_SetCharacterDataHandler(parser.get(), on_xml_text);
  text.remove_prefix(start);
  XML_Parse(parser.get(), text.data(), static_cast<int>(text.size()), XML_TRUE);
  if (!reading.open.front().children.empty()) {
    return std::move(reading.open.front().children.front());
  }
  const XML_Error error = XML_GetErrorCode(parser.get());
  const bool cut_short = error == XML_ERROR_NO_ELEMENTS || error == XML_ERROR_UNCLOSED_TOKEN;
  throw InputError(fmt::format("{}: {}", reading.place(),
                               cut_short ? "the XML is incomplete; save the file again"
                                         : fmt::format("bad XML: {}", XML_ErrorString(error))));
}

}  // namespace railyard
