// The small files of sysfs and procfs. What cannot be read is empty.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace railyard {

/// The file's first page, trimmed.
std::string read_attribute(const std::string& path);

/// The rest of the line that starts with `label`, trimmed.
std::string_view labeled_value(std::string_view text, std::string_view label);

/// The names in a folder, in natural order.
std::vector<std::string> folder_entries(const std::string& path);

/// The target of a symbolic link.
std::string link_target(const std::string& link);

/// The PCI addresses among the parts of a path, in order.
std::vector<std::string> bus_ids_in(std::string_view path);

std::string pci_folder(const std::string& root, const std::string& bus_id);

}  // namespace railyard
