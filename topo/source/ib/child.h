// Keeps the InfiniBand management libraries out of the calling process.
#pragma once

#include <chrono>
#include <cstring>
#include <functional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>

namespace railyard {

/// Runs `work` in a forked child and returns its result. What the child prints is discarded, and it
/// dies with the caller. Throws std::runtime_error if `work` throws, crashes or misses the
/// deadline, and Stopped after request_stop().
std::string run_in_child(const std::function<std::string()>& work,
                         std::chrono::milliseconds deadline);

/// Appends a value's bytes. Both ends are the same program, so the layout needs no care.
template <typename Value>
requires std::is_trivially_copyable_v<Value>
void pack(std::string& bytes, const Value& value) {
  bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
}

inline void pack(std::string& bytes, const std::string& text) {
  pack(bytes, text.size());
  bytes += text;
}

/// Takes what pack() appended off the front of `bytes`.
template <typename Value>
requires std::is_trivially_copyable_v<Value>
void unpack(std::string_view& bytes, Value& value) {
  if (bytes.size() < sizeof value) throw std::runtime_error("the child's answer is cut short");
  std::memcpy(&value, bytes.data(), sizeof value);
  bytes.remove_prefix(sizeof value);
}

inline void unpack(std::string_view& bytes, std::string& text) {
  std::size_t size = 0;
  unpack(bytes, size);
  text = bytes.substr(0, size);
  bytes.remove_prefix(text.size());
}

}  // namespace railyard
