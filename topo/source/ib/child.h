// Keeps the InfiniBand management libraries out of the calling process.
#pragma once

#include <chrono>
#include <string>
#include <tuple>
#include <type_traits>

#include "topo/base/process.h"

namespace railyard {

/// Calls copy(address, size) on the bytes of a value, to write or to read them. Both ends are the
/// same program, so the layout needs no care. A record with strings or vectors needs a members_of
/// that ties its members.
template <typename Value>
void copy_value(Value& value, const auto& copy) {
  if constexpr (std::is_trivially_copyable_v<Value>) {
    copy(&value, sizeof value);
  } else if constexpr (requires { value.resize(0); }) {
    std::size_t size = value.size();
    copy_value(size, copy);
    value.resize(size);
    for (auto& element : value) copy_value(element, copy);
  } else {
    std::apply([&](auto&... member) { (copy_value(member, copy), ...); }, members_of(value));
  }
}

/// run_in_child for work that returns any value that copy_value takes.
auto compute_in_child(const auto& work, std::chrono::milliseconds deadline) {
  const auto work_to_bytes = [&] {
    auto result = work();
    std::string bytes;
    copy_value(result, [&](const void* from, std::size_t size) {
      bytes.append(static_cast<const char*>(from), size);
    });
    return bytes;
  };
  const std::string bytes = run_in_child(work_to_bytes, deadline);
  decltype(work()) result;
  std::size_t taken = 0;
  copy_value(result, [&](void* to, std::size_t size) {
    taken += bytes.copy(static_cast<char*>(to), size, taken);
  });
  return result;
}

}  // namespace railyard
