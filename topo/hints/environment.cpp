#include "topo/hints/environment.h"

#include <fcntl.h>
#include <pwd.h>

#include <algorithm>
#include <array>

#include "topo/base/file.h"
#include "topo/base/strings.h"
#include "topo/hints/plan.h"

namespace railyard {
namespace {

/// Every version on every node must agree on the hash.
std::string marker_entry(std::string_view name, std::string_view value) {
  return std::string(name) + ":" + std::to_string(stable_hash<std::uint32_t>(value));
}

/// In place of the hash, for a variable that Slurm will cut short.
constexpr std::string_view kAnyValue = ":*";

/// The variables that still hold the value that Railyard gave them.
std::vector<std::string> marked_names(const Environment& environment) {
  std::vector<std::string> names;
  for (const std::string_view entry : split(environment.text(kMarkerVariable), ",")) {
    const std::string_view name = entry.substr(0, entry.find(':'));
    const auto value = environment.get(name);
    if (!value || !is_variable_name(name)) continue;
    if (entry.substr(name.size()) == kAnyValue || entry == marker_entry(name, *value)) {
      names.emplace_back(name);
    }
  }
  return names;
}

/// Scripts often set these to the very value that Railyard gives them, which no marker can tell
/// from ours. They are the same on every node of a job, so they need never be taken out again.
bool is_job_wide(std::string_view name) {
  return name == "CUDA_DEVICE_ORDER" || name == "NCCL_CROSS_NIC";
}

}  // namespace

Environment::Environment(const char* const* entries) {
  for (; entries != nullptr && *entries != nullptr; ++entries) {
    const std::string_view entry = *entries;
    const std::size_t equals = entry.find('=');
    if (equals != entry.npos) values_.emplace(entry.substr(0, equals), entry.substr(equals + 1));
  }
}

std::optional<std::string_view> Environment::get(std::string_view name) const {
  const auto found = values_.find(name);
  if (found == values_.end()) return std::nullopt;
  return found->second;
}

std::vector<std::string> Environment::names_starting_with(std::string_view prefix) const {
  std::vector<std::string> names;
  for (auto at = values_.lower_bound(prefix); at != values_.end() && at->first.starts_with(prefix);
       ++at) {
    names.emplace_back(at->first);
  }
  return names;
}

std::string marker_for_exports(const Environment& environment, std::string_view exports) {
  std::string bare(exports);
  std::erase_if(bare, [](char c) { return c == '"' || c == '\''; });
  bare = "," + bare + ",";
  std::string marker;
  for (const std::string& name : marked_names(environment)) {
    const std::string assignment = name + "=" + std::string(environment.text(name));
    if (bare.find("," + assignment + ",") == bare.npos) continue;
    marker.append(marker.empty() ? "" : ",").append(name).append(kAnyValue);
  }
  return marker;
}

EnvironmentChanges merge_hints(const Environment& environment, const std::vector<Variable>& hints) {
  EnvironmentChanges changes{.unset = marked_names(environment)};
  std::string marker;
  for (const Variable& hint : hints) {
    const bool ours = std::erase(changes.unset, hint.name) > 0;
    const auto present = environment.get(hint.name);
    const bool job_wide = is_job_wide(hint.name);
    if (present && (job_wide ? *present != hint.value : !ours)) {
      changes.kept.push_back(hint.name);
      continue;
    }
    changes.set.push_back(hint);
    if (job_wide) continue;
    marker += (marker.empty() ? "" : ",") + marker_entry(hint.name, hint.value);
  }
  if (!marker.empty()) {
    changes.set.push_back({std::string(kMarkerVariable), marker});
  } else if (environment.get(kMarkerVariable)) {
    changes.unset.emplace_back(kMarkerVariable);
  }
  return changes;
}

std::optional<std::string_view> find_plan(const Environment& environment, std::uint32_t job_id) {
  const std::string name = plan_variable(job_id);
  if (const auto text = environment.get(name)) return text;
  // salloc adds this to every variable of a heterogeneous job.
  const auto suffixed = environment.names_starting_with(name + "_HET_GROUP_");
  return suffixed.empty() ? std::nullopt : environment.get(suffixed.front());
}

bool is_variable_name(std::string_view name) {
  return !name.empty() && !starts_with_digit(name) && std::ranges::all_of(name, [](char c) {
    return (c >= '0' && c <= '9') || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_';
  });
}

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

void add_variables(const Environment& environment, const char* prefix, LibrarySettings& settings) {
  for (const std::string& name : environment.names_starting_with(prefix)) {
    settings[name].value = environment.text(name);
  }
}

/// NCCL trims nothing and knows no quotes. Only a line feed ends a line.
void add_nccl_file(const std::string& path, LibrarySettings& settings) {
  const std::string text = library_file(path);
  for (std::string_view line : split(text, "\n")) {
    if (line.ends_with('\r')) line.remove_suffix(1);
    const std::size_t equals = line.find('=');
    if (!line.starts_with("NCCL_") || equals == line.npos) continue;
    settings.emplace(line.substr(0, equals),
                     LibrarySetting{std::string(line.substr(equals + 1)), path});
  }
}

/// UCX reads INI files with inih. To that, an indented line is a further value of the section's
/// last key, and UCX keeps a key's last value. Call this for the strongest file first.
void add_ucx_file(const std::string& folder, LibrarySettings& settings) {
  const std::string path = folder + "/ucx.conf";
  const std::string text = library_file(path);
  const std::string_view mark = "\xef\xbb\xbf";
  LibrarySettings found;
  std::string key;
  for (const std::string_view whole :
       split(std::string_view(text).substr(text.starts_with(mark) ? mark.size() : 0), "\n")) {
    std::string_view line = trim(whole);
    if (line.empty() || line.starts_with('#') || line.starts_with(';')) continue;
    if (key.empty() || line.data() == whole.data()) {
      if (line.starts_with('[')) key.clear();
      line = line.substr(0, std::min(line.find(" ;"), line.find("\t;")));
      const std::size_t equals = line.find_first_of("=:");
      if (line.starts_with('[') || equals == line.npos) continue;
      key = trim(line.substr(0, equals));
      line = trim(line.substr(equals + 1));
    }
    if (key.starts_with("UCX_")) found[key] = {std::string(line), path};
  }
  settings.merge(found);
}

}  // namespace

std::string setting_in(const LibrarySettings& settings, std::string_view name) {
  const auto found = settings.find(name);
  return found == settings.end() ? "" : found->second.value;
}

LibrarySettings read_nccl_settings(const Environment& environment, const std::string& root) {
  LibrarySettings settings;
  add_variables(environment, "NCCL_", settings);
  if (const std::string named(environment.text("NCCL_CONF_FILE")); !named.empty()) {
    add_nccl_file(named, settings);
  } else {
    // Newer versions go by $HOME, and older ones by the user's entry.
    const std::string home(environment.text("HOME"));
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

LibrarySettings read_chosen_settings(Environment environment, const std::string& root) {
  for (const std::string& name : marked_names(environment)) environment.erase(name);
  LibrarySettings settings = read_nccl_settings(environment, root);
  for (const char* prefix : {"NVSHMEM_", "EP_", "UCX_"})
    add_variables(environment, prefix, settings);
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
