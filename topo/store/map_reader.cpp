#include <fmt/core.h>

#include <algorithm>
#include <span>

#include "topo/base/error.h"
#include "topo/base/file.h"
#include "topo/base/size_limits.h"
#include "topo/base/strings.h"
#include "topo/json/json_stream.h"
#include "topo/model/map_check.h"
#include "topo/model/words.h"
#include "topo/store/map_fields.h"
#include "topo/store/map_json.h"

namespace railyard {
namespace {

// Bit i stands for an object's field i, in the order of visit_fields.
using FieldSet = std::uint64_t;

template <typename T>
void read_value(JsonCursor& json, T& value);

template <typename T>
T expect_value(JsonCursor& json, std::string_view text, const std::optional<T>& value,
               std::string_view expected) {
  if (!value) {
    json.fail(fmt::format("expected {}, not '{}'", expected, printable(text.substr(0, 40))));
  }
  return *value;
}

template <typename Enum>
void read_word(JsonCursor& json, Enum& value, std::span<const std::string_view> words) {
  const std::string_view text = json.string();
  const std::size_t position = std::find(words.begin(), words.end(), text) - words.begin();
  if (position == words.size()) {
    json.fail(fmt::format("unknown word '{}'", printable(text.substr(0, 40))));
  }
  value = static_cast<Enum>(position);
}

void read_value(JsonCursor& json, Shape& value) { read_word(json, value, kShapeWords); }
void read_value(JsonCursor& json, Health& value) { read_word(json, value, kHealthWords); }
void read_value(JsonCursor& json, Identity& value) { read_word(json, value, kIdentityWords); }
void read_value(JsonCursor& json, FindingKind& value) { value = finding_kind_named(json.string()); }
void read_value(JsonCursor& json, std::string& value) { value = json.string(); }

void read_value(JsonCursor& json, bool& value) {
  const std::string_view text = json.literal();
  if (text != "true" && text != "false") json.fail("expected true or false");
  value = text == "true";
}

void read_value(JsonCursor& json, Guid& value) {
  const std::string_view text = json.string();
  value = expect_value(json, text, parse_guid(text), "a GUID");
}

void read_value(JsonCursor& json, LinkRate& value) {
  const std::string_view text = json.string();
  value = expect_value(json, text, parse_link_rate(text), "a rate such as 4xHDR");
}

template <typename T>
void read_value(JsonCursor& json, std::optional<T>& value) {
  if (!json.take_null()) read_value(json, value.emplace());
}

template <typename T>
void read_value(JsonCursor& json, std::vector<T>& values) {
  constexpr std::size_t kMaxElements = kMaxDevices * 4;
  json.enter('[');
  while (json.next(']')) {
    if (values.size() == kMaxElements) json.fail("a list is longer than any map's");
    read_value(json, values.emplace_back());
  }
}

// Reads one member into the field of its name, if there is one.
class MemberReader {
 public:
  MemberReader(JsonCursor& json, FieldSet& seen) : json_(json), seen_(seen), key_(json.key()) {}

  void field(std::string_view name, auto& value) {
    if (!found_ && name == key_) {
      if ((seen_ & bit_) != 0) json_.fail(fmt::format("\"{}\" stands twice", name));
      seen_ |= bit_;
      found_ = true;
      read_value(json_, value);
    }
    bit_ <<= 1;
  }
  void sparse(std::string_view name, auto& value, const auto& /*usual*/) { field(name, value); }
  bool found() const { return found_; }

 private:
  JsonCursor& json_;
  FieldSet& seen_;
  std::string_view key_;
  FieldSet bit_ = 1;
  bool found_ = false;
};

// Deals with the fields that an object did not have.
class AbsentFields {
 public:
  AbsentFields(JsonCursor& json, FieldSet seen) : json_(json), seen_(seen) {}

  void field(std::string_view name, auto& /*value*/) {
    if ((seen_ & 1) == 0) json_.fail(fmt::format("\"{}\" is missing", name));
    seen_ >>= 1;
  }
  void sparse(std::string_view /*name*/, auto& value, const auto& usual) {
    if ((seen_ & 1) == 0) value = usual;
    seen_ >>= 1;
  }

