#include <algorithm>
#include <charconv>

#include "topo/base/error.h"
#include "topo/base/file.h"
#include "topo/json/json_stream.h"
#include "topo/model/map_check.h"
#include "topo/model/map_queries.h"
#include "topo/model/words.h"
#include "topo/store/map_fields.h"
#include "topo/store/map_json.h"

namespace railyard {
namespace {

bool fits_version_1(const RailMap& map) {
  const auto has_one_plane = [&](const Group& group) { return planes_of(map, group) == 1; };
  const auto has_all_rails = [&](const Node& node) {
    return node.ports.size() == map.rails.size();
  };
  return std::ranges::all_of(map.groups, has_one_plane) &&
         std::ranges::none_of(map.switches, &Switch::ethernet) &&
         std::ranges::all_of(map.nodes, has_all_rails);
}

// Each member of the map, and each element of its lists, gets a line, which suits diff and grep.
class MapWriter {
 public:
  std::string write_map(const RailMap& map) && {
    text_ = "{";
    field("format", std::string(kMapFormatName));
    field("version", fits_version_1(map) ? 1 : kMapFormatVersion);
    const Fabric overall = overall_fabric(map);
    visit_fields(map, overall, *this);
    text_ += "\n}\n";
    return std::move(text_);
  }

  void field(std::string_view name, const auto& value) {
    if (text_.back() != '{') text_ += ',';
    text_.append(depth_ == 0 ? "\n\"" : "\"").append(name).append("\":");
    write(value);
  }

  void sparse(std::string_view name, const auto& value, const auto& usual) {
    if (value != usual) field(name, value);
  }

 private:
  void write(const std::string& value) { append_json_string(text_, value); }
  void write(bool value) { text_ += value ? "true" : "false"; }
  void write(Guid value) { write_word(to_string(value)); }
  void write(LinkRate value) { write_word(to_string(value)); }
  void write(Shape value) { write_word(to_string(value)); }
  void write(FindingKind value) { write_word(to_string(value)); }
  void write(Health value) { write_word(to_string(value)); }
  void write(Identity value) { write_word(to_string(value)); }
  void write_word(const std::string& word) { text_.append("\"").append(word).append("\""); }

  template <typename T>
  void write(const std::optional<T>& value) {
    if (value) return write(*value);
    text_ += "null";
  }

  template <typename T>
  void write(const std::vector<T>& values) {
    text_ += '[';
    for (const T& value : values) {
      if (text_.back() != '[') text_ += ',';
      if (depth_ == 0) text_ += '\n';
      write(value);
    }
    text_ += ']';
  }

  template <typename T>
  void write(const T& value) {
    if constexpr (std::is_enum_v<T>) {
      write(index_of(value));
    } else if constexpr (std::is_arithmetic_v<T>) {
      char digits[32];
      text_.append(digits, std::to_chars(digits, digits + sizeof digits, value).ptr);
    } else {
      text_ += '{';
      ++depth_;
      visit_fields(value, *this);
      --depth_;
      text_ += '}';
    }
  }

  std::string text_;
  int depth_ = 0;
};

}  // namespace

std::string to_map_json(const RailMap& map) { return MapWriter().write_map(map); }

void save_map(const std::string& path, const RailMap& map) {
  if (const auto fault = find_map_fault(map)) {
    throw InputError(path + ": not written, because the new map is unsound: " + *fault);
  }
  write_file_atomically(path, to_map_json(map));
}

}  // namespace railyard
