#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <optional>
#include <string>

namespace railyard {

/// Changes when a file is written or replaced.
struct FileStamp {
  std::uint64_t inode = 0;
  std::int64_t size = 0;
  std::int64_t modified_at = 0;
  std::int64_t nanoseconds = 0;
  bool operator==(const FileStamp&) const = default;
};

/// Empty when there is no such file.
inline std::optional<FileStamp> stamp_of(const std::string& path) {
  struct stat file {};
  if (stat(path.c_str(), &file) != 0) return std::nullopt;
  return FileStamp{file.st_ino, file.st_size, file.st_mtim.tv_sec, file.st_mtim.tv_nsec};
}

}  // namespace railyard