 private:
  JsonCursor& json_;
  FieldSet seen_;
};

template <typename... Record>
void read_record(JsonCursor& json, Record&... record) {
  FieldSet seen = 0;
  json.enter('{');
  while (json.next('}')) {
    MemberReader member(json, seen);
    visit_fields(record..., member);
    if (!member.found()) json.skip_value();
  }
  AbsentFields absent(json, seen);
  visit_fields(record..., absent);
}

template <typename T>
void read_value(JsonCursor& json, T& value) {
  if constexpr (std::is_enum_v<T>) {
    std::underlying_type_t<T> number = 0;
    read_value(json, number);
    value = T{number};
  } else if constexpr (std::is_arithmetic_v<T>) {
    const std::string_view text = json.literal();
    value = expect_value(json, text, parse_number<T>(text), "a number in this field's range");
  } else {
    read_record(json, value);
  }
}

// This comes first, because a later version may give any other member a new meaning.
int read_version(std::string_view text, const std::string& origin) {
  const std::string foreign = origin + ": not a Railyard map; 'railyard discover' makes one";
  if (trim(text).empty()) throw InputError(origin + ": the file is empty");
  if (!trim(text).starts_with('{')) throw InputError(foreign);
  JsonCursor json(text, origin);
  std::optional<std::string> format;
  std::optional<std::string> version;
  json.enter('{');
  while (!(format && version) && json.next('}')) {
    const std::string_view key = json.key();
    if (key == "format") {
      format = json.string();
    } else if (key == "version") {
      version = json.literal();
    } else {
      json.skip_value();
    }
  }
  if (format != kMapFormatName || !version) throw InputError(foreign);
  const int number = parse_number<int>(*version).value_or(0);
  if (number < 1 || number > kMapFormatVersion) {
    throw InputError(fmt::format(
        "{}: map format version {} is newer than this Railyard or unknown to it, which reads "
        "versions up to {}; upgrade it, or make the map again",
        origin, version->substr(0, 20), kMapFormatVersion));
  }
  return number;
}

// In version 1 a port's position is its rail.
void number_ports(RailMap& map) {
  for (Node& node : map.nodes) {
    if (node.ports.size() != map.rails.size()) {
      throw InputError(fmt::format("node '{}' does not have a port for each rail",
                                   printable(node.name.substr(0, 80))));
    }
    for (std::size_t i = 0; i < node.ports.size(); ++i) node.ports[i].rail = static_cast<RailId>(i);
  }
}

// Release 0.1 gave no location to the finding of a leaf that it had never seen. It listed them by
// rail, and then by group.
void locate_missing_leaves(RailMap& map) {
  const auto is_unlocated = [](const Finding& finding) {
    return finding.kind == FindingKind::MissingLeaf && finding.switch_name.empty() &&
           finding.group.empty();
  };
  auto finding = map.findings.begin();
  for (std::size_t rail = 0; rail < map.rails.size(); ++rail) {
    const auto was_seen = [&](NodeId id) {
      return map.at(id).ports[rail].leaf && map.at(id).ports[rail].health == Health::Down;
    };
    for (const Group& group : map.groups) {
      if (group.leaves[rail] || group.nodes.size() < 2) continue;
      if (std::ranges::any_of(group.nodes, was_seen)) continue;
      finding = std::find_if(finding, map.findings.end(), is_unlocated);
      if (finding == map.findings.end()) return;
      (finding++)->group = group.name;
    }
  }
}

}  // namespace

RailMap parse_map_json(std::string_view text, const std::string& origin) {
  const int version = read_version(text, origin);
  JsonCursor json(text, origin);
  RailMap map{.fabrics = {}};
  Fabric overall;
  read_record(json, map, overall);
  json.expect_end();
  try {
    if (version == 1) number_ports(map);
    if (map.fabrics.size() == 1 && !map.groups.empty()) {
      map.fabrics.resize(std::min<std::size_t>(map.groups.back().island, map.groups.size()) + 1,
                         overall);
    }
    if (const auto fault = find_map_fault(map)) throw InputError(*fault);
    if (version == 1) locate_missing_leaves(map);
  } catch (const InputError& fault) {
    throw InputError(
        fmt::format("{}: the map is damaged: {}; make it again", origin, fault.what()));
  }
  return map;
}

RailMap load_map(const std::string& path) {
  return parse_map_json(read_text_file(path), file_label(path));
}

}  // namespace railyard
