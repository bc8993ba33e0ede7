#include "topo/source/node/kernel_files.h"

#include <dirent.h>
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <memory>

#include "topo/base/strings.h"
#include "topo/model/inventory.h"

namespace railyard {
namespace {

constexpr std::size_t kSysfsPageBytes = 4096;

}  // namespace

std::string read_attribute(const std::string& path) {
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file < 0) return {};
  std::array<char, kSysfsPageBytes> buffer;
  const ssize_t length = read(file, buffer.data(), buffer.size());
  close(file);
  return length <= 0 ? "" : std::string(trim({buffer.data(), static_cast<std::size_t>(length)}));
}

std::string_view labeled_value(std::string_view text, std::string_view label) {
  for (const std::string_view line : split(text, "\n")) {
    if (line.starts_with(label)) return trim(line.substr(label.size()));
  }
  return {};
}

std::vector<std::string> folder_entries(const std::string& path) {
  std::vector<std::string> names;
  const std::unique_ptr<DIR, int (*)(DIR*)> folder(opendir(path.c_str()), closedir);
  if (!folder) return names;
  while (const dirent* entry = readdir(folder.get())) {
    if (entry->d_name[0] != '.') names.emplace_back(entry->d_name);
  }
  std::sort(names.begin(), names.end(), natural_less);
  return names;
}

std::string link_target(const std::string& link) {
  std::array<char, kSysfsPageBytes> buffer;
  const ssize_t length = readlink(link.c_str(), buffer.data(), buffer.size());
  return length <= 0 ? "" : std::string(buffer.data(), length);
}

std::vector<std::string> bus_ids_in(std::string_view path) {
  std::vector<std::string> bus_ids;
  for (const std::string_view part : split(path, "/")) {
    if (is_bus_id(part)) bus_ids.emplace_back(part);
  }
  return bus_ids;
}

std::string pci_folder(const std::string& root, const std::string& bus_id) {
  return root + "/sys/bus/pci/devices/" + bus_id;
}

}  // namespace railyard
