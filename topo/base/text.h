// From a file's bytes to plain text.
#pragma once

#include <string>
#include <string_view>

namespace railyard {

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

}  // namespace railyard
