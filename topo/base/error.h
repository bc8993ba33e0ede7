// Errors in what people give Railyard, and the sizes beyond which it is refused.
#pragma once

#include <cstddef>
#include <stdexcept>

namespace railyard {

/// Bad usage or input. The message names the file and line, or the value, and what to do next.
/// Programs print it and exit with status 2.
class InputError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Sizes beyond which input is refused at once.

inline constexpr std::size_t kMaxNodes = 1U << 20;
inline constexpr std::size_t kMaxDevices = 1U << 22;
inline constexpr std::size_t kMaxNameLength = 255;
inline constexpr std::size_t kMaxFileBytes = std::size_t{1} << 32;
/// For the files that are read line by line.
inline constexpr std::size_t kMaxLineBytes = 1U << 20;
/// NCCL_IB_HCA holds as many.
inline constexpr std::size_t kMaxRails = 32;
inline constexpr std::size_t kMaxGpusPerNode = 64;

}  // namespace railyard
