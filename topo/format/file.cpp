#include "topo/format/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <memory>
#include <system_error>

#include "topo/model/error.h"

namespace railyard {

std::string read_text_file(const std::string& path) {
  const std::unique_ptr<FILE, int (*)(FILE*)> file(
      std::fopen(path == "-" ? "/dev/stdin" : path.c_str(), "rbe"), std::fclose);
  std::string text;
  char buffer[65536];
  while (file && !std::feof(file.get()) && !std::ferror(file.get())) {
    text.append(buffer, std::fread(buffer, 1, sizeof buffer, file.get()));
  }
  if (!file || std::ferror(file.get())) {
    throw InputError(path + ": " + std::generic_category().message(errno));
  }
  return text;
}

void write_file_atomically(const std::string& path, std::string_view content) {
  std::string temp = path + ".XXXXXX";
  const int fd = mkostemp(temp.data(), O_CLOEXEC);
  if (fd < 0) throw std::system_error(errno, std::generic_category(), path);
  for (ssize_t count = 0; !content.empty() && count >= 0;) {
    count = write(fd, content.data(), content.size());
    if (count > 0) content.remove_prefix(count);
  }
  const bool done = content.empty() && fchmod(fd, 0644) == 0 && fsync(fd) == 0 &&
                    rename(temp.c_str(), path.c_str()) == 0;
  const int cause = errno;
  close(fd);
  if (done) return;
  unlink(temp.c_str());
  throw std::system_error(cause, std::generic_category(), path);
}

}  // namespace railyard
