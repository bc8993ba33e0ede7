#include "topo/base/file.h"

#include <dirent.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <rapidjson/encodedstream.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <memory>
#include <system_error>
#include <utility>

#include "topo/base/strings.h"

namespace railyard {
namespace {

/// A stream as RapidJSON writes to it.
struct TextOutput {
  using Ch = char;
  void Put(char c) { text += c; }  // NOLINT(readability-identifier-naming)
  std::string text;
};

// Removes a control sequence such as ESC [ 1 m, or a window title, whose ESC is already gone.
void skip_escape(std::string_view& text) {
  std::size_t length = 0;
  if (text.starts_with('[')) {
    length = 1;
    while (length < text.size() && text[length] >= ' ' && text[length] < '@') ++length;
    if (length < text.size() && text[length] >= '@') ++length;
  } else if (text.starts_with(']')) {
    length = std::min(text.find_first_of("\a\x1b\r\n"), text.size());
    if (text.substr(length).starts_with('\a')) ++length;
  } else if (text.starts_with('\\')) {
    length = 1;
  }
  text.remove_prefix(length);
}

// Carriage return, escape, DOS's end of file, and zero.
constexpr auto is_mark = [](char c) { return c == '\r' || c == '\x1b' || c == '\x1a' || c == 0; };
constexpr auto is_beyond_ascii = [](char c) { return (c & 0x80) != 0; };

// std::find_if, skipping whole blocks in a form that compilers vectorize.
const char* find_byte(const char* at, const char* end, auto wanted) {
  for (constexpr int kBlock = 32; end - at >= kBlock; at += kBlock) {
    unsigned char any = 0;
    for (int i = 0; i < kBlock; ++i) any |= wanted(at[i]);
    if (any != 0) break;
  }
  return std::find_if(at, end, wanted);
}

}  // namespace

std::string decode_text(std::string bytes) {
  using namespace rapidjson;
  MemoryStream stream(bytes.data(), bytes.size());
  AutoUTFInputStream<unsigned, MemoryStream> input(stream);
  if (input.GetType() == kUTF8) return std::move(bytes.erase(0, input.HasBOM() ? 3 : 0));
  TextOutput output;
  // The input is one character ahead of what it has given.
  while (input.Peek() != 0 || stream.Tell() < bytes.size()) {
    if (!Transcoder<AutoUTF<unsigned>, UTF8<>>::Transcode(input, output)) {
      throw InputError("not valid UTF-16 or UTF-32; save it as UTF-8");
    }
  }
  return std::move(output.text);
}

bool is_utf8(std::string_view text) {
  rapidjson::MemoryStream input(text.data(), text.size());
  for (unsigned character = 0; input.Tell() < text.size();) {
    if (!rapidjson::UTF8<>::Decode(input, &character)) return false;
  }
  return true;
}

std::string plain_lines(std::string text) {
  std::string plain;
  for (std::string_view rest = text;;) {
    const char* mark = find_byte(rest.begin(), rest.end(), is_mark);
    if (mark == rest.end() && rest.size() == text.size()) return text;
    if (plain.empty()) plain.reserve(text.size());
    plain.append(rest.begin(), mark);
    if (mark == rest.end()) return plain;
    rest = {mark + 1, rest.end()};
    if (*mark == '\x1b') {
      skip_escape(rest);
    } else if (*mark == '\r') {
      // A terminal log may repeat a carriage return, and a serial console pads it with a zero.
      while (rest.starts_with('\r') || rest.starts_with('\0')) rest.remove_prefix(1);
      if (!rest.starts_with('\n')) plain += '\n';
    } else if (*mark == '\0') {
      throw InputError("not a text file: line " +
                       std::to_string(1 + std::ranges::count(plain, '\n')) +
                       " holds a zero byte; if the file is compressed, unpack it first, and if it "
                       "is incomplete, save it again");
    }
  }
}

std::string plain_punctuation(std::string text) {
  // A byte order mark stands in the middle of files that were joined.
  constexpr std::pair<std::string_view, std::string_view> kPlain[] = {
      {"\u00a0", " "}, {"\u202f", " "}, {"\u200b", ""},   {"\ufeff", ""},
      {"\u2018", "'"}, {"\u2019", "'"}, {"\u201c", "\""}, {"\u201d", "\""},
      {"\u2011", "-"}, {"\u2013", "-"}, {"\u2014", "-"}};
  std::string plain;
  std::string_view rest = text;
  for (auto at = rest.begin(); (at = find_byte(at, rest.end(), is_beyond_ascii)) != rest.end();) {
    const std::string_view here(at++, rest.end());
    for (const auto& [typographic, replacement] : kPlain) {
      if (!here.starts_with(typographic)) continue;
      plain.append(rest.begin(), here.begin()).append(replacement);
      rest = here.substr(typographic.size());
      at = rest.begin();
    }
  }
  if (rest.size() == text.size()) return text;
  plain += rest;
  return plain;
}

namespace {

[[noreturn]] void fail_to_read() { throw InputError(std::generic_category().message(errno)); }

[[noreturn]] void fail_to_write(const std::string& path, int cause = errno) {
  throw std::system_error(cause, std::generic_category(), "cannot write " + path);
}

std::string read_bytes(int fd, std::size_t max_bytes) {
  struct stat status {};
  if (fd < 0 || fstat(fd, &status) != 0) fail_to_read();
  const auto check_size = [max_bytes](std::size_t size) {
    if (size > max_bytes) throw InputError(fmt::format("over the limit of {} bytes", max_bytes));
  };
  check_size(status.st_size);
  constexpr std::size_t kChunk = 1 << 16;
  std::string bytes;
  bytes.reserve(status.st_size + kChunk);
  for (;;) {
    const std::size_t size = bytes.size();
    bytes.resize(size + kChunk);
    const ssize_t count = read(fd, bytes.data() + size, kChunk);
    if (count < 0 && errno != EINTR) fail_to_read();
    bytes.resize(count > 0 ? size + count : size);
    check_size(bytes.size());
    if (count == 0) return bytes;
  }
}

// Empty, or ends in a slash.
std::string folder_of(const std::string& path) { return path.substr(0, path.rfind('/') + 1); }

// Unlike realpath, this also follows a link to a file that does not exist yet.
std::string follow_links(const std::string& path) {
  constexpr int kMaxLinks = 40;
  std::string file = path;
  for (int links = 0; links < kMaxLinks; ++links) {
    std::string target(PATH_MAX, '\0');
    const ssize_t length = readlink(file.c_str(), target.data(), target.size());
    if (length <= 0) return file;
    target.resize(length);
    file = target[0] == '/' ? target : folder_of(file).append(target);
  }
  fail_to_write(path, ELOOP);
}

// A writer holds a shared lock on the folder while its temp file exists, so whoever gets the
// exclusive lock sees only the temp files of dead writers.
void remove_stale_temps(DIR* folder, const std::string& temp_name) {
  if (flock(dirfd(folder), LOCK_EX | LOCK_NB) != 0) return;
  const std::string_view prefix = std::string_view(temp_name).substr(0, temp_name.size() - 6);
  while (const dirent* entry = readdir(folder)) {
    const std::string_view name = entry->d_name;
    if (name.size() == temp_name.size() && name.starts_with(prefix)) {
      unlinkat(dirfd(folder), entry->d_name, 0);
    }
  }
}

// `old` is null for a new file. Returns 0 or the errno.
int replace_file(const std::string& file, std::string_view content, const struct stat* old) {
  const std::string folder = folder_of(file);
  const std::string temp_name = "." + file.substr(folder.size(), 200) + ".tmp-XXXXXX";
  const std::unique_ptr<DIR, int (*)(DIR*)> listing(opendir((folder + ".").c_str()), closedir);
  if (listing) {
    // That reads the whole folder, which would make filling one with new files quadratic.
    if (old != nullptr) remove_stale_temps(listing.get(), temp_name);
    // Never wait long: anyone who can read the folder could hold the lock for ever.
    for (int tries = 0; tries < 20 && flock(dirfd(listing.get()), LOCK_SH | LOCK_NB) != 0;
         ++tries) {
      if (errno == EWOULDBLOCK) usleep(5000);
    }
  }
  std::string temp = folder + temp_name;
  const OpenFile out(mkostemp(temp.data(), O_CLOEXEC));
  if (out.fd() < 0) return errno;
  const bool same_owner = old != nullptr && fchown(out.fd(), old->st_uid, old->st_gid) == 0;
  const mode_t mode = old == nullptr ? 0644 : old->st_mode & (same_owner ? 0777 : 0666);
  if (!write_all(out.fd(), content) || fchmod(out.fd(), mode) != 0 || fsync(out.fd()) != 0 ||
      rename(temp.c_str(), file.c_str()) != 0) {
    const int cause = errno;
    unlink(temp.c_str());
    return cause;
  }
  // The new file is in place whether or not this file system can sync a folder.
  if (listing) fsync(dirfd(listing.get()));
  return 0;
}

}  // namespace

std::string file_label(const std::string& path) { return path == "-" ? "standard input" : path; }

std::string read_text_file(const std::string& path, std::size_t max_bytes) {
  try {
    const OpenFile file(path == "-" ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                                    : open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOCTTY));
    return plain_lines(decode_text(read_bytes(file.fd(), max_bytes)));
  } catch (const InputError& error) {
    throw InputError(fmt::format("{}: {}", file_label(path), error.what()));
  }
}

