#include "topo/config/config.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>

#include "topo/base/error.h"
#include "topo/base/file.h"
#include "topo/base/strings.h"
#include "topo/config/config_keys.h"

namespace railyard {
namespace {

// What follows the '=': quoted text, or text up to a comment.
std::string_view value_of(std::string_view text) {
  text = trim(text);
  if (!text.starts_with('"') && !text.starts_with('\''))
    return trim(text.substr(0, text.find('#')));
  const std::size_t close = text.find(text[0], 1);
  if (close == std::string_view::npos) throw InputError("the quote is not closed");
  const std::string_view rest = trim(text.substr(close + 1));
  if (!rest.empty() && rest[0] != '#') throw InputError("text follows the closing quote");
  return text.substr(1, close - 1);
}

void apply_line(std::string_view line, const std::vector<ConfigKey>& keys,
                std::vector<bool>& seen) {
  const std::size_t equals = line.find('=');
  if (equals == std::string_view::npos) throw InputError("expected Key=Value");
  const std::string name = to_lower(trim(line.substr(0, equals)));
  const auto key = std::find_if(keys.begin(), keys.end(), [&](const ConfigKey& known) {
    return to_lower(known.name) == name;
  });
  if (key == keys.end()) throw InputError("unknown key; railyard.conf(5) lists them");
  if (seen[key - keys.begin()] && !key->repeatable) throw InputError("the key is set twice");
  seen[key - keys.begin()] = true;
  key->set(value_of(line.substr(equals + 1)));
}

// slurmd keeps the files that it fetches in SlurmdSpoolDir/conf-cache, and links /run/slurm/conf to
// that. sackd keeps them in /run/slurm/conf or /run/slurm-CLUSTER/conf.
bool is_configless_cache(std::string_view folder) {
  return folder.ends_with("/conf-cache/") || folder == "/run/slurm/conf/" ||
         (folder.starts_with("/run/slurm-") && folder.ends_with("/conf/"));
}

}  // namespace

std::string default_slurm_conf() {
  const char* path = std::getenv("SLURM_CONF");
  if (path != nullptr && *path != '\0') return path;
  // As Slurm's own commands do, where slurmd or sackd has fetched the files.
  constexpr const char* kUsual = "/etc/slurm/slurm.conf";
  constexpr const char* kFetched = "/run/slurm/conf/slurm.conf";
  return access(kUsual, F_OK) != 0 && access(kFetched, F_OK) == 0 ? kFetched : kUsual;
}

std::string config_path_beside(const std::string& slurm_conf) {
  const std::string folder = slurm_conf.substr(0, slurm_conf.rfind('/') + 1);
  const std::string beside = folder + "railyard.conf";
  const bool elsewhere = is_configless_cache(folder) && access(beside.c_str(), F_OK) != 0;
  return elsewhere ? "/etc/slurm/railyard.conf" : beside;
}

Config parse_config(std::string_view text, const std::string& origin) {
  Config config;
  const std::vector<ConfigKey> keys = config_keys(config);
  std::vector<bool> seen(keys.size());
  for (std::size_t number = 1; !text.empty(); ++number) {
    const std::size_t length = std::min(text.find('\n'), text.size());
    const std::string_view line = trim(text.substr(0, length));
    text.remove_prefix(std::min(length + 1, text.size()));
    if (line.empty() || line[0] == '#') continue;
    const auto located = [&](const InputError& error) {
      return fmt::format("{}:{}: '{}': {}", origin, number, printable(line.substr(0, 80)),
                         error.what());
    };
    try {
      apply_line(line, keys, seen);
    } catch (const UnmatchableValue& error) {
      config.errors.push_back(located(error));
    } catch (const InputError& error) {
      throw InputError(located(error));
    }
  }
  return config;
}

Config load_config(const std::string& path) {
  if (access(path.c_str(), F_OK) != 0 && errno == ENOENT) return {};
  constexpr std::size_t kMaxConfigBytes = std::size_t{1} << 24;
  return parse_config(read_typed_file(path, kMaxConfigBytes), path);
}

}  // namespace railyard
