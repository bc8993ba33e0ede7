#include "topo/infer/description.h"

#include <algorithm>
#include <array>

#include "topo/base/error.h"
#include "topo/base/strings.h"
#include "topo/model/map_queries.h"

namespace railyard::inference {
namespace {

constexpr std::array<std::string_view, 9> kUnsetHostNames{
    "localhost", "ubuntu", "debian", "linux", "fedora", "mellanox", "nvidia", "qlogic", "intel"};
constexpr std::array<std::string_view, 4> kProductNames{"connectx", "connect-ib", "infinihost",
                                                        "bluefield"};
constexpr std::array<std::string_view, 4> kDevicePrefixes{"hca-", "mlx4_", "mlx5_", "hfi1_"};

bool is_decimal_digit(char c) { return c >= '0' && c <= '9'; }

bool is_plain_word(std::string_view word) {
  const auto plain = [](char c) {
    return is_decimal_digit(c) || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_';
  };
  return !word.empty() && word.size() <= kMaxNameLength && plain(word.front()) &&
         std::ranges::all_of(word, [&](char c) { return plain(c) || c == '-' || c == '.'; });
}

bool has_any_prefix(std::string_view word, std::span<const std::string_view> prefixes) {
  const std::string lower = to_lower(word);
  return std::ranges::any_of(prefixes, [&](auto prefix) { return lower.starts_with(prefix); });
}

Described from_words(const std::vector<std::string_view>& words) {
  Described described;
  if (!words.empty() && is_plain_word(words[0])) described.host = words[0];
  if (words.size() > 1 && is_plain_word(words[1])) described.hca = words[1];
  return described;
}

}  // namespace

Described read_description(std::string_view description) {
  const std::vector<std::string_view> words = split(description, " \t");
  if (words.empty() || has_any_prefix(words[0], kProductNames)) return {};
  if (words.size() > 1 && has_any_prefix(words[1], kProductNames)) return {};
  if (words.size() > 2 && std::ranges::none_of(words[1], is_decimal_digit)) return {};
  Described described = from_words(words);
  if (words.size() == 1 && has_any_prefix(words[0], kDevicePrefixes)) {
    return {.hca = described.host};
  }
  if (std::ranges::find(kUnsetHostNames, short_host_name(words[0])) != kUnsetHostNames.end()) {
    described.host = {};
  }
  return described;
}

Described read_given_name(std::string_view name) { return from_words(split(name, " \t")); }

std::string_view server_word_in(std::string_view name) {
  for (const std::string_view word : {"admin", "ddn", "head", "login", "lustre", "mds", "mgmt",
                                      "mgt", "nfs", "oss", "stor", "ufm", "weka"}) {
    if (name.find(word) != std::string_view::npos) return word;
  }
  return {};
}

std::string name_stem(std::string_view name) {
  std::string stem = to_lower(name);
  std::erase_if(stem, [](char c) { return c >= '0' && c <= '9'; });
  return stem;
}

std::vector<std::string> words_in(std::string_view name) {
  std::string lower = to_lower(name);
  std::ranges::replace_if(
      lower, [](char c) { return c < 'a' || c > 'z'; }, ' ');
  const std::vector<std::string_view> words = split(lower, " ");
  return {words.begin(), words.end()};
}

bool says_management(std::string_view name) {
  constexpr std::array<std::string_view, 8> kWords{"mgt",  "management", "oob",     "bmc",
                                                   "ipmi", "stor",       "storage", "frontend"};
  return std::ranges::any_of(
      words_in(name.substr(0, name.find('.'))), [&](const std::string& word) {
        return word.starts_with("mgmt") || std::ranges::count(kWords, word) > 0;
      });
}

}  // namespace railyard::inference
