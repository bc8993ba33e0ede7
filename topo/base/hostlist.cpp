#include "topo/base/hostlist.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cstdint>

#include "topo/base/bits.h"
#include "topo/base/error.h"
#include "topo/base/strings.h"

namespace railyard {

std::optional<Range> parse_range(std::string_view text) {
  const std::size_t dash = text.find('-');
  const auto first = parse_number<std::uint64_t>(trim(text.substr(0, dash)));
  const auto last =
      dash == text.npos ? first : parse_number<std::uint64_t>(trim(text.substr(dash + 1)));
  if (!first || !last || *first > *last) return std::nullopt;
  return Range{*first, *last};
}

std::uint64_t parse_bit_ranges(std::string_view text) {
  std::uint64_t bits = 0;
  for (const std::string_view piece : split(text, ",")) {
    const std::optional<Range> range = parse_range(piece);
    if (!range || range->last >= 64) return 0;
    bits |= first_bits(range->last + 1) & ~first_bits(range->first);
  }
  return bits;
}

std::string bit_ranges(std::uint64_t bits) {
  std::string text;
  while (bits != 0) {
    const int first = std::countr_zero(bits);
    const int length = std::countr_one(bits >> first);
    text += fmt::format("{}{}", text.empty() ? "" : ",", first);
    if (length > 1) text += fmt::format("-{}", first + length - 1);
    bits &= bits + (std::uint64_t{1} << first);
  }
  return text;
}

namespace {

constexpr std::string_view kDigits = "0123456789";
constexpr std::string_view kSeparators = ", \t\r\n";
constexpr std::size_t kMaxDigits = 18;
constexpr std::uint64_t kTooMany = kMaxNodes + 1;

struct NumberRange {
  std::uint64_t first;
  std::uint64_t last;
  std::size_t width;
};

// Literal text, then the ranges of the brackets that follow it, if any.
struct NamePart {
  std::string_view text;
  std::vector<NumberRange> ranges;
};

struct NamePattern {
  std::vector<NamePart> parts;
  /// Of the names that it stands for. It stops at kTooMany.
  std::uint64_t count = 1;
};

[[noreturn]] void reject_hostlist(std::string_view near, const std::string& cause) {
  throw InputError("bad host list at '" + printable(near.substr(0, 60)) + "': " + cause);
}

[[noreturn]] void reject_as_too_many(std::string_view near) {
  reject_hostlist(near, "more than the limit of " + std::to_string(kMaxNodes) + " names");
}

std::string padded(std::uint64_t number, std::size_t width) {
  std::string digits = std::to_string(number);
  return digits.insert(0, width - std::min(width, digits.size()), '0');
}

NumberRange parse_padded_range(std::string_view text) {
  const std::optional<Range> range = parse_range(text);
  const std::size_t width = trim(text.substr(0, text.find('-'))).size();
  if (!range || std::max(width, std::to_string(range->last).size()) > kMaxDigits) {
    reject_hostlist(text, "expected a number, or a range such as 1-8 that does not run backward");
  }
  return {range->first, range->last, width};
}

// Removes one name, with its brackets, from the front of `text`.
NamePattern take_pattern(std::string_view& text) {
  const std::string_view start = text;
  NamePattern pattern;
  std::size_t longest = 0;
  while (!text.empty() && kSeparators.find(text[0]) == std::string_view::npos) {
    NamePart& part = pattern.parts.emplace_back();
    part.text = text.substr(0, text.find_first_of(", \t\r\n[]"));
    if (printable(part.text) != part.text) reject_hostlist(start, "names must be plain ASCII");
    text.remove_prefix(part.text.size());
    if (text.starts_with(']')) reject_hostlist(start, "']' has no '['");
    std::size_t digits = 0;
    if (text.starts_with('[')) {
      const std::size_t close = text.find(']');
      if (close == std::string_view::npos) reject_hostlist(start, "'[' has no ']'");
      const std::string_view ranges = text.substr(1, close - 1);
      if (std::ranges::count(ranges, ',') >= std::int64_t{kMaxNodes}) reject_as_too_many(start);
      std::uint64_t choices = 0;
      for (const std::string_view piece : split(ranges, ",")) {
        const NumberRange& range = part.ranges.emplace_back(parse_padded_range(piece));
        choices = std::min(kTooMany, choices + range.last - range.first + 1);
        digits = std::max(digits, padded(range.last, range.width).size());
      }
      if (choices == 0) reject_hostlist(start, "the brackets are empty");
      pattern.count = std::min(kTooMany, pattern.count * choices);
      text.remove_prefix(close + 1);
    }
    longest += part.text.size() + digits;
    if (longest > kMaxNameLength) {
      reject_hostlist(start, fmt::format("a name is over {} bytes long", kMaxNameLength));
    }
  }
  return pattern;
}

void append_names(std::span<const NamePart> parts, std::string prefix,
                  std::vector<std::string>& names) {
  if (!parts.empty()) prefix += parts[0].text;
  if (parts.empty() || parts[0].ranges.empty()) {
    names.push_back(std::move(prefix));
    return;
  }
  for (const NumberRange& range : parts[0].ranges) {
    for (std::uint64_t number = range.first; number <= range.last; ++number) {
      append_names(parts.subspan(1), prefix + padded(number, range.width), names);
    }
  }
}

// The digits that end a name, or nothing where they could not stand in a range.
std::string_view number_suffix(std::string_view name) {
  const std::string_view digits = name.substr(name.find_last_not_of(kDigits) + 1);
  return digits.size() <= kMaxDigits ? digits : std::string_view{};
}

std::string_view stem_of(std::string_view name) {
  return name.substr(0, name.size() - number_suffix(name).size());
}

// Such as "1-3,7" for names that share a stem.
std::string compress_numbers(std::span<const std::string> names) {
  std::string text;
  for (std::size_t first = 0, next = 0; first < names.size(); first = next) {
    const std::string_view low = number_suffix(names[first]);
    const std::uint64_t start = parse_number<std::uint64_t>(low).value_or(0);
    do {
      ++next;
    } while (next < names.size() &&
             number_suffix(names[next]) == padded(start + next - first, low.size()));
    text.append(first > 0 ? "," : "").append(low);
    if (next - first > 1) text.append("-").append(number_suffix(names[next - 1]));
  }
  return text;
}

}  // namespace

std::vector<std::string> expand_hostlist(std::string_view text) {
  std::vector<NamePattern> patterns;
  std::uint64_t total = 0;
  for (;;) {
    text.remove_prefix(std::min(text.find_first_not_of(kSeparators), text.size()));
    if (text.empty()) break;
    const std::string_view start = text;
    patterns.push_back(take_pattern(text));
    total += patterns.back().count;
    if (total > kMaxNodes) reject_as_too_many(start);
  }
  std::vector<std::string> names;
  names.reserve(total);
  for (const NamePattern& pattern : patterns) append_names(pattern.parts, "", names);
  return names;
}

std::vector<std::string> hosts_or_none(std::string_view text) try {
  return expand_hostlist(text);
} catch (const InputError&) {
  return {};
}

void NameBudget::spend(std::size_t names) {
  if ((spent_ += names) <= kMaxNodes) return;
  throw InputError("the file's lists together have more than the limit of " +
                   std::to_string(kMaxNodes) + " names");
}

std::string compress_hostlist(std::span<const std::string> names) {
  std::string text;
  while (!names.empty()) {
    const std::string_view stem = stem_of(names[0]);
    const auto numbered = [&](const std::string& name) {
      return name.size() > stem.size() && stem_of(name) == stem;
    };
    const std::size_t run = std::find_if_not(names.begin(), names.end(), numbered) - names.begin();
    if (!text.empty()) text += ',';
    if (run < 2) {
      text += names[0];
    } else {
      text.append(stem).append("[").append(compress_numbers(names.first(run))).append("]");
    }
    names = names.subspan(std::max<std::size_t>(run, 1));
  }
  return text;
}

}  // namespace railyard
