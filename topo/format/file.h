// The one place where files are read and written.
#pragma once

#include <string>
#include <string_view>

namespace railyard {

/// A text file, or standard input for "-", as UTF-8 with "\n" line ends and no byte order mark,
/// however it was saved. Throws InputError with the path and the cause.
std::string read_text_file(const std::string& path);

/// Replaces `path` by temp file, fsync and rename, so that a reader sees the old content or the
/// new. Throws std::system_error and leaves the old file alone on failure.
void write_file_atomically(const std::string& path, std::string_view content);

}  // namespace railyard
