#include "topo/hints/library_files.h"

#include <fcntl.h>
#include <pwd.h>

#include <algorithm>
#include <array>

#include "topo/base/open_file.h"
#include "topo/base/strings.h"

namespace railyard {
namespace {

/// Does not wait for a pipe, and stops early in a device without an end.
std::string library_file(const std::string& path) {
  constexpr std::size_t kMostBytes = 1 << 20;
  const OpenFile file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY));
  std::string bytes;
  std::array<char, 4096> page;
  while (file.fd() >= 0 && bytes.size() < kMostBytes) {
    const ssize_t count = read(file.fd(), page.data(), page.size());
    if (count <= 0) break;
    bytes.append(page.data(), count);
  }
  return bytes;
}

LibrarySettings settings_in(const Environment& environment, std::string_view prefix) {
  LibrarySettings settings;
  for (const std::string& name : environment.names_starting_with(prefix)) {
    settings[name].value = environment.get(name).value_or("");
  }
  return settings;
}

/// NCCL trims nothing and knows no quotes.
void add_nccl_file(const std::string& path, LibrarySettings& settings) {
  const std::string text = library_file(path);
  for (const std::string_view line : split(text, "\r\n")) {
    const std::size_t equals = line.find('=');
    if (!line.starts_with("NCCL_") || equals == line.npos) continue;
    settings.emplace(line.substr(0, equals),
                     LibrarySetting{std::string(line.substr(equals + 1)), path});
  }
}

/// UCX reads INI files with inih. Call this for the strongest file first.
void add_ucx_file(const std::string& folder, LibrarySettings& settings) {
  const std::string path = folder + "/ucx.conf";
  const std::string text = library_file(path);
  const std::string_view mark = "\xef\xbb\xbf";
  LibrarySettings found;
  for (std::string_view line :
       split(std::string_view(text).substr(text.starts_with(mark) ? mark.size() : 0), "\n")) {
    line = trim(line.substr(0, std::min(line.find(" ;"), line.find("\t;"))));
    const std::size_t equals = line.find_first_of("=:");
    if (!line.starts_with("UCX_") || equals == line.npos) continue;
    found[std::string(trim(line.substr(0, equals)))] = {std::string(trim(line.substr(equals + 1))),
                                                        path};
  }
  settings.merge(found);
}

}  // namespace

LibrarySettings read_nccl_settings(const Environment& environment, const std::string& root) {
  LibrarySettings settings = settings_in(environment, "NCCL_");
  if (const std::string named(environment.get("NCCL_CONF_FILE").value_or("")); !named.empty()) {
    add_nccl_file(named, settings);
  } else {
    // Newer versions go by $HOME, and older ones by the user's entry.
    const std::string home(environment.get("HOME").value_or(""));
    if (!home.empty()) add_nccl_file(home + "/.nccl.conf", settings);
    passwd entry{};
    passwd* user = nullptr;
    std::array<char, 4096> texts;
    getpwuid_r(geteuid(), &entry, texts.data(), texts.size(), &user);
    if (user != nullptr && user->pw_dir != home) {
      add_nccl_file(std::string(user->pw_dir) + "/.nccl.conf", settings);
    }
  }
  if (root != "/") add_nccl_file(root + "/etc/nccl.conf", settings);
  add_nccl_file("/etc/nccl.conf", settings);
  return settings;
}

LibrarySettings read_ucx_settings(const Environment& environment, const std::string& root) {
  LibrarySettings settings = settings_in(environment, "UCX_");
  add_ucx_file(".", settings);
  for (const std::string_view name : {"UCX_CONFIG_DIR", "HOME"}) {
    if (const auto folder = environment.get(name)) add_ucx_file(std::string(*folder), settings);
  }
  if (root != "/") add_ucx_file(root + "/etc/ucx", settings);
  add_ucx_file("/etc/ucx", settings);
  return settings;
}

bool nccl_admits(std::string_view list, std::string_view port) {
  const bool excluding = list.starts_with('^');
  list.remove_prefix(excluding ? 1 : 0);
  const bool exact = list.starts_with('=');
  const std::vector<std::string_view> entries = split(list.substr(exact ? 1 : 0), ",");
  const std::string_view hca = port.substr(0, port.find(':'));
  const auto matches = [&](std::string_view entry) {
    const std::string_view name = entry.substr(0, entry.find(':'));
    // Further fields are the rail and the plane.
    const std::string_view number =
        entry.substr(0, entry.find(':', name.size() + 1)).substr(name.size());
    return (exact ? hca == name : hca.starts_with(name)) &&
           (number.size() < 2 || number == port.substr(hca.size()));
  };
  return (entries.empty() || std::ranges::any_of(entries, matches)) != excluding;
}

bool ucx_admits(std::string_view list, std::string_view port) {
  const std::vector<std::string_view> entries = split(list, "^,");
  return list == "all" || (std::ranges::count(entries, port) > 0) != list.starts_with('^');
}

}  // namespace railyard
