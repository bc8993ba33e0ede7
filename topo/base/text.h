// Text encodings, and the marks that editors and terminals leave in saved files.
#pragma once

#include <string>
#include <string_view>

namespace railyard {

/// One line or name in UTF-8 or Latin-1, as UTF-8.
std::string to_utf8(std::string_view line);

/// A file's bytes in UTF-8, UTF-16, UTF-32 or Latin-1, as UTF-8 with "\n" line ends and with no
/// leading byte order mark or terminal escape sequences. Valid JSON keeps every value. Throws
/// InputError, which leaves the path to the caller, for bytes that are not text.
std::string decode_text(std::string bytes);

/// Undoes what word processors and mail programs do to spaces, quotes and dashes. Not for JSON.
std::string plain_punctuation(std::string text);

}  // namespace railyard
