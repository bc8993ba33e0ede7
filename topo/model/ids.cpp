#include "topo/model/ids.h"

#include <charconv>

namespace railyard {

std::string to_string(Guid guid) {
  std::string text = "0x0000000000000000";
  auto bits = static_cast<std::uint64_t>(guid);
  for (auto digit = text.rbegin(); bits != 0; ++digit, bits >>= 4) {
    *digit = "0123456789abcdef"[bits & 15];
  }
  return text;
}

std::optional<Guid> parse_guid(std::string_view text) {
  if (text.starts_with("0x") || text.starts_with("0X")) text.remove_prefix(2);
  std::string joined;
  if (text.find(':') != std::string_view::npos) {
    joined = text;
    std::erase(joined, ':');
    text = joined;
  }
  std::uint64_t bits = 0;
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, bits, 16);
  if (error != std::errc{} || stop != end || text.size() > 16) return std::nullopt;
  return Guid{bits};
}

// FNV-1a, since maps store the result and std::hash may change.
Guid guid_for_name(std::string_view name) {
  std::uint64_t bits = 0xcbf29ce484222325U;
  for (const char c : name) bits = (bits ^ static_cast<unsigned char>(c)) * 0x100000001b3U;
  return Guid{bits | std::uint64_t{3} << 56};
}

}  // namespace railyard
