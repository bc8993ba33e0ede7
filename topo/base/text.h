// Text encodings, and the marks that editors and terminals leave in saved files.
#pragma once

#include <string>
#include <string_view>

namespace railyard {

/// Removes one character from the front of `text`, which must not be empty. A byte that is not
/// valid UTF-8 is taken for Latin-1.
char32_t take_character(std::string_view& text);

void append_utf8(std::string& text, char32_t character);

/// Bytes in UTF-8, UTF-16, UTF-32 or Latin-1, as UTF-8 with "\n" line ends. Byte order marks and
/// terminal escape sequences go, and typographic spaces, quotes and dashes become plain. Throws
/// InputError, which leaves the path to the caller, for bytes that are not text.
std::string decode_text(std::string bytes);

}  // namespace railyard
