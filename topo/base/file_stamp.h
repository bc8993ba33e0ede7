#pragma once

#include <sys/stat.h>

#include <cerrno>
#include <cstdint>
#include <string>
#include <utility>

namespace railyard {

/// Differs whenever a file has been replaced, rewritten, removed or made readable.
struct FileStamp {
  std::string path;
  /// The errno where there is no such file.
  int error = 0;
  bool regular = false;
  std::uint64_t inode = 0;
  std::int64_t size = 0;
  std::int64_t modified_at = 0;
  std::pair<std::int64_t, std::int64_t> changed;

  bool exists() const { return error == 0; }
  bool operator==(const FileStamp&) const = default;
};

inline FileStamp stamp_of(const std::string& path) {
  struct stat file {};
  const int error = stat(path.c_str(), &file) == 0 ? 0 : errno;
  return {path,
          error,
          S_ISREG(file.st_mode),
          file.st_ino,
          file.st_size,
          file.st_mtime,
          {file.st_ctim.tv_sec, file.st_ctim.tv_nsec}};
}

}  // namespace railyard