std::string read_typed_file(const std::string& path, std::size_t max_bytes) {
  return plain_punctuation(read_text_file(path, max_bytes));
}

void write_file_atomically(const std::string& path, std::string_view content) {
  // /dev/stdout may lead to a file that the shell has open, which must not be replaced.
  if (path == "-" || path == "/dev/stdout" || path == "/dev/fd/1" || path == "/proc/self/fd/1") {
    if (std::fflush(stdout) != 0 || !write_all(STDOUT_FILENO, content)) {
      fail_to_write("standard output");
    }
    return;
  }
  struct stat old {};
  const bool exists = stat(path.c_str(), &old) == 0;
  if (!exists && errno != ENOENT) fail_to_write(path);
  if (exists && !S_ISREG(old.st_mode)) {
    const OpenFile out(open(path.c_str(), O_WRONLY | O_CLOEXEC | O_NOCTTY));
    if (out.fd() < 0 || !write_all(out.fd(), content)) fail_to_write(path);
    return;
  }
  const int cause = replace_file(follow_links(path), content, exists ? &old : nullptr);
  if (cause != 0) fail_to_write(path, cause);
}

void write_file_unsynced(const std::string& path, std::string_view content) {
  const OpenFile file(open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644));
  if (file.fd() < 0 || !write_all(file.fd(), content)) fail_to_write(path);
}

void replace_in_shared_folder(const std::string& path, std::string_view content) {
  struct stat old {};
  const bool regular = lstat(path.c_str(), &old) == 0 && S_ISREG(old.st_mode);
  const int cause = replace_file(path, content, regular ? &old : nullptr);
  if (cause != 0) fail_to_write(path, cause);
}

std::vector<std::string> files_in(const std::string& folder, std::string_view extension) {
  std::error_code failure;
  std::vector<std::string> paths;
  for (const auto& entry : std::filesystem::directory_iterator(folder, failure)) {
    const bool hidden = entry.path().filename().string().starts_with('.');
    if (!hidden && to_lower(entry.path().extension().string()) == extension) {
      paths.push_back(entry.path());
    }
  }
  if (failure) throw InputError(fmt::format("{}: {}", folder, failure.message()));
  std::ranges::sort(paths);
  return paths;
}

}  // namespace railyard
