// File descriptors, for what file.h's whole files cannot do.
#pragma once

#include <unistd.h>

#include <cerrno>
#include <string_view>

namespace railyard {

/// Owns a descriptor, or the -1 of an open() that failed.
class OpenFile {
 public:
  explicit OpenFile(int fd) : fd_(fd) {}
  OpenFile(const OpenFile&) = delete;
  OpenFile& operator=(const OpenFile&) = delete;
  ~OpenFile() {
    if (fd_ >= 0) close(fd_);
  }
  int fd() const { return fd_; }

 private:
  int fd_;
};

/// On failure, errno has the cause.
inline bool write_all(int fd, std::string_view content) {
  while (!content.empty()) {
    const ssize_t count = write(fd, content.data(), content.size());
    if (count < 0 && errno != EINTR) return false;
    if (count > 0) content.remove_prefix(count);
  }
  return true;
}

}  // namespace railyard
