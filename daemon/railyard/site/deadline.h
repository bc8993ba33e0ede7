// Reading from a file system that may hang.
#pragma once

#include <chrono>
#include <future>
#include <string>
#include <thread>
#include <utility>

#include "topo/base/error.h"

namespace railyard {

struct Hang : InputError {
  explicit Hang(const std::string& what)
      : InputError(what + " does not answer; its file system may hang") {}
};

/// Returns or throws what `read` does, or throws Hang if `what` takes too long. `read` then
/// goes on in a thread of its own, and so must own all that it uses.
template <typename Read>
auto unless_it_hangs(const std::string& what, Read read) {
  constexpr std::chrono::seconds kLongest{8};
  std::packaged_task<decltype(read())()> task(std::move(read));
  auto result = task.get_future();
  std::thread(std::move(task)).detach();
  if (result.wait_for(kLongest) == std::future_status::timeout) throw Hang(what);
  return result.get();
}

}  // namespace railyard
