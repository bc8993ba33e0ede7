#include "topo/site/site_files.h"

#include <fmt/core.h>

#include <filesystem>

#include "topo/base/deadline.h"
#include "topo/base/error.h"
#include "topo/base/strings.h"
#include "topo/config/config.h"
#include "topo/slurm/client.h"

namespace railyard {
namespace {

bool file_is_there(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::exists(path, ignored);
}

SlurmConf read_if_there(const std::string& path) {
  return file_is_there(path) ? read_slurm_conf(path) : SlurmConf{path, {}};
}

// The default is compiled into Slurm, so ask the controller, or else look where packages put it.
std::string default_plugin_dir() {
  if (slurm_is_up()) return slurm_config().get("PluginDir");
  for (const char* folder : {"/usr/lib/x86_64-linux-gnu", "/usr/lib/aarch64-linux-gnu",
                             "/usr/lib64", "/usr/lib", "/usr/local/lib"}) {
    for (const char* name : {"slurm-wlm", "slurm"}) {
      std::string candidate = fmt::format("{}/{}", folder, name);
      if (file_is_there(candidate + "/select_cons_tres.so")) return candidate;
    }
  }
  throw InputError(
      "slurm.conf has no PluginDir, and Slurm's plugins are in none of the usual places; start "
      "slurmctld, or set PluginDir to the folder that holds select_cons_tres.so");
}

}  // namespace

SiteFiles read_site_files(const std::string& slurm_conf) {
  SiteFiles site;
  site.slurm = read_slurm_conf(std::filesystem::absolute(slurm_conf));
  if (site.slurm.find("SlurmctldHost") == nullptr && site.slurm.find("ControlMachine") == nullptr) {
    throw InputError(slurm_conf + ": no SlurmctldHost line, so this is not a slurm.conf");
  }
  const std::string plugstack = site.slurm.value("PlugStackConfig");
  site.plugstack =
      read_if_there(site.slurm.resolve(plugstack.empty() ? "plugstack.conf" : plugstack));
  site.topology = read_if_there(site.slurm.resolve("topology.conf"));
  site.has_topology_yaml = file_is_there(site.slurm.resolve("topology.yaml"));
  site.nodes = configured_nodes(site.slurm);

  std::string plugin_dir = site.slurm.value("PluginDir");
  if (plugin_dir.empty()) plugin_dir = default_plugin_dir();
  for (const std::string_view folder : split(plugin_dir, ":"))
    site.plugin_dirs.emplace_back(folder);

  site.railyard.path = config_path_beside(site.slurm.path);
  try {
    const std::string path = site.railyard.path;
    site.has_railyard_conf = unless_it_hangs(path, [path] { return file_is_there(path); });
    site.railyard = unless_it_hangs(path, [path] { return read_if_there(path); });
  } catch (const InputError&) {
    // load_config reports it.
  }
  const auto program = std::filesystem::read_symlink("/proc/self/exe");
  site.library_dir = program.parent_path().parent_path() / "lib/railyard";
  return site;
}

bool has_our_plugin_dir(const SiteFiles& site) {
  return !site.plugin_dirs.empty() && same_path(site.plugin_dirs[0], site.controller_plugin_dir());
}

bool same_path(const std::string& a, const std::string& b) {
  std::error_code ignored;
  return a == b || std::filesystem::equivalent(a, b, ignored);
}

}  // namespace railyard
