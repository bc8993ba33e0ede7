// Files: reading them whole or by line, turning their bytes into text, and replacing them safely.
#pragma once

#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "topo/base/error.h"

namespace railyard {

// From a file's bytes to plain text.

/// UTF-8, UTF-16 or UTF-32 as UTF-8 with no byte order mark. Bytes of a code page such as
/// Windows-1252 stay as they are, so its ASCII reads. Throws InputError, which leaves the path to
/// the caller, for broken UTF-16 or UTF-32.
std::string decode_text(std::string bytes);

bool is_utf8(std::string_view text);

/// With "\n" line ends and no terminal escape sequences. Valid JSON keeps every value. Throws
/// InputError for a zero byte, which no text has.
std::string plain_lines(std::string text);

/// Undoes what word processors and mail programs do to spaces, quotes and dashes. Not for JSON.
std::string plain_punctuation(std::string text);

// The one place where files are read and written.

/// A text file, or standard input for "-", as UTF-8 with "\n" line ends, however it was saved (see
/// decode_text). Throws InputError with the path and the cause, also for a file that is not text or
/// is larger than `max_bytes`.
std::string read_text_file(const std::string& path, std::size_t max_bytes = kMaxFileBytes);

/// The same with plain spaces, quotes and dashes, for what people type or paste. Not for JSON.
std::string read_typed_file(const std::string& path, std::size_t max_bytes = kMaxFileBytes);

/// How messages name the file: "standard input" for "-".
std::string file_label(const std::string& path);

/// Replaces `path` by temp file, fsync and rename, so that a reader sees the old content or the
/// new. Throws std::system_error and leaves the old file alone on failure.
///
/// A symbolic link is followed and stays. An old file's mode and, where allowed, its owner are
/// kept; a new file gets mode 0644. Replacing `path` removes the temp files that killed writers of
/// it left.
/// "-" is standard output, and a device or a pipe is written as it is.
void write_file_atomically(const std::string& path, std::string_view content);

/// The same for a folder that others may write to: whatever has that name is replaced, so a link
/// leads the writer nowhere else.
void replace_in_shared_folder(const std::string& path, std::string_view content);

/// With no temp file and no sync, which take most of the time where there are thousands of files.
/// Only for files that can be made again and that nothing reads yet. Throws std::system_error.
void write_file_unsynced(const std::string& path, std::string_view content);

// File descriptors, for what whole files cannot do.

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

/// The sorted paths of the files in `folder` that have that extension, such as ".json", without
/// hidden ones. Throws InputError if the folder cannot be read.
std::vector<std::string> files_in(const std::string& folder, std::string_view extension);

}  // namespace railyard
