// The one place where files are read and written.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "topo/base/size_limits.h"

namespace railyard {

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

}  // namespace railyard
