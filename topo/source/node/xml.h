// XML as a tree of elements, over Expat.
#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace railyard {

struct XmlElement {
  std::string name;
  std::vector<std::pair<std::string, std::string>> attributes;
  std::vector<XmlElement> children;
  /// "origin:line", for messages.
  std::string place;
  /// What stands between its own tags, trimmed.
  std::string text;

  /// Empty when there is no such attribute.
  std::string_view attribute(std::string_view key) const;
  /// The first of that name, or else an empty element.
  const XmlElement& child(std::string_view child_name) const;
};

/// The root of UTF-8 text. Lines before and after it, such as a shell prompt, are skipped. Throws
/// InputError that names `origin` and the line.
XmlElement parse_xml(std::string_view text, const std::string& origin);

}  // namespace railyard
